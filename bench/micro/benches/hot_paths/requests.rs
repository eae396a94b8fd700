//! From a received frame to a request, header included.

use bytes::BytesMut;
use criterion::{BatchSize, BenchmarkGroup, BenchmarkId, Criterion, measurement::WallTime};
use kafka_protocol::{
    messages::{
        FetchRequest, ProduceRequest, RequestHeader,
        fetch_request::{FetchPartition, FetchTopic},
        produce_request::{PartitionProduceData, TopicProduceData},
    },
    protocol::{Encodable, Request},
};
use ringmill_broker::codec::{self, Header};
use ringmill_core::batch::Codec;

use crate::records;

pub fn bench(criterion: &mut Criterion) {
    let mut group = criterion.benchmark_group("decode");
    let mut client_id = String::new();
    for partitions in [1, 16] {
        let id = BenchmarkId::new("produce", partitions);
        measure(&mut group, id, frame(produce(partitions), 13), |frame| {
            let frame_bytes = frame.len();
            let (header, body) = Header::read(frame, &mut client_id).unwrap();
            codec::ProduceRequest::read(header, body, frame_bytes).unwrap()
        });
    }
    for partitions in [1, 1000] {
        let id = BenchmarkId::new("fetch", partitions);
        measure(&mut group, id, frame(fetch(partitions), 17), |frame| {
            let (header, body) = Header::read(frame, &mut client_id).unwrap();
            header.decode::<FetchRequest>(body).unwrap()
        });
    }
}

fn measure<T>(
    group: &mut BenchmarkGroup<WallTime>,
    id: BenchmarkId,
    frame: BytesMut,
    mut decode: impl FnMut(BytesMut) -> T,
) {
    // So few copies at a time stay in the CPU's cache, as a frame that was just received is.
    let copies = BatchSize::NumIterations(32);
    group.bench_function(id, |bencher| bencher.iter_batched(|| frame.clone(), &mut decode, copies));
}

fn frame<R: Request>(request: R, version: i16) -> BytesMut {
    let header = RequestHeader::default()
        .with_request_api_key(R::KEY)
        .with_request_api_version(version)
        .with_client_id(Some("bench".into()));
    let mut frame = BytesMut::new();
    header.encode(&mut frame, R::header_version(version)).unwrap();
    request.encode(&mut frame, version).unwrap();
    frame
}

fn produce(partitions: i32) -> ProduceRequest {
    let batch = records::batch(1, 1024, Codec::None);
    let data = PartitionProduceData::default().with_records(Some(batch.into()));
    let all = (0..partitions).map(|index| data.clone().with_index(index)).collect();
    let topic = TopicProduceData::default().with_partition_data(all);
    ProduceRequest::default().with_acks(-1).with_topic_data(vec![topic])
}

fn fetch(partitions: i32) -> FetchRequest {
    let partition =
        |index| FetchPartition::default().with_partition(index).with_partition_max_bytes(1 << 20);
    let topic = FetchTopic::default().with_partitions((0..partitions).map(partition).collect());
    FetchRequest::default().with_max_wait_ms(500).with_topics(vec![topic])
}
