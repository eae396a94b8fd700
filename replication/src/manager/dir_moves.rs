//! The steps with which a replica goes to another log directory. It keeps its shard and its role.

use std::{io, rc::Rc};

use ringmill_core::{PartitionId, runtime::Priority, throttle::Throttle};
use ringmill_storage::{FutureLog, StorageError};

use super::{Moves, ReplicaManager};

/// Each step ends with an fsync.
const STEP_BYTES: u64 = 8 << 20;
/// Requests wait while the rest is copied, so it must be small.
const MAX_REST_BYTES: u64 = 32 << 20;

pub struct DirMoves<'a>(pub &'a Rc<ReplicaManager>);

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum CopyState {
    Behind,
    CaughtUp,
    /// The log is being opened, truncated or repaired.
    Unavailable,
    /// A new replica has been created in that very directory.
    Needless,
}

impl DirMoves<'_> {
    /// Creates the future log. False if the replica is in that directory already.
    pub async fn begin(&self, id: PartitionId, to: usize) -> Result<bool, StorageError> {
        if self.0.stores.dir_index_of(id) == Some(to) {
            return Ok(false);
        }
        let future = self.0.stores.store_at(to)?.create_future_log(id).await?;
        self.0.future_logs.borrow_mut().insert(id, Rc::new(future));
        Ok(true)
    }

    /// Copies a little, unless `throttle` forbids it. Without one it does not wait.
    pub async fn copy(
        &self,
        id: PartitionId,
        to: usize,
        throttle: Option<&Throttle>,
    ) -> Result<CopyState, StorageError> {
        let runtime = &self.0.context.runtime;
        if self.0.stores.dir_index_of(id) == Some(to) {
            return Ok(CopyState::Needless);
        }
        if let Some(until) = throttle.and_then(|it| it.holds_until(runtime.now())) {
            runtime.sleep_until(until).await;
            return Ok(CopyState::Behind);
        }
        let is_lost = self.0.is_offline(id) && !self.0.damaged.borrow().contains(&id);
        if is_lost || !self.0.has(id) {
            return Err(io::Error::other("the replica is offline, or has left this broker").into());
        }
        let log = self.0.get(id).ok().map(|replica| replica.log());
        let log = log.filter(|log| log.availability().is_ok() && !log.is_damaged());
        let (Some(log), Some(future)) = (log, self.future(id)) else {
            return Ok(CopyState::Unavailable);
        };
        let limit = throttle.and_then(Throttle::rate).map_or(STEP_BYTES, |rate| rate / 4);
        let progress = future.copy(&log, limit.min(STEP_BYTES)).await?;
        throttle.inspect(|it| it.spend(progress.bytes as usize, runtime.now()));
        Ok(if progress.has_caught_up { CopyState::CaughtUp } else { CopyState::Behind })
    }

    /// The bytes of a replica's future log, and an estimate of the offsets that it lacks.
    pub fn progress(&self, id: PartitionId) -> Option<(u64, i64)> {
        let log = self.0.get(id).ok()?.log();
        let behind = self.future(id).map_or(log.size(), |it| it.bytes_behind(&log));
        let offsets = (log.end_offset().0 - log.first_offset().0) as f64;
        let lag = (offsets * behind as f64 / log.size().max(1) as f64).ceil();
        Some((log.size() - behind, lag as i64))
    }

    /// Comes after [`Moves::prepare`] and [`Moves::until_drained`], and takes the place of the other
    /// steps there. False if something is in the way for now. The replica is open again on return,
    /// unless a directory has failed.
    pub async fn switch(&self, id: PartitionId, to: usize) -> Result<bool, StorageError> {
        let (Ok(replica), Some(future)) = (self.0.get(id), self.future(id)) else {
            return Ok(false);
        };
        let (log, moves) = (replica.log(), Moves(self.0));
        let is_near = future.is_copy_of(&log) && future.bytes_behind(&log) <= MAX_REST_BYTES;
        let Some((handover, departure)) = is_near.then(|| moves.depart(id)).flatten() else {
            return Ok(false);
        };
        moves.expect(handover);
        let (arrival, closed) = departure.close().await;
        let switching = async {
            closed?;
            future.complete(&log).await?;
            future.retire(&log).await?;
            self.0.stores.unassign(id);
            self.0.stores.assign(id, to);
            future.promote(&log).await
        };
        let outcome = switching.await;
        moves.arrive(arrival).await;
        outcome.map(|()| true)
    }

    /// Removes the future log in the background, or after a switch the old one.
    pub fn end(&self, id: PartitionId) {
        if let Some(future) = self.0.future_logs.borrow_mut().remove(&id) {
            self.0
                .context
                .runtime
                .spawn(Priority::Background, async move { future.clean_up().await });
        }
    }

    fn future(&self, id: PartitionId) -> Option<Rc<FutureLog>> {
        self.0.future_logs.borrow().get(&id).cloned()
    }
}
