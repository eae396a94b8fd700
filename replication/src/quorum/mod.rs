//! A Raft quorum of one voter, which commits opaque bytes to a synced log.
//!
//! It never ticks: ticks drive heartbeats and elections, and a sole voter has nobody to hear from.

mod items;
mod log_file;
mod store;

use std::path::Path;

use bytes::Bytes;
use raft::{RawNode, StateRole};
use ringmill_core::{BrokerId, UniqueId, runtime::Runtime};

use self::{items::VoterV1, log_file::LogFile, store::Store};
use crate::error::ControllerError;

pub struct Quorum {
    runtime: Runtime,
    node: RawNode<Store>,
    file: LogFile,
}

impl Quorum {
    /// Recovers or founds the log, and wins the election. Gives the snapshot's data too; the
    /// entries after it come from the first [`Quorum::commit`].
    pub async fn open(
        runtime: Runtime,
        directory: &Path,
        node_id: BrokerId,
        directory_id: UniqueId,
        may_found: bool,
    ) -> Result<(Quorum, Vec<u8>), ControllerError> {
        let path = directory.join(log_file::LOG_NAME);
        let parse = |bodies: &[&[u8]]| {
            let (store, snapshot) = Store::recover(bodies)
                .map_err(|reason| ControllerError::unreadable(&path, reason))?;
            require_sole_voter(&store.voters, node_id, directory_id, &path)?;
            Ok((store, snapshot))
        };
        let (file, (store, snapshot)) = match LogFile::open(runtime.clone(), directory, parse)
            .await?
        {
            Some(recovered) => recovered,
            None if may_found => {
                let store = Store::founding(vec![VoterV1 { raft_id: 1, node_id, directory_id }]);
                let body = store.encode(Vec::new());
                (LogFile::create(runtime.clone(), directory, &body).await?, (store, Vec::new()))
            }
            None => return Err(ControllerError::LogMissing { path }),
        };

        let config = raft::Config {
            id: store.voters[0].raft_id,
            applied: store.snapshot_index(),
            pre_vote: true,
            check_quorum: true,
            ..raft::Config::default()
        };
        let mut node =
            RawNode::new(&config, store, &slog::Logger::root(slog::Discard, slog::o!()))?;
        node.campaign()?;
        assert_eq!(node.raft.state, StateRole::Leader, "a sole voter needs only its own vote");
        Ok((Quorum { runtime, node, file }, snapshot))
    }

    pub fn path(&self) -> &Path {
        self.file.path()
    }

    pub fn bytes_since_snapshot(&self) -> u64 {
        self.file.bytes_since_snapshot()
    }

    /// Adds one entry, which commits whole or not at all.
    pub fn propose(&mut self, data: Vec<u8>) -> Result<(), ControllerError> {
        Ok(self.node.propose(Vec::new(), data)?)
    }

    /// Syncs all that was proposed, in one frame, and gives the data of the newly committed entries.
    pub async fn commit(&mut self) -> Result<Vec<Bytes>, ControllerError> {
        let mut committed = Vec::new();
        while self.node.has_ready() {
            let mut ready = self.node.ready();
            if ready.ss().is_some() || self.node.raft.term != self.node.store().hard_state.term {
                self.draw_election_timeout();
            }
            let hard_state = self.node.raft.hard_state();
            if ready.must_sync() {
                let mut body = Vec::new();
                items::encode_progress(ready.entries(), &hard_state, &mut body);
                self.file.append(&body).await?;
            }
            let store = self.node.mut_store();
            ready.take_entries().into_iter().for_each(|entry| store.append(entry));
            store.hard_state = hard_state;
            committed.extend(ready.take_committed_entries());

            let mut after_sync = self.node.advance(ready);
            // The commit index goes out with the next frame: an election finds it again.
            if let Some(commit) = after_sync.commit_index() {
                self.node.mut_store().hard_state.commit = commit;
            }
            committed.extend(after_sync.take_committed_entries());
            self.node.advance_apply();
        }
        Ok(committed.into_iter().map(|entry| entry.data).collect())
    }

    /// Trims the log: `data` takes the place of every entry that [`Quorum::commit`] has given.
    pub async fn snapshot(&mut self, data: Vec<u8>) -> Result<(), ControllerError> {
        let applied = self.node.raft.raft_log.applied;
        self.node.mut_store().trim(applied);
        self.file.replace(&self.node.store().encode(data)).await
    }

    /// At each change of term or role the crate draws its own, which no seed could replay.
    fn draw_election_timeout(&mut self) {
        let shortest = self.node.raft.election_timeout();
        let extra = self.runtime.random() as usize % shortest;
        self.node.raft.set_randomized_election_timeout(shortest + extra);
    }
}

fn require_sole_voter(
    voters: &[VoterV1],
    node_id: BrokerId,
    directory_id: UniqueId,
    path: &Path,
) -> Result<(), ControllerError> {
    if matches!(voters, [sole] if sole.node_id == node_id && sole.directory_id == directory_id) {
        return Ok(());
    }
    let describe = |voter: &VoterV1| {
        format!("node {} with directory id {}", voter.node_id, voter.directory_id)
    };
    let voters = voters.iter().map(describe).collect::<Vec<_>>().join(" and ");
    Err(ControllerError::NotTheVoter { path: path.to_owned(), voters, node_id, directory_id })
}
