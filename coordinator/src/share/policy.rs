//! A share group's settings for the delivery of records.

use std::time::Duration;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct DeliveryPolicy {
    pub lock_duration: Duration,
    pub delivery_limit: u8,
    /// How many records of a partition may be locked at once.
    pub max_locks: usize,
    pub may_renew: bool,
    pub start_at: StartAt,
    pub reads_committed: bool,
    pub dead_letters: Option<DeadLetterQueue>,
    /// Before the first redelivery. It doubles for each further one.
    pub backoff: Duration,
    pub max_backoff: Duration,
    /// The header that holds the time before which a record is not delivered.
    pub delay_header: Option<String>,
    /// While this many records of a partition wait, no new ones are taken from it.
    pub max_waiting: usize,
}

/// Where a group begins in a partition that it has not read yet.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum StartAt {
    Earliest,
    Latest,
    Ago(Duration),
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct DeadLetterQueue {
    pub topic: String,
    /// Otherwise a dead letter only says which record it stands for.
    pub copies_records: bool,
}

impl DeliveryPolicy {
    pub(super) fn backoff_after(&self, deliveries: u8) -> Duration {
        let Some(doublings) = deliveries.checked_sub(1) else { return Duration::ZERO };
        let factor = 2u32.saturating_pow(doublings.into());
        self.backoff.saturating_mul(factor).min(self.max_backoff.max(self.backoff))
    }

    /// The most records of a batch of `size` that are delivered together again, if there is a limit.
    /// It halves from half the attempts on, so that a record that crashes its consumer is alone at
    /// last, and takes no others with it.
    pub(super) fn isolation_after(&self, deliveries: u8, size: usize) -> Option<usize> {
        let halvings = deliveries.checked_sub(self.delivery_limit.div_ceil(2).max(2))? + 1;
        let is_last = deliveries + 1 >= self.delivery_limit;
        Some(if is_last { 1 } else { (size >> halvings).max(1) })
    }
}
