//! Records the cluster's claim to its bucket, and fills an empty cluster from a backup.

use std::sync::Arc;

use ringmill_core::LeaderEpoch;

use super::{
    delta::{Context, MetadataDelta},
    placement, topics,
};
use crate::{
    metadata::{
        ConfigScope, Image, MetadataVersions, Partition, Topic,
        bucket::{Backup, BucketClaim, TopicBackup},
        links::MirrorState,
        records::{self, Record},
    },
    requests::{Refusal, require_version},
    topic_names::TRANSACTIONS_TOPIC,
};

/// A backup rounds up to these, so that it need not be saved with each election or producer.
const EPOCH_STEP: i32 = 1000;
const PRODUCER_ID_STEP: i64 = 1 << 32;

/// A link is left out, as its secrets are of no use without the nodes' files. So is the state of
/// transactions, since a restore aborts all that were open.
pub fn backup_of(image: &Image) -> Backup {
    let transactions = image.topic(TRANSACTIONS_TOPIC).map(|it| it.id);
    let of_topic = |topic: &Arc<Topic>| TopicBackup {
        id: topic.id,
        name: topic.name.clone(),
        configs: topic.configs.clone().into_iter().collect(),
        partitions: topic.partitions.len() as u32,
        replication_factor: topic.partitions[0].target_replicas().count() as u32,
    };
    let partitions = image.topics().flat_map(|topic| &topic.partitions);
    let epoch = partitions.map(|it| it.leader_epoch.0).max().unwrap_or(0);
    // A whole step beyond, for those that are handed out before the next backup.
    let next_producer_id = (image.next_producer_id() / PRODUCER_ID_STEP + 2) * PRODUCER_ID_STEP;
    let records = image
        .access_records()
        .chain([Record::set_configs(ConfigScope::Broker(None), image.broker_configs(None))])
        .chain([Record::NextProducerId(next_producer_id)])
        .chain(image.deleted_topics().chain(transactions).map(Record::DeleteTopic));
    Backup {
        brokers: image.brokers().count() as u32,
        leader_epoch: LeaderEpoch((epoch / EPOCH_STEP + 1).saturating_mul(EPOCH_STEP)),
        records: records::encode(records),
        topics: image.topics().filter(|it| Some(it.id) != transactions).map(of_topic).collect(),
    }
}

/// It counts only if the cluster's claim is still the one with the nonce `replaced`. Of a backup,
/// all or nothing is restored.
pub fn claim(
    delta: &mut MetadataDelta,
    context: &Context,
    (claim, replaced, backup): (BucketClaim, Option<u32>, Option<Backup>),
) -> Result<(), Refusal> {
    require_version(delta, MetadataVersions::TIERING, "tiered storage")?;
    if delta.bucket().map(|it| it.nonce) != replaced {
        return Ok(());
    }
    if let Some((restore, backup)) = claim.restore.as_ref().zip(backup) {
        let mut restored = delta.clone();
        self::restore(&mut restored, context, restore.epoch, backup)?;
        *delta = restored;
    }
    delta.push(Record::SetBucket(claim));
    Ok(())
}

fn restore(
    delta: &mut MetadataDelta,
    context: &Context,
    epoch: LeaderEpoch,
    backup: Backup,
) -> Result<(), Refusal> {
    if let Some(topic) = delta.topics().next() {
        let message = format!("Only an empty cluster is restored, and this has {}.", topic.name);
        return Err(Refusal::invalid(message));
    }
    let unreadable =
        |error| Refusal::invalid(format!("The bucket's metadata is unusable: {error}"));
    for record in Record::decode_all(&backup.records).map_err(|it| unreadable(it.to_string()))? {
        // The nodes log in to each other as the users that their settings have made.
        if !matches!(&record, Record::SetUser((name, _)) if !delta.users().credentials(name).is_empty())
        {
            Image::clone(delta).replay(record.clone()).map_err(|it| unreadable(it.to_string()))?;
            delta.push(record);
        }
    }
    let brokers = delta.brokers().filter(|it| !delta.is_cordoned(it.id)).count();
    for TopicBackup { id, name, configs, partitions, replication_factor } in backup.topics {
        let (count, factor) = (partitions as usize, brokers.min(replication_factor as usize));
        topics::check_name_is_free(delta, &name)?;
        topics::check_cluster_size(delta, context, count)?;
        // As for a promoted mirror, the leader aborts the old transactions and forgets their ids.
        let mirror = Some(MirrorState::PromotedIn(epoch));
        let restored = |it| Arc::new(Partition { leader_epoch: epoch, mirror, ..it });
        let partitions = placement::automatic(delta, count, factor)?.into_iter().map(restored);
        let (configs, partitions) = (configs.into_iter().collect(), partitions.collect());
        delta.push(Record::CreateTopic(Topic { id, name, configs, partitions }));
    }
    Ok(())
}
