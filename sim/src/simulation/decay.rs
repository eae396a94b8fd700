//! Bit rot, in every place where the broker has promised to notice it.

use std::{ffi::OsStr, path::PathBuf};

use fastrand::Rng;
use ringmill_core::batch::Batch;

use super::{World, diary::trace};

/// A batch starts with its offset, which its checksum leaves out.
const OFFSET_BYTES: usize = 8;

impl World {
    pub fn note_damage(&mut self, id: usize) {
        self.nodes[id].ailments.is_damaged = true;
        self.stage.has_damage.set(true);
    }

    /// Flips a few bits of a node's files.
    pub(super) fn rot(&mut self, id: usize) {
        self.note_damage(id);
        let (host, rng) = (&self.nodes[id].host, &mut self.rng);
        let (mut in_segments, mut elsewhere) = (Vec::new(), Vec::new());
        let mut last_segment: Option<(PathBuf, Option<usize>)> = None;
        host.walk_disk(|path, bytes| {
            let is_in = |dir: &str| path.parent().is_some_and(|parent| parent.ends_with(dir));
            match path.extension().and_then(OsStr::to_str) {
                _ if is_in("ringmill-reserve") => {}
                // Damage at the end of a journal passes for a torn write, and the index of aborted
                // transactions has no checksum.
                Some("journal" | "txnindex" | "cleaned") => {}
                // So does damage in the newest segment, so each counts once it has a successor.
                Some("log") if !is_in("ringmill-metadata") => {
                    let own = (path.to_owned(), place_in_segment(rng, bytes));
                    if let Some((earlier, Some(place))) = last_segment.replace(own)
                        && earlier.parent() == path.parent()
                    {
                        in_segments.push((earlier, place));
                    }
                }
                _ => elsewhere.extend(rng.choice(0..bytes.len()).map(|it| (path.to_owned(), it))),
            }
        });
        for _ in 0..rng.u8(1..4) {
            let places = if rng.u8(..3) > 0 { &in_segments } else { &elsewhere };
            if let Some((path, place)) = rng.choice(places) {
                trace(format_args!("a bit flips in byte {place} of {path:?}"));
                host.flip_bit(path, *place);
            }
        }
    }
}

/// Never in an offset, since a wrong one may fit into a gap that compaction has left.
fn place_in_segment(rng: &mut Rng, segment: &[u8]) -> Option<usize> {
    let place_in = |start: &mut usize, batch: Batch<'_>| {
        let start = std::mem::replace(start, *start + batch.size());
        Some(start + OFFSET_BYTES..start + batch.size())
    };
    let range = rng.choice(Vec::from_iter(Batch::all(segment).scan(0, place_in)))?;
    rng.choice(range)
}
