//! A member of a share group.

use std::ops::RangeInclusive;

use kafka_protocol::{
    ResponseError,
    messages::{ShareFetchRequest, ShareFetchResponse},
    protocol::StrBytes,
};
use ringmill_core::UniqueId;

pub use crate::groups::RENEW;
use crate::{Client, Topic, batches, outcome, wait_until};

pub const ACCEPT: i8 = 1;
pub const RELEASE: i8 = 2;
pub const REJECT: i8 = 3;

pub const EARLIEST: (&str, &str) = ("share.auto.offset.reset", "earliest");
const VERSION: i16 = 2;

/// It reads partition 0 of its topic, in the topic's group, from a broker that is its coordinator.
pub struct ShareMember {
    pub client: Client,
    pub id: StrBytes,
    topic: Topic,
    /// Of its session's next request.
    pub epoch: i32,
}

/// Each offset with its delivery count. The reply must hold a record at each.
#[track_caller]
pub fn acquired(reply: &ShareFetchResponse) -> Vec<(i64, i16)> {
    assert_eq!(outcome(reply.error_code, ()), Ok(()), "{:?}", reply.error_message);
    let Some(partition) = reply.responses.first().and_then(|it| it.partitions.first()) else {
        return Vec::new();
    };
    assert_eq!(outcome(partition.error_code, ()), Ok(()), "{:?}", partition.error_message);
    let sent = batches::records(partition.records.as_deref().unwrap_or_default());
    assert!(sent.is_sorted_by(|a, b| a.offset < b.offset));
    let ranges = partition.acquired_records.iter();
    let all =
        ranges.flat_map(|it| (it.first_offset..=it.last_offset).map(|at| (at, it.delivery_count)));
    let is_sent = |(offset, _): &(i64, i16)| {
        assert!(sent.binary_search_by_key(offset, |it| it.offset).is_ok())
    };
    all.inspect(is_sent).collect()
}

impl ShareMember {
    /// Returns once it is assigned the partition.
    pub fn join(mut client: Client, topic: &Topic) -> ShareMember {
        let (id, mut epoch) =
            (StrBytes::from(UniqueId(*Topic::unknown().id.as_bytes()).to_string()), 0);
        client.await_group(topic);
        wait_until("an assignment", || {
            let reply = client.call(1, &topic.share_heartbeat(&id, epoch));
            assert_eq!(outcome(reply.error_code, ()), Ok(()), "{:?}", reply.error_message);
            epoch = reply.member_epoch;
            reply.assignment.is_some_and(|it| !it.topic_partitions.is_empty())
        });
        ShareMember { client, id, topic: topic.clone(), epoch: 0 }
    }

    /// The next request of its session.
    pub fn fetching(&mut self, max_records: i32) -> ShareFetchRequest {
        self.epoch += 1;
        self.topic.share_fetch(&self.id, self.epoch - 1, max_records)
    }

    /// One attempt.
    #[track_caller]
    pub fn poll(&mut self, max_records: i32) -> Vec<(i64, i16)> {
        let request = self.fetching(max_records);
        acquired(&self.client.call(VERSION, &request))
    }

    /// Fetches until it has `count` records, and gives them in order.
    #[track_caller]
    pub fn take(&mut self, count: usize) -> Vec<(i64, i16)> {
        let mut all = Vec::new();
        wait_until("records", || {
            all.extend(self.poll((count - all.len()) as i32));
            all.len() >= count
        });
        all.sort();
        all
    }

    pub fn acknowledge(&mut self, all: &[(RangeInclusive<i64>, i8)]) -> Result<(), ResponseError> {
        self.epoch += 1;
        let request = self.topic.share_acknowledge((&self.id, self.epoch - 1), all);
        let reply = self.client.call(VERSION, &request);
        outcome(reply.error_code, ())?;
        outcome(reply.responses[0].partitions[0].error_code, ())
    }

    /// Closes its session, and leaves the group.
    pub fn leave(mut self) {
        let close = self.topic.share_acknowledge((&self.id, -1), &[]).with_topics(Vec::new());
        assert_eq!(self.client.call(VERSION, &close).error_code, 0);
        assert_eq!(self.client.call(1, &self.topic.share_heartbeat(&self.id, -1)).error_code, 0);
    }
}
