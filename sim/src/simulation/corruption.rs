//! Which of a node's files, and which of their bits, a fault hits.

use std::{
    ffi::OsStr,
    ops::Range,
    path::{Path, PathBuf},
};

use fastrand::Rng;
use ringmill_core::{batch::Batch, runtime::BLOCK_BYTES};

use super::{World, log_capture::trace, spec::pick};

/// A batch starts with its offset, which its checksum leaves out.
const OFFSET_BYTES: usize = 8;
/// So it does the leader epoch.
const EPOCH_BYTES: Range<usize> = 12..16;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum FileKind {
    NewestSegment,
    Segment,
    Journal,
    /// The metadata log, and the mark of its end.
    Metadata,
    /// At the top of a data directory, as the identity and `ringmill.replicas` are.
    Node,
    /// Indexes, checkpoints and the rest of a partition's.
    Other,
}

impl FileKind {
    /// Any segment counts as an older one. `None` for what holds no data.
    fn of(path: &Path) -> Option<FileKind> {
        let is_in = |dir: &str| path.parent().is_some_and(|parent| parent.ends_with(dir));
        Some(match path.extension().and_then(OsStr::to_str) {
            _ if is_in("ringmill-reserve") => return None,
            _ if is_in("ringmill-metadata") => FileKind::Metadata,
            _ if path.ancestors().nth(2) == Some("/".as_ref()) => FileKind::Node,
            Some("journal") => FileKind::Journal,
            Some("log") => FileKind::Segment,
            _ => FileKind::Other,
        })
    }
}

impl World {
    /// The node may then log errors, refuse to start, and be a candidate whose log is short.
    pub fn note_damage(&mut self, id: usize) {
        self.nodes[id].disk_faults.is_damaged = true;
        self.nodes[id].note_tampering();
        self.state.has_damage.set(true);
    }

    /// Flips a few bits, whether the node runs or not. Only a start reads a journal, so those are
    /// left to [`super::Fault::BitRotWhileDown`].
    pub(super) fn corrupt(&mut self, id: usize, is_damaged_already: bool) {
        use FileKind::*;
        self.note_damage(id);
        let kinds = [Segment, Segment, Segment, NewestSegment, Other, Other, Metadata, Node];
        // The quorum may be replacing its voter, and cannot lose the new one too.
        self.flip_bits(id, &kinds[..kinds.len() - 2 * usize::from(is_damaged_already)]);
    }

    pub(super) fn flip_bits(&mut self, id: usize, kinds: &[FileKind]) {
        for _ in 0..self.rng.u8(1..4) {
            let kind = pick(&mut self.rng, kinds);
            let Some(file) = self.pick_file(id, kind) else { continue };
            let (host, mut place) = (&self.nodes[id].host, None);
            host.walk_disk(|path, bytes| {
                if path == file {
                    place = place_in(&mut self.rng, path, bytes)
                        .filter(|&place| !is_in_last_epoch(bytes, place));
                }
            });
            if let Some(place) = place {
                trace(format_args!("a bit flips in byte {place} of {file:?}"));
                host.flip_bit(&file, place);
            }
        }
    }

    /// One that is not empty, and seldom a journal that has only its header.
    pub(super) fn pick_file(&mut self, id: usize, wanted: FileKind) -> Option<PathBuf> {
        let mut files: Vec<(PathBuf, FileKind, usize)> = Vec::new();
        let skips_unused = self.rng.u8(..4) > 0;
        self.nodes[id].host.walk_disk(|path, bytes| {
            let is_unused = || bytes.iter().skip(BLOCK_BYTES).take(64).all(|&byte| byte == 0);
            let is_skipped = |kind| kind == FileKind::Journal && skips_unused && is_unused();
            let kind = FileKind::of(path).filter(|&kind| !bytes.is_empty() && !is_skipped(kind));
            files.extend(kind.map(|kind| (path.to_owned(), kind, bytes.len())));
        });
        let mut last_dir = None;
        for (path, kind, _) in files.iter_mut().rev().filter(|it| it.1 == FileKind::Segment) {
            if last_dir.replace(path.parent()) != Some(path.parent()) {
                *kind = FileKind::NewestSegment;
            }
        }
        files.retain(|it| it.1 == wanted);
        let file = match self.rng.bool() {
            // Of journals, which are equally long, that is the last.
            true => files.into_iter().max_by_key(|it| it.2),
            false => self.rng.choice(files),
        };
        file.map(|it| it.0)
    }

    pub(super) fn pick_partition_dir(&mut self, id: usize) -> Option<PathBuf> {
        let mut dirs = Vec::new();
        self.nodes[id].host.walk_disk(|path, _| {
            dirs.extend(
                path.parent().filter(|_| path.ends_with("partition.metadata")).map(Path::to_owned),
            );
        });
        self.rng.choice(dirs)
    }
}

fn place_in(rng: &mut Rng, path: &Path, bytes: &[u8]) -> Option<usize> {
    let is_compacted = |dir: &OsStr| {
        dir.to_str().is_some_and(|it| it.starts_with("compacted") || it.starts_with("__"))
    };
    let may_have_gaps = path.iter().any(is_compacted)
        && path.file_name().and_then(OsStr::to_str).is_some_and(|name| name.contains(".log"));
    if may_have_gaps {
        return place_in_compacted(rng, bytes);
    }
    // Most of a journal, and the end of a newest segment, is space that was never written.
    let last_used = bytes.chunks(64).rposition(|it| *it != [0; 64][..it.len()]);
    let end = last_used.map_or(bytes.len(), |it| bytes.len().min(it * 64 + 64));
    // Damage near the end is the most like a torn write.
    let start = pick(rng, &[0, end.saturating_sub(BLOCK_BYTES)]);
    rng.choice(start..end)
}

/// Never in an offset, since a wrong one may fit into a gap that compaction has left.
fn place_in_compacted(rng: &mut Rng, segment: &[u8]) -> Option<usize> {
    let place_in = |start: &mut usize, batch: Batch<'_>| {
        let start = std::mem::replace(start, *start + batch.size());
        Some(start + OFFSET_BYTES..start + batch.size())
    };
    let range = rng.choice(Vec::from_iter(Batch::all(segment).scan(0, place_in)))?;
    rng.choice(range)
}

/// Only the next batch limits what a batch's leader epoch can be, and a segment's last has none.
fn is_in_last_epoch(file: &[u8], place: usize) -> bool {
    let start_of = |end: &mut usize, it: Batch<'_>| Some(std::mem::replace(end, *end + it.size()));
    let last = Batch::all(file).scan(0, start_of).last();
    last.and_then(|start| place.checked_sub(start)).is_some_and(|it| EPOCH_BYTES.contains(&it))
}
