//! The metadata at one point of the log, and the one function that moves it on.

use std::{
    collections::BTreeMap,
    ops::Bound,
    sync::{Arc, LazyLock},
};

use imbl::{OrdMap, ordmap::DiffItem};
use ringmill_core::{BrokerEpoch, BrokerId, PartitionId, TopicId, UniqueId};

use super::{
    Broker, BrokerState, CORDON_KEY, ConfigScope, Configs, Member, Partition, Recovery, Topic,
    TopicChange,
    acls::{AclFilter, Acls},
    bucket::{BucketClaim, Restore},
    links::{Link, Links},
    quotas::Quotas,
    records::{self, Record, ReplayError, require},
    refused_topics::RefusedTopics,
    shard_slots::ShardSlots,
    topics::Topics,
    users::Users,
};

/// Immutable once shared. Images share their unchanged parts, so making the next one costs in
/// proportion to the change.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Image {
    index: u64,
    cluster_id: UniqueId,
    chosen_cluster_id: Option<String>,
    members: Arc<[Member]>,
    /// By broker. `None` stands for the default of all.
    broker_configs: OrdMap<Option<BrokerId>, Arc<Configs>>,
    /// Only the groups that have some.
    group_configs: OrdMap<String, Arc<Configs>>,
    brokers: OrdMap<BrokerId, Arc<Broker>>,
    topics: Topics,
    refused_topics: RefusedTopics,
    recoveries: OrdMap<PartitionId, Recovery>,
    next_producer_id: i64,
    users: Users,
    acls: Acls,
    quotas: Quotas,
    links: Links,
    bucket: Option<Arc<BucketClaim>>,
}

impl Image {
    /// Of the last entry of the metadata log that it reflects.
    pub fn index(&self) -> u64 {
        self.index
    }

    /// The controllers, oldest first.
    pub fn members(&self) -> &[Member] {
        &self.members
    }

    /// What was set at run time for one broker, or with `None` for all.
    pub fn broker_configs(&self, broker: Option<BrokerId>) -> &Configs {
        static NONE: Configs = BTreeMap::new();
        self.broker_configs.get(&broker).map_or(&NONE, Arc::as_ref)
    }

    pub fn group_configs(&self, group: &str) -> &Configs {
        static NONE: Configs = BTreeMap::new();
        self.group_configs.get(group).map_or(&NONE, Arc::as_ref)
    }

    pub fn groups_with_configs(&self) -> impl ExactSizeIterator<Item = &String> {
        self.group_configs.keys()
    }

    pub fn users(&self) -> &Users {
        &self.users
    }

    pub fn acls(&self) -> &Acls {
        &self.acls
    }

    pub fn refused_topics(&self) -> &RefusedTopics {
        &self.refused_topics
    }

    pub fn quotas(&self) -> &Quotas {
        &self.quotas
    }

    pub fn links(&self) -> &Links {
        &self.links
    }

    pub fn bucket(&self) -> Option<&BucketClaim> {
        self.bucket.as_deref()
    }

    pub fn restore(&self) -> Option<&Restore> {
        self.bucket()?.restore.as_ref()
    }

    /// The epoch of a broker that is neither fenced nor shutting down.
    pub fn active_epoch(&self, id: BrokerId) -> Option<BrokerEpoch> {
        self.broker(id).filter(|it| it.state == BrokerState::Active).map(|broker| broker.epoch)
    }

    /// Whether all its log directories are, so that it gets no new replicas.
    pub fn is_cordoned(&self, id: BrokerId) -> bool {
        self.broker(id).is_some_and(|it| it.cordon.is_some())
            || self.broker_configs(Some(id)).get(CORDON_KEY).is_some_and(|it| it == "*")
    }

    pub fn partition(&self, id: PartitionId) -> Option<(&Arc<Topic>, &Arc<Partition>)> {
        let topic = self.topic_by_id(id.topic)?;
        Some((topic, topic.partitions.get(usize::try_from(id.index).ok()?)?))
    }

    pub fn recovery(&self, id: PartitionId) -> &Recovery {
        static NONE: LazyLock<Recovery> = LazyLock::new(Recovery::default);
        self.recoveries.get(&id).unwrap_or(&NONE)
    }

    pub(crate) fn has_recoveries(&self) -> bool {
        !self.recoveries.is_empty()
    }

    /// Hides all but the first `count` partitions of a topic. The result is only for showing.
    pub fn hide_partitions(&mut self, id: TopicId, count: usize) {
        self.topics.hide_partitions(id, count);
    }

    pub fn hides(&self, topic: &str) -> bool {
        self.topics.hidden.contains(topic)
    }

    /// [`UniqueId::NONE`] in an empty image.
    pub fn cluster_id(&self) -> UniqueId {
        self.cluster_id
    }

    pub fn chosen_cluster_id(&self) -> Option<&str> {
        self.chosen_cluster_id.as_deref()
    }

    /// The id that clients see.
    pub fn reported_cluster_id(&self) -> String {
        self.chosen_cluster_id.clone().unwrap_or_else(|| self.cluster_id.to_string())
    }

    /// In id order.
    pub fn brokers(&self) -> impl Iterator<Item = &Broker> {
        self.brokers.values().map(Arc::as_ref)
    }

    pub fn broker(&self, id: BrokerId) -> Option<&Broker> {
        self.brokers.get(&id).map(Arc::as_ref)
    }

    pub fn topic(&self, name: &str) -> Option<&Arc<Topic>> {
        self.topics.by_name.get(name)
    }

    pub fn topic_by_id(&self, id: TopicId) -> Option<&Arc<Topic>> {
        self.topics.by_id.get(&id)
    }

    /// In name order.
    pub fn topics(&self) -> impl Iterator<Item = &Arc<Topic>> {
        self.topics.by_name.values()
    }

    /// In name order, from the first that is not before `name`.
    pub fn topics_from<'a>(&'a self, name: &str) -> impl Iterator<Item = &'a Arc<Topic>> + use<'a> {
        let names = (Bound::Included(name), Bound::Unbounded);
        self.topics.by_name.range::<_, str>(names).map(|(_, topic)| topic)
    }

    /// False for a live topic, and for an id that this cluster never had.
    pub fn was_deleted(&self, id: TopicId) -> bool {
        self.topics.deleted.contains(&id)
    }

    pub fn deleted_topics(&self) -> impl ExactSizeIterator<Item = TopicId> {
        self.topics.deleted.iter().copied()
    }

    /// The topics that differ, in id order. A name that was deleted and created again is two
    /// changes, in either order.
    pub fn changes_since(&self, earlier: &Image) -> Vec<TopicChange> {
        let change = |difference: DiffItem<'_, '_, TopicId, Arc<Topic>>| {
            let (before, after) = match difference {
                DiffItem::Add(_, after) => (None, Some(after)),
                DiffItem::Update { old: (_, before), new: (_, after) } => {
                    (Some(before), Some(after))
                }
                DiffItem::Remove(_, before) => (Some(before), None),
            };
            TopicChange { before: before.cloned(), after: after.cloned() }
        };
        earlier.topics.by_id.diff(&self.topics.by_id).map(change).collect()
    }

    /// The topic whose name is `name` if `.` and `_` count as one character.
    pub(crate) fn colliding_topic(&self, name: &str) -> Option<&Arc<Topic>> {
        self.topics.colliding(name)
    }

    pub(crate) fn slots(&self) -> &ShardSlots {
        &self.topics.slots
    }

    pub(crate) fn partition_count(&self) -> usize {
        self.topics.partition_count
    }

    pub(crate) fn next_producer_id(&self) -> i64 {
        self.next_producer_id
    }

    /// Enough for a version that only adds requests.
    pub fn controllers_have(&self, version: u16) -> bool {
        self.members().iter().all(|member| member.versions.newest >= version)
    }

    /// A node that could not read the records of `version`, running or not.
    pub fn node_below(&self, version: u16) -> Option<BrokerId> {
        let controllers = self.members().iter().map(|it| (it.node_id, it.versions));
        let mut all = controllers.chain(self.brokers().map(|it| (it.id, it.versions)));
        all.find(|(_, versions)| versions.newest < version).map(|(id, _)| id)
    }

    /// Whether a replica outside the ISR has all committed records, and could take over from `own`.
    pub fn has_eligible_beside(&self, partition: &Partition, own: BrokerId) -> bool {
        let is_up =
            |id: BrokerId| self.active_epoch(id).is_some() && !partition.offline.contains(&id);
        partition.elr.iter().any(|&other| other != own && is_up(other))
    }

    /// Whether a running broker can go on from `earlier` to this. It cannot if the quorum has lost
    /// something that `earlier` has, or if a recovery has ended the brokers' registrations.
    pub(crate) fn follows(&self, earlier: &Image) -> bool {
        let is_later = |old: &Partition, new: &Partition| {
            new.partition_epoch >= old.partition_epoch && new.leader_epoch >= old.leader_epoch
        };
        let keeps_topic = |old: &Topic| match self.topic_by_id(old.id) {
            Some(new) => {
                new.partitions.len() >= old.partitions.len()
                    && old.partitions.iter().zip(&new.partitions).all(|(a, b)| is_later(a, b))
            }
            None => self.was_deleted(old.id),
        };
        let keeps_broker = |old: &Broker| {
            self.broker(old.id).is_none_or(|new| {
                (new.epoch, new.incarnation) == (old.epoch, old.incarnation)
                    || new.epoch > old.epoch && new.incarnation != UniqueId::NONE
            })
        };
        self.next_producer_id() >= earlier.next_producer_id()
            && earlier.topics().all(|topic| keeps_topic(topic))
            && !self.topics().any(|topic| earlier.was_deleted(topic.id))
            && earlier.brokers().all(keeps_broker)
    }

    /// Encoded records that build this image from an empty one.
    pub(crate) fn snapshot(&self) -> Vec<u8> {
        let configs = |(broker, configs): (&Option<BrokerId>, &Arc<Configs>)| {
            Record::set_configs(ConfigScope::Broker(*broker), configs)
        };
        let members = Record::Members(self.members.to_vec());
        let refused = Some(self.refused_topics.all()).filter(|all| !all.is_empty());
        let all =
            [Record::ClusterId(self.cluster_id), Record::NextProducerId(self.next_producer_id)]
                .into_iter()
                .chain(self.chosen_cluster_id.clone().map(Record::ChosenClusterId))
                .chain([members])
                .chain(refused.map(Record::RefusedTopics))
                .chain(self.access_records())
                .chain(self.brokers().cloned().map(Record::SetBroker))
                .chain(self.broker_configs.iter().map(configs))
                .chain(self.topics().map(|topic| Record::CreateTopic(Topic::clone(topic))))
                .chain(self.recoveries.clone().into_iter().map(Record::SetRecovery))
                .chain(self.links.all().map(|link| Record::SetLink(Link::clone(link))))
                .chain(self.links.mirrors.clone().into_iter().map(Record::SetMirror))
                .chain(self.bucket().cloned().map(Record::SetBucket))
                .chain(self.deleted_topics().map(Record::DeleteTopic));
        records::encode(all)
    }

    /// Those of a snapshot that are about clients: users, ACLs, quotas and groups' settings.
    pub(crate) fn access_records(&self) -> impl Iterator<Item = Record> {
        let users =
            self.users.iter().map(|(name, it)| Record::SetUser((name.to_owned(), it.to_vec())));
        let acls = Vec::from_iter(self.acls.matching(&AclFilter::default()));
        (self.users.have_begun.then_some(Record::UsersHaveBegun(())).into_iter())
            .chain(users)
            .chain(acls.into_iter().map(Record::AddAcl))
            .chain(self.quotas.iter().map(|(whose, rates)| Record::set_quotas(whose, rates)))
            .chain(self.group_configs.iter().map(|(id, it)| Record::set_group_configs(id, it)))
    }

    /// Moves on to the entry at `index`, or from an empty image to a snapshot there.
    /// After an error it is half changed, and must be dropped.
    pub(crate) fn apply(&mut self, index: u64, data: &[u8]) -> Result<(), String> {
        self.index = index;
        let records = Record::decode_all(data).map_err(|error| error.to_string())?;
        records.into_iter().try_for_each(|it| self.replay(it)).map_err(|error| error.to_string())
    }

    /// The only way an image changes: live, at a restart, and from a snapshot.
    pub(crate) fn replay(&mut self, record: Record) -> Result<(), ReplayError> {
        match record {
            Record::ClusterId(id) => {
                require(self.cluster_id == UniqueId::NONE, "changes the cluster id")?;
                self.cluster_id = id;
            }
            Record::ChosenClusterId(id) => self.chosen_cluster_id = Some(id),
            Record::Members(members) => self.members = members.into(),
            Record::SetBroker(broker) => drop(self.brokers.insert(broker.id, Arc::new(broker))),
            Record::UnregisterBroker(id) => drop(self.brokers.remove(&id)),
            Record::CreateTopic(topic) => {
                self.refused_topics.remove(&topic.name);
                self.topics.create(topic)?
            }
            Record::AddPartitions((topic, added)) => self.topics.add_partitions(topic, added)?,
            Record::ChangePartitions((topic, changes)) => {
                self.topics.change_partitions(topic, changes)?
            }
            Record::SetRecovery((id, recovery)) => {
                require(self.partition(id).is_some(), "names an unknown partition")?;
                match recovery == Recovery::default() {
                    true => self.recoveries.remove(&id),
                    false => self.recoveries.insert(id, recovery),
                };
            }
            Record::SetConfigs((ConfigScope::Topic(topic), configs)) => {
                self.topics.set_configs(topic, configs.into_iter().collect())?
            }
            Record::SetConfigs((ConfigScope::Broker(broker), configs)) => {
                self.broker_configs.insert(broker, Arc::new(configs.into_iter().collect()));
            }
            Record::RefusedTopics(refusals) => self.refused_topics.add(refusals),
            Record::DeleteTopic(id) => self.delete_topic(id),
            Record::NextProducerId(next) => {
                require(next >= self.next_producer_id, "reuses producer ids")?;
                self.next_producer_id = next;
            }
            Record::SetUser((name, credentials)) => self.users.set(&name, credentials),
            Record::UsersHaveBegun(()) => self.users.have_begun = true,
            Record::AddAcl(acl) => {
                require(!acl.name.is_empty(), "has an ACL without a name")?;
                self.acls.set(acl, true)
            }
            Record::RemoveAcl(acl) => self.acls.set(acl, false),
            Record::SetByteRates((entity, rates)) => self.quotas.set_byte_rates(entity, rates),
            Record::SetQuotas((entity, rates)) => self.quotas.set(entity, rates),
            Record::SetLink(link) => drop(self.links.by_id.insert(link.id, Arc::new(link))),
            Record::DeleteLink(id) => self.links.delete(id),
            Record::SetMirror((topic, mirror)) => {
                require(self.topic_by_id(topic).is_some(), "names an unknown topic")?;
                require(self.links.get(mirror.link).is_some(), "names an unknown link")?;
                self.links.mirrors.insert(topic, mirror);
            }
            Record::SetBucket(claim) => self.bucket = Some(Arc::new(claim)),
            Record::SetGroupConfigs((group, configs)) => {
                _ = match configs.is_empty() {
                    true => self.group_configs.remove(&group),
                    false => {
                        self.group_configs.insert(group, Arc::new(Configs::from_iter(configs)))
                    }
                }
            }
        }
        Ok(())
    }

    fn delete_topic(&mut self, id: TopicId) {
        let Some(topic) = self.topics.delete(id) else { return };
        self.links.note_deleted(&topic);
        for (id, _) in topic.partitions_with_ids() {
            self.recoveries.remove(&id);
        }
    }
}
