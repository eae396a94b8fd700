//! About how much memory groups take.

use super::records::Protocols;

/// Each with the nodes of the maps that it is in, and without its strings.
pub const GROUP_BYTES: usize = 1024;
pub const MEMBER_BYTES: usize = 2048;
pub const TOPIC_BYTES: usize = 1024;
pub const OFFSET_BYTES: usize = 160;
pub const NAME_BYTES: usize = 96;
/// In a target, in an assignment and among the owners.
pub const PARTITION_BYTES: usize = 48;
/// Compiled, and with its search cache.
pub const PATTERN_BYTES: usize = 128 << 10;

pub fn of_protocols(protocols: &Protocols) -> usize {
    protocols.iter().map(|(name, metadata)| NAME_BYTES + 2 * name.len() + metadata.len()).sum()
}
