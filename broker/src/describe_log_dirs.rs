//! DescribeLogDirs: the data directory, and the size of each replica in it.

use std::{
    collections::{BTreeMap, BTreeSet},
    rc::Rc,
};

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

use crate::{admin::wire, shard::Shard};

const FIRST_VERSION_WITH_CAPACITY: i16 = 4;

pub async fn handle(
    shard: &Rc<Shard>,
    version: i16,
    request: DescribeLogDirsRequest,
) -> DescribeLogDirsResponse {
    let wanted = request.topics.as_ref().map(|topics| {
        let named = topics
            .iter()
            .flat_map(|it| it.partitions.iter().map(|&index| (index, it.topic.as_str())));
        BTreeSet::from_iter(named)
    });
    let measure = async |shard: Rc<Shard>| {
        let replicas = shard.replicas().all().into_iter();
        Vec::from_iter(replicas.map(|it| (it.topic().to_owned(), it.id().index, it.log().size())))
    };
    let mut sizes = BTreeMap::<_, BTreeMap<_, _>>::new();
    for (topic, index, bytes) in join_all(shard.ask_all(measure)).await.into_iter().flatten() {
        if wanted.as_ref().is_none_or(|wanted| wanted.contains(&(index, topic.as_str()))) {
            sizes.entry(topic).or_default().insert(index, bytes);
        }
    }
    let topics = sizes.into_iter().map(|(name, partitions)| {
        let partitions = partitions.into_iter().map(|(index, bytes)| {
            DescribeLogDirsPartition::default()
                .with_partition_index(index)
                .with_partition_size(bytes as i64)
        });
        DescribeLogDirsTopic::default()
            .with_name(wire::topic_name(&name))
            .with_partitions(partitions.collect())
    });

    let dir = &shard.node.settings.log_dir;
    let name = std::path::absolute(dir).unwrap_or_else(|_| dir.clone());
    let mut result = DescribeLogDirsResult::default()
        .with_log_dir(wire::text(name.to_string_lossy()))
        .with_topics(topics.collect());
    match shard.runtime.disk().capacity(dir) {
        Ok(_) if version < FIRST_VERSION_WITH_CAPACITY => {}
        Ok(it) => {
            (result.total_bytes, result.usable_bytes) =
                (it.total_bytes as i64, it.free_bytes as i64)
        }
        Err(_) => result.error_code = ResponseError::KafkaStorageError.code(),
    }
    DescribeLogDirsResponse::default().with_results(vec![result])
}
