//! What clients did and saw, and whether a correct cluster could have shown them that.
//!
//! A history is a list of events in the order in which they happened. An event that begins an
//! operation is noted before the request is sent, and one that ends it after the reply has come.
//! An operation without an end has an unknown outcome: it may take effect at any later time.

mod offsets;
mod records;
pub mod shares;
#[cfg(test)]
mod tests;
mod transactions;

/// What a record holds. No two sends have the same.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Value(pub u64);

/// A topic that is created anew under an old name has a new number.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Partition {
    pub topic: u32,
    pub index: i32,
}

/// One transaction, not one `transactional.id`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Transaction(pub u64);

/// Ties the end of an offset commit or fetch to its beginning.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Call(pub u64);

/// What the acknowledgement of a send promises.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Promise {
    /// `acks=0` or `acks=1`: nothing, until a consumer has seen the record.
    None,
    /// `acks=all`: the record stays, though retries may repeat it.
    AtLeastOnce,
    /// An idempotent producer: also once, and in the producer's order.
    Once,
    /// As `Once`, provided that the transaction commits.
    Within(Transaction),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Isolation {
    Uncommitted,
    Committed,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Event {
    /// `producer` numbers one instance of a producer. `key` matters only under compaction.
    Sending {
        producer: u32,
        partition: Partition,
        key: u32,
        value: Value,
        promise: Promise,
    },
    Acknowledged {
        value: Value,
        offset: i64,
    },
    /// No attempt of the send can have been appended. A timeout is not this.
    Refused {
        value: Value,
    },

    /// A transaction without this event must never show.
    Committing(Transaction),
    Committed(Transaction),
    Aborted(Transaction),

    /// The consumer's next record may be any: it has sought, or was assigned the partition anew.
    Repositioned {
        consumer: u32,
        partition: Partition,
    },
    Read {
        consumer: u32,
        isolation: Isolation,
        partition: Partition,
        offset: i64,
        value: Value,
    },
    /// At the end, a new `read_committed` consumer reads each partition from its start to its end.
    Survived {
        partition: Partition,
        offset: i64,
        value: Value,
    },

    CommittingOffset {
        call: Call,
        group: u32,
        partition: Partition,
        offset: i64,
        within: Option<Transaction>,
    },
    /// Not needed within a transaction, whose own outcome counts.
    OffsetCommitted(Call),
    /// Where transactions commit offsets, the fetch must ask for stable ones.
    FetchingOffset {
        call: Call,
        group: u32,
        partition: Partition,
    },
    OffsetFetched {
        call: Call,
        offset: Option<i64>,
    },

    /// Retention or DeleteRecords was entitled to remove the records below `start`.
    Trimmed {
        partition: Partition,
        start: i64,
    },
    /// A record of this topic may give way to a later one with its key.
    Compacted {
        topic: u32,
    },
    /// Somebody asked for the topic's deletion, so none of it need survive.
    Deleted {
        topic: u32,
    },
}

/// Something that a correct cluster cannot have shown.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Anomaly {
    /// An acknowledged or consumed record is gone, though a later one survived.
    Lost {
        partition: Partition,
        offset: i64,
        value: Value,
    },
    /// An acknowledged or consumed record is gone, with all after it.
    Unseen {
        partition: Partition,
        offset: i64,
        value: Value,
    },
    Duplicated {
        partition: Partition,
        offsets: [i64; 2],
        value: Value,
    },
    /// Two records had one offset.
    Diverged {
        partition: Partition,
        offset: i64,
        values: [Value; 2],
    },
    /// A producer's later record has the lower offset.
    Reordered {
        partition: Partition,
        values: [Value; 2],
    },
    /// A record was read that nobody had sent to that partition.
    Invented {
        partition: Partition,
        offset: i64,
        value: Value,
    },
    /// A record was read though it was refused, or as committed though its transaction aborted.
    AbortedRead {
        partition: Partition,
        offset: i64,
        value: Value,
    },
    /// A record was read as committed before its producer began to commit.
    PrematureRead {
        partition: Partition,
        offset: i64,
        value: Value,
    },
    /// A transaction committed, and this record of it is gone while others showed.
    PartialTransaction {
        transaction: Transaction,
        partition: Partition,
        value: Value,
    },
    ConsumerWentBack {
        consumer: u32,
        partition: Partition,
        from: i64,
        to: i64,
    },
    ConsumerSkipped {
        consumer: u32,
        partition: Partition,
        offset: i64,
    },
    /// A fetch gave what an acknowledged commit had replaced.
    OffsetWentBack {
        group: u32,
        partition: Partition,
        fetched: Option<i64>,
    },
    /// A fetch gave an offset that nobody committed, or only in a transaction that did not commit.
    OffsetInvented {
        group: u32,
        partition: Partition,
        fetched: i64,
    },
}

/// Every anomaly of a finished history.
///
/// # Panics
/// If the history is malformed: a value is sent twice, or something ends that never began.
pub fn check(events: &[Event]) -> Vec<Anomaly> {
    let mut anomalies = Vec::new();
    let records = records::Records::gather(events);
    let verdicts = transactions::Verdicts::gather(events, &records);
    records.check(events, &verdicts, &mut anomalies);
    offsets::check(events, &records, &verdicts, &mut anomalies);
    anomalies
}
