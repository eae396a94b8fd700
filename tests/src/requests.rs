//! Ordinary requests, and the client's shorthands for sending them.

use bytes::Bytes;
use kafka_protocol::{
    ResponseError,
    messages::{
        CreateTopicsRequest, DeleteRecordsRequest, DeleteTopicsRequest,
        DescribeTopicPartitionsRequest, FetchRequest, FetchResponse, InitProducerIdRequest,
        ListOffsetsRequest, ProduceRequest, ProduceResponse, TopicName,
        create_topics_request::{CreatableTopic, CreatableTopicConfig},
        delete_records_request::{DeleteRecordsPartition, DeleteRecordsTopic},
        describe_topic_partitions_request::TopicRequest,
        fetch_request::{FetchPartition, FetchTopic},
        fetch_response::PartitionData,
        list_offsets_request::{ListOffsetsPartition, ListOffsetsTopic},
        list_offsets_response::ListOffsetsPartitionResponse,
        produce_request::{PartitionProduceData, TopicProduceData},
        produce_response::PartitionProduceResponse,
    },
    protocol::StrBytes,
};
use ringmill_core::{ProducerId, batch::ProducerStamp};
use uuid::Uuid;

use super::{
    Client, WAIT_TIMEOUT,
    batches::{self, Stored},
    outcome, wait_for, wait_until,
};

/// The newest versions. Produce and Fetch name topics by id in them.
pub const PRODUCE: i16 = 13;
pub const FETCH: i16 = 18;
pub const LIST_OFFSETS: i16 = 10;
/// The last version of both Produce and Fetch that names topics by name.
pub const BY_NAME: i16 = 12;

pub const LATEST: i64 = -1;
pub const TIMEOUT_MS: i32 = WAIT_TIMEOUT.as_millis() as i32;

#[derive(Clone, Debug)]
pub struct Topic {
    pub name: TopicName,
    pub id: Uuid,
}

/// One partition as one broker describes it. The lists are sorted, except for `replicas`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct View {
    pub leader: i32,
    pub leader_epoch: i32,
    pub replicas: Vec<i32>,
    pub isr: Vec<i32>,
    pub elr: Vec<i32>,
}

impl Topic {
    /// A topic that no broker has. The name is new each time, as Kafka is shared between tests.
    pub fn unknown() -> Topic {
        let name = StrBytes::from_string(format!("t{:016x}", fastrand::u64(..)));
        Topic { name: name.into(), id: Uuid::from_u128(fastrand::u128(..)) }
    }

    pub fn create(&self, partitions: i32, settings: &[(&str, &str)]) -> CreateTopicsRequest {
        let setting = |&(key, value): &(&str, &str)| {
            CreatableTopicConfig::default()
                .with_name(key.to_owned().into())
                .with_value(Some(value.to_owned().into()))
        };
        let topic = CreatableTopic::default()
            .with_name(self.name.clone())
            .with_num_partitions(partitions)
            .with_replication_factor(1)
            .with_configs(settings.iter().map(setting).collect());
        CreateTopicsRequest::default().with_timeout_ms(TIMEOUT_MS).with_topics(vec![topic])
    }

    /// With `acks=all`.
    pub fn produce(&self, batches: impl IntoIterator<Item = (i32, Vec<u8>)>) -> ProduceRequest {
        let partition = |(index, batch): (i32, Vec<u8>)| {
            PartitionProduceData::default().with_index(index).with_records(Some(batch.into()))
        };
        let topic = TopicProduceData::default()
            .with_name(self.name.clone())
            .with_topic_id(self.id)
            .with_partition_data(batches.into_iter().map(partition).collect());
        let request = ProduceRequest::default().with_acks(-1).with_timeout_ms(TIMEOUT_MS);
        request.with_topic_data(vec![topic])
    }

    /// Reads each partition from an offset, without waiting and without a session.
    pub fn fetch(&self, positions: impl IntoIterator<Item = (i32, i64)>) -> FetchRequest {
        let partition = |(index, offset)| {
            FetchPartition::default()
                .with_partition(index)
                .with_fetch_offset(offset)
                .with_partition_max_bytes(1 << 20)
        };
        let topic = FetchTopic::default()
            .with_topic(self.name.clone())
            .with_topic_id(self.id)
            .with_partitions(positions.into_iter().map(partition).collect());
        FetchRequest::default().with_topics(vec![topic])
    }

    /// Waits for data for longer than the client waits for the reply, so only a wake-up passes.
    pub fn long_poll(&self, positions: impl IntoIterator<Item = (i32, i64)>) -> FetchRequest {
        self.fetch(positions).with_min_bytes(1).with_max_wait_ms(2 * TIMEOUT_MS)
    }

    /// Of partition 0.
    pub fn delete_records(&self, before: i64) -> DeleteRecordsRequest {
        let topic = DeleteRecordsTopic::default()
            .with_name(self.name.clone())
            .with_partitions(vec![DeleteRecordsPartition::default().with_offset(before)]);
        DeleteRecordsRequest::default().with_timeout_ms(TIMEOUT_MS).with_topics(vec![topic])
    }

    pub fn list_offsets(&self, times: impl IntoIterator<Item = (i32, i64)>) -> ListOffsetsRequest {
        let partition = |(index, timestamp)| {
            ListOffsetsPartition::default().with_partition_index(index).with_timestamp(timestamp)
        };
        let topic = ListOffsetsTopic::default()
            .with_name(self.name.clone())
            .with_partitions(times.into_iter().map(partition).collect());
        ListOffsetsRequest::default().with_replica_id((-1).into()).with_topics(vec![topic])
    }
}

/// Each partition's base offset or error, by partition number.
pub fn appended(response: &ProduceResponse) -> Vec<Result<i64, ResponseError>> {
    let topics = response.responses.iter();
    let mut partitions: Vec<_> = topics.flat_map(|topic| &topic.partition_responses).collect();
    partitions.sort_by_key(|partition| partition.index);
    let result = |partition: &PartitionProduceResponse| {
        assert_eq!(partition.error_code != 0, partition.base_offset == -1, "{partition:?}");
        outcome(partition.error_code, partition.base_offset)
    };
    partitions.into_iter().map(result).collect()
}

/// Each listed partition's number, with the offsets of its records or its error.
pub fn fetched(response: &FetchResponse) -> Vec<(i32, Result<Vec<i64>, ResponseError>)> {
    assert_eq!(outcome(response.error_code, ()), Ok(()));
    let result = |partition: &PartitionData| {
        let records = batches::records(partition.records.as_ref().expect("records are null"));
        let offsets = records.iter().map(|record| record.offset).collect();
        (partition.partition_index, outcome(partition.error_code, offsets))
    };
    response.responses.iter().flat_map(|topic| &topic.partitions).map(result).collect()
}

impl Client {
    #[track_caller]
    pub fn create_topic(&mut self, partitions: i32) -> Topic {
        self.create_topic_as(Topic::unknown(), partitions, &[])
    }

    #[track_caller]
    pub fn create_topic_with(&mut self, partitions: i32, settings: &[(&str, &str)]) -> Topic {
        self.create_topic_as(Topic::unknown(), partitions, settings)
    }

    /// Returns once every partition has its leader.
    #[track_caller]
    pub fn create_topic_as(
        &mut self,
        topic: Topic,
        partitions: i32,
        settings: &[(&str, &str)],
    ) -> Topic {
        let created = self.call(7, &topic.create(partitions, settings)).topics.remove(0);
        assert_eq!(outcome(created.error_code, ()), Ok(()), "{:?}", created.error_message);
        let ends = topic.list_offsets((0..partitions).map(|index| (index, LATEST)));
        wait_until("the topic's leaders", || {
            let ends = self.call(LIST_OFFSETS, &ends).topics.remove(0).partitions;
            ends.iter().all(|end| (end.error_code, end.offset) == (0, 0))
        });
        Topic { id: created.topic_id, ..topic }
    }

    #[track_caller]
    pub fn delete_topic(&mut self, topic: &Topic) {
        let request = DeleteTopicsRequest::default().with_topic_names(vec![topic.name.clone()]);
        let response = self.call(5, &request.with_timeout_ms(TIMEOUT_MS));
        assert_eq!(outcome(response.responses[0].error_code, ()), Ok(()));
    }

    /// The stamp for a new producer's first batch.
    pub fn init_producer(&mut self) -> ProducerStamp {
        let request = InitProducerIdRequest::default().with_transactional_id(None);
        let response = wait_for("a producer id", || {
            Some(self.call(5, &request)).filter(|response| response.error_code == 0)
        });
        let id = ProducerId(response.producer_id.0);
        ProducerStamp { id, epoch: response.producer_epoch, base_sequence: 0 }
    }

    /// Gives the batch's base offset.
    #[track_caller]
    pub fn produce(
        &mut self,
        topic: &Topic,
        partition: i32,
        batch: Vec<u8>,
    ) -> Result<i64, ResponseError> {
        appended(&self.call(PRODUCE, &topic.produce([(partition, batch)]))).remove(0)
    }

    /// The batches of one Fetch.
    #[track_caller]
    pub fn fetch(
        &mut self,
        topic: &Topic,
        partition: i32,
        offset: i64,
    ) -> Result<Bytes, ResponseError> {
        let mut response = self.call(FETCH, &topic.fetch([(partition, offset)]));
        let data = response.responses.remove(0).partitions.remove(0);
        outcome(data.error_code, data.records.expect("records are null"))
    }

    /// Every record of a partition. Their offsets must count up from zero.
    #[track_caller]
    pub fn read_all(&mut self, topic: &Topic, partition: i32) -> Vec<Stored> {
        let (end, mut all) = (self.end_offset(topic, partition), Vec::new());
        while (all.len() as i64) < end {
            let next = all.len() as i64;
            let records = batches::records(&self.fetch(topic, partition, next).unwrap());
            assert!(!records.is_empty(), "nothing at offset {next}, and the end is {end}");
            assert!(records.iter().zip(next..).all(|(record, offset)| record.offset == offset));
            all.extend(records);
        }
        all
    }

    #[track_caller]
    pub fn values(&mut self, topic: &Topic, partition: i32) -> Vec<String> {
        let text = |record: Stored| String::from_utf8(record.value.unwrap()).unwrap();
        self.read_all(topic, partition).into_iter().map(text).collect()
    }

    #[track_caller]
    pub fn list_offset(
        &mut self,
        version: i16,
        request: &ListOffsetsRequest,
    ) -> Result<ListOffsetsPartitionResponse, ResponseError> {
        let partition = self.call(version, request).topics.remove(0).partitions.remove(0);
        outcome(partition.error_code, partition)
    }

    /// Gives the new start of partition 0.
    pub fn delete_records(&mut self, topic: &Topic, before: i64) -> Result<i64, ResponseError> {
        let reply =
            self.call(2, &topic.delete_records(before)).topics.remove(0).partitions.remove(0);
        outcome(reply.error_code, reply.low_watermark)
    }

    /// Of partition 0.
    #[track_caller]
    pub fn start_offset(&mut self, topic: &Topic) -> i64 {
        self.list_offset(LIST_OFFSETS, &topic.list_offsets([(0, -2)])).unwrap().offset
    }

    #[track_caller]
    pub fn end_offset(&mut self, topic: &Topic, partition: i32) -> i64 {
        self.list_offset(LIST_OFFSETS, &topic.list_offsets([(partition, LATEST)])).unwrap().offset
    }

    /// Empty if the broker does not know the topic.
    pub fn views(&mut self, topic: &Topic) -> Vec<View> {
        let request = DescribeTopicPartitionsRequest::default()
            .with_topics(vec![TopicRequest::default().with_name(topic.name.clone())]);
        let numbers =
            |ids: &[kafka_protocol::messages::BrokerId]| Vec::from_iter(ids.iter().map(|id| id.0));
        let sorted =
            |ids: &[_]| Vec::from_iter(std::collections::BTreeSet::from_iter(numbers(ids)));
        let partitions = self.call(0, &request).topics.remove(0).partitions;
        let views = partitions.iter().map(|partition| View {
            leader: partition.leader_id.0,
            leader_epoch: partition.leader_epoch,
            replicas: numbers(&partition.replica_nodes),
            isr: sorted(&partition.isr_nodes),
            elr: sorted(partition.eligible_leader_replicas.as_deref().unwrap()),
        });
        views.collect()
    }
}
