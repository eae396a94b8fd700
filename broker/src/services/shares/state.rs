//! A leader's requests for the stored state of a share partition, and the coordinator's answers.
//!
//! Between brokers they travel as Kafka's ReadShareGroupState and WriteShareGroupState. Those name
//! one group, so a tagged field of ours gives each topic its own, and all groups share a request.

use std::{collections::BTreeMap, rc::Rc, sync::Arc};

use bytes::{Buf, Bytes};
use kafka_protocol::{
    ResponseError,
    messages::{
        ReadShareGroupStateRequest, ReadShareGroupStateResponse, WriteShareGroupStateRequest,
        WriteShareGroupStateResponse, read_share_group_state_request as read_request,
        read_share_group_state_response as read_response,
        write_share_group_state_request as write_request,
    },
};
use ringmill_coordinator::{
    group::{Groups, share},
    share::{Change, Divergence, Mark, Snapshot},
};
use ringmill_core::PartitionId;
use ringmill_storage::SpacePriority;

use crate::{
    memory_budget::AdmissionClass,
    services::{
        coordinator_host::{CoordinatorShard, coordinator_of, on_coordinator},
        inter_broker::{BatchItem, InterBrokerSender},
    },
    shard::Shard,
};

const GROUP_TAG: i32 = 10_020;
/// Of a partition that is read: an epoch and an offset for each.
const DIVERGENCES_TAG: i32 = 10_021;
/// Kafka's delivery states. It has another for a finished record, Archived, and one for a lock.
const AVAILABLE: i8 = 0;
const ACKNOWLEDGED: i8 = 2;
const ARCHIVING: i8 = 3;
const ARCHIVED: i8 = 4;
/// A delivery count has no more bits than this in memory.
const MAX_DELIVERY_COUNT: i16 = 30;

pub struct StateRead {
    pub group: Arc<str>,
    pub partition: PartitionId,
    pub leader_epoch: i32,
    pub divergences: Vec<Divergence>,
}

pub struct StateWrite {
    pub group: Arc<str>,
    pub partition: PartitionId,
    pub state_epoch: i32,
    pub changes: Vec<Change>,
}

async fn send_to_coordinator<P: BatchItem<Answer = Result<T, ResponseError>>, T>(
    shard: &Rc<Shard>,
    group: Arc<str>,
    item: P,
    serve: impl AsyncFnOnce(P) -> Result<T, ResponseError>,
) -> Result<T, ResponseError> {
    let coordinator = coordinator_of::<Groups>(shard, &group)?;
    if coordinator == shard.node.settings.node_id {
        return serve(item).await;
    }
    let answer = shard.local::<InterBrokerSender<P>>().send(shard, coordinator, item).await;
    answer.unwrap_or(Err(ResponseError::NetworkException))
}

impl StateRead {
    pub(super) async fn send(self, shard: &Rc<Shard>) -> Result<Snapshot, ResponseError> {
        send_to_coordinator(shard, self.group.clone(), self, async |it| it.serve(shard).await).await
    }

    /// At a coordinator on this broker.
    pub async fn serve(self, shard: &Rc<Shard>) -> Result<Snapshot, ResponseError> {
        let StateRead { group, partition, leader_epoch, divergences } = self;
        let key = group.clone();
        let read = async move |coordinator: Rc<CoordinatorShard<Groups>>| {
            coordinator.check_writable(SpacePriority::Coordination)?;
            coordinator.check_memory(AdmissionClass::New, |groups| {
                share::growth_by_partitions(groups, &group, [partition].into_iter())
            })?;
            let (at, log) = ((&*group, partition), (leader_epoch, &divergences[..]));
            coordinator.decide(|groups, cx| share::read_state(groups, cx, at, log)).await
        };
        on_coordinator(shard, &key, read).await
    }

    pub fn all_of(group: &str, topic: &read_request::ReadStateData) -> Vec<StateRead> {
        let group = group_of(group, &topic.unknown_tagged_fields);
        let each = topic.partitions.iter().map(|it| StateRead {
            group: group.clone(),
            partition: PartitionId { topic: topic.topic_id.into(), index: it.partition },
            leader_epoch: it.leader_epoch,
            divergences: divergences_of(&it.unknown_tagged_fields),
        });
        each.collect()
    }
}

impl StateWrite {
    pub(super) async fn send(self, shard: &Rc<Shard>) -> Result<(), ResponseError> {
        send_to_coordinator(shard, self.group.clone(), self, async |it| it.serve(shard).await).await
    }

    /// At a coordinator on this broker.
    pub async fn serve(self, shard: &Rc<Shard>) -> Result<(), ResponseError> {
        let StateWrite { group, partition, state_epoch, changes } = self;
        let key = group.clone();
        let write = async move |coordinator: Rc<CoordinatorShard<Groups>>| {
            coordinator.check_writable(SpacePriority::Coordination)?;
            coordinator.call(|groups, cx| {
                share::write_state(groups, cx, (&group, partition), (state_epoch, &changes))
            })??;
            // With nothing appended, a commit would not show that this is still the coordinator.
            match changes.is_empty() {
                true => coordinator.confirmed().await,
                false => coordinator.committed().await,
            }
        };
        on_coordinator(shard, &key, write).await
    }

    pub fn all_of(
        group: &str,
        topic: &write_request::WriteStateData,
    ) -> Vec<Result<StateWrite, ResponseError>> {
        let group = group_of(group, &topic.unknown_tagged_fields);
        let each = topic.partitions.iter().map(|it| {
            let start = (it.start_offset >= 0)
                .then_some(Some(Change { offsets: 0..it.start_offset, mark: Mark::Done }));
            let batches = it.state_batches.iter().map(|it| {
                decode_change(it.first_offset, it.last_offset, it.delivery_state, it.delivery_count)
            });
            let changes = start.into_iter().chain(batches).collect::<Option<_>>();
            Ok(StateWrite {
                group: group.clone(),
                partition: PartitionId { topic: topic.topic_id.into(), index: it.partition },
                state_epoch: it.state_epoch,
                changes: changes.ok_or(ResponseError::InvalidRequest)?,
            })
        });
        each.collect()
    }
}

fn group_of(of_request: &str, tags: &BTreeMap<i32, Bytes>) -> Arc<str> {
    tags.get(&GROUP_TAG).map_or(of_request.into(), |it| String::from_utf8_lossy(it).into())
}

fn group_tag(group: &str) -> BTreeMap<i32, Bytes> {
    [(GROUP_TAG, Bytes::copy_from_slice(group.as_bytes()))].into()
}

fn divergences_of(tags: &BTreeMap<i32, Bytes>) -> Vec<Divergence> {
    let mut bytes = tags.get(&DIVERGENCES_TAG).cloned().unwrap_or_default();
    let next =
        || Some(Divergence { epoch: bytes.try_get_i32().ok()?, offset: bytes.try_get_i64().ok()? });
    std::iter::from_fn(next).collect()
}

fn divergences_tag(all: &[Divergence]) -> BTreeMap<i32, Bytes> {
    let each =
        all.iter().map(|it| [&it.epoch.to_be_bytes()[..], &it.offset.to_be_bytes()].concat());
    [(DIVERGENCES_TAG, each.flatten().collect())].into()
}

fn decode_change(first: i64, last: i64, state: i8, count: i16) -> Option<Change> {
    let count = count.clamp(0, MAX_DELIVERY_COUNT) as u8;
    let mark = match state {
        AVAILABLE => Mark::Available(count),
        ARCHIVING => Mark::Archiving(count),
        ACKNOWLEDGED | ARCHIVED => Mark::Done,
        _ => return None,
    };
    Some(Change { offsets: first..last.checked_add(1)?, mark })
}

/// The delivery state and the delivery count.
fn encode_mark(mark: Mark) -> (i8, i16) {
    match mark {
        Mark::Available(count) => (AVAILABLE, count.into()),
        Mark::Archiving(count) => (ARCHIVING, count.into()),
        Mark::Done => (ACKNOWLEDGED, 0),
    }
}

/// Kafka's form, which names the finished ranges and leaves out those that are still new.
pub fn encode_snapshot(snapshot: Snapshot) -> read_response::PartitionResult {
    let result = read_response::PartitionResult::default().with_state_epoch(snapshot.state_epoch);
    let Some(end) = snapshot.end else { return result.with_start_offset(-1) };
    let start = snapshot.unfinished.first().map_or(end, |it| it.offsets.start);
    let (mut next, mut batches) = (start, Vec::new());
    let last = Change { offsets: end..end, mark: Mark::Done };
    for Change { offsets, mark } in snapshot.unfinished.into_iter().chain([last]) {
        let finished = std::mem::replace(&mut next, offsets.end)..offsets.start;
        for (offsets, mark) in [(finished, Mark::Done), (offsets, mark)] {
            if !offsets.is_empty() && mark != Mark::Available(0) {
                let (state, count) = encode_mark(mark);
                let batch = read_response::StateBatch::default().with_first_offset(offsets.start);
                let batch = batch.with_last_offset(offsets.end - 1).with_delivery_state(state);
                batches.push(batch.with_delivery_count(count));
            }
        }
    }
    result.with_start_offset(start).with_state_batches(batches)
}

fn decode_snapshot(result: read_response::PartitionResult) -> Result<Snapshot, ResponseError> {
    ResponseError::try_from_code(result.error_code).map_or(Ok(()), Err)?;
    let (mut end, mut unfinished) = (result.start_offset, Vec::new());
    for it in result.state_batches {
        let change =
            decode_change(it.first_offset, it.last_offset, it.delivery_state, it.delivery_count);
        let change = change.ok_or(ResponseError::UnknownServerError)?;
        let new = std::mem::replace(&mut end, change.offsets.end)..change.offsets.start;
        let both = [Change { offsets: new, mark: Mark::Available(0) }, change];
        unfinished
            .extend(both.into_iter().filter(|it| !it.offsets.is_empty() && it.mark != Mark::Done));
    }
    Ok(Snapshot { state_epoch: result.state_epoch, end: (end >= 0).then_some(end), unfinished })
}

impl BatchItem for StateRead {
    type Request = ReadShareGroupStateRequest;
    type Answer = Result<Snapshot, ResponseError>;
    const VERSION: i16 = 0;
    const PURPOSE: &str = "shares";
    /// Each answer may be megabytes.
    const MAX_ITEMS_PER_REQUEST: usize = 16;

    fn pack(items: Vec<Self>) -> ReadShareGroupStateRequest {
        let topics = items.into_iter().map(|it| {
            let partition = read_request::PartitionData::default()
                .with_partition(it.partition.index)
                .with_unknown_tagged_fields(divergences_tag(&it.divergences));
            read_request::ReadStateData::default()
                .with_topic_id(it.partition.topic.into())
                .with_partitions(vec![partition.with_leader_epoch(it.leader_epoch)])
                .with_unknown_tagged_fields(group_tag(&it.group))
        });
        ReadShareGroupStateRequest::default().with_topics(topics.collect())
    }

    fn unpack(response: ReadShareGroupStateResponse) -> Vec<Self::Answer> {
        response.results.into_iter().flat_map(|it| it.partitions).map(decode_snapshot).collect()
    }
}

impl BatchItem for StateWrite {
    type Request = WriteShareGroupStateRequest;
    type Answer = Result<(), ResponseError>;
    const VERSION: i16 = 0;
    const PURPOSE: &str = "shares";

    fn pack(items: Vec<Self>) -> WriteShareGroupStateRequest {
        let batch = |Change { offsets, mark }: &Change| {
            let (state, count) = encode_mark(*mark);
            let batch = write_request::StateBatch::default().with_first_offset(offsets.start);
            batch
                .with_last_offset(offsets.end - 1)
                .with_delivery_state(state)
                .with_delivery_count(count)
        };
        let topics = items.into_iter().map(|it| {
            let partition = write_request::PartitionData::default()
                .with_partition(it.partition.index)
                .with_state_epoch(it.state_epoch)
                .with_start_offset(-1)
                .with_state_batches(it.changes.iter().map(batch).collect());
            write_request::WriteStateData::default()
                .with_topic_id(it.partition.topic.into())
                .with_partitions(vec![partition])
                .with_unknown_tagged_fields(group_tag(&it.group))
        });
        WriteShareGroupStateRequest::default().with_topics(topics.collect())
    }

    fn unpack(response: WriteShareGroupStateResponse) -> Vec<Self::Answer> {
        let all = response.results.into_iter().flat_map(|it| it.partitions);
        all.map(|it| ResponseError::try_from_code(it.error_code).map_or(Ok(()), Err)).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn divergences_cross_between_brokers() {
        let all = [(3, 1 << 40), (2, 7)].map(|(epoch, offset)| Divergence { epoch, offset });
        assert_eq!(divergences_of(&divergences_tag(&all)), all);
    }

    #[test]
    fn a_snapshot_crosses_between_brokers_but_for_the_new_records_at_its_end() {
        let change = |offsets, mark| Change { offsets, mark };
        let mut unfinished = vec![
            change(5..7, Mark::Available(0)),
            change(7..8, Mark::Archiving(3)),
            change(10..12, Mark::Available(0)),
            change(20..22, Mark::Available(2)),
        ];
        let cross = |end, unfinished: &[Change]| {
            let sent = Snapshot { state_epoch: 9, end, unfinished: unfinished.into() };
            let received = decode_snapshot(encode_snapshot(sent)).unwrap();
            (received.end, received.unfinished)
        };
        assert_eq!(cross(None, &[]), (None, vec![]));
        assert_eq!(cross(Some(0), &[]), (Some(0), vec![]));
        assert_eq!(cross(Some(30), &unfinished), (Some(30), unfinished.clone()));
        unfinished.push(change(25..30, Mark::Available(0)));
        assert_eq!(cross(Some(30), &unfinished), (Some(25), unfinished[..4].into()));
    }
}
