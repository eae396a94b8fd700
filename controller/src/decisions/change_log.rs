//! What the log says of changes to leaders, ISRs and replicas, and of their causes.

use std::{fmt, rc::Rc};

use ringmill_core::{
    BrokerId,
    summary::{Listing, Summary},
};

use crate::metadata::{Partition, Topic};

pub type PartitionChanges = Summary<(Cause, Change)>;

#[derive(Clone, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum Cause {
    #[default]
    Unstated,
    Stated(Rc<str>),
    /// The leader has proposed an ISR, and the change itself tells why.
    Leader,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Change {
    ReassignmentStarts,
    JoinsIsr(BrokerId),
    LeavesIsr(BrokerId),
    ReassignmentEnds,
    ReassignmentCancelled,
    NewLeader { was_reassigned: bool },
    NoLeader,
}

struct Ids<'a>(&'a [BrokerId]);

impl fmt::Display for Ids<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Some((first, rest)) = self.0.split_first() else { return f.write_str("none") };
        write!(f, "{first}")?;
        rest.iter().try_for_each(|id| write!(f, ",{id}"))
    }
}

pub fn note(
    changes: &mut PartitionChanges,
    cause: &Cause,
    (topic, index): (&Topic, i32),
    new: &Partition,
) {
    let (name, old) = (&topic.name, &*topic.partitions[index as usize]);
    let mut note = |change, what: &str, from: &[BrokerId], to: &[BrokerId]| {
        let item = format_args!("{name}-{index} ({what} {} -> {})", Ids(from), Ids(to));
        tracing::debug!("proposing {item}");
        changes.note((cause.clone(), change), item);
    };
    if new.leader != old.leader {
        let was_reassigned = old.leader.is_some_and(|id| !new.replicas.contains(&id));
        let change = new.leader.map_or(Change::NoLeader, |_| Change::NewLeader { was_reassigned });
        note(change, "leader", old.leader.as_slice(), new.leader.as_slice());
    }
    // A replica that a reassignment drops is in that line.
    for &id in old.isr.iter().filter(|id| !new.isr.contains(id) && new.replicas.contains(id)) {
        note(Change::LeavesIsr(id), "ISR", &old.isr, &new.isr);
    }
    for &id in new.isr.iter().filter(|id| !old.isr.contains(id)) {
        note(Change::JoinsIsr(id), "ISR", &old.isr, &new.isr);
    }
    if (&old.replicas, &old.adding, &old.removing) != (&new.replicas, &new.adding, &new.removing) {
        let source = old.replicas.iter().copied().filter(|id| !old.adding.contains(id));
        let (source, target) = (Vec::from_iter(source), Vec::from_iter(new.target_replicas()));
        let is_as_before =
            source.len() == target.len() && source.iter().all(|id| target.contains(id));
        let change = match (old.is_reassigning(), new.is_reassigning()) {
            (_, true) => Change::ReassignmentStarts,
            (true, false) if is_as_before => Change::ReassignmentCancelled,
            (_, false) => Change::ReassignmentEnds,
        };
        note(change, "replicas", &source, &target);
    }
}

pub fn write(kind: &(Cause, Change), partitions: &Listing) {
    match kind.1 {
        Change::NoLeader => tracing::warn!("{}", line(kind, partitions)),
        _ => tracing::info!("{}", line(kind, partitions)),
    }
}

pub fn line((cause, change): &(Cause, Change), partitions: &Listing) -> String {
    let count = partitions.counted("partition");
    let (what, by_leader) = match change {
        Change::ReassignmentStarts => (format!("started the reassignment of {count}"), ""),
        Change::ReassignmentEnds => {
            (format!("completed the reassignment of {count}"), "the new replicas are in sync")
        }
        Change::ReassignmentCancelled => (format!("cancelled the reassignment of {count}"), ""),
        Change::JoinsIsr(id) => {
            (format!("broker {id} joined the ISR of {count}"), "it has caught up")
        }
        Change::LeavesIsr(id) => (
            format!("broker {id} left the ISR of {count}"),
            "the leader reports that it lags or that its disk is full",
        ),
        Change::NewLeader { was_reassigned } => (
            format!("elected a new leader for {count}"),
            match was_reassigned {
                true => "a reassignment has removed the old one",
                false => "the old one's disk is full",
            },
        ),
        Change::NoLeader => (format!("no leader is left for {count}"), ""),
    };
    let reason = match cause {
        Cause::Unstated => "",
        Cause::Stated(reason) => reason,
        Cause::Leader => by_leader,
    };
    format!("{what}{}{reason}: {partitions}", if reason.is_empty() { "" } else { ", as " })
}
