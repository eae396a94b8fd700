//! Each link's routine look at its source. Every broker copies the offsets of its own groups, and
//! the active one with the lowest id looks after topics, ACLs and quotas.

use std::{
    cell::{Cell, RefCell},
    collections::{BTreeMap, BTreeSet},
    rc::Rc,
};

use futures_util::lock::Mutex;
use ringmill_controller::metadata::links::{Link, LinkId};
use ringmill_core::runtime::{Priority, Tick};
use ringmill_link::{
    messages::{Failure, GroupsReport, Note, NoteKind, TopicsReport},
    sync::{Depth, TopicSync, sync_access},
};

use super::{Links, groups};
use crate::shard::Shard;

/// Of each kind, in the log. `ringmill link describe` has all.
const MAX_LOGGED_NOTES: usize = 20;

#[derive(Default)]
pub struct Syncs(RefCell<BTreeMap<LinkId, Rc<LinkSync>>>);

pub struct LinkSync {
    topics: Mutex<TopicSync>,
    /// Keeps an older reading of the source's offsets from being stored after a newer one.
    groups: Mutex<()>,
    notes: RefCell<BTreeMap<Part, BTreeSet<Note>>>,
    /// When a round last had no failure, or was not due.
    pub succeeded_at: Cell<Tick>,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Part {
    Topics,
    Access,
    Groups,
    Failure,
}

impl Syncs {
    pub fn get(&self, link: LinkId) -> Option<Rc<LinkSync>> {
        self.0.borrow().get(&link).cloned()
    }

    /// It starts now if it has not yet.
    pub(super) fn of(shard: &Rc<Shard>, link: LinkId) -> Rc<LinkSync> {
        let start = || {
            let ((topics, groups, notes), now) = (Default::default(), shard.runtime.now());
            let sync = Rc::new(LinkSync { topics, groups, notes, succeeded_at: Cell::new(now) });
            shard.runtime.spawn(Priority::Background, sync.clone().run(shard.clone(), link));
            sync
        };
        shard.local::<Links>().syncs.0.borrow_mut().entry(link).or_insert_with(start).clone()
    }
}

pub async fn run_all(shard: Rc<Shard>) {
    let syncs = &shard.local::<Links>().syncs;
    let new =
        || shard.image_ref().links().all().map(|it| it.id).find(|&id| syncs.get(id).is_none());
    loop {
        shard.until_settings(|_| new().is_some()).await;
        new().map(|id| Syncs::of(&shard, id));
    }
}

fn is_first_broker(shard: &Shard) -> bool {
    let image = shard.image_ref();
    let first = image.brokers().find(|broker| image.active_epoch(broker.id).is_some());
    first.is_some_and(|broker| broker.id == shard.node.settings.node_id)
}

impl LinkSync {
    pub fn notes(&self) -> Vec<Note> {
        self.notes.borrow().values().flatten().cloned().collect()
    }

    pub(super) async fn topics(
        &self,
        shard: &Shard,
        link: &Link,
        depth: Depth,
    ) -> Result<TopicsReport, Failure> {
        let (host, settings) = (Links::host(shard), shard.live_settings());
        let report = self.topics.lock().await.run((host, &settings), link, depth).await?;
        if depth != Depth::Compare {
            let of_access = sync_access(host, link).await?;
            if is_first_broker(shard) {
                self.note(link, Part::Topics, report.notes.clone());
                self.note(link, Part::Access, of_access);
            }
        }
        Ok(report)
    }

    pub(super) async fn groups(
        &self,
        shard: &Rc<Shard>,
        link: &Link,
        topics: &[String],
        applies: bool,
    ) -> Result<GroupsReport, Failure> {
        let _turn = self.groups.lock().await;
        groups::sync(shard, link, topics, applies).await
    }

    async fn run(self: Rc<Self>, shard: Rc<Shard>, id: LinkId) {
        let (runtime, settings) = (&shard.runtime, &shard.node.settings);
        let link = || shard.image_ref().links().get(id).cloned();
        while let Some(current) = link() {
            let is_active = shard.image_ref().active_epoch(settings.node_id).is_some();
            let failure = match is_active && !current.is_paused {
                true => self.round(&shard, &current).await.err(),
                false => None,
            };
            if failure.is_none() {
                self.succeeded_at.set(runtime.now());
            }
            let notes = failure.map(|it| {
                Note::new(NoteKind::Source, &current.settings.source.bootstrap_servers, it)
            });
            self.note(&current, Part::Failure, Vec::from_iter(notes));
            let state = |it: &Link| (it.is_paused, it.settings.clone());
            let changed =
                shard.until_settings(|_| link().is_none_or(|it| state(&it) != state(&current)));
            runtime.until(runtime.now() + settings.replication.link_sync_interval, changed).await;
        }
        shard.local::<Links>().syncs.0.borrow_mut().remove(&id);
    }

    /// A failure of one part does not hold up the other.
    async fn round(&self, shard: &Rc<Shard>, link: &Link) -> Result<(), Failure> {
        let of_topics = match is_first_broker(shard) {
            true => self.topics(shard, link, Depth::Routine).await.map(drop),
            false => {
                self.notes
                    .borrow_mut()
                    .retain(|part, _| ![Part::Topics, Part::Access].contains(part));
                Ok(())
            }
        };
        let report = self.groups(shard, link, &[], true).await?;
        self.note(link, Part::Groups, report.notes);
        of_topics.and(report.problems.first().map_or(Ok(()), |it| Err(Failure::unavailable(it))))
    }

    fn note(&self, link: &Link, part: Part, notes: Vec<Note>) {
        let (mut all, notes) = (self.notes.borrow_mut(), BTreeSet::from_iter(notes));
        let before = all.entry(part).or_default();
        for Note { kind, name, reason } in notes.difference(before).take(MAX_LOGGED_NOTES) {
            match kind {
                // Its wording changes with each broker that is tried.
                NoteKind::Source if !before.is_empty() => {}
                NoteKind::Source => tracing::info!("link {} will try again: {reason:?}", link.name),
                _ => tracing::warn!("link {} leaves out {kind:?} {name:?}: {reason:?}", link.name),
            }
        }
        *before = notes;
    }
}
