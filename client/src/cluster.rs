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
    messages::{self, MetadataRequest, TopicName, metadata_request::MetadataRequestTopic},
    protocol::{Request, StrBytes},
};
use ringmill_core::{
    BrokerId,
    runtime::{Network, Runtime},
};
use ringmill_net::{
    Scratch,
    client::{ClientConnection, ConnectionError},
};

use crate::{
    Error,
    config::{Unread, invalid},
};

/// A request that this client makes.
pub trait Api: Request {
    /// The newest version that it fills in correctly.
    const NEWEST: i16;
}

macro_rules! newest {
    ($($request:ident = $version:literal),*) => {$(
        impl Api for messages::$request {
            const NEWEST: i16 = $version;
        }
    )*};
}

// Later versions of Produce, Fetch and DeleteTopics name topics by id.
newest!(
    CreateTopicsRequest = 7,
    DeleteTopicsRequest = 5,
    FetchRequest = 12,
    InitProducerIdRequest = 4,
    ListOffsetsRequest = 7,
    MetadataRequest = 12,
    ProduceRequest = 12
);

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Address {
    host: String,
    port: u16,
}

impl Address {
    fn parse(text: &str) -> Option<Address> {
        let text = text.trim();
        let (host, port) = text.strip_prefix("PLAINTEXT://").unwrap_or(text).rsplit_once(':')?;
        let host = host.trim_matches(['[', ']']);
        (!host.is_empty()).then_some(Address { host: host.to_owned(), port: port.parse().ok()? })
    }

    pub fn failed(&self, error: ConnectionError) -> Error {
        let (address, reason) = (self.to_string(), error.to_string());
        match error {
            ConnectionError::Unsupported { .. } => Error::Unsupported { address, reason },
            _ => Error::Connection { address, reason },
        }
    }

    pub fn silent(&self) -> Error {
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
    send_buffer_bytes: Option<usize>,
    receive_buffer_bytes: Option<usize>,
    pub request_timeout: Duration,
    pub retry_backoff: Duration,
}

impl ClusterSettings {
    pub fn read(config: &mut Unread) -> Result<ClusterSettings, Error> {
        const SERVERS: &str = "bootstrap.servers";
        let servers = config.text(SERVERS).ok_or_else(|| invalid(SERVERS, "it is required"))?;
        let parse = |server| {
            Address::parse(server)
                .ok_or_else(|| invalid(SERVERS, format!("{server:?} is not host:port")))
        };
        config.choice("security.protocol", &[("PLAINTEXT", ())])?;
        Ok(ClusterSettings {
            bootstrap: servers.split(',').map(parse).collect::<Result<_, _>>()?,
            client_id: config.text("client.id").unwrap_or_else(|| "ringmill".to_owned()),
            send_buffer_bytes: config.optional_int("send.buffer.bytes")?,
            receive_buffer_bytes: config.optional_int("receive.buffer.bytes")?,
            request_timeout: config.millis("request.timeout.ms", 30_000)?,
            retry_backoff: config.millis("retry.backoff.ms", 100)?,
        })
    }
}

/// The leader of each partition of a topic, by its number. Never empty.
pub type Leaders = Vec<Option<BrokerId>>;

pub struct Metadata {
    pub controller: BrokerId,
    pub topics: BTreeMap<String, Result<Leaders, Error>>,
}

impl Metadata {
    pub fn leaders(&self, topic: &str) -> Result<&Leaders, Error> {
        let found = self.topics.get(topic).ok_or_else(|| no_such_topic(topic))?;
        found.as_ref().map_err(Error::clone)
    }
}

fn no_such_topic(topic: &str) -> Error {
    Error::broker(ResponseError::UnknownTopicOrPartition, format!("there is no topic {topic}"))
}

pub fn topic_name(name: &str) -> TopicName {
    TopicName(StrBytes::from_string(name.to_owned()))
}

pub struct Cluster {
    pub runtime: Runtime,
    pub settings: ClusterSettings,
    network: Rc<dyn Network>,
    scratch: Scratch,
    brokers: RefCell<BTreeMap<BrokerId, Address>>,
    /// A call takes its connection out, so one that is cancelled or fails closes it.
    idle: RefCell<BTreeMap<Address, ClientConnection>>,
    /// Where a connection has failed, and none has been opened since.
    suspects: RefCell<BTreeSet<Address>>,
}

impl Cluster {
    /// Fails at once if no bootstrap server answers.
    pub async fn connect(
        runtime: &Runtime,
        network: &Rc<dyn Network>,
        settings: ClusterSettings,
    ) -> Result<Cluster, Error> {
        let cluster = Cluster {
            runtime: runtime.clone(),
            settings,
            network: network.clone(),
            scratch: Scratch::default(),
            brokers: RefCell::default(),
            idle: RefCell::default(),
            suspects: RefCell::default(),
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
        let opening =
            ClientConnection::open(&*self.network, &address.host, address.port, client_id, scratch);
        let connection = self.within_request_timeout(address, opening).await?;
        connection
            .set_buffer_sizes(self.settings.send_buffer_bytes, self.settings.receive_buffer_bytes)
            .map_err(|error| address.failed(error.into()))?;
        self.suspects.borrow_mut().remove(address);
        Ok(connection)
    }

    /// Notes that a connection to `address` has failed. If the broker hangs, asking it where its
    /// partitions went would take a second `request.timeout.ms`.
    pub fn suspect(&self, address: &Address) {
        self.idle.borrow_mut().remove(address);
        self.suspects.borrow_mut().insert(address.clone());
    }

    pub async fn call<R: Api>(&self, broker: BrokerId, request: &R) -> Result<R::Response, Error> {
        self.call_address(self.address(broker)?, request).await
    }

    /// Uses a connection that [`Self::open`] made to `address`.
    pub async fn call_over<R: Api>(
        &self,
        connection: &mut ClientConnection,
        address: &Address,
        request: &R,
    ) -> Result<R::Response, Error> {
        let call = async { connection.call(request, connection.version::<R>(R::NEWEST)?).await };
        self.within_request_timeout(address, call).await
    }

    /// Tries each broker until one answers, so `request` must be harmless to repeat.
    pub async fn call_any<R: Api>(&self, request: &R) -> Result<R::Response, Error> {
        let brokers = self.brokers.borrow().values().cloned().collect();
        let random = self.runtime.random() as usize;
        let order =
            asking_order(brokers, &self.settings.bootstrap, &self.suspects.borrow(), random);
        let mut failure = None;
        for address in order {
            match self.call_address(address, request).await {
                Ok(response) => return Ok(response),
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
            let (host, port) = (broker.host.to_string(), broker.port.try_into().ok()?);
            Some((BrokerId(broker.node_id.0), Address { host, port }))
        });
        self.brokers.replace(brokers.collect());
        let topics = response.topics.iter().filter_map(|topic| {
            let name = topic.name.as_ref()?.to_string();
            let mut leaders = vec![None; topic.partitions.len()];
            for partition in &topic.partitions {
                if let Some(leader) = leaders.get_mut(partition.partition_index as usize) {
                    *leader =
                        (partition.leader_id.0 >= 0).then_some(BrokerId(partition.leader_id.0));
                }
            }
            let leaders = match Error::check(topic.error_code, None) {
                Ok(()) if !leaders.is_empty() => Ok(leaders),
                Err(error) if !error.is(ResponseError::UnknownTopicOrPartition) => Err(error),
                _ => Err(no_such_topic(&name)),
            };
            Some((name, leaders))
        });
        Ok(Metadata { controller: BrokerId(response.controller_id.0), topics: topics.collect() })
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

    async fn call_address<R: Api>(
        &self,
        address: Address,
        request: &R,
    ) -> Result<R::Response, Error> {
        let idle = self.idle.borrow_mut().remove(&address);
        let mut connection = match idle {
            Some(connection) => connection,
            None => self.open(&address).await?,
        };
        let response = self.call_over(&mut connection, &address, request).await?;
        self.idle.borrow_mut().insert(address, connection);
        Ok(response)
    }

    async fn within_request_timeout<T>(
        &self,
        address: &Address,
        exchange: impl Future<Output = Result<T, ConnectionError>>,
    ) -> Result<T, Error> {
        let deadline = self.runtime.now() + self.settings.request_timeout;
        let result = self.runtime.until(deadline, exchange).await;
        let result = result.map(|result| result.map_err(|error| address.failed(error)));
        result.unwrap_or_else(|| Err(address.silent())).inspect_err(|_| self.suspect(address))
    }
}

/// Brokers come before bootstrap servers, and suspects last. The start is random, since a broker
/// that is cut off from the controller names the same old leaders however often it is asked.
fn asking_order(
    mut brokers: Vec<Address>,
    bootstrap: &[Address],
    suspects: &BTreeSet<Address>,
    random: usize,
) -> Vec<Address> {
    let mut bootstrap = bootstrap.to_vec();
    for addresses in [&mut brokers, &mut bootstrap] {
        let start = random.checked_rem(addresses.len()).unwrap_or(0);
        addresses.rotate_left(start);
    }
    brokers.append(&mut bootstrap);
    brokers.sort_by_key(|address| suspects.contains(address));
    brokers
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn any_broker_may_be_asked_first_except_one_that_has_failed() {
        let at = |port| Address { host: "broker".to_owned(), port };
        let order = |random| {
            let order = asking_order([1, 2, 3].map(at).into(), &[at(9)], &[at(1)].into(), random);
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
