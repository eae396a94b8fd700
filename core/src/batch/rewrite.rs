//! Makes a new batch out of a stored one. It keeps its offsets, its epoch and its producer.

use super::{
    Batch, Codec, CompressionLevels, HEADER_BYTES, InflateError, Inflater, NO_TIMESTAMP, Record,
    TimestampType, at, attribute,
    builder::{put_varint, varint_size},
    put, renew_crc,
};
use crate::{LeaderEpoch, Offset};

impl Batch<'_> {
    /// The same records under another codec.
    pub fn recompress(
        &self,
        codec: Codec,
        levels: CompressionLevels,
        inflater: &mut Inflater,
    ) -> Result<Vec<u8>, InflateError> {
        let stored_as = self.codec().ok_or(InflateError::UnknownCodec)?;
        let records = inflater.inflate(stored_as, &self.0[HEADER_BYTES..])?;
        Ok(seal(self.0[..HEADER_BYTES].to_vec(), records, codec, levels))
    }

    /// With only `kept` of its records, which may be none.
    ///
    /// `delete_horizon` is when its tombstones may go. It takes the base timestamp's place (KIP-534).
    pub fn retaining<'r>(
        &self,
        kept: impl Iterator<Item = Record<'r>>,
        delete_horizon: Option<i64>,
        levels: CompressionLevels,
    ) -> Vec<u8> {
        let (mut records, mut count, mut largest) = (Vec::new(), 0i32, NO_TIMESTAMP);
        let mut base_timestamp = delete_horizon;
        for record in kept {
            let base = *base_timestamp.get_or_insert(record.timestamp);
            let delta = record.timestamp.wrapping_sub(base);
            put_varint(
                &mut records,
                (1 + varint_size(delta) + record.after_timestamp.len()) as i64,
            );
            records.push(0);
            put_varint(&mut records, delta);
            records.extend_from_slice(record.after_timestamp);
            (count, largest) = (count + 1, largest.max(record.timestamp));
        }

        let mut header = self.0[..HEADER_BYTES].to_vec();
        header[at::ATTRIBUTES + 1] &= !attribute::DELETE_HORIZON;
        header[at::ATTRIBUTES + 1] |= delete_horizon.map_or(0, |_| attribute::DELETE_HORIZON);
        put(&mut header, at::BASE_TIMESTAMP, base_timestamp.unwrap_or(NO_TIMESTAMP).to_be_bytes());
        put(&mut header, at::RECORD_COUNT, count.to_be_bytes());
        if count > 0 && self.timestamp_type() == TimestampType::CreateTime {
            put(&mut header, at::MAX_TIMESTAMP, largest.to_be_bytes());
        }
        let codec = self.codec().filter(|_| count > 0).unwrap_or(Codec::None);
        seal(header, &records, codec, levels)
    }
}

/// A batch without records that stands for `count` offsets.
pub fn filler(base_offset: Offset, count: i32, epoch: LeaderEpoch) -> Vec<u8> {
    let mut batch = super::BatchBuilder::default().finish(Codec::None, None);
    super::stamp(&mut batch, base_offset, epoch);
    put(&mut batch, at::LAST_OFFSET_DELTA, (count - 1).to_be_bytes());
    put(&mut batch, at::BASE_TIMESTAMP, NO_TIMESTAMP.to_be_bytes());
    put(&mut batch, at::MAX_TIMESTAMP, NO_TIMESTAMP.to_be_bytes());
    renew_crc(&mut batch);
    batch
}

fn seal(mut batch: Vec<u8>, records: &[u8], codec: Codec, levels: CompressionLevels) -> Vec<u8> {
    codec.compress(records, levels, &mut batch).expect("memory takes any write");
    let length = i32::try_from(batch.len() - at::LEADER_EPOCH).expect("a batch is under 2 GiB");
    put(&mut batch, at::LENGTH, length.to_be_bytes());
    batch[at::ATTRIBUTES + 1] = batch[at::ATTRIBUTES + 1] & !attribute::CODEC | codec as u8;
    renew_crc(&mut batch);
    batch
}
