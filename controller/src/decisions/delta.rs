//! What every decision works on.

use std::ops::Deref;

use ringmill_core::{BrokerId, UniqueId};

use super::{
    change_log::{self, Cause, PartitionChanges},
    log_reports::Reports,
};
use crate::metadata::{Image, records::Record};

/// The records of the next entry, and the image that they would leave.
#[derive(Clone)]
pub struct MetadataDelta {
    image: Image,
    pub records: Vec<u8>,
    /// Raft allows one such change in an entry.
    pub changes_members: bool,
    /// Of the changes to partitions that come next.
    pub cause: Cause,
    /// For the log, once the records are committed.
    pub partition_changes: PartitionChanges,
}

/// All that a decision about topics may consult besides its request and the delta.
pub struct Context<'a> {
    pub max_partitions: usize,
    /// `unclean.leader.election.enable`, as this controller was started with.
    pub allows_unclean: bool,
    pub draw_id: &'a dyn Fn() -> UniqueId,
    /// Whether a broker's session still runs, so that it may yet come back with its records.
    pub is_awaited: &'a dyn Fn(BrokerId) -> bool,
    /// Whether a broker's heartbeats have an open connection.
    pub is_connected: &'a dyn Fn(BrokerId) -> bool,
    pub reports: &'a Reports,
}

impl MetadataDelta {
    pub fn on(image: &Image) -> MetadataDelta {
        let (records, changes_members, cause, partition_changes) = Default::default();
        MetadataDelta { image: image.clone(), records, changes_members, cause, partition_changes }
    }

    /// `reason` follows "as" in the log.
    pub fn because(&mut self, reason: &str) -> &mut MetadataDelta {
        self.cause = Cause::Stated(reason.into());
        self
    }

    pub fn push(&mut self, record: Record) {
        self.changes_members |= matches!(record, Record::Members(_));
        if let Record::ChangePartitions((id, changes)) = &record
            && let Some(topic) = self.image.topic_by_id(*id)
        {
            for (index, new) in changes {
                change_log::note(&mut self.partition_changes, &self.cause, (topic, *index), new);
            }
        }
        record.encode(&mut self.records);
        self.image.replay(record).expect("a decision fits the image that it was made for");
    }

    /// With `validate_only`, lets `decide` work on a copy that is thrown away.
    pub fn unless<T>(
        &mut self,
        validate_only: bool,
        decide: impl FnOnce(&mut MetadataDelta) -> T,
    ) -> T {
        if validate_only { decide(&mut MetadataDelta::on(self)) } else { decide(self) }
    }
}

impl Deref for MetadataDelta {
    type Target = Image;

    fn deref(&self) -> &Image {
        &self.image
    }
}
