//! Carries one shard's small requests to other brokers. Those that wait together travel together.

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

/// A broker answers one request of a connection at a time, and one slow parcel holds up its request.
const MAX_CONNECTIONS: usize = 4;
const MAX_PARCELS_PER_REQUEST: usize = 500;
/// Longer than any wait of the other broker's own.
const PATIENCE: Duration = Duration::from_secs(8);
const CLOSE_AFTER_IDLE: Duration = Duration::from_secs(60);

/// One item of a request that takes many.
pub trait Parcel: Sized + 'static {
    type Request: Request;
    type Answer;
    const VERSION: i16;

    fn pack(parcels: Vec<Self>) -> Self::Request;
    /// In the order of the parcels.
    fn unpack(response: <Self::Request as Request>::Response) -> Vec<Self::Answer>;
}

pub struct Courier<P: Parcel>(RefCell<BTreeMap<BrokerId, Rc<Route<P>>>>);

struct Route<P: Parcel> {
    to: BrokerId,
    waiting: RefCell<Vec<(P, oneshot::Sender<P::Answer>)>>,
    /// Each has a connection of its own.
    tasks: Cell<usize>,
    busy_tasks: Cell<usize>,
    arrived: Signal,
}

impl<P: Parcel> Default for Courier<P> {
    fn default() -> Self {
        Courier(RefCell::default())
    }
}

impl<P: Parcel> Courier<P> {
    /// After `None` the parcel may or may not have arrived.
    pub async fn send(&self, shard: &Rc<Shard>, to: BrokerId, parcel: P) -> Option<P::Answer> {
        let new = || {
            let (waiting, tasks, busy_tasks, arrived) = Default::default();
            Rc::new(Route { to, waiting, tasks, busy_tasks, arrived })
        };
        let route = self.0.borrow_mut().entry(to).or_insert_with(new).clone();
        let (reply, answer) = oneshot::channel();
        route.waiting.borrow_mut().push((parcel, reply));
        route.arrived.notify();
        if route.busy_tasks == route.tasks && route.tasks.get() < MAX_CONNECTIONS {
            route.tasks.update(|count| count + 1);
            shard.runtime.spawn(Priority::Request, route.carry(shard.clone()));
        }
        answer.await.ok()
    }
}

impl<P: Parcel> Route<P> {
    async fn carry(self: Rc<Self>, shard: Rc<Shard>) {
        let (runtime, mut connection) = (&shard.runtime, None);
        loop {
            let has_work = || !self.waiting.borrow().is_empty();
            runtime.until(runtime.now() + CLOSE_AFTER_IDLE, self.arrived.until(has_work)).await;
            if !has_work() {
                return self.tasks.update(|count| count - 1);
            }
            self.busy_tasks.update(|count| count + 1);
            let count = self.waiting.borrow().len().min(MAX_PARCELS_PER_REQUEST);
            let (parcels, replies): (Vec<_>, Vec<_>) =
                self.waiting.borrow_mut().drain(..count).unzip();
            let exchange = self.exchange(&shard, connection.take(), P::pack(parcels));
            let timed_out = || Err(io::Error::from(io::ErrorKind::TimedOut).into());
            match runtime.until(runtime.now() + PATIENCE, exchange).await.unwrap_or_else(timed_out)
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
            None => shard.replicas().connect_to(self.to, "transactions").await?,
        };
        let response = connection.call(&request, P::VERSION).await?;
        Ok((connection, P::unpack(response)))
    }
}
