//! From a response to the slices that a connection has queued.

use criterion::{BenchmarkId, Criterion};
use kafka_protocol::{
    messages::{
        ApiKey, ListOffsetsResponse, MetadataResponse,
        list_offsets_response::{ListOffsetsPartitionResponse, ListOffsetsTopicResponse},
        metadata_response::{MetadataResponsePartition, MetadataResponseTopic},
    },
    protocol::Encodable,
};
use ringmill_broker::codec::{Header, Reply};
use ringmill_net::SendQueue;

pub fn bench(criterion: &mut Criterion) {
    for partitions in [3, 1000] {
        let id = |api| BenchmarkId::new(api, partitions);
        measure(criterion, id("metadata"), (ApiKey::Metadata, 13), metadata(partitions));
        measure(criterion, id("list offsets"), (ApiKey::ListOffsets, 10), offsets(partitions));
    }
}

fn measure(
    criterion: &mut Criterion,
    id: BenchmarkId,
    (key, version): (ApiKey, i16),
    response: impl Encodable + Clone,
) {
    let header = Header { key, version, correlation_id: 1 };
    let encode = |response| queued(header.encode(response).unwrap());
    criterion.benchmark_group("encode").bench_function(id, |bencher| {
        bencher.iter_batched(|| response.clone(), encode, criterion::BatchSize::NumIterations(32))
    });
}

fn queued(Reply { head, records }: Reply) -> SendQueue {
    let mut queue = SendQueue::default();
    queue.spliced_frame(head, records);
    queue
}

fn metadata(partitions: i32) -> MetadataResponse {
    let replicas = Vec::from_iter((0..3).map(Into::into));
    let partition = |index| {
        MetadataResponsePartition::default()
            .with_partition_index(index)
            .with_replica_nodes(replicas.clone())
            .with_isr_nodes(replicas.clone())
    };
    let all = (0..partitions).map(partition).collect();
    MetadataResponse::default()
        .with_topics(vec![MetadataResponseTopic::default().with_partitions(all)])
}

fn offsets(partitions: i32) -> ListOffsetsResponse {
    let partition = |index| ListOffsetsPartitionResponse::default().with_partition_index(index);
    let all = (0..partitions).map(partition).collect();
    ListOffsetsResponse::default()
        .with_topics(vec![ListOffsetsTopicResponse::default().with_partitions(all)])
}
