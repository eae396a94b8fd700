//! A Kafka client that runs on a glommio executor.
//!
//! It speaks only Kafka's protocol, so it works against Ringmill and against Apache Kafka. It
//! starts no thread: a [`Producer`], a [`Consumer`] or an [`Admin`] stays on the executor that
//! made it. Each is set up by a [`Config`] of Kafka's properties.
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
mod cluster;
mod config;
mod consumer;
#[allow(dead_code, reason = "groups and transactions are its callers")]
mod coordinator;
mod error;
mod producer;

pub use admin::{Admin, NewTopic};
pub use config::Config;
pub use consumer::{Consumer, ConsumerRecord, Position, Records};
pub use error::Error;
pub use producer::{Delivered, Delivery, Producer, ProducerRecord};

/// Runs `future` on a new glommio executor on this thread, for a program that has none.
///
/// It fails, with a message that says why, where io_uring is not allowed.
pub fn run<T>(future: impl Future<Output = T>) -> std::io::Result<T> {
    ringmill_core::runtime::uring::run_client(future)
}
