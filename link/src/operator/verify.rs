//! Compares a link's mirrors with their source, which may be in use meanwhile.

use std::{collections::BTreeMap, ops::Range};

use futures_util::{StreamExt, TryStreamExt, stream};
use ringmill_core::runtime::Tick;

use super::{Operator, Ranges, Snapshot, select};
use crate::messages::{
    Action, Comparison, Failure, KeyedRecord, LinkView, NoteKind, OffsetDifference, PartitionName,
    PartitionStatus, Side, SourceRange, TopicView, TopicsReport,
};

const CONCURRENT_PARTITIONS: usize = 4;
/// A key of a topic in use may have been replaced beyond the offsets that were compared.
const EXTENSIONS: usize = 3;

pub struct Difference {
    /// `topic`, `settings`, `range`, `records` or `group`.
    pub kind: &'static str,
    pub name: String,
    pub detail: String,
}

#[derive(Default)]
pub struct Verified {
    pub topics: usize,
    pub partitions: usize,
    pub batches: u64,
    pub groups: usize,
    pub differences: Vec<Difference>,
}

/// The values that only one side has, and that no later record of their key has replaced there.
#[derive(Default)]
struct Unmatched(BTreeMap<(u64, Side), i64>);

impl Unmatched {
    fn take_in(&mut self, KeyedRecord(key, offset, side, is_tombstone): KeyedRecord) {
        for holder in
            [Side::Source, Side::Mirror].into_iter().filter(|&it| side == it || side == Side::Both)
        {
            self.0.remove(&(key, holder));
        }
        if side != Side::Both && !is_tombstone {
            self.0.insert((key, side), offset);
        }
    }

    fn describe(&self) -> Option<String> {
        let (&(_, side), offset) = self.0.iter().min_by_key(|(_, offset)| **offset)?;
        let holder = if side == Side::Source { "source" } else { "mirror" };
        Some(format!(
            "only the {holder} has the value at offset {offset} (keys that differ: {})",
            self.0.len()
        ))
    }
}

impl Operator<'_> {
    /// What the link is still copying gets the timeout to arrive. After a promotion, a topic's
    /// settings and groups are its own, and only the source's records are looked for.
    pub async fn verify(&self, names: &[String]) -> Result<Verified, Failure> {
        let view: LinkView = self.ask(Action::View).await?;
        let deadline = if view.is_paused { self.runtime.now() } else { self.deadline() };
        let report = loop {
            let mut report: TopicsReport = self.ask(Action::SyncTopics { applies: false }).await?;
            let is_named = |name: &String| names.is_empty() || names.contains(name);
            report.differences.retain(|(name, _)| is_named(name));
            report.notes.retain(|it| {
                is_named(&it.name) && matches!(it.kind, NoteKind::Conflict | NoteKind::Topic)
            });
            let is_in_line = report.notes.iter().all(|it| it.kind != NoteKind::Topic);
            if is_in_line && report.differences.is_empty() || !self.pause_before(deadline).await {
                break report;
            }
        };
        let (view, mut verified): (LinkView, _) =
            (self.ask(Action::View).await?, Verified::default());
        let differs = |kind, name: &str, detail: &str| Difference {
            kind,
            name: name.into(),
            detail: detail.into(),
        };
        let found = &mut verified.differences;
        found.extend(report.differences.iter().map(|(name, it)| differs("settings", name, it)));
        found.extend(report.notes.iter().map(|it| differs("topic", &it.name, &it.reason)));
        let mut topics = select(&view, names)?;
        verified.topics = topics.len();
        found.extend(
            topics.iter().filter_map(|it| Some(differs("topic", &it.name, it.stop.as_ref()?))),
        );
        topics
            .retain(|topic| found.iter().all(|it| it.name != topic.name || it.kind == "settings"));

        let all = Vec::from_iter(topics.iter().map(|it| it.name.clone()));
        let (first, snapshot) = self.until_copied(&all, &topics, deadline).await?;
        let last = self.ranges(&all).await?;
        let by_name = BTreeMap::from_iter(topics.iter().map(|&it| (&it.name, it)));
        let mut stretches = Vec::new();
        for (name, &first) in &first {
            let (topic, last) = (by_name[&name.0], last.get(name).copied().unwrap_or(first));
            let Some(status) = snapshot.partitions.get(name) else {
                found.push(differs("range", &show(name), "it has no leader here"));
                continue;
            };
            found.extend(
                range_difference(topic, status, first, last)
                    .map(|it| differs("range", &show(name), &it)),
            );
            let end = if topic.is_compacted { first.last_stable } else { first.end };
            stretches.push((name, topic, last.start.max(status.start)..end.min(status.end)));
        }

        (self.progress)("comparing records");
        verified.partitions = stretches.len();
        let compare = async |(name, topic, offsets): (_, &TopicView, _)| {
            Ok::<_, Failure>((name, self.compare(name, offsets, topic.is_promoted).await?))
        };
        let outcomes = stream::iter(stretches).map(compare).buffered(CONCURRENT_PARTITIONS);
        for (name, (batches, difference)) in outcomes.try_collect::<Vec<_>>().await? {
            verified.batches += batches;
            found.extend(difference.map(|it| differs("records", &show(name), &it)));
        }

        let mirrors =
            Vec::from_iter(topics.iter().filter(|it| !it.is_promoted).map(|it| it.name.clone()));
        if !mirrors.is_empty() {
            let (groups, behind) = self.compare_groups(&mirrors, view.is_paused).await?;
            verified.groups = groups;
            found.extend(behind.iter().map(|it| differs("group", &it.group, &it.to_string())));
        }
        Ok(verified)
    }

    /// Gives the source's ranges of the start, and the mirrors' once they have got there.
    async fn until_copied(
        &self,
        names: &[String],
        topics: &[&TopicView],
        deadline: Tick,
    ) -> Result<(Ranges, Snapshot), Failure> {
        let ranges = self.ranges(names).await?;
        let is_promoted = |name: &str| topics.iter().any(|it| it.is_promoted && it.name == name);
        loop {
            let snapshot = self.snapshot(false).await?;
            let has_arrived = |(name, range): (&PartitionName, &SourceRange)| {
                let status = snapshot.partitions.get(name);
                status.is_some_and(|it| {
                    it.end >= range.end && it.start >= range.start || is_promoted(&name.0)
                })
            };
            if ranges.iter().all(has_arrived) || !self.pause_before(deadline).await {
                return Ok((ranges, snapshot));
            }
            (self.progress)("waiting for the mirrors to catch up");
        }
    }

    /// Gives the number of batches, and the first difference.
    pub(super) async fn compare(
        &self,
        name: &PartitionName,
        mut offsets: Range<i64>,
        is_promoted: bool,
    ) -> Result<(u64, Option<String>), Failure> {
        let (mut batches, mut unmatched, mut extensions) = (0, Unmatched::default(), 0);
        let leader = std::cell::Cell::new(None);
        loop {
            while !offsets.is_empty() {
                let step = self.retry(async || {
                    let known = leader.take();
                    let broker =
                        if let Some(known) = known { known } else { self.leader_of(name).await? };
                    let (partition, wants_keys) = (name.clone(), !unmatched.0.is_empty());
                    let action =
                        Action::Compare { partition, offsets: offsets.clone(), wants_keys };
                    let step: Comparison = self.call(Some(broker), action).await?;
                    leader.set(Some(broker));
                    let stuck = || {
                        format!("{} cannot be read from offset {} on", show(name), offsets.start)
                    };
                    (step.next > offsets.start)
                        .then_some(step)
                        .ok_or_else(|| Failure::unavailable(stuck()))
                });
                let step = step.await?;
                (offsets.start, batches) = (step.next, batches + step.batches);
                if step.difference.is_some() {
                    return Ok((batches, step.difference));
                }
                step.records.into_iter().for_each(|record| unmatched.take_in(record));
            }
            // Writes after a promotion may have replaced any value here.
            unmatched.0.retain(|&(_, side), _| !is_promoted || side == Side::Mirror);
            if unmatched.0.is_empty() || extensions == EXTENSIONS {
                return Ok((batches, unmatched.describe()));
            }
            let range = self.ranges(std::slice::from_ref(&name.0)).await?.remove(name);
            let status = self.snapshot(false).await?.partitions.remove(name);
            if let Some((range, status)) = range.zip(status) {
                unmatched.0.retain(|_, offset| *offset >= range.start.max(status.start));
                offsets.end = range.last_stable.min(status.end);
            }
            extensions += 1;
        }
    }

    async fn leader_of(&self, (topic, index): &PartitionName) -> Result<i32, Failure> {
        let view: LinkView = self.call(None, Action::View).await?;
        let leaders = &select(&view, std::slice::from_ref(topic))?[0].leaders;
        let leader = leaders.get(*index as usize).copied().flatten();
        leader.ok_or_else(|| Failure::unavailable(format!("{topic}-{index} has no leader here")))
    }

    /// A group that is reading counts as copied once it is here as far as it was there at first. One
    /// that has moved here may be further.
    async fn compare_groups(
        &self,
        topics: &[String],
        is_paused: bool,
    ) -> Result<(usize, Vec<OffsetDifference>), Failure> {
        let deadline = if is_paused { self.runtime.now() } else { self.deadline() };
        let mut first = self.retry(async || self.sync_groups(topics, false).await).await?;
        first.differences.retain(|it| !(it.is_own && it.here > Some(it.source)));
        let key = |it: &OffsetDifference| (it.group.clone(), it.partition.clone());
        let (mut goals, mut left) = (
            BTreeMap::from_iter(first.differences.iter().map(|it| (key(it), it.source))),
            first.differences,
        );
        while !left.is_empty() && self.pause_before(deadline).await {
            (self.progress)("waiting for the groups' offsets to be copied");
            left = self.retry(async || self.sync_groups(topics, false).await).await?.differences;
            left.retain(|it| {
                goals.get(&key(it)).is_some_and(|&goal| {
                    it.here.is_none_or(|here| !(goal..=it.source).contains(&here))
                })
            });
            goals = left.iter().map(|it| (key(it), goals[&key(it)])).collect();
        }
        Ok((first.groups, left))
    }
}

/// The mirror's range was taken between the source's two.
fn range_difference(
    topic: &TopicView,
    mirror: &PartitionStatus,
    first: SourceRange,
    last: SourceRange,
) -> Option<String> {
    let (start, end) = (mirror.start, mirror.end);
    if topic.is_promoted {
        let text =
            || format!("it was promoted at offset {end}, and the source ends at {}", last.end);
        return (end < last.end).then(text);
    }
    let fits = (first.start..=last.start).contains(&start) && (first.end..=last.end).contains(&end);
    (!fits).then(|| {
        format!(
            "the source has the offsets from {} to {}, and the mirror those from {start} to {end}",
            last.start, last.end
        )
    })
}

pub(super) fn show((topic, index): &PartitionName) -> String {
    ringmill_storage::partition_name(topic, *index)
}

impl std::fmt::Display for OffsetDifference {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let [source, here] = [Some(self.source).filter(|&it| it >= 0), self.here]
            .map(|it| it.map_or("none".to_owned(), |it| it.to_string()));
        write!(
            f,
            "its offset in {} is {source} at the source, and {here} here",
            show(&self.partition)
        )
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn judge(records: &[(u64, Side, bool)]) -> Option<String> {
        let mut unmatched = Unmatched::default();
        for (&(key, side, is_tombstone), offset) in records.iter().zip(0..) {
            unmatched.take_in(KeyedRecord(key, offset, side, is_tombstone));
        }
        unmatched.describe()
    }

    #[test]
    fn only_a_value_that_nothing_has_replaced_is_a_difference() {
        use Side::*;
        assert_eq!(
            judge(&[(1, Mirror, false), (2, Source, false), (1, Both, false), (2, Both, true)]),
            None
        );
        assert_eq!(
            judge(&[(1, Mirror, false), (1, Mirror, true)]),
            None,
            "the source is further on"
        );
        let missed_tombstone = judge(&[(1, Both, false), (2, Mirror, false), (1, Both, false)]);
        assert!(missed_tombstone.unwrap().starts_with("only the mirror has the value at offset 1"));
        assert!(judge(&[(1, Mirror, false), (1, Source, true)]).is_some());
    }
}
