//! What `/metrics` reports.
//!
//! The data path only adds to plain counters of its own shard. A scrape asks each
//! shard for a copy, and works out all else from the metadata image and the logs.
//!
//! | File | Holds |
//! |---|---|
//! | `catalog` | each metric's name, type and meaning |
//! | `exposition` | Prometheus's text format |
//! | `shards` | what the shards have counted |
//! | `damage` | the scrubber and repairs |
//! | `replicas` | followers' lag and compaction |
//! | `clients` | failed logins, certificates, quotas and open transactions |
//! | `shares` | the deliveries of the share partitions that this broker leads |
//! | `metadata` | what follows from an image |
//! | `links` | links, and the lag of their mirrors |
//! | `tiering` | the bucket, and how far it is behind |
//! | `lag` | consumer groups, and what their partitions' leaders say |

mod catalog;
mod clients;
mod damage;
mod exposition;
mod lag;
mod links;
mod metadata;
mod replicas;
mod shards;
mod shares;
mod tiering;

use std::rc::Rc;

use bytes::Bytes;
use ringmill_controller::Cluster;
use ringmill_core::runtime::{host::Usage, native::Backend};

use self::{catalog::*, exposition::Exposition};
use crate::shard::Shard;

/// Serves one scrape at a time.
#[derive(Default)]
pub struct Scraper {
    lag: lag::TimestampCache,
}

impl Scraper {
    pub async fn scrape(
        &mut self,
        shard: &Rc<Shard>,
        cluster: &Cluster,
        is_ready: bool,
    ) -> Vec<Bytes> {
        let mut out = Exposition::default();
        describe_node(&mut out, shard, is_ready);
        metadata::describe(&mut out, shard, cluster).await;
        shards::describe(&mut out, shard).await;
        replicas::describe(&mut out, shard).await;
        clients::describe(&mut out, shard).await;
        shares::describe(&mut out, shard).await;
        links::describe(&mut out, shard).await;
        tiering::describe(&mut out, shard).await;
        lag::describe(&mut out, shard, &mut self.lag).await;
        out.into_text()
    }

    /// A broker's [`BRIEF`] metrics, from any shard.
    pub async fn scrape_briefly(&mut self, shard: &Rc<Shard>) -> Bytes {
        let mut out = Exposition::new(true);
        describe_process(&mut out, shard);
        metadata::describe_briefly(&mut out, shard).await;
        shards::describe(&mut out, shard).await;
        replicas::describe(&mut out, shard).await;
        lag::describe(&mut out, shard, &mut self.lag).await;
        out.into_text().concat().into()
    }
}

fn describe_process(out: &mut Exposition, shard: &Shard) {
    out.put(&CONNECTIONS, &[], shard.node.connections.taken());
    out.put(&MAX_CONNECTIONS, &[], shard.node.limits.connections);
    if let Some(usage) = Usage::measure() {
        out.put(&START_TIME, &[], usage.start_time_s);
        out.put(&CPU_TIME, &[], usage.cpu_time.as_secs_f64());
        out.put(&RESIDENT_MEMORY, &[], usage.resident_bytes);
    }
}

fn describe_node(out: &mut Exposition, shard: &Shard, is_ready: bool) {
    let (node, backend) = (&shard.node, Backend::slowest_in_use());
    let version = env!("CARGO_PKG_VERSION");
    let id = node.settings.node_id;
    out.put(&BUILD_INFO, &[("version", &version), ("backend", &backend), ("node_id", &id)], 1);
    out.put(&READY, &[], u8::from(is_ready));
    let is_suspect = node.clock.get().is_none_or(|it| it.doubts(shard.runtime.system_clock()));
    out.put(&CLOCK_SUSPECT, &[], u8::from(is_suspect));
    describe_process(out, shard);
    for (dir_index, dir) in node.dirs.all().iter().enumerate() {
        let (name, is_stalled) = (dir.name(), node.stalls.is_stalled(dir_index));
        out.put(&DISK_STALLED, &[("dir", &name)], u8::from(is_stalled));
        out.put(&DISK_OFFLINE, &[("dir", &name)], u8::from(dir.has_failed()));
        if !dir.has_failed()
            && !is_stalled
            && let Ok(capacity) = shard.runtime.disk().capacity(&dir.path)
        {
            out.put(&DISK_SIZE, &[("dir", &name)], capacity.total_bytes);
            out.put(&DISK_FREE, &[("dir", &name)], capacity.free_bytes);
        }
    }
}
