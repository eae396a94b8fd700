//! The bucket's layout. Every later release must read it, so the golden files pin it.
//!
//! No name is ever given to other bytes. `docs/internals/file-formats.md` has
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
