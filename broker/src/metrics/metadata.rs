//! What follows from the metadata: a broker's own partitions, and on the active controller the
//! whole cluster.

use ringmill_controller::{
    Cluster,
    metadata::{Image, Partition},
};

use super::{
    catalog::*,
    exposition::{Exposition, Labels},
};
use crate::shard::{Shard, TopicKey};

pub async fn describe(out: &mut Exposition, shard: &Shard, cluster: &Cluster) {
    let (image, is_active) = (cluster.image.get(), cluster.is_active_controller());
    out.put(&ACTIVE_CONTROLLER, &[], u8::from(is_active));
    out.put(&METADATA_INDEX, &[], image.index());
    if is_active {
        describe_nodes(out, &image);
        describe_partitions(out, shard, &image).await;
    }
    if shard.node.settings.is_broker() {
        describe_own_replicas(out, shard).await;
    }
}

/// Each broker counts the offline partitions, since the controller may be no broker.
pub async fn describe_briefly(out: &mut Exposition, shard: &Shard) {
    let image = shard.image();
    let partitions = image.topics().flat_map(|topic| &topic.partitions);
    out.put(&OFFLINE_PARTITIONS, &[], partitions.filter(|it| it.leader.is_none()).count());
    describe_own_replicas(out, shard).await;
}

fn describe_nodes(out: &mut Exposition, image: &Image) {
    let (active, fenced): (Vec<_>, Vec<_>) =
        image.brokers().partition(|broker| image.active_epoch(broker.id).is_some());
    out.put(&VOTERS, &[], image.members().iter().filter(|member| member.is_voter).count());
    out.put(&BROKERS, &[], active.len());
    out.put(&FENCED_BROKERS, &[], fenced.len());
    for broker in active {
        let Some(address) = broker.endpoints.first() else { continue };
        out.put(&BROKER_INFO, &[("id", &broker.id), ("address", address)], 1);
    }
}

async fn describe_partitions(out: &mut Exposition, shard: &Shard, image: &Image) {
    let mut offline = 0;
    for topic in image.topics() {
        out.put(&PARTITIONS, &[("topic", &topic.name)], topic.partitions.len());
        for (index, partition) in topic.partitions.iter().enumerate() {
            let Partition { leader, replicas, isr, .. } = &**partition;
            let labels: &Labels = &[("topic", &topic.name), ("partition", &index)];
            out.put(&PARTITION_LEADER, labels, leader.map_or(-1, |id| id.0));
            out.put(&PARTITION_REPLICAS, labels, replicas.len());
            out.put(&PARTITION_ISR, labels, isr.len());
            out.put(&PARTITION_PREFERRED, labels, u8::from(*leader == Some(replicas[0])));
            out.put(&PARTITION_UNDER_REPLICATED, labels, u8::from(isr.len() < replicas.len()));
            offline += usize::from(leader.is_none());
            shard.runtime.yield_if_needed().await;
        }
    }
    out.put(&OFFLINE_PARTITIONS, &[], offline);
}

async fn describe_own_replicas(out: &mut Exposition, shard: &Shard) {
    let (image, own_id) = (shard.image(), shard.node.settings.node_id);
    let [mut replicas, mut led, mut under_replicated, mut under_min_isr] = [0; 4];
    for topic in image.topics() {
        let min_isr = (shard.routes.borrow().find(&TopicKey::Id(topic.id), 0))
            .map_or(0, |target| target.settings.min_insync_replicas);
        for partition in topic.partitions.iter().filter(|it| it.replicas.contains(&own_id)) {
            replicas += 1;
            if partition.leader == Some(own_id) {
                led += 1;
                // As in Kafka, a replica that a move is adding is not missed.
                let expected = partition.replicas.len() - partition.adding.len();
                under_replicated += usize::from(partition.isr.len() < expected);
                under_min_isr += usize::from(partition.is_under_min_isr(min_isr));
            }
        }
        shard.runtime.yield_if_needed().await;
    }
    out.put(&REPLICAS, &[], replicas);
    out.put(&LEADERS, &[], led);
    out.put(&UNDER_REPLICATED, &[], under_replicated);
    out.put(&UNDER_MIN_ISR, &[], under_min_isr);
}
