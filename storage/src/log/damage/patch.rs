//! Overwrites a damaged range with the batches that it held, taken from other copies of the log.
//!
//! A batch is taken only if its CRC holds, its offsets and its leader epoch are those that this log
//! has there, and it fits the range's bytes. One leader writes each offset of its epoch once, so
//! that settles it, unless compaction has been at work. Then what is left of the damaged batch
//! must agree too: its header with the CRC, or else all that the CRC covers.
//!
//! The blocks are written in place, and each intact byte in them keeps its value. So whichever
//! sectors a crash lets through, it leaves no more damage than there was, and nothing to recover.

use std::{io, ops::Range};

use bytes::Bytes;
use ringmill_core::{
    Offset,
    batch::{Batch, CRC_FIELD},
    runtime::{Access, BLOCK_BYTES, DirectFile},
};

use super::{check_change, scan::Scan};
use crate::{
    FetchIsolation, Log, ReadError, ReadLimit, SpacePriority,
    directory::LOG,
    log::segments::Cursor,
    window::{align_down, align_up, read_range},
};

/// A longer range is written as it arrives.
const HELD_BYTES: usize = 4 << 20;

pub struct Patch<'a, 'log> {
    scan: &'a mut Scan<'log>,
    /// What is still to be found.
    wanted: Range<Cursor>,
    /// The bytes before `wanted` that are not written yet.
    held: Vec<u8>,
    /// Only an exact fit of the whole range shows that these are the batches that were here.
    needs_fit: bool,
    has_failed: bool,
}

impl<'a, 'log> Patch<'a, 'log> {
    pub fn new(scan: &'a mut Scan<'log>, wanted: Range<Cursor>) -> Patch<'a, 'log> {
        Patch { scan, wanted, held: Vec::new(), needs_fit: false, has_failed: false }
    }

    /// Writes as much of the range's start as the log's own cache and the copies have between them.
    pub async fn fill(
        mut self,
        copies: usize,
        read: &mut impl AsyncFnMut(usize, Offset) -> Bytes,
    ) -> Result<(), ReadError> {
        let (log, mut reached) = (self.scan.log, None);
        while reached.replace(self.wanted.start.byte) != Some(self.wanted.start.byte) {
            self.take_from(async |offset| read_cache(log, offset)).await?;
            for copy in 0..copies {
                self.take_from(async |offset| read(copy, offset).await).await?;
            }
        }
        if !self.has_failed && (self.is_complete() || !self.needs_fit) {
            self.write().await?;
        }
        Ok(())
    }

    fn is_complete(&self) -> bool {
        self.wanted.start.byte == self.wanted.end.byte
    }

    async fn take_from(
        &mut self,
        mut read: impl AsyncFnMut(Offset) -> Bytes,
    ) -> Result<(), ReadError> {
        let mut offset = self.wanted.start.offset;
        while !self.has_failed && !self.is_complete() && offset < self.wanted.end.offset {
            let bytes = read(offset).await;
            let batches = Vec::from_iter(Batch::all(&bytes).take_while(Batch::crc_matches));
            let Some(end) = batches.last().map(Batch::end_offset).filter(|&end| end > offset)
            else {
                break;
            };
            while let Some(batch) = self.choose(&batches).await? {
                self.held.extend_from_slice(batch.bytes());
                let byte = self.wanted.start.byte + batch.size() as u64;
                self.wanted.start = Cursor { offset: batch.end_offset(), byte };
                self.scan.log.shared.runtime.yield_if_needed().await;
            }
            if self.held.len() >= HELD_BYTES && !self.needs_fit {
                self.has_failed = !self.write().await?;
            }
            // A copy that is less compacted has batches that are gone here.
            if self.wanted.start.offset < end && !self.scan.span.has_gaps {
                break;
            }
            offset = end;
        }
        Ok(())
    }

    /// The batch that belongs at the start of what is wanted.
    async fn choose<'b>(&mut self, batches: &[Batch<'b>]) -> Result<Option<Batch<'b>>, ReadError> {
        let Range { start, end } = self.wanted;
        let later = &batches[batches.partition_point(|it| it.base_offset() < start.offset)..];
        let count = if self.scan.span.has_gaps { later.len() } else { 1 };
        let fitting = Vec::from_iter(later.iter().take(count).filter(|batch| self.fits(batch)));
        let Some(size) = fitting.iter().map(|batch| batch.size()).max() else { return Ok(None) };
        let own = self.scan.bytes(start.byte, size).await?;

        let agrees =
            |batch: &Batch<'_>, part: Range<usize>| own[part.clone()] == batch.bytes()[part];
        if let Some(&&batch) = fitting.iter().find(|batch| agrees(batch, 0..CRC_FIELD.end)) {
            return Ok(Some(batch));
        }
        let mut same = fitting.clone();
        same.retain(|batch| agrees(batch, CRC_FIELD.end..batch.size()));
        if same.len() > 1 {
            same.retain(|batch| agrees(batch, 0..size_of::<Offset>()));
        }
        if let [&batch] = same[..] {
            return Ok(Some(batch));
        }

        let batch = *fitting[0];
        let is_another = agrees(&batch, 0..CRC_FIELD.start) && own[CRC_FIELD] != [0; 4];
        let is_as_produced = i64::from(batch.record_count())
            == batch.end_offset().0 - batch.base_offset().0
            && batch.delete_horizon().is_none();
        if self.scan.span.has_gaps || is_another || !is_as_produced {
            return Ok(None);
        }
        // Even a segment without gaps may be a copy of a compacted one, with no aborted records.
        if self.scan.log.config().compaction.is_some() {
            if batch.is_transactional() || end.byte - start.byte > HELD_BYTES as u64 {
                return Ok(None);
            }
            self.needs_fit = true;
        }
        Ok(Some(batch))
    }

    fn fits(&self, batch: &Batch<'_>) -> bool {
        let (Range { start, end }, span) = (&self.wanted, self.scan.span);
        let (byte, offset) = (start.byte + batch.size() as u64, batch.end_offset());
        let ends_well = match byte == end.byte {
            true if span.has_gaps && byte < span.bytes => offset <= end.offset,
            true => offset == end.offset,
            false => byte < end.byte && offset < end.offset,
        };
        ends_well
            && span.admits(start.offset, &(batch.base_offset()..offset))
            && self.scan.log.epoch_at(batch.base_offset()) == Some(batch.leader_epoch())
    }

    /// Says whether it could.
    async fn write(&mut self) -> Result<bool, ReadError> {
        if self.held.is_empty() {
            return Ok(true);
        }
        let (log, path) = (self.scan.log, self.scan.path(LOG));
        // The writer may be waiting for room, which retention cannot make without the files.
        let _writer = log.flusher.lock().await;
        let _files = log.exclude_readers().await;
        self.scan.check_current()?;
        let disk = log.shared.runtime.disk();
        let mut opened = disk.open_direct(&path, Access::Write).await;
        if opened.as_ref().is_err_and(|error| error.kind() == io::ErrorKind::NotFound) {
            if !check_change(log, disk.write_end(&path, 0, Vec::new()).await)?
                || !check_change(log, disk.sync_dir(log.dir()).await)?
            {
                return Ok(false);
            }
            opened = disk.open_direct(&path, Access::Write).await;
        }
        let is_written = match opened {
            Ok(file) => self.write_to(&*file).await?,
            Err(error) => check_change(log, Err(error))?,
        };
        log.shared.files.close(log.id, &[self.scan.span.base_offset]).await;
        Ok(is_written)
    }

    async fn write_to(&mut self, file: &dyn DirectFile) -> Result<bool, ReadError> {
        let (log, end) = (self.scan.log, self.wanted.start.byte);
        let (start, length) = (end - self.held.len() as u64, file.length().await?);
        if start > length
            || end > length
                && log.shared.space.reserve(SpacePriority::Records, end - length).is_err()
        {
            return Ok(false);
        }
        // The newest segment may have grown since the scan.
        let data_end = log.span_of(self.scan.span.base_offset).bytes.min(length);
        let first = align_down(start);
        let mut blocks = read_range(file, first, start).await?.to_vec();
        blocks.extend_from_slice(&self.held);
        let stop = match read_range(file, end, align_up(end).min(data_end)).await {
            Ok(after) => {
                blocks.extend_from_slice(&after);
                align_up(end).min(length.max(end))
            }
            Err(error) if self.is_complete() => return Err(error.into()),
            // That block waits until all of its batches are here.
            Err(_) => align_down(end),
        };
        blocks.resize((stop - first) as usize, 0);

        let (whole, rest) = blocks.split_at((align_down(stop) - first) as usize);
        let writing = async {
            for (at, part) in
                (first..).step_by(Log::DISK_READ_BYTES).zip(whole.chunks(Log::DISK_READ_BYTES))
            {
                file.write_at(at, part.len(), &mut |buffer| buffer.copy_from_slice(part)).await?;
            }
            if !rest.is_empty() {
                self.write_last_block(file, align_down(stop), rest).await?;
            }
            file.sync().await
        };
        let is_written = check_change(log, writing.await)?;
        if is_written {
            self.held.drain(..(stop.clamp(start, end) - start) as usize);
        }
        Ok(is_written)
    }

    /// A closed segment must end with its last batch, and a direct write would pad it.
    async fn write_last_block(
        &self,
        file: &dyn DirectFile,
        at: u64,
        bytes: &[u8],
    ) -> io::Result<()> {
        if file.read_at(at, BLOCK_BYTES).await.is_ok() {
            let disk = self.scan.log.shared.runtime.disk();
            return disk.write_end(&self.scan.path(LOG), at, bytes.to_vec()).await;
        }
        // The page cache would read the block first. Recovery skips padding that a crash leaves
        // here, as long as it has the checkpoint.
        let mut fill = |buffer: &mut [u8]| {
            buffer.fill(0);
            buffer[..bytes.len()].copy_from_slice(bytes);
        };
        file.write_at(at, BLOCK_BYTES, &mut fill).await?;
        file.truncate(at + bytes.len() as u64).await
    }
}

fn read_cache(log: &Log, offset: Offset) -> Bytes {
    let limit = ReadLimit { max_bytes: Log::DISK_READ_BYTES, at_least_one: true };
    let cached = log.read_cached(offset, limit, FetchIsolation::LogEnd).ok().flatten();
    cached.unwrap_or_default().slices.concat().into()
}
