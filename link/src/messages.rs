//! What `ringmill link` asks of a broker, and the answers. Both are JSON in a tagged field of
//! DescribeCluster, and an answer is a `Result` of the type that its action names.

use std::{collections::BTreeMap, ops::Range};

use kafka_protocol::ResponseError;
use ringmill_controller::Refusal;
use serde::{Deserialize, Serialize};

macro_rules! messages {
    ($($item:item)*) => {$(#[derive(Clone, Debug, Serialize, Deserialize)] $item)*};
}

/// A topic's name and a partition's index.
pub type PartitionName = (String, i32);

messages! {
    pub struct Request {
        /// Empty for [`Action::List`].
        pub link: String,
        pub action: Action,
    }

    pub enum Action {
        /// Gives a [`LinkView`] of each.
        List,
        Create { edit: Edit, copies_acls: bool, copies_quotas: bool },
        Alter(Edit),
        Pause,
        Resume,
        Delete { deletes_topics: bool },
        /// By their ids here, with their partitions' ends. The flag pauses the link too.
        Promote { topics: Vec<(String, Vec<i64>)>, pauses: bool },
        /// Gives a [`LinkView`], once the broker has all metadata that has committed.
        View,
        /// Gives a [`BrokerStatus`].
        Status { with_producers: bool },
        /// Gives a [`TopicsReport`]. Without the flag it only compares, as does the next.
        SyncTopics { applies: bool },
        /// Gives a [`GroupsReport`] on the groups that this broker coordinates.
        SyncGroups { topics: Vec<String>, applies: bool },
        /// Gives a [`SourceRange`] with each [`PartitionName`].
        SourceRanges { topics: Vec<String> },
        /// Gives the transactional id of each producer that the source has one for.
        TransactionalIds { producers: Vec<i64> },
        /// For the partition's leader. Gives a [`Comparison`] of the first part of `offsets`.
        Compare { partition: PartitionName, offsets: Range<i64>, wants_keys: bool },
    }

    /// What is `None` stays as it is.
    #[derive(Default)]
    pub struct Edit {
        pub source: Option<String>,
        pub properties: Option<Properties>,
        pub topics: Option<String>,
        /// Zero is no limit.
        pub bytes_per_second: Option<u64>,
    }

    pub struct LinkView {
        pub name: String,
        pub source: String,
        pub source_cluster_id: String,
        pub pattern: String,
        pub bytes_per_second: Option<u64>,
        pub is_paused: bool,
        pub copies_acls: bool,
        pub copies_quotas: bool,
        pub topics: Vec<TopicView>,
        /// Those of this cluster that are active.
        pub brokers: Vec<i32>,
    }

    pub struct TopicView {
        pub name: String,
        pub id: String,
        pub is_promoted: bool,
        pub is_compacted: bool,
        /// Why it has stopped.
        pub stop: Option<String>,
        pub may_lack_tombstones: bool,
        pub leaders: Vec<Option<i32>>,
    }

    #[derive(Default)]
    pub struct BrokerStatus {
        /// Those that it leads.
        pub partitions: Vec<(PartitionName, PartitionStatus)>,
        pub notes: Vec<Note>,
    }

    #[derive(Default)]
    pub struct PartitionStatus {
        pub start: i64,
        /// The high watermark, or after a promotion the end of the source's batches.
        pub end: i64,
        /// As the source last told it.
        pub source_range: Option<Range<i64>>,
        /// The mirror has all that the source had this long ago.
        pub lag_ms: i64,
        pub problem: Option<String>,
        pub open_producers: Vec<i64>,
        pub recent_producers: Vec<i64>,
    }

    /// Something of the source's that is not copied.
    #[derive(PartialEq, Eq, PartialOrd, Ord)]
    pub struct Note {
        pub kind: NoteKind,
        pub name: String,
        pub reason: String,
    }

    #[derive(Copy, PartialEq, Eq, PartialOrd, Ord)]
    #[serde(rename_all = "kebab-case")]
    pub enum NoteKind {
        /// The last look at the source has failed.
        Source,
        /// A topic whose name is taken here.
        Conflict,
        Topic,
        /// A topic that was promoted, and then deleted here.
        Deleted,
        Setting,
        Group,
        User,
        Acl,
        Quota,
    }

    #[derive(Default)]
    pub struct TopicsReport {
        pub notes: Vec<Note>,
        /// Each with its topic. None is left once they have been applied.
        pub differences: Vec<(String, String)>,
    }

    #[derive(Default)]
    pub struct GroupsReport {
        /// The partitions of `__consumer_offsets` whose groups it covers, and how many there are.
        pub covered: Vec<i32>,
        pub partition_count: usize,
        pub groups: usize,
        /// Those that have members at the source.
        pub active: Vec<String>,
        pub differences: Vec<OffsetDifference>,
        /// Why it may have missed some. Another attempt may do better.
        pub problems: Vec<String>,
        pub notes: Vec<Note>,
    }

    pub struct OffsetDifference {
        pub group: String,
        pub partition: PartitionName,
        /// -1 for none.
        pub source: i64,
        pub here: Option<i64>,
        /// The offset here is no copy.
        pub is_own: bool,
    }

    #[derive(Copy, PartialEq, Eq)]
    pub struct SourceRange {
        pub start: i64,
        pub last_stable: i64,
        pub end: i64,
    }

    #[derive(Default)]
    pub struct Comparison {
        /// Where the next step begins.
        pub next: i64,
        pub batches: u64,
        pub difference: Option<String>,
        /// Of a compacted topic, from the first record that only one side has.
        pub records: Vec<KeyedRecord>,
    }

    /// A hash of its key, its offset, who has it, and whether it is a tombstone.
    #[derive(Copy, PartialEq, Eq)]
    pub struct KeyedRecord(pub u64, pub i64, pub Side, pub bool);

    #[derive(Copy, PartialEq, Eq, PartialOrd, Ord)]
    pub enum Side {
        Both,
        Source,
        Mirror,
    }

    /// With one of Kafka's error codes.
    #[derive(thiserror::Error)]
    #[error("{message}")]
    pub struct Failure {
        pub code: i16,
        pub message: String,
    }
}

/// The security properties for the source. No log may show them.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Properties(pub BTreeMap<String, String>);

impl std::fmt::Debug for Properties {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_set().entries(self.0.keys()).finish()
    }
}

impl Action {
    /// Whether it only reads what is in this cluster's metadata and logs' bounds.
    pub fn only_describes(&self) -> bool {
        matches!(self, Action::List | Action::View | Action::Status { .. })
    }
}

impl PartitionStatus {
    /// In offsets, as a consumer's is. `None` until the source has been heard.
    pub fn lag(&self) -> Option<i64> {
        self.source_range.as_ref().map(|source| (source.end - self.end.max(source.start)).max(0))
    }
}

impl Note {
    pub fn new(kind: NoteKind, name: impl ToString, reason: impl ToString) -> Note {
        Note { kind, name: name.to_string(), reason: reason.to_string() }
    }
}

impl Failure {
    pub fn new(error: ResponseError, message: impl ToString) -> Failure {
        Failure { code: error.code(), message: message.to_string() }
    }

    /// A flag or a property is wrong.
    pub fn invalid(message: impl ToString) -> Failure {
        Failure::new(ResponseError::InvalidConfig, message)
    }

    pub fn refused(message: impl ToString) -> Failure {
        Failure::new(ResponseError::PolicyViolation, message)
    }

    /// Another attempt may succeed.
    pub fn unavailable(message: impl ToString) -> Failure {
        Failure::new(ResponseError::RequestTimedOut, message)
    }

    pub fn is(&self, error: ResponseError) -> bool {
        self.code == error.code()
    }
}

impl From<Refusal> for Failure {
    fn from(refusal: Refusal) -> Failure {
        Failure::new(refusal.error, refusal.message)
    }
}
