//! The active controller's rounds: which decision each request gets, and what is due unasked.

use std::{collections::BTreeMap, rc::Rc};

use futures_channel::oneshot;
use kafka_protocol::ResponseError;
use ringmill_core::{UniqueId, runtime::Tick};

use super::probes::Probes;
use crate::{
    cluster::{Cluster, QueuedRequest},
    decisions::{
        auto_rebalance::AutoRebalancer,
        brokers, bucket, configs,
        delta::{Context, MetadataDelta},
        election::Election,
        internal_topics, links,
        log_reports::Reports,
        members::{self, MemberProgress},
        partitions, quotas, recovery, security,
        sessions::{Origin, Sessions},
        topics,
    },
    messages::{Answer, BrokerIdAndEpoch, Reply, Request},
    metadata::{Image, Member, MetadataVersions, records::Record},
    planner::Load,
    quorum::Quorum,
    requests::{QuorumFollower, QuorumState, Refusal},
};

/// A round takes no further request once it has this many bytes of records, and one answer to a
/// broker that follows the log no further entry.
const ROUND_BYTES: usize = 1 << 20;
const PRODUCER_ID_BLOCK: i64 = 1000;
/// A learner counts as caught up within this many entries of the end.
const MAX_LAG_ENTRIES: u64 = 16;

/// What a leader keeps for the length of its term.
pub struct ActiveController {
    cluster: Rc<Cluster>,
    pub term: u64,
    must_skip_epochs: bool,
    since: Tick,
    sessions: Sessions,
    reports: Reports,
    /// By raft id.
    heard_at: BTreeMap<u64, Tick>,
    pub probes: Rc<Probes>,
    dead: Vec<BrokerIdAndEpoch>,
    rebalance_at: Option<Tick>,
    auto_rebalancer: Option<AutoRebalancer>,
}

pub type Replies = Vec<(oneshot::Sender<Answer>, Reply)>;

pub struct Round {
    pub delta: MetadataDelta,
    pub replies: Replies,
}

impl ActiveController {
    pub fn new(
        cluster: &Rc<Cluster>,
        term: u64,
        image: &Image,
        must_skip_epochs: bool,
    ) -> ActiveController {
        let now = cluster.runtime.now();
        let active = ActiveController {
            cluster: cluster.clone(),
            term,
            must_skip_epochs,
            since: now,
            sessions: Sessions::fresh(image, now, cluster.config.timeouts.session),
            reports: Reports::default(),
            heard_at: BTreeMap::new(),
            probes: Probes::new(cluster),
            dead: Vec::new(),
            rebalance_at: None,
            auto_rebalancer: cluster
                .config
                .auto_rebalance_delay
                .map(|it| AutoRebalancer::new(it, now)),
        };
        let others = image.brokers().filter(|broker| broker.id != cluster.config.node_id);
        others.for_each(|broker| active.probes.probe(image, broker.id));
        active
    }

    pub fn note_heard(&mut self, member: u64) {
        self.heard_at.insert(member, self.cluster.runtime.now());
    }

    pub fn note_dead(&mut self, broker: BrokerIdAndEpoch) {
        self.dead.push(broker);
    }

    /// When a round is due even without a request.
    pub fn next_deadline(&self) -> Option<Tick> {
        let expiry = self.sessions.next_expiry().map(|(at, _)| at);
        let look = self.auto_rebalancer.as_ref().map(|it| it.next_look);
        [expiry, self.reports.next_deadline(), self.rebalance_at, look].into_iter().flatten().min()
    }

    /// Decides the waiting requests, each against the image that those before it would leave.
    pub fn decide_round(&mut self, quorum: &Quorum) -> Round {
        let cluster = self.cluster.clone();
        let mut round = Round { delta: MetadataDelta::on(quorum.image()), replies: Vec::new() };
        let delta = &mut round.delta;
        if delta.cluster_id() == UniqueId::NONE {
            delta.push(Record::ClusterId(UniqueId::random(&cluster.runtime)));
            // For an initial voter that comes too late to learn of them from the others.
            delta.push(Record::Members(delta.members().to_vec()));
            if let Some(id) = &cluster.config.chosen_id
                && delta.node_below(MetadataVersions::RECOVERY).is_none()
            {
                delta.push(Record::ChosenClusterId(id.clone()));
            }
        }
        if std::mem::take(&mut self.must_skip_epochs) {
            self.with_context(|it| recovery::skip_epochs(delta, it, self.term));
        }
        members::reconcile(delta, &|member| self.progress(quorum, member));
        while delta.records.len() < ROUND_BYTES && !delta.changes_members {
            let Some(QueuedRequest { request, origin, answer }) = cluster.queue.pop_request()
            else {
                // Only now, as a heartbeat that is waiting has come in time.
                self.run_scheduled_work(delta);
                break;
            };
            if !answer.is_canceled() {
                let reply = self.decide(quorum, delta, request, origin).unwrap_or_else(|refusal| {
                    match refusal.error {
                        ResponseError::NotController => Reply::NotController(None),
                        _ => Reply::Refused(refusal),
                    }
                });
                round.replies.push((answer, reply));
            }
        }
        round
    }

    fn run_scheduled_work(&mut self, delta: &mut MetadataDelta) {
        let now = self.cluster.runtime.now();
        for sender in std::mem::take(&mut self.dead) {
            if brokers::check_sender(delta, sender).is_ok()
                && !self.sessions.is_connected(sender.id)
            {
                self.with_context(|it| brokers::fence(delta, it, sender.id, "its process is gone"));
            }
        }
        while let Some((_, id)) = self.sessions.next_expiry().filter(|&(at, _)| at <= now) {
            self.sessions.end(id);
            self.with_context(|it| brokers::fence(delta, it, id, "it has sent no heartbeat"));
        }
        let overdue = self.reports.expire(delta, now);
        self.with_context(|it| recovery::stop_waiting(delta, it, &overdue));
        let factors = &self.cluster.config.internal_replication_factors;
        self.with_context(|it| internal_topics::add_replicas(delta, it, factors));
        if let Some(mut rebalancer) = self.auto_rebalancer.take() {
            self.with_context(|it| rebalancer.run(delta, it, now));
            self.auto_rebalancer = Some(rebalancer);
        }
        if self.rebalance_at.is_some_and(|at| at <= now) {
            let has_more = self.with_context(|it| partitions::rebalance_leaders(delta, it));
            self.rebalance_at = has_more.then_some(now);
        }
        if self.rebalance_at.is_none() && delta.brokers().nth(1).is_some() {
            self.rebalance_at =
                self.cluster.config.rebalance_interval.map(|interval| now + interval);
        }
    }

    fn decide(
        &mut self,
        quorum: &Quorum,
        delta: &mut MetadataDelta,
        request: Request,
        origin: Origin,
    ) -> Result<Reply, Refusal> {
        let now = self.cluster.runtime.now();
        let tracker = &|member: &Member| self.progress(quorum, member);
        Ok(match request {
            Request::FetchMetadata(known) => metadata_after(quorum, known),
            Request::ReadIndex(()) => Reply::Done(()),
            Request::Join(join) => {
                security::check_versions(delta, join.member.versions)?;
                let raft_id = join.member.raft_id;
                let is_new = delta.members().iter().all(|it| it.raft_id != raft_id);
                members::join(delta, tracker, join)?;
                if is_new {
                    // Its silence counts from here, or it would be dropped before it could answer.
                    self.note_heard(raft_id);
                }
                Reply::Done(())
            }
            Request::AddVoter(ids) => members::add_voter(delta, tracker, ids).into(),
            Request::RemoveVoter(ids) => members::remove_voter(delta, ids).into(),
            Request::UnregisterController(id) => members::unregister(delta, id).into(),
            Request::DescribeQuorum(()) => Reply::Quorum(self.describe(quorum)),
            Request::Register(new) => {
                security::check_versions(delta, new.versions)?;
                let id = new.id;
                let epoch =
                    self.with_context(|it| brokers::register(delta, it, &self.sessions, new))?;
                if !origin.is_local {
                    self.probes.note_registered(delta, id);
                }
                self.sessions.renew(id, now, origin, 0);
                Reply::Registered(epoch)
            }
            Request::Heartbeat(heartbeat) => {
                brokers::check_sender(delta, heartbeat.sender)?;
                self.sessions.renew(heartbeat.sender.id, now, origin, heartbeat.published_index);
                Reply::MayStop(
                    self.with_context(|it| {
                        brokers::heartbeat(delta, it, &self.sessions, &heartbeat)
                    }),
                )
            }
            Request::ReportLogs((sender, reports)) => {
                brokers::check_sender(delta, sender)?;
                self.reports.add(sender, &reports, now + self.cluster.config.timeouts.session);
                self.with_context(|it| recovery::note_reports(delta, it, sender.id, &reports));
                Reply::Done(())
            }
            Request::ReportLoads((sender, loads)) => {
                brokers::check_sender(delta, sender)?;
                if let Some(rebalancer) = &mut self.auto_rebalancer {
                    let load =
                        |(id, bytes, bytes_per_second)| (id, Load { bytes, bytes_per_second });
                    rebalancer.note_loads(sender.id, loads.into_iter().map(load).collect());
                }
                Reply::Done(())
            }
            Request::Unregister(id) => {
                self.sessions.end(id);
                self.with_context(|context| brokers::unregister(delta, context, id)).into()
            }
            other => self.with_context(|context| decide_on_image(delta, context, other))?,
        })
    }

    fn with_context<T>(&self, decide: impl FnOnce(&Context) -> T) -> T {
        decide(&Context {
            max_partitions: self.cluster.config.max_partitions,
            allows_unclean: self.cluster.config.allows_unclean,
            draw_id: &|| UniqueId::random(&self.cluster.runtime),
            is_awaited: &|id| self.sessions.get(id).is_some(),
            is_connected: &|id| self.sessions.is_connected(id),
            reports: &self.reports,
        })
    }

    fn progress(&self, quorum: &Quorum, member: &Member) -> MemberProgress {
        let heard_at = self.heard_at.get(&member.raft_id);
        let silence = self.cluster.runtime.now() - *heard_at.unwrap_or(&self.since);
        let matched = quorum.matched(member.raft_id);
        let is_close = matched > 0 && matched + MAX_LAG_ENTRIES >= quorum.image().index();
        MemberProgress {
            has_caught_up: is_close && silence < self.cluster.config.timeouts.election,
            silence,
        }
    }

    fn describe(&self, quorum: &Quorum) -> QuorumState {
        let (runtime, image) = (&self.cluster.runtime, quorum.image());
        let wall_clock =
            |at: Tick| runtime.wall_clock_ms() - (runtime.now() - at).as_millis() as i64;
        let members = image.members();
        let current = (0..members.len()).filter(|&at| !members::is_replaced(members, at));
        let controllers =
            current.map(|at| &members[at]).filter(|it| !it.is_placeholder()).map(|member| {
                QuorumFollower {
                    node_id: member.node_id,
                    directory_id: member.directory_id,
                    is_voter: member.is_voter,
                    endpoint: Some(member.endpoint.clone()),
                    index: quorum.matched(member.raft_id),
                    last_heard_ms: match member.raft_id == quorum.own_id() {
                        true => Some(runtime.wall_clock_ms()),
                        false => self.heard_at.get(&member.raft_id).copied().map(wall_clock),
                    },
                }
            });
        let brokers = image.brokers().filter_map(|broker| {
            let is_controller = members.iter().any(|it| it.is_in_directory(broker.directory_id));
            let session = self.sessions.get(broker.id).filter(|_| !is_controller)?;
            Some(QuorumFollower {
                node_id: broker.id,
                directory_id: broker.directory_id,
                is_voter: false,
                endpoint: None,
                index: session.published_index,
                last_heard_ms: Some(wall_clock(session.heard_at)),
            })
        });
        QuorumState {
            leader: self.cluster.config.node_id,
            term: self.term,
            committed_index: image.index(),
            followers: controllers.chain(brokers).collect(),
        }
    }
}

/// The requests that need nothing of the active controller's own state.
fn decide_on_image(
    delta: &mut MetadataDelta,
    context: &Context,
    request: Request,
) -> Result<Reply, Refusal> {
    Ok(match request {
        Request::ReplicasLost((sender, loss, lost)) => {
            brokers::check_sender(delta, sender)?;
            brokers::replicas_lost(delta, context, (sender.id, loss), &lost);
            Reply::Done(())
        }
        Request::ReportCordon((sender, is_cordoned)) => {
            brokers::check_sender(delta, sender)?;
            brokers::set_cordon(delta, sender.id, is_cordoned);
            Reply::Done(())
        }
        Request::DiscardReplica((sender, id)) => {
            brokers::check_sender(delta, sender)?;
            partitions::discard_replica(delta, context, sender.id, id).into()
        }
        Request::ChallengeLeaders((sender, challenges)) => {
            brokers::check_sender(delta, sender)?;
            recovery::challenge_leaders(delta, context, sender.id, &challenges);
            Reply::Done(())
        }
        Request::ChangeIsrs((sender, changes)) => {
            brokers::check_sender(delta, sender)?;
            Reply::Each(partitions::change_isrs(delta, context, sender.id, &changes))
        }
        Request::AllocateProducerIds(()) => {
            let first = delta.next_producer_id();
            let end = first.checked_add(PRODUCER_ID_BLOCK).ok_or_else(|| {
                Refusal::new(ResponseError::UnknownServerError, "No producer ids are left.")
            })?;
            delta.push(Record::NextProducerId(end));
            Reply::ProducerIds((first, end))
        }
        Request::CreateTopics((new, validate_only)) => Reply::Created(
            delta.unless(validate_only, |it| topics::create_topics(it, context, new)),
        ),
        Request::CreatePartitions((new, validate_only)) => Reply::Each(
            delta.unless(validate_only, |it| topics::create_partitions(it, context, &new)),
        ),
        Request::ChangeConfigs((changes, validate_only)) => {
            Reply::Each(delta.unless(validate_only, |it| {
                changes.iter().map(|change| configs::change(it, context, change)).collect()
            }))
        }
        Request::NoteRefusedTopics((names, at_ms)) => {
            topics::note_refused(delta, names, at_ms);
            Reply::Done(())
        }
        Request::DeleteTopics(wanted) => Reply::Deleted(topics::delete_topics(delta, &wanted)),
        Request::Reassign(wanted) => {
            delta.because("an administrator has asked for it");
            Reply::Each(partitions::reassign(delta, context, &wanted))
        }
        Request::ElectPreferred(named) => {
            Reply::Elected(partitions::elect(delta, context, Election::Preferred, named))
        }
        Request::ElectUnclean(named) => {
            Reply::Elected(partitions::elect(delta, context, Election::Unclean, named))
        }
        Request::ChangeUsers(changes) => {
            Reply::Each(changes.into_iter().map(|it| security::change_user(delta, it)).collect())
        }
        Request::ChangeByteRates((changes, validate_only)) => {
            let changes = changes.into_iter().map(Into::into).collect();
            decide_on_image(delta, context, Request::ChangeQuotas((changes, validate_only)))?
        }
        Request::ChangeQuotas((changes, validate_only)) => {
            Reply::Each(delta.unless(validate_only, |it| {
                changes.into_iter().map(|change| quotas::change(it, change)).collect()
            }))
        }
        Request::ChangeLinks(changes) => {
            Reply::Each(changes.into_iter().map(|it| links::change(delta, context, it)).collect())
        }
        Request::ClaimBucket(claim) => bucket::claim(delta, context, claim).into(),
        Request::AddInitialUsers(users) => security::add_initial_users(delta, users).into(),
        Request::CreateAcls(acls) => {
            Reply::Each(acls.into_iter().map(|acl| security::create_acl(delta, acl)).collect())
        }
        Request::DeleteAcls(filters) => Reply::DeletedAcls(security::delete_acls(delta, &filters)?),
        _ => {
            return Err(Refusal::new(
                ResponseError::InvalidRequest,
                "that request is out of place",
            ));
        }
    })
}

fn metadata_after(quorum: &Quorum, known: u64) -> Reply {
    let Some(entries) = quorum.applied_after(known).filter(|_| known > 0) else {
        return Reply::Snapshot((quorum.image().index(), quorum.image().snapshot()));
    };
    let mut bytes = 0;
    let fitting = entries.take_while(|(_, records)| {
        bytes += records.len();
        bytes - records.len() < ROUND_BYTES
    });
    Reply::Entries(fitting.map(|(index, records)| (index, records.to_vec())).collect())
}
