//! Sends one shard's small requests to other brokers. Items that wait together go in one request.

use std::{
    cell::{Cell, RefCell},
    collections::BTreeMap,
    io,
    rc::Rc,
    time::Duration,
};

use futures_channel::oneshot;
use kafka_protocol::protocol::Request;
use ringmill_core::{BrokerId, runtime::Priority, sync::Signal};
use ringmill_net::client::{ClientConnection, ConnectionError};

use crate::shard::Shard;

/// A broker answers one request of a connection at a time, and one slow item holds up its request.
const MAX_CONNECTIONS: usize = 4;

/// Longer than any wait of the other broker's own.
const REQUEST_TIMEOUT: Duration = Duration::from_secs(8);
const CLOSE_AFTER_IDLE: Duration = Duration::from_secs(60);

/// One item of a request that takes many.
pub trait BatchItem: Sized + 'static {
    type Request: Request;
    type Answer;
    const VERSION: i16;
    /// It ends the id under which the other broker sees the connection.
    const PURPOSE: &str = "transactions";
    const MAX_ITEMS_PER_REQUEST: usize = 500;

    fn pack(items: Vec<Self>) -> Self::Request;
    /// In the order of the items.
    fn unpack(response: <Self::Request as Request>::Response) -> Vec<Self::Answer>;
}

pub struct InterBrokerSender<P: BatchItem>(RefCell<BTreeMap<BrokerId, Rc<Destination<P>>>>);

struct Destination<P: BatchItem> {
    to: BrokerId,
    waiting: RefCell<Vec<(P, oneshot::Sender<P::Answer>)>>,
    /// Each has a connection of its own.
    tasks: Cell<usize>,
    busy_tasks: Cell<usize>,
    arrived: Signal,
}

impl<P: BatchItem> Default for InterBrokerSender<P> {
    fn default() -> Self {
        InterBrokerSender(RefCell::default())
    }
}

impl<P: BatchItem> InterBrokerSender<P> {
    /// After `None` the item may or may not have arrived.
    pub async fn send(&self, shard: &Rc<Shard>, to: BrokerId, item: P) -> Option<P::Answer> {
        let new = || {
            let (waiting, tasks, busy_tasks, arrived) = Default::default();
            Rc::new(Destination { to, waiting, tasks, busy_tasks, arrived })
        };
        let destination = self.0.borrow_mut().entry(to).or_insert_with(new).clone();
        let (reply, answer) = oneshot::channel();
        destination.waiting.borrow_mut().push((item, reply));
        destination.arrived.notify();
        if destination.busy_tasks == destination.tasks && destination.tasks.get() < MAX_CONNECTIONS
        {
            destination.tasks.update(|count| count + 1);
            shard.runtime.spawn(Priority::Request, destination.run(shard.clone()));
        }
        answer.await.ok()
    }
}

impl<P: BatchItem> Destination<P> {
    async fn run(self: Rc<Self>, shard: Rc<Shard>) {
        let (runtime, mut connection) = (&shard.runtime, None);
        loop {
            let has_work = || !self.waiting.borrow().is_empty();
            runtime.until(runtime.now() + CLOSE_AFTER_IDLE, self.arrived.until(has_work)).await;
            if !has_work() {
                return self.tasks.update(|count| count - 1);
            }
            self.busy_tasks.update(|count| count + 1);
            let count = self.waiting.borrow().len().min(P::MAX_ITEMS_PER_REQUEST);
            let (items, replies): (Vec<_>, Vec<_>) =
                self.waiting.borrow_mut().drain(..count).unzip();
            let exchange = self.exchange(&shard, connection.take(), P::pack(items));
            let timed_out = || Err(io::Error::from(io::ErrorKind::TimedOut).into());
            match runtime
                .until(runtime.now() + REQUEST_TIMEOUT, exchange)
                .await
                .unwrap_or_else(timed_out)
            {
                Ok((kept, answers)) => {
                    connection = Some(kept);
                    // A sender may have given up.
                    replies.into_iter().zip(answers).for_each(|(reply, it)| _ = reply.send(it));
                }
                Err(error) => tracing::debug!("cannot reach broker {}: {error}", self.to),
            }
            self.busy_tasks.update(|count| count - 1);
        }
    }

    async fn exchange(
        &self,
        shard: &Shard,
        connection: Option<ClientConnection>,
        request: P::Request,
    ) -> Result<(ClientConnection, Vec<P::Answer>), ConnectionError> {
        let mut connection = match connection {
            Some(connection) => connection,
            None => shard.replicas().connect_to(self.to, P::PURPOSE).await?,
        };
        let response = connection.call(&request, P::VERSION).await?;
        Ok((connection, P::unpack(response)))
    }
}
