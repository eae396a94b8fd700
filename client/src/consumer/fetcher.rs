//! The requests that a consumer has in flight for its partitions.

use std::{
    collections::{BTreeMap, BTreeSet},
    rc::Rc,
    time::Duration,
};

use futures_util::{StreamExt, future::join_all, stream::FuturesUnordered};
use kafka_protocol::messages::{FetchRequest, FetchResponse, ListOffsetsResponse};
use ringmill_core::{
    BrokerId,
    runtime::{LocalBoxFuture, Tick},
};

use super::{
    assignment::{Assignment, Source},
    fetch_session::FetchSession,
    group::Member,
    no_group,
    settings::Settings,
};
use crate::{
    Error, PartitionOffset,
    cluster::{Cluster, KeptConnection, Metadata},
};

/// The first version that names topics by id.
const FETCH_BY_ID: i16 = 13;
/// How long a consumer that closes waits for its sessions to end. Brokers evict those that stay.
const CLOSE_TIMEOUT: Duration = Duration::from_millis(500);

pub enum Reply {
    Metadata(Result<Metadata, Error>),
    Committed(Result<Vec<PartitionOffset>, Error>),
    Offsets(BrokerId, Result<ListOffsetsResponse, Error>),
    Records(BrokerId, Box<KeptConnection>, Result<FetchResponse, Error>),
}

/// What is kept from one fetch to the next.
#[derive(Default)]
struct Leader {
    session: FetchSession,
    /// A fetch takes it along.
    connection: Option<Box<KeptConnection>>,
    /// Until when a quota keeps the broker from reading the next fetch.
    throttled_until: Option<Tick>,
}

/// It has no task: its requests advance while the consumer waits for [`Self::next_reply`].
pub struct Fetcher {
    pub cluster: Rc<Cluster>,
    pub settings: Settings,
    pub assignment: Assignment,
    member: Option<Rc<Member>>,
    in_flight: FuturesUnordered<LocalBoxFuture<'static, Reply>>,
    busy: BTreeSet<Source>,
    leaders: BTreeMap<BrokerId, Leader>,
    /// The earliest time to ask for metadata, or `None` while that is under way.
    next_refresh: Option<Tick>,
    /// The earliest time to ask the coordinator.
    next_lookup: Tick,
}

impl Fetcher {
    pub fn new(cluster: Rc<Cluster>, settings: Settings, member: Option<Rc<Member>>) -> Fetcher {
        let now = cluster.runtime.now();
        Fetcher {
            cluster,
            settings,
            assignment: Assignment::default(),
            member,
            in_flight: FuturesUnordered::new(),
            busy: BTreeSet::new(),
            leaders: BTreeMap::new(),
            next_refresh: Some(now),
            next_lookup: now,
        }
    }

    /// Asks for the leaders and offsets that are missing.
    pub fn start_lookups(&mut self) -> Result<(), Error> {
        let topics = self.assignment.leaderless_topics();
        if let Some(start) = self.next_refresh.take_if(|_| !topics.is_empty()) {
            let cluster = self.cluster.clone();
            self.in_flight.push(Box::pin(async move {
                cluster.runtime.sleep_until(start).await;
                Reply::Metadata(cluster.metadata(&topics, false).await)
            }));
        }
        if !self.busy.contains(&Source::Coordinator)
            && let keys = self.assignment.ask_coordinator()
            && !keys.is_empty()
        {
            let (member, start) = (self.member.clone().ok_or_else(no_group)?, self.next_lookup);
            self.ask(Source::Coordinator, async move |cluster| {
                cluster.runtime.sleep_until(start).await;
                Reply::Committed(member.committed(&keys).await)
            });
        }
        for broker in self.idle_leaders() {
            if let Some(request) = self.assignment.offsets_request(broker, &self.settings) {
                self.ask(Source::Broker(broker), async move |cluster| {
                    Reply::Offsets(broker, cluster.call(broker, &request).await)
                });
            }
        }
        Ok(())
    }

    pub fn start_fetches(&mut self) -> Result<(), Error> {
        self.start_lookups()?;
        for broker in self.idle_leaders() {
            if let Some(request) = self.assignment.fetch_request(broker, &self.settings) {
                let leader = self.leaders.entry(broker).or_default();
                let request = leader.session.narrow(request);
                let mut options = self.cluster.options::<FetchRequest>();
                if leader.session.uses_topic_ids() {
                    options.newest_version = FETCH_BY_ID;
                }
                let pause = leader.throttled_until.take();
                let mut connection = leader.connection.take().unwrap_or_default();
                self.ask(Source::Broker(broker), async move |cluster| {
                    if let Some(end) = pause {
                        cluster.runtime.sleep_until(end).await;
                    }
                    let response =
                        cluster.call_kept(&mut connection, broker, options, &request).await;
                    Reply::Records(broker, connection, response)
                });
            }
        }
        Ok(())
    }

    /// Never completes if nothing is in flight.
    pub async fn next_reply(&mut self) -> Reply {
        match self.in_flight.next().await {
            Some(reply) => reply,
            None => std::future::pending().await,
        }
    }

    pub fn take_reply(&mut self, reply: Reply) -> Result<(), Error> {
        if let Reply::Offsets(broker, _) | Reply::Records(broker, ..) = &reply {
            self.busy.remove(&Source::Broker(*broker));
        }
        let after_backoff = || self.cluster.runtime.now() + self.cluster.settings.retry_backoff;
        match reply {
            Reply::Metadata(metadata) => {
                self.next_refresh = Some(after_backoff());
                self.assignment.take_metadata(metadata, &self.settings)
            }
            Reply::Committed(offsets) => {
                self.busy.remove(&Source::Coordinator);
                self.next_lookup = after_backoff();
                self.assignment.take_committed(offsets, &self.settings)
            }
            Reply::Offsets(broker, Ok(response)) => self.assignment.take_offsets(broker, response),
            Reply::Offsets(broker, Err(error)) => self.assignment.fail_request(broker, error),
            Reply::Records(broker, connection, response) => {
                self.take_fetch(broker, connection, response)
            }
        }
    }

    /// Frees the sessions' places in the brokers' caches.
    pub async fn close(self) {
        let Fetcher { cluster, leaders, in_flight, .. } = self;
        drop(in_flight);
        let close = async |(broker, leader): (BrokerId, Leader)| {
            let (request, options) =
                (leader.session.close_request()?, cluster.options::<FetchRequest>());
            let mut connection = leader.connection.unwrap_or_default();
            cluster.call_kept(&mut connection, broker, options, &request).await.ok()
        };
        let deadline = cluster.runtime.now() + CLOSE_TIMEOUT;
        cluster.runtime.until(deadline, join_all(leaders.into_iter().map(&close))).await;
    }

    fn take_fetch(
        &mut self,
        broker: BrokerId,
        connection: Box<KeptConnection>,
        response: Result<FetchResponse, Error>,
    ) -> Result<(), Error> {
        let leader = self.leaders.entry(broker).or_default();
        leader.connection = Some(connection);
        let response = match response {
            Ok(response) => response,
            Err(error) => {
                leader.session.restart();
                return self.assignment.fail_request(broker, error);
            }
        };
        if let millis @ 1.. = response.throttle_time_ms {
            let pause = Duration::from_millis(millis as u64);
            leader.throttled_until = Some(self.cluster.runtime.now() + pause);
        }
        if !leader.session.advance(&response) {
            return Ok(());
        }
        match Error::check(response.error_code, None) {
            Ok(()) => self.assignment.take_records(broker, response, &self.settings),
            Err(error) => self.assignment.fail_request(broker, error),
        }
    }

    fn idle_leaders(&self) -> BTreeSet<BrokerId> {
        let mut leaders = self.assignment.leaders();
        leaders.retain(|&broker| !self.busy.contains(&Source::Broker(broker)));
        leaders
    }

    fn ask(&mut self, source: Source, call: impl AsyncFnOnce(&Cluster) -> Reply + 'static) {
        let cluster = self.cluster.clone();
        self.busy.insert(source);
        self.in_flight.push(Box::pin(async move { call(&cluster).await }));
    }
}
