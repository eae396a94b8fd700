//! The topics that coordinators keep their state in. A cluster of one creates them with one
//! replica, so they get more here as brokers join.

use ringmill_core::BrokerId;

use super::{
    delta::{Context, MetadataDelta},
    election::Revisions,
    partitions,
};
use crate::metadata::{Image, Partition};

/// Starts to copy each partition that has fewer replicas than its topic's factor to one more broker.
pub fn add_replicas(delta: &mut MetadataDelta, context: &Context, factors: &[(&str, usize)]) {
    let mut revisions = Revisions::default();
    for &(name, factor) in factors {
        for (id, partition) in delta.topic(name).into_iter().flat_map(|it| it.partitions_with_ids())
        {
            if partition.replicas.len() < factor
                && !partition.is_reassigning()
                && let Some(target) = with_another_replica(delta, partition, id.index as usize)
                && let Ok(proposed) = partitions::begin(delta, partition, &target, true)
            {
                revisions.add(delta, context, id, proposed);
            }
        }
    }
    revisions.write(delta.because("an internal topic is below its replication factor"));
}

fn with_another_replica(
    image: &Image,
    partition: &Partition,
    index: usize,
) -> Option<Vec<BrokerId>> {
    let rack = |id: BrokerId| image.broker(id).and_then(|broker| broker.rack.as_ref());
    let is_candidate = |id: &BrokerId| {
        image.active_epoch(*id).is_some()
            && !image.is_cordoned(*id)
            && !partition.replicas.contains(id)
    };
    let mut candidates = Vec::from_iter(image.brokers().map(|it| it.id).filter(is_candidate));
    let turn = index.checked_rem(candidates.len())?;
    candidates.rotate_left(turn);
    let in_rack =
        |id: &BrokerId| partition.replicas.iter().filter(|it| rack(**it) == rack(*id)).count();
    let added = candidates.into_iter().min_by_key(in_rack)?;

    // The newcomer becomes the preferred leader of its share.
    let mut target = partition.replicas.clone();
    target.insert(if index % (target.len() + 1) == 1 { 0 } else { target.len() }, added);
    Some(target)
}
