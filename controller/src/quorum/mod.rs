//! One controller's part in the Raft quorum: its fsynced log, and the image that the log leads to.
//!
//! Messages and ticks go in through plain calls. [`Quorum::advance`] then does the I/O that they
//! have made necessary, in the order that Raft demands. The members are part of the image.

pub mod inspection;
pub mod items;
mod log_file;
pub mod recovery;
pub mod rollback;
mod store;

use std::{collections::BTreeSet, path::Path, sync::Arc};

use raft::{
    INVALID_ID, RawNode, SnapshotStatus, StateRole,
    eraftpb::{self, ConfChange, ConfChangeType},
};
use ringmill_core::{UniqueId, planted::Bug, runtime::Runtime};

pub use self::log_file::quarantine;
use self::{
    items::{Message, Owner},
    log_file::LogFile,
    rollback::{LogPosition, VoterLogs},
    store::Store,
};
use crate::{
    error::ControllerError,
    metadata::{
        Image, Member,
        records::{self, Record},
    },
};

/// A follower waits for between this many ticks and twice as many before it stands for election.
pub const ELECTION_TICKS: usize = 10;
const HEARTBEAT_TICKS: usize = 3;
const MAX_MESSAGE_BYTES: u64 = 1 << 20;
const MAX_MESSAGES_IN_FLIGHT: usize = 16;

pub struct Quorum {
    runtime: Runtime,
    node: RawNode<Store>,
    file: LogFile,
    /// Ours, since the crate's own draw is one that no seed could replay.
    election_ticks: usize,
    comparison: VoterLogs,
    /// The latest leader's term, and how far that leader knows this log to match its own.
    acknowledged: LogPosition,
    /// Set when the image comes from a snapshot, and so not from the image before it.
    pub has_new_snapshot: bool,
}

impl Quorum {
    /// Recovers the log, if there is one. Its entries are applied by the first [`Quorum::advance`].
    pub async fn open(
        runtime: &Runtime,
        directory: &Path,
        own: &Member,
    ) -> Result<Option<Quorum>, ControllerError> {
        let path = directory.join(log_file::LOG_NAME);
        let parse = |bodies: &[&[u8]]| {
            let store = Store::recover(bodies)
                .map_err(|reason| ControllerError::unreadable(&path, reason))?;
            let Owner { node_id, directory_id, .. } = store.owner;
            match node_id == own.node_id && own.is_in_directory(directory_id) {
                true => Ok(store),
                false => {
                    Err(ControllerError::ForeignLog { path: path.clone(), node_id, directory_id })
                }
            }
        };
        let opened = LogFile::open(runtime.clone(), directory, parse).await?;
        opened.map(|(file, store)| Quorum::new(runtime, file, store)).transpose()
    }

    /// Starts a log. A node that joins a cluster names no `initial_voters`: it learns of them later.
    pub async fn create(
        runtime: &Runtime,
        directory: &Path,
        own: &Member,
        initial_voters: Vec<Member>,
    ) -> Result<Quorum, ControllerError> {
        let records = records::encode([Record::Members(initial_voters)]);
        let mut store = Store::starting_from(&items::Snapshot { index: 0, term: 0, records })
            .expect("members fit any image");
        store.owner = own.into();
        let file = LogFile::create(runtime.clone(), directory, &store.trim()).await?;
        Quorum::new(runtime, file, store)
    }

    pub fn missing_log(directory: &Path) -> ControllerError {
        ControllerError::LogMissing { path: directory.join(log_file::LOG_NAME) }
    }

    fn new(runtime: &Runtime, file: LogFile, mut store: Store) -> Result<Quorum, ControllerError> {
        if Bug::ForgottenVote.is_planted() {
            store.hard_state.vote = INVALID_ID;
        }
        #[cfg(debug_assertions)]
        store.log_ballot();
        let config = raft::Config {
            id: store.owner.raft_id,
            applied: store.snapshot_index(),
            election_tick: ELECTION_TICKS,
            heartbeat_tick: HEARTBEAT_TICKS,
            max_size_per_msg: MAX_MESSAGE_BYTES,
            max_inflight_msgs: MAX_MESSAGES_IN_FLIGHT,
            pre_vote: true,
            check_quorum: true,
            ..raft::Config::default()
        };
        let node = RawNode::new(&config, store, &slog::Logger::root(slog::Discard, slog::o!()))?;
        Ok(Quorum {
            runtime: runtime.clone(),
            node,
            file,
            election_ticks: ELECTION_TICKS,
            comparison: VoterLogs::default(),
            acknowledged: LogPosition::default(),
            has_new_snapshot: true,
        })
    }

    /// All that has committed, and nothing else.
    pub fn image(&self) -> &Arc<Image> {
        &self.node.store().image
    }

    pub fn own_id(&self) -> u64 {
        self.node.raft.id
    }

    pub fn own_directory_id(&self) -> UniqueId {
        self.node.store().owner.directory_id
    }

    pub fn term(&self) -> u64 {
        self.node.raft.term
    }

    pub fn leader(&self) -> Option<u64> {
        Some(self.node.raft.leader_id).filter(|&id| id != INVALID_ID)
    }

    /// Whether this is the leader, with an image that has all that any leader has committed.
    pub fn is_ready_leader(&self) -> bool {
        let raft = &self.node.raft;
        raft.state == StateRole::Leader && self.term_of(self.image().index()) == Some(raft.term)
    }

    pub fn term_of(&self, index: u64) -> Option<u64> {
        self.node.raft.raft_log.term(index).ok()
    }

    /// How far a member's log is known to match, on the leader.
    pub fn matched(&self, member: u64) -> u64 {
        self.node.raft.prs().get(member).map_or(0, |progress| progress.matched)
    }

    /// The index and the records of each applied entry after `index`, unless some are trimmed.
    pub fn applied_after(&self, index: u64) -> Option<impl Iterator<Item = (u64, &[u8])>> {
        let entries = self.node.store().applied_after(index)?.iter();
        Some(entries.map(|entry| (entry.index, &items::records_of(entry)[..])))
    }

    /// A sole member that leads has nobody to hear from.
    pub fn needs_ticks(&self) -> bool {
        self.node.raft.state != StateRole::Leader || self.image().members().len() > 1
    }

    pub fn tick(&mut self) {
        self.node.raft.set_randomized_election_timeout(self.election_ticks);
        if self.node.tick() {
            self.election_ticks = ELECTION_TICKS + self.runtime.random() as usize % ELECTION_TICKS;
        }
    }

    /// Stands for election soon, because there is no leader to wait for. Voters go in turn, so
    /// that they do not split the vote, and a sole one goes now.
    pub fn campaign_soon(&mut self) -> Result<(), ControllerError> {
        let (own, gone) = (self.own_id(), self.leader());
        let voters = store::conf_state(self.image().members()).voters;
        if voters == [own] {
            return Ok(self.node.campaign()?);
        }
        let turn = voters.iter().filter(|&&id| Some(id) != gone).position(|&id| id == own);
        // This also ends the promise to refuse other candidates while the leader may be alive.
        self.node.raft.become_follower(self.term(), INVALID_ID);
        let ticks = 1 + 2 * turn.unwrap_or(0);
        self.node.raft.election_elapsed = self.election_ticks.saturating_sub(ticks);
        Ok(())
    }

    pub fn report_unreachable(&mut self, member: u64) {
        self.node.report_unreachable(member);
    }

    /// Takes a message that was meant for this very directory. A malformed one is dropped.
    pub fn step(&mut self, from: u64, message: Message) -> Result<(), ControllerError> {
        let Some((mut message, snapshot)) = message.unpack() else { return Ok(()) };
        (message.from, message.to) = (from, self.own_id());
        if let Some(snapshot) = snapshot {
            let store = Store::starting_from(&snapshot).map_err(ControllerError::BadMetadata)?;
            message.set_snapshot(store::for_raft(snapshot, store.image.members()));
        }
        if self.allows_candidate(&message) && self.check_log(&mut message)? {
            // It refuses answers from former members.
            _ = self.node.step(message);
        }
        Ok(())
    }

    /// Adds one entry, which commits whole or not at all. Gives its index.
    pub fn propose(&mut self, records: Vec<u8>, changes_members: bool) -> raft::Result<u64> {
        if changes_members {
            // Only its kind matters to the crate, which allows one such entry at a time.
            let change = ConfChange { node_id: self.own_id(), ..ConfChange::default() };
            self.node.propose_conf_change(records, change)?;
        } else {
            self.node.propose(Vec::new(), records)?;
        }
        Ok(self.node.raft.raft_log.last_index())
    }

    /// Fsyncs what must be fsynced, passes each message to `send` as soon as it may go out, and
    /// applies what has committed.
    pub async fn advance(
        &mut self,
        send: &mut dyn FnMut(&Image, u64, Message),
    ) -> Result<(), ControllerError> {
        while self.node.has_ready() {
            let mut ready = self.node.ready();
            let mut sent_snapshots = self.send_all(ready.take_messages(), send);
            let hard_state = self.node.raft.hard_state();
            let has_snapshot = !ready.snapshot().is_empty();
            if has_snapshot {
                let (point, records) = (ready.snapshot().get_metadata(), &ready.snapshot().data);
                let snapshot = items::Snapshot {
                    index: point.index,
                    term: point.term,
                    records: records.to_vec(),
                };
                tracing::info!("taking a snapshot from the leader, at index {}", point.index);
                let old = std::mem::replace(
                    self.node.mut_store(),
                    Store::starting_from(&snapshot).expect("`step` has read it"),
                );
                self.node.mut_store().owner = old.owner;
                self.has_new_snapshot = true;
            } else if ready.must_sync() {
                let mut body = Vec::new();
                items::encode_entries_and_state(ready.entries(), &hard_state, &mut body);
                self.file.append(&body).await?;
            }
            let store = self.node.mut_store();
            ready.take_entries().into_iter().for_each(|entry| store.append(entry));
            #[cfg(debug_assertions)]
            let has_voted = (store.hard_state.term, store.hard_state.vote)
                != (hard_state.term, hard_state.vote);
            store.hard_state = hard_state;
            if has_snapshot {
                self.trim().await?;
            }
            #[cfg(debug_assertions)]
            if has_voted {
                self.node.store().log_ballot();
            }
            self.send_all(ready.take_persisted_messages(), send);
            let mut committed = ready.take_committed_entries();

            let mut after_sync = self.node.advance_append(ready);
            // The commit index goes out with the next frame: an election finds it again.
            if let Some(commit) = after_sync.commit_index() {
                self.node.mut_store().hard_state.commit = commit;
            }
            sent_snapshots.extend(self.send_all(after_sync.take_messages(), send));
            committed.extend(after_sync.take_committed_entries());
            let voters = |image: &Image| store::conf_state(image.members()).voters;
            let old_voters = voters(self.image());
            for entry in committed {
                self.apply(&entry)?;
                self.runtime.yield_if_needed().await;
            }
            // If a restart forgot that this has committed, it would wait for the old voters.
            if voters(self.image()) != old_voters {
                let mut body = Vec::new();
                items::encode_entries_and_state(&[], &self.node.store().hard_state, &mut body);
                self.file.append(&body).await?;
            }
            self.node.advance_apply();
            // If it was lost, the member refuses the next entries, and gets another.
            sent_snapshots
                .iter()
                .for_each(|&to| self.node.report_snapshot(to, SnapshotStatus::Finish));
        }
        Ok(())
    }

    pub fn bytes_since_snapshot(&self) -> u64 {
        self.file.bytes_since_snapshot()
    }

    /// Replaces the applied entries with a snapshot.
    pub async fn trim(&mut self) -> Result<(), ControllerError> {
        self.file.replace(&self.node.mut_store().trim()).await
    }

    /// Gives the members that were sent a snapshot.
    fn send_all(
        &self,
        messages: Vec<eraftpb::Message>,
        send: &mut dyn FnMut(&Image, u64, Message),
    ) -> Vec<u64> {
        for message in messages.iter().filter(|it| self.allows_candidate(it)) {
            send(self.image(), message.to, Message::of(message).expect("no other kind is used"));
        }
        messages.iter().filter(|it| it.has_snapshot()).map(|message| message.to).collect()
    }

    fn apply(&mut self, entry: &eraftpb::Entry) -> Result<(), ControllerError> {
        let image = Arc::make_mut(&mut self.node.mut_store().image);
        (image.apply(entry.index, items::records_of(entry)))
            .map_err(|reason| ControllerError::unreadable(self.file.path(), reason))?;
        if entry.entry_type != eraftpb::EntryType::EntryNormal {
            self.adopt_members()?;
        }
        Ok(())
    }

    /// Brings the crate's idea of the members in line with the image. That is one change, except
    /// on a node that has just joined and knew of nobody.
    fn adopt_members(&mut self) -> Result<(), ControllerError> {
        let wanted = store::conf_state(self.image().members());
        let known = self.node.raft.prs().conf().to_conf_state();
        let mut leaving = BTreeSet::from_iter(known.voters.iter().chain(&known.learners));
        leaving.retain(|id| !wanted.voters.contains(id) && !wanted.learners.contains(id));
        let voters = wanted.voters.iter().filter(|id| !known.voters.contains(id));
        let learners = wanted.learners.iter().filter(|id| !known.learners.contains(id));
        let changes = (voters.map(|id| (ConfChangeType::AddNode, id)))
            .chain(learners.map(|id| (ConfChangeType::AddLearnerNode, id)))
            .chain(leaving.into_iter().map(|id| (ConfChangeType::RemoveNode, id)));
        for (change_type, &node_id) in changes {
            let change = ConfChange { change_type, node_id, ..ConfChange::default() };
            self.node.apply_conf_change(&change)?;
        }
        // The crate leaves a leader in place that is no voter any more.
        if self.node.raft.state == StateRole::Leader && !wanted.voters.contains(&self.own_id()) {
            self.node.raft.become_follower(self.term(), INVALID_ID);
        }
        Ok(())
    }
}
