//! Reading a scenario's topic: as a load, and to check it.

use std::time::Duration;

use anyhow::{Context, ensure};
use futures_util::future::try_join_all;
use ringmill_client::{Config, Consumer, Position, Records};
use ringmill_core::runtime::Tick;

use super::Scenario;
use crate::{compare::row::Row, load::Tally};

const READERS: usize = 4;
/// Records that exist are fetched much sooner than this.
pub const READ_TIMEOUT: Duration = Duration::from_secs(30);

impl Scenario<'_> {
    /// Fails unless the topic holds what was acknowledged, no more and no less, with sound CRCs.
    pub async fn read_back(&self) -> anyhow::Result<()> {
        let config = self.properties.config();
        let (_, ends) = self.clients.consumer(&config, &self.topic, Position::Latest).await?;
        let (stored, acknowledged) = (ends.iter().sum::<i64>() as u64, self.produced.records);
        ensure!(stored == acknowledged, "it acknowledged {acknowledged} records and has {stored}");
        self.read_all(&config).await
    }

    /// Reads the topic once, and fails at a gap or if its values are not those acknowledged.
    pub(super) async fn read_all(&self, config: &Config) -> anyhow::Result<()> {
        let (mut consumer, mut next) =
            self.clients.consumer(config, &self.topic, Position::Earliest).await?;
        let mut read = Tally::default();
        while read.records < self.produced.records {
            let records = next_records(&mut consumer).await?;
            let partition = records.partition_index();
            for record in records {
                let (record, expected) = (record?, &mut next[partition as usize]);
                ensure!(
                    record.offset == *expected,
                    "partition {partition} lacks offset {expected}"
                );
                *expected += 1;
                read.count(record.value.unwrap_or_default());
            }
        }
        let is_same = match self.row {
            // Kafka's tool draws its own values.
            Row::JavaProduce => read.bytes == self.produced.bytes,
            _ => read == self.produced,
        };
        ensure!(is_same, "the records read back are not those that were produced");
        Ok(())
    }

    /// For a consumer that is a load. Kafka's own perf test skips CRCs too.
    pub(super) fn config_without_crcs(&self) -> Config {
        self.properties.config().set("check.crcs", false)
    }

    pub(super) async fn read_for(&self, time: Duration) -> anyhow::Result<Tally> {
        let end = self.clients.runtime.now() + time;
        let mut read = Tally::default();
        for tally in try_join_all((0..READERS).map(|_| self.read_until(end))).await? {
            read += tally;
        }
        Ok(read)
    }

    async fn read_until(&self, end: Tick) -> anyhow::Result<Tally> {
        // A fetch at the end must not delay the next lap.
        let config = self.config_without_crcs().set("fetch.max.wait.ms", 0);
        let (mut consumer, starts) =
            self.clients.consumer(&config, &self.topic, Position::Earliest).await?;
        let mut read = Tally::default();
        while self.clients.runtime.now() < end {
            for record in next_records(&mut consumer).await? {
                read.count(record?.value.unwrap_or_default());
            }
            if read.records.is_multiple_of(self.produced.records) {
                for (partition, &start) in (0..).zip(&starts) {
                    consumer.seek(&self.topic, partition, Position::Offset(start))?;
                }
            }
        }
        Ok(read)
    }
}

pub async fn next_records(consumer: &mut Consumer) -> anyhow::Result<Records<'_>> {
    consumer.poll(READ_TIMEOUT).await?.context("it does not serve records that it acknowledged")
}
