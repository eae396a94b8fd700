//! Encodes Produce requests. `kafka-protocol` would copy every batch.

use bytes::{BufMut, Bytes, BytesMut};
use kafka_protocol::{messages::ProduceRequest, protocol::StrBytes};
use ringmill_net::client::{ClientConnection, ConnectionError};

use super::accumulator::{Accumulator, PartitionHandle};

const FIRST_FLEXIBLE_VERSION: i16 = 9;
/// A smaller batch is cheaper to copy than to send as a slice of its own.
const BY_REFERENCE_BYTES: usize = 1024;

pub struct Encoder {
    pub transactional_id: Option<StrBytes>,
    pub version: i16,
    pub acks: i16,
    pub timeout_ms: i32,
}

impl Encoder {
    /// The batches of one topic must be next to each other.
    pub fn queue(
        &self,
        connection: &mut ClientConnection,
        accumulator: &Accumulator,
        batches: &[(PartitionHandle, Bytes)],
    ) -> Result<(), ConnectionError> {
        let room = 256 + 16 * batches.len();
        let mut frame = connection.start_request::<ProduceRequest>(self.version, room)?;
        let inserts = self.encode(&mut frame, accumulator, batches);
        connection.queue(frame, inserts, self.acks != 0);
        Ok(())
    }

    /// Gives the batches that are left out of `out`, each with its position.
    pub fn encode(
        &self,
        out: &mut BytesMut,
        accumulator: &Accumulator,
        batches: &[(PartitionHandle, Bytes)],
    ) -> Vec<(usize, Bytes)> {
        let topic_of =
            |&(handle, _): &(PartitionHandle, Bytes)| &accumulator.partition(handle).topic;
        let topics = batches.chunk_by(|left, right| topic_of(left) == topic_of(right));
        let mut inserts = Vec::new();
        let id = self.transactional_id.as_deref().map(str::as_bytes);
        self.put_length(out, id.map_or(-1, |id| id.len() as i64), size_of::<i16>());
        out.put_slice(id.unwrap_or_default());
        out.put_i16(self.acks);
        out.put_i32(self.timeout_ms);
        self.put_length(out, topics.clone().count() as i64, size_of::<i32>());
        for batches in topics {
            let name = topic_of(&batches[0]);
            self.put_length(out, name.len() as i64, size_of::<i16>());
            out.put_slice(name.as_bytes());
            self.put_length(out, batches.len() as i64, size_of::<i32>());
            for (handle, batch) in batches {
                out.put_i32(accumulator.partition(*handle).index);
                self.put_length(out, batch.len() as i64, size_of::<i32>());
                if batch.len() < BY_REFERENCE_BYTES {
                    out.put_slice(batch);
                } else {
                    inserts.push((out.len(), batch.clone()));
                }
                self.put_no_tags(out);
            }
            self.put_no_tags(out);
        }
        self.put_no_tags(out);
        inserts
    }

    fn put_length(&self, out: &mut BytesMut, length: i64, fixed_bytes: usize) {
        if self.version < FIRST_FLEXIBLE_VERSION {
            return out.put_int(length, fixed_bytes);
        }
        let mut bits = length + 1;
        while bits >= 0x80 {
            out.put_u8(bits as u8 | 0x80);
            bits >>= 7;
        }
        out.put_u8(bits as u8);
    }

    fn put_no_tags(&self, out: &mut BytesMut) {
        if self.version >= FIRST_FLEXIBLE_VERSION {
            out.put_u8(0);
        }
    }
}
