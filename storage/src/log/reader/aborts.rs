//! Finds the aborted transactions among the batches of a read.

use std::{io, ops::Range};

use futures_channel::oneshot;
use futures_util::lock::Mutex;
use ringmill_core::{Offset, planted::Bug, runtime::Priority};

use crate::{
    AbortedTxn, Log, ReadError, Unavailable,
    directory::ABORT_INDEX,
    log::damage::{IndexKind, rebuild_index},
};

/// A rebuild fails if a checkpoint extends the file meanwhile.
const REBUILD_ATTEMPTS: usize = 3;

#[derive(Default)]
pub struct AbortReader {
    /// Held while indexes get their first checksums.
    deriving: Mutex<()>,
}

impl AbortReader {
    pub async fn aborted_within(
        &self,
        log: &Log,
        offsets: Range<Offset>,
    ) -> Result<Vec<AbortedTxn>, ReadError> {
        self.ensure_abort_checksums(log, &offsets).await?;
        let _files = log.segments.lock_shared().await;
        if offsets.start < log.first_offset() {
            return Err(ReadError::OutOfRange);
        }
        let searches = {
            let (state, disk) = (log.segments.state(), log.shared.runtime.disk());
            let segments = state.segments[state.index_of(offsets.start)..].iter();
            Vec::from_iter(segments.filter(|it| it.aborts.overlaps(&offsets)).map(|it| {
                let path = log.segments.path(it.base_offset, ABORT_INDEX);
                (it.base_offset, it.aborts.within(disk, path, offsets.clone()))
            }))
        };
        let mut found = Vec::new();
        for (base_offset, search) in searches {
            found.extend(
                search
                    .await
                    .inspect_err(|error| log.damage.note_unreadable(log, base_offset, error))?,
            );
        }
        if Bug::HiddenAborts.is_planted() {
            found.clear();
        }
        Ok(found)
    }

    /// Derives from their segments the indexes within `offsets` that have no checksums yet.
    async fn ensure_abort_checksums(
        &self,
        log: &Log,
        offsets: &Range<Offset>,
    ) -> Result<(), ReadError> {
        if log.segments.first_without_checksums(offsets).is_none() {
            return Ok(());
        }
        // In a task, as a rebuild must not be dropped, and may outlast the request.
        let (owned, offsets) = (log.this.upgrade().expect("it is borrowed"), offsets.clone());
        let (sender, outcome) = oneshot::channel();
        log.shared.runtime.spawn(Priority::Request, async move {
            _ = sender.send(owned.reader.aborts.derive_abort_indexes(&owned, &offsets).await);
        });
        outcome.await.unwrap_or(Err(Unavailable::Closed.into()))
    }

    async fn derive_abort_indexes(
        &self,
        log: &Log,
        offsets: &Range<Offset>,
    ) -> Result<(), ReadError> {
        let _turn = self.deriving.lock().await;
        let mut failures = 0;
        while let Some(base) = log.segments.first_without_checksums(offsets) {
            // Until its repair, each retry of a consumer would read the whole segment again.
            if failures == REBUILD_ATTEMPTS || log.damaged_segments().contains(&base) {
                log.suspect(base);
                let path = log.segments.path(base, ABORT_INDEX);
                return Err(io::Error::other(format!("{path:?} cannot be checked")).into());
            }
            match rebuild_index(log, base, IndexKind::Aborts).await {
                Ok(true) => {}
                Ok(false) | Err(ReadError::OutOfRange) => failures += 1,
                Err(error) => return Err(error),
            }
        }
        Ok(())
    }
}
