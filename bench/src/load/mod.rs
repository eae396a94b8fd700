//! The load that the perf tests and the comparison share. Each thread has an executor of its own.

mod content;
mod latency;
mod producers;
pub mod properties;
mod replay;
mod threads;
pub mod wire;

use std::rc::Rc;

pub use content::{Content, Keys, Tally, Values};
pub use latency::Latencies;
pub use producers::{Acknowledged, Pace, Producers, Schedule};
pub use properties::Properties;
pub use replay::Shape;
use ringmill_client::{Admin, Config, Consumer, Error, Position, Producer};
use ringmill_core::runtime::{Network, Runtime, native};
pub use threads::{Bound, Replayers, spawn_clients};

/// The executor that clients run on.
pub struct Clients {
    pub runtime: Runtime,
    pub network: Rc<dyn Network>,
}

impl Clients {
    /// Runs `main` on this thread, which is pinned if there is a `cpu`.
    pub fn run<T>(
        cpu: Option<usize>,
        main: impl AsyncFnOnce(&Clients) -> anyhow::Result<T>,
    ) -> anyhow::Result<T> {
        native::Backend::chosen()?.notice().inspect(|notice| eprintln!("{notice}"));
        let options = native::Options { cpu, ..Default::default() };
        native::run(options, async |runtime, network| main(&Clients { runtime, network }).await)?
    }

    pub async fn admin(&self, config: &Config) -> Result<Admin, Error> {
        Admin::connect(&self.runtime, &self.network, config).await
    }

    pub async fn producer(&self, config: &Config) -> Result<Producer, Error> {
        Producer::connect(&self.runtime, &self.network, config).await
    }

    /// A consumer of every partition of `topic`, and the offset at which it starts in each.
    pub async fn consumer(
        &self,
        config: &Config,
        topic: &str,
        position: Position,
    ) -> Result<(Consumer, Vec<i64>), Error> {
        let mut consumer = Consumer::connect(&self.runtime, &self.network, config).await?;
        let partitions = 0..consumer.partition_count(topic).await?;
        partitions.clone().for_each(|partition| consumer.assign(topic, partition, position));
        let mut offsets = Vec::new();
        for partition in partitions {
            offsets.push(consumer.position(topic, partition).await?);
        }
        Ok((consumer, offsets))
    }
}
