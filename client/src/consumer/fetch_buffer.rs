//! What is fetched but not yet given to the application. No I/O.

use std::collections::{BTreeSet, VecDeque};

use bytes::Bytes;
use kafka_protocol::messages::fetch_response::AbortedTransaction;
use ringmill_core::batch::{Batch, Bookmark};

use crate::offsets::Key;

/// Where reading goes on, and the leader epoch of what was read last.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct FetchPosition {
    pub offset: i64,
    pub epoch: i32,
}

/// Whole batches of one partition.
pub struct Fetched {
    pub key: Key,
    pub batches: Bytes,
    pub start: FetchPosition,
    /// Where in the first batch `start` is, if an earlier poll stopped there.
    pub bookmark: Option<Bookmark>,
}

/// The aborted transactions among the batches of one response.
#[derive(Default)]
struct Aborts {
    /// First offset and producer, the earliest last.
    ahead: Vec<(i64, i64)>,
    producers: BTreeSet<i64>,
}

impl Aborts {
    /// Must see each batch once, in order.
    fn hides(&mut self, batch: &Batch<'_>) -> bool {
        while let Some((_, producer)) =
            self.ahead.pop_if(|(first, _)| *first < batch.end_offset().0)
        {
            self.producers.insert(producer);
        }
        let Some(producer) = batch.producer().filter(|_| batch.is_transactional()) else {
            return false;
        };
        if batch.marker().is_some_and(|marker| !marker.commits) {
            self.producers.remove(&producer.id.0);
        }
        self.producers.contains(&producer.id.0)
    }
}

#[derive(Default)]
pub struct FetchBuffer(VecDeque<(Fetched, Aborts)>);

impl FetchBuffer {
    pub fn push(&mut self, fetched: Fetched, aborted: &[AbortedTransaction]) {
        let mut ahead =
            Vec::from_iter(aborted.iter().map(|it| (it.first_offset, it.producer_id.0)));
        ahead.sort_unstable_by(|left, right| right.cmp(left));
        self.0.push_back((fetched, Aborts { ahead, ..Aborts::default() }));
    }

    /// Returns the rest of the batch that was last taken.
    pub fn put_back(&mut self, fetched: Fetched) {
        self.0.push_front((fetched, Aborts::default()));
    }

    /// Takes the next batch that holds records for the application.
    pub fn next_batch(&mut self) -> Option<Fetched> {
        loop {
            let (fetched, aborts) = self.0.front_mut()?;
            let batch = Batch::first(&fetched.batches).expect("only whole batches are kept");
            let (size, start) = (batch.size(), fetched.start);
            let end = FetchPosition { offset: batch.end_offset().0, epoch: batch.leader_epoch().0 };
            // Compaction leaves empty batches.
            let is_wanted = !aborts.hides(&batch)
                && !batch.is_control()
                && batch.record_count() != 0
                && end.offset > start.offset;
            let (key, batches) = (fetched.key.clone(), fetched.batches.split_to(size));
            let bookmark = fetched.bookmark.take();
            if end.offset > start.offset {
                fetched.start = end;
            }
            if fetched.batches.is_empty() {
                self.0.pop_front();
            }
            if is_wanted {
                return Some(Fetched { key, batches, start, bookmark });
            }
        }
    }

    /// In the order of reading. A partition may come more than once.
    pub fn starts(&self) -> impl DoubleEndedIterator<Item = (&Key, FetchPosition)> {
        self.0.iter().map(|(fetched, _)| (&fetched.key, fetched.start))
    }

    pub fn forget(&mut self, is_forgotten: impl Fn(&Key) -> bool) {
        self.0.retain(|(fetched, _)| !is_forgotten(&fetched.key));
    }
}
