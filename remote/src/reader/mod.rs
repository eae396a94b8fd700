//! Answers one shard's reads of what only the bucket has. A call never waits: it answers from the
//! cache, or starts the loads that it lacks.

mod cache;
mod loads;

use std::{
    ops::Range,
    rc::Rc,
    task::{Poll, ready},
};

use bytes::Bytes;
use ringmill_core::{
    Offset, PartitionId,
    batch::{Batch, NO_TIMESTAMP},
    planted::Bug,
};
use ringmill_storage::{AbortedTxn, FetchIsolation, Fetched, Log, ReadError, ReadLimit, RemoteLog};

use self::loads::{Answer, Loads};
use crate::{Bucket, RemoteError, format::Manifest};

/// In blocks. The window doubles up to this while a reader keeps coming for them.
const MAX_WINDOW: usize = 24;
/// A smaller read is a lookup, and nothing is read ahead for it.
const MIN_SEQUENTIAL_BYTES: usize = 16 << 10;

pub struct Reader(Rc<Loads>);

impl Reader {
    pub fn new(bucket: Rc<Bucket>, cache_bytes: usize) -> Reader {
        Reader(Loads::new(bucket, cache_bytes))
    }

    pub fn cached_bytes(&self) -> usize {
        self.0.cached_bytes()
    }

    /// Spares a leader the load of what it has committed itself.
    pub fn note_manifest(&self, id: PartitionId, manifest: Manifest) {
        self.0.set_manifest(id, manifest);
    }

    /// For a replica that has left this shard.
    pub fn forget(&self, id: PartitionId) {
        self.0.forget(id);
    }

    /// Asks for the `window` blocks from `offset` on, and for the indexes that they need.
    fn read_ahead(&self, log: &Rc<Log>, manifest: &Manifest, offset: Offset, window: usize) {
        let (mut left, end) = (window, log.local_start());
        // One segment more, so that its index is there when the window reaches it.
        for segment in manifest.segments_from(offset).take_while(|it| it.base < end) {
            let index = self.0.prefetch_index(log, segment, window);
            if left == 0 {
                return;
            }
            let Some(index) = index else {
                left = left.saturating_sub(self.0.blocks_in(segment));
                continue;
            };
            for number in (index.block_of(offset)..index.blocks.len()).take(left) {
                if !self.0.prefetch_block(log, segment, (&index, number), window) {
                    return;
                }
                left -= 1;
            }
        }
    }

    /// A transaction is listed where its marker is, which may be many segments on.
    fn aborted_within(
        &self,
        log: &Rc<Log>,
        manifest: &Manifest,
        offsets: Range<Offset>,
    ) -> Answer<Vec<AbortedTxn>> {
        let mut aborted = Vec::new();
        for segment in manifest.segments_from(offsets.start) {
            if segment.has_aborts {
                let index = ready!(self.0.index(log, segment))?;
                aborted.extend(index.aborted_within(offsets.clone()));
            }
            if segment.settled_end >= offsets.end || Bug::MissedLaterAborts.is_planted() {
                break;
            }
        }
        Poll::Ready(Ok(aborted))
    }
}

impl RemoteLog for Reader {
    fn read(
        &self,
        log: &Rc<Log>,
        offset: Offset,
        limit: ReadLimit,
        isolation: FetchIsolation,
    ) -> Answer<Fetched> {
        let manifest = ready!(self.0.manifest(log, offset))?;
        // The log has yet to hear of a deletion, or the bucket has lost something.
        if offset < manifest.start {
            return Poll::Ready(Err(remote_error(&RemoteError::Gap(offset..manifest.start))));
        }
        let end = log.local_start().min(manifest.settled_end());
        let (mut fetched, mut next) = (Fetched { has_more: true, ..Fetched::default() }, offset);
        while next < end {
            let segment = manifest.segment_of(next).expect("it has no gaps");
            let block = match self.0.block(log, segment, next, fetched.bytes == 0) {
                Poll::Ready(Ok(block)) => block,
                _ if fetched.bytes > 0 => break,
                other => return other.map_ok(|_| fetched),
            };
            if let Some(window) = block.window.filter(|_| limit.max_bytes >= MIN_SEQUENTIAL_BYTES) {
                self.read_ahead(log, &manifest, block.end, (2 * window).clamp(1, MAX_WINDOW));
            }
            next = take(&mut fetched, &block.bytes, next..end, limit);
            if next < block.end {
                break;
            }
        }
        if isolation == FetchIsolation::TxnCommitted && fetched.bytes > 0 {
            fetched.aborted = ready!(self.aborted_within(log, &manifest, offset..next))?;
        }
        Poll::Ready(Ok(fetched))
    }

    fn find_timestamp(
        &self,
        log: &Rc<Log>,
        offsets: Range<Offset>,
        timestamp: i64,
    ) -> Answer<Option<Range<Offset>>> {
        let manifest = ready!(self.0.manifest(log, offsets.end + -1))?;
        let segments = manifest.segments_from(offsets.start).take_while(|it| it.base < offsets.end);
        for segment in segments.filter(|it| it.max_timestamp >= timestamp) {
            let index = ready!(self.0.index(log, segment))?;
            let mut base = segment.base.max(offsets.start);
            for block in &index.blocks[index.block_of(base)..] {
                if block.max_timestamp >= timestamp && base < offsets.end {
                    return Poll::Ready(Ok(Some(base..block.end.min(offsets.end))));
                }
                base = block.end;
            }
        }
        Poll::Ready(Ok(None))
    }

    fn max_timestamps(&self, log: &Rc<Log>) -> Answer<(i64, Offset, i64)> {
        let (start, end) = (log.start_offset(), log.local_start());
        let manifest = ready!(self.0.manifest(log, end + -1))?;
        let mut segments = manifest.segments_from(start).take_while(|it| it.base < end);
        let first = segments.next().map_or((NO_TIMESTAMP, start), |it| (it.max_timestamp, it.end));
        let of_later = segments.map(|it| it.max_timestamp).max().unwrap_or(NO_TIMESTAMP);
        Poll::Ready(Ok((first.0, first.1, of_later)))
    }

    fn is_awaited(&self, log: &Log) -> bool {
        self.0.is_awaited(log.id())
    }
}

fn remote_error(error: &RemoteError) -> ReadError {
    ReadError::Remote(error.to_string())
}

/// Adds the batches of `block` that overlap `offsets` and fit, and gives the offset after them.
fn take(fetched: &mut Fetched, block: &Bytes, offsets: Range<Offset>, limit: ReadLimit) -> Offset {
    let (mut taken, mut next) = (0..0, offsets.start);
    for batch in Batch::all(block) {
        let (size, before) = (batch.size(), fetched.bytes + taken.len());
        let fits = before + size <= limit.max_bytes || before == 0 && limit.at_least_one;
        if batch.end_offset() <= offsets.start {
            taken = taken.end + size..taken.end + size;
        } else if fits && next < offsets.end {
            (taken.end, next) = (taken.end + size, batch.end_offset());
        } else {
            break;
        }
    }
    fetched.bytes += taken.len();
    fetched.slices.extend((!taken.is_empty()).then(|| block.slice(taken)));
    next
}
