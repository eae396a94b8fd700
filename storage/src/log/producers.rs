//! What a partition remembers of each idempotent producer: its epoch and its last five batches.

use ringmill_core::{
    Offset, ProducerId,
    batch::{Batch, advance_sequence},
};
use rustc_hash::FxHashMap;

use super::{AppendError, Appended};

/// As many as a producer may have in flight.
const WINDOW: usize = 5;

#[derive(Clone, Copy, Debug, Default, rkyv::Archive, rkyv::Serialize, rkyv::Deserialize)]
struct RecentBatch {
    base_offset: Offset,
    timestamp: i64,
    base_sequence: i32,
    /// As it was produced. Zero in an unused slot.
    record_count: i32,
}

/// Part of the checkpoint's format.
#[derive(Clone, Debug, Default, rkyv::Archive, rkyv::Serialize, rkyv::Deserialize)]
pub struct Producer {
    /// Newest first.
    recent: [RecentBatch; WINDOW],
    /// By our clock. Kafka goes by the records' own, and so forgets a producer of old records.
    last_append_ms: i64,
    epoch: i16,
}

#[derive(Default)]
pub struct Producers(FxHashMap<ProducerId, Producer>);

impl Producers {
    /// Gives the original's place if `batch` is a duplicate.
    pub fn check(&self, batch: &Batch<'_>) -> Result<Option<Appended>, AppendError> {
        let Some(stamp) = batch.producer() else { return Ok(None) };
        let Some(known) = self.0.get(&stamp.id) else { return Ok(None) };
        if stamp.epoch < known.epoch {
            return Err(AppendError::StaleProducerEpoch { current: known.epoch });
        }
        let mut expected = 0;
        if stamp.epoch == known.epoch {
            let is_same = |recent: &&RecentBatch| {
                (recent.base_sequence, recent.record_count)
                    == (stamp.base_sequence, batch.record_count())
            };
            if let Some(original) = known.recent.iter().find(is_same) {
                let RecentBatch { base_offset, timestamp, record_count, .. } = *original;
                let end_offset = base_offset + record_count.into();
                return Ok(Some(Appended { base_offset, end_offset, timestamp }));
            }
            expected =
                advance_sequence(known.recent[0].base_sequence, known.recent[0].record_count);
        }
        if stamp.base_sequence != expected {
            return Err(AppendError::OutOfOrder { expected, received: stamp.base_sequence });
        }
        Ok(None)
    }

    pub fn knows(&self, id: ProducerId) -> bool {
        self.0.contains_key(&id)
    }

    pub fn replay(&mut self, batch: &Batch<'_>, now_ms: i64) {
        let Some(stamp) = batch.producer() else { return };
        let producer = self.0.entry(stamp.id).or_default();
        if stamp.epoch != producer.epoch {
            *producer = Producer { epoch: stamp.epoch, ..Producer::default() };
        }
        producer.last_append_ms = now_ms;
        producer.recent.copy_within(..WINDOW - 1, 1);
        producer.recent[0] = RecentBatch {
            base_offset: batch.base_offset(),
            timestamp: batch.max_timestamp(),
            base_sequence: stamp.base_sequence,
            record_count: batch.last_offset_delta().saturating_add(1),
        };
    }

    /// Whether a replica that is copied later needs `batch` to know its producer's sequence.
    pub fn is_last_of_producer(&self, batch: &Batch<'_>) -> bool {
        let known = batch.producer().and_then(|stamp| self.0.get(&stamp.id));
        known.is_some_and(|producer| producer.recent[0].base_offset == batch.base_offset())
    }

    pub fn forget_silent_since(&mut self, cutoff_ms: i64) {
        self.0.retain(|_, producer| producer.last_append_ms > cutoff_ms);
        self.0.shrink_to(2 * self.0.len());
    }

    pub fn snapshot(&self) -> Vec<(ProducerId, Producer)> {
        self.0.iter().map(|(id, producer)| (*id, producer.clone())).collect()
    }

    pub fn restore(snapshot: Vec<(ProducerId, Producer)>) -> Producers {
        Producers(snapshot.into_iter().collect())
    }
}
