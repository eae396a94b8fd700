//! A log's recovery point, with all that was derived from the batches before it.

use std::{io, path::Path};

use ringmill_core::{
    LeaderEpoch, Offset, ProducerId,
    envelope::{self, EnvelopeError, Format},
    runtime::Disk,
};

use super::{
    producers::{Producer, Producers},
    state::{LogState, Segment},
};
use crate::{
    StorageError,
    directory::{self, OFFSET_INDEX, TIME_INDEX, segment_file_name},
};

pub const FILE: &str = "ringmill-checkpoint";
/// An earlier checkpoint that was below the high watermark. A truncation resumes from it.
pub const FALLBACK_FILE: &str = "ringmill-checkpoint.committed";
const FORMAT: Format = Format { magic: *b"RMCP", version: 1 };

#[derive(rkyv::Archive, rkyv::Serialize, rkyv::Deserialize)]
pub struct Checkpoint {
    pub end_offset: Offset,
    pub segments: Vec<Segment>,
    epochs: Vec<(LeaderEpoch, Offset)>,
    producers: Vec<(ProducerId, Producer)>,
}

/// What to do besides writing a checkpoint.
#[derive(Clone, Copy)]
pub struct Extras {
    /// Write the epochs for Kafka's tools.
    pub epochs: bool,
    /// Keep the checkpoint that this one replaces as [`FALLBACK_FILE`].
    pub fallback: bool,
}

impl Checkpoint {
    pub fn of(state: &LogState) -> Checkpoint {
        Checkpoint {
            end_offset: state.end_offset,
            segments: state.segments.clone(),
            epochs: state.epochs.clone(),
            producers: state.producers.snapshot(),
        }
    }

    pub fn into_state(self) -> LogState {
        let Checkpoint { end_offset, segments, epochs, producers } = self;
        LogState { end_offset, segments, epochs, producers: Producers::restore(producers) }
    }

    /// Of segments and of epochs.
    pub fn counts(&self) -> (usize, usize) {
        (self.segments.len(), self.epochs.len())
    }

    /// `None` if there is none, or none that is readable: all that it holds is also in the log.
    pub async fn read(disk: &dyn Disk, path: &Path) -> Result<Option<Checkpoint>, StorageError> {
        let Some(bytes) = disk.read_file(path).await? else { return Ok(None) };
        match FORMAT.open(&bytes).and_then(|(payload, _)| envelope::unarchive::<Self>(payload)) {
            Ok(checkpoint) => Ok((!checkpoint.segments.is_empty()).then_some(checkpoint)),
            Err(EnvelopeError::Newer(version)) => {
                Err(StorageError::NewerFormat { path: path.into(), version })
            }
            Err(error) => {
                tracing::warn!("{path:?} is damaged ({error}), so the whole log is checked");
                Ok(None)
            }
        }
    }

    /// Completes the indexes, then records the point. The segments must be synced up to it.
    ///
    /// The directory is not synced: after a power cut, the previous point is still true.
    pub async fn write(&self, disk: &dyn Disk, dir: &Path, extras: Extras) -> io::Result<()> {
        for segment in &self.segments {
            let indexes = [
                (OFFSET_INDEX, segment.offset_index.unwritten()),
                (TIME_INDEX, segment.time_index.unwritten()),
            ];
            for (extension, (position, bytes)) in indexes {
                if !bytes.is_empty() {
                    let path = dir.join(segment_file_name(segment.base_offset, extension));
                    disk.write_end(&path, position, bytes.to_vec()).await?;
                }
            }
        }
        if extras.epochs {
            directory::write_epochs(disk, dir, &self.epochs).await?;
        }
        let (path, staging) = (dir.join(FILE), dir.join(FILE).with_added_extension("tmp"));
        disk.write_end(&staging, 0, FORMAT.seal(&envelope::archive(self))).await?;
        if extras.fallback {
            disk.rename(&path, &dir.join(FALLBACK_FILE)).await?;
        }
        disk.rename(&staging, &path).await
    }

    /// Frees the index entries that [`Checkpoint::write`] has put in their files.
    pub fn mark_written(&self, state: &mut LogState) {
        for (live, written) in state.segments.iter_mut().zip(&self.segments) {
            live.offset_index.mark_written(&written.offset_index);
            live.time_index.mark_written(&written.time_index);
        }
    }
}
