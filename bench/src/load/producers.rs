//! Drives producers flat out or at a fixed rate.
//!
//! A record costs no allocation, task or clock read of its own: records that are sent together
//! into one batch are timed as one.

use std::{
    cell::{Cell, RefCell},
    collections::VecDeque,
    pin::pin,
    time::Duration,
};

use futures_lite::future::poll_once;
use futures_util::{TryStreamExt, stream::FuturesUnordered};
use ringmill_client::{Config, Delivery, Error, Producer, ProducerRecord};
use ringmill_core::runtime::{Runtime, Tick};

use super::{Clients, Content, Tally, content::Cursor};

/// A producer reads the clock after this many records or bytes, some microseconds of work, and
/// after every wait.
const BURST_RECORDS: u64 = 64;
const BURST_BYTES: u64 = 64 << 10;

/// A fixed rate. Records fall due on whole milliseconds, which bounds the wake-ups.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Pace {
    pub records_per_second: f64,
}

impl Pace {
    /// When the record with this index should be sent, from the start of the run.
    pub fn due(self, index: u64) -> Duration {
        Duration::from_millis((index as f64 * 1e3 / self.records_per_second) as u64)
    }
}

pub struct Schedule<'a> {
    pub start: Tick,
    pub records: u64,
    /// With a pace, latency counts from when a record was due, however late it was sent.
    pub pace: Option<Pace>,
    /// Ends the run early, given the time and the bytes so far.
    pub is_enough: &'a dyn Fn(Duration, u64) -> bool,
}

/// Records that were sent together and acknowledged together.
#[derive(Clone, Copy)]
pub struct Acknowledged {
    pub tally: Tally,
    pub latency: Duration,
    pub at: Tick,
}

pub struct Producers {
    runtime: Runtime,
    topic: String,
    content: Content,
    members: Vec<(Producer, Cursor)>,
    /// The records of earlier runs.
    numbered: u64,
}

impl Producers {
    pub async fn connect(
        clients: &Clients,
        config: &Config,
        topic: &str,
        count: usize,
        mut content: Content,
    ) -> Result<Producers, Error> {
        let mut members = Vec::new();
        for _ in 0..count {
            members.push((clients.producer(config).await?, content.cursor()));
        }
        let (runtime, topic) = (clients.runtime.clone(), topic.to_owned());
        Ok(Producers { runtime, topic, content, members, numbered: 0 })
    }

    /// Sends until every producer is connected and each of `partitions` has taken a record.
    pub async fn prime(&mut self, partitions: i32) -> Result<Tally, Error> {
        let mut tally = Tally::default();
        let mut deliveries = Vec::new();
        for index in 0..self.members.len().max(partitions as usize) {
            let member = index % self.members.len();
            let (producer, cursor) = &mut self.members[member];
            let (_, value) = self.content.record(index as u64, cursor);
            let record = ProducerRecord::new(&self.topic).partition(index as i32 % partitions);
            deliveries.push(producer.send(record.value(value)).await?);
            tally.count(value);
        }
        for delivery in deliveries {
            delivery.await?;
        }
        Ok(tally)
    }

    /// Returns when all that was sent is acknowledged, or at the first record that fails.
    /// The producers take the records in turn.
    pub async fn run(
        &mut self,
        schedule: &Schedule<'_>,
        observer: &mut dyn FnMut(Acknowledged),
    ) -> Result<Tally, Error> {
        let run = Run {
            runtime: &self.runtime,
            topic: &self.topic,
            content: &self.content,
            schedule,
            wall_clock: (self.runtime.now(), self.runtime.wall_clock_ms()),
            first_number: self.numbered,
            stride: self.members.len() as u64,
            sent: Cell::default(),
            observer: RefCell::new(observer),
        };
        let members = self.members.iter_mut().zip(0..);
        let feeds = members.map(|((producer, cursor), first)| run.feed(producer, cursor, first));
        feeds.collect::<FuturesUnordered<_>>().try_collect::<()>().await?;
        self.numbered += run.sent.get().records;
        Ok(run.sent.get())
    }
}

struct Run<'a> {
    runtime: &'a Runtime,
    topic: &'a str,
    content: &'a Content,
    schedule: &'a Schedule<'a>,
    /// One moment on both clocks.
    wall_clock: (Tick, i64),
    first_number: u64,
    stride: u64,
    sent: Cell<Tally>,
    observer: RefCell<&'a mut dyn FnMut(Acknowledged)>,
}

/// Records of one batch whose latency counts from the same moment.
struct Unacknowledged {
    delivery: Delivery,
    since: Tick,
    tally: Tally,
}

impl Run<'_> {
    async fn feed(
        &self,
        producer: &Producer,
        cursor: &mut Cursor,
        mut index: u64,
    ) -> Result<(), Error> {
        let &Schedule { start, records, pace, is_enough } = self.schedule;
        let due = |index| pace.map(|pace| start + pace.due(index));
        let mut waiting = VecDeque::<Unacknowledged>::new();
        while index < records {
            self.report(&mut waiting)?;
            let now = self.runtime.now();
            if is_enough(now - start, self.sent.get().bytes) {
                break;
            }
            if let Some(due) = due(index).filter(|&due| due > now) {
                self.runtime.sleep_until(due).await;
                continue;
            }
            let timestamp = self.wall_clock.1 + (now - self.wall_clock.0).as_millis() as i64;
            let mut burst = Tally::default();
            while index < records && burst.records < BURST_RECORDS && burst.bytes < BURST_BYTES {
                let since = due(index).unwrap_or(now);
                if since > now {
                    break;
                }
                let (key, value) = self.content.record(self.first_number + index, cursor);
                let record = ProducerRecord::new(self.topic).timestamp(timestamp).value(value);
                let mut sending = pin!(producer.send(key.map_or(record, |key| record.key(key))));
                let (delivery, has_waited) = match poll_once(&mut sending).await {
                    Some(delivery) => (delivery?, false),
                    None => (sending.await?, true),
                };
                note(&mut waiting, delivery, since, value);
                burst.count(value);
                index += self.stride;
                if has_waited {
                    break;
                }
            }
            burst += self.sent.get();
            self.sent.set(burst);
            self.runtime.yield_if_needed().await;
        }
        producer.flush().await?;
        self.report(&mut waiting)
    }

    /// A batch remembers when it was acknowledged, so reporting it late adds nothing to latency.
    fn report(&self, waiting: &mut VecDeque<Unacknowledged>) -> Result<(), Error> {
        while let Some(Unacknowledged { delivery, since, tally }) = waiting.front()
            && let Some(outcome) = delivery.peek()
        {
            let at = outcome.map_err(Error::clone)?;
            self.observer.borrow_mut()(Acknowledged { tally: *tally, latency: at - *since, at });
            waiting.pop_front();
        }
        Ok(())
    }
}

fn note(waiting: &mut VecDeque<Unacknowledged>, delivery: Delivery, since: Tick, value: &[u8]) {
    match waiting.back_mut() {
        Some(last) if last.since == since && last.delivery.shares_batch_with(&delivery) => {
            last.tally.count(value);
        }
        _ => {
            let mut tally = Tally::default();
            tally.count(value);
            waiting.push_back(Unacknowledged { delivery, since, tally });
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn records_fall_due_on_whole_milliseconds_without_drift() {
        let due = |records_per_second, index| Pace { records_per_second }.due(index).as_millis();
        assert_eq!(
            [0, 9, 10, 19, 36_000_000].map(|index| due(1e4, index)),
            [0, 0, 1, 1, 3_600_000]
        );
        assert_eq!([1, 2, 3].map(|index| due(3.0, index)), [333, 666, 1000]);
        assert_eq!(due(0.5, 1), 2000);
    }
}
