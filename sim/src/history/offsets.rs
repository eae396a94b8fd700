//! The check of committed offsets: each is a register, and a fetch must give a current value.

use rustc_hash::FxHashMap;

use super::{Anomaly, Event, Partition, records::Records, transactions::Verdicts};

/// Times are positions in the history.
struct Commit {
    began: usize,
    /// `usize::MAX` while it may yet take effect.
    ended: usize,
}

#[derive(Default)]
struct Register {
    by_offset: FxHashMap<i64, Vec<Commit>>,
    /// The latest beginning of a commit that is known to have taken effect. It has replaced all
    /// that ended before then.
    floor: Option<usize>,
}

pub fn check(events: &[Event], records: &Records, verdicts: &Verdicts, found: &mut Vec<Anomaly>) {
    let acknowledged =
        FxHashMap::from_iter(events.iter().enumerate().filter_map(|(time, event)| match event {
            Event::OffsetCommitted(call) => Some((*call, time)),
            _ => None,
        }));
    let mut registers = FxHashMap::<(u32, Partition), Register>::default();
    let mut endings = FxHashMap::<usize, Vec<_>>::default();
    let mut fetches = FxHashMap::default();
    for (time, event) in events.iter().enumerate() {
        for (key, began) in endings.remove(&time).unwrap_or_default() {
            let floor = &mut registers.entry(key).or_default().floor;
            *floor = Some(began).max(*floor);
        }
        match *event {
            Event::CommittingOffset { call, group, partition, offset, within } => {
                let ended = match within.map(|transaction| verdicts.of(transaction)) {
                    Some(verdict) if !verdict.may_have_committed() => continue,
                    Some(verdict) => verdict.commit_known,
                    None => acknowledged.get(&call).copied(),
                };
                let (began, ended) = (time, ended.unwrap_or(usize::MAX));
                endings.entry(ended).or_default().push(((group, partition), began));
                let register = registers.entry((group, partition)).or_default();
                register.by_offset.entry(offset).or_default().push(Commit { began, ended });
            }
            Event::FetchingOffset { call, group, partition } => {
                let floor = registers.entry((group, partition)).or_default().floor;
                fetches.insert(call, (group, partition, floor));
            }
            Event::OffsetFetched { call, offset: fetched } => {
                let (group, partition, floor) = fetches.remove(&call).expect("the fetch has begun");
                if records.is_deleted(partition) {
                    continue;
                }
                let went_back = Anomaly::OffsetWentBack { group, partition, fetched };
                let Some(fetched) = fetched else {
                    found.extend(floor.map(|_| went_back));
                    continue;
                };
                let register = registers.entry((group, partition)).or_default();
                let Some(commits) = register.by_offset.get(&fetched) else {
                    found.push(Anomaly::OffsetInvented { group, partition, fetched });
                    continue;
                };
                let current = commits.iter().filter(|commit| Some(commit.ended) > floor);
                match current.map(|commit| commit.began).min() {
                    Some(began) => register.floor = register.floor.max(Some(began)),
                    None => found.push(went_back),
                }
            }
            _ => {}
        }
    }
}
