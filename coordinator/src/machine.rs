//! What a state machine and its host know of each other.

use bytes::BytesMut;
use ringmill_core::{ProducerId, TopicId, UniqueId, batch, runtime::Tick};
use ringmill_net::decode::DecodeError;

pub trait StateMachine {
    /// Takes in one record of the log, which may be part of a producer's `transaction`.
    fn replay(
        &mut self,
        record: &batch::Record<'_>,
        transaction: Option<ProducerId>,
    ) -> Result<(), DecodeError>;

    /// Takes in the end of such a transaction, from the log or as it is appended.
    fn replay_marker(&mut self, _: batch::Marker) {}

    /// All that it has replayed so far is from the cluster that this one was restored from. `end_of`
    /// gives a partition's end at the restore, by its topic's name and id and its index.
    fn note_restore(&mut self, _end_of: &dyn Fn(&str, TopicId, i32) -> Option<i64>) {}

    /// Starts the timers, once the whole log is replayed.
    fn resume(&mut self, cx: &Context);

    /// When [`StateMachine::on_timeout`] is due.
    fn next_timeout(&self) -> Option<Tick>;

    /// Does a small part of what is due.
    fn on_timeout(&mut self, cx: &Context);

    /// About how many bytes of memory it takes. It walks the whole state.
    fn memory_bytes(&self) -> usize;

    /// What is to be appended, in order.
    fn take_records(&mut self) -> Vec<Record>;
}

/// What the host provides for one call.
pub struct Context<'a> {
    pub now: Tick,
    /// For stamps.
    pub wall_clock_ms: i64,
    /// By which offsets and ids expire. `None` while the host doubts its clock.
    pub expiry_clock_ms: &'a dyn Fn() -> Option<i64>,
    pub topics: &'a dyn Topics,
    /// What a group has set for itself under a key.
    pub group_config: &'a dyn Fn(&str, &str) -> Option<i32>,
    pub new_id: &'a dyn Fn() -> UniqueId,
    /// `None` while the host has none at hand.
    pub next_producer_id: &'a dyn Fn() -> Option<ProducerId>,
    /// The internal topic's `max.message.bytes` and `segment.bytes`.
    pub max_batch_bytes: usize,
    pub segment_bytes: usize,
}

/// What a request may add to a machine's memory.
#[derive(Clone, Copy)]
pub struct MemoryGrowth {
    pub bytes: usize,
    /// It is from a member, or for a group or an id, that is there already.
    pub is_known: bool,
}

/// What a machine knows of the cluster's topics. It may lag behind.
pub trait Topics {
    /// Changes whenever a topic is created, is deleted or grows.
    fn version(&self) -> u64;
    /// The id and the number of partitions.
    fn find(&self, name: &str) -> Option<(TopicId, i32)>;
    fn name(&self, id: TopicId) -> Option<&str>;
    fn names(&self) -> Box<dyn Iterator<Item = &str> + '_>;
    fn was_deleted(&self, id: TopicId) -> bool;
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Record {
    pub key: BytesMut,
    /// `None` is a tombstone.
    pub value: Option<BytesMut>,
}

impl Record {
    pub fn size(&self) -> usize {
        self.key.len() + self.value.as_ref().map_or(0, BytesMut::len)
    }
}

/// The partition of an internal topic that holds `key`, by Java's `String.hashCode`.
pub fn partition_for(key: &str, partitions: usize) -> i32 {
    let hash =
        key.encode_utf16().fold(0i32, |hash, unit| hash.wrapping_mul(31).wrapping_add(unit.into()));
    (hash.checked_abs().unwrap_or(0) as usize % partitions) as i32
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_key_goes_where_java_would_put_it() {
        // Their hashes are 3556498, 1772899 (from a surrogate pair) and i32::MIN.
        assert_eq!(partition_for("test", 50), 48);
        assert_eq!(partition_for("\u{1F600}", 50), 49);
        assert_eq!(partition_for("polygenelubricants", 50), 0);
    }
}
