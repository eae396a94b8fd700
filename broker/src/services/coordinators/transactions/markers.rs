//! Transaction markers: a coordinator's delivery of them, and their append at the partitions'
//! leaders.

use std::{
    collections::BTreeMap,
    rc::{Rc, Weak},
    time::Duration,
};

use bytes::{Bytes, BytesMut};
use futures_util::future::join_all;
use kafka_protocol::{
    ResponseError,
    messages::{
        WriteTxnMarkersRequest, WriteTxnMarkersResponse,
        write_txn_markers_request::{WritableTxnMarker, WritableTxnMarkerTopic},
        write_txn_markers_response::{
            WritableTxnMarkerPartitionResult, WritableTxnMarkerResult, WritableTxnMarkerTopicResult,
        },
    },
};
use ringmill_coordinator::{
    StateMachine,
    group::Groups,
    transaction::{Partitions, PreparedTransaction, Transactions},
};
use ringmill_core::{BrokerId, Offset, PartitionId, ProducerId, batch::Marker};
use ringmill_replication::{LeaderTenure, Replica};
use ringmill_storage::Retain;

use crate::{
    services::{
        coordinator_host::{Coordinator, CoordinatorShard, CoordinatorShards},
        inter_broker::{BatchItem, InterBrokerSender},
    },
    shard::{ByShard, Shard, TopicKey, error_for_append},
    wire::{self, code},
};

/// A tagged field of ours, without content: the marker's epoch is above that of its records.
/// Version 2 has a field for that, but the earlier release serves only version 1.
const RAISES_EPOCH_TAG: i32 = 10_000;
const COMMIT_TIMEOUT: Duration = Duration::from_secs(5);
const WARN_AFTER: Duration = Duration::from_secs(10);
const FIRST_PAUSE: Duration = Duration::from_millis(5);
const LONGEST_PAUSE: Duration = Duration::from_millis(500);

/// Tries until every partition has its marker, or the machine is dropped.
pub(super) async fn deliver(
    coordinator: Rc<CoordinatorShard<Transactions>>,
    machine_alive: Weak<()>,
    mut prepared: PreparedTransaction,
) {
    let (shard, mut pause) = (coordinator.shard(), FIRST_PAUSE);
    let (mut warn_at, mut last_error) = (Some(shard.runtime.now() + WARN_AFTER), None);
    loop {
        let is_decided = coordinator.committed().await.is_ok();
        if is_decided && machine_alive.strong_count() > 0 {
            let coordinator_epoch = coordinator.replica().state().leader_epoch.0;
            last_error = send_round(shard, &mut prepared, coordinator_epoch).await;
        }
        if machine_alive.strong_count() == 0 {
            return;
        }
        if is_decided && prepared.partitions.is_empty() {
            _ = coordinator.call(|machine, cx| machine.complete(cx, &prepared));
            return;
        }
        if warn_at.take_if(|at| *at <= shard.runtime.now()).is_some() {
            let PreparedTransaction { id, partitions, .. } = &prepared;
            let cause = match (is_decided, last_error) {
                (false, _) => format!("{} cannot commit", coordinator.replica()),
                (true, Some(error)) => format!("a leader answers {error}"),
                (true, None) => "a leader is missing or silent".to_owned(),
            };
            tracing::warn!(?id, ?partitions, "a transaction cannot end yet: {cause}");
        }
        shard.runtime.sleep(pause).await;
        pause = (2 * pause).min(LONGEST_PAUSE);
    }
}

/// Leaves in `prepared` the partitions that still lack their marker, and gives one of their errors.
async fn send_round(
    shard: &Rc<Shard>,
    prepared: &mut PreparedTransaction,
    coordinator_epoch: i32,
) -> Option<ResponseError> {
    let template = WritableTxnMarker::default()
        .with_producer_id(prepared.producer.id.0.into())
        .with_producer_epoch(prepared.producer.epoch)
        .with_transaction_result(prepared.commits)
        .with_coordinator_epoch(coordinator_epoch)
        .with_unknown_tagged_fields(
            prepared.bumps_epoch.then_some((RAISES_EPOCH_TAG, Bytes::new())).into_iter().collect(),
        );
    let send = async |(leader, topics)| {
        let marker = template.clone().with_topics(topics);
        match leader == shard.node.settings.node_id {
            true => Some(write(shard, marker).await),
            false => {
                shard
                    .local::<InterBrokerSender<WritableTxnMarker>>()
                    .send(shard, leader, marker)
                    .await
            }
        }
    };
    let results = join_all(by_leader(shard, &mut prepared.partitions).into_iter().map(send)).await;
    let mut last_error = None;
    for topic in results.into_iter().flatten().flat_map(|result| result.topics) {
        let Some(due) = prepared.partitions.get_mut(topic.name.as_str()) else { continue };
        for partition in topic.partitions {
            match ResponseError::try_from_code(partition.error_code) {
                // A producer gets a later epoch only after this marker, so then it is a repeat.
                None | Some(ResponseError::InvalidProducerEpoch) => {
                    _ = due.remove(&partition.partition_index)
                }
                error => last_error = error,
            }
        }
    }
    prepared.partitions.retain(|_, due| !due.is_empty());
    last_error
}

/// Drops the partitions that have been deleted, and leaves out those that have no leader.
fn by_leader(
    shard: &Shard,
    partitions: &mut Partitions,
) -> BTreeMap<BrokerId, Vec<WritableTxnMarkerTopic>> {
    let (image, mut by_leader) = (shard.image_ref(), BTreeMap::<_, Vec<_>>::new());
    for (name, indexes) in partitions {
        let existing = image.topic(name).map_or(&[][..], |topic| &topic.partitions);
        indexes.retain(|&index| (index as usize) < existing.len());
        let mut led = BTreeMap::<_, Vec<_>>::new();
        for &index in &*indexes {
            existing[index as usize]
                .leader
                .into_iter()
                .for_each(|leader| led.entry(leader).or_default().push(index));
        }
        for (leader, indexes) in led {
            let topic = WritableTxnMarkerTopic::default().with_name(wire::text(name).into());
            by_leader.entry(leader).or_default().push(topic.with_partition_indexes(indexes));
        }
    }
    by_leader
}

pub async fn write(shard: &Rc<Shard>, asked: WritableTxnMarker) -> WritableTxnMarkerResult {
    let marker = Marker {
        producer: ProducerId(asked.producer_id.0),
        epoch: asked.producer_epoch,
        commits: asked.transaction_result,
        coordinator_epoch: asked.coordinator_epoch,
    };
    let bumps_epoch = asked.transaction_version >= 2
        || asked.unknown_tagged_fields.contains_key(&RAISES_EPOCH_TAG);
    let _pin = shard.move_gate.pin().await;
    let (mut topics, mut by_shard) = (Vec::new(), ByShard::default());
    for (topic_position, topic) in asked.topics.into_iter().enumerate() {
        let key = TopicKey::Name(topic.name.0.clone().into_bytes());
        let partitions =
            topic.partition_indexes.into_iter().enumerate().map(|(position, index)| {
                let routed = match shard.routes.borrow().find(&key, index) {
                    Ok(_) if marker.producer.0 < 0 => Err(ResponseError::InvalidRequest),
                    found => {
                        found.map(|it| by_shard.push(it.owner, ((topic_position, position), it.id)))
                    }
                };
                WritableTxnMarkerPartitionResult::default()
                    .with_partition_index(index)
                    .with_error_code(code(&routed))
            });
        topics.push(
            WritableTxnMarkerTopicResult::default()
                .with_partitions(partitions.collect())
                .with_name(topic.name),
        );
    }
    let ask = |(owner, partitions): (_, Vec<_>)| {
        shard.ask(owner, move |owner| {
            let append = |(position, id)| (position, append(&owner, id, marker, bumps_epoch));
            join_all(partitions.into_iter().map(append).map(acknowledge))
        })
    };
    for ((topic, partition), outcome) in join_all(by_shard.0.into_iter().map(ask)).await.concat() {
        topics[topic].partitions[partition].error_code = code(&outcome);
    }
    WritableTxnMarkerResult::default().with_producer_id(asked.producer_id).with_topics(topics)
}

type Appended = Result<(Rc<Replica>, LeaderTenure, Offset), ResponseError>;

fn append(owner: &Rc<Shard>, id: PartitionId, marker: Marker, bumps_epoch: bool) -> Appended {
    let replica = owner.replicas().get(id)?;
    let tenure = replica.check_leader(None).map_err(|misdirected| misdirected.error)?;
    // It has refused the transaction's records.
    if replica.state().is_mirror() {
        return Ok((replica, tenure, Offset(0)));
    }
    // Or each retry would append another.
    if replica.is_under_min_isr() {
        return Err(ResponseError::NotEnoughReplicas);
    }
    let append = || {
        let now_ms = owner.runtime.wall_clock_ms();
        replica.log().check_marker(marker, bumps_epoch)?;
        replica.append(BytesMut::from(&marker.to_batch(now_ms)[..]), Retain::Copy, now_ms)
    };
    let appended = match replica.topic() == Groups::DESCRIPTOR.topic {
        true => CoordinatorShards::<Groups>::of(owner)
            .get(owner, id)?
            .call(|groups, _| append().inspect(|_| groups.replay_marker(marker)))?,
        false => append(),
    };
    let end = appended.map_err(error_for_append)?.end_offset;
    Ok((replica, tenure, end))
}

async fn acknowledge<P>((position, appended): (P, Appended)) -> (P, Result<(), ResponseError>) {
    let committed = async {
        let (replica, tenure, end) = appended?;
        replica.until_committed_within(tenure, end, COMMIT_TIMEOUT).await
    };
    (position, committed.await)
}

impl BatchItem for WritableTxnMarker {
    type Request = WriteTxnMarkersRequest;
    type Answer = WritableTxnMarkerResult;
    const VERSION: i16 = 1;

    fn pack(items: Vec<Self>) -> WriteTxnMarkersRequest {
        WriteTxnMarkersRequest::default().with_markers(items)
    }

    fn unpack(response: WriteTxnMarkersResponse) -> Vec<WritableTxnMarkerResult> {
        response.markers
    }
}
