//! AlterReplicaLogDirs: starts to move replicas between this broker's log directories.

use std::{collections::BTreeMap, path::Path};

use kafka_protocol::{
    ResponseError,
    messages::{
        AlterReplicaLogDirsRequest, AlterReplicaLogDirsResponse, TopicName,
        alter_replica_log_dirs_response::{
            AlterReplicaLogDirPartitionResult, AlterReplicaLogDirTopicResult,
        },
    },
};
use ringmill_config::Excerpt;
use ringmill_controller::{check_topic_name, metadata::acls::Operation};
use ringmill_core::{
    PartitionId,
    summary::{Listing, Quoted},
};

use crate::{
    kafka::{
        api::declare_api,
        authorization::{Authorized, all_or_nothing},
        context::ClusterContext,
    },
    services::security::{Access, Resource},
    wire,
};

declare_api! {
    request: AlterReplicaLogDirsRequest,
    versions: 1..=2,
    authorize: authorize,
    handle: handle,
}

fn authorize<'a>(
    request: &mut AlterReplicaLogDirsRequest,
    access: &'a Access<'a>,
    _: i16,
) -> Authorized<'a, AlterReplicaLogDirsResponse> {
    all_or_nothing(access.check(Operation::Alter, Resource::Cluster), |code| {
        respond(request, |_, _, _| code)
    })
}

async fn handle(
    context: &ClusterContext<'_>,
    request: AlterReplicaLogDirsRequest,
) -> AlterReplicaLogDirsResponse {
    let dirs = context.dirs.all().iter().enumerate().filter(|(_, dir)| dir.takes_logs);
    let dirs = Vec::from_iter(dirs.map(|(dir_index, dir)| {
        let usable = match dir.has_failed() || dir.lacked_journal() {
            true => Err(ResponseError::KafkaStorageError),
            false if context.settings.is_cordoned(&dir.path) => {
                Err(ResponseError::InvalidReplicaAssignment)
            }
            false => Ok(dir_index),
        };
        (dir.name(), usable)
    }));
    let mut accepted = Listing::default();
    let response = respond(&request, |topic, index, path| {
        let dir = dirs.iter().find(|(name, _)| Path::new(name) == Path::new(path));
        let dir_index = dir.map_or(Err(ResponseError::LogDirNotFound), |it| it.1);
        let outcome =
            dir_index.and_then(|dir_index| request_move(context, topic, index, dir_index));
        // The directory is kept in mind for a replica that has yet to come.
        if let Ok(())
        | Err(ResponseError::ReplicaNotAvailable | ResponseError::UnknownTopicOrPartition) =
            outcome
        {
            accepted.push(format_args!("{}-{index} to {}", Excerpt(topic), Quoted(path)));
        }
        wire::code(&outcome)
    });
    if !accepted.is_empty() {
        tracing::info!("choosing log directories for {}: {accepted}", accepted.counted("replica"));
    }
    response
}

fn request_move(
    context: &ClusterContext<'_>,
    topic: &str,
    index: i32,
    dir_index: usize,
) -> Result<(), ResponseError> {
    check_topic_name(topic).map_err(|refusal| refusal.error)?;
    let (own, requested) = (context.settings.node_id, &context.dirs.requested);
    let id = context.image.topic(topic).map(|topic| PartitionId { topic: topic.id, index });
    match id.and_then(|id| Some((id, context.image.partition(id)?.1))) {
        Some((_, partition)) if partition.offline.contains(&own) => {
            Err(ResponseError::KafkaStorageError)
        }
        Some((id, partition)) if partition.replicas.contains(&own) => {
            requested.take_preference(topic, index);
            requested.request_move(id, dir_index);
            Ok(())
        }
        found => {
            requested.prefer(topic, index, dir_index);
            Err(found.map_or(ResponseError::UnknownTopicOrPartition, |_| {
                ResponseError::ReplicaNotAvailable
            }))
        }
    }
}

/// `decide` gets each partition once, with the last directory that is named for it.
fn respond(
    request: &AlterReplicaLogDirsRequest,
    mut decide: impl FnMut(&str, i32, &str) -> i16,
) -> AlterReplicaLogDirsResponse {
    let mut wanted = BTreeMap::<&TopicName, BTreeMap<i32, &str>>::new();
    for dir in &request.dirs {
        for topic in &dir.topics {
            let paths = topic.partitions.iter().map(|&index| (index, dir.path.as_str()));
            wanted.entry(&topic.name).or_default().extend(paths);
        }
    }
    let results = wanted.into_iter().map(|(name, partitions)| {
        let partitions = partitions.into_iter().map(|(index, path)| {
            AlterReplicaLogDirPartitionResult::default()
                .with_partition_index(index)
                .with_error_code(decide(name, index, path))
        });
        AlterReplicaLogDirTopicResult::default()
            .with_topic_name(name.clone())
            .with_partitions(partitions.collect())
    });
    AlterReplicaLogDirsResponse::default().with_results(results.collect())
}
