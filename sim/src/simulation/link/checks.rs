//! What must hold of the mirrors. These checks read the logs themselves, and trust no `verify`.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use kafka_protocol::{
    ResponseError,
    messages::{
        ProduceRequest, TopicName,
        produce_request::{PartitionProduceData, TopicProduceData},
    },
    protocol::StrBytes,
};
use ringmill_client::Admin;
use ringmill_core::{
    LeaderEpoch, Offset, PartitionId, TopicId,
    batch::{Batch, BatchBuilder, Codec, ProducerStamp},
};
use ringmill_link::messages::PartitionName;

use super::UNCLEAN_TOPIC;
use crate::simulation::{
    Failure, Node, World,
    audit::{leader, read},
    ensure,
    workload::KEPT_TOPIC,
};

/// Each end that any replica of a mirror has had, committed there or not, with its last epoch. An
/// epoch and an offset name one batch of the source, and so all before it.
#[derive(Default)]
pub struct Mirrored(BTreeMap<PartitionId, BTreeSet<(Offset, LeaderEpoch)>>);

impl Mirrored {
    pub fn note(&mut self, node: &Node) {
        for replica in node.replicas().filter(|it| it.state().is_mirror()) {
            let log = replica.log();
            if let Some(epoch) = log.last_epoch() {
                self.0.entry(replica.id()).or_default().insert((log.end_offset(), epoch));
            }
        }
    }
}

/// Each mirror was a prefix of its source at all times, and is all of it unless it was forced.
pub fn compare(source: &mut World, is_forced: bool) -> Result<(), Failure> {
    source.in_peer(World::settle)?;
    let images = [source.newest_image(), source.in_peer(|it| it.newest_image())];
    let [there, here] = images.map(|image| image.expect("both clusters run"));
    let mut ends = BTreeMap::new();
    for topic in there.topics().filter(|it| !it.name.starts_with("__") && it.name != UNCLEAN_TOPIC)
    {
        let mirror = here.topic(&topic.name).and_then(|it| Some((it, here.links().mirror(it.id)?)));
        let Some((copy, mirror)) = mirror else {
            ensure!(is_forced, "{} has no mirror", topic.name);
            continue;
        };
        if mirror.source_topic != topic.id {
            ensure!(
                is_forced || mirror.stop.is_some(),
                "{} goes on with a later topic",
                topic.name
            );
            continue;
        }
        // The link may have found it just before it was paused.
        ensure!(is_forced || !copy.is_mirror(), "{} is not promoted", topic.name);
        for (id, _) in topic.partitions_with_ids() {
            let end = compare_partition(source, id, copy.id, is_forced)?;
            ends.insert((topic.name.clone(), id.index), end.0);
        }
    }
    let theirs = group_offsets(source)?;
    let ours = source.in_peer(group_offsets)?;
    for (key @ (group, partition), &offset) in &ours {
        let end = ends.get(partition).copied().unwrap_or(i64::MAX);
        ensure!(
            offset <= end && theirs.contains_key(key),
            "group {group} is at {offset} in {partition:?}, which ends at {end}"
        );
    }
    for (key @ (group, partition), &offset) in theirs.iter().filter(|_| !is_forced) {
        let (expected, found) = (offset.min(ends[partition]), ours.get(key));
        ensure!(
            found == Some(&expected),
            "group {group} is at {found:?} in {partition:?}, not at {expected}"
        );
    }
    Ok(())
}

/// Gives the end of what was mirrored.
fn compare_partition(
    source: &mut World,
    id: PartitionId,
    mirror: TopicId,
    is_forced: bool,
) -> Result<Offset, Failure> {
    let own_id = PartitionId { topic: mirror, ..id };
    let (original, theirs) = read(source, id)?;
    let (replica, ours) = source.in_peer(|target| read(target, own_id))?;
    let (log, copy) = (original.log(), replica.log());
    let end = copy.mirrored_end().unwrap_or(copy.start_offset()).max(copy.start_offset());
    ensure!(
        is_forced || end == log.end_offset(),
        "{replica} has up to {end} of {}",
        log.end_offset()
    );
    let is_compacted = log.config().compaction.is_some();
    for (seen, epoch) in
        source.in_peer(|target| target.mirrored.0.remove(&own_id)).unwrap_or_default()
    {
        let is_known = seen > log.start_offset() && !is_compacted;
        let last = Batch::all(&theirs).find(|it| it.end_offset() >= seen);
        let is_prefix = seen <= log.end_offset()
            && (!is_known || last.is_some_and(|it| it.leader_epoch() == epoch));
        ensure!(
            is_prefix,
            "{replica} has ended at {seen} in epoch {epoch}, and its source's log does not"
        );
    }
    let shared = log.start_offset().max(copy.start_offset())..end;
    let within = |bytes| {
        let batches = Batch::all(bytes)
            .filter(|it| it.end_offset() > shared.start && it.base_offset() < shared.end);
        batches.filter(|it| it.record_count() > 0).map(|it| it.bytes())
    };
    ensure!(
        is_compacted || within(&theirs).eq(within(&ours)),
        "{replica} has other batches than its source"
    );
    Ok(end)
}

pub fn group_offsets(world: &mut World) -> Result<BTreeMap<(String, PartitionName), i64>, Failure> {
    world.perform("the groups are read", async |client| {
        let read = async || {
            let (admin, mut all) = (
                Admin::connect(&client.runtime, &client.network, &client.config()).await?,
                BTreeMap::new(),
            );
            // The workload's groups are numbered. Asking for them by name proves each answer current.
            for group in (0..3).map(|number| format!("group-{number}")) {
                let offsets = admin.group_offsets(&group).await?.into_iter();
                all.extend(
                    offsets.map(|(it, offset)| ((group.clone(), (it.topic, it.partition)), offset)),
                );
            }
            Ok(all)
        };
        client.retry(read).await
    })
}

/// A producer of this cluster may have the id, the epoch and even the sequence of one of the
/// source's. Its batch must be neither refused nor taken for a duplicate.
pub fn produce_with_source_ids(target: &mut World) -> Result<(), Failure> {
    let image = target.newest_image().expect("it runs");
    let Some(topic) = image.topic(KEPT_TOPIC).filter(|it| !it.is_mirror()) else { return Ok(()) };
    let id = PartitionId { topic: topic.id, index: 0 };
    let (replica, bytes) = read(target, id)?;
    let end = replica.log().end_offset();
    let batches = Batch::all(&bytes).filter(|it| !it.is_control());
    let last_batches = BTreeMap::from_iter(
        batches.filter_map(|it| Some((it.producer()?.id, (it.producer()?, it.record_count())))),
    );
    for (stamp, count) in last_batches.into_values() {
        let offset = produce(target, id, Some(stamp), count)?;
        ensure!(
            offset >= end.0,
            "a new batch of producer {} is taken for the one at {offset}",
            stamp.id
        );
        target.state.count("a new producer has a source producer's id");
    }
    Ok(())
}

/// Gives the batch's offset. It may be stored twice, unless it has a `stamp`.
pub(super) fn produce(
    world: &mut World,
    id: PartitionId,
    stamp: Option<ProducerStamp>,
    count: i32,
) -> Result<i64, Failure> {
    let mut batch = BatchBuilder::default();
    (0..count)
        .for_each(|_| batch.push(world.operator.runtime.wall_clock_ms(), None, Some(b"new"), &[]));
    let name = world.newest_image().and_then(|it| Some(it.topic_by_id(id.topic)?.name.clone()));
    let data = PartitionProduceData::default()
        .with_index(id.index)
        .with_records(Some(batch.finish(Codec::None, stamp).into()));
    let topic = TopicProduceData::default()
        .with_name(TopicName(StrBytes::from_string(name.unwrap_or_default())));
    let request = ProduceRequest::default()
        .with_acks(-1)
        .with_timeout_ms(400)
        .with_topic_data(vec![topic.with_partition_data(vec![data])]);
    for _ in 0..200 {
        if let Some((node, replica)) = leader(world, id) {
            let request = request.clone();
            let response = world
                .perform("a batch is sent", async move |it| it.call(node, &request, 9).await)?;
            let answer = response
                .iter()
                .flat_map(|it| &it.responses)
                .flat_map(|it| &it.partition_responses)
                .next();
            match answer.map(|it| (ResponseError::try_from_code(it.error_code), it.base_offset)) {
                Some((None, offset)) => return Ok(offset),
                Some((Some(error), _)) => {
                    ensure!(error.is_retriable(), "{replica} refuses {stamp:?}: {error}")
                }
                None => {}
            }
        }
        world.run_for(Duration::from_millis(100), |_| false)?;
    }
    Err(Failure(format!("no progress: {id:?} takes no batch")))
}
