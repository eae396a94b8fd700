//! The clients. Each notes what it does and sees in the history that they share.

mod clients;
mod consumer;
mod operator;
mod producer;
mod shares;
mod topics;
mod transactions;

use std::{
    cell::{Cell, RefCell},
    collections::BTreeMap,
    rc::Rc,
    sync::Arc,
    time::Duration,
};

use fastrand::Rng;
use kafka_protocol::{ResponseError, protocol::Request};
use ringmill_client::{Config, Error};
use ringmill_controller::metadata::Image;
use ringmill_core::{
    runtime::{Network, Priority, Runtime, sim::Simulation},
    sync::Latest,
};
use ringmill_net::{
    Scratch,
    client::{ClientConnection, ConnectionError},
};

pub use self::{
    clients::{KEPT_TOPIC, TRIMMED_TOPIC, Workload},
    consumer::Group,
    producer::Sender,
    shares::{DEAD_LETTER_TOPIC, ShareClient},
    topics::{Policy, Topic},
};
use super::{ClusterSpec, Failure, log_capture::trace, spec::pick};
use crate::history::{Event, Partition, shares::ShareHistory};

const CALL_TIMEOUT: Duration = Duration::from_millis(500);
const RETRY_BACKOFF: Duration = Duration::from_millis(40);

pub struct RunState {
    pub history: RefCell<Vec<Event>>,
    pub(super) shares: RefCell<ShareHistory>,
    /// The faults are over. Each client ends once it has been served again.
    pub is_ending: Cell<bool>,
    /// Some disk is damaged, so a consumer may be told so, and then asks again.
    pub(super) has_damage: Cell<bool>,
    /// How often each fault was injected, and each coverage point reached.
    pub counts: RefCell<BTreeMap<String, u64>>,
    /// Set by a client that meets what no fault excuses.
    pub(super) failure: Cell<Option<Failure>>,
    spec: ClusterSpec,
    /// Those that must be there at the end.
    topics: RefCell<Vec<Topic>>,
    /// What even the broker that is furthest behind knows.
    oldest_image: Latest<Arc<Image>>,
    first_new_offsets: RefCell<BTreeMap<Partition, i64>>,
    next_number: Cell<u32>,
}

/// A client's machine.
#[derive(Clone)]
pub struct ClientHost {
    pub state: Rc<RunState>,
    pub host: Rc<Simulation>,
    pub runtime: Runtime,
    pub(super) network: Rc<dyn Network>,
}

impl RunState {
    pub(super) fn new(spec: &ClusterSpec) -> RunState {
        let (history, is_ending, failure, topics, oldest_image, first_new_offsets, next_number) =
            Default::default();
        RunState {
            history,
            shares: RefCell::default(),
            is_ending,
            has_damage: Cell::new(false),
            counts: RefCell::default(),
            failure,
            spec: spec.clone(),
            topics,
            oldest_image,
            first_new_offsets,
            next_number,
        }
    }

    pub fn note(&self, event: Event) {
        trace(format_args!("{event:?}"));
        self.history.borrow_mut().push(event);
    }

    pub(super) fn count(&self, what: &str) {
        *self.counts.borrow_mut().entry(what.to_owned()).or_default() += 1;
    }

    /// Takes the report of a damaged batch for an empty poll, if there is such damage.
    fn excuse_damage<T>(&self, polled: Result<Option<T>, Error>) -> Result<Option<T>, Error> {
        let corrupt = ResponseError::CorruptMessage.code();
        match polled {
            Err(Error::Broker { code, .. }) if code == corrupt && self.has_damage.get() => Ok(None),
            other => other,
        }
    }

    pub(super) fn acknowledged_records(&self) -> u64 {
        let history = self.history.borrow();
        history.iter().filter(|event| matches!(event, Event::Acknowledged { .. })).count() as u64
    }

    pub(super) fn may_trim(&self, name: &str) -> bool {
        let is_trimmed = |it: &Topic| it.name == name && it.policy == Policy::Trim;
        // Its mirror is too.
        name == TRIMMED_TOPIC || self.topics.borrow().iter().any(is_trimmed)
    }

    pub(super) fn share_image(&self, oldest: Option<Arc<Image>>) {
        if let Some(image) = oldest.filter(|it| it.index() > self.oldest_image.get().index()) {
            self.oldest_image.set(image);
        }
    }

    /// Retention was entitled to all before the first record that is not old, but to leave no hole.
    fn note_retention(&self, partition: Partition, first_left: i64) {
        let first_new = self.first_new_offsets.borrow().get(&partition).copied();
        self.note(Event::Trimmed {
            partition,
            start: first_new.unwrap_or(first_left).min(first_left),
        });
    }

    /// For a value, a client, a call or a topic. No two are the same.
    fn new_number(&self) -> u32 {
        self.next_number.replace(self.next_number.get() + 1)
    }
}

impl ClientHost {
    /// On a new machine, in the network of `peer`.
    pub(super) fn new(state: &Rc<RunState>, peer: &Simulation) -> ClientHost {
        let host = Rc::new(peer.add_host());
        ClientHost { state: state.clone(), runtime: host.runtime(), network: host.network(), host }
    }

    pub async fn connect(&self, node: usize) -> Result<ClientConnection, ConnectionError> {
        let (port, scratch) = (self.state.spec.client_port(node), Scratch::default());
        ClientConnection::open(&*self.network, "127.0.0.1", port, "operator", scratch).await
    }

    /// One attempt, on a connection of its own.
    pub async fn call<R: Request>(
        &self,
        node: usize,
        request: &R,
        version: i16,
    ) -> Option<R::Response> {
        let exchange = async { self.connect(node).await?.call(request, version).await };
        self.runtime.until(self.runtime.now() + CALL_TIMEOUT, exchange).await?.ok()
    }

    fn any_broker(&self) -> usize {
        pick(&mut self.rng(), &self.state.spec.brokers())
    }

    fn send_and_forget<R: Request + 'static>(&self, node: usize, request: R, version: i16) {
        let this = self.clone();
        self.runtime
            .spawn(Priority::Request, async move { _ = this.call(node, &request, version).await });
    }

    fn rng(&self) -> Rng {
        Rng::with_seed(self.runtime.random())
    }

    pub(super) fn config(&self) -> Config {
        Config::new()
            .set("bootstrap.servers", self.state.spec.bootstrap_servers())
            .set("request.timeout.ms", 400)
            .set("retry.backoff.ms", RETRY_BACKOFF.as_millis())
    }

    async fn rest(&self, longest_ms: u64) {
        self.runtime.sleep(Duration::from_micros(self.rng().u64(..longest_ms * 1000))).await
    }

    /// Repeats `attempt` until it succeeds.
    pub(super) async fn retry<T>(&self, mut attempt: impl AsyncFnMut() -> Result<T, Error>) -> T {
        loop {
            match attempt().await {
                Ok(value) => return value,
                Err(error) => trace(format_args!("trying again: {error}")),
            }
            self.runtime.sleep(RETRY_BACKOFF).await;
        }
    }
}

impl From<Error> for Failure {
    fn from(error: Error) -> Failure {
        Failure(format!("a client fails: {error}"))
    }
}
