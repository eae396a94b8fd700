//! The only writer of metadata. This module does the waiting, and `decisions` the rest.
//!
//! Every controller runs its part of the quorum. The leader also works in rounds: it takes the
//! requests that are waiting, commits all their records as one entry, and answers.

mod active;
mod log_comparison;
mod probes;

use std::{convert::Infallible, rc::Rc, time::Duration};

use ringmill_core::{UniqueId, runtime::Tick, summary::SummaryLog};

use self::{
    active::{ActiveController, Replies, Round},
    log_comparison::compare,
};
use crate::{
    cluster::{Cluster, ControllerLocation, Event},
    decisions::change_log::{self, Cause, Change, PartitionChanges},
    error::ControllerError,
    messages::{Answer, BootstrapState, RaftPeer},
    metadata::{Endpoint, Member},
    network::RaftTransport,
    quorum::{ELECTION_TICKS, Quorum},
};

/// After the leader's process has ended: time for the other voters to see that too.
const ELECTION_DELAY: Duration = Duration::from_millis(10);

pub(crate) struct Controller {
    cluster: Rc<Cluster>,
    quorum: Quorum,
    transport: RaftTransport,
    /// The sender of the last messages, who may not be in the image yet.
    last_sender: Option<RaftPeer>,
    active: Option<ActiveController>,
    /// The index of the entry that is on its way, and what waits for it.
    proposed: Option<(u64, Replies, PartitionChanges)>,
    change_log: SummaryLog<(Cause, Change)>,
    next_tick: Tick,
}

impl Controller {
    pub fn new(cluster: Rc<Cluster>, quorum: Quorum, own: &Member) -> Controller {
        let transport = RaftTransport::new(
            cluster.clone(),
            RaftPeer { raft_id: quorum.own_id(), ..own.into() },
        );
        let next_tick = cluster.runtime.now();
        Controller {
            change_log: SummaryLog::new(cluster.runtime.clone(), change_log::write),
            cluster,
            quorum,
            transport,
            last_sender: None,
            active: None,
            proposed: None,
            next_tick,
        }
    }

    pub async fn run(mut self, bootstraps_alone: bool) -> Result<Infallible, ControllerError> {
        self.advance().await?;
        let own = self.cluster.config.node_id;
        let is_other_voter = |member: &Member| member.is_voter && member.node_id != own;
        if bootstraps_alone && self.quorum.image().members().iter().any(is_other_voter) {
            return Err(ControllerError::ListsOnlyItself);
        }
        let (state, raft_id) = (self.quorum.log_state(), self.quorum.own_id());
        self.quorum.adopt(compare(&self.cluster, &state, raft_id).await?);
        self.quorum.campaign_soon()?;
        loop {
            for event in self.cluster.queue.take_events() {
                self.handle(event)?;
            }
            let now = self.cluster.runtime.now();
            if now >= self.next_tick {
                self.next_tick =
                    now + self.cluster.config.timeouts.election / ELECTION_TICKS as u32;
                self.quorum.tick();
            }
            self.advance().await?;
            if self.quorum.bytes_since_snapshot() > self.cluster.config.snapshot_threshold_bytes {
                self.quorum.trim().await?;
            }
            if !self.start_round()? {
                self.wait().await;
            }
            self.cluster.runtime.yield_if_needed().await;
        }
    }

    fn handle(&mut self, event: Event) -> Result<(), ControllerError> {
        match (event, &mut self.active) {
            (Event::Raft(batch), active) => {
                let from = batch.from;
                let known =
                    self.quorum.image().members().iter().find(|it| it.raft_id == from.raft_id);
                if known.is_some_and(|member| member.directory_id != from.directory_id) {
                    return Ok(());
                }
                active.iter_mut().for_each(|active| active.note_heard(from.raft_id));
                self.transport.connect(from.clone());
                batch.messages.into_iter().try_for_each(|it| self.quorum.step(from.raft_id, it))?;
                self.last_sender = Some(from);
            }
            (Event::Unreachable { member, is_gone: true }, _)
                if self.quorum.leader() == Some(member) =>
            {
                self.next_tick = self.next_tick.min(self.cluster.runtime.now() + ELECTION_DELAY);
                self.quorum.campaign_soon()?
            }
            (Event::Unreachable { member, .. }, _) => self.quorum.report_unreachable(member),
            (Event::HungUp(broker), Some(active)) => {
                active.probes.probe(self.quorum.image(), broker)
            }
            (Event::Dead(broker), Some(active)) => active.note_dead(broker),
            (Event::HungUp(_) | Event::Dead(_), None) => {}
            (Event::Superseded, _) => return Err(ControllerError::LogDiverged),
        }
        Ok(())
    }

    /// Lets Raft do its work, and then tells everyone who waits for the outcome.
    async fn advance(&mut self) -> Result<(), ControllerError> {
        // A leader sends entries before it has fsynced them.
        self.cluster.status.log.replace(Some(self.quorum.log_state()));
        let transport = &mut self.transport;
        self.quorum
            .advance(&mut |image, to, message| transport.send(image.members(), to, message))
            .await?;
        self.publish_image()?;
        let (image, term) = (self.quorum.image(), self.quorum.term());

        // Even a refusal waits for the commit, since it may rest on its round's records.
        if let Some((index, replies, changes)) =
            self.proposed.take_if(|(index, ..)| *index <= image.index())
            && self.quorum.term_of(index) == self.active.as_ref().map(|active| active.term)
        {
            self.change_log.append(changes);
            replies
                .into_iter()
                .for_each(|(caller, reply)| _ = caller.send(Answer { index, reply }));
        }
        if self.active.take_if(|it| it.term != term || !self.quorum.is_ready_leader()).is_some() {
            tracing::info!("no longer the active controller");
            self.proposed = None;
        }
        if self.active.is_none() && self.quorum.is_ready_leader() {
            if image.members().len() > 1 {
                tracing::info!("now the active controller, in epoch {term}");
            }
            self.active = Some(ActiveController::new(
                &self.cluster,
                term,
                image,
                self.quorum.has_skipped_terms(),
            ));
        }
        self.cluster.set_location(match &self.active {
            // Without a cluster id it could not tell a stray node.
            Some(_) if image.cluster_id() == UniqueId::NONE => ControllerLocation::Unknown,
            Some(_) => ControllerLocation::Local { term },
            None => {
                self.other_leader().map_or(ControllerLocation::Unknown, ControllerLocation::Remote)
            }
        });
        if self.active.is_none() {
            // Their callers ask again elsewhere.
            self.cluster.queue.drop_requests();
        }
        Ok(())
    }

    fn publish_image(&mut self) -> Result<(), ControllerError> {
        let before = self.cluster.image.get();
        // A log that replaces another starts behind what that one has published.
        let has_caught_up = self.quorum.image().index() >= before.index();
        if has_caught_up
            && std::mem::take(&mut self.quorum.has_new_snapshot)
            && !self.quorum.image().follows(&before)
        {
            return Err(ControllerError::MustRestart);
        }
        let image = self.quorum.image();
        let is_new = image.cluster_id() == UniqueId::NONE;
        let initial_voters = if is_new { image.members().to_vec() } else { Vec::new() };
        if has_caught_up && before.members() != image.members() {
            self.transport.keep_only(image.members());
        }
        if has_caught_up && (before.index() != image.index() || before.members() != image.members())
        {
            self.cluster.image.set(image.clone());
        }
        let status = &self.cluster.status;
        status.bootstrap.replace(BootstrapState::Bootstrapped {
            cluster_id: self.cluster.id(),
            initial_voters,
        });
        status.log.replace(Some(self.quorum.log_state()));
        Ok(())
    }

    fn other_leader(&self) -> Option<Endpoint> {
        let leader = self.quorum.leader().filter(|&id| id != self.quorum.own_id())?;
        let members = self.quorum.image().members().iter().map(RaftPeer::from);
        let mut peers = self.last_sender.clone().into_iter().chain(members);
        peers.find(|peer| peer.raft_id == leader).map(|peer| peer.endpoint)
    }

    /// Says whether it has proposed anything.
    fn start_round(&mut self) -> Result<bool, ControllerError> {
        let Some(active) = self.active.as_mut().filter(|_| self.proposed.is_none()) else {
            return Ok(false);
        };
        let Round { delta, replies } = active.decide_round(&self.quorum);
        if delta.records.is_empty() {
            let index = delta.index();
            replies
                .into_iter()
                .for_each(|(caller, reply)| _ = caller.send(Answer { index, reply }));
            return Ok(false);
        }
        let index = self.quorum.propose(delta.records, delta.changes_members)?;
        self.proposed = Some((index, replies, delta.partition_changes));
        Ok(true)
    }

    async fn wait(&self) {
        let (runtime, is_free) = (&self.cluster.runtime, self.proposed.is_none());
        let work = self.cluster.queue.until_work(is_free);
        let scheduled =
            self.active.as_ref().filter(|_| is_free).and_then(ActiveController::next_deadline);
        let tick = self.quorum.needs_ticks().then_some(self.next_tick);
        match scheduled.into_iter().chain(tick).min() {
            Some(deadline) => _ = runtime.until(deadline, work).await,
            None => work.await,
        }
    }
}
