//! Manages a cluster: its topics, settings, groups, users, ACLs, quotas, and replica assignments.

mod acls;
mod api;
mod brokers;
mod configs;
mod group_descriptions;
mod groups;
mod links;
mod offsets;
mod quotas;
mod replicas;
mod share_offsets;
mod topics;
mod users;

use std::{collections::BTreeMap, fmt, rc::Rc, time::Duration};

pub use acls::{Acl, AclFilter, Operation, PatternType, Permission, ResourceType};
pub use brokers::{Broker, ClusterDescription, Quorum, QuorumMember};
pub use configs::{ConfigEdits, ConfigEntry, ConfigResource, ConfigSource};
use futures_util::future::join_all;
pub use group_descriptions::{GroupDescription, GroupMember, StreamsMember, StreamsTask};
pub use groups::GroupListing;
use kafka_protocol::{
    ResponseError,
    messages::{self, MetadataRequest, TopicName},
};
pub use offsets::OffsetSpec;
pub use quotas::{QuotaEntity, Quotas};
pub use replicas::{Election, Reassignment, TieredSize};
use ringmill_core::{
    BrokerId,
    runtime::{Network, Runtime},
};
pub use share_offsets::ShareOffset;
pub use topics::{NewTopic, PartitionDescription, TopicDescription};
pub use users::{ScramCredentials, ScramMechanism};

#[doc(no_inline)]
pub use crate::TopicPartition;
use crate::{
    Config, Error,
    api::Api,
    cluster::{Address, Cluster, ClusterSettings, topic_name},
};

const API_TIMEOUT: &str = "default.api.timeout.ms";
/// How long a change waits for a broker that is slow to learn of it, and how often it looks.
const PROPAGATION_TIMEOUT: Duration = Duration::from_secs(2);
const PROPAGATION_POLL_INTERVAL: Duration = Duration::from_millis(10);

/// Inspects and changes a cluster. Brokers are named by their `node.id`.
///
/// A read is retried through lost connections and changes of leader. A change is sent again
/// only if the broker that got it says that it is not the controller: after [`Error::Connection`]
/// or [`Error::TimedOut`] it may or may not have been made. A change to a topic or to settings
/// returns once every broker shows it, or two seconds after it was made.
///
/// It takes this property besides those that [`Config`] lists:
///
/// | Property | Default |
/// |---|---|
/// | `default.api.timeout.ms` | 60000; it bounds each call, with its retries |
///
/// ```
/// use ringmill_client::{Admin, Error, NewTopic};
///
/// async fn create_and_show(admin: &Admin) -> Result<(), Error> {
///     admin.create_topic(NewTopic::new("greetings").partitions(3)).await?;
///     for partition in &admin.describe_topics(&["greetings"]).await?[0].partitions {
///         println!("{} is led by {:?}", partition.id, partition.leader);
///     }
///     Ok(())
/// }
/// ```
pub struct Admin {
    cluster: Cluster,
    api_timeout: Duration,
}

impl Admin {
    /// Connects from the glommio executor that runs this task, and panics if there is none.
    pub async fn new(config: &Config) -> Result<Admin, Error> {
        let (runtime, network) = crate::executor::join();
        Admin::connect(&runtime, &network, config).await
    }

    #[doc(hidden)]
    pub async fn connect(
        runtime: &Runtime,
        network: &Rc<dyn Network>,
        config: &Config,
    ) -> Result<Admin, Error> {
        let (settings, api_timeout) = config.read(|config| {
            Ok((ClusterSettings::read(config)?, config.millis(API_TIMEOUT, 60_000)?))
        })?;
        Ok(Admin { cluster: Cluster::connect(runtime, network, settings).await?, api_timeout })
    }

    async fn retry<T>(&self, attempt: impl AsyncFn() -> Result<T, Error>) -> Result<T, Error> {
        self.cluster.retry((API_TIMEOUT, self.api_timeout), attempt).await
    }

    /// Sends a change to the controller. `check` finds the outcome in a response.
    async fn change<R: Api, T>(
        &self,
        request: &R,
        check: impl Fn(R::Response) -> Result<T, Error>,
    ) -> Result<T, Error> {
        self.change_through(None, request, check).await
    }

    async fn change_through<R: Api, T>(
        &self,
        broker: Option<i32>,
        request: &R,
        check: impl Fn(R::Response) -> Result<T, Error>,
    ) -> Result<T, Error> {
        let cluster = &self.cluster;
        // Only the outer error is retried: it means that nothing has changed.
        let attempt = async || {
            let controller = cluster.metadata(&[], false).await?.controller;
            let address = cluster.address(broker.map_or(controller, BrokerId))?;
            // An idle connection may be dead, which would leave the outcome in doubt.
            let mut connection = cluster.open(&address).await?;
            // It cannot be sent again, so it gets all of the time.
            let call = cluster.call_over(&mut connection, &address, self.api_timeout, request);
            match call.await.and_then(&check) {
                Err(error) if error.is(ResponseError::NotController) => Err(error),
                Err(error) if error.is(ResponseError::ThrottlingQuotaExceeded) => Err(error),
                outcome => Ok(outcome),
            }
        };
        self.retry(attempt).await?
    }

    /// Gives `broker`, or else every broker, a moment to show a change, so that the caller's next
    /// read finds it. The change stands either way.
    async fn await_propagation<R: Api>(
        &self,
        broker: Option<i32>,
        request: &R,
        shows_it: impl Fn(R::Response) -> bool,
    ) {
        let Cluster { runtime, .. } = &self.cluster;
        let watch = async |(_, address): (i32, Address)| {
            while self.ask_at(address.clone(), request).await.is_ok_and(|it| !shows_it(it)) {
                runtime.sleep(PROPAGATION_POLL_INTERVAL).await;
            }
        };
        let watch_all = async {
            let brokers = self.live_brokers().await.unwrap_or_default().into_iter();
            join_all(brokers.filter(|(id, _)| broker.is_none_or(|it| it == *id)).map(&watch)).await
        };
        runtime.until(runtime.now() + PROPAGATION_TIMEOUT, watch_all).await;
    }

    async fn live_brokers(&self) -> Result<BTreeMap<i32, Address>, Error> {
        let no_topics = MetadataRequest::default().with_topics(Some(Vec::new()));
        let brokers = self.cluster.call_any(&no_topics).await?.brokers.into_iter();
        Ok(brokers
            .filter_map(|it| Some((it.node_id.0, Address::new(&it.host, it.port)?)))
            .collect())
    }

    /// For what only one broker knows.
    async fn ask_broker<R: Api>(&self, id: i32, request: &R) -> Result<R::Response, Error> {
        let attempt = async || {
            self.cluster.metadata(&[], false).await?;
            self.cluster.call(BrokerId(id), request).await
        };
        self.retry(attempt).await
    }

    /// One attempt.
    async fn ask_at<R: Api>(&self, address: Address, request: &R) -> Result<R::Response, Error> {
        self.cluster.call_address(address, self.cluster.options::<R>(), request).await
    }

    fn timeout_ms(&self) -> i32 {
        self.api_timeout.as_millis() as i32
    }
}

/// Requests list their partitions by topic.
fn by_topic<'a, T>(
    entries: impl IntoIterator<Item = (&'a TopicPartition, T)>,
) -> impl Iterator<Item = (TopicName, Vec<T>)> {
    let mut topics = BTreeMap::<_, Vec<_>>::new();
    for (id, entry) in entries {
        topics.entry(id.topic.as_str()).or_default().push(entry);
    }
    topics.into_iter().map(|(name, entries)| (topic_name(name), entries))
}

/// As [`Error::check`], with a message that starts with `subject`.
fn check_for(subject: impl fmt::Display, code: i16, message: Option<&str>) -> Result<(), Error> {
    Error::check(code, message).map_err(|error| match error {
        Error::Broker { code, message } => {
            Error::Broker { code, message: format!("{subject}: {message}") }
        }
        other => other,
    })
}

fn only<T>(answers: Vec<T>) -> Result<T, Error> {
    answers.into_iter().next().ok_or_else(unanswered)
}

fn unanswered() -> Error {
    Error::broker(ResponseError::UnknownServerError, "the response leaves out what was asked")
}

fn numbers(brokers: &[messages::BrokerId]) -> Vec<i32> {
    brokers.iter().map(|broker| broker.0).collect()
}

fn broker_ids(numbers: &[i32]) -> Vec<messages::BrokerId> {
    numbers.iter().copied().map(messages::BrokerId).collect()
}
