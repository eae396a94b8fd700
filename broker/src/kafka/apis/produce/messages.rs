//! Produce on the wire. Each batch is cut out of the received frame, never copied.

use std::{collections::BTreeSet, convert::Infallible, time::Duration};

use bytes::{BufMut, BytesMut};
use kafka_protocol::ResponseError;
use ringmill_controller::metadata::Image;
use ringmill_core::{BrokerId, LeaderEpoch, batch::ProducerStamp};
use ringmill_net::{
    SendQueue,
    decode::{DecodeError, REQUEST_LIMIT},
    wire::{Reader, Writer},
};
use ringmill_replication::Accepted;
use smallvec::SmallVec;

use crate::{
    kafka::{
        encoding::{put_endpoints_tag, put_leader_tag, put_topic},
        message::{Header, check_name_length},
    },
    shard::TopicKey,
};

/// Topics and partitions together. Each stands for about four fields of another request.
const MAX_ENTRIES: usize = REQUEST_LIMIT / 4;

/// What the reply repeats of its request.
pub struct RequestSummary {
    pub header: Header,
    pub acks: i16,
    /// How long to wait for other replicas.
    pub timeout: Duration,
    is_flexible: bool,
    /// Each with its number of partitions.
    pub topics: SmallVec<[(TopicKey, usize); 1]>,
}

pub struct Request {
    pub summary: RequestSummary,
    /// The partitions of all topics, in order. Null records are empty.
    pub batches: SmallVec<[(i32, BytesMut); 1]>,
    pub frame_bytes: usize,
    pub transactional_id: Option<String>,
}

pub struct Response {
    pub summary: RequestSummary,
    /// In the order of [`Request::batches`].
    pub results: SmallVec<[PartitionResult; 1]>,
    pub throttle_time_ms: i32,
}

pub struct PartitionResult {
    pub index: i32,
    /// The stamp and the record count of an idempotent producer's batch.
    pub sequenced: Option<(ProducerStamp, i32)>,
    pub outcome: Outcome,
}

pub type Outcome = Result<Accepted, Box<Refused>>;

pub struct Refused {
    pub error: ResponseError,
    pub message: Option<String>,
    /// Each with its index in the batch.
    pub bad_records: Vec<(i32, String)>,
    pub leader: Option<(BrokerId, LeaderEpoch)>,
}

impl RequestSummary {
    pub fn topic_of_each_batch(&self) -> impl Iterator<Item = &TopicKey> {
        self.topics.iter().flat_map(|(topic, count)| std::iter::repeat_n(topic, *count))
    }
}

impl Request {
    pub fn read(header: Header, mut body: Reader, frame_bytes: usize) -> Result<Self, DecodeError> {
        let transactional_id = body.nullable_text()?;
        let (acks, timeout) = (body.i16()?, Duration::from_millis(body.i32()?.max(0) as u64));
        let (mut topics, mut batches) = (SmallVec::new(), SmallVec::new());
        let mut entries = 0;
        let mut counted = |body: &mut Reader| {
            let count = body.count()?;
            entries += count;
            let excess = || format!("it has over {MAX_ENTRIES} topics and partitions");
            if entries <= MAX_ENTRIES { Ok(count) } else { Err(DecodeError::new(excess())) }
        };
        for _ in 0..counted(&mut body)? {
            let topic = if header.version >= 13 {
                TopicKey::Id(body.id()?)
            } else {
                let name = body.string()?.ok_or_else(|| DecodeError::new("a topic has no name"))?;
                check_name_length(name.len())?;
                TopicKey::Name(name.freeze())
            };
            let partitions = counted(&mut body)?;
            // Each takes at least five bytes.
            batches.reserve(partitions.min(body.bytes.len() / 5));
            for _ in 0..partitions {
                batches.push((body.i32()?, body.blob()?.unwrap_or_default()));
                body.skip_tags()?;
            }
            body.skip_tags()?;
            topics.push((topic, partitions));
        }
        body.skip_tags()?;
        let summary =
            RequestSummary { header, acks, timeout, is_flexible: body.is_flexible, topics };
        Ok(Request { summary, batches, frame_bytes, transactional_id })
    }
}

impl Response {
    pub fn errors(&self) -> impl Iterator<Item = ResponseError> {
        self.results.iter().filter_map(|it| Some(it.outcome.as_ref().err()?.error))
    }

    /// With `acks=0` nothing is sent, and any failure is given back instead.
    pub fn send(
        &self,
        queue: &mut SendQueue,
        image: &Image,
        listener: &str,
    ) -> Result<(), ResponseError> {
        if self.summary.acks == 0 {
            return self.errors().next().map_or(Ok(()), Err);
        }
        let Ok(()) = queue.frame(|bytes| {
            self.write(
                &mut Writer { bytes, is_flexible: self.summary.is_flexible },
                image,
                listener,
            );
            Ok::<(), Infallible>(())
        });
        Ok(())
    }

    fn write(&self, out: &mut Writer<'_>, image: &Image, listener: &str) {
        let RequestSummary { header, topics, .. } = &self.summary;
        out.response_header(header.correlation_id);
        out.length(Some(topics.len()));
        let mut results = self.results.iter();
        for (topic, partitions) in topics {
            put_topic(out, topic);
            out.length(Some(*partitions));
            for PartitionResult { index, outcome, .. } in results.by_ref().take(*partitions) {
                out.bytes.put_i32(*index);
                write_outcome(out, header.version, outcome);
            }
            out.no_tags();
        }
        out.bytes.put_i32(self.throttle_time_ms);
        let leaders = self.results.iter().filter_map(|it| hint(header.version, &it.outcome));
        let mut ids = BTreeSet::new();
        ids.extend(leaders.map(|(id, _)| id));
        put_endpoints_tag(out, ids, image, listener);
    }
}

fn write_outcome(out: &mut Writer<'_>, version: i16, outcome: &Outcome) {
    let (accepted, refused) = (outcome.as_ref().ok(), outcome.as_ref().err());
    out.bytes.put_i16(refused.map_or(0, |refused| match refused.error {
        // Older clients do not know this code, and would not retry.
        ResponseError::KafkaStorageError if version < 4 => {
            ResponseError::NotLeaderOrFollower.code()
        }
        error => error.code(),
    }));
    out.bytes.put_i64(accepted.map_or(-1, |accepted| accepted.base_offset.0));
    out.bytes.put_i64(accepted.and_then(|accepted| accepted.log_append_time_ms).unwrap_or(-1));
    if version >= 5 {
        out.bytes.put_i64(accepted.map_or(-1, |accepted| accepted.log_start_offset.0));
    }
    if version >= 8 {
        let bad_records = refused.map_or(&[][..], |refused| &refused.bad_records);
        out.length(Some(bad_records.len()));
        for (index, message) in bad_records {
            out.bytes.put_i32(*index);
            out.string(Some(message.as_bytes()));
            out.no_tags();
        }
        out.string(refused.and_then(|refused| refused.message.as_ref()).map(String::as_bytes));
    }
    put_leader_tag(out, 0, hint(version, outcome));
}

fn hint(version: i16, outcome: &Outcome) -> Option<(BrokerId, LeaderEpoch)> {
    outcome.as_ref().err()?.leader.filter(|_| version >= 10)
}
