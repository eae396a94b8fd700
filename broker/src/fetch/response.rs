//! Encodes a Fetch reply around its records, which go in by reference.

use bytes::{BufMut, Bytes, BytesMut};
use kafka_protocol::ResponseError;

use super::read::Outcome;
use crate::{
    api::{Header, Reply},
    shard::TopicKey,
    wire::Writer,
};

const FIRST_FLEXIBLE_VERSION: i16 = 12;
const DIVERGING_EPOCH_TAG: usize = 0;

pub struct Response<'a> {
    pub header: Header,
    pub is_read_committed: bool,
    /// The session's id, or why the request is refused as a whole.
    pub session: Result<i32, ResponseError>,
    pub partitions: Vec<(&'a TopicKey, i32, Outcome)>,
}

impl Response<'_> {
    pub fn encode(mut self) -> Reply {
        let mut partitions = std::mem::take(&mut self.partitions);
        let (mut head, mut records) =
            (BytesMut::with_capacity(64 * (1 + partitions.len())), vec![]);
        let is_flexible = self.header.version >= FIRST_FLEXIBLE_VERSION;
        let out = &mut Writer { bytes: &mut head, is_flexible };
        out.response_header(self.header.correlation_id);
        let throttle_time_ms = 0;
        out.bytes.put_i32(throttle_time_ms);
        if self.header.version >= 7 {
            out.bytes.put_i16(self.session.err().map_or(0, |error| error.code()));
            out.bytes.put_i32(self.session.unwrap_or(0));
        }
        // Like Kafka, this keeps the partitions' order, and names a topic again if need be.
        out.length(Some(partitions.chunk_by(|a, b| a.0 == b.0).count()));
        for run in partitions.chunk_by_mut(|a, b| a.0 == b.0) {
            out.topic(run[0].0);
            out.length(Some(run.len()));
            for (_, index, outcome) in run {
                out.bytes.put_i32(*index);
                self.write_outcome(out, outcome, &mut records);
            }
            out.no_tags();
        }
        out.no_tags();
        Reply { head, records }
    }

    fn write_outcome(
        &self,
        out: &mut Writer<'_>,
        outcome: &mut Outcome,
        records: &mut Vec<(usize, Bytes)>,
    ) {
        let version = self.header.version;
        out.bytes.put_i16(match outcome {
            Ok(_) => 0,
            // Older clients do not know this code, and would not retry.
            Err(ResponseError::KafkaStorageError) if version < 6 => {
                ResponseError::NotLeaderOrFollower.code()
            }
            Err(error) => error.code(),
        });
        let found = outcome.as_ref().ok();
        let high_watermark = found.map_or(-1, |found| found.high_watermark.0);
        out.bytes.put_i64(high_watermark);
        // Without transactions it is also the last stable offset, and nothing is ever aborted.
        out.bytes.put_i64(high_watermark);
        if version >= 5 {
            out.bytes.put_i64(found.map_or(-1, |found| found.log_start.0));
        }
        out.length((self.is_read_committed && found.is_some()).then_some(0));
        if version >= 11 {
            let preferred_read_replica = -1;
            out.bytes.put_i32(preferred_read_replica);
        }
        out.length(Some(found.map_or(0, |found| found.records.bytes)));
        let records_at = out.bytes.len();
        match found.and_then(|found| found.divergence) {
            Some((epoch, end_offset)) => {
                let (tag_count, field_bytes) = (1, 4 + 8 + 1);
                [tag_count, DIVERGING_EPOCH_TAG, field_bytes]
                    .into_iter()
                    .for_each(|n| out.varint(n));
                out.bytes.put_i32(epoch.0);
                out.bytes.put_i64(end_offset.0);
                out.no_tags();
            }
            None => out.no_tags(),
        }
        if let Ok(found) = outcome {
            records.extend(found.records.slices.drain(..).map(|slice| (records_at, slice)));
        }
    }
}
