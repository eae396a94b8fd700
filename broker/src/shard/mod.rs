//! One core's part of the broker. It alone touches its logs and its connections.

mod mail;
mod routes;
mod topics;

use std::{
    cell::{Cell, OnceCell, RefCell},
    rc::Rc,
    sync::Arc,
};

use ringmill_core::{
    ShardId,
    batch::Inflater,
    mailbox::Mailbox,
    runtime::{Network, Runtime},
};
use ringmill_net::Scratch;
use ringmill_replication::metadata::Image;
use ringmill_storage::Store;

pub use self::{
    mail::{ByShard, Mail},
    routes::{Routes, TopicKey, error_for_read, error_for_unavailable},
};
use crate::{admin::ProducerIds, connection::RequestBudgets, node::Node};

pub struct Shard {
    pub id: ShardId,
    pub node: Arc<Node>,
    pub runtime: Runtime,
    pub network: Rc<dyn Network>,
    pub routes: RefCell<Routes>,
    pub request_budgets: RequestBudgets,
    /// Of all replies that wait for room in a socket.
    pub unsent_bytes: Cell<usize>,
    pub scratch: Scratch,
    pub inflater: RefCell<Inflater>,
    pub producer_ids: ProducerIds,
    mailbox: Mailbox<Mail>,
    store: OnceCell<Store>,
    /// What clients are told. `routes` is never behind it.
    image: RefCell<Arc<Image>>,
}

impl Shard {
    pub fn new(
        node: Arc<Node>,
        mailbox: Mailbox<Mail>,
        runtime: Runtime,
        network: Rc<dyn Network>,
    ) -> Rc<Shard> {
        Rc::new(Shard {
            id: mailbox.shard(),
            runtime,
            network,
            routes: RefCell::default(),
            request_budgets: RequestBudgets::new(node.limits.request_bytes),
            unsent_bytes: Cell::new(0),
            scratch: Scratch::default(),
            inflater: RefCell::new(Inflater::new(node.settings.max_decompressed_bytes)),
            producer_ids: ProducerIds::default(),
            mailbox,
            store: OnceCell::new(),
            image: RefCell::default(),
            node,
        })
    }

    pub fn store(&self) -> &Store {
        self.store.get().expect("the store opens before anything uses it")
    }

    pub fn image(&self) -> Arc<Image> {
        self.image.borrow().clone()
    }

    pub fn set_image(&self, image: Arc<Image>) {
        self.image.replace(image);
    }

    /// What is left of the budget for replies that clients have not taken.
    pub fn room_for_replies(&self) -> usize {
        self.node.limits.unsent_bytes.saturating_sub(self.unsent_bytes.get())
    }
}
