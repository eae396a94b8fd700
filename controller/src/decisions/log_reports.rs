//! Compares the logs of a partition that has no replica in sync. A replica cannot always know that
//! it has come back short, so its own word is not enough.
//!
//! Reports are not stored: brokers send them to each new controller.

use std::collections::{BTreeMap, VecDeque};

use ringmill_core::{BrokerId, LeaderEpoch, Offset, PartitionId, runtime::Tick};

use crate::{
    messages::BrokerIdAndEpoch,
    metadata::{Image, LogEnd, Partition},
    requests::LogReport,
};

#[derive(Default)]
pub struct Reports {
    by_partition: BTreeMap<PartitionId, Vec<Received>>,
    /// When each request's reports have waited long enough for the others, oldest first.
    deadlines: VecDeque<(Tick, Vec<PartitionId>)>,
}

struct Received {
    sender: BrokerIdAndEpoch,
    report: LogReport,
    /// `None` once it has passed.
    deadline: Option<Tick>,
}

/// The reports that hold for one partition now.
pub struct ReportedLogs<'a> {
    /// Only of brokers that could lead.
    logs: Vec<&'a Received>,
    /// Some replica knows that all before this is committed.
    committed: Offset,
}

pub struct Winner {
    pub id: BrokerId,
    pub end: LogEnd,
    /// Enough logs were compared that one of them must be whole.
    pub is_verified: bool,
}

impl Reports {
    /// A repeated report keeps its first deadline.
    pub fn add(&mut self, sender: BrokerIdAndEpoch, reports: &[LogReport], deadline: Tick) {
        let mut new = Vec::new();
        for &report in reports {
            let all = self.by_partition.entry(report.partition).or_default();
            let earlier = all.extract_if(.., |it| it.sender.id == sender.id).next();
            let same = earlier
                .filter(|it| it.sender == sender && it.report.leader_epoch == report.leader_epoch);
            new.extend(same.is_none().then_some(report.partition));
            let deadline = same.map_or(Some(deadline), |it| it.deadline);
            all.push(Received { sender, report, deadline });
        }
        self.deadlines.extend((!new.is_empty()).then_some((deadline, new)));
    }

    pub fn next_deadline(&self) -> Option<Tick> {
        self.deadlines.front().map(|&(at, _)| at)
    }

    /// The partitions, still without a leader, in which a report has now waited long enough.
    pub fn expire(&mut self, image: &Image, now: Tick) -> Vec<PartitionId> {
        let mut overdue = Vec::new();
        while let Some((_, ids)) = self.deadlines.pop_front_if(|(at, _)| *at <= now) {
            for id in ids {
                if image.partition(id).is_none_or(|(_, it)| it.leader.is_some()) {
                    self.by_partition.remove(&id);
                    continue;
                }
                for received in self.by_partition.get_mut(&id).into_iter().flatten() {
                    overdue.extend(received.deadline.take_if(|at| *at <= now).map(|_| id));
                }
            }
        }
        overdue.sort();
        overdue.dedup();
        overdue
    }

    pub fn of(
        &self,
        image: &Image,
        id: PartitionId,
        leader_epoch: LeaderEpoch,
        partition: &Partition,
    ) -> ReportedLogs<'_> {
        let all = self.by_partition.get(&id).into_iter().flatten();
        let current = all.filter(|it| {
            it.report.leader_epoch == leader_epoch && partition.replicas.contains(&it.sender.id)
        });
        // An unclean election voids the high watermarks from before it.
        let is_valid = |it: &&Received| match it.report.end.last_epoch {
            None if partition.elr.contains(&it.sender.id) => true,
            last_epoch => partition.unclean_epoch <= last_epoch,
        };
        let watermarks = current.clone().filter(is_valid).map(|it| it.report.high_watermark);
        let can_lead = |&&Received { sender, .. }: &&Received| {
            image.active_epoch(sender.id) == Some(sender.epoch)
                && !partition.offline.contains(&sender.id)
        };
        ReportedLogs {
            logs: current.filter(can_lead).collect(),
            committed: watermarks.max().unwrap_or_default(),
        }
    }
}

impl ReportedLogs<'_> {
    /// The eligible replica that is to lead, if there is reason enough to trust one yet.
    ///
    /// It takes the reports of all eligible replicas, or else any two of these:
    ///
    /// - `max(2, min_isr)` have reported, or all that are not offline.
    /// - One of them shows no sign of loss.
    /// - One of them has waited for a session timeout.
    pub fn winner(&self, partition: &Partition, min_isr: usize) -> Option<Winner> {
        let Partition { elr, offline, emptied, .. } = partition;
        let eligible = self.logs.iter().filter(|it| elr.contains(&it.sender.id));
        let (count, online) =
            (eligible.clone().count(), elr.iter().filter(|id| !offline.contains(id)).count());
        let is_verified = count >= min_isr.max(2);
        let has_intact = eligible.clone().any(|it| !emptied.contains(&it.sender.id));
        let is_overdue = eligible.clone().any(|it| it.deadline.is_none());
        let conditions = [is_verified || count == online, has_intact, is_overdue];
        let is_decided = count == elr.len() || conditions.iter().filter(|&&it| it).count() >= 2;

        let id = self.best(elr.iter().copied()).filter(|_| is_decided)?;
        let end = self.end_of(id).filter(|end| end.offset >= self.committed)?;
        // A longer log of the same epoch has all that this one has, whether or not it is eligible.
        let extends =
            |it: &&&Received| it.report.end.last_epoch == end.last_epoch && it.report.end > end;
        let intact = self.logs.iter().filter(|it| !emptied.contains(&it.sender.id));
        let longer = intact.filter(extends).max_by_key(|it| it.report.end);
        let longer = longer.filter(|_| !is_verified && end.last_epoch.is_some());
        let (id, end) = longer.map_or((id, end), |it| (it.sender.id, it.report.end));
        Some(Winner { id, end, is_verified })
    }

    /// The longest log of the latest epoch, and of equals the first.
    pub fn best(&self, among: impl DoubleEndedIterator<Item = BrokerId>) -> Option<BrokerId> {
        // A log that retention has emptied has no epoch, but its high watermark speaks for it.
        let rank = |id| self.end_of(id).map(|end| (end.offset >= self.committed, end));
        among.rev().max_by_key(|&id| rank(id))
    }

    pub fn end_of(&self, replica: BrokerId) -> Option<LogEnd> {
        self.logs.iter().find(|it| it.sender.id == replica).map(|it| it.report.end)
    }
}
