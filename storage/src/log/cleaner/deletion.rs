//! Removes the files of segments that a log no longer has.

use std::{io, time::Duration};

use ringmill_core::runtime::MAX_FOLIO_BYTES;

use crate::{
    Log,
    directory::{LOG, POSSIBLE_SEGMENT_FILES, unless_absent},
    log::{head, state::Segment},
    resources::FREEING_BYTES,
};

/// A step stalls the disk in proportion to its size, so steps grow only when much is to be freed.
const SHRINK_STEPS: u64 = 512;

const SHRINK_PAUSE: Duration = Duration::from_millis(5);

/// Closes the segments' files, and frees their names.
pub async fn rename_to_deleted(log: &Log, segments: &[Segment]) -> io::Result<()> {
    let bases = Vec::from_iter(segments.iter().map(|segment| segment.base_offset));
    log.shared.files.close(log.id, &bases).await;
    for (base, extension) in
        bases.into_iter().flat_map(|base| POSSIBLE_SEGMENT_FILES.map(|it| (base, it)))
    {
        let [from, to] =
            [extension, &head::deleted(extension)].map(|it| log.segments.path(base, it));
        unless_absent(log.shared.runtime.disk().rename(&from, &to).await)?;
    }
    Ok(())
}

/// The next start removes whatever this leaves.
pub async fn remove_deleted(log: &Log, segments: &[Segment]) {
    let (runtime, disk) = (&log.shared.runtime, log.shared.runtime.disk());
    let all_bytes: u64 = segments.iter().map(|segment| u64::from(segment.size)).sum();
    let step = (all_bytes / SHRINK_STEPS).clamp(MAX_FOLIO_BYTES, FREEING_BYTES as u64);
    let remove = async |segment: &Segment| {
        let path = |extension| log.segments.path(segment.base_offset, &head::deleted(extension));
        let mut bytes = u64::from(segment.size);
        while bytes > step && log.cleaner.check_running(log).is_ok() {
            let _turn = log.shared.space.permit_to_free(step as usize).await;
            // A cut inside a folio would zero pages that a socket may still hold.
            bytes = (bytes - step).next_multiple_of(MAX_FOLIO_BYTES);
            disk.write_end(&path(LOG), bytes, Vec::new()).await?;
            runtime.sleep(SHRINK_PAUSE).await;
        }
        let _share = log.shared.space.permit_to_free(bytes as usize).await;
        for extension in POSSIBLE_SEGMENT_FILES {
            unless_absent(disk.remove_file(&path(extension)).await)?;
        }
        io::Result::Ok(())
    };
    for segment in segments.iter().take_while(|_| log.cleaner.check_running(log).is_ok()) {
        if let Err(error) = remove(segment).await {
            tracing::warn!("{error}; the next start tries again");
        }
    }
}
