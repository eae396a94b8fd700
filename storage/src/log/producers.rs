//! What a partition remembers of each idempotent producer: its epoch, its last five batches and
//! its open transaction.

use ringmill_core::{
    Offset, ProducerId,
    batch::{Batch, Marker, NO_SEQUENCE, ProducerStamp, advance_sequence},
    planted::Bug,
    runtime::prefetch,
};
use rustc_hash::FxHashMap;

use super::Appended;
use crate::AppendError;

/// As many as a producer may have in flight.
const WINDOW: usize = 5;

#[derive(Clone, Copy, Debug, Default)]
pub struct RecentBatch {
    pub(super) base_offset: Offset,
    pub(super) timestamp: i64,
    pub(super) base_sequence: i32,
    /// As it was produced. Zero in an unused entry.
    pub(super) record_count: i32,
}

#[derive(Clone, Debug, Default)]
pub struct Producer {
    /// Newest first.
    pub(super) recent: [RecentBatch; WINDOW],
    /// By our clock. Kafka goes by the records' own, and so forgets a producer of old records.
    pub(super) last_append_ms: i64,
    /// The first offset of its open transaction.
    pub(super) open_since: Option<Offset>,
    /// The end of its last marker, unless that ended a transaction of an earlier epoch.
    pub(super) marker_end: Offset,
    pub(super) coordinator_epoch: Option<i32>,
    pub(super) epoch: i16,
}

/// What an administrator is shown.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ProducerView {
    pub epoch: i16,
    pub last_sequence: Option<i32>,
    pub last_append_ms: i64,
    pub coordinator_epoch: Option<i32>,
    pub open_since: Option<Offset>,
}

impl Producer {
    fn check_epoch(&self, epoch: i16) -> Result<(), AppendError> {
        (epoch >= self.epoch)
            .then_some(())
            .ok_or(AppendError::StaleProducerEpoch { current: self.epoch })
    }

    /// What it is known to have been at `offset`, unless all that is known is later.
    pub(super) fn before(mut self, offset: Offset) -> Option<Producer> {
        let later = self.recent.iter().filter(|it| it.base_offset >= offset && it.record_count > 0);
        let count = later.count();
        self.recent[..count].fill(RecentBatch::default());
        self.recent.rotate_left(count);
        self.open_since = self.open_since.filter(|&it| it < offset);
        let has_marker = (Offset(1)..=offset).contains(&self.marker_end);
        self.marker_end = self.marker_end.min(offset);
        (self.last_batch().is_some() || self.open_since.is_some() || has_marker).then_some(self)
    }

    fn last_batch(&self) -> Option<&RecentBatch> {
        self.recent.first().filter(|batch| batch.record_count > 0)
    }
}

/// Boxed, since the smallest table has room for four, and most partitions have one.
#[derive(Default)]
pub struct Producers(FxHashMap<ProducerId, Box<Producer>>);

impl Producers {
    /// Gives the original's offsets if `batch` is a duplicate.
    pub fn check(&self, batch: &Batch<'_>) -> Result<Option<Appended>, AppendError> {
        let Some(stamp) = batch.producer() else { return Ok(None) };
        let Some(known) = self.0.get(&stamp.id) else { return Ok(None) };
        known.check_epoch(stamp.epoch)?;
        if known.open_since.is_some() && !batch.is_transactional() {
            return Err(AppendError::InTransaction);
        }
        if stamp.base_sequence == NO_SEQUENCE {
            return Ok(None);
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

    /// See [`crate::Log::check_transactional`].
    pub fn check_transactional(
        &self,
        stamp: ProducerStamp,
        verified_at: Option<Offset>,
    ) -> Result<(), AppendError> {
        let known = self.0.get(&stamp.id);
        known.map_or(Ok(()), |known| known.check_epoch(stamp.epoch))?;
        let is_open = known.is_some_and(|it| it.epoch == stamp.epoch && it.open_since.is_some());
        let is_verified = verified_at.is_some_and(|at| known.is_none_or(|it| it.marker_end <= at));
        (is_open || is_verified).then_some(()).ok_or(AppendError::NotInTransaction)
    }

    /// See [`crate::Log::check_marker`].
    pub fn check_marker(&self, marker: Marker, raises_epoch: bool) -> Result<(), AppendError> {
        let Some(known) = self.0.get(&marker.producer) else { return Ok(()) };
        known.check_epoch(marker.epoch)?;
        if raises_epoch && marker.epoch == known.epoch && known.open_since.is_some() {
            return Err(AppendError::StaleProducerEpoch { current: known.epoch });
        }
        match known.coordinator_epoch {
            Some(current) if current > marker.coordinator_epoch => {
                Err(AppendError::StaleCoordinatorEpoch { current })
            }
            _ => Ok(()),
        }
    }

    pub fn count(&self) -> usize {
        self.0.len()
    }

    pub fn knows(&self, id: ProducerId) -> bool {
        self.0.contains_key(&id)
    }

    pub fn prefetch(&self, id: ProducerId) {
        self.0.get(&id).map(Box::as_ref).inspect(|it| prefetch(*it));
    }

    /// The caller opens or ends the producer's transaction.
    pub fn replay(
        &mut self,
        stamp: ProducerStamp,
        batch: &Batch<'_>,
        now_ms: i64,
    ) -> &mut Producer {
        let producer = self.0.entry(stamp.id).or_default();
        if batch.is_control() && (stamp.epoch == producer.epoch || producer.open_since.is_none()) {
            producer.marker_end = batch.end_offset();
        }
        if stamp.epoch != producer.epoch {
            (producer.epoch, producer.recent) = (stamp.epoch, Default::default());
        }
        producer.last_append_ms = now_ms;
        if let Some(marker) = batch.marker() {
            producer.coordinator_epoch = Some(marker.coordinator_epoch);
        } else if stamp.base_sequence != NO_SEQUENCE {
            producer.recent.copy_within(..WINDOW - 1, 1);
            producer.recent[0] = RecentBatch {
                base_offset: batch.base_offset(),
                timestamp: batch.max_timestamp(),
                base_sequence: stamp.base_sequence,
                record_count: batch.last_offset_delta().saturating_add(1),
            };
        }
        producer
    }

    /// Whether a replica that is copied later needs `batch` to know its producer's sequence.
    pub fn is_last_of_producer(&self, batch: &Batch<'_>) -> bool {
        let known = batch.producer().and_then(|stamp| self.0.get(&stamp.id));
        known.is_some_and(|producer| match producer.last_batch() {
            Some(last) => last.base_offset == batch.base_offset(),
            // Then only a marker tells of its epoch.
            None => {
                batch.is_control()
                    && producer.marker_end <= batch.end_offset()
                    && batch.producer().is_some_and(|it| it.epoch == producer.epoch)
            }
        })
    }

    pub fn expire(&mut self, cutoff_ms: i64) {
        self.0.retain(|_, producer| {
            producer.last_append_ms > cutoff_ms || producer.open_since.is_some()
        });
        self.0.shrink_to(2 * self.0.len());
    }

    /// One with an open transaction stays in any case.
    pub fn retain(&mut self, stays: impl Fn(ProducerId) -> bool) {
        self.0.retain(|&id, producer| producer.open_since.is_some() || stays(id));
    }

    pub fn remove(&mut self, id: ProducerId) {
        self.0.remove(&id);
    }

    /// Removes those whose open transaction lies wholly before `offset`, and gives where each began.
    pub fn remove_open_before(&mut self, offset: Offset) -> Vec<Offset> {
        let removed = self.0.extract_if(|_, producer| {
            let last_end = producer.last_batch().map(|it| it.base_offset + it.record_count.into());
            producer.open_since.is_some() && last_end.is_some_and(|end| end <= offset)
        });
        removed.filter_map(|(_, producer)| producer.open_since).collect()
    }

    pub fn views(&self) -> Vec<(ProducerId, ProducerView)> {
        let view = |producer: &Producer| ProducerView {
            epoch: producer.epoch,
            last_sequence: producer
                .last_batch()
                .map(|it| advance_sequence(it.base_sequence, it.record_count - 1)),
            last_append_ms: producer.last_append_ms,
            coordinator_epoch: producer.coordinator_epoch,
            open_since: producer.open_since,
        };
        self.0.iter().map(|(id, producer)| (*id, view(producer))).collect()
    }

    pub fn snapshot(&self) -> Vec<(ProducerId, Producer)> {
        self.0.iter().map(|(id, producer)| (*id, Producer::clone(producer))).collect()
    }

    pub fn restore(snapshot: Vec<(ProducerId, Producer)>) -> Producers {
        let kept = snapshot.into_iter().filter(|_| !Bug::LostProducerState.is_planted());
        Producers(kept.map(|(id, producer)| (id, Box::new(producer))).collect())
    }
}
