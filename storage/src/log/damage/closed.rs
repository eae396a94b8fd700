//! Reads batches from a partition's directory without opening its log, which may be damaged
//! elsewhere.

use std::path::Path;

use bytes::Bytes;
use ringmill_core::{
    Offset,
    batch::{self, Batch, HEADER_BYTES},
    runtime::{Access, Disk},
};

use crate::{
    Log,
    directory::{self, LOG, OFFSET_INDEX, segment_file_name},
    log::{head::Head, index::OffsetIndex, reader::seek, segments::Span},
    window::read_range,
};

/// The intact batches from the first that ends after `offset`. Their epochs are not checked.
pub async fn read_closed(disk: &dyn Disk, dir: &Path, offset: Offset) -> Option<Bytes> {
    let entries = disk.list(dir).await.ok()?;
    let segments = directory::segments(&entries);
    let (up_to, later) = segments.split_at(segments.partition_point(|it| it.0 <= offset));
    let &(base_offset, bytes) = up_to.last()?;
    let head = Head::find(disk, dir, &entries).await.unwrap_or_default();
    let span = Span {
        base_offset,
        end_offset: later.first().map_or(Offset(i64::MAX), |it| it.0),
        bytes,
        has_gaps: base_offset < head.bounds.compacted_end,
    };

    let name = segment_file_name(base_offset, OFFSET_INDEX);
    let index_bytes = entries.iter().find(|it| it.name == name).and_then(|it| it.file_bytes);
    let index = OffsetIndex::in_file(index_bytes.unwrap_or(0));
    let entry = index.floor(disk, dir.join(name), (offset.0 - base_offset.0) as u64).await;
    let path = dir.join(segment_file_name(base_offset, LOG));
    let file = disk.open_direct(&path, Access::Read).await.ok()?;
    let start = seek(&*file, span, entry.ok().flatten(), offset).await.ok()??;

    let read = async |length: usize| {
        read_range(&*file, start.byte, bytes.min(start.byte + length as u64)).await.ok()
    };
    let (first_size, _) = batch::peek(&read(HEADER_BYTES).await?)?;
    let found = match read(first_size.max(Log::DISK_READ_BYTES)).await {
        None => read(first_size).await?,
        found => found?,
    };
    let (mut end, mut size) = (start.offset, 0);
    for batch in Batch::all(&found).take_while(Batch::crc_matches) {
        if !span.admits(end, &(batch.base_offset()..batch.end_offset())) {
            break;
        }
        (end, size) = (batch.end_offset(), size + batch.size());
    }
    (size > 0).then(|| found.slice(..size))
}
