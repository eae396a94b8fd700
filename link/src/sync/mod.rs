//! All that a link copies besides records.

mod access;
mod groups;
mod settings;
mod topics;

pub use self::{
    access::sync_access,
    groups::{SourceGroup, read_groups, source_ranges, transactional_ids},
    topics::{Depth, TopicSync, pattern},
};
