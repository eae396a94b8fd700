//! The cluster's part in tiered storage. The replicas upload their own records.
//!
//! | File | Holds |
//! |---|---|
//! | `keeper` | checks and makes the cluster's claim, saves its metadata, and removes deleted topics |
//! | `restore` | fills an empty cluster from the bucket |

mod keeper;
mod restore;

use std::{cell::Cell, rc::Rc, time::Duration};

use ringmill_config::{Settings, TieringSettings};
use ringmill_controller::{Refusal, metadata::Image};
use ringmill_core::{
    UniqueId,
    runtime::{Priority, Runtime},
};
use ringmill_remote::{Bucket, Reader, RemoteError, RemoteStore};
use ringmill_replication::RemoteTier;

use self::keeper::Keeper;
use crate::shard::{Locals, Node, Shard};

/// A store that is down holds up the start of a cluster that has no claim yet for no longer.
const FIRST_CHECK_TIMEOUT: Duration = Duration::from_secs(3);

#[derive(Debug, thiserror::Error)]
pub enum BucketError {
    #[error(
        "topic {0} has remote.storage.enable=true, and only the bucket may have some of its \
         records; set remote.log.storage.system.enable=true and ringmill.remote.url"
    )]
    NotSet(String),
    #[error(
        "the bucket belongs to cluster {0}; set ringmill.remote.url to another prefix, or start \
         every node of an empty cluster with ringmill.remote.restore=true to take it over"
    )]
    Foreign(UniqueId),
    #[error(
        "cluster {0} has been restored from the bucket, so this one uploads nothing more; move \
         its clients there, and stop it"
    )]
    Replaced(UniqueId),
    #[error(
        "the bucket is not the one that has this cluster's records, so this broker does not use \
         it; ringmill.remote.url must name the same objects on every broker, and a directory \
         must be shared"
    )]
    NotTheOne,
    #[error("a restore from the bucket has begun; set ringmill.remote.restore=true to finish it")]
    UnfinishedRestore,
    #[error("cannot restore from the bucket: {0}")]
    Unrestorable(String),
    #[error(transparent)]
    Store(#[from] RemoteError),
    #[error(transparent)]
    Controller(#[from] Refusal),
}

/// Each shard has one if a store is set.
struct Remote {
    tier: RemoteTier,
    /// On shard 0: whether the last check of the bucket has passed.
    is_usable: Cell<bool>,
}

impl BucketError {
    /// Whether it may pass without the operator.
    fn is_transient(&self) -> bool {
        matches!(self, BucketError::Store(_) | BucketError::Controller(_))
    }
}

pub fn install(
    locals: &mut Locals,
    node: &Node,
    runtime: &Runtime,
    store: Option<Rc<dyn RemoteStore>>,
) {
    let (shards, memory) = (node.limits.shards, node.limits.memory_bytes);
    locals.insert(node.settings.tiering.as_ref().map(|settings| {
        let (store, config) = (store.expect("the caller has opened it"), settings.config(memory));
        let bucket = Bucket::new(runtime.clone(), store, config, node.remote_throttles.clone());
        let reader = Rc::new(Reader::new(bucket.clone(), settings.cache_bytes(shards, memory)));
        let tier = RemoteTier { bucket, reader, ownership: node.bucket_ownership.clone() };
        Remote { tier, is_usable: Cell::new(true) }
    }));
}

pub fn tier(shard: &Shard) -> Option<&RemoteTier> {
    remote(shard).map(|it| &it.tier)
}

/// Only shard 0 knows.
pub fn is_usable(shard: &Shard) -> bool {
    remote(shard).is_some_and(|it| it.is_usable.get())
}

fn remote(shard: &Shard) -> Option<&Remote> {
    shard.local::<Option<Remote>>().as_ref()
}

pub fn check_is_set(settings: &Settings, image: &Image) -> Result<(), BucketError> {
    match first_tiered_topic(settings, image).filter(|_| settings.tiering.is_none()) {
        Some(name) => Err(BucketError::NotSet(name.to_owned())),
        None => Ok(()),
    }
}

/// Among those that are so by their own setting.
fn first_tiered_topic<'a>(settings: &Settings, image: &'a Image) -> Option<&'a str> {
    let mut with_settings = image.topics().filter(|it| !it.configs.is_empty());
    with_settings
        .find(|it| settings.topic(&it.configs).log.tiering.is_enabled())
        .map(|it| &*it.name)
}

/// On shard 0 of an active broker, before it serves clients.
pub async fn start(shard: &Rc<Shard>) -> Result<(), BucketError> {
    let Some(TieringSettings { url, restores, .. }) = &shard.node.settings.tiering else {
        return Ok(());
    };
    tracing::info!("tiered storage is in {url}");
    let (runtime, keeper) = (&shard.runtime, Keeper::new(shard.clone()));
    if *restores {
        restore::run(shard).await?;
    }
    // A cluster that has had its bucket serves whatever has become of it.
    if shard.image_ref().bucket().is_none()
        && let Some(Err(error)) =
            runtime.until(runtime.now() + FIRST_CHECK_TIMEOUT, keeper.check_claim()).await
        && !error.is_transient()
    {
        return Err(error);
    }
    runtime.spawn(Priority::Background, keeper.run());
    Ok(())
}

/// One broker at a time does what the whole cluster needs. No harm comes of two that overlap.
fn is_in_charge(shard: &Shard) -> bool {
    let image = shard.image_ref();
    let first = image.brokers().find(|it| image.active_epoch(it.id).is_some());
    first.is_some_and(|it| it.id == shard.node.settings.node_id)
}
