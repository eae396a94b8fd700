//! A share session with one broker, and the requests that are made in it. No I/O.

use std::collections::{BTreeMap, BTreeSet, btree_map};

use kafka_protocol::messages::{
    ShareAcknowledgeRequest, ShareFetchRequest,
    share_acknowledge_request::{self, AcknowledgePartition, AcknowledgeTopic},
    share_fetch_request::{self, FetchPartition, FetchTopic, ForgottenTopic},
};
use uuid::Uuid;

use super::{
    held::Sending,
    partitions::PartitionId,
    records::{Acknowledgement, Run},
    settings::Settings,
};

const OPEN_EPOCH: i32 = 0;
const CLOSE_EPOCH: i32 = -1;

pub type Acknowledgements = BTreeMap<PartitionId, Sending>;

/// Each lacks the group and the member.
pub enum Request {
    Fetch(ShareFetchRequest),
    Acknowledge(ShareAcknowledgeRequest),
}

#[derive(Default)]
pub struct Session {
    /// Of the next request.
    epoch: i32,
    partitions: BTreeSet<PartitionId>,
    /// A poll has asked for records since the last fetch.
    pub may_fetch: bool,
    /// What the request that is under way carries. A session has one at a time.
    pub in_flight: Option<Acknowledgements>,
}

impl Session {
    pub fn is_open(&self) -> bool {
        self.epoch != OPEN_EPOCH
    }

    /// `wanted` must have every partition of `sending`.
    pub fn fetch(
        &mut self,
        wanted: &BTreeSet<PartitionId>,
        sending: Acknowledgements,
        settings: &Settings,
    ) -> Request {
        let batch = |run: &Run| {
            share_fetch_request::AcknowledgementBatch::default()
                .with_first_offset(run.first)
                .with_last_offset(run.last)
                .with_acknowledge_types(vec![run.kind])
        };
        let named =
            wanted.iter().filter(|it| !self.partitions.contains(it) || sending.contains_key(it));
        let topics = by_topic(named.map(|partition| {
            let runs = sending.get(partition).into_iter().flat_map(|it| &it.runs);
            let asked = FetchPartition::default().with_partition_index(partition.1);
            (partition.0, asked.with_acknowledgement_batches(runs.map(batch).collect()))
        }));
        let topics =
            topics.map(|(id, it)| FetchTopic::default().with_topic_id(id).with_partitions(it));
        let forgotten = by_topic(self.partitions.difference(wanted).copied())
            .map(|(id, it)| ForgottenTopic::default().with_topic_id(id).with_partitions(it));
        let request = ShareFetchRequest::default()
            .with_max_wait_ms(settings.max_wait.as_millis() as i32)
            .with_min_bytes(settings.min_bytes)
            .with_max_bytes(settings.max_bytes)
            .with_max_records(settings.max_records)
            .with_batch_size(settings.max_records)
            .with_share_acquire_mode(settings.limits_records.into())
            .with_topics(topics.collect())
            .with_forgotten_topics_data(forgotten.collect());
        if self.partitions != *wanted {
            self.partitions.clone_from(wanted);
        }
        (self.may_fetch, self.in_flight) = (false, Some(sending));
        Request::Fetch(request.with_share_session_epoch(self.next_epoch()))
    }

    pub fn acknowledge(&mut self, sending: Acknowledgements) -> Request {
        let epoch = self.next_epoch();
        self.acknowledge_at(epoch, sending)
    }

    /// The broker releases whatever `sending` leaves held.
    pub fn close(&mut self, sending: Acknowledgements) -> Request {
        *self = Session::default();
        self.acknowledge_at(CLOSE_EPOCH, sending)
    }

    fn acknowledge_at(&mut self, epoch: i32, sending: Acknowledgements) -> Request {
        let batch = |run: &Run| {
            share_acknowledge_request::AcknowledgementBatch::default()
                .with_first_offset(run.first)
                .with_last_offset(run.last)
                .with_acknowledge_types(vec![run.kind])
        };
        let topics = by_topic(sending.iter().map(|(&(id, index), it)| {
            let partition = AcknowledgePartition::default().with_partition_index(index);
            (id, partition.with_acknowledgement_batches(it.runs.iter().map(batch).collect()))
        }));
        let topics = topics
            .map(|(id, it)| AcknowledgeTopic::default().with_topic_id(id).with_partitions(it));
        let mut runs = sending.values().flat_map(|it| &it.runs);
        let request = ShareAcknowledgeRequest::default()
            .with_share_session_epoch(epoch)
            .with_is_renew_ack(runs.any(|run| run.kind == Acknowledgement::Renew as i8))
            .with_topics(topics.collect());
        self.in_flight = Some(sending);
        Request::Acknowledge(request)
    }

    fn next_epoch(&mut self) -> i32 {
        let next = self.epoch.checked_add(1).unwrap_or(1);
        std::mem::replace(&mut self.epoch, next)
    }
}

fn by_topic<T>(entries: impl Iterator<Item = (Uuid, T)>) -> btree_map::IntoIter<Uuid, Vec<T>> {
    let mut topics = BTreeMap::<_, Vec<_>>::new();
    entries.for_each(|(id, entry)| topics.entry(id).or_default().push(entry));
    topics.into_iter()
}
