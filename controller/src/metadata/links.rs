//! Links to other clusters, and the topics that mirror theirs.

use std::sync::Arc;

use imbl::OrdMap;
use ringmill_core::{LeaderEpoch, TopicId, UniqueId};

use super::{Configs, Topic, acls::Acl, quotas::QuotaEntity};
use crate::tagged::payloads;

/// Tells a link from an earlier one of the same name.
pub type LinkId = UniqueId;

/// They are about this cluster's brokers and its bucket, so a mirror has its own.
pub const OWN_CONFIGS: [&str; 7] = [
    "leader.replication.throttled.replicas",
    "follower.replication.throttled.replicas",
    "remote.storage.enable",
    "remote.log.copy.disable",
    "remote.log.delete.on.disable",
    "local.retention.ms",
    "local.retention.bytes",
];

/// Those of a mirror's settings that follow its source.
pub fn mirrored(configs: &Configs) -> impl Iterator<Item = (&String, &String)> {
    configs.iter().filter(|(key, _)| !OWN_CONFIGS.contains(&key.as_str()))
}

payloads! {
    pub struct Link {
        pub id: LinkId,
        pub name: String,
        pub settings: LinkSettings,
        pub is_paused: bool,
        /// Those that the link has made here, and so may change. `None` if it copies none.
        pub acls: Option<Vec<Acl>>,
        pub quotas: Option<Vec<QuotaEntity>>,
        /// Topics that were promoted and then deleted here. Their names are no longer the source's.
        pub deleted_topics: Vec<String>,
    }

    pub struct LinkSettings {
        pub source: LinkSource,
        /// A regular expression for the names of the topics to mirror.
        pub topics: String,
        /// For each broker.
        pub bytes_per_second: Option<u64>,
    }

    pub struct LinkSource {
        pub bootstrap_servers: String,
        /// Another cluster at the same address is not the source.
        pub cluster_id: String,
        /// The security properties that are no secrets.
        pub properties: Vec<(String, String)>,
        /// The others, encrypted. Empty if there are none.
        pub secrets: Vec<u8>,
    }

    /// What ties a topic to its link. It stays after the promotion, until the link is deleted.
    pub struct Mirror {
        pub link: LinkId,
        /// [`UniqueId::NONE`] if the source has no topic ids.
        pub source_topic: TopicId,
        pub created_ms: i64,
        /// It has lagged for longer than `delete.retention.ms` while the source compacted.
        pub may_lack_tombstones: bool,
        pub stop: Option<Stop>,
        /// Each partition had at least so much at its promotion. Its log tells exactly, until it
        /// has deleted the source's batches.
        pub promoted_at: Vec<i64>,
    }

    pub enum Stop {
        Deleted,
        Recreated,
        /// With what was found, as for the next.
        Truncated(String),
        Unreadable(String),
    }

    /// Of a partition that is a mirror, was one, or was restored from a bucket.
    #[derive(Copy)]
    pub enum MirrorState {
        ReadOnly,
        /// The source's batches are all of earlier epochs.
        PromotedIn(LeaderEpoch),
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Links {
    pub(super) by_id: OrdMap<LinkId, Arc<Link>>,
    pub(super) mirrors: OrdMap<TopicId, Mirror>,
}

impl Links {
    pub fn all(&self) -> impl ExactSizeIterator<Item = &Arc<Link>> {
        self.by_id.values()
    }

    pub fn get(&self, id: LinkId) -> Option<&Arc<Link>> {
        self.by_id.get(&id)
    }

    pub fn named(&self, name: &str) -> Option<&Arc<Link>> {
        self.all().find(|link| link.name == name)
    }

    pub fn mirror(&self, topic: TopicId) -> Option<&Mirror> {
        self.mirrors.get(&topic)
    }

    pub fn mirrors_of(&self, link: LinkId) -> impl Iterator<Item = (TopicId, &Mirror)> {
        self.mirrors.iter().filter(move |(_, it)| it.link == link).map(|(&id, it)| (id, it))
    }

    pub(super) fn note_deleted(&mut self, topic: &Topic) {
        let promoted = self.mirrors.remove(&topic.id).filter(|_| !topic.is_mirror());
        if let Some(link) = promoted.and_then(|it| self.by_id.get_mut(&it.link)) {
            Arc::make_mut(link).deleted_topics.push(topic.name.clone());
        }
    }

    pub(super) fn delete(&mut self, link: LinkId) {
        for topic in Vec::from_iter(self.mirrors_of(link).map(|(id, _)| id)) {
            self.mirrors.remove(&topic);
        }
        self.by_id.remove(&link);
    }
}

impl std::fmt::Display for Stop {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Stop::Deleted => f.write_str("the source has deleted it, or hides it from the link"),
            Stop::Recreated => f.write_str("the source has deleted it and created it again"),
            Stop::Truncated(found) => write!(f, "the source has truncated its log: {found}"),
            Stop::Unreadable(found) => write!(f, "the source's log cannot be copied: {found}"),
        }
    }
}
