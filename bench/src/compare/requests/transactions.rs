//! Producers that commit small transactions back to back, and the check of what they committed.

use std::{cell::RefCell, time::Duration};

use anyhow::{Context, ensure};

use super::{
    Load, RETRY_PAUSE,
    committed::CommittedReader,
    each,
    transactor::{PARTITIONS, Transactor},
};
use crate::{
    compare::{Harness, cluster::Cluster, row::Row, scenario::Outcome},
    load::{Latencies, Tally},
};

const VALUE_BYTES: usize = 100;
/// No committed value has this number.
const ABORTED: u64 = u64::MAX;

pub struct Transactions<'a> {
    harness: &'a Harness<'a>,
    /// Each with the number of its commits.
    producers: Vec<(Transactor<'a>, u64)>,
    /// One for each partition, with how many values it has read from each producer.
    readers: Vec<(CommittedReader<'a>, Vec<u64>)>,
}

impl Load for Transactions<'_> {
    type On<'a> = Transactions<'a>;

    async fn set_up<'a>(
        harness: &'a Harness<'a>,
        cluster: &'a Cluster<'a>,
    ) -> anyhow::Result<Transactions<'a>> {
        let topic = cluster.create_topic("transactions", PARTITIONS, &[]).await?;
        let (runtime, probe) = (&harness.clients.runtime, || cluster.probe(&cluster.brokers[0]));
        let mut producers = Vec::new();
        for number in 0..harness.options.requesters(Row::TransactionsMany) {
            let mut producer = Transactor::new(runtime, probe(), &topic, &format!("txn-{number}"));
            cluster.retry(RETRY_PAUSE, async || producer.init().await).await?;
            producers.push((producer, 0));
        }
        let reader = |partition| CommittedReader::new(probe(), &topic, partition);
        let readers = (0..PARTITIONS).map(|index| (reader(index), vec![0; producers.len()]));
        let mut transactions = Transactions { harness, readers: readers.collect(), producers };
        // The first writes create files, which is no part of a run.
        transactions.verify().await?;
        Ok(transactions)
    }

    /// Latency counts from the Produce request to the answer to EndTxn.
    async fn run(&mut self, row: Row, time: Duration) -> anyhow::Result<Outcome> {
        let runtime = &self.harness.clients.runtime;
        let count = self.harness.options.requesters(row).into();
        let (end, outcome) = (runtime.now() + time, RefCell::<(Tally, Latencies)>::default());
        each(&mut self.producers[..count], async |(producer, commits), number| {
            while let start = runtime.now()
                && start < end
            {
                producer.transact(&value(number, *commits), true).await?;
                *commits += 1;
                outcome.borrow_mut().0.records += 1;
                outcome.borrow_mut().1.record(runtime.now() - start, 1);
            }
            Ok(())
        })
        .await?;
        let (tally, latencies) = outcome.into_inner();
        Ok(Outcome { tally, latencies, ..Outcome::default() })
    }

    /// Every producer first aborts a transaction, so that a broker that hides nothing fails.
    async fn verify(&mut self) -> anyhow::Result<()> {
        each(&mut self.producers, async |(producer, _), number| {
            producer.transact(&value(number, ABORTED), false).await
        })
        .await?;
        let committed: Vec<_> = self.producers.iter().map(|&(_, commits)| commits).collect();
        each(&mut self.readers, async |(reader, read), partition| {
            let reading = reader.read_on(|value| count_in_order(value, read));
            reading.await.with_context(|| format!("partition {partition}"))?;
            ensure!(
                *read == committed,
                "the producers committed {committed:?}, and partition {partition} has {read:?}"
            );
            Ok(())
        })
        .await
    }
}

/// Names its producer, and how many transactions that producer had committed.
fn value(producer: usize, number: u64) -> [u8; VALUE_BYTES] {
    let mut value = [b'.'; VALUE_BYTES];
    value[..2].copy_from_slice(&(producer as u16).to_be_bytes());
    value[2..10].copy_from_slice(&number.to_be_bytes());
    value
}

/// Fails unless `found` is its producer's next value.
fn count_in_order(found: &[u8], counts: &mut [u64]) -> anyhow::Result<()> {
    let producer = found.first_chunk().map(|&bytes| usize::from(u16::from_be_bytes(bytes)));
    let producer = producer.filter(|&producer| producer < counts.len());
    let producer = producer.context("a value is of no producer")?;
    ensure!(found != value(producer, ABORTED), "an aborted record is visible");
    let next = &mut counts[producer];
    ensure!(found == value(producer, *next), "value {next} of producer {producer} is not next");
    *next += 1;
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_lost_repeated_aborted_or_foreign_value_fails_the_check() {
        let accepts = |values: [(usize, u64); 3]| {
            let mut counts = [0; 2];
            let values = values.map(|(producer, number)| value(producer, number));
            values.iter().all(|value| count_in_order(value, &mut counts).is_ok())
        };
        assert!(accepts([(0, 0), (1, 0), (0, 1)]));
        for last in [(0, 2), (0, 0), (0, ABORTED), (2, 0)] {
            assert!(!accepts([(0, 0), (1, 0), last]));
        }
    }
}
