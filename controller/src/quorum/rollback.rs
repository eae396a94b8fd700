//! Raft takes a voter's disk at its word. These checks catch a log that has gone back in time, and
//! keep it from electing a leader that lacks committed entries.

use std::collections::BTreeSet;

use raft::{
    INVALID_ID, StateRole,
    eraftpb::{self, MessageType},
};
use ringmill_core::{
    BrokerId,
    runtime::{CLOCK_TOLERANCE, Runtime, Tick},
};

use super::Quorum;
use crate::{error::ControllerError, metadata::Member, tagged::payloads};

/// More than a voter that was not heard can be ahead. It serves where the clock is behind the term.
const SKIPPED_TERMS: u64 = 1024;
/// A larger gap between two leaders' terms is a skip, which a wait of some seconds comes before.
const MOST_FAILED_ELECTIONS: u64 = 7;
/// Leader epochs skip to the term, and have 31 bits.
pub const MAX_SKIPPED_TERM: u64 = 1 << 30;
pub const PRODUCER_IDS_PER_TERM: i64 = 1 << 24;
/// `ringmill metadata recover` moves the index on to the next multiple of this.
pub const GENERATION_ENTRIES: u64 = 1 << 40;

payloads! {
    /// An entry of the log. The order is Raft's "more up to date".
    #[derive(Copy, Default, PartialOrd, Ord)]
    pub struct LogPosition {
        pub term: u64,
        pub index: u64,
    }

}

/// What a controller tells others of its log.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct LogState {
    pub term: u64,
    pub is_leader: bool,
    pub last: LogPosition,
    pub committed: LogPosition,
    pub members: Vec<Member>,
}

/// What the other controllers had when this one started.
#[derive(Default)]
pub struct VoterLogs {
    /// This voter may have voted in any term up to this one, and forgotten it.
    pub term: u64,
    pub committed: LogPosition,
    /// Its entries may have committed with this voter's help.
    pub longest: LogPosition,
    /// After this the longest log is no longer waited for.
    pub longest_until: Tick,
    /// Whether a log that may be ahead was not seen.
    pub is_incomplete: bool,
    /// Whether the voters that were heard are a majority without this one.
    pub has_spare_voter: bool,
}

impl LogState {
    /// How often the quorum has been replaced by `ringmill metadata recover`.
    pub fn generation(&self) -> u64 {
        self.committed.index / GENERATION_ENTRIES
    }

    /// Whether `other` is of a quorum that has replaced this log's. An empty log is of none.
    pub fn is_superseded_by(&self, other: &LogState) -> bool {
        self.committed.index > 0 && other.generation() > self.generation()
    }
}

/// The seconds since 2026 began, which is more than any quorum has had elections.
pub fn clock_term(runtime: &Runtime) -> u64 {
    (runtime.wall_clock_ms() / 1000 - 1_767_225_600).clamp(0, MAX_SKIPPED_TERM as i64) as u64
}

/// A voter that is being replaced counts once.
pub fn voter_nodes(members: &[Member]) -> BTreeSet<BrokerId> {
    members.iter().filter(|it| it.is_voter).map(|it| it.node_id).collect()
}

impl Quorum {
    pub fn log_state(&self) -> LogState {
        let (index, term) = self.node.raft.raft_log.commit_info();
        LogState {
            term: self.term(),
            is_leader: self.node.raft.state == StateRole::Leader,
            last: self.last_position(),
            committed: LogPosition { term, index },
            members: self.image().members().to_vec(),
        }
    }

    /// Comes before the first message and the first tick.
    pub fn adopt(&mut self, comparison: VoterLogs) {
        let mut term = self.term().max(comparison.term);
        if comparison.is_incomplete {
            // A run that has been rolled back may have skipped from the same term. By the clock, the
            // later run gets the later term, and so the unheard voter gives way and not the majority.
            term = match clock_term(&self.runtime) {
                by_clock if by_clock + CLOCK_TOLERANCE.as_secs() > term => by_clock.max(term),
                _ => term + SKIPPED_TERMS + self.runtime.random() % SKIPPED_TERMS,
            };
        }
        self.node.raft.become_follower(term, INVALID_ID);
        self.comparison = comparison;
    }

    /// For a leader that has just become active: whether a voter has skipped terms since the last.
    pub fn has_skipped_terms(&self) -> bool {
        let before = self.term_of(self.image().index().saturating_sub(1)).filter(|&term| term > 0);
        before.is_some_and(|before| self.term() > before + MOST_FAILED_ELECTIONS)
    }

    /// Whether a vote may be asked for, or given. Any other message is allowed.
    pub(super) fn allows_candidate(&self, message: &eraftpb::Message) -> bool {
        let VoterLogs { term, committed, longest, longest_until, .. } = self.comparison;
        let is_long_enough = || {
            let least = if self.runtime.now() < longest_until { longest } else { committed };
            LogPosition { term: message.log_term, index: message.index } >= least
        };
        match message.msg_type {
            MessageType::MsgRequestPreVote => is_long_enough(),
            MessageType::MsgRequestVote => is_long_enough() && message.term > term,
            _ => true,
        }
    }

    /// Holds a leader's message against this log, and says whether Raft may have it.
    pub(super) fn check_log(
        &mut self,
        message: &mut eraftpb::Message,
    ) -> Result<bool, ControllerError> {
        if message.term < self.term() {
            return Ok(true);
        }
        let log = &self.node.raft.raft_log;
        let (committed, committed_term) = log.commit_info();
        let conflicts = |index: u64, term: u64| {
            // The term of a trimmed entry reads as zero.
            let differs = |own| own != 0 && own != term;
            index <= committed && (term > committed_term || log.term(index).is_ok_and(differs))
        };
        let (has_diverged, has_lost) = match message.msg_type {
            MessageType::MsgHeartbeat => {
                // It carries no more than the leader has had acknowledged by this member.
                let acknowledged = LogPosition { term: message.term, index: message.commit };
                self.acknowledged = self.acknowledged.max(acknowledged);
                // Entries of earlier terms may not be those that were acknowledged.
                if log.last_term() != message.term {
                    message.commit = message.commit.min(committed);
                }
                (false, acknowledged.index > log.last_index())
            }
            MessageType::MsgAppend => (
                conflicts(message.index, message.log_term)
                    || message.entries.iter().any(|it| conflicts(it.index, it.term)),
                message.term == self.acknowledged.term
                    && (committed + 1..=self.acknowledged.index).contains(&message.index)
                    && !log.match_term(message.index, message.log_term),
            ),
            MessageType::MsgSnapshot => {
                let point = message.get_snapshot().get_metadata();
                (conflicts(point.index, point.term), false)
            }
            _ => (false, false),
        };
        if has_diverged {
            return Err(ControllerError::LogDiverged);
        }
        if has_lost && self.has_spare_voter() {
            return Err(ControllerError::LogRolledBack { path: self.file.path().into() });
        }
        if has_lost {
            tracing::warn!(
                "the metadata log lacks entries that it once had, and copies them again"
            );
            // A leader forgets what its followers have acknowledged only in a new term.
            self.node.raft.become_follower(message.term + 1, INVALID_ID);
        }
        Ok(!has_lost)
    }

    /// Otherwise the others could never commit this voter's replacement.
    fn has_spare_voter(&self) -> bool {
        match self.last_position() < self.comparison.longest {
            true => self.comparison.has_spare_voter,
            false => voter_nodes(self.image().members()).len() > 2,
        }
    }

    fn last_position(&self) -> LogPosition {
        let log = &self.node.raft.raft_log;
        LogPosition { term: log.last_term(), index: log.last_index() }
    }
}
