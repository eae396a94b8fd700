//! Offsets that a link copies from another cluster's groups.

use kafka_protocol::{ResponseError, messages::OffsetCommitRequest};
use ringmill_core::TopicId;

use super::{
    Groups,
    records::{Change, CommittedOffset},
};
use crate::{Context, codec::MAX_TEXT_BYTES};

/// The leader epoch that marks an offset as copied. Clients are told -1, which is none.
const COPIED_EPOCH: i32 = -2;

/// Stores the offsets of `request`, whose topics have both their names and their ids.
///
/// It leaves alone the topics that the group's members here subscribe to, and never moves back
/// an offset that was committed here. An offset of -1 removes a copy.
pub fn copy_offsets(
    groups: &mut Groups,
    cx: &Context,
    request: &OffsetCommitRequest,
) -> Result<(), ResponseError> {
    if request.group_id.len() > MAX_TEXT_BYTES {
        return Err(ResponseError::InvalidGroupId);
    }
    groups.with_group(cx, &request.group_id, |group, op| {
        let Some(subscribed) = group.subscribed_topics(cx) else { return };
        // Or it could expire here just after a promotion, though the source still had it.
        let renewal_ms = cx.wall_clock_ms - op.settings.offsets_retention_ms / 4;
        for topic in request.topics.iter().filter(|it| !subscribed.contains(it.name.as_str())) {
            for asked in &topic.partitions {
                let metadata = asked.committed_metadata.as_deref().unwrap_or_default();
                let copied = CommittedOffset {
                    offset: asked.committed_offset,
                    leader_epoch: COPIED_EPOCH,
                    metadata: metadata[..metadata.floor_char_boundary(MAX_TEXT_BYTES)].into(),
                    commit_ms: cx.wall_clock_ms,
                    expiry_ms: None,
                    topic: TopicId::from(topic.topic_id),
                };
                let (index, is_gone) = (asked.partition_index, copied.offset < 0);
                let stays = |old: &CommittedOffset| match old.leader_epoch {
                    _ if cx.topics.was_deleted(old.topic) => false,
                    COPIED_EPOCH => {
                        (old.offset, &old.metadata) == (copied.offset, &copied.metadata)
                            && old.commit_ms > renewal_ms
                    }
                    _ => old.offset >= copied.offset,
                };
                if !group.offsets.get(&topic.name, index).map_or(is_gone, stays)
                    && !group.pending.has(&topic.name, index)
                {
                    let new = (!is_gone).then_some(copied);
                    group.write(op, Change::Offset(topic.name.to_string(), index, new));
                }
            }
        }
    });
    Ok(())
}

/// The partitions of each group whose offsets are all copies. The other groups have moved here.
pub fn copied_partitions(groups: &Groups) -> Vec<(String, Vec<(String, i32)>)> {
    let copied = groups.groups.iter().filter(|(_, group)| {
        !group.offsets.is_empty() && group.offsets.all().all(|it| it.2.leader_epoch == COPIED_EPOCH)
    });
    let named = |(topic, index, _): (&str, _, _)| (topic.to_owned(), index);
    copied.map(|(id, group)| (id.to_string(), group.offsets.all().map(named).collect())).collect()
}

/// What the group has here for each partition of `request`, in order, and whether that is its own
/// commit.
pub fn offsets_beside(
    groups: &Groups,
    cx: &Context,
    request: &OffsetCommitRequest,
) -> Vec<Option<(i64, bool)>> {
    let group = groups.groups.get(request.group_id.as_str());
    let of = |topic: &str, index| {
        let committed = group?.offsets.get(topic, index)?;
        (!cx.topics.was_deleted(committed.topic))
            .then_some((committed.offset, committed.leader_epoch != COPIED_EPOCH))
    };
    let topics = request.topics.iter();
    topics
        .flat_map(|topic| topic.partitions.iter().map(|it| of(&topic.name, it.partition_index)))
        .collect()
}
