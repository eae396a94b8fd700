//! The topics, and the records that go into them.

use fastrand::Rng;
use rdkafka::{Message, message::BorrowedMessage};
use ringmill_sim::history::{Partition, Value};

#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Topic {
    pub name: &'static str,
    pub number: u32,
    partitions: i32,
}

pub const KEPT: Topic = Topic { name: "kept", number: 0, partitions: 6 };
pub const COMPACTED: Topic = Topic { name: "compacted", number: 1, partitions: 2 };
/// Large records, which turn the caches over and give retention work.
pub const TRIMMED: Topic = Topic { name: "trimmed", number: 2, partitions: 1 };
pub const TOPICS: [Topic; 3] = [KEPT, COMPACTED, TRIMMED];

const TRIMMED_RECORD_BYTES: usize = 40_000;
/// Retention must leave at least so many.
pub const RETAINED_RECORDS: i64 = 200;

pub fn partitions_of(topics: &[Topic]) -> Vec<(Topic, i32)> {
    topics.iter().flat_map(|&it| (0..it.partitions).map(move |index| (it, index))).collect()
}

impl Topic {
    pub fn named(name: &str) -> Topic {
        TOPICS.into_iter().find(|topic| topic.name == name).unwrap()
    }

    pub fn partition(self, index: i32) -> Partition {
        Partition { topic: self.number, index }
    }

    /// For `ringmill topic create`.
    pub fn flags(self) -> String {
        // With room for the headers of a record and of its batch.
        let retained_bytes = RETAINED_RECORDS as usize * (TRIMMED_RECORD_BYTES + 100);
        let config = match self {
            COMPACTED => "cleanup.policy=compact --config segment.ms=20000".into(),
            TRIMMED => format!("retention.bytes={retained_bytes}"),
            _ => "retention.ms=-1".to_owned(),
        };
        format!("--topic {} --partitions {} --config {config}", self.name, self.partitions)
    }

    /// All its bytes follow from the value, so that a reader can check them.
    pub fn payload(self, Value(value): Value) -> Vec<u8> {
        let mut rng = Rng::with_seed(value);
        let length = match self {
            TRIMMED => TRIMMED_RECORD_BYTES,
            _ if rng.u8(..64) == 0 => rng.usize(8..30_000),
            _ => rng.usize(8..200),
        };
        let mut payload = vec![0; length];
        payload[..8].copy_from_slice(&value.to_be_bytes());
        rng.fill(&mut payload[8..]);
        payload
    }
}

/// Where a record is, and its value. A changed record has one that nobody sent.
pub fn identify(message: &BorrowedMessage<'_>) -> (Partition, i64, Value) {
    let (topic, payload) = (Topic::named(message.topic()), message.payload().unwrap_or_default());
    let value = payload.first_chunk().map(|&start| Value(u64::from_be_bytes(start)));
    let value = value.filter(|&value| topic.payload(value) == payload).unwrap_or(Value(u64::MAX));
    (topic.partition(message.partition()), message.offset(), value)
}
