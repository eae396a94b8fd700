//! How the links stand. Each broker reports the mirrors that it leads.

use std::{collections::BTreeMap, rc::Rc};

use futures_util::future::{join_all, ready};
use ringmill_controller::metadata::{Image, links::Link};
use ringmill_link::messages::{NoteKind, PartitionStatus};

use super::{
    catalog::*,
    exposition::{Exposition, Labels},
};
use crate::{
    services::links::{Links, requests},
    shard::Shard,
};

pub async fn describe(out: &mut Exposition, shard: &Rc<Shard>) {
    let image = shard.image();
    for link in image.links().all().filter(|_| shard.node.settings.is_broker()) {
        describe_link(out, shard, &image, link).await;
    }
}

async fn describe_link(out: &mut Exposition, shard: &Rc<Shard>, image: &Image, link: &Link) {
    let (id, labels): (_, &Labels) = (link.id, &[("link", &link.name)]);
    let sample = move |shard: Rc<Shard>| {
        let counts = Links::mirrors(&shard).map(|it| it.counts(id)).unwrap_or_default();
        let age = shard
            .local::<Links>()
            .syncs
            .get(id)
            .map(|it| shard.runtime.now() - it.succeeded_at.get());
        ready((counts.copied_bytes.get(), counts.skipped_offsets.get(), age))
    };
    let samples = join_all(shard.ask_all(sample)).await;
    out.put(&LINK_PAUSED, labels, u8::from(link.is_paused));
    out.put(&LINK_BYTES, labels, samples.iter().map(|it| it.0).sum::<u64>());
    out.put(&LINK_SKIPPED, labels, samples.iter().map(|it| it.1).sum::<u64>());
    if let Some(age) = samples.iter().find_map(|it| it.2) {
        out.put(&LINK_SYNC_AGE, labels, age.as_secs_f64());
    }

    let (status, mut by_topic) =
        (requests::status(shard, link, false).await, BTreeMap::<_, Vec<_>>::new());
    let left_out =
        status.notes.iter().filter(|it| matches!(it.kind, NoteKind::Conflict | NoteKind::Topic));
    out.put(&LINK_LEFT_OUT, labels, left_out.count());
    status.partitions.iter().for_each(|((name, _), it)| by_topic.entry(name).or_default().push(it));
    for (name, partitions) in by_topic {
        let topic = image.topic(name).filter(|it| it.is_mirror());
        let Some(mirror) = topic.and_then(|it| image.links().mirror(it.id)) else { continue };
        let labels: &Labels = &[("link", &link.name), ("topic", name)];
        out.put(&MIRROR_STOPPED, labels, u8::from(mirror.stop.is_some()));
        out.put(&MIRROR_TOMBSTONES, labels, u8::from(mirror.may_lack_tombstones));
        let lag_ms = partitions.iter().map(|it| it.lag_ms).max().unwrap_or(0);
        out.put(&MIRROR_LAG_SECONDS, labels, lag_ms as f64 / 1000.0);
        // A sum of some partitions would look like progress.
        if let Some(lag) = partitions.into_iter().map(PartitionStatus::lag).sum::<Option<i64>>() {
            out.put(&MIRROR_LAG, labels, lag);
        }
        shard.runtime.yield_if_needed().await;
    }
}
