//! Group commit: whatever arrived while the last round was on the disk makes up the next.

use std::{io, rc::Rc};

use ringmill_core::runtime::Priority;

use crate::{
    Log,
    journal::{Journal, Round},
    log::{FlushOptions, Shared},
};

pub async fn commit_rounds(shared: &Rc<Shared>, journal: &Journal) -> io::Result<()> {
    let direct_bytes = shared.config.direct_commit_bytes.min(journal.max_entry_bytes());
    let has_work =
        || !shared.commits.is_empty() && !shared.cache.is_overfull() || journal.must_leave_file();
    while shared.commits.wait(has_work).await {
        let Some(mut round) = journal.begin_round(shared).await? else { break };
        fill(shared, &mut round, direct_bytes);
        let start = shared.runtime.now();
        shared.reads.note_commit(start);
        let written = journal.write(shared, &round).await;
        if !round.entries.is_empty() {
            shared.activity.borrow_mut().journal_commits.record(shared.runtime.now() - start);
        }
        match written {
            Ok(()) => round.entries.iter().for_each(|entry| entry.log.advance_stored(entry.end)),
            Err(error) => shared.space.make_room(error).await?,
        }
        round.entries.iter().for_each(|entry| entry.log.finish_commit());
    }
    Ok(())
}

/// Takes queued logs in order. One with much to commit writes its own segment, beside the round,
/// so that bulk data is written once and delays nobody else.
fn fill(shared: &Rc<Shared>, round: &mut Round, direct_bytes: u64) {
    while let Some(queued) = shared.commits.pop() {
        let Some(log) = queued.upgrade().filter(|log| log.availability().is_ok()) else { continue };
        if log.end().position - log.stored_position() >= direct_bytes {
            shared.runtime.spawn(Priority::Request, commit_directly(shared.clone(), log));
        } else if !round.try_add(log) {
            return shared.commits.put_back(queued);
        }
    }
}

async fn commit_directly(shared: Rc<Shared>, log: Rc<Log>) {
    let start = shared.runtime.now();
    log.flush(FlushOptions::default()).await;
    shared.activity.borrow_mut().segment_commits.record(shared.runtime.now() - start);
    log.finish_commit();
}
