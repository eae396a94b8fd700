//! The calls of [`Admin`]. The module for each kind of resource builds their requests.

use std::collections::{BTreeMap, BTreeSet};

use super::{
    Acl, AclFilter, Admin, ClusterDescription, ConfigEdits, ConfigEntry, ConfigResource, Election,
    GroupDescription, GroupListing, NewTopic, OffsetSpec, Quorum, QuotaEntity, Quotas,
    Reassignment, ScramCredentials, ScramMechanism, TopicDescription, TopicPartition, acls,
    brokers, configs, groups, offsets, quotas, replicas, topics, users,
};
use super::{ShareOffset, TieredSize, group_descriptions, share_offsets};
use crate::Error;

impl Admin {
    /// Creates a topic.
    pub async fn create_topic(&self, topic: NewTopic) -> Result<(), Error> {
        topics::create_topic(self, topic).await
    }

    /// Adds partitions until the topic has `count`. `replicas` lists the brokers of each new one,
    /// or is empty to leave that to the controller.
    pub async fn grow_topic(
        &self,
        name: &str,
        count: i32,
        replicas: &[Vec<i32>],
    ) -> Result<(), Error> {
        topics::grow_topic(self, name, count, replicas).await
    }

    /// Deletes a topic and its records.
    pub async fn delete_topic(&self, name: &str) -> Result<(), Error> {
        topics::delete_topic(self, name).await
    }

    /// Every topic that the user may describe, in the order of their names.
    pub async fn list_topics(&self) -> Result<Vec<TopicDescription>, Error> {
        topics::list_topics(self).await
    }

    /// These topics, in the order of their names. It is an error if one does not exist.
    pub async fn describe_topics(
        &self,
        names: &[impl AsRef<str>],
    ) -> Result<Vec<TopicDescription>, Error> {
        topics::describe_topics(self, names).await
    }

    /// The names, among these, that the user may not describe. They need not be any topic's.
    pub async fn denied_topics(&self, names: &[impl AsRef<str>]) -> Result<Vec<String>, Error> {
        topics::denied_topics(self, names).await
    }

    /// The settings of each resource, in the order of their names. With `names`, only those.
    pub async fn describe_configs(
        &self,
        resources: &[ConfigResource],
        names: Option<&[&str]>,
    ) -> Result<BTreeMap<ConfigResource, Vec<ConfigEntry>>, Error> {
        configs::describe_configs(self, resources, names).await
    }

    /// Changes some settings of each resource, and leaves its others. One resource's edits are
    /// made together or not at all. After an error, those of other resources may have been made.
    pub async fn alter_configs(
        &self,
        changes: &BTreeMap<ConfigResource, ConfigEdits>,
    ) -> Result<(), Error> {
        configs::alter_configs(self, changes).await
    }

    /// One offset of each partition. It times out if one has no leader.
    pub async fn list_offsets(
        &self,
        partitions: &[TopicPartition],
        spec: OffsetSpec,
    ) -> Result<BTreeMap<TopicPartition, i64>, Error> {
        offsets::list_offsets(self, partitions, spec).await
    }

    /// The timestamp of each partition's first record at or after the given offset. A partition is
    /// left out if it has none, or if the offset is out of range.
    pub async fn record_timestamps(
        &self,
        offsets: &BTreeMap<TopicPartition, i64>,
    ) -> Result<BTreeMap<TopicPartition, i64>, Error> {
        offsets::record_timestamps(self, offsets).await
    }

    /// Elects leaders, and gives each partition's outcome. Those that needed none are left out.
    pub async fn elect_leaders(
        &self,
        election: Election,
        partitions: &[TopicPartition],
    ) -> Result<BTreeMap<TopicPartition, Result<(), Error>>, Error> {
        replicas::elect_leaders(self, election, partitions).await
    }

    /// Starts to move each partition to these brokers, or with `None` cancels its move, if it has
    /// one. After an error, the moves of other partitions may have started.
    pub async fn reassign(
        &self,
        moves: &[(TopicPartition, Option<Vec<i32>>)],
    ) -> Result<(), Error> {
        replicas::reassign(self, moves).await
    }

    /// The moves that are under way.
    pub async fn list_reassignments(
        &self,
    ) -> Result<BTreeMap<TopicPartition, Reassignment>, Error> {
        replicas::list_reassignments(self).await
    }

    /// The paths of a broker's log directories that have failed.
    pub async fn failed_log_dirs(&self, broker: i32) -> Result<Vec<String>, Error> {
        replicas::failed_log_dirs(self, broker).await
    }

    /// The bytes that each replica on a broker takes, leaving out those on a failed disk.
    pub async fn replica_sizes(&self, broker: i32) -> Result<BTreeMap<TopicPartition, u64>, Error> {
        replicas::replica_sizes(self, broker).await
    }

    /// The tiered partitions that a broker leads. Kafka tells of none.
    pub async fn tiered_sizes(
        &self,
        broker: i32,
    ) -> Result<BTreeMap<TopicPartition, TieredSize>, Error> {
        replicas::tiered_sizes(self, broker).await
    }

    /// The groups of all brokers, in the order of their ids.
    pub async fn list_groups(&self) -> Result<Vec<GroupListing>, Error> {
        groups::list_groups(self).await
    }

    /// A group of any type, or `None` if there is no such group.
    pub async fn describe_group(&self, id: &str) -> Result<Option<GroupDescription>, Error> {
        group_descriptions::describe_group(self, id).await
    }

    /// All offsets that a classic, consumer or Streams group has committed.
    pub async fn group_offsets(&self, id: &str) -> Result<BTreeMap<TopicPartition, i64>, Error> {
        groups::group_offsets(self, id).await
    }

    /// Commits offsets for a group that has no members. One that does not exist is created.
    pub async fn set_group_offsets(
        &self,
        id: &str,
        offsets: &BTreeMap<TopicPartition, i64>,
    ) -> Result<(), Error> {
        groups::set_group_offsets(self, id, offsets).await
    }

    /// Where a share group is in each partition that it has started to read.
    pub async fn share_group_offsets(
        &self,
        id: &str,
    ) -> Result<BTreeMap<TopicPartition, ShareOffset>, Error> {
        share_offsets::describe(self, id).await
    }

    /// Sets start offsets for a share group that has no members, and forgets what it has
    /// acknowledged in those partitions. One that does not exist is created.
    pub async fn set_share_group_offsets(
        &self,
        id: &str,
        offsets: &BTreeMap<TopicPartition, i64>,
    ) -> Result<(), Error> {
        share_offsets::set(self, id, offsets).await
    }

    /// Makes a share group that has no members forget `topics`.
    pub async fn delete_share_group_offsets(&self, id: &str, topics: &[&str]) -> Result<(), Error> {
        share_offsets::delete(self, id, topics).await
    }

    /// Deletes a group of any type that has no members, and its offsets.
    pub async fn delete_group(&self, id: &str) -> Result<(), Error> {
        groups::delete_group(self, id).await
    }

    /// The cluster's id and its brokers. This needs no controller.
    pub async fn describe_cluster(&self) -> Result<ClusterDescription, Error> {
        brokers::describe_cluster(self).await
    }

    /// One attempt to get a broker's view of the cluster, and its main metrics in Prometheus's text
    /// format if it is Ringmill. It is for `ringmill top`, and is no stable interface.
    #[doc(hidden)]
    pub async fn broker_metrics(
        &self,
        broker: &super::Broker,
    ) -> Result<(ClusterDescription, Option<String>), Error> {
        brokers::broker_metrics(self, broker).await
    }

    /// The active controller and those that follow it. It times out if there is none.
    pub async fn describe_quorum(&self) -> Result<Quorum, Error> {
        brokers::describe_quorum(self).await
    }

    /// Makes the cluster forget a broker that is gone for good.
    pub async fn unregister_broker(&self, id: i32) -> Result<(), Error> {
        brokers::unregister_broker(self, id).await
    }

    /// By name. All of them if no names are given.
    pub async fn describe_users(
        &self,
        names: &[&str],
    ) -> Result<BTreeMap<String, ScramCredentials>, Error> {
        users::describe_users(self, names).await
    }

    /// Creates a user, or replaces its password for one mechanism. `iterations` is from 4096 to
    /// 16384. The password is not sent, but what is sent is enough to log in with, so use TLS.
    pub async fn set_password(
        &self,
        user: &str,
        mechanism: ScramMechanism,
        password: &str,
        iterations: u32,
    ) -> Result<(), Error> {
        users::set_password(self, user, mechanism, password, iterations).await
    }

    /// A user without a password for any mechanism is gone. Its open connections go on.
    pub async fn delete_password(
        &self,
        user: &str,
        mechanism: ScramMechanism,
    ) -> Result<(), Error> {
        users::delete_password(self, user, mechanism).await
    }

    /// The ACLs that `filter` selects.
    pub async fn describe_acls(&self, filter: &AclFilter) -> Result<BTreeSet<Acl>, Error> {
        acls::describe_acls(self, filter).await
    }

    /// One that exists already is no error. After an error, others may have been created.
    pub async fn create_acls(&self, acls: &[Acl]) -> Result<(), Error> {
        acls::create_acls(self, acls).await
    }

    /// Deletes what any of `filters` selects, and gives that.
    pub async fn delete_acls(&self, filters: &[AclFilter]) -> Result<BTreeSet<Acl>, Error> {
        acls::delete_acls(self, filters).await
    }

    /// All quotas of the cluster.
    pub async fn describe_quotas(&self) -> Result<Quotas, Error> {
        quotas::describe_quotas(self).await
    }

    /// Sets each key to its value, or with `None` takes it away. All are changed, or none.
    pub async fn alter_quota(
        &self,
        entity: &QuotaEntity,
        edits: &[(&str, Option<f64>)],
    ) -> Result<(), Error> {
        quotas::alter_quota(self, entity, edits).await
    }
}
