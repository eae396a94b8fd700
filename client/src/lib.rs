//! A Kafka client that runs on a glommio executor.
//!
//! It speaks only Kafka's protocol, so it works against Ringmill and against Apache Kafka. A
//! [`Producer`], a [`Consumer`], a [`ShareConsumer`] or an [`Admin`] stays on the executor that made
//! it, and starts threads only to look up host names and to read files. Each is set up by a
//! [`Config`] of Kafka's properties.
//!
//! A program without an executor calls [`run`], or uses the clients from any thread
//! through [`Blocking`]. Without the default feature `glommio`, those two use Ringmill's own
//! executor, and the crate does not link glommio.
//!
//! [`TypedProducer`] adds serializers and interceptors. The folder `examples/` has a producer, a
//! member of a group, a worker on a queue, and exactly-once copying.
//!
//! ```
//! use std::time::Duration;
//!
//! use ringmill_client::{Consumer, Error, Position, Producer, ProducerRecord};
//!
//! async fn round_trip(producer: &Producer, consumer: &mut Consumer) -> Result<(), Error> {
//!     let delivery = producer.send(ProducerRecord::new("greetings").value(b"hello")).await?;
//!     let delivered = delivery.await?;
//!
//!     consumer.assign("greetings", delivered.partition, Position::Earliest);
//!     while let Some(records) = consumer.poll(Duration::from_secs(1)).await? {
//!         for record in records {
//!             println!("{:?}", record?.value);
//!         }
//!     }
//!     Ok(())
//! }
//! ```
#![warn(missing_docs)]

pub mod admin;
mod api;
mod blocking;
mod cluster;
mod config;
mod consumer;
mod coordinator;
mod error;
mod executor;
mod offsets;
mod producer;
mod security;
mod share;
mod tasks;
mod typed;

pub use admin::{Admin, NewTopic};
pub use blocking::{Blocking, Pending};
pub use config::Config;
pub use consumer::{Consumer, ConsumerRecord, Event, Position, Records};
pub use error::Error;
pub use executor::run;
pub use offsets::{GroupMetadata, PartitionOffset, TopicPartition};
pub use producer::{Delivered, Delivery, Producer, ProducerRecord};
pub use share::{Acknowledgement, ShareConsumer, ShareRecord};
pub use typed::{
    Deserializer, FormatError, Interceptor, Message, Serializer, Standard, TypedProducer,
};
