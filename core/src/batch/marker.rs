//! The control batch that ends a transaction in one partition.

use super::{
    Batch, BatchBuilder, Codec, HEADER_BYTES, ProducerStamp, Records, at, attribute, renew_crc,
};
use crate::ProducerId;

/// Of the batches that brokers write for a producer. No client may use it.
pub const NO_SEQUENCE: i32 = -1;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Marker {
    pub producer: ProducerId,
    pub epoch: i16,
    pub commits: bool,
    pub coordinator_epoch: i32,
}

impl Marker {
    pub fn to_batch(self, now_ms: i64) -> Vec<u8> {
        // Both start with their version, which is zero.
        let key = [0, 0, 0, self.commits.into()];
        let value = [&[0, 0][..], &self.coordinator_epoch.to_be_bytes()].concat();
        let mut builder = BatchBuilder::default();
        builder.push(now_ms, Some(&key), Some(&value), &[]);
        let stamp =
            ProducerStamp { id: self.producer, epoch: self.epoch, base_sequence: NO_SEQUENCE };
        let mut batch = builder.finish(Codec::None, Some(stamp));
        batch[at::ATTRIBUTES + 1] |= attribute::CONTROL;
        set_transactional(&mut batch);
        batch
    }
}

impl Batch<'_> {
    /// `None` also for a control batch that compaction has emptied.
    pub fn marker(&self) -> Option<Marker> {
        let stamp = self.producer().filter(|_| self.is_control())?;
        let record = Records::new(self, &self.0[HEADER_BYTES..]).next()?.ok()?;
        Some(Marker {
            producer: stamp.id,
            epoch: stamp.epoch,
            commits: *record.key?.get(3)? == 1,
            coordinator_epoch: i32::from_be_bytes(*record.value?.get(2..)?.first_chunk()?),
        })
    }
}

/// Makes a finished batch part of its producer's transaction, and renews its CRC.
pub fn set_transactional(batch: &mut [u8]) {
    batch[at::ATTRIBUTES + 1] |= attribute::TRANSACTIONAL;
    renew_crc(batch);
}
