//! Writes one segment, and puts it in the place of those that it was made from.

use std::{io, path::PathBuf, rc::Rc};

use ringmill_core::{
    Offset,
    batch::Batch,
    runtime::{Access, DirectFile},
};

use super::{compaction::CompactionError, deletion};
use crate::{
    Log, OffsetPosition, SpacePriority,
    directory::{LOG, OFFSET_INDEX, SEGMENT_FILES, TIME_INDEX},
    log::{
        head::{self, Head},
        state::Segment,
    },
    window::{align_down, align_up},
};

pub struct Rewritten<'a> {
    log: &'a Log,
    sources: Vec<Segment>,
    segment: Segment,
    generation: u64,
    file: Rc<dyn DirectFile>,
    /// The end of the segment, from a block's start on.
    unwritten: Vec<u8>,
    write_bytes: usize,
}

impl<'a> Rewritten<'a> {
    pub async fn create(
        log: &'a Log,
        sources: Vec<Segment>,
        write_bytes: usize,
    ) -> io::Result<Rewritten<'a>> {
        let (disk, base_offset) = (log.shared.runtime.disk(), sources[0].base_offset);
        let generation = log.segments.state().bounds.generation + 1;
        let path = log.segments.path(base_offset, &head::rewritten(LOG, generation));
        disk.write_end(&path, 0, Vec::new()).await?;
        let file = disk.open_direct(&path, Access::Write).await?;
        let segment = Segment {
            is_compacted: true,
            ..Segment::starting_at(OffsetPosition { offset: base_offset, position: 0 })
        };
        Ok(Rewritten {
            log,
            sources,
            segment,
            generation,
            file,
            unwritten: Vec::new(),
            write_bytes,
        })
    }

    pub async fn append(&mut self, bytes: &[u8]) -> Result<(), CompactionError> {
        if self.segment.size as usize + bytes.len() > i32::MAX as usize {
            return Err(CompactionError::TooLarge);
        }
        let batch = Batch::first(bytes).expect("it was read or built as one");
        self.segment.replay(&batch, &self.log.config(), 0);
        self.unwritten.extend_from_slice(bytes);
        if self.unwritten.len() >= self.write_bytes {
            self.write(align_down(self.unwritten.len() as u64) as usize).await?;
        }
        Ok(())
    }

    /// Installs the segment, which ends at `end`, if it was `filled`. Otherwise it is removed.
    pub async fn finish(
        mut self,
        filled: Result<(), CompactionError>,
        end: Offset,
        clean_end: Offset,
    ) -> Result<(), CompactionError> {
        let completed = if filled.is_ok() { self.complete().await } else { filled };
        if completed.is_ok() {
            return self.install(end, clean_end).await;
        }
        // It may well have failed for lack of space.
        for extension in SEGMENT_FILES {
            _ = self.log.shared.runtime.disk().remove_file(&self.path(extension)).await;
        }
        completed
    }

    fn path(&self, extension: &str) -> PathBuf {
        self.log
            .segments
            .path(self.segment.base_offset, &head::rewritten(extension, self.generation))
    }

    async fn write(&mut self, length: usize) -> Result<(), CompactionError> {
        if length == 0 {
            return Ok(());
        }
        self.log.shared.space.reserve(SpacePriority::Records, length as u64)?;
        let position = u64::from(self.segment.size) - self.unwritten.len() as u64;
        let mut fill = |buffer: &mut [u8]| {
            let (data, padding) = buffer.split_at_mut(length);
            data.copy_from_slice(&self.unwritten[..length]);
            padding.fill(0);
        };
        self.file.write_at(position, align_up(length as u64) as usize, &mut fill).await?;
        self.unwritten.drain(..length);
        Ok(())
    }

    /// Leaves all three files whole and fsynced.
    async fn complete(&mut self) -> Result<(), CompactionError> {
        let disk = self.log.shared.runtime.disk();
        self.write(self.unwritten.len()).await?;
        self.file.truncate(self.segment.size.into()).await?;
        self.log.or_fail(self.file.sync().await)?;

        self.segment.index_max_timestamp();
        let Segment { offset_index, time_index, .. } = &self.segment;
        for (extension, (_, entries)) in
            [(OFFSET_INDEX, offset_index.unwritten()), (TIME_INDEX, time_index.unwritten())]
        {
            disk.write_end(&self.path(extension), 0, entries.to_vec()).await?;
        }
        self.segment.offset_index.mark_all_written();
        self.segment.time_index.mark_all_written();
        self.segment.first_timestamp = self.sources[0].first_timestamp;
        self.segment.last_append_ms =
            self.sources.iter().map(Segment::newest_timestamp).max().unwrap_or(0);
        Ok(self.log.or_fail(disk.sync_dir(self.log.dir()).await)?)
    }

    async fn install(self, end: Offset, clean_end: Offset) -> Result<(), CompactionError> {
        let (log, disk) = (self.log, self.log.shared.runtime.disk());
        let base_offset = self.segment.base_offset;
        let renames = SEGMENT_FILES.map(|it| (self.path(it), log.segments.path(base_offset, it)));
        let Rewritten { sources, segment, generation, file, .. } = self;
        drop(file);

        let head_writer = log.cleaner.head_writer.lock().await;
        log.cleaner.check_running(log)?;
        let mut head = Head::of(&log.segments.state());
        segment.clone().replace_in(&mut head.compacted, end);
        head.bounds.generation = generation;
        head.bounds.compacted_end = head.bounds.compacted_end.max(end);
        // What an unfinished pass has rewritten is clean too: nothing is left before its records.
        head.bounds.clean_end = head.bounds.clean_end.max(clean_end);
        log.or_fail(head.write(disk, log.dir()).await)?;

        let files = log.exclude_readers().await;
        log.or_fail(deletion::rename_to_deleted(log, &sources).await)?;
        for (from, to) in renames {
            log.or_fail(disk.rename(&from, &to).await)?;
        }
        log.segments.replace(segment, end, head.bounds);
        drop((files, head_writer));
        tracing::debug!("compacted {:?} from offset {base_offset} to {end}", log.dir());
        deletion::remove_deleted(log, &sources).await;
        Ok(())
    }
}
