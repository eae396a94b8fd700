//! Finds the coordinator shard that holds a key, and runs work there.

use std::{collections::BTreeMap, rc::Rc};

use futures_util::future::join_all;
use kafka_protocol::{ResponseError, protocol::StrBytes};
use ringmill_coordinator::{Context, partition_for};
use ringmill_core::{BrokerId, PartitionId, ShardId};

use super::{Coordinator, CoordinatorShards, shard::CoordinatorShard};
use crate::shard::Shard;

/// The partition that holds `key`, and the shard that has it if this broker does.
pub fn locate<M: Coordinator>(
    shard: &Shard,
    key: &str,
) -> Result<(ShardId, PartitionId), ResponseError> {
    let image = shard.image_ref();
    let topic = image.topic(M::DESCRIPTOR.topic);
    let topic = topic.ok_or(ResponseError::NotCoordinator)?;
    let index = partition_for(key, topic.partitions.len());
    let id = PartitionId { topic: topic.id, index };
    Ok((shard.routes.borrow().owner(id).ok_or(ResponseError::NotCoordinator)?, id))
}

/// The broker that leads the partition that holds `key`.
pub fn coordinator_of<M: Coordinator>(shard: &Shard, key: &str) -> Result<BrokerId, ResponseError> {
    let (_, id) = locate::<M>(shard, key)?;
    let leader = shard.image_ref().partition(id).and_then(|(_, partition)| partition.leader);
    leader.ok_or(ResponseError::CoordinatorNotAvailable)
}

/// Runs `job` where the machine for `key` is.
pub async fn on_coordinator<M: Coordinator, T: Send + 'static>(
    shard: &Rc<Shard>,
    key: &str,
    job: impl AsyncFnOnce(Rc<CoordinatorShard<M>>) -> Result<T, ResponseError> + Send + 'static,
) -> Result<T, ResponseError> {
    let (owner, id) = locate::<M>(shard, key)?;
    shard
        .ask(owner, async move |owner: Rc<Shard>| {
            job(CoordinatorShards::<M>::of(&owner).get(&owner, id)?).await
        })
        .await
}

pub async fn decide_all<M: Coordinator, I, T>(
    owner: Rc<Shard>,
    items: Vec<(usize, PartitionId, StrBytes, I)>,
    must_confirm: bool,
    act: fn(&mut M, &Context, &str, I) -> Result<T, ResponseError>,
) -> Vec<(usize, Result<T, ResponseError>)> {
    let (mut by_partition, mut outcomes) = (BTreeMap::<_, Vec<_>>::new(), Vec::new());
    items.into_iter().for_each(|(position, id, key, item)| {
        by_partition.entry(id).or_default().push((position, key, item))
    });
    let decide = async |(id, items): (_, Vec<(usize, StrBytes, I)>)| {
        let (coordinator, mut decided) =
            (CoordinatorShards::<M>::of(&owner).get(&owner, id), Vec::new());
        for (position, key, item) in items {
            decided.push((
                position,
                coordinator
                    .clone()
                    .and_then(|it| it.call(|machine, cx| act(machine, cx, &key, item))?),
            ));
            owner.runtime.yield_if_needed().await;
        }
        if let Ok(coordinator) = coordinator
            && let Err(error) = if must_confirm {
                coordinator.confirmed().await
            } else {
                coordinator.committed().await
            }
        {
            decided.iter_mut().for_each(|(_, outcome)| *outcome = Err(error));
        }
        decided
    };
    join_all(by_partition.into_iter().map(decide))
        .await
        .into_iter()
        .for_each(|it| outcomes.extend(it));
    outcomes
}
