//! One core's part of the broker. It alone touches its logs and its connections.

mod inspector;
mod mail;
mod producers;
mod routes;
mod scrubber;
mod set_aside;
mod topics;
mod upkeep;

use std::{
    cell::{Cell, OnceCell, Ref, RefCell},
    rc::Rc,
    sync::Arc,
};

use ringmill_config::Settings;
use ringmill_controller::metadata::Image;
use ringmill_coordinator::group::Groups;
use ringmill_core::{
    ShardId,
    batch::Inflater,
    mailbox::Mailbox,
    runtime::{Network, Runtime},
    sync::Latest,
};
use ringmill_net::Scratch;
use ringmill_replication::ReplicaManager;

pub use self::{
    inspector::Inspector,
    mail::{ByShard, Mail, MailCounts},
    routes::{Routes, Target, TopicKey, believed_epoch},
    topics::Publication,
    upkeep::Turns,
};
use crate::{
    admin::ProducerIds, connection::RequestBudgets, coordination::Seats, fetch::Feeds,
    metrics::Meters, node::Node, produce::FirstBatches, ration::Ration, transactions::Office,
};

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
    pub feeds: Feeds,
    pub meters: Meters,
    pub first_batches: RefCell<FirstBatches>,
    producers: Ration,
    pub groups: Seats<Groups>,
    pub transactions: Office,
    /// Counts the images in which a topic was created, was deleted or grew.
    pub topics_version: Cell<u64>,
    /// While a stalled disk keeps the broker from serving, and from hearing who does.
    pub turns_clients_away: Latest<bool>,
    mailbox: Mailbox<Mail>,
    mail_counts: Cell<MailCounts>,
    errands: mail::Errands,
    replicas: OnceCell<Rc<ReplicaManager>>,
    /// That of `routes`. The replicas of all shards are never behind it.
    image: RefCell<Arc<Image>>,
    shown_image: RefCell<Arc<Image>>,
    /// The node's, with what `image` has set at run time.
    settings: Latest<Arc<Settings>>,
}

impl Shard {
    pub fn new(
        node: Arc<Node>,
        mailbox: Mailbox<Mail>,
        runtime: Runtime,
        network: Rc<dyn Network>,
    ) -> Rc<Shard> {
        let shard = Rc::new(Shard {
            id: mailbox.shard(),
            runtime,
            network,
            routes: RefCell::new(Routes::new(node.limits.shards)),
            request_budgets: RequestBudgets::new(node.limits.request_bytes),
            unsent_bytes: Cell::new(0),
            scratch: Scratch::default(),
            inflater: RefCell::new(Inflater::new(node.settings.max_decompressed_bytes)),
            producer_ids: ProducerIds::default(),
            mailbox,
            mail_counts: Cell::default(),
            feeds: Feeds::default(),
            meters: Meters::default(),
            first_batches: RefCell::default(),
            producers: Ration::new("producer ids", node.limits.producer_bytes),
            groups: Seats::new(Ration::new("groups, members and offsets", node.limits.group_bytes)),
            transactions: Office::new(Ration::new(
                "transactional ids",
                node.limits.transaction_bytes,
            )),
            errands: flume::unbounded(),
            topics_version: Cell::new(0),
            turns_clients_away: Latest::new(false),
            replicas: OnceCell::new(),
            settings: Latest::new(Arc::new(node.settings.clone())),
            image: RefCell::default(),
            shown_image: RefCell::default(),
            node,
        });
        inspector::NEWEST_SHARD.set(Rc::downgrade(&shard));
        shard
    }

    pub fn replicas(&self) -> &Rc<ReplicaManager> {
        self.replicas.get().expect("the store opens before anything uses it")
    }

    /// `None` until the journals are replayed, and on a node that is no broker.
    pub fn opened_replicas(&self) -> Option<&Rc<ReplicaManager>> {
        self.replicas.get()
    }

    pub fn image(&self) -> Arc<Image> {
        self.image.borrow().clone()
    }

    /// What clients are told: without the new partitions whose logs are still being opened here.
    pub fn shown_image(&self) -> Arc<Image> {
        self.shown_image.borrow().clone()
    }

    /// Spares the data path a write to a count that all shards share.
    pub fn image_ref(&self) -> Ref<'_, Image> {
        Ref::map(self.image.borrow(), Arc::as_ref)
    }

    pub fn live_settings(&self) -> Arc<Settings> {
        self.settings.get()
    }

    /// What is left of the budget for replies that clients have not taken.
    pub fn room_for_replies(&self) -> usize {
        self.node.limits.unsent_bytes.saturating_sub(self.unsent_bytes.get())
    }
}
