//! The brokers: where they are, connections to them, and what they say about topics.

use std::{
    cell::RefCell,
    collections::{BTreeMap, BTreeSet},
    fmt,
    rc::Rc,
    time::Duration,
};

use kafka_protocol::{
    ResponseError,
    messages::{MetadataRequest, TopicName, metadata_request::MetadataRequestTopic},
    protocol::StrBytes,
};
use ringmill_core::{
    BrokerId,
    runtime::{Network, Runtime},
};
use ringmill_net::{
    Connector, ConnectorSettings, Scratch,
    client::{ClientConnection, ConnectionError},
};

pub use crate::api::Api;
use crate::{
    Error,
    config::{UnreadProperties, invalid},
    security,
};

/// A heartbeat, a commit and two lookups may all be under way at once.
const MAX_IDLE_PER_BROKER: usize = 4;
const MIN_HEARTBEAT_TIMEOUT: Duration = Duration::from_secs(2);

/// The version and the timeout of one request.
#[derive(Clone, Copy)]
pub struct RequestOptions {
    pub newest_version: i16,
    pub timeout: Duration,
}

/// A connection for one caller alone, since a broker may tie a session to it. It is opened when it
/// is first used, and again after a failure.
#[derive(Default)]
pub struct KeptConnection(Option<(Address, ClientConnection)>);

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Address {
    host: String,
    port: u16,
}

impl Address {
    pub fn new(host: &str, port: i32) -> Option<Address> {
        Some(Address { host: host.to_owned(), port: port.try_into().ok()? })
    }

    fn parse(text: &str) -> Option<Address> {
        let text = text.trim();
        let (host, port) =
            text.split_once("://").map_or(text, |(_, rest)| rest).rsplit_once(':')?;
        let host = host.trim_matches(['[', ']']);
        (!host.is_empty()).then_some(Address { host: host.to_owned(), port: port.parse().ok()? })
    }

    pub fn failed(&self, error: ConnectionError) -> Error {
        let (address, reason) = (self.to_string(), error.to_string());
        match error {
            ConnectionError::Unsupported { .. } => Error::Unsupported { address, reason },
            ConnectionError::Authentication(_) => Error::Authentication { address, reason },
            _ => Error::Connection { address, reason },
        }
    }

    pub fn timed_out(&self) -> Error {
        let reason = "no answer within request.timeout.ms".to_owned();
        Error::Connection { address: self.to_string(), reason }
    }
}

impl fmt::Display for Address {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.host.contains(':') {
            true => write!(f, "[{}]:{}", self.host, self.port),
            false => write!(f, "{}:{}", self.host, self.port),
        }
    }
}

/// The properties that every kind of client has.
pub struct ClusterSettings {
    bootstrap: Vec<Address>,
    client_id: String,
    security: ConnectorSettings,
    send_buffer_bytes: Option<usize>,
    receive_buffer_bytes: Option<usize>,
    pub request_timeout: Duration,
    pub retry_backoff: Duration,
}

impl ClusterSettings {
    pub fn read(config: &mut UnreadProperties) -> Result<ClusterSettings, Error> {
        const SERVERS: &str = "bootstrap.servers";
        let servers = config.text(SERVERS).ok_or_else(|| invalid(SERVERS, "it is required"))?;
        let parse = |server| {
            Address::parse(server)
                .ok_or_else(|| invalid(SERVERS, format!("{server:?} is not host:port")))
        };
        Ok(ClusterSettings {
            bootstrap: servers.split(',').map(parse).collect::<Result<_, _>>()?,
            client_id: config.text("client.id").unwrap_or_else(|| "ringmill".to_owned()),
            security: security::read(config)?,
            send_buffer_bytes: config.optional_int("send.buffer.bytes")?,
            receive_buffer_bytes: config.optional_int("receive.buffer.bytes")?,
            request_timeout: config.millis("request.timeout.ms", 30_000)?,
            retry_backoff: config.millis("retry.backoff.ms", 100)?,
        })
    }

    /// Leaves time to find a new coordinator within a session whose length only the broker knows.
    /// By default that is nine intervals.
    pub fn heartbeat_timeout(&self, interval: Option<Duration>) -> Duration {
        let share = interval.map(|interval| (interval * 3).max(MIN_HEARTBEAT_TIMEOUT));
        share.map_or(self.request_timeout, |share| share.min(self.request_timeout))
    }
}

/// The leader of each partition of a topic, by its number. Never empty.
pub type Leaders = Vec<Option<BrokerId>>;

pub struct Topic {
    /// Changes when the topic is created again. Zero from a broker that has no ids.
    pub id: u128,
    pub leaders: Leaders,
    pub leader_epochs: Vec<i32>,
}

pub struct Metadata {
    pub controller: BrokerId,
    pub topics: BTreeMap<String, Result<Topic, Error>>,
}

impl Metadata {
    pub fn topic(&self, name: &str) -> Result<&Topic, Error> {
        let found = self.topics.get(name).ok_or_else(|| no_such_topic(name))?;
        found.as_ref().map_err(Error::clone)
    }

    pub fn leaders(&self, topic: &str) -> Result<&Leaders, Error> {
        Ok(&self.topic(topic)?.leaders)
    }
}

fn no_such_topic(topic: &str) -> Error {
    Error::broker(ResponseError::UnknownTopicOrPartition, format!("there is no topic {topic}"))
}

pub fn text(text: &str) -> StrBytes {
    StrBytes::from_string(text.to_owned())
}

pub fn topic_name(name: &str) -> TopicName {
    TopicName(text(name))
}

pub struct Cluster {
    pub runtime: Runtime,
    pub settings: ClusterSettings,
    network: Rc<dyn Network>,
    connector: Connector,
    scratch: Scratch,
    brokers: RefCell<BTreeMap<BrokerId, Address>>,
    /// A call takes its connection out, so one that is cancelled or fails closes it.
    idle: RefCell<BTreeMap<Address, Vec<ClientConnection>>>,
    /// Where a connection has failed, and none has been opened since.
    failed_addresses: RefCell<BTreeSet<Address>>,
}

impl Cluster {
    /// Fails at once if no bootstrap server answers.
    pub async fn connect(
        runtime: &Runtime,
        network: &Rc<dyn Network>,
        settings: ClusterSettings,
    ) -> Result<Cluster, Error> {
        let connector = Connector::load(runtime.disk(), settings.security.clone()).await;
        let cluster = Cluster {
            connector: connector.map_err(security::refused)?,
            runtime: runtime.clone(),
            settings,
            network: network.clone(),
            scratch: Scratch::default(),
            brokers: RefCell::default(),
            idle: RefCell::default(),
            failed_addresses: RefCell::default(),
        };
        cluster.metadata(&[], false).await?;
        Ok(cluster)
    }

    pub fn address(&self, broker: BrokerId) -> Result<Address, Error> {
        self.brokers.borrow().get(&broker).cloned().ok_or_else(|| {
            Error::broker(ResponseError::LeaderNotAvailable, format!("broker {broker} is offline"))
        })
    }

    /// A new connection, for the caller alone.
    pub async fn open(&self, address: &Address) -> Result<ClientConnection, Error> {
        let (client_id, scratch) = (&self.settings.client_id, self.scratch.clone());
        let (seam, to) = ((&self.runtime, &self.network), (&*address.host, address.port));
        // Boxed, or every call's future would have room for a handshake.
        let opening = Box::pin(self.connector.connect(seam, to, client_id, scratch));
        let connection = self.within(self.settings.request_timeout, address, opening).await?;
        connection
            .set_buffer_sizes(self.settings.send_buffer_bytes, self.settings.receive_buffer_bytes)
            .map_err(|error| address.failed(error.into()))?;
        self.failed_addresses.borrow_mut().remove(address);
        Ok(connection)
    }

    /// Notes that a connection to `address` has failed. If the broker hangs, asking it where its
    /// partitions went would take a second `request.timeout.ms`.
    pub fn note_failure(&self, address: &Address) {
        self.idle.borrow_mut().remove(address);
        self.failed_addresses.borrow_mut().insert(address.clone());
    }

    pub async fn call<R: Api>(&self, broker: BrokerId, request: &R) -> Result<R::Response, Error> {
        self.call_address(self.address(broker)?, self.options::<R>(), request).await
    }

    /// The usual ones.
    pub fn options<R: Api>(&self) -> RequestOptions {
        RequestOptions { newest_version: R::NEWEST, timeout: self.settings.request_timeout }
    }

    /// Uses a connection that [`Self::open`] made to `address`.
    pub async fn call_over<R: Api>(
        &self,
        connection: &mut ClientConnection,
        address: &Address,
        timeout: Duration,
        request: &R,
    ) -> Result<R::Response, Error> {
        self.within(timeout, address, exchange(connection, R::NEWEST, request)).await
    }

    /// Tries each broker until one answers, so `request` must be harmless to repeat.
    pub async fn call_any<R: Api>(&self, request: &R) -> Result<R::Response, Error> {
        let brokers = self.brokers.borrow().values().cloned().collect();
        let random = self.runtime.random() as usize;
        let order = addresses_to_try(
            brokers,
            &self.settings.bootstrap,
            &self.failed_addresses.borrow(),
            random,
        );
        let mut failure = None;
        for address in order {
            match self.call_address(address, self.options::<R>(), request).await {
                Ok(response) => return Ok(response),
                // It says more than that some other broker is down.
                Err(_) if matches!(failure, Some(Error::Authentication { .. })) => {}
                Err(error) => failure = Some(error),
            }
        }
        Err(failure.expect("there is a bootstrap server"))
    }

    /// Asks about `topics`, and notes where the brokers are.
    pub async fn metadata(&self, topics: &[Rc<str>], create: bool) -> Result<Metadata, Error> {
        let named =
            |name: &Rc<str>| MetadataRequestTopic::default().with_name(Some(topic_name(name)));
        let request = MetadataRequest::default()
            .with_topics(Some(topics.iter().map(named).collect()))
            .with_allow_auto_topic_creation(create);
        let response = self.call_any(&request).await?;
        let brokers = response.brokers.iter().filter_map(|broker| {
            Some((BrokerId(broker.node_id.0), Address::new(&broker.host, broker.port)?))
        });
        self.brokers.replace(brokers.collect());
        let topics = response.topics.iter().filter_map(|topic| {
            let name = topic.name.as_ref()?.to_string();
            let mut leaders = vec![None; topic.partitions.len()];
            let mut leader_epochs = vec![-1; leaders.len()];
            for partition in &topic.partitions {
                let index = partition.partition_index as usize;
                if let Some(leader) = leaders.get_mut(index) {
                    leader_epochs[index] = partition.leader_epoch;
                    *leader =
                        (partition.leader_id.0 >= 0).then_some(BrokerId(partition.leader_id.0));
                }
            }
            let id = topic.topic_id.as_u128();
            let topic = match Error::check(topic.error_code, None) {
                Ok(()) if !leaders.is_empty() => Ok(Topic { id, leaders, leader_epochs }),
                Err(error) if !error.is(ResponseError::UnknownTopicOrPartition) => Err(error),
                _ => Err(no_such_topic(&name)),
            };
            Some((name, topic))
        });
        Ok(Metadata { controller: BrokerId(response.controller_id.0), topics: topics.collect() })
    }

    /// The metadata of a subscription. It fails for a topic that can never be read.
    pub async fn subscribed(
        &self,
        topics: &BTreeSet<Rc<str>>,
        create: bool,
    ) -> Result<Metadata, Error> {
        let metadata = self.metadata(&Vec::from_iter(topics.iter().cloned()), create).await?;
        let mut errors = metadata.topics.values().filter_map(|topic| topic.as_ref().err());
        match errors.find(|error| !error.is_retriable()) {
            Some(error) => Err(error.clone()),
            None => Ok(metadata),
        }
    }

    /// Repeats `attempt` while its error is retriable, for as long as the property `limit` says.
    pub async fn retry<T>(
        &self,
        (limit, timeout): (&'static str, Duration),
        attempt: impl AsyncFn() -> Result<T, Error>,
    ) -> Result<T, Error> {
        let mut last = None;
        let attempts = async {
            loop {
                match attempt().await {
                    Err(error) if error.is_retriable() => last = Some(error),
                    result => return result,
                }
                self.runtime.sleep(self.settings.retry_backoff).await;
            }
        };
        let result = self.runtime.until(self.runtime.now() + timeout, attempts).await;
        result.unwrap_or_else(|| Err(Error::timed_out(limit, last)))
    }

    pub async fn call_address<R: Api>(
        &self,
        address: Address,
        options: RequestOptions,
        request: &R,
    ) -> Result<R::Response, Error> {
        let mut connection = self.idle_or_open(&address).await?;
        let call = exchange(&mut connection, options.newest_version, request);
        let response = self.within(options.timeout, &address, call).await?;
        let mut idle = self.idle.borrow_mut();
        let idle = idle.entry(address).or_default();
        if idle.len() < MAX_IDLE_PER_BROKER {
            idle.push(connection);
        }
        Ok(response)
    }

    pub async fn call_kept<R: Api>(
        &self,
        kept: &mut KeptConnection,
        broker: BrokerId,
        options: RequestOptions,
        request: &R,
    ) -> Result<R::Response, Error> {
        let address = self.address(broker)?;
        let mut connection = match kept.0.take().filter(|(known, _)| *known == address) {
            Some((_, connection)) => connection,
            None => self.idle_or_open(&address).await?,
        };
        let call = exchange(&mut connection, options.newest_version, request);
        let response = self.within(options.timeout, &address, call).await?;
        kept.0 = Some((address, connection));
        Ok(response)
    }

    async fn idle_or_open(&self, address: &Address) -> Result<ClientConnection, Error> {
        let idle = self.idle.borrow_mut().get_mut(address).and_then(Vec::pop);
        match idle {
            Some(connection) => Ok(connection),
            None => self.open(address).await,
        }
    }

    async fn within<T>(
        &self,
        timeout: Duration,
        address: &Address,
        exchange: impl Future<Output = Result<T, ConnectionError>>,
    ) -> Result<T, Error> {
        let result = self.runtime.until(self.runtime.now() + timeout, exchange).await;
        let result = result.map(|result| result.map_err(|error| address.failed(error)));
        result
            .unwrap_or_else(|| Err(address.timed_out()))
            .inspect_err(|_| self.note_failure(address))
    }
}

async fn exchange<R: Api>(
    connection: &mut ClientConnection,
    newest_version: i16,
    request: &R,
) -> Result<R::Response, ConnectionError> {
    let version = connection.version::<R>(newest_version)?;
    if version < R::OLDEST {
        let reason =
            format!("this client needs version {}, and the broker has {version}", R::OLDEST);
        return Err(ConnectionError::Unsupported { key: R::KEY, reason });
    }
    connection.call(request, version).await
}

/// Brokers come before bootstrap servers, and those that have failed last. The start is random,
/// since a broker that cannot reach the controller names the same old leaders however often it is
/// asked.
fn addresses_to_try(
    mut brokers: Vec<Address>,
    bootstrap: &[Address],
    failed_addresses: &BTreeSet<Address>,
    random: usize,
) -> Vec<Address> {
    let mut bootstrap = bootstrap.to_vec();
    for addresses in [&mut brokers, &mut bootstrap] {
        let start = random.checked_rem(addresses.len()).unwrap_or(0);
        addresses.rotate_left(start);
    }
    brokers.append(&mut bootstrap);
    brokers.sort_by_key(|address| failed_addresses.contains(address));
    brokers
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn any_broker_may_be_asked_first_except_one_that_has_failed() {
        let at = |port| Address { host: "broker".to_owned(), port };
        let order = |random| {
            let order =
                addresses_to_try([1, 2, 3].map(at).into(), &[at(9)], &[at(1)].into(), random);
            order.iter().map(|address| address.port).collect::<Vec<_>>()
        };
        assert_eq!([order(0), order(2)], [[2, 3, 9, 1], [3, 2, 9, 1]]);
    }

    #[test]
    fn addresses_are_read_in_each_of_kafkas_spellings() {
        let read = |text| Address::parse(text).map(|address| address.to_string());
        assert_eq!(read(" broker:9092").as_deref(), Some("broker:9092"));
        assert_eq!(read("PLAINTEXT://[::1]:1").as_deref(), Some("[::1]:1"));
        assert_eq!([read("broker"), read(":9092"), read("broker:65536")], [None, None, None]);
    }
}
