//! DescribeLogDirs: the log directories, and the size of each replica in them.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use bytes::Bytes;
use futures_util::future::join_all;
use kafka_protocol::{
    ResponseError,
    messages::{
        DescribeLogDirsRequest, DescribeLogDirsResponse,
        describe_log_dirs_response::{
            DescribeLogDirsPartition, DescribeLogDirsResult, DescribeLogDirsTopic,
        },
    },
};
use ringmill_controller::metadata::acls::Operation;
use ringmill_core::PartitionId;
use ringmill_replication::{DirMoves, ReplicaManager};

use crate::{
    kafka::{
        api::declare_api,
        authorization::{Authorized, all_or_nothing},
        context::{Owner, ReplicaContext},
    },
    log_dirs::LogDir,
    services::security::{Access, Resource},
    wire,
};

declare_api! {
    request: DescribeLogDirsRequest,
    versions: 1..=5,
    authorize: authorize,
    handle: handle,
}

const FIRST_VERSION_WITH_CAPACITY: i16 = 4;
const FIRST_VERSION_WITH_CORDON: i16 = 5;

/// A tagged field of ours on a tiered partition that this broker leads. Its four numbers are the
/// bytes in the bucket, their end, and the end and the newest timestamp at a restore; -1 is none.
const REMOTE_TAG: i32 = 10_030;

/// By topic and partition.
type Sizes = BTreeMap<String, BTreeMap<i32, DescribeLogDirsPartition>>;

fn authorize<'a>(
    _: &mut DescribeLogDirsRequest,
    access: &'a Access<'a>,
    version: i16,
) -> Authorized<'a, DescribeLogDirsResponse> {
    // Earlier versions have no code, and clients take an empty list for this error.
    all_or_nothing(access.check(Operation::Describe, Resource::Cluster), |code| {
        DescribeLogDirsResponse::default().with_error_code(if version >= 3 { code } else { 0 })
    })
}

async fn handle(
    context: &ReplicaContext<'_>,

    request: DescribeLogDirsRequest,
) -> DescribeLogDirsResponse {
    let wanted = request.topics.as_ref().map(|topics| {
        let named = topics
            .iter()
            .flat_map(|it| it.partitions.iter().map(|&index| (index, it.topic.as_str())));
        BTreeSet::from_iter(named)
    });
    let moves = Arc::new(context.dirs.requested.moves());
    let measure = async move |Owner { replicas, .. }| {
        let mut found = Vec::new();
        for replica in replicas.all() {
            let (id, topic) = (replica.id(), replica.topic());
            let entry = |bytes: u64| {
                DescribeLogDirsPartition::default()
                    .with_partition_index(id.index)
                    .with_partition_size(bytes as i64)
            };
            let dir_index = replicas.stores.dir_index_of(id);
            let mut own = entry(replica.log().size());
            own.unknown_tagged_fields
                .extend(remote_field(&replicas, id).map(|it| (REMOTE_TAG, it)));
            found.push((dir_index, topic.to_owned(), own));
            if let Some(&to) = moves.get(&id).filter(|&&to| Some(to) != dir_index)
                && let Some((bytes, lag)) = DirMoves(&replicas).progress(id)
            {
                let future = entry(bytes).with_offset_lag(lag).with_is_future_key(true);
                found.push((Some(to), topic.to_owned(), future));
            }
        }
        found
    };
    let mut sizes = BTreeMap::<_, Sizes>::new();
    for (dir_index, topic, entry) in join_all(context.ask_all(measure)).await.into_iter().flatten()
    {
        let index = entry.partition_index;
        if wanted.as_ref().is_none_or(|wanted| wanted.contains(&(index, topic.as_str()))) {
            sizes.entry(dir_index).or_default().entry(topic).or_default().insert(index, entry);
        }
    }
    let dirs = context.dirs.all().iter().enumerate().filter(|(_, dir)| dir.takes_logs);
    let results = dirs.map(|(dir_index, dir)| {
        describe(context, dir, sizes.remove(&Some(dir_index)).unwrap_or_default())
    });
    DescribeLogDirsResponse::default().with_results(results.collect())
}

fn remote_field(replicas: &ReplicaManager, id: PartitionId) -> Option<Bytes> {
    let (status, image) = (replicas.upload_status(id)?, replicas.image());
    let restored = image.restore().and_then(|it| it.partition(id));
    let (end, timestamp) = restored.map_or((-1, -1), |it| (it.end.0, it.newest_timestamp));
    let numbers = [status.bytes as i64, status.end.map_or(-1, |it| it.0), end, timestamp];
    Some(numbers.into_iter().flat_map(i64::to_be_bytes).collect())
}

fn describe(context: &ReplicaContext<'_>, dir: &LogDir, sizes: Sizes) -> DescribeLogDirsResult {
    let topics = sizes.into_iter().map(|(name, partitions)| {
        DescribeLogDirsTopic::default()
            .with_name(wire::topic_name(&name))
            .with_partitions(partitions.into_values().collect())
    });

    let mut result = DescribeLogDirsResult::default()
        .with_log_dir(wire::text(dir.name()))
        .with_topics(topics.collect());
    result.is_cordoned =
        context.version >= FIRST_VERSION_WITH_CORDON && context.settings().is_cordoned(&dir.path);
    match context.runtime.disk().capacity(&dir.path).ok().filter(|_| dir.is_online()) {
        Some(_) if context.version < FIRST_VERSION_WITH_CAPACITY => {}
        Some(it) => {
            (result.total_bytes, result.usable_bytes) =
                (it.total_bytes as i64, it.free_bytes as i64)
        }
        None => result.error_code = ResponseError::KafkaStorageError.code(),
    }
    result
}
