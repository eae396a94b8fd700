//! The partition to compact: every key once, every key again, and fillers that close the segment.
//!
//! A record's value is its offset, so what must survive follows from the number of keys.

use anyhow::{Context, ensure};
use ringmill_client::{Config, Consumer, Position, ProducerRecord};

use crate::{
    compare::{cluster::Cluster, scenario::next_records},
    load::{Clients, Content, Keys, Producers, Schedule, Values},
};

const SEGMENT_BYTES: usize = 16 << 20;
const BATCH_BYTES: usize = 64 << 10;
static FILLER: [u8; 512 << 10] = [0; _];
/// More than a segment holds, since the cleaner leaves the active one alone.
const FILLERS: u64 = (SEGMENT_BYTES / FILLER.len()) as u64 + 1;

pub struct Dataset<'a> {
    pub topic: String,
    clients: &'a Clients,
    config: Config,
    keys: u64,
}

impl<'a> Dataset<'a> {
    /// Creates the topic, which is not compacted yet.
    pub async fn write(
        clients: &'a Clients,
        cluster: &Cluster<'_>,
        keys: u64,
    ) -> anyhow::Result<Dataset<'a>> {
        let configs = [("cleanup.policy", "delete"), ("segment.bytes", &SEGMENT_BYTES.to_string())];
        let topic = cluster.create_topic("twice", 1, &configs).await?;
        let config = cluster.config().set("batch.size", BATCH_BYTES).set("buffer.memory", 2 << 20);
        // One idempotent producer keeps the order, so a record's number is its offset.
        let mut producers = Producers::connect(clients, &config, &topic, 1, content(keys)).await?;
        let start = clients.runtime.now();
        let schedule = Schedule { start, records: 2 * keys, pace: None, is_enough: &|_, _| false };
        producers.run(&schedule, &mut |_| {}).await?;

        let producer = clients.producer(&config).await?;
        for key in (0..FILLERS).map(filler_key) {
            let record = ProducerRecord::new(&topic).key(key.as_bytes()).value(&FILLER);
            producer.send(record).await?.await?;
        }
        Ok(Dataset { topic, clients, config: cluster.config(), keys })
    }

    /// Whether the first record is one of the later values. It costs the broker a batch or two.
    pub async fn lacks_earlier_values(&self) -> anyhow::Result<bool> {
        let config = self.config.clone().set("max.partition.fetch.bytes", BATCH_BYTES);
        let mut consumer = self.consumer(&config).await?;
        loop {
            // A batch may be empty.
            if let Some(record) = next_records(&mut consumer).await?.next() {
                return Ok(record?.offset as u64 >= self.keys);
            }
        }
    }

    /// Fails unless the partition holds each key's later value where it was written, the fillers,
    /// and nothing else.
    pub async fn verify(&self) -> anyhow::Result<()> {
        let (first_filler, end) = (2 * self.keys, 2 * self.keys + FILLERS);
        let (_, ends) = self.clients.consumer(&self.config, &self.topic, Position::Latest).await?;
        ensure!(ends == [end as i64], "the compacted log ends at {ends:?}, and not at {end}");
        let mut consumer = self.consumer(&self.config).await?;
        let mut content = content(self.keys);
        let (mut cursor, mut next) = (content.cursor(), self.keys);
        while next < end {
            let records = next_records(&mut consumer).await;
            for record in
                records.with_context(|| format!("at offset {next} of the compacted log"))?
            {
                let record = record?;
                let (offset, key, value) = (record.offset, record.key, record.value);
                ensure!(
                    offset == next as i64,
                    "the compacted log has offset {offset} in place of {next}"
                );
                let filler = next.checked_sub(first_filler).map(filler_key);
                let written = match &filler {
                    Some(key) => (Some(key.as_bytes()), &FILLER[..]),
                    None => content.record(next, &mut cursor),
                };
                ensure!(
                    (key, value) == (written.0, Some(written.1)),
                    "compaction changed the record at offset {next}"
                );
                next += 1;
            }
        }
        Ok(())
    }

    async fn consumer(&self, config: &Config) -> anyhow::Result<Consumer> {
        // A cleaner may raise the start of the log under a reader.
        let config = config.clone().set("auto.offset.reset", "earliest");
        Ok(self.clients.consumer(&config, &self.topic, Position::Earliest).await?.0)
    }
}

fn content(keys: u64) -> Content {
    Content::new(Keys::InTurn(keys), Values::Counting, 0)
}

fn filler_key(index: u64) -> String {
    format!("filler-{index}")
}
