//! Group commit: whatever arrived while the last round was on the disk makes up the next.

use std::{io, rc::Rc};

use ringmill_core::runtime::Priority;

use super::pacing::Pacing;
use crate::{
    Log,
    journal::{Journal, Round},
    log::{FlushOptions, Shared},
};

pub async fn commit_rounds(shared: &Rc<Shared>, journal: &Journal) -> io::Result<()> {
    let direct_bytes = shared.config.direct_commit_bytes.min(journal.max_entry_bytes());
    let has_work =
        || !shared.commits.is_empty() && !shared.cache.is_overfull() || journal.must_leave_file();
    let mut pacing = Pacing::default();
    while shared.commits.wait(has_work).await {
        if let Some(due) = pacing.next_round(shared) {
            shared.runtime.sleep_until(due).await;
        }
        let Some(mut round) = journal.begin_round(shared).await? else { break };
        fill(shared, &mut round, direct_bytes);
        let start = shared.runtime.now();
        shared.reads.note_commit(start);
        let written = journal.write(shared, &round).await;
        if !round.entries.is_empty() {
            let took = shared.runtime.recent() - start;
            shared.activity.borrow_mut().journal_commits.record(took);
            pacing.note_round(shared, round.bytes(), start, took);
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
        if log.end().position - log.stored_position() >= direct_bytes || log.skips_journal().get() {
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
