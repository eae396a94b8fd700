//! Runs the links. Each shard fills the mirrors that it leads, and shard 0 does the rest.
//!
//! | File | Holds |
//! |---|---|
//! | `requests` | what `ringmill link` asks |
//! | `sync` | a link's routine look at its source |
//! | `groups` | the offsets of the groups that this broker coordinates |

mod groups;
pub mod requests;
mod sync;

use std::{cell::OnceCell, rc::Rc};

use ringmill_core::{ShardId, runtime::Priority};
use ringmill_link::{Host, Mirrors, Throttles};

pub use self::sync::Syncs;
use crate::shard::Shard;

pub struct Links {
    throttles: Throttles,
    /// Set once the shard has its replicas.
    mirrors: OnceCell<Rc<Mirrors>>,
    pub syncs: Syncs,
}

impl Links {
    pub const SYNC_SHARD: ShardId = ShardId(0);

    pub fn new(throttles: Throttles) -> Links {
        Links { throttles, mirrors: OnceCell::new(), syncs: Syncs::default() }
    }

    pub fn mirrors(shard: &Shard) -> Option<&Rc<Mirrors>> {
        shard.local::<Links>().mirrors.get()
    }

    fn host(shard: &Shard) -> &Host {
        &Links::mirrors(shard).expect("the shard has its replicas before it serves").host
    }

    pub fn start(shard: &Rc<Shard>) {
        let links = shard.local::<Links>();
        links.mirrors.get_or_init(|| {
            Mirrors::start(Host {
                runtime: shard.runtime.clone(),
                network: shard.network.clone(),
                replicas: shard.replicas().clone(),
                controller: shard.node.controller.clone(),
                settings: shard.node.settings.replication.clone(),
                throttles: links.throttles.clone(),
                sources: Default::default(),
            })
        });
        if shard.id == Links::SYNC_SHARD {
            shard.runtime.spawn(Priority::Background, sync::run_all(shard.clone()));
        }
    }
}
