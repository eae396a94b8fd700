//! What a share group has done with the records of one partition (KIP-932).
//!
//! | File | Holds | Lives on |
//! |---|---|---|
//! | `deliveries` | locks, delivery counts, and the records that wait | the partition's leader |
//! | `ledger` | the part of that which must outlast the leader | the group's coordinator |
//! | `policy` | the group's settings for it | |
//! | `runs`, `waiting` | ranges of offsets, by offset and by time | |
//!
//! The leader sends the coordinator [`Change`]s. A record's [`Mark`] only ever rises, so a change
//! that comes twice or late does no harm.

mod deliveries;
mod ledger;
mod policy;
mod runs;
#[cfg(test)]
mod tests;
mod waiting;

use std::ops::Range;

pub use self::{
    deliveries::{Acknowledgement, Acquired, Acquisition, Cause, Counts, Deliveries, Holder},
    ledger::{Head, Ledger, LedgerRecord, Page},
    policy::{DeadLetterQueue, DeliveryPolicy, StartAt},
};

/// How far a record has come, with how often it was delivered. A lock is not stored.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Mark {
    Available(u8),
    /// It is on its way to the dead-letter queue.
    Archiving(u8),
    /// It is acknowledged or archived, or is no record.
    Done,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Change {
    pub offsets: Range<i64>,
    pub mark: Mark,
}

/// A [`Ledger`] as a new leader gets it.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Snapshot {
    /// The leader's writes must name it.
    pub state_epoch: i32,
    /// No record from here on has been touched. `None` until the group has a start offset.
    pub end: Option<i64>,
    /// In order. All other offsets before `end` are done.
    pub unfinished: Vec<Change>,
}

/// A leader's log may have other records from `offset` on than the leaders before `epoch` had.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Divergence {
    pub epoch: i32,
    pub offset: i64,
}
