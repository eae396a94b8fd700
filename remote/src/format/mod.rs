//! The bucket's layout. Every later release must read it, so the golden files pin it.
//!
//! No object is ever overwritten, and no name is used twice. `docs/internals/file-formats.md` has
//! the tree.

pub mod keys;
mod manifest;
mod segment;
#[cfg(test)]
mod tests;

pub use self::{
    manifest::{Manifest, Page, Root},
    segment::{Block, Index, Segment, SegmentBuilder},
};
