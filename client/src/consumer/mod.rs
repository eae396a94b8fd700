//! The consumer, and the requests that it has in flight.

mod assignment;
mod records;
mod settings;
#[cfg(test)]
mod tests;

use std::{collections::BTreeSet, rc::Rc, time::Duration};

use futures_lite::future::poll_once;
use futures_util::{StreamExt, stream::FuturesUnordered};
use kafka_protocol::messages::{FetchResponse, ListOffsetsResponse};
pub use records::{ConsumerRecord, Records};
use ringmill_core::{
    BrokerId,
    batch::{Batch, Inflater},
    runtime::{LocalBoxFuture, Network, Runtime, Tick},
};

use self::{
    assignment::{Assignment, Fetched},
    settings::Settings,
};
use crate::{
    Config, Error,
    cluster::{Cluster, ClusterSettings, Metadata},
    config::invalid,
};

const API_TIMEOUT: &str = "default.api.timeout.ms";
/// A batch that decompresses to more is reported as corrupt.
const MAX_INFLATED_BYTES: usize = 1 << 30;

/// Where to read a partition from.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Position {
    /// The first record that the broker still has.
    Earliest,
    /// The end of the partition, as of the next [`Consumer::poll`] or [`Consumer::position`].
    Latest,
    /// The first record at or after this offset.
    Offset(i64),
}

impl Position {
    fn offset(self) -> Option<i64> {
        match self {
            Position::Offset(offset) => Some(offset),
            Position::Earliest | Position::Latest => None,
        }
    }
}

enum Reply {
    Metadata(Result<Metadata, Error>),
    Offsets(BrokerId, Result<ListOffsetsResponse, Error>),
    Records(BrokerId, Result<FetchResponse, Error>),
}

/// Reads the partitions that are assigned to it, following their leaders.
///
/// Each of its calls may be cancelled without losing a record. It takes these properties besides
/// those that [`Config`] lists:
///
/// | Property | Default |
/// |---|---|
/// | `auto.offset.reset` | `latest`; it applies when an offset is out of range |
/// | `check.crcs` | `true` |
/// | `default.api.timeout.ms` | 60000 |
/// | `fetch.max.bytes` | 52428800 |
/// | `fetch.max.wait.ms` | 500 |
/// | `fetch.min.bytes` | 1 |
/// | `isolation.level` | `read_uncommitted`, the only value |
/// | `max.partition.fetch.bytes` | 1048576 |
pub struct Consumer {
    cluster: Rc<Cluster>,
    settings: Settings,
    assignment: Assignment,
    in_flight: FuturesUnordered<LocalBoxFuture<'static, Reply>>,
    /// Each broker has one request at a time.
    busy: BTreeSet<BrokerId>,
    /// The earliest time to ask for metadata, or `None` while that is under way.
    next_refresh: Option<Tick>,
    /// What the last [`Records`] borrow from.
    lent: Option<Fetched>,
    inflater: Inflater,
}

impl Consumer {
    /// Connects from the glommio executor that runs this task, and panics if there is none.
    pub async fn new(config: &Config) -> Result<Consumer, Error> {
        let (runtime, network) = ringmill_core::runtime::uring::join();
        Consumer::connect(&runtime, &network, config).await
    }

    #[doc(hidden)]
    pub async fn connect(
        runtime: &Runtime,
        network: &Rc<dyn Network>,
        config: &Config,
    ) -> Result<Consumer, Error> {
        let (cluster, settings) =
            config.read(|config| Ok((ClusterSettings::read(config)?, Settings::read(config)?)))?;
        if settings.max_wait >= cluster.request_timeout {
            return Err(invalid("fetch.max.wait.ms", "it must be less than request.timeout.ms"));
        }
        Ok(Consumer {
            cluster: Rc::new(Cluster::connect(runtime, network, cluster).await?),
            settings,
            assignment: Assignment::default(),
            in_flight: FuturesUnordered::new(),
            busy: BTreeSet::new(),
            next_refresh: Some(runtime.now()),
            lent: None,
            inflater: Inflater::new(MAX_INFLATED_BYTES),
        })
    }

    /// How many partitions `topic` has. It is an error if the broker does not know the topic.
    pub async fn partition_count(&self, topic: &str) -> Result<i32, Error> {
        let attempt = async || self.cluster.metadata(&[topic.into()], false).await;
        let metadata =
            self.cluster.retry((API_TIMEOUT, self.settings.api_timeout), attempt).await?;
        Ok(metadata.leaders(topic)?.len() as i32)
    }

    /// Adds a partition to those that are read, starting from `position`.
    pub fn assign(&mut self, topic: &str, partition: i32, position: Position) {
        self.assignment.assign((topic.into(), partition), position);
    }

    /// Moves within an assigned partition, and forgets what was fetched from it.
    pub fn seek(&mut self, topic: &str, partition: i32, position: Position) -> Result<(), Error> {
        self.assignment.next_offset(&(topic.into(), partition))?;
        self.assign(topic, partition, position);
        Ok(())
    }

    /// The offset at which reading an assigned partition goes on. This asks the broker if the
    /// position is the earliest or the latest.
    pub async fn position(&mut self, topic: &str, partition: i32) -> Result<i64, Error> {
        let key = (topic.into(), partition);
        let deadline = self.cluster.runtime.now() + self.settings.api_timeout;
        loop {
            if let Some(offset) = self.assignment.next_offset(&key)? {
                return Ok(offset);
            }
            self.start_lookups();
            if !self.take_reply_by(deadline).await? {
                return Err(Error::timed_out(API_TIMEOUT, self.assignment.last_error.take()));
            }
        }
    }

    /// The next records, or `None` if there are none within `timeout`.
    ///
    /// The position moves past all of them, or past a batch that is reported as corrupt. Lost
    /// connections and changes of leader are retried, and are not errors.
    pub async fn poll(&mut self, timeout: Duration) -> Result<Option<Records<'_>>, Error> {
        let mut deadline = None;
        let fetched = loop {
            if let Some(fetched) = self.assignment.next_batch() {
                break self.lent.insert(fetched);
            }
            self.lent = None;
            self.inflater.trim();
            let deadline = *deadline.get_or_insert_with(|| self.cluster.runtime.now() + timeout);
            self.start_fetches();
            if !self.take_reply_by(deadline).await? {
                return Ok(None);
            }
            // The broker works on the next fetch while the application reads this one.
            self.start_fetches();
            if let Some(Some(reply)) = poll_once(self.in_flight.next()).await {
                self.take_reply(reply)?;
            }
        };
        let Fetched { key: (topic, partition), batches, first_wanted } = fetched;
        let batch = Batch::first(batches).expect("it is one whole batch");
        let check_crc = self.settings.check_crcs;
        Records::open((topic, *partition), batch, *first_wanted, check_crc, &mut self.inflater)
            .map(Some)
    }

    /// Asks for the leaders and offsets that are missing.
    fn start_lookups(&mut self) {
        let topics = self.assignment.leaderless_topics();
        if let Some(start) = self.next_refresh.take_if(|_| !topics.is_empty()) {
            let cluster = self.cluster.clone();
            self.in_flight.push(Box::pin(async move {
                cluster.runtime.sleep_until(start).await;
                Reply::Metadata(cluster.metadata(&topics, false).await)
            }));
        }
        for broker in &self.assignment.leaders() - &self.busy {
            if let Some(request) = self.assignment.offsets_request(broker) {
                let cluster = self.cluster.clone();
                self.busy.insert(broker);
                self.in_flight.push(Box::pin(async move {
                    Reply::Offsets(broker, cluster.call(broker, &request).await)
                }));
            }
        }
    }

    fn start_fetches(&mut self) {
        self.start_lookups();
        for broker in &self.assignment.leaders() - &self.busy {
            if let Some(request) = self.assignment.fetch_request(broker, &self.settings) {
                let cluster = self.cluster.clone();
                self.busy.insert(broker);
                self.in_flight.push(Box::pin(async move {
                    Reply::Records(broker, cluster.call(broker, &request).await)
                }));
            }
        }
    }

    /// Whether a reply came in time.
    async fn take_reply_by(&mut self, deadline: Tick) -> Result<bool, Error> {
        let next = async {
            match self.in_flight.next().await {
                Some(reply) => reply,
                None => std::future::pending().await,
            }
        };
        match self.cluster.runtime.until(deadline, next).await {
            Some(reply) => self.take_reply(reply).map(|()| true),
            None => Ok(false),
        }
    }

    fn take_reply(&mut self, reply: Reply) -> Result<(), Error> {
        if let Reply::Offsets(broker, _) | Reply::Records(broker, _) = &reply {
            self.busy.remove(broker);
        }
        match reply {
            Reply::Metadata(metadata) => {
                let backoff = self.cluster.settings.retry_backoff;
                self.next_refresh = Some(self.cluster.runtime.now() + backoff);
                self.assignment.take_metadata(metadata)
            }
            Reply::Offsets(_, Ok(response)) => self.assignment.take_offsets(response),
            Reply::Records(broker, Ok(response)) => match Error::check(response.error_code, None) {
                Ok(()) => self.assignment.take_records(response, &self.settings),
                Err(error) => self.assignment.lose_leader(broker, error),
            },
            Reply::Offsets(broker, Err(error)) | Reply::Records(broker, Err(error)) => {
                self.assignment.lose_leader(broker, error)
            }
        }
    }
}
