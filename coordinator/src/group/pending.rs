//! Offsets that were committed inside a transaction, and wait for its marker.
//!
//! Of all commits of one partition, the last in the log wins, wherever the markers fall. So the
//! outcome is the same after a compaction.

use std::collections::BTreeMap;

use ringmill_core::ProducerId;

use super::{memory::OFFSET_BYTES, records::CommittedOffset};

/// A topic's name, and a partition.
pub type Key = (String, i32);

/// Each list is in the order of the log, and is never empty.
#[derive(Default)]
pub struct PendingOffsets(BTreeMap<Key, Vec<(ProducerId, CommittedOffset)>>);

impl PendingOffsets {
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn has(&self, topic: &str, partition: i32) -> bool {
        !self.is_empty() && self.0.contains_key(&(topic.to_owned(), partition))
    }

    /// With the entries of the index by producer, which repeat the names.
    pub fn memory_bytes(&self, group_id: &str) -> usize {
        let of_key = |((topic, _), list): (&Key, &Vec<(ProducerId, CommittedOffset)>)| {
            let names = group_id.len() + 2 * topic.len();
            list.iter().map(|(_, it)| 4 * OFFSET_BYTES + names + it.metadata.len()).sum::<usize>()
        };
        self.0.iter().map(of_key).sum()
    }

    pub fn keys(&self) -> impl Iterator<Item = &Key> {
        self.0.keys()
    }

    pub fn add(&mut self, key: Key, producer: ProducerId, committed: CommittedOffset) {
        let list = self.0.entry(key).or_default();
        list.retain(|(other, _)| *other != producer);
        list.push((producer, committed));
    }

    /// For a later record that is in no transaction.
    pub fn supersede(&mut self, topic: &str, partition: i32) {
        if !self.is_empty() {
            self.0.remove(&(topic.to_owned(), partition));
        }
    }

    /// Gives the offset that counts from now on, if that changes.
    pub fn complete_transaction(
        &mut self,
        key: &Key,
        producer: ProducerId,
        commits: bool,
    ) -> Option<CommittedOffset> {
        let list = self.0.get_mut(key)?;
        let position = list.iter().position(|(other, _)| *other == producer)?;
        let own = list.drain(if commits { 0 } else { position }..=position).next_back();
        if list.is_empty() {
            self.0.remove(key);
        }
        own.filter(|_| commits).map(|(_, committed)| committed)
    }
}
