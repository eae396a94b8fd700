//! Paced loads with consumers that follow them.

use std::{
    cell::{Cell, RefCell},
    collections::BTreeMap,
    time::Duration,
};

use anyhow::{Context, ensure};
use futures_lite::future::try_zip;
use futures_util::{TryStreamExt, stream::FuturesUnordered};
use ringmill_client::{Consumer, Position};

use super::{Bound, Outcome, Scenario, next_records, read::READ_TIMEOUT};
use crate::{
    compare::{results::Variant, row::Row, workload::PACED_RECORD_BYTES},
    load::{Latencies, Pace, Schedule, Tally},
};

const FAN_OUT_CONSUMERS: usize = 50;
const OFFERED_MEGABYTES: [u32; 5] = [5, 20, 50, 100, 200];
/// How soon a consumer that follows a stream notices its end.
const FOLLOW_INTERVAL: Duration = Duration::from_millis(100);

impl Scenario<'_> {
    pub(super) async fn produce_and_follow(
        &mut self,
        pace: Pace,
        bound: Bound,
    ) -> anyhow::Result<Outcome> {
        let bytes = |index| index * PACED_RECORD_BYTES as u64;
        let is_last = |&index: &u64| bound.is_reached(pace.due(index), bytes(index));
        let records = (1..).find(is_last).expect("a bound is reached in the end");
        let mut latencies = Latencies::default();
        let (tally, time) =
            self.follow(pace, records, &mut |_, latency| latencies.record(latency, 1)).await?;
        Ok(Outcome { tally, time: Some(time), pace: Some(pace), latencies, ..Outcome::default() })
    }

    /// Offers each rate for an equal share of `time`. A step takes longer if the broker lags.
    pub(super) async fn step_through_paces(&mut self, time: Duration) -> anyhow::Result<Outcome> {
        let time = time / OFFERED_MEGABYTES.len() as u32;
        let mut whole = Outcome::default();
        for megabytes in OFFERED_MEGABYTES {
            let records_per_second = f64::from(megabytes) * 1e6 / PACED_RECORD_BYTES as f64;
            let bound = Bound { time, max_bytes: u64::MAX };
            let step = self.produce_and_follow(Pace { records_per_second }, bound).await?;
            whole.tally += step.tally;
            whole.parts.push((Variant::OfferedMegabytes(megabytes), step));
        }
        Ok(whole)
    }

    /// One unbroken load of `count` periods. `report` gets each one's latencies as it ends.
    pub async fn follow_for(
        &mut self,
        (count, period): (u32, Duration),
        report: &mut dyn FnMut(Latencies),
    ) -> anyhow::Result<()> {
        let pace = self.pace.context("the row has no pace")?;
        let per_period = (pace.records_per_second * period.as_secs_f64()) as u64;
        let mut latencies = Latencies::default();
        let observer = &mut |index: u64, latency| {
            latencies.record(latency, 1);
            if (index + 1).is_multiple_of(per_period) {
                report(std::mem::take(&mut latencies));
            }
        };
        self.follow(pace, per_period * u64::from(count), observer).await.map(drop)
    }

    /// Tells `observer` each record's index and latency as a consumer gets it, and fails unless
    /// every consumer gets what was acknowledged. Gives that, and the time until the last had it.
    async fn follow(
        &mut self,
        pace: Pace,
        records: u64,
        observer: &mut dyn FnMut(u64, Duration),
    ) -> anyhow::Result<(Tally, Duration)> {
        let (count, config) = match self.row {
            Row::FanOut => (FAN_OUT_CONSUMERS, self.config_without_crcs()),
            _ => (1, self.properties.config()),
        };
        let mut consumers = Vec::new();
        for _ in 0..count {
            consumers.push(self.clients.consumer(&config, &self.topic, Position::Latest).await?.0);
        }
        let (runtime, observer) = (&self.clients.runtime, RefCell::new(observer));
        let start = runtime.now();
        let schedule = Schedule { start, records, pace: Some(pace), is_enough: &|_, _| false };
        let producing = async { Ok(self.producers.run(&schedule, &mut |_| {}).await?) };
        let consume = async |mut consumer: Consumer| {
            let mut read = Tally::default();
            while read.records < records {
                let arrived = next_records(&mut consumer).await?;
                let (now, mut observer) = (runtime.now(), observer.borrow_mut());
                for record in arrived {
                    observer(read.records, now - (start + pace.due(read.records)));
                    read.count(record?.value.unwrap_or_default());
                }
            }
            anyhow::Ok(read)
        };
        let following = consumers.into_iter().map(&consume).collect::<FuturesUnordered<_>>();
        let (sent, read) = try_zip(producing, following.try_collect::<Vec<_>>()).await?;
        ensure!(read.iter().all(|&read| read == sent), "a consumer got what was not produced");
        self.produced += sent;
        Ok((sent, runtime.now() - start))
    }

    /// Produces at `pace` for `time`, while a consumer reads each record `lag` after it was due.
    /// `observer` is told the time since the start and the bytes read, as they grow. Gives the
    /// records that were produced and the time that they took.
    pub async fn trail(
        &mut self,
        (pace, time): (Pace, Duration),
        lag: Duration,
        observer: &mut dyn FnMut(Duration, u64) -> anyhow::Result<()>,
    ) -> anyhow::Result<(Tally, Duration)> {
        let (runtime, config) = (&self.clients.runtime, self.properties.config());
        let (mut consumer, _) =
            self.clients.consumer(&config, &self.topic, Position::Latest).await?;
        let due_within = |time: Duration| (pace.records_per_second * time.as_secs_f64()) as u64;
        let (start, records) = (runtime.now(), due_within(time));
        let schedule = Schedule { start, records, pace: Some(pace), is_enough: &|_, _| false };
        let producing = async { Ok(self.producers.run(&schedule, &mut |_| {}).await?) };
        let following = async {
            let mut read = Tally::default();
            while read.records < due_within(time.saturating_sub(lag)) {
                let due = start + lag + pace.due(read.records);
                if due > runtime.now() {
                    runtime.sleep_until(due).await;
                }
                observer(runtime.now() - start, read.bytes)?;
                for record in next_records(&mut consumer).await? {
                    read.count(record?.value.unwrap_or_default());
                }
            }
            observer(runtime.now() - start, read.bytes)
        };
        let (sent, ()) = try_zip(producing, following).await?;
        self.produced += sent;
        Ok((sent, runtime.now() - start))
    }

    /// Produces the row's numbers at its pace for as long as `work` takes, and fails unless a
    /// consumer that follows them gets each once, and in order within its partition.
    pub async fn stream_during<T>(
        &mut self,
        work: impl Future<Output = anyhow::Result<T>>,
    ) -> anyhow::Result<T> {
        let (runtime, config) = (&self.clients.runtime, self.properties.config());
        let (mut consumer, _) =
            self.clients.consumer(&config, &self.topic, Position::Latest).await?;
        let sent = Cell::new(None);
        let producing = async {
            let (result, tally) = self.produce_during(work, &mut |_| {}).await?;
            sent.set(Some((tally, runtime.now() + READ_TIMEOUT)));
            Ok(result)
        };
        let following = async {
            let (mut read, mut last_numbers) = (Tally::default(), BTreeMap::new());
            loop {
                if let Some((sent, deadline)) = sent.get()
                    && (read.records >= sent.records || runtime.now() > deadline)
                {
                    ensure!(read == sent, "{sent:?} was acknowledged, and a consumer got {read:?}");
                    return Ok(());
                }
                let Some(records) = consumer.poll(FOLLOW_INTERVAL).await? else { continue };
                let partition = records.partition_index();
                for record in records {
                    let value = record?.value.unwrap_or_default();
                    let number: u64 = str::from_utf8(value)?.parse()?;
                    let last = last_numbers.insert(partition, number);
                    ensure!(last < Some(number), "partition {partition} has {number} out of order");
                    read.count(value);
                }
            }
        };
        Ok(try_zip(producing, following).await?.0)
    }
}
