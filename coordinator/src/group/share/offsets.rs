//! What leaders and administrators ask of a share group's partitions.

use std::{collections::BTreeSet, ops::Range};

use kafka_protocol::ResponseError;
use ringmill_core::{PartitionId, TopicId};

use super::{find, share_group};
use crate::{
    Context, MemoryGrowth,
    codec::MAX_TEXT_BYTES,
    group::{
        Groups,
        memory::{GROUP_BYTES, TOPIC_BYTES},
        reconciler::Refusal,
        records,
    },
    share::{Change, Divergence, Ledger, Snapshot},
};

const NON_EMPTY: Refusal =
    (ResponseError::NonEmptyGroup, "The group has members; stop them first.");

/// Where a group stands in one partition.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Position {
    pub partition: PartitionId,
    pub start_offset: i64,
    /// The log's end less this is the lag.
    pub progress: i64,
    pub leader_epoch: i32,
}

pub fn growth_by_partitions(
    groups: &Groups,
    group_id: &str,
    partitions: impl Iterator<Item = PartitionId>,
) -> MemoryGrowth {
    let group = find(groups, group_id);
    let new = partitions.filter(|id| group.is_none_or(|it| !it.kind.ledgers.contains_key(id)));
    let own = if group.is_some() { 0 } else { GROUP_BYTES + 2 * group_id.len() };
    MemoryGrowth { bytes: own + new.count() * TOPIC_BYTES, is_known: group.is_some() }
}

/// For a leader that takes the partition over. From now on no earlier one can write.
pub fn read_state(
    groups: &mut Groups,
    cx: &Context,
    (group_id, id): (&str, PartitionId),
    (leader_epoch, divergences): (i32, &[Divergence]),
) -> Result<Snapshot, ResponseError> {
    groups.with_group(cx, group_id, |group, op| {
        let ledgers = &mut share_group(group, false).map_err(|it| it.0)?.kind.ledgers;
        let size = cx.topics.name(id.topic).and_then(|it| cx.topics.find(it)).map_or(0, |it| it.1);
        if !(0..size).contains(&id.index) {
            return Err(ResponseError::UnknownTopicOrPartition);
        }
        if leader_epoch < ledgers.get(&id).map_or(0, |it| it.leader_epoch) {
            return Err(ResponseError::FencedLeaderEpoch);
        }
        let ledger = ledgers.entry(id).or_default();
        if let Some(Range { start, end }) = ledger.truncate(divergences) {
            let topic = cx.topics.name(id.topic).unwrap_or_default();
            tracing::warn!(
                "share group {group_id:?} goes back from offset {end} to {start} of {topic}-{}, \
                 whose log has lost those records",
                id.index
            );
        }
        (ledger.state_epoch, ledger.leader_epoch) =
            (new_state_epoch(cx, Some(ledger)), leader_epoch);
        op.append(&records::Change::Ledger(id, ledger.head()));
        Ok(ledger.snapshot())
    })
}

/// Without changes, it only checks that the writer is not fenced.
pub fn write_state(
    groups: &mut Groups,
    cx: &Context,
    (group_id, id): (&str, PartitionId),
    (state_epoch, changes): (i32, &[Change]),
) -> Result<(), ResponseError> {
    groups.with_group(cx, group_id, |group, op| {
        let ledger = share_group(group, false).ok().and_then(|it| it.kind.ledgers.get_mut(&id));
        let ledger = ledger.filter(|it| it.state_epoch == state_epoch && state_epoch != 0);
        let ledger = ledger.ok_or(ResponseError::FencedStateEpoch)?;
        if !ledger.admits(changes) {
            return Err(ResponseError::InvalidRequest);
        }
        if !changes.is_empty() {
            for record in ledger.apply(changes) {
                op.append(&records::Change::Ledger(id, record));
            }
        }
        Ok(())
    })
}

/// Of each partition that the group has begun. One that does not exist has begun none.
pub fn positions(groups: &Groups, cx: &Context, group_id: &str) -> Vec<Position> {
    let ledgers = find(groups, group_id).into_iter().flat_map(|it| &it.kind.ledgers);
    let position = |(&partition, ledger): (&PartitionId, &Ledger)| {
        let (start_offset, progress) = ledger.start_offset().zip(ledger.progress())?;
        let leader_epoch = ledger.leader_epoch.max(0);
        Some(Position { partition, start_offset, progress, leader_epoch })
    };
    ledgers.filter(|(id, _)| !cx.topics.was_deleted(id.topic)).filter_map(position).collect()
}

/// Has each partition begin anew at its offset. It creates the group if need be.
pub fn alter_offsets(
    groups: &mut Groups,
    cx: &Context,
    group_id: &str,
    offsets: &[(PartitionId, i64)],
) -> Result<(), Refusal> {
    check_id(group_id)?;
    groups.with_group(cx, group_id, |group, op| {
        let is_new = !group.exists();
        let share = share_group(group, true)?;
        share.is_empty().then_some(()).ok_or(NON_EMPTY)?;
        if is_new {
            share.refresh(op, true);
        }
        for &(id, offset) in offsets {
            let state_epoch = new_state_epoch(cx, share.kind.ledgers.get(&id));
            share.kind.replace(op, id, Some((state_epoch, offset)));
        }
        Ok(())
    })
}

/// Gives those of `topics` for which the group had any.
pub fn delete_offsets(
    groups: &mut Groups,
    cx: &Context,
    group_id: &str,
    topics: &BTreeSet<TopicId>,
) -> Result<BTreeSet<TopicId>, Refusal> {
    check_id(group_id)?;
    groups.with_group(cx, group_id, |group, op| {
        let share = share_group(group, false)?;
        share.is_empty().then_some(()).ok_or(NON_EMPTY)?;
        let dropped = share.kind.drop_partitions(op, |id| topics.contains(&id.topic));
        Ok(dropped.iter().map(|id| id.topic).collect())
    })
}

fn check_id(group_id: &str) -> Result<(), Refusal> {
    let is_valid = (1..=MAX_TEXT_BYTES).contains(&group_id.len());
    is_valid
        .then_some(())
        .ok_or((ResponseError::InvalidGroupId, "A group's id has 1 to 32,767 bytes."))
}

/// A count would begin again after a deletion, and so let a leader from before that write.
fn new_state_epoch(cx: &Context, ledger: Option<&Ledger>) -> i32 {
    let draws = std::iter::repeat_with(|| u128::from_be_bytes((cx.new_id)().0) as i32 & i32::MAX);
    let mut unused = draws.filter(|&it| it != 0 && Some(it) != ledger.map(|it| it.state_epoch));
    unused.next().expect("the draws never end")
}
