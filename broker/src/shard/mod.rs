//! One core's part of the broker: its mail, its routes and its replicas. No other thread touches
//! them.
//!
//! It knows no API and no coordinator. Those keep their state in its [`Locals`].

mod append_errors;
mod counters;
mod first_batches;
mod follower_sessions;
#[cfg(debug_assertions)]
mod inspector;
mod loads;
mod locals;
mod mail;
mod move_gate;
mod node;
mod placement;
mod producers;
mod routes;

use std::{
    any::{Any, type_name},
    cell::{Cell, OnceCell, Ref, RefCell},
    rc::Rc,
    sync::Arc,
};

use ringmill_config::Settings;
use ringmill_controller::metadata::{Image, Partition, Topic};
use ringmill_core::{
    PartitionId, ShardId,
    mailbox::Mailbox,
    runtime::{Network, Runtime},
    sync::Latest,
};
use ringmill_replication::{Acknowledgements, ReplicaManager};

#[cfg(debug_assertions)]
pub use self::inspector::{Inspector, MailCounts};
pub use self::{
    append_errors::error_for_append,
    counters::{ApiCounts, ClientCounts, Counts, PendingRequest, ShardCounters, TopicCounts},
    first_batches::FirstBatches,
    loads::{Move, ShardLoad},
    locals::Locals,
    mail::{BatchedMail, ByShard, Mail},
    move_gate::MoveGate,
    node::Node,
    placement::{Place, Placement},
    routes::{PartitionRoute, Routes, TopicKey, believed_epoch},
};
use self::{follower_sessions::FollowerSessions, mail::MailQueues, producers::Producers};

pub struct Shard {
    pub id: ShardId,
    pub node: Arc<Node>,
    pub runtime: Runtime,
    pub network: Rc<dyn Network>,
    pub routes: RefCell<Routes>,
    pub move_gate: MoveGate,
    pub acknowledgements: Rc<Acknowledgements>,
    pub counters: ShardCounters,
    pub producers: Producers,
    pub follower_sessions: FollowerSessions,
    /// While a stalled disk keeps the broker from serving, and from hearing who does.
    pub rejects_clients: Latest<bool>,
    mail: MailQueues,
    replicas: OnceCell<Rc<ReplicaManager>>,
    metadata: Metadata,
    locals: Locals,
}

/// The cluster's metadata, as it was last published to this shard.
struct Metadata {
    /// That of the routes. The replicas of all shards are never behind it.
    image: RefCell<Arc<Image>>,
    visible_image: RefCell<Arc<Image>>,
    /// The node's, with what `image` has set at run time.
    settings: Latest<Arc<Settings>>,
    topics_version: Cell<u64>,
}

impl Shard {
    pub fn new(
        node: Arc<Node>,
        mailbox: Mailbox<Mail>,
        runtime: Runtime,
        network: Rc<dyn Network>,
        locals: Locals,
    ) -> Rc<Shard> {
        let shard = Rc::new(Shard {
            id: mailbox.shard(),
            runtime,
            network,
            routes: RefCell::default(),
            move_gate: MoveGate::default(),
            acknowledgements: Rc::default(),
            counters: ShardCounters::default(),
            producers: Producers::new(node.limits.producer_bytes),
            follower_sessions: FollowerSessions::default(),
            rejects_clients: Latest::new(false),
            mail: MailQueues::new(mailbox),
            replicas: OnceCell::new(),
            metadata: Metadata {
                image: RefCell::default(),
                visible_image: RefCell::default(),
                settings: Latest::new(Arc::new(node.settings.clone())),
                topics_version: Cell::new(0),
            },
            locals,
            node,
        });
        #[cfg(debug_assertions)]
        inspector::NEWEST_SHARD.set(Rc::downgrade(&shard));
        shard
    }

    /// What a higher layer has put in this shard's [`Locals`].
    pub fn local<T: Any>(&self) -> &T {
        self.locals.get().unwrap_or_else(|| panic!("{} is not installed", type_name::<T>()))
    }

    pub fn set_replicas(&self, replicas: Rc<ReplicaManager>) {
        assert!(self.replicas.set(replicas).is_ok(), "the store opens once");
    }

    pub fn replicas(&self) -> &Rc<ReplicaManager> {
        self.replicas.get().expect("the store opens before anything uses it")
    }

    /// `None` until the journals are replayed, and on a node that is no broker.
    pub fn opened_replicas(&self) -> Option<&Rc<ReplicaManager>> {
        self.replicas.get()
    }

    pub fn image(&self) -> Arc<Image> {
        self.metadata.image.borrow().clone()
    }

    /// What clients are told: without the new partitions whose logs are still being opened here.
    pub fn visible_image(&self) -> Arc<Image> {
        self.metadata.visible_image.borrow().clone()
    }

    /// Spares the data path a write to a count that all shards share.
    pub fn image_ref(&self) -> Ref<'_, Image> {
        Ref::map(self.metadata.image.borrow(), Arc::as_ref)
    }

    pub fn live_settings(&self) -> Arc<Settings> {
        self.metadata.settings.get()
    }

    /// `condition` is tested again with each new image.
    pub async fn until_settings(&self, condition: impl Fn(&Settings) -> bool) {
        self.metadata.settings.until(|settings| condition(settings)).await;
    }

    /// Counts the images in which a topic was created, was deleted or grew.
    pub fn topics_version(&self) -> u64 {
        self.metadata.topics_version.get()
    }

    pub fn bump_topics_version(&self) {
        self.metadata.topics_version.update(|version| version + 1);
    }

    /// The routes must match `image` already.
    pub fn set_metadata(&self, image: Arc<Image>, visible: Arc<Image>, settings: Arc<Settings>) {
        self.metadata.image.replace(image);
        self.metadata.visible_image.replace(visible);
        self.metadata.settings.set(settings);
    }

    /// The partitions that are this shard's if this broker holds them.
    pub fn own_partitions<'a>(
        &'a self,
        topic: &'a Topic,
    ) -> impl Iterator<Item = (PartitionId, &'a Arc<Partition>)> {
        topic
            .partitions_with_ids()
            .filter(|&(id, _)| self.routes.borrow().owner(id) == Some(self.id))
    }
}
