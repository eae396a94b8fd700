//! Finds out whether a broker that has no connection here is gone, without waiting out its session.
//!
//! A firewall or a wrongly advertised address refuses connections too. So a refusal counts only if
//! that port has accepted this controller before, or if the node's controller port refuses as well.

use std::{cell::RefCell, collections::BTreeMap, io, rc::Rc, time::Duration};

use futures_lite::future::zip;
use ringmill_core::{BrokerEpoch, BrokerId, runtime::Priority};

use crate::{
    cluster::{Cluster, Event},
    messages::BrokerIdAndEpoch,
    metadata::{BrokerState, Endpoint, Image},
};

const FIRST_PAUSE: Duration = Duration::from_millis(10);

pub struct Probes {
    cluster: Rc<Cluster>,
    /// The registration of each broker in which its port has accepted a connection.
    reached: RefCell<BTreeMap<BrokerId, BrokerEpoch>>,
}

impl Probes {
    pub fn new(cluster: &Rc<Cluster>) -> Rc<Probes> {
        Rc::new(Probes { cluster: cluster.clone(), reached: RefCell::default() })
    }

    /// Tries the port of a broker that has just registered. A controller's node needs no such proof.
    pub fn note_registered(self: &Rc<Self>, image: &Image, id: BrokerId) {
        let Some((sender, port, None)) = ports_of(image, id) else { return };
        let this = self.clone();
        self.spawn(async move { _ = this.is_refused_by_broker(sender, &port).await });
    }

    /// A killed process's port can take connections for a moment, so it tries again.
    pub fn probe(self: &Rc<Self>, image: &Image, id: BrokerId) {
        let is_fenced = image.broker(id).is_some_and(|it| it.state == BrokerState::Fenced);
        let Some((sender, port, controller_port)) = ports_of(image, id).filter(|_| !is_fenced)
        else {
            return;
        };
        let this = self.clone();
        self.spawn(async move {
            let mut pause = FIRST_PAUSE;
            let is_confirmed = async || match &controller_port {
                Some(port) => this.dial(port).await.is_err_and(is_refusal),
                None => this.reached.borrow().get(&id) == Some(&sender.epoch),
            };
            while zip(this.is_refused_by_broker(sender, &port), is_confirmed()).await
                != (true, true)
            {
                this.cluster.runtime.sleep(pause).await;
                pause *= 2;
            }
            this.cluster.queue.push(Event::Dead(sender));
        });
    }

    async fn is_refused_by_broker(&self, sender: BrokerIdAndEpoch, port: &Endpoint) -> bool {
        let outcome = self.dial(port).await;
        if outcome.is_ok() {
            let mut reached = self.reached.borrow_mut();
            let epoch = reached.entry(sender.id).or_insert(sender.epoch);
            *epoch = sender.epoch.max(*epoch);
        }
        outcome.is_err_and(is_refusal)
    }

    async fn dial(&self, port: &Endpoint) -> io::Result<()> {
        self.cluster.network.dial(&port.host, port.port).await.map(drop)
    }

    /// After a session's length its outcome no longer matters.
    fn spawn(&self, work: impl Future<Output = ()> + 'static) {
        let runtime = self.cluster.runtime.clone();
        let deadline = runtime.now() + self.cluster.config.timeouts.session;
        self.cluster
            .runtime
            .spawn(Priority::Control, async move { _ = runtime.until(deadline, work).await });
    }
}

/// A broker's registration, its port for brokers, and its controller's port if it has one.
fn ports_of(image: &Image, id: BrokerId) -> Option<(BrokerIdAndEpoch, Endpoint, Option<Endpoint>)> {
    let broker = image.broker(id)?;
    let member = image
        .members()
        .iter()
        .rfind(|it| it.node_id == id && it.is_in_directory(broker.directory_id));
    let sender = BrokerIdAndEpoch { id, epoch: broker.epoch };
    Some((sender, broker.endpoints.first()?.clone(), member.map(|it| it.endpoint.clone())))
}

fn is_refusal(error: io::Error) -> bool {
    error.kind() == io::ErrorKind::ConnectionRefused
}
