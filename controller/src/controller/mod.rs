//! The only writer of metadata. This file does the waiting; the decisions are plain functions.
//!
//! Every controller runs its part of the quorum. The leader also works in rounds: it takes the
//! requests that are waiting, commits all their records as one entry, and answers.

mod brokers;
mod comparison;
mod configs;
mod desk;
mod draft;
mod election;
mod handle;
mod internal;
mod members;
mod names;
mod office;
mod partitions;
mod placement;
mod probes;
mod quotas;
mod recovery;
mod requests;
mod security;
mod sessions;
#[cfg(test)]
mod tests;
mod topics;

use std::{convert::Infallible, rc::Rc};

use ringmill_core::{UniqueId, runtime::Tick};

pub(crate) use self::desk::{Caller, Desk, Event, METADATA_WAIT};
use self::office::{Office, Replies, Round};
pub use self::{
    handle::{ControllerHandle, Requests, channel},
    internal::{OFFSETS_TOPIC, TRANSACTIONS_TOPIC},
    names::{MAX_TOPIC_NAME_BYTES, check_topic_name, has_only_topic_characters},
    recovery::ACCEPT_LOSS_COMMAND,
    requests::*,
    security::check_upgraded,
    topics::{MAX_PARTITIONS_PER_REQUEST, METADATA_TOPIC},
};
pub use crate::error::ControllerError;
use crate::{
    cluster::{Cluster, Seat, comparison::compare},
    metadata::{Endpoint, Member},
    peer::{
        links::Links,
        messages::{Answer, Formation, Peer},
    },
    quorum::{ELECTION_TICKS, Quorum},
};

pub(crate) struct Controller {
    cluster: Rc<Cluster>,
    quorum: Quorum,
    links: Links,
    /// The sender of the last messages, who may not be in the image yet.
    last_sender: Option<Peer>,
    office: Option<Office>,
    /// The index of the entry that is on its way, and the replies that wait for it.
    proposed: Option<(u64, Replies)>,
    next_tick: Tick,
}

impl Controller {
    pub fn new(cluster: Rc<Cluster>, quorum: Quorum, own: &Member) -> Controller {
        let links = Links::new(cluster.clone(), Peer { raft_id: quorum.own_id(), ..own.into() });
        let next_tick = cluster.runtime.now();
        Controller {
            cluster,
            quorum,
            links,
            last_sender: None,
            office: None,
            proposed: None,
            next_tick,
        }
    }

    pub async fn run(mut self, would_found_alone: bool) -> Result<Infallible, ControllerError> {
        self.advance().await?;
        let own = self.cluster.config.node_id;
        let is_other_voter = |member: &Member| member.is_voter && member.node_id != own;
        if would_found_alone && self.quorum.image().members().iter().any(is_other_voter) {
            return Err(ControllerError::ListsOnlyItself);
        }
        let (state, raft_id) = (self.quorum.log_state(), self.quorum.own_id());
        self.quorum.adopt(compare(&self.cluster, &state, raft_id).await?);
        self.quorum.hasten_election()?;
        loop {
            for event in self.cluster.desk.events.take() {
                self.handle(event)?;
            }
            let now = self.cluster.runtime.now();
            if now >= self.next_tick {
                self.next_tick = now + self.cluster.config.election_timeout / ELECTION_TICKS as u32;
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
        match (event, &mut self.office) {
            (Event::Raft(batch), office) => {
                let from = batch.from;
                let known =
                    self.quorum.image().members().iter().find(|it| it.raft_id == from.raft_id);
                if known.is_some_and(|member| member.directory_id != from.directory_id) {
                    return Ok(());
                }
                office.iter_mut().for_each(|office| office.note_heard(from.raft_id));
                self.links.connect(from.clone());
                batch.messages.into_iter().try_for_each(|it| self.quorum.step(from.raft_id, it))?;
                self.last_sender = Some(from);
            }
            (Event::Unreachable { member, is_gone: true }, _)
                if self.quorum.leader() == Some(member) =>
            {
                self.quorum.hasten_election()?
            }
            (Event::Unreachable { member, .. }, _) => self.quorum.report_unreachable(member),
            (Event::HungUp(broker), Some(office)) => {
                office.probes.probe(self.quorum.image(), broker)
            }
            (Event::Dead(broker), Some(office)) => office.note_dead(broker),
            (Event::HungUp(_) | Event::Dead(_), None) => {}
            (Event::Superseded, _) => return Err(ControllerError::LogDiverged),
        }
        Ok(())
    }

    /// Lets Raft do its work, and then tells everyone who waits for the outcome.
    async fn advance(&mut self) -> Result<(), ControllerError> {
        // A leader sends entries before it has synced them.
        self.cluster.desk.log.replace(Some(self.quorum.log_state()));
        let links = &mut self.links;
        self.quorum
            .advance(&mut |image, to, message| links.send(image.members(), to, message))
            .await?;
        self.publish_image()?;
        let (image, term) = (self.quorum.image(), self.quorum.term());

        // Even a refusal waits for the commit, since it may rest on its round's records.
        if let Some((index, replies)) = self.proposed.take_if(|(index, _)| *index <= image.index())
            && self.quorum.term_of(index) == self.office.as_ref().map(|office| office.term)
        {
            replies
                .into_iter()
                .for_each(|(caller, reply)| _ = caller.send(Answer { index, reply }));
        }
        if self.office.take_if(|it| it.term != term || !self.quorum.is_in_office()).is_some() {
            tracing::info!("no longer the active controller");
            self.proposed = None;
        }
        if self.office.is_none() && self.quorum.is_in_office() {
            if image.members().len() > 1 {
                tracing::info!("now the active controller, in term {term}");
            }
            self.office =
                Some(Office::take(&self.cluster, term, image, self.quorum.has_skipped_terms()));
        }
        self.cluster.set_seat(match &self.office {
            // Without a cluster id it could not tell a stray node.
            Some(_) if image.cluster_id() == UniqueId::NONE => Seat::Unknown,
            Some(_) => Seat::Here { term },
            None => self.other_leader().map_or(Seat::Unknown, Seat::At),
        });
        if self.office.is_none() {
            // Their callers ask again elsewhere.
            self.cluster.desk.jobs.take();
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
        let founders = if is_new { image.members().to_vec() } else { Vec::new() };
        if has_caught_up && before.members() != image.members() {
            self.links.keep_only(image.members());
        }
        if has_caught_up && (before.index() != image.index() || before.members() != image.members())
        {
            self.cluster.image.set(image.clone());
        }
        let desk = &self.cluster.desk;
        desk.formation.replace(Formation::Formed { cluster_id: self.cluster.id(), founders });
        desk.log.replace(Some(self.quorum.log_state()));
        Ok(())
    }

    fn other_leader(&self) -> Option<Endpoint> {
        let leader = self.quorum.leader().filter(|&id| id != self.quorum.own_id())?;
        let members = self.quorum.image().members().iter().map(Peer::from);
        let mut peers = self.last_sender.clone().into_iter().chain(members);
        peers.find(|peer| peer.raft_id == leader).map(|peer| peer.endpoint)
    }

    /// Says whether it has proposed anything.
    fn start_round(&mut self) -> Result<bool, ControllerError> {
        let Some(office) = self.office.as_mut().filter(|_| self.proposed.is_none()) else {
            return Ok(false);
        };
        let Round { draft, replies } = office.decide_round(&self.quorum);
        if draft.records.is_empty() {
            let index = draft.index();
            replies
                .into_iter()
                .for_each(|(caller, reply)| _ = caller.send(Answer { index, reply }));
            return Ok(false);
        }
        self.proposed = Some((self.quorum.propose(draft.records, draft.changes_members)?, replies));
        Ok(true)
    }

    async fn wait(&self) {
        let (desk, runtime) = (&self.cluster.desk, &self.cluster.runtime);
        let is_free = self.proposed.is_none();
        let work = desk.rung.until(|| {
            !desk.events.borrow().is_empty() || is_free && !desk.jobs.borrow().is_empty()
        });
        let chore = self.office.as_ref().filter(|_| is_free).and_then(Office::next_chore);
        let tick = self.quorum.needs_ticks().then_some(self.next_tick);
        match chore.into_iter().chain(tick).min() {
            Some(deadline) => _ = runtime.until(deadline, work).await,
            None => work.await,
        }
    }
}
