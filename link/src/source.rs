//! The source cluster, as an ordinary client sees it. Every request here only reads.

use std::{cell::RefCell, collections::BTreeMap, fmt, rc::Rc, time::Duration};

use futures_util::future::join_all;
use kafka_protocol::{
    ResponseError,
    messages::{
        ListOffsetsRequest, MetadataRequest, TopicName,
        list_offsets_request::{ListOffsetsPartition, ListOffsetsTopic},
        metadata_request::MetadataRequestTopic,
        metadata_response::MetadataResponseTopic,
    },
    protocol::{Request, StrBytes},
};
use ringmill_core::{
    LeaderEpoch, TopicId,
    runtime::{Network, Runtime},
    summary::Quoted,
};
use ringmill_net::{
    Connector, Scratch,
    client::{ClientConnection, ConnectionError},
};

use crate::messages::{Failure, PartitionName, SourceRange};

const METADATA_VERSION: i16 = 12;
const LIST_OFFSETS_VERSION: i16 = 7;
const EARLIEST: i64 = -2;
const LATEST: i64 = -1;

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Address {
    pub host: String,
    pub port: u16,
}

pub struct Source {
    pub(crate) runtime: Runtime,
    pub(crate) network: Rc<dyn Network>,
    pub(crate) connector: Connector,
    pub(crate) client_id: String,
    pub(crate) bootstrap: Vec<Address>,
    /// `None` accepts any cluster.
    pub(crate) cluster_id: Option<String>,
    /// For a connection with its login, and for each request.
    pub(crate) timeout: Duration,
    pub(crate) connections: Connections,
}

#[derive(Default)]
pub(crate) struct Connections {
    scratch: Scratch,
    brokers: RefCell<BTreeMap<i32, Address>>,
    idle: RefCell<BTreeMap<Address, ClientConnection>>,
}

pub struct Metadata {
    pub cluster_id: String,
    pub brokers: BTreeMap<i32, Address>,
    pub topics: BTreeMap<String, Result<TopicMetadata, ResponseError>>,
}

#[derive(PartialEq, Eq)]
pub struct TopicMetadata {
    pub id: TopicId,
    pub is_internal: bool,
    pub replication_factor: usize,
    /// By index. Never empty.
    pub leaders: Vec<Option<(i32, LeaderEpoch)>>,
}

pub fn topic_name(name: &str) -> TopicName {
    TopicName(StrBytes::from_string(name.to_owned()))
}

/// What the source answers, as a failure that another attempt may overcome.
pub fn check(code: i16, subject: impl fmt::Display) -> Result<(), Failure> {
    match ResponseError::try_from_code(code) {
        None => Ok(()),
        Some(error) => {
            Err(Failure::unavailable(format!("the source answers {error} for {subject}")))
        }
    }
}

impl Address {
    pub fn parse_all(servers: &str) -> Result<Vec<Address>, Failure> {
        let parse = |text: &str| {
            let bare = text.split_once("://").map_or(text, |(_, rest)| rest);
            let (host, port) = bare.rsplit_once(':')?;
            let host = Some(host.trim_matches(['[', ']'])).filter(|it| !it.is_empty())?;
            Some(Address { host: host.to_owned(), port: port.parse().ok()? })
        };
        let each = servers.trim_end_matches([',', ' ']).split(',').map(str::trim).map(|text| {
            parse(text)
                .ok_or_else(|| Failure::invalid(format!("{} is not HOST:PORT", Quoted(text))))
        });
        each.collect()
    }

    pub fn failed(&self, error: ConnectionError) -> Failure {
        match error {
            ConnectionError::Unsupported { .. } => Failure::refused(format!(
                "source broker {self}: {error}; a source must be a broker, of Kafka 2.8 or later"
            )),
            ConnectionError::Authentication(_) => {
                Failure::refused(format!("cannot log in to source broker {self}: {error}"))
            }
            _ => Failure::unavailable(format!("cannot reach source broker {self}: {error}")),
        }
    }

    pub fn timed_out(&self) -> Failure {
        Failure::unavailable(format!("source broker {self} does not answer"))
    }
}

impl fmt::Display for Address {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}:{}", self.host.escape_debug(), self.port)
    }
}

impl Metadata {
    pub fn topic(&self, name: &str) -> Result<&TopicMetadata, Failure> {
        let found = self.topics.get(name).unwrap_or(&Err(ResponseError::UnknownTopicOrPartition));
        found.as_ref().map_err(|error| check(error.code(), name).expect_err("it is an error"))
    }

    pub fn leader(&self, (name, index): &PartitionName) -> Result<(i32, LeaderEpoch), Failure> {
        let leader = self.topic(name)?.leaders.get(*index as usize).copied().flatten();
        leader.ok_or_else(|| {
            Failure::unavailable(format!("{name}-{index} has no leader at the source"))
        })
    }
}

impl TopicMetadata {
    fn read(topic: &MetadataResponseTopic) -> Result<TopicMetadata, ResponseError> {
        ResponseError::try_from_code(topic.error_code).map_or(Ok(()), Err)?;
        let mut leaders = vec![None; topic.partitions.len()];
        for partition in topic.partitions.iter().filter(|it| it.leader_id.0 >= 0) {
            if let Some(leader) = leaders.get_mut(partition.partition_index as usize) {
                *leader = Some((partition.leader_id.0, LeaderEpoch(partition.leader_epoch)));
            }
        }
        // A reassignment adds replicas for a while.
        let factor = topic.partitions.iter().map(|it| it.replica_nodes.len()).min();
        Ok(TopicMetadata {
            id: topic.topic_id.into(),
            is_internal: topic.is_internal,
            replication_factor: factor.ok_or(ResponseError::LeaderNotAvailable)?,
            leaders,
        })
    }
}

impl Source {
    pub fn address(&self, broker: i32) -> Result<Address, Failure> {
        let known = self.connections.brokers.borrow().get(&broker).cloned();
        known.ok_or_else(|| Failure::unavailable(format!("source broker {broker} is offline")))
    }

    /// A new connection, for the caller alone.
    pub async fn connect(&self, to: &Address) -> Result<ClientConnection, Failure> {
        let (seam, scratch) = ((&self.runtime, &self.network), self.connections.scratch.clone());
        let connecting =
            self.connector.connect(seam, (&to.host, to.port), &self.client_id, scratch);
        self.in_time(to, connecting).await
    }

    /// In the newest version up to `newest` that both know.
    pub async fn call<R: Request>(
        &self,
        broker: i32,
        request: &R,
        newest: i16,
    ) -> Result<R::Response, Failure> {
        self.call_at(&self.address(broker)?, request, newest).await
    }

    /// Starts at a random broker, since one that is cut off would repeat old news for good.
    pub async fn call_any<R: Request>(
        &self,
        request: &R,
        newest: i16,
    ) -> Result<R::Response, Failure> {
        let mut brokers = Vec::from_iter(self.connections.brokers.borrow().values().cloned());
        let mut others = self.bootstrap.clone();
        others.retain(|it| !brokers.contains(it));
        for addresses in [&mut brokers, &mut others] {
            let start = (self.runtime.random() as usize).checked_rem(addresses.len());
            addresses.rotate_left(start.unwrap_or(0));
        }
        let mut failure = None::<Failure>;
        for address in brokers.iter().chain(&others) {
            match self.call_at(address, request, newest).await {
                Ok(response) => return Ok(response),
                // A refusal says more than that some other broker is down.
                Err(_)
                    if failure.as_ref().is_some_and(|it| it.is(ResponseError::PolicyViolation)) => {
                }
                Err(new) => failure = Some(new),
            }
        }
        Err(failure.expect("there is a bootstrap server"))
    }

    async fn call_at<R: Request>(
        &self,
        to: &Address,
        request: &R,
        newest: i16,
    ) -> Result<R::Response, Failure> {
        let exchange = async |mut connection: ClientConnection| {
            let response = connection.call(request, connection.version::<R>(newest)?).await?;
            self.connections.idle.borrow_mut().insert(to.clone(), connection);
            Ok(response)
        };
        let idle = self.connections.idle.borrow_mut().remove(to);
        if let Some(connection) = idle {
            // The broker may have closed it meanwhile.
            let outcome =
                self.runtime.until(self.runtime.now() + self.timeout, exchange(connection));
            if let Ok(response) = outcome.await.ok_or_else(|| to.timed_out())? {
                return Ok(response);
            }
        }
        self.in_time(to, exchange(self.connect(to).await?)).await
    }

    async fn in_time<T>(
        &self,
        to: &Address,
        work: impl Future<Output = Result<T, ConnectionError>>,
    ) -> Result<T, Failure> {
        let outcome = self.runtime.until(self.runtime.now() + self.timeout, work).await;
        outcome.ok_or_else(|| to.timed_out())?.map_err(|error| to.failed(error))
    }

    /// `None` asks for all topics.
    pub async fn metadata(&self, names: Option<Vec<&str>>) -> Result<Metadata, Failure> {
        self.metadata_from(None, names).await
    }

    /// With `None`, from any broker.
    pub async fn metadata_from(
        &self,
        broker: Option<i32>,
        names: Option<Vec<&str>>,
    ) -> Result<Metadata, Failure> {
        let named = |name| MetadataRequestTopic::default().with_name(Some(topic_name(name)));
        let request = MetadataRequest::default()
            .with_topics(names.map(|names| names.into_iter().map(named).collect()))
            .with_allow_auto_topic_creation(false);
        let response = match broker {
            Some(broker) => self.call(broker, &request, METADATA_VERSION).await?,
            None => self.call_any(&request, METADATA_VERSION).await?,
        };
        let cluster_id = response.cluster_id.as_deref().unwrap_or_default().to_owned();
        if let Some(expected) = self.cluster_id.as_ref().filter(|&it| *it != cluster_id) {
            return Err(Failure::refused(format!(
                "the source is cluster {}, and cluster {} answers at its address",
                Quoted(expected),
                Quoted(&cluster_id)
            )));
        }
        let brokers = BTreeMap::from_iter(response.brokers.iter().filter_map(|broker| {
            let (host, port) = (broker.host.to_string(), broker.port.try_into().ok()?);
            Some((broker.node_id.0, Address { host, port }))
        }));
        self.connections.brokers.replace(brokers.clone());
        let topics = response.topics.iter();
        let topics =
            topics.filter_map(|it| Some((it.name.as_ref()?.to_string(), TopicMetadata::read(it))));
        Ok(Metadata { cluster_id, brokers, topics: topics.collect() })
    }

    /// The start is asked first and the end last, so that they are in order.
    pub async fn ranges(
        &self,
        metadata: &Metadata,
        partitions: &[PartitionName],
    ) -> Vec<Result<SourceRange, Failure>> {
        let starts = self.offsets(metadata, partitions, EARLIEST, false).await;
        let stable = self.offsets(metadata, partitions, LATEST, true).await;
        let ends = self.offsets(metadata, partitions, LATEST, false).await;
        let all = starts.into_iter().zip(stable).zip(ends);
        all.map(|((start, stable), end)| {
            Ok(SourceRange { start: start?, last_stable: stable?, end: end? })
        })
        .collect()
    }

    async fn offsets(
        &self,
        metadata: &Metadata,
        partitions: &[PartitionName],
        timestamp: i64,
        is_read_committed: bool,
    ) -> Vec<Result<i64, Failure>> {
        let mut asked = BTreeMap::<i32, BTreeMap<&str, Vec<_>>>::new();
        for partition @ (name, index) in partitions {
            let Ok((leader, epoch)) = metadata.leader(partition) else { continue };
            let query = ListOffsetsPartition::default().with_partition_index(*index);
            let query = query.with_current_leader_epoch(epoch.0).with_timestamp(timestamp);
            asked.entry(leader).or_default().entry(name).or_default().push(query);
        }
        let ask = async |(leader, topics): (i32, BTreeMap<&str, _>)| {
            let topics = topics.into_iter().map(|(name, partitions)| {
                ListOffsetsTopic::default().with_name(topic_name(name)).with_partitions(partitions)
            });
            let request = ListOffsetsRequest::default()
                .with_replica_id((-1).into())
                .with_isolation_level(is_read_committed.into())
                .with_topics(topics.collect());
            let answers = self.call(leader, &request, LIST_OFFSETS_VERSION).await.map(|response| {
                BTreeMap::from_iter(response.topics.iter().flat_map(|topic| {
                    let answers = topic.partitions.iter();
                    answers.map(|it| {
                        ((topic.name.to_string(), it.partition_index), (it.error_code, it.offset))
                    })
                }))
            });
            (leader, answers)
        };
        let answers = BTreeMap::from_iter(join_all(asked.into_iter().map(&ask)).await);
        let find = |partition: &PartitionName| {
            let of_leader =
                answers[&metadata.leader(partition)?.0].as_ref().map_err(Failure::clone)?;
            let unanswered = (ResponseError::UnknownServerError.code(), -1);
            let (code, offset) = of_leader.get(partition).copied().unwrap_or(unanswered);
            check(code, format_args!("{}-{}", partition.0, partition.1)).map(|()| offset)
        };
        partitions.iter().map(find).collect()
    }
}
