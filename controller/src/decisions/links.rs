//! Changes links and their mirrors. Brokers decide what a mirror should be, from what they last saw
//! of its source. So a change that has come too late, as after a promotion, does nothing.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use kafka_protocol::ResponseError;
use ringmill_core::{LeaderEpoch, PartitionId, TopicId, summary::Listing};

use super::{
    configs,
    delta::{Context, MetadataDelta},
    election::{self, ProposedChange, Revisions},
    placement, quotas, security, topics,
};
use crate::{
    metadata::{
        ConfigScope, Configs, Image, MetadataVersions, Partition, Topic,
        acls::Acl,
        links::{Link, LinkId, Mirror, MirrorState, OWN_CONFIGS},
        quotas::{QuotaChange, QuotaEntity, QuotaType, Rates},
        records::Record,
    },
    requests::{LinkChange, Refusal, SourceTopic, require_version},
};

/// Each has connections of its own on every shard.
const MAX_LINKS: usize = 32;

pub fn change(
    delta: &mut MetadataDelta,
    context: &Context,
    change: LinkChange,
) -> Result<(), Refusal> {
    match change {
        LinkChange::Create(link) => create(delta, link)?,
        LinkChange::Alter(id, settings, forgets_deleted) => {
            let mut link = Link { settings, ..find(delta, id)? };
            link.deleted_topics.retain(|_| !forgets_deleted);
            set(delta, link)
        }
        LinkChange::Pause(id) => set(delta, Link { is_paused: true, ..find(delta, id)? }),
        LinkChange::Resume(id) => {
            set(delta, Link { is_paused: false, ..find(delta, id)? });
            for topic in mirrors_of(delta, id) {
                change_mirror(delta, topic.id, |mirror| mirror.stop = None);
            }
        }
        LinkChange::Delete(id, deletes_mirrors) => delete(delta, id, deletes_mirrors)?,
        LinkChange::Follow(id, source) => follow(delta, context, id, source)?,
        LinkChange::Stop(topic, stop) => change_mirror(delta, topic, |mirror| mirror.stop = stop),
        LinkChange::NoteMissedTombstones(topic) => {
            change_mirror(delta, topic, |mirror| mirror.may_lack_tombstones = true)
        }
        LinkChange::RaiseEpochs(epochs) => raise_epochs(delta, context, &epochs),
        LinkChange::Promote(id, topics) => promote(delta, context, id, topics)?,
        LinkChange::CopyAcls(id, acls) => copy_acls(delta, find(delta, id)?, acls)?,
        LinkChange::CopyQuotas(id, quotas) => copy_quotas(delta, find(delta, id)?, quotas)?,
    }
    Ok(())
}

fn find(image: &Image, id: LinkId) -> Result<Link, Refusal> {
    let gone = || Refusal::new(ResponseError::ResourceNotFound, "The link has been deleted.");
    image.links().get(id).map(|link| Link::clone(link)).ok_or_else(gone)
}

fn set(delta: &mut MetadataDelta, link: Link) {
    if delta.links().get(link.id).is_none_or(|old| **old != link) {
        delta.push(Record::SetLink(link));
    }
}

/// Without those that have been promoted.
fn mirrors_of(image: &Image, link: LinkId) -> Vec<Arc<Topic>> {
    let topics = image.links().mirrors_of(link).filter_map(|(id, _)| image.topic_by_id(id));
    topics.filter(|topic| topic.is_mirror()).cloned().collect()
}

fn change_mirror(delta: &mut MetadataDelta, topic: TopicId, change: impl FnOnce(&mut Mirror)) {
    let is_mirror = delta.topic_by_id(topic).is_some_and(|it| it.is_mirror());
    let Some(before) = delta.links().mirror(topic).filter(|_| is_mirror) else { return };
    let mut after = before.clone();
    change(&mut after);
    if after != *before {
        delta.push(Record::SetMirror((topic, after)));
    }
}

fn create(delta: &mut MetadataDelta, link: Link) -> Result<(), Refusal> {
    require_version(delta, MetadataVersions::LINKS, "links")?;
    match delta.links().named(&link.name) {
        // The broker has asked again, for want of an answer.
        Some(old) if old.id == link.id => {}
        Some(_) => {
            let message = format!("Link {} already exists.", link.name);
            return Err(Refusal::new(ResponseError::DuplicateResource, message));
        }
        None if delta.links().all().len() >= MAX_LINKS => {
            let message = format!("A cluster may have {MAX_LINKS} links.");
            return Err(Refusal::new(ResponseError::PolicyViolation, message));
        }
        None => set(delta, link),
    }
    Ok(())
}

fn delete(delta: &mut MetadataDelta, id: LinkId, deletes_mirrors: bool) -> Result<(), Refusal> {
    let mirrors = mirrors_of(delta, id);
    if !mirrors.is_empty() && !deletes_mirrors {
        let names = Listing::from_iter(mirrors.iter().map(|topic| &topic.name));
        let message = format!(
            "The link has {} that would stay read-only for good: {names}. Promote them to keep \
             their records, or add --delete-topics.",
            names.counted("mirror")
        );
        return Err(Refusal::new(ResponseError::PolicyViolation, message));
    }
    mirrors.iter().for_each(|topic| delta.push(Record::DeleteTopic(topic.id)));
    if delta.links().get(id).is_some() {
        delta.push(Record::DeleteLink(id));
    }
    Ok(())
}

fn follow(
    delta: &mut MetadataDelta,
    context: &Context,
    link: LinkId,
    source: SourceTopic,
) -> Result<(), Refusal> {
    if find(delta, link)?.deleted_topics.contains(&source.name) {
        return Ok(());
    }
    let SourceTopic { name, id: source_topic, partitions, configs, seen_ms, .. } = source;
    let (count, mut configs) = (partitions.max(1) as usize, Configs::from_iter(configs));
    let Some(topic) = delta.topic(&name).cloned() else {
        topics::check_name_is_free(delta, &name)?;
        let factor = source.replication_factor.max(1) as usize;
        let partitions = new_partitions(delta, context, count, factor)?;
        let (id, partitions) = ((context.draw_id)(), partitions.into_iter().map(Arc::new));
        delta.push(Record::CreateTopic(Topic {
            id,
            name,
            configs,
            partitions: partitions.collect(),
        }));
        let mirror = Mirror {
            link,
            source_topic,
            created_ms: seen_ms,
            may_lack_tombstones: false,
            stop: None,
            promoted_at: Vec::new(),
        };
        delta.push(Record::SetMirror((id, mirror)));
        return Ok(());
    };
    let Some(mirror) = delta.links().mirror(topic.id).filter(|it| it.link == link) else {
        return topics::check_name_is_free(delta, &name);
    };
    if !topic.is_mirror() || mirror.source_topic != source_topic || mirror.stop.is_some() {
        return Ok(());
    }
    let own = topic.configs.iter().filter(|(key, _)| OWN_CONFIGS.contains(&key.as_str()));
    configs.extend(own.map(|(key, value)| (key.clone(), value.clone())));
    configs::set(delta, context, ConfigScope::Topic(topic.id), &topic.configs, &configs);
    if let added @ 1.. = count.saturating_sub(topic.partitions.len()) {
        let factor = topic.partitions[0].target_replicas().count();
        let added = new_partitions(delta, context, added, factor)?;
        delta.push(Record::AddPartitions((topic.id, added)));
    }
    Ok(())
}

fn new_partitions(
    image: &Image,
    context: &Context,
    count: usize,
    replication_factor: usize,
) -> Result<Vec<Partition>, Refusal> {
    topics::check_cluster_size(image, context, count)?;
    let mut partitions = placement::automatic(image, count, replication_factor)?;
    partitions.iter_mut().for_each(|it| it.mirror = Some(MirrorState::ReadOnly));
    Ok(partitions)
}

fn raise_epochs(
    delta: &mut MetadataDelta,
    context: &Context,
    epochs: &[(PartitionId, LeaderEpoch)],
) {
    let mut revisions = Revisions::default();
    for &(id, source_epoch) in epochs {
        if let Some((_, partition)) = delta.partition(id)
            && partition.is_mirror()
            && partition.leader_epoch <= source_epoch
        {
            revisions.add(delta, context, id, in_epoch_after(partition, source_epoch));
        }
    }
    revisions.write(delta);
}

fn in_epoch_after(partition: &Partition, epoch: LeaderEpoch) -> ProposedChange {
    let (least_epoch, unchanged) = (LeaderEpoch(epoch.0 + 1), ProposedChange::unchanged(partition));
    ProposedChange { needs_new_epoch: true, least_epoch, ..unchanged }
}

/// One entry has all, so no interruption leaves some of the topics writable.
fn promote(
    delta: &mut MetadataDelta,
    context: &Context,
    link: LinkId,
    named: Vec<(TopicId, Vec<i64>)>,
) -> Result<(), Refusal> {
    find(delta, link)?;
    let named = BTreeMap::from_iter(named);
    for topic in mirrors_of(delta, link) {
        if let Some(ends) = named.get(&topic.id) {
            change_mirror(delta, topic.id, |mirror| mirror.promoted_at = ends.clone());
        }
    }
    let topics = |image: &Image| {
        Vec::from_iter(mirrors_of(image, link).into_iter().filter(|it| named.contains_key(&it.id)))
    };
    election::revise_each(delta, context, topics, |_, partition| {
        let mut proposed = in_epoch_after(partition, partition.leader_epoch);
        proposed.partition.mirror = Some(MirrorState::PromotedIn(proposed.least_epoch));
        Some(proposed)
    });
    Ok(())
}

/// An ACL that was here before the link is not the link's to remove.
fn copy_acls(delta: &mut MetadataDelta, link: Link, source: Vec<Acl>) -> Result<(), Refusal> {
    let Some(before) = &link.acls else { return Ok(()) };
    let (before, source) = (BTreeSet::from_iter(before), BTreeSet::from_iter(source));
    for &acl in &before {
        if !source.contains(acl) && delta.acls().contains(acl) {
            delta.push(Record::RemoveAcl(acl.clone()));
        }
    }
    let (mut copied, mut outcome) = (Vec::new(), Ok(()));
    for acl in source {
        if before.contains(&acl) || !delta.acls().contains(&acl) {
            let created = security::create_acl(delta, acl.clone());
            outcome = outcome.and(created.map(|()| copied.push(acl)));
        }
    }
    set(delta, Link { acls: Some(copied), ..link });
    outcome
}

/// Likewise, an entity that had quotas here keeps them.
fn copy_quotas(
    delta: &mut MetadataDelta,
    link: Link,
    source: Vec<(QuotaEntity, Rates)>,
) -> Result<(), Refusal> {
    let Some(before) = &link.quotas else { return Ok(()) };
    let mut wanted = BTreeMap::from_iter(before.iter().map(|it| (it.clone(), Rates::default())));
    for (entity, rates) in source {
        if wanted.contains_key(&entity) || delta.quotas().of(&entity) == Rates::default() {
            wanted.insert(entity, rates);
        }
    }
    let (mut copied, mut outcome) = (Vec::new(), Ok(()));
    for (entity, rates) in wanted {
        let rates = QuotaType::ALL.into_iter().zip(rates).collect();
        outcome = outcome.and(quotas::change(delta, QuotaChange { entity: entity.clone(), rates }));
        copied.extend(Some(entity).filter(|it| delta.quotas().of(it) != Rates::default()));
    }
    set(delta, Link { quotas: Some(copied), ..link });
    outcome
}
