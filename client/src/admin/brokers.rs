//! The brokers, and the controller quorum.

use kafka_protocol::messages::{
    DescribeClusterRequest, DescribeClusterResponse, DescribeQuorumRequest,
    UnregisterBrokerRequest,
    describe_quorum_request::{PartitionData, TopicData},
    describe_quorum_response::ReplicaState,
};
use ringmill_core::UniqueId;

use super::{Admin, only, unanswered};
use crate::{
    Error,
    cluster::{Address, topic_name},
};

const METADATA_TOPIC: &str = "__cluster_metadata";
/// A tagged field of Ringmill's on DescribeCluster, which other brokers ignore.
const METRICS_TAG: i32 = 10_000;

/// A cluster, as one broker knows it.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct ClusterDescription {
    /// The cluster's id.
    pub id: String,
    /// In the order of their ids.
    pub brokers: Vec<Broker>,
}

/// A registered broker.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Broker {
    /// Its `node.id`.
    pub id: i32,
    /// The host that it advertises.
    pub host: String,
    /// The port that it advertises.
    pub port: i32,
    /// Its `broker.rack`.
    pub rack: Option<String>,
    /// Whether the controller takes it to be down. Kafka lists such brokers only from 4.0 on.
    pub is_fenced: bool,
}

/// The controller quorum, as its leader knows it.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Quorum {
    /// The active controller.
    pub leader: i32,
    /// Rises with each election.
    pub epoch: i32,
    /// The end of the committed metadata.
    pub high_watermark: i64,
    /// The voters and then the observers, each in the order of their ids.
    pub members: Vec<QuorumMember>,
}

/// A node that follows the metadata log.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct QuorumMember {
    /// Its `node.id`.
    pub id: i32,
    /// Tells its data directory from an earlier one.
    pub directory_id: String,
    /// Otherwise it is an observer.
    pub is_voter: bool,
    /// The end of its copy of the log.
    pub end_offset: i64,
    /// When the leader last heard from it, in milliseconds since 1970 by the leader's clock.
    pub last_heard: Option<i64>,
}

pub async fn describe_cluster(admin: &Admin) -> Result<ClusterDescription, Error> {
    let ask = async |fenced_too| {
        let request = DescribeClusterRequest::default().with_include_fenced_brokers(fenced_too);
        admin.retry(async || admin.cluster.call_any(&request).await).await
    };
    let response = match ask(true).await {
        Err(Error::Unsupported { .. }) => ask(false).await?,
        response => response?,
    };
    description(&response)
}

pub async fn broker_metrics(
    admin: &Admin,
    broker: &Broker,
) -> Result<(ClusterDescription, Option<String>), Error> {
    let address = Address::new(&broker.host, broker.port).ok_or_else(unanswered)?;
    let request = DescribeClusterRequest::default()
        .with_include_fenced_brokers(true)
        .with_unknown_tagged_field(METRICS_TAG, Default::default());
    let response = admin.ask_at(address, &request).await?;
    let metrics = response.unknown_tagged_fields.get(&METRICS_TAG);
    Ok((description(&response)?, metrics.map(|text| String::from_utf8_lossy(text).into_owned())))
}

fn description(response: &DescribeClusterResponse) -> Result<ClusterDescription, Error> {
    Error::check(response.error_code, response.error_message.as_deref())?;
    let mut brokers = Vec::from_iter(response.brokers.iter().map(|broker| Broker {
        id: broker.broker_id.0,
        host: broker.host.to_string(),
        port: broker.port,
        rack: broker.rack.as_deref().map(str::to_owned),
        is_fenced: broker.is_fenced,
    }));
    brokers.sort_by_key(|broker| broker.id);
    Ok(ClusterDescription { id: response.cluster_id.to_string(), brokers })
}

pub async fn describe_quorum(admin: &Admin) -> Result<Quorum, Error> {
    let log = TopicData::default()
        .with_topic_name(topic_name(METADATA_TOPIC))
        .with_partitions(vec![PartitionData::default()]);
    let request = DescribeQuorumRequest::default().with_topics(vec![log]);
    let attempt = async || {
        let response = admin.cluster.call_any(&request).await?;
        Error::check(response.error_code, response.error_message.as_deref())?;
        let log = only(only(response.topics)?.partitions)?;
        Error::check(log.error_code, log.error_message.as_deref()).map(|()| log)
    };
    let log = admin.retry(attempt).await?;
    let member = |is_voter, state: &ReplicaState| QuorumMember {
        id: state.replica_id.0,
        directory_id: UniqueId::from(state.replica_directory_id).to_string(),
        is_voter,
        end_offset: state.log_end_offset,
        last_heard: Some(state.last_fetch_timestamp).filter(|&time| time >= 0),
    };
    let voters = log.current_voters.iter().map(|state| member(true, state));
    let observers = log.observers.iter().map(|state| member(false, state));
    let mut members = Vec::from_iter(voters.chain(observers));
    members.sort_by_key(|member| (!member.is_voter, member.id));
    let (leader, epoch) = (log.leader_id.0, log.leader_epoch);
    Ok(Quorum { leader, epoch, high_watermark: log.high_watermark, members })
}

pub async fn unregister_broker(admin: &Admin, id: i32) -> Result<(), Error> {
    let request = UnregisterBrokerRequest::default().with_broker_id(id.into());
    admin.change(&request, |it| Error::check(it.error_code, it.error_message.as_deref())).await
}
