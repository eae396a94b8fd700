//! Retention and compaction of one replica, and what the replicas tell each other of them.
//!
//! Only the leader applies the retention limits, and followers adopt its start. Each replica compacts
//! by itself, and the leader works out how far all have, which is how far any may forget tombstones.

use std::{collections::BTreeMap, rc::Rc};

use bytes::Bytes;
use futures_channel::oneshot;
use kafka_protocol::{ResponseError, messages::fetch_request::FetchPartition};
use ringmill_core::{BrokerId, Offset, runtime::Priority};
use ringmill_storage::CompactionBudget;

use super::{LeaderTenure, Replica, Role, error_for_unavailable, tiered};
use crate::leader::{DiskSpace, FollowerState};

/// A tagged field of ours on a follower's Fetch partition: its clean end. In the reply, the
/// lowest of all. Kafka's own tags count from zero.
pub const CLEAN_END_TAG: i32 = 10_000;

/// Zero where the tag is absent.
pub(super) fn read_clean_end(tags: &BTreeMap<i32, Bytes>) -> Offset {
    let field = tags.get(&CLEAN_END_TAG).and_then(|bytes| bytes.first_chunk());
    Offset(field.map_or(0, |&bytes| i64::from_be_bytes(bytes)))
}

/// On a follower's Fetch partition, unless its disk has room: whether it has turned records down.
const DISK_SPACE_TAG: i32 = 10_001;

impl FollowerState {
    pub fn read(asked: &FetchPartition) -> FollowerState {
        let tags = &asked.unknown_tagged_fields;
        let room = match tags.get(&DISK_SPACE_TAG).map(|field| &field[..]) {
            None => DiskSpace::Enough,
            Some([0]) => DiskSpace::Scarce,
            Some(_) => DiskSpace::Exhausted,
        };
        FollowerState {
            start: Offset(asked.log_start_offset),
            clean_end: read_clean_end(tags),
            room,
        }
    }
}

impl Replica {
    /// What [`FollowerState::read`] needs besides Kafka's fields.
    pub(super) fn follower_state_tags(&self, has_refused: bool) -> BTreeMap<i32, Bytes> {
        let log = self.log();
        let clean_end =
            |_| (CLEAN_END_TAG, Bytes::copy_from_slice(&log.clean_end().0.to_be_bytes()));
        let room = || (DISK_SPACE_TAG, Bytes::copy_from_slice(&[has_refused.into()]));
        log.config()
            .compaction
            .map(clean_end)
            .into_iter()
            .chain(self.store.is_full().then(room))
            .collect()
    }

    pub async fn apply_retention(&self) {
        let log = self.log();
        let start = log.start_offset();
        tiered::review_uploaded(self);
        if log.apply_retention().await.is_ok() && log.start_offset() > start {
            tracing::info!("{self}: deleted the records before offset {}", log.start_offset());
            self.share_log_state();
        }
    }

    /// As [`ringmill_storage::Log::compact`].
    pub async fn compact(&self, budget: &dyn Fn() -> CompactionBudget) {
        self.share_log_state();
        self.log().compact(budget).await;
        self.share_log_state();
    }

    /// Raises a leader's start to `before`, which it gives back. `None` is the high watermark.
    pub async fn delete_records(
        self: &Rc<Self>,
        before: Option<Offset>,
    ) -> Result<Offset, ResponseError> {
        let (this, log, (report, outcome)) = (self.clone(), self.log(), oneshot::channel());
        let before = before.unwrap_or(log.high_watermark().offset);
        if before > log.high_watermark().offset {
            return Err(ResponseError::OffsetOutOfRange);
        }
        // The caller may be dropped at any moment, and a write must not be.
        self.context.runtime.spawn(Priority::Request, async move {
            _ = report
                .send(log.advance_start_offset(before).await.inspect(|()| this.share_log_state()));
        });
        outcome
            .await
            .expect("the task always reports")
            .map(|()| before)
            .map_err(error_for_unavailable)
    }

    /// Waits until all live followers start at `before` or later, and gives the lowest start.
    pub async fn until_start_is_adopted(
        &self,
        tenure: LeaderTenure,
        before: Offset,
    ) -> Result<Offset, ResponseError> {
        let log = self.log();
        let outcome = || {
            if self.check_leader(None).ok() != Some(tenure) {
                return Some(Err(ResponseError::NotLeaderOrFollower));
            }
            let lowest =
                self.as_leader(|leader, view| leader.lowest_start(view, log.start_offset()));
            lowest.filter(|&lowest| lowest >= before).map(Ok)
        };
        log.until(outcome).await.map_err(error_for_unavailable)?
    }

    pub(crate) fn note_follower_state(&self, follower: BrokerId, state: FollowerState) {
        if self.as_leader(|leader, _| leader.note_follower_state(follower, state)) == Some(true) {
            self.share_log_state();
            self.log().wake_waiters();
        }
    }

    /// Makes the leader's start a follower's, once its high watermark is there.
    pub(super) fn adopt_start(self: &Rc<Self>, start: Offset) {
        if start <= self.log().start_offset()
            || self.following.start_to_adopt.replace(start) == start
        {
            return;
        }
        let (this, log) = (self.clone(), self.log());
        self.context.runtime.spawn(Priority::Background, async move {
            let is_wanted = || this.following.start_to_adopt.get() == start;
            let reached = || (!is_wanted() || log.high_watermark().offset >= start).then_some(());
            if log.until(reached).await.is_ok()
                && is_wanted()
                && log.advance_start_offset(start).await.is_ok()
            {
                this.share_log_state();
                // Or the files would stay for up to two intervals between checks.
                this.apply_retention().await;
            }
        });
    }

    pub(crate) fn share_log_state(&self) {
        let log = self.log();
        match &*self.role.borrow() {
            Role::Leading(leader) => {
                log.note_clean_everywhere(leader.lowest_clean_end(tiered::lowest_clean_end(self)))
            }
            Role::Following(leader) => self.context.fetcher(*leader).name_again(self.id()),
            Role::Waiting | Role::Truncating => {}
        }
        self.tell_followers();
    }
}
