//! Makes mirrors writable. Only the last step changes them, with one entry of the metadata log.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use futures_util::future::join_all;
use ringmill_core::summary::{Listing, Quoted};

use super::{Operator, Ranges, Snapshot, select, verify::show};
use crate::messages::{
    Action, Failure, GroupsReport, LinkView, Note, NoteKind, PartitionName, PartitionStatus,
    TopicView, TopicsReport,
};

/// Each time, the source must have grown again after a whole quiet period.
const ATTEMPTS: usize = 3;

pub struct Promotion {
    /// Empty for the whole link, which is then paused.
    pub topics: Vec<String>,
    /// The source is gone, so nothing is waited for.
    pub is_forced: bool,
    /// How long the source must not grow.
    pub quiet_period: Duration,
}

#[derive(Default)]
pub struct Promoted {
    pub topics: Vec<PromotedTopic>,
    /// `None` if their last offsets could not be had.
    pub groups: Option<usize>,
    pub warnings: Vec<String>,
    /// The partitions that have grown at the source in the last moment, with their ranges.
    pub late: Vec<String>,
}

pub struct PromotedTopic {
    pub name: String,
    /// By what the source last told. `None` if that is not known.
    pub missing_offsets: Option<i64>,
    /// Whatever the source got in this time before the promotion may be missing.
    pub missing_ms: Option<i64>,
    pub aborted_producers: Vec<i64>,
}

impl Operator<'_> {
    pub async fn promote(&self, promotion: &Promotion) -> Result<Promoted, Failure> {
        let mut promoted = Promoted::default();
        let (topics, ends) = match promotion.is_forced {
            true => (self.prepare_forced(promotion, &mut promoted).await?, Ranges::new()),
            false => self.prepare(promotion, &mut promoted).await?,
        };
        let mut snapshot = self.snapshot(true).await?;
        if promotion.is_forced {
            self.refresh_lag(&mut snapshot).await;
        }
        for topic in &topics {
            let open =
                snapshot.statuses(topic).flatten().flat_map(|it| it.open_producers.iter().copied());
            let (missing_offsets, missing_ms) = match promotion.is_forced {
                true => snapshot.lag(topic),
                false => (Some(0), Some(0)),
            };
            let (name, aborted_producers) =
                (topic.name.clone(), BTreeSet::from_iter(open).into_iter().collect());
            promoted.topics.push(PromotedTopic {
                name,
                missing_offsets,
                missing_ms,
                aborted_producers,
            });
        }
        let with_ends = |topic: &TopicView| {
            let end = |(status, index): (Option<&PartitionStatus>, _)| {
                let known = ends.get(&(topic.name.clone(), index)).map(|it| it.end);
                status.map(|it| it.end).max(known).unwrap_or(0)
            };
            (topic.id.clone(), snapshot.statuses(topic).zip(0..).map(end).collect())
        };
        let (ids, pauses) = (topics.iter().map(with_ends).collect(), promotion.topics.is_empty());
        self.ask::<()>(Action::Promote { topics: ids, pauses }).await?;
        // A producer would take the refusal of a broker that is behind for final.
        let learn = |&id| self.briefly(self.call::<LinkView>(Some(id), Action::View));
        join_all(snapshot.view.brokers.iter().map(learn)).await;

        if !ends.is_empty() {
            match self.ranges(&names(&topics)).await {
                Ok(now) => {
                    promoted.late = growth(&ends, &now)
                        .map(|(name, by)| format!("{} by {by}", show(name)))
                        .collect()
                }
                Err(failure) => promoted
                    .warnings
                    .push(format!("the source could not be checked once more: {failure}")),
            }
        }
        Ok(promoted)
    }

    async fn mirrors(&self, promotion: &Promotion) -> Result<Vec<TopicView>, Failure> {
        let view: LinkView = self.ask(Action::View).await?;
        Ok(select(&view, &promotion.topics)?
            .into_iter()
            .filter(|it| !it.is_promoted)
            .cloned()
            .collect())
    }

    async fn prepare_forced(
        &self,
        promotion: &Promotion,
        promoted: &mut Promoted,
    ) -> Result<Vec<TopicView>, Failure> {
        let topics = self.mirrors(promotion).await?;
        if topics.is_empty() {
            return Ok(topics);
        }
        match self.briefly(self.sync_groups(&names(&topics), true)).await {
            Ok(report) => promoted.take_in(report),
            Err(_) => promoted.warnings.push(
                "groups have the offsets that were last copied, and may read some records again"
                    .into(),
            ),
        }
        for topic in &topics {
            let stop = topic.stop.as_ref().map(|it| format!("{} had stopped, as {it}", topic.name));
            let tombstones =
                || format!("{} may still have keys that the source has deleted", topic.name);
            promoted
                .warnings
                .extend(stop.into_iter().chain(topic.may_lack_tombstones.then(tombstones)));
        }
        Ok(topics)
    }

    /// On return the mirrors and their groups have all that the source has, which is also given.
    async fn prepare(
        &self,
        promotion: &Promotion,
        promoted: &mut Promoted,
    ) -> Result<(Vec<TopicView>, Ranges), Failure> {
        let view: LinkView = self.ask(Action::View).await?;
        let is_over = |it: &TopicView| it.is_promoted;
        // The source may well be gone by now.
        if view.is_paused && view.topics.iter().all(is_over)
            || !promotion.topics.is_empty()
                && select(&view, &promotion.topics).is_ok_and(|it| it.into_iter().all(is_over))
        {
            return Ok(Default::default());
        }
        for _ in 0..ATTEMPTS {
            let (topics, notes) = self.take_topics(promotion).await?;
            let names = names(&topics);
            let ends = self.until_quiet(&names, promotion.quiet_period).await?;
            if !self.until_all_copied(&ends).await? {
                continue;
            }
            let (latest, _) = self.take_topics(promotion).await?;
            self.check_tombstones(&latest, &ends).await?;
            (self.progress)("taking the groups' last offsets");
            let groups = match names.is_empty() {
                true => GroupsReport::default(),
                false => self.retry(async || self.sync_groups(&names, true).await).await?,
            };
            if self::names(&latest) == names
                && growth(&ends, &self.ranges(&names).await?).next().is_none()
            {
                promoted
                    .warnings
                    .extend(notes.iter().map(|it| format!("{}: {}", it.name, it.reason)));
                promoted.take_in(groups);
                return Ok((topics, ends));
            }
        }
        Err(Failure::refused("the source keeps changing between quiet periods; stop its producers"))
    }

    /// Brings the mirrors' settings up to date. Gives those to promote, and what they lack.
    async fn take_topics(
        &self,
        promotion: &Promotion,
    ) -> Result<(Vec<TopicView>, Vec<Note>), Failure> {
        let gone = |it: Failure| Failure {
            message: format!("{it}; if the source is gone for good, add --force"),
            ..it
        };
        let TopicsReport { mut notes, .. } =
            self.ask(Action::SyncTopics { applies: true }).await.map_err(gone)?;
        notes.retain(|it| promotion.topics.is_empty() || promotion.topics.contains(&it.name));
        if let Some(note) = notes.iter().find(|it| it.kind == NoteKind::Topic) {
            return Err(Failure::refused(format!(
                "topic {} is not in line with the source: {}",
                note.name, note.reason
            )));
        }
        let taken = notes.iter().filter(|it| it.kind == NoteKind::Conflict);
        let taken = Listing::from_iter(taken.map(|it| &it.name));
        if !taken.is_empty() {
            return Err(Failure::refused(format!(
                "these topics were not copied, as their names are taken here: {taken}; delete them \
                 here, or leave them out with `link alter --topics` or with --topic"
            )));
        }
        let topics = self.mirrors(promotion).await?;
        match topics.iter().find_map(|it| Some((&it.name, it.stop.as_ref()?))) {
            Some((name, stop)) => Err(Failure::refused(format!(
                "mirror {name} has stopped, as {stop}; delete it here, or keep it as it is with \
                 --topic {name} --force"
            ))),
            None => Ok((topics, notes)),
        }
    }

    async fn until_quiet(&self, topics: &[String], period: Duration) -> Result<Ranges, Failure> {
        let (deadline, mut before) = (self.deadline(), self.ranges(topics).await?);
        loop {
            (self.progress)("waiting for the source to stop growing");
            self.runtime.sleep(period).await;
            let now = self.ranges(topics).await?;
            let growing = Vec::from_iter(growth(&before, &now).map(|it| it.0));
            let open =
                Vec::from_iter(now.iter().filter(|(_, it)| it.last_stable < it.end).map(|it| it.0));
            if growing.is_empty() && open.is_empty() {
                return Ok(now);
            }
            if self.runtime.now() >= deadline {
                return Err(self.refuse_busy(&growing, &open).await?);
            }
            before = now;
        }
    }

    async fn refuse_busy(
        &self,
        growing: &[&PartitionName],
        open: &[&PartitionName],
    ) -> Result<Failure, Failure> {
        let Snapshot { partitions, .. } = self.snapshot(true).await?;
        let statuses = |names: &[&PartitionName]| {
            Vec::from_iter(names.iter().filter_map(|&it| partitions.get(it)))
        };
        let writers =
            BTreeSet::from_iter(statuses(growing).into_iter().flat_map(|it| &it.recent_producers));
        let holders =
            BTreeSet::from_iter(statuses(open).into_iter().flat_map(|it| &it.open_producers));
        let producers = Vec::from_iter(writers.union(&holders).map(|&&id| id));
        let known = match producers.is_empty() {
            true => Vec::new(),
            false => self
                .briefly(self.call(None, Action::TransactionalIds { producers }))
                .await
                .unwrap_or_default(),
        };
        let known = BTreeMap::<i64, String>::from_iter(known);
        let part = |what: &str, names: &[&PartitionName], producers: &BTreeSet<&i64>| {
            let names = Listing::from_iter(names.iter().map(|it| show(it)));
            let producers = Listing::from_iter(producers.iter().map(|id| match known.get(id) {
                Some(name) => format!("transactional id {}", Quoted(name)),
                None => format!("producer id {id}"),
            }));
            let by = if producers.is_empty() { String::new() } else { format!(" ({producers})") };
            (!names.is_empty()).then(|| format!("{what} {names}{by}"))
        };
        let parts = [
            part("producers still write to", growing, &writers),
            part("transactions are open in", open, &holders),
        ];
        let parts = Vec::from_iter(parts.into_iter().flatten()).join(", and ");
        Ok(Failure::refused(format!("at the source, {parts}; nothing was promoted")))
    }

    /// It waits for as long as there is progress. False if the source has grown.
    async fn until_all_copied(&self, ends: &Ranges) -> Result<bool, Failure> {
        let (mut deadline, mut least) = (self.deadline(), i64::MAX);
        loop {
            let Snapshot { view, partitions, .. } = self.snapshot(false).await?;
            let lag = |name| partitions.get(name).map(|it| ends[name].end - it.end);
            if ends.keys().any(|name| lag(name).is_some_and(|it| it < 0)) {
                return Ok(false);
            }
            let Some(name) = ends.keys().find(|name| lag(name) != Some(0)) else { return Ok(true) };
            let left = ends.keys().filter_map(lag).sum();
            (self.progress)(&format!("waiting for the last {left} offsets to be copied"));
            // A partition without a leader makes the sum seem small.
            if left < least && ends.keys().all(|name| partitions.contains_key(name)) {
                (deadline, least) = (self.deadline(), left);
            }
            if view.is_paused || !self.pause_before(deadline).await {
                let cause = match partitions.get(name) {
                    _ if view.is_paused => "the link is paused",
                    Some(status) => status.problem.as_deref().unwrap_or("it makes no progress"),
                    None => "it has no leader here",
                };
                return Err(Failure::refused(format!(
                    "{} is not copied whole, as {cause}",
                    show(name)
                )));
            }
        }
    }

    async fn check_tombstones(&self, topics: &[TopicView], ends: &Ranges) -> Result<(), Failure> {
        let suspects = BTreeSet::from_iter(
            topics.iter().filter(|it| it.may_lack_tombstones).map(|it| &it.name),
        );
        for (name, range) in ends.iter().filter(|(name, _)| suspects.contains(&name.0)) {
            (self.progress)(&format!(
                "comparing the keys of {}, which may have missed tombstones",
                name.0
            ));
            if let (_, Some(difference)) = self.compare(name, range.start..range.end, false).await?
            {
                return Err(Failure::refused(format!(
                    "{} has lagged for longer than delete.retention.ms, and {difference}; delete \
                     topic {} here to have it copied anew",
                    show(name),
                    name.0
                )));
            }
        }
        Ok(())
    }
}

impl Promoted {
    fn take_in(&mut self, report: GroupsReport) {
        self.groups = Some(report.groups);
        let active = Listing::from_iter(report.active.iter().map(|it| Quoted(it)));
        if !active.is_empty() {
            self.warnings.push(format!(
                "these groups still have members at the source, and will read here again what they \
                 read there from now on: {active}"
            ));
        }
        let mut seen = BTreeSet::new();
        for difference in report.differences.iter().filter(|it| seen.insert(&it.group)) {
            self.warnings.push(format!("group {}: {difference}", Quoted(&difference.group)));
        }
        self.warnings.extend(
            report.notes.iter().map(|it| format!("group {}: {}", Quoted(&it.name), it.reason)),
        );
    }
}

fn names(topics: &[TopicView]) -> Vec<String> {
    topics.iter().map(|it| it.name.clone()).collect()
}

/// The partitions whose end has moved, or that are new, with the offsets that they have gained.
fn growth<'a>(
    before: &'a Ranges,
    now: &'a Ranges,
) -> impl Iterator<Item = (&'a PartitionName, i64)> {
    let changed =
        now.iter().filter(|(name, it)| before.get(name).is_none_or(|old| old.end != it.end));
    changed.map(|(name, it)| (name, it.end - before.get(name).map_or(0, |old| old.end)))
}
