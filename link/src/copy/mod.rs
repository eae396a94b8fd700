//! Fills the mirrors that one shard leads.
//!
//! | File | Holds |
//! |---|---|
//! | `router` | finds each partition's leader at the source, and looks into what has gone wrong |
//! | `fetcher` | one fetch session with one of the source's brokers |
//! | `queue` | the partitions on their way back to the router |
//! | `partition` | what one partition asks for, and does with the answer |

mod fetcher;
mod partition;
mod queue;
mod router;

use std::{
    cell::RefCell,
    collections::{BTreeMap, BTreeSet},
    rc::Rc,
    sync::Arc,
};

use ringmill_controller::metadata::links::Mirror;
use ringmill_controller::metadata::{
    Image,
    links::{Link, LinkId, Links},
};
use ringmill_core::{PartitionId, runtime::Priority};
use ringmill_replication::Replica;

pub use self::partition::Counts;
use self::{partition::MirrorPartition, router::Router};
use crate::{
    host::Host,
    messages::{PartitionName, PartitionStatus},
};

/// A producer counts as recent for this long after its last batch was copied.
const RECENT_MS: i64 = 10_000;
/// Enough to name a few.
const MAX_LISTED_PRODUCERS: usize = 16;

pub struct Mirrors {
    pub host: Rc<Host>,
    /// All that it leads, whether they are being copied or not.
    partitions: RefCell<BTreeMap<PartitionId, Rc<MirrorPartition>>>,
    routers: RefCell<BTreeMap<LinkId, Rc<Router>>>,
    counts: RefCell<BTreeMap<LinkId, Rc<Counts>>>,
}

impl Mirrors {
    pub fn start(host: Host) -> Rc<Mirrors> {
        let (partitions, routers, counts) = Default::default();
        let mirrors = Rc::new(Mirrors { host: Rc::new(host), partitions, routers, counts });
        mirrors.host.runtime.spawn(Priority::Request, mirrors.clone().follow_metadata());
        mirrors
    }

    pub fn counts(&self, link: LinkId) -> Counts {
        self.counts.borrow().get(&link).map(|it| Counts::clone(it)).unwrap_or_default()
    }

    /// Of the link's partitions that this shard leads, promoted ones too.
    pub async fn status(
        &self,
        link: LinkId,
        with_producers: bool,
    ) -> Vec<(PartitionName, PartitionStatus)> {
        let (image, mut all) = (self.host.replicas.image(), Vec::new());
        for replica in self.host.replicas.all() {
            let mirror = image.links().mirror(replica.id().topic).filter(|it| it.link == link);
            if let Some(mirror) = mirror
                && replica.check_leader(None).is_ok()
            {
                let name = (replica.topic().to_owned(), replica.id().index);
                all.push((name, self.status_of(&replica, mirror, with_producers)));
            }
            self.host.runtime.yield_if_needed().await;
        }
        all
    }

    fn status_of(
        &self,
        replica: &Replica,
        mirror: &Mirror,
        with_producers: bool,
    ) -> PartitionStatus {
        let (log, now_ms) = (replica.log(), self.host.runtime.wall_clock_ms());
        let (start, end) = (log.start_offset(), log.high_watermark().offset);
        let end = match log.mirrored_end().filter(|&it| it > start) {
            _ if replica.state().is_mirror() => end.max(start).0,
            Some(mirrored) => mirrored.min(end).0,
            None => mirror.promoted_at.get(replica.id().index as usize).copied().unwrap_or(0),
        };
        let mut status = PartitionStatus { start: start.0, end, ..Default::default() };
        if let Some(partition) = self.partitions.borrow().get(&replica.id()) {
            partition.describe(&mut status, now_ms);
        }
        for (id, producer) in with_producers.then(|| log.producers()).into_iter().flatten() {
            status.open_producers.extend(producer.open_since.map(|_| id.0));
            status
                .recent_producers
                .extend((now_ms - producer.last_append_ms < RECENT_MS).then_some(id.0));
        }
        status.recent_producers.truncate(MAX_LISTED_PRODUCERS);
        status
    }

    async fn follow_metadata(self: Rc<Self>) {
        let (replicas, mut seen) = (&self.host.replicas, Arc::<Image>::default());
        loop {
            let changes = replicas.mirror_changes();
            changes
                .signal
                .until(|| !changes.is_empty() || replicas.image().index() != seen.index())
                .await;
            let (image, mut changed) = (replicas.image(), changes.take());
            if image.links() != seen.links() {
                changed.append(&mut self.follow_links(image.links()));
            }
            seen = image;
            // Without a yield, so that all of them go by one image.
            changed.into_iter().for_each(|id| self.restart(id, seen.links()));
        }
    }

    /// Gives the partitions that must start or stop.
    fn follow_links(&self, links: &Links) -> BTreeSet<PartitionId> {
        self.host.forget_sources_beside(links);
        self.counts.borrow_mut().retain(|&id, _| links.get(id).is_some());
        let mut routers = self.routers.borrow_mut();
        routers.retain(|&id, router| {
            let goes_on = links.get(id).is_some_and(|link| router.adopt(link));
            if !goes_on {
                router.close();
            }
            goes_on
        });
        let is_wrong = |(id, partition): &(&PartitionId, &Rc<MirrorPartition>)| {
            let is_copying = partition.is_active() && routers.contains_key(&partition.mirror.link);
            is_copying != copying_link(links, **id).is_some()
        };
        self.partitions.borrow().iter().filter(is_wrong).map(|(&id, _)| id).collect()
    }

    /// Nothing that was asked in the partition's earlier state counts afterwards.
    fn restart(&self, id: PartitionId, links: &Links) {
        let old = self.partitions.borrow_mut().remove(&id);
        if let Some(old) = &old {
            old.deactivate();
            self.routers.borrow().get(&old.mirror.link).inspect(|router| router.forget(id));
        }
        let Ok(replica) = self.host.replicas.get(id) else { return };
        let Some(mirror) = links.mirror(id.topic) else { return };
        let Some(partition) = MirrorPartition::lead(replica, mirror, old.as_deref()) else {
            return;
        };
        match copying_link(links, id) {
            Some(link) => self.router(link).queue.push_now(partition.clone()),
            None => partition.deactivate(),
        }
        self.partitions.borrow_mut().insert(id, partition);
    }

    fn router(&self, link: &Arc<Link>) -> Rc<Router> {
        let start = || {
            let counts = self.counts.borrow_mut().entry(link.id).or_default().clone();
            Router::start(self.host.clone(), link.clone(), counts)
        };
        self.routers.borrow_mut().entry(link.id).or_insert_with(start).clone()
    }
}

fn copying_link(links: &Links, id: PartitionId) -> Option<&Arc<Link>> {
    let mirror = links.mirror(id.topic).filter(|it| it.stop.is_none())?;
    links.get(mirror.link).filter(|link| !link.is_paused)
}
