//! What must hold of the bucket. These checks read its objects themselves.

use std::collections::{BTreeMap, BTreeSet};

use ringmill_controller::metadata::Image;
use ringmill_core::{Offset, PartitionId, TopicId};
use ringmill_remote::{
    download::newest_of,
    format::{
        Manifest, Page, Root,
        keys::{self, ManifestName, ObjectName},
    },
};
use ringmill_replication::Replica;

use super::store::{Store, partition_of};
use crate::simulation::{Failure, ensure};

#[derive(Default)]
pub struct Ends {
    /// Where each partition's newest manifest ended at the last check.
    ends: BTreeMap<PartitionId, Offset>,
    /// All nodes that knew of a deletion may be down.
    deleted: BTreeSet<TopicId>,
}

impl Ends {
    /// At any moment, the newest manifest has all its objects.
    pub fn check_changes(&mut self, store: &Store, image: &Image) -> Result<(), Failure> {
        for id in store.changed.take() {
            if self.was_deleted(id.topic, image) {
                continue;
            }
            let manifest = newest_manifest(store, id)?;
            let objects = store.objects.borrow();
            let mut keys = manifest.segments().map(|it| it.name().key(id));
            let missing = keys.find(|key| !objects.contains_key(key));
            ensure!(missing.is_none(), "the bucket has lost {missing:?}");
            self.ends.insert(id, manifest.end);
        }
        Ok(())
    }

    pub fn check_replica(
        &mut self,
        node: usize,
        replica: &Replica,
        image: &Image,
    ) -> Result<(), Failure> {
        if self.was_deleted(replica.id().topic, image) {
            return Ok(());
        }
        let (log, end) = (replica.log(), self.ends.get(&replica.id()).copied().unwrap_or_default());
        ensure!(
            log.local_start() <= end.max(log.start_offset()),
            "{replica} on node {node} has deleted its records before {}, and the bucket ends at {end}",
            log.local_start()
        );
        Ok(())
    }

    fn was_deleted(&mut self, topic: TopicId, image: &Image) -> bool {
        self.deleted.extend(image.was_deleted(topic).then_some(topic));
        self.deleted.contains(&topic)
    }
}

pub fn newest_manifest(store: &Store, id: PartitionId) -> Result<Manifest, Failure> {
    let names = store.under(&keys::manifests(id));
    let names = Vec::from_iter(names.iter().filter_map(|name| ManifestName::parse(name)));
    let Some(name) = newest_of(&names, 0) else { return Ok(Manifest::default()) };
    let objects = store.objects.borrow();
    let root = Root::decode(&objects[&name.key(id)]).expect("it is sound");
    let page = |name: ObjectName| {
        let lost = || Failure(format!("the bucket has lost {}", name.key(id)));
        Ok(Page::decode(&name, objects.get(&name.key(id)).ok_or_else(lost)?).expect("it is sound"))
    };
    let pages = root.pages().map(page).collect::<Result<_, Failure>>()?;
    Ok(root.with_pages(pages).expect("it has no gap"))
}

/// An object that no manifest names, or that is of a deleted topic.
pub fn first_orphan(store: &Store, image: &Image) -> Option<String> {
    let (objects, mut manifests) = (store.objects.borrow(), BTreeMap::new());
    let is_orphan = |key: &&String| {
        let Some(id) = partition_of(key) else { return false };
        let name = key.strip_prefix(&(keys::objects(id) + "/")).and_then(ObjectName::parse);
        let manifest = manifests.entry(id).or_insert_with(|| newest_manifest(store, id).ok());
        image.was_deleted(id.topic)
            || name.zip(manifest.as_ref()).is_some_and(|it| !it.1.names(&it.0))
    };
    objects.keys().find(is_orphan).cloned()
}
