//! Group commit: whatever arrived while the last round was on the disk makes up the next.

use std::{io, rc::Rc, time::Duration};

use ringmill_core::{runtime::Priority, sync::Permit};

use super::Shared;
use crate::{
    Log,
    journal::{Journal, Round},
    log::Chores,
};

/// For this long after a commit has begun, more are expected.
const PRODUCERS_LINGER: Duration = Duration::from_millis(100);

impl Shared {
    pub fn has_producers(&self) -> bool {
        self.last_commit.get().is_some_and(|at| self.runtime.now() - at < PRODUCERS_LINGER)
    }

    /// Beside commits, consumers' reads go to the disk one at a time. More would fill its queue.
    pub async fn turn_to_read(&self) -> Option<Permit> {
        if self.has_producers() { Some(self.read_turn.acquire(1).await) } else { None }
    }
}

pub async fn commit_rounds(shared: &Rc<Shared>, journal: &Journal) -> io::Result<()> {
    let direct_bytes = shared.config.direct_commit_bytes.min(journal.max_entry_bytes());
    let has_work = || {
        !shared.to_commit.borrow().is_empty() && !shared.cache.is_overfull()
            || journal.must_leave_file()
    };
    while shared.wait(&shared.commit_wanted, has_work).await {
        let Some(mut round) = journal.begin_round(shared).await? else { break };
        fill(shared, &mut round, direct_bytes);
        let start = shared.runtime.now();
        shared.last_commit.set(Some(start));
        let written = journal.write(shared, &round).await;
        if !round.entries.is_empty() {
            shared.activity.borrow_mut().journal_commits.record(shared.runtime.now() - start);
        }
        match written {
            Ok(()) => round.entries.iter().for_each(|entry| entry.log.advance_stored(entry.end)),
            Err(error) => shared.make_room(error).await?,
        }
        round.entries.iter().for_each(|entry| entry.log.finish_commit());
    }
    Ok(())
}

/// Takes queued logs in order. One with much to commit writes its own segment, beside the round,
/// so that bulk data is written once and delays nobody else.
fn fill(shared: &Rc<Shared>, round: &mut Round, direct_bytes: u64) {
    let mut queue = shared.to_commit.borrow_mut();
    while let Some(queued) = queue.pop_front() {
        let Some(log) = queued.upgrade().filter(|log| log.availability().is_ok()) else { continue };
        if log.end().position - log.stored_position() >= direct_bytes {
            shared.runtime.spawn(Priority::Request, commit_directly(shared.clone(), log));
        } else if !round.try_add(log) {
            return queue.push_front(queued);
        }
    }
}

async fn commit_directly(shared: Rc<Shared>, log: Rc<Log>) {
    let start = shared.runtime.now();
    log.flush(Chores::default()).await;
    shared.activity.borrow_mut().segment_commits.record(shared.runtime.now() - start);
    log.finish_commit();
}
