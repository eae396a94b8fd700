//! Reads a partition as a `read_committed` consumer does, which `ringmill-client` cannot.

use std::{collections::BTreeSet, time::Duration};

use anyhow::{Context, ensure};
use kafka_protocol::messages::{
    FetchRequest,
    fetch_request::{FetchPartition, FetchTopic},
    fetch_response::PartitionData,
};
use ringmill_core::batch::{Batch, Inflater};

use crate::{
    compare::probe::Probe,
    load::wire::{check, topic_name},
};

/// Later versions name topics by id.
const FETCH_VERSION: i16 = 12;
const READ_COMMITTED: i8 = 1;
const FETCH_BYTES: i32 = 1 << 20;
const FETCH_WAIT: Duration = Duration::from_millis(100);
/// Markers follow the answer to EndTxn, so the last records may take this many waits to show.
const MAX_EMPTY_FETCHES: usize = 300;
/// Version 0 and type 0.
const ABORT_MARKER_KEY: [u8; 4] = [0; 4];

pub struct CommittedReader<'a> {
    probe: Probe<'a>,
    /// Holds the next offset.
    request: FetchRequest,
}

impl<'a> CommittedReader<'a> {
    pub fn new(probe: Probe<'a>, topic: &str, partition: i32) -> CommittedReader<'a> {
        let partition = FetchPartition::default()
            .with_partition(partition)
            .with_partition_max_bytes(FETCH_BYTES);
        let topic =
            FetchTopic::default().with_topic(topic_name(topic)).with_partitions(vec![partition]);
        let request = FetchRequest::default()
            .with_isolation_level(READ_COMMITTED)
            .with_min_bytes(1)
            .with_max_wait_ms(FETCH_WAIT.as_millis() as i32)
            .with_topics(vec![topic]);
        CommittedReader { probe, request }
    }

    /// Shows `visit` each committed value from where the last call ended to the high watermark.
    /// Fails if a transaction stays open.
    pub async fn read_on(
        &mut self,
        mut visit: impl FnMut(&[u8]) -> anyhow::Result<()>,
    ) -> anyhow::Result<()> {
        let mut empty_fetches = 0;
        loop {
            let response = self.probe.call(&self.request, FETCH_VERSION).await?;
            check(response.error_code)?;
            let fetched = response.responses.first().and_then(|topic| topic.partitions.first());
            let fetched = fetched.context("the Fetch response leaves the partition out")?;
            check(fetched.error_code)?;
            let next = &mut self.request.topics[0].partitions[0].fetch_offset;
            match visit_committed(fetched, &mut visit)? {
                Some(end) => *next = end,
                None => empty_fetches += 1,
            }
            if *next >= fetched.high_watermark {
                return Ok(());
            }
            ensure!(empty_fetches < MAX_EMPTY_FETCHES, "a transaction stays open at offset {next}");
        }
    }
}

/// Gives the offset after the last batch, if there is one.
fn visit_committed(
    fetched: &PartitionData,
    visit: &mut impl FnMut(&[u8]) -> anyhow::Result<()>,
) -> anyhow::Result<Option<i64>> {
    let mut announced: Vec<_> = fetched.aborted_transactions.iter().flatten().collect();
    announced.sort_by_key(|transaction| transaction.first_offset);
    let mut announced = announced.into_iter().peekable();
    let (mut aborting, mut end) = (BTreeSet::new(), None);
    let mut inflater = Inflater::new(FETCH_BYTES as usize);
    for batch in Batch::all(fetched.records.as_deref().unwrap_or_default()) {
        let batch_end = *end.insert(batch.end_offset().0);
        ensure!(batch.crc_matches(), "the batch before offset {batch_end} is corrupt");
        while let Some(begun) = announced.next_if(|next| next.first_offset < batch_end) {
            aborting.insert(begun.producer_id.0);
        }
        let producer = batch.producer().context("a batch has lost its producer")?.id.0;
        for record in batch.records(&mut inflater)? {
            let record = record?;
            if batch.is_control() {
                if record.key == Some(&ABORT_MARKER_KEY) {
                    aborting.remove(&producer);
                }
            } else if !aborting.contains(&producer) {
                visit(record.value.unwrap_or_default())?;
            }
        }
    }
    Ok(end)
}
