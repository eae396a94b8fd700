//! A log's recovery point, with all that was derived from the batches before it.

use std::{io, path::Path};

use ringmill_core::{LeaderEpoch, Offset, ProducerId, envelope::EnvelopeError, runtime::Disk};

use super::{
    head::{Bounds, Head},
    producers::{Producer, Producers},
    records::{self, Undecodable},
    state::{LogState, OffsetPosition, Segment},
    transactions::UnstableTransactions,
};
use crate::{
    StorageError,
    directory::{self, ABORT_INDEX, OFFSET_INDEX, TIME_INDEX, segment_file_name},
};

pub const FILE: &str = "ringmill-checkpoint";
/// An earlier checkpoint that was below the high watermark. A truncation resumes from it.
pub const FALLBACK_FILE: &str = "ringmill-checkpoint.committed";
pub const FILES: [&str; 2] = [FILE, FALLBACK_FILE];

/// Random, and new for each checkpoint. See [`super::ShardCheckpoint`].
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct CheckpointId(pub u64);

#[derive(Clone)]
pub struct Checkpoint {
    /// `None` for one that nothing may extend.
    pub id: Option<CheckpointId>,
    pub end_offset: Offset,
    pub segments: Vec<Segment>,
    pub(super) epochs: Vec<(LeaderEpoch, Offset)>,
    pub(super) producers: Vec<(ProducerId, Producer)>,
    pub(super) ended_transactions: Vec<(Offset, Offset)>,
}

/// What to do besides writing a checkpoint.
#[derive(Clone, Copy)]
pub struct CheckpointOptions {
    /// Write the epochs for Kafka's tools.
    pub epochs: bool,
    /// Keep the checkpoint that this one replaces as [`FALLBACK_FILE`].
    pub fallback: bool,
}

impl Checkpoint {
    pub fn of(state: &LogState) -> Checkpoint {
        Checkpoint {
            id: None,
            end_offset: state.end_offset,
            segments: state.segments.clone(),
            epochs: state.epochs.clone(),
            producers: state.producers.snapshot(),
            ended_transactions: state.unstable.ended(),
        }
    }

    pub fn into_state(self, bounds: Bounds) -> LogState {
        let Checkpoint { end_offset, segments, epochs, producers, ended_transactions, .. } = self;
        let open = producers.iter().filter_map(|(_, producer)| producer.open_since);
        let unstable = UnstableTransactions::restore(open, ended_transactions);
        LogState {
            bounds,
            end_offset,
            segments,
            epochs,
            producers: Producers::restore(producers),
            unstable,
        }
    }

    /// Takes in what retention and compaction have done since. `None` if they have passed it.
    pub fn under(mut self, head: &Head, first_file: Option<Offset>) -> Option<Checkpoint> {
        let first_kept = first_file.filter(|&base| base <= head.bounds.start).unwrap_or_default();
        self.segments.retain(|it| it.base_offset >= head.bounds.compacted_end.max(first_kept));
        self.segments.first()?;
        let compacted = head.compacted.iter().filter(|it| it.base_offset >= first_kept);
        self.segments.splice(..0, compacted.cloned());
        Some(self)
    }

    /// A point at the beginning of the segment that holds `offset`. A tiered log is scanned from
    /// there, as it could not learn again of the epochs and producers that only the bucket has.
    pub fn rewound_to_segment_of(mut self, offset: Offset) -> Checkpoint {
        let index = self.segments.partition_point(|it| it.base_offset <= offset).saturating_sub(1);
        let base = self.segments[index].base_offset;
        self.epochs.retain(|it| it.1 < base);
        let producers = self.producers.into_iter();
        Checkpoint {
            id: None,
            end_offset: base,
            segments: vec![Segment::starting_at(OffsetPosition { offset: base, position: 0 })],
            epochs: self.epochs,
            producers: producers.filter_map(|(id, it)| Some((id, it.before(base)?))).collect(),
            ended_transactions: Vec::new(),
        }
    }

    pub fn newest_segment(&self) -> &Segment {
        self.segments.last().expect("a log has a segment")
    }

    /// It changes whenever the list of epochs does.
    pub fn epoch_span(&self) -> [Option<LeaderEpoch>; 2] {
        [self.epochs.first(), self.epochs.last()].map(|it| it.map(|&(epoch, _)| epoch))
    }

    /// `None` if there is none, or none that is readable: all that it holds is also in the log.
    pub async fn read(disk: &dyn Disk, path: &Path) -> Result<Option<Checkpoint>, StorageError> {
        let bytes = disk.read_file(path).await.map_err(StorageError::unreadable(path))?;
        let Some(bytes) = bytes else { return Ok(None) };
        match records::decode_checkpoint(&bytes) {
            Ok(checkpoint) => Ok((!checkpoint.segments.is_empty()).then_some(checkpoint)),
            Err(Undecodable::Older(version)) => {
                Err(StorageError::OlderFormat { path: path.into(), version })
            }
            Err(Undecodable::Envelope(EnvelopeError::Newer(version))) => {
                Err(StorageError::NewerFormat { path: path.into(), version })
            }
            Err(Undecodable::Envelope(error)) => {
                tracing::warn!("{path:?} is damaged ({error}), so the whole log is checked");
                Ok(None)
            }
        }
    }

    /// Completes the indexes, then records the point. The segments must be fsynced up to it.
    ///
    /// The directory is not fsynced: after a power cut, the previous point is still true.
    pub async fn write(
        &self,
        disk: &dyn Disk,
        dir: &Path,
        options: CheckpointOptions,
    ) -> io::Result<()> {
        for segment in &self.segments {
            let indexes = [
                (OFFSET_INDEX, segment.offset_index.unwritten()),
                (TIME_INDEX, segment.time_index.unwritten()),
                (ABORT_INDEX, segment.aborts.entries.unwritten()),
            ];
            for (extension, (position, bytes)) in indexes {
                if !bytes.is_empty() {
                    let path = dir.join(segment_file_name(segment.base_offset, extension));
                    disk.write_end(&path, position, bytes.to_vec()).await?;
                    if extension == ABORT_INDEX && position == 0 {
                        // It was just created, and losing it would cost a scan of the whole log.
                        disk.sync_dir(dir).await?;
                    }
                }
            }
        }
        if options.epochs {
            directory::write_epochs(disk, dir, &self.epochs).await?;
        }
        let (path, staging) = (dir.join(FILE), dir.join(FILE).with_added_extension("tmp"));
        disk.write_end(&staging, 0, records::encode_checkpoint(self)).await?;
        if options.fallback {
            disk.rename(&path, &dir.join(FALLBACK_FILE)).await?;
        }
        disk.rename(&staging, &path).await
    }

    /// Frees the index entries that [`Checkpoint::write`] has put in their files.
    pub fn mark_written(&self, state: &mut LogState) {
        for written in &self.segments {
            // One that has been removed or replaced meanwhile had no such entries.
            let found =
                state.segments.binary_search_by_key(&written.base_offset, |it| it.base_offset);
            let Ok(index) = found else { continue };
            state.segments[index].offset_index.mark_written(&written.offset_index);
            state.segments[index].time_index.mark_written(&written.time_index);
            state.segments[index].aborts.mark_written(&written.aborts);
        }
    }
}
