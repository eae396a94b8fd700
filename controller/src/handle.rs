//! How any shard reaches the active controller, wherever that is.

use std::{cell::RefCell, ops::Range, rc::Rc, sync::Arc, time::Duration};

use futures_channel::oneshot;
use futures_lite::future::or;
use futures_util::{FutureExt, StreamExt, stream};
use kafka_protocol::ResponseError;
use ringmill_core::{
    BrokerEpoch, BrokerId, PartitionId, TopicId, UniqueId,
    sync::{Budget, Latest},
};

use crate::{
    cluster::Cluster,
    messages::{BrokerIdAndEpoch, Reply, Request},
    metadata::{
        Image, Topic,
        acls::{Acl, AclFilter},
        bucket::{Backup, BucketClaim},
        quotas::QuotaChange,
    },
    network::ControllerChannel,
    planner::Load,
    requests::{
        Challenge, ConfigChange, IsrChange, LinkChange, LogReport, Loss, NewPartitions, NewTopic,
        PartitionName, QuorumState, Reassignment, Refusal, TopicRef, UserChange,
    },
};

const MAX_FORWARDED: usize = 256;
/// To a controller on another node.
const MAX_CONNECTIONS: usize = 4;
/// How long a call looks for a controller. Java's clients give up after 30 s.
const CONTROLLER_TIMEOUT: Duration = Duration::from_secs(20);
/// A large request takes a controller longer than a heartbeat does.
const EXTRA_WAIT: Duration = Duration::from_secs(3);

/// A method returns once its change has committed, with one result for each item, in order.
/// Unless it says otherwise, this broker's shards have the change by then.
///
/// After `REQUEST_TIMED_OUT`, or if a call is dropped, the change may or may not take effect.
#[derive(Clone)]
pub struct ControllerHandle(flume::Sender<ForwardedRequest>);

/// The other end of all clones of a [`ControllerHandle`].
pub struct Requests(flume::Receiver<ForwardedRequest>);

struct ForwardedRequest {
    request: Request,
    reply: oneshot::Sender<Reply>,
}

/// Gives the payload of the one variant of [`Reply`] that answers a request.
macro_rules! ask {
    ($handle:expr, $request:expr => $variant:ident) => {
        match $handle.ask($request).await {
            Reply::$variant(payload) => Ok(payload),
            Reply::Refused(refusal) => Err(refusal),
            _ => Err(unexpected()),
        }
    };
}

type Each<T> = Vec<Result<T, Refusal>>;

impl ControllerHandle {
    /// Needs no runtime. Calls wait until [`Requests::forward`] serves them.
    pub fn new() -> (ControllerHandle, Requests) {
        let (sender, receiver) = flume::bounded(MAX_FORWARDED);
        (ControllerHandle(sender), Requests(receiver))
    }

    /// Gives each topic as it was created, or with `validate_only` as it would have been.
    pub async fn create_topics(&self, new: Vec<NewTopic>, validate_only: bool) -> Each<Arc<Topic>> {
        let count = new.len();
        let created =
            each(count, ask!(self, Request::CreateTopics((new, validate_only)) => Created));
        created.into_iter().map(|topic| topic.map(Arc::new)).collect()
    }

    /// Only where the controllers have `MetadataVersions::RECOVERY`.
    pub async fn note_refused_topics(&self, names: Vec<String>, at_ms: i64) -> Result<(), Refusal> {
        ask!(self, Request::NoteRefusedTopics((names, at_ms)) => Done)
    }

    /// Gives each topic's id and name.
    pub async fn delete_topics(&self, topics: Vec<TopicRef>) -> Each<(TopicId, String)> {
        each(topics.len(), ask!(self, Request::DeleteTopics(topics) => Deleted))
    }

    pub async fn create_partitions(
        &self,
        new: Vec<NewPartitions>,
        validate_only: bool,
    ) -> Each<()> {
        each(new.len(), ask!(self, Request::CreatePartitions((new, validate_only)) => Each))
    }

    pub async fn change_configs(
        &self,
        changes: Vec<ConfigChange>,
        validate_only: bool,
    ) -> Each<()> {
        each(changes.len(), ask!(self, Request::ChangeConfigs((changes, validate_only)) => Each))
    }

    pub async fn change_users(&self, changes: Vec<UserChange>) -> Each<()> {
        each(changes.len(), ask!(self, Request::ChangeUsers(changes) => Each))
    }

    pub async fn create_acls(&self, acls: Vec<Acl>) -> Each<()> {
        each(acls.len(), ask!(self, Request::CreateAcls(acls) => Each))
    }

    pub async fn delete_acls(&self, filters: Vec<AclFilter>) -> Each<Vec<Acl>> {
        let (count, deleted) =
            (filters.len(), ask!(self, Request::DeleteAcls(filters) => DeletedAcls));
        each(count, deleted.map(|all| all.into_iter().map(Ok).collect()))
    }

    /// Quotas other than byte rates need `MetadataVersions::ADMINISTRATION` of the controllers.
    pub async fn change_quotas(&self, changes: Vec<QuotaChange>, validate_only: bool) -> Each<()> {
        let count = changes.len();
        let request = match changes.iter().map(QuotaChange::as_byte_rates).collect() {
            Some(byte_rates) => Request::ChangeByteRates((byte_rates, validate_only)),
            None => Request::ChangeQuotas((changes, validate_only)),
        };
        each(count, ask!(self, request => Each))
    }

    /// Only where the controllers have `MetadataVersions::LINKS`.
    pub async fn change_links(&self, changes: Vec<LinkChange>) -> Each<()> {
        each(changes.len(), ask!(self, Request::ChangeLinks(changes) => Each))
    }

    /// Only where the controllers have `MetadataVersions::TIERING`. It does nothing unless the
    /// cluster's claim is still the one with the nonce `replaced`.
    pub async fn claim_bucket(
        &self,
        claim: BucketClaim,
        replaced: Option<u32>,
        restored: Option<Backup>,
    ) -> Result<(), Refusal> {
        ask!(self, Request::ClaimBucket((claim, replaced, restored)) => Done)
    }

    pub async fn reassign(&self, wanted: Vec<Reassignment>) -> Each<()> {
        each(wanted.len(), ask!(self, Request::Reassign(wanted) => Each))
    }

    /// Elects preferred leaders, or else unclean ones. `None` is every partition that needs it.
    pub async fn elect_leaders(
        &self,
        is_preferred: bool,
        named: Option<Vec<PartitionName>>,
    ) -> Result<Vec<(PartitionName, Result<(), Refusal>)>, Refusal> {
        let request = if is_preferred { Request::ElectPreferred } else { Request::ElectUnclean };
        ask!(self, request(named) => Elected)
    }

    pub async fn unregister_broker(&self, id: BrokerId) -> Result<(), Refusal> {
        ask!(self, Request::Unregister(id) => Done)
    }

    /// Only where the controllers have `MetadataVersions::ADMINISTRATION`.
    pub async fn unregister_controller(&self, id: BrokerId) -> Result<(), Refusal> {
        ask!(self, Request::UnregisterController(id) => Done)
    }

    pub async fn add_voter(&self, node: BrokerId, directory: UniqueId) -> Result<(), Refusal> {
        ask!(self, Request::AddVoter((node, directory)) => Done)
    }

    pub async fn remove_voter(&self, node: BrokerId, directory: UniqueId) -> Result<(), Refusal> {
        ask!(self, Request::RemoveVoter((node, directory)) => Done)
    }

    /// Does not wait for the shards.
    pub async fn describe_quorum(&self) -> Result<QuorumState, Refusal> {
        ask!(self, Request::DescribeQuorum(()) => Quorum)
    }

    /// Waits until this broker's shards have all that has committed so far.
    pub async fn catch_up(&self) -> Result<(), Refusal> {
        ask!(self, Request::ReadIndex(()) => Done)
    }

    /// A block of 1000 ids that nobody else ever gets, whatever crashes.
    pub async fn allocate_producer_ids(&self) -> Result<Range<i64>, Refusal> {
        ask!(self, Request::AllocateProducerIds(()) => ProducerIds).map(|(first, end)| first..end)
    }

    /// Does not wait for the shards.
    pub async fn change_isrs(
        &self,
        (id, epoch): (BrokerId, BrokerEpoch),
        changes: Vec<IsrChange>,
    ) -> Result<Each<()>, Refusal> {
        ask!(self, Request::ChangeIsrs((BrokerIdAndEpoch { id, epoch }, changes)) => Each)
    }

    /// Has the sender's replica taken for empty, unless it is needed.
    pub async fn discard_replica(
        &self,
        (id, epoch): (BrokerId, BrokerEpoch),
        partition: PartitionId,
    ) -> Result<(), Refusal> {
        ask!(self, Request::DiscardReplica((BrokerIdAndEpoch { id, epoch }, partition)) => Done)
    }

    /// Keeps a broker's replicas from being elected. It tries until a controller has answered, and
    /// does not wait for the shards.
    pub async fn report_lost(
        &self,
        (id, epoch): (BrokerId, BrokerEpoch),
        loss: Loss,
        lost: Vec<PartitionId>,
    ) {
        self.ask_until_answered(Request::ReplicasLost((BrokerIdAndEpoch { id, epoch }, loss, lost)))
            .await
    }

    /// As [`ControllerHandle::report_lost`].
    pub async fn report_logs(&self, (id, epoch): (BrokerId, BrokerEpoch), reports: Vec<LogReport>) {
        self.ask_until_answered(Request::ReportLogs((BrokerIdAndEpoch { id, epoch }, reports)))
            .await
    }

    pub async fn challenge_leaders(
        &self,
        (id, epoch): (BrokerId, BrokerEpoch),
        challenges: Vec<Challenge>,
    ) {
        self.ask_until_answered(Request::ChallengeLeaders((
            BrokerIdAndEpoch { id, epoch },
            challenges,
        )))
        .await
    }

    /// Only where the controllers have `MetadataVersions::RECOVERY`. It may get lost.
    pub async fn report_cordon(&self, (id, epoch): (BrokerId, BrokerEpoch), is_cordoned: bool) {
        self.ask(Request::ReportCordon((BrokerIdAndEpoch { id, epoch }, is_cordoned))).await;
    }

    /// As [`ControllerHandle::report_cordon`].
    pub async fn report_loads(
        &self,
        (id, epoch): (BrokerId, BrokerEpoch),
        loads: Vec<(PartitionId, Load)>,
    ) {
        let loads = loads.into_iter().map(|(id, it)| (id, it.bytes, it.bytes_per_second));
        self.ask(Request::ReportLoads((BrokerIdAndEpoch { id, epoch }, loads.collect()))).await;
    }

    async fn ask_until_answered(&self, request: Request) {
        // Any other refusal means that this broker is no longer registered.
        let timed_out = |refusal: Refusal| refusal.error == ResponseError::RequestTimedOut;
        while ask!(self, request.clone() => Done).is_err_and(timed_out) {}
    }

    async fn ask(&self, request: Request) -> Reply {
        let (reply, replied) = oneshot::channel();
        // If nobody forwards it, `reply` goes with it.
        _ = self.0.send_async(ForwardedRequest { request, reply }).await;
        replied.await.unwrap_or_else(|_| {
            let message = "No controller quorum has answered; most of the voters must be running.";
            Reply::Refused(Refusal::new(ResponseError::RequestTimedOut, message))
        })
    }
}

fn each<T: Clone>(count: usize, outcomes: Result<Each<T>, Refusal>) -> Each<T> {
    let complete =
        outcomes.and_then(|it| if it.len() == count { Ok(it) } else { Err(unexpected()) });
    complete.unwrap_or_else(|refusal| vec![Err(refusal); count])
}

fn unexpected() -> Refusal {
    Refusal::new(ResponseError::UnknownServerError, "The controller's reply does not fit.")
}

impl Requests {
    /// Serves the handles until all are dropped. `published` is the image that all shards have.
    pub async fn forward(self, cluster: &Rc<Cluster>, published: &Latest<Arc<Image>>) {
        let (idle_channels, connections) = (RefCell::new(Vec::new()), Budget::new(MAX_CONNECTIONS));
        let ask = async |request: &Request| {
            let _connection = match cluster.is_active_controller() {
                true => None,
                false => Some(connections.acquire(1).await),
            };
            let idle = idle_channels.borrow_mut().pop();
            let mut channel = idle.unwrap_or_else(|| ControllerChannel::new(cluster, EXTRA_WAIT));
            let answer = channel.ask(request).await;
            let mut idle_channels = idle_channels.borrow_mut();
            if idle_channels.len() < MAX_CONNECTIONS {
                idle_channels.push(channel);
            }
            answer
        };
        let serve = async |ForwardedRequest { request, mut reply }| {
            let answering = async {
                let runtime = &cluster.runtime;
                let answer =
                    runtime.until(runtime.now() + CONTROLLER_TIMEOUT, ask(&request)).await?;
                published.until(|image| is_shown(image, &request, answer.index)).await;
                Some(answer.reply)
            };
            if let Some(answer) = or(answering, reply.cancellation().map(|()| None)).await {
                _ = reply.send(answer);
            }
        };
        let calls = stream::unfold((), async |()| Some((self.0.recv_async().await.ok()?, ())));
        calls.for_each_concurrent(MAX_FORWARDED, serve).await
    }
}

/// Whether `image` has what the caller expects to find. It hides partitions that are being opened.
fn is_shown(image: &Image, request: &Request, index: u64) -> bool {
    use Request::*;
    match request {
        AllocateProducerIds(_)
        | ChangeIsrs(_)
        | DescribeQuorum(_)
        | ReplicasLost(_)
        | ReportLogs(_)
        | ReportLoads(_)
        | ChallengeLeaders(_) => true,
        _ if image.index() < index => false,
        CreateTopics((new, _)) => !new.iter().any(|topic| image.hides(&topic.name)),
        CreatePartitions((new, _)) => !new.iter().any(|added| image.hides(&added.topic)),
        _ => true,
    }
}
