//! The checks of what was sent against what was read.

use std::collections::BTreeMap;

use rustc_hash::{FxHashMap, FxHashSet};

use super::{Anomaly, Event, Isolation, Partition, Promise, Value, transactions::Verdicts};

pub struct Send {
    pub promise: Promise,
    partition: Partition,
    key: u32,
    time: usize,
    acknowledged_at: Option<i64>,
    was_refused: bool,
}

/// A partition at the end.
#[derive(Default)]
struct Remains {
    start: i64,
    records: BTreeMap<i64, Value>,
    last_by_key: FxHashMap<u32, i64>,
}

#[derive(Default)]
pub struct Records {
    sends: FxHashMap<Value, Send>,
    remains: FxHashMap<Partition, Remains>,
    compacted: FxHashSet<u32>,
    deleted: FxHashSet<u32>,
}

impl Records {
    pub fn gather(events: &[Event]) -> Records {
        let mut all = Records::default();
        for (time, event) in events.iter().enumerate() {
            match *event {
                Event::Sending { partition, key, value, promise, .. } => {
                    let (acknowledged_at, was_refused) = (None, false);
                    let send = Send { promise, partition, key, time, acknowledged_at, was_refused };
                    assert!(all.sends.insert(value, send).is_none(), "{value:?} is sent twice");
                    all.remains.entry(partition).or_default();
                }
                Event::Acknowledged { value, offset } => {
                    all.begun(value).acknowledged_at = Some(offset)
                }
                Event::Refused { value } => all.begun(value).was_refused = true,
                Event::Survived { partition, offset, value } => {
                    let remains = all.remains.entry(partition).or_default();
                    remains.records.insert(offset, value);
                    if let Some(send) = all.sends.get(&value) {
                        let last = remains.last_by_key.entry(send.key).or_default();
                        *last = offset.max(*last);
                    }
                }
                Event::Trimmed { partition, start } => {
                    let remains = all.remains.entry(partition).or_default();
                    remains.start = remains.start.max(start);
                }
                Event::Compacted { topic } => _ = all.compacted.insert(topic),
                Event::Deleted { topic } => _ = all.deleted.insert(topic),
                _ => {}
            }
        }
        all
    }

    fn begun(&mut self, value: Value) -> &mut Send {
        self.sends.get_mut(&value).expect("a send ends after it has begun")
    }

    pub fn send(&self, value: Value) -> Option<&Send> {
        self.sends.get(&value)
    }

    pub fn is_deleted(&self, partition: Partition) -> bool {
        self.deleted.contains(&partition.topic)
    }

    /// Whether a sent record is not at `offset` in the end, and nothing was entitled to remove it.
    pub fn is_missing(&self, value: Value, offset: i64) -> bool {
        let send = &self.sends[&value];
        let remains = &self.remains[&send.partition];
        let may_be_gone = self.is_deleted(send.partition)
            || offset < remains.start
            || self.is_replaced(value, offset);
        !may_be_gone && remains.records.get(&offset) != Some(&value)
    }

    /// Each replica compacts at its own pace, so one may lack such a record while another has it.
    fn is_replaced(&self, value: Value, offset: i64) -> bool {
        self.send(value).is_some_and(|Send { partition, key, .. }| {
            let last = self.remains[partition].last_by_key.get(key);
            self.compacted.contains(&partition.topic) && last.is_some_and(|&last| last > offset)
        })
    }

    pub fn check(&self, events: &[Event], verdicts: &Verdicts, found: &mut Vec<Anomaly>) {
        let placed = self.place(events, verdicts, found);
        self.check_survival(&placed, verdicts, found);
        self.check_producers(events, found);
        self.check_consumers(events, found);
    }

    /// Every record that was seen to be committed in its log, by where that was.
    fn place(
        &self,
        events: &[Event],
        verdicts: &Verdicts,
        found: &mut Vec<Anomaly>,
    ) -> BTreeMap<(Partition, i64), Value> {
        let mut placed = BTreeMap::new();
        for (time, event) in events.iter().enumerate() {
            let (partition, offset, value, isolation) = match *event {
                Event::Read { partition, offset, value, isolation, .. } => {
                    (partition, offset, value, isolation)
                }
                Event::Survived { partition, offset, value } => {
                    (partition, offset, value, Isolation::Committed)
                }
                Event::Acknowledged { value, offset }
                    if self.sends[&value].promise != Promise::None =>
                {
                    (self.sends[&value].partition, offset, value, Isolation::Uncommitted)
                }
                _ => continue,
            };
            let send = self.send(value).filter(|s| s.partition == partition && s.time < time);
            let Some(send) = send else {
                found.push(Anomaly::Invented { partition, offset, value });
                continue;
            };
            let verdict = match (send.promise, isolation) {
                (Promise::Within(within), Isolation::Committed) => Some(verdicts.of(within)),
                _ => None,
            };
            if send.was_refused || verdict.is_some_and(|verdict| verdict.must_not_show()) {
                found.push(Anomaly::AbortedRead { partition, offset, value });
            } else if verdict.is_some_and(|verdict| verdict.commit_began > Some(time)) {
                found.push(Anomaly::PrematureRead { partition, offset, value });
            }
            let first = *placed.entry((partition, offset)).or_insert(value);
            if first != value {
                found.push(Anomaly::Diverged { partition, offset, values: [first, value] });
            }
        }
        placed
    }

    fn check_survival(
        &self,
        placed: &BTreeMap<(Partition, i64), Value>,
        verdicts: &Verdicts,
        found: &mut Vec<Anomaly>,
    ) {
        let mut first_offsets = FxHashMap::default();
        for (&(partition, offset), &value) in placed {
            let promise = self.sends[&value].promise;
            if let Promise::Once | Promise::Within(_) = promise
                && let Some(first) = first_offsets.insert(value, offset)
                // A replica that began its copy past the first cannot know of it.
                && first >= self.remains[&partition].start
            {
                found.push(Anomaly::Duplicated { partition, offsets: [first, offset], value });
            }
            if !self.is_missing(value, offset) {
                continue;
            }
            let has_later = self.remains[&partition].records.range(offset..).next().is_some();
            found.push(match promise {
                Promise::Within(transaction) if !verdicts.of(transaction).has_committed() => {
                    continue;
                }
                Promise::Within(transaction) if verdicts.of(transaction).has_shown => {
                    Anomaly::PartialTransaction { transaction, partition, value }
                }
                _ if has_later => Anomaly::Lost { partition, offset, value },
                _ => Anomaly::Unseen { partition, offset, value },
            });
        }
    }

    /// Only acknowledged sends are ordered: one that timed out may land at any time.
    fn check_producers(&self, events: &[Event], found: &mut Vec<Anomaly>) {
        let mut previous = FxHashMap::default();
        for event in events {
            if let Event::Sending { producer, partition, value, promise, .. } = *event
                && let Promise::Once | Promise::Within(_) = promise
                && let Some(offset) = self.sends[&value].acknowledged_at
                && let Some((before, at)) = previous.insert((producer, partition), (value, offset))
                && at > offset
            {
                found.push(Anomaly::Reordered { partition, values: [before, value] });
            }
        }
    }

    fn check_consumers(&self, events: &[Event], found: &mut Vec<Anomaly>) {
        let mut positions = FxHashMap::default();
        for event in events {
            match *event {
                Event::Repositioned { consumer, partition } => {
                    positions.remove(&(consumer, partition));
                }
                Event::Read { consumer, partition, offset: to, .. } => {
                    let Some(from) = positions.insert((consumer, partition), to) else { continue };
                    if to <= from {
                        found.push(Anomaly::ConsumerWentBack { consumer, partition, from, to });
                    } else if let Some(remains) = self.remains.get(&partition)
                        && let Some((&offset, _)) = remains
                            .records
                            .range(from + 1..to)
                            .find(|&(&at, &value)| !self.is_replaced(value, at))
                    {
                        found.push(Anomaly::ConsumerSkipped { consumer, partition, offset });
                    }
                }
                _ => {}
            }
        }
    }
}
