//! `ringmill metadata dump`.

use std::path::Path;

use ringmill_config::METADATA_DIR;
use ringmill_controller::{
    ControllerError, StoredMetadata,
    metadata::{
        Broker, BrokerState, Image, Member, Topic,
        acls::{Acl, AclFilter},
    },
};
use ringmill_core::BrokerId;
use serde_json::{Value, json};

use super::{DISK, existing};
use crate::{acl::word, failure::Exit, output::Output};

pub async fn read(root: &Path) -> Result<Option<StoredMetadata>, ControllerError> {
    StoredMetadata::read(DISK, &root.join(METADATA_DIR)).await
}

/// Fails with the exit code that fits if there is none to read.
pub async fn require(dir: &Path) -> anyhow::Result<StoredMetadata> {
    let stored = read(&existing(dir)?).await.map_err(|error| match error {
        ControllerError::Disk(error) => error.into(),
        damage => Exit::Unhealthy.because(damage.to_string()),
    })?;
    let reason = format!("{dir:?} holds no metadata; only a controller's log directory does");
    stored.ok_or_else(|| Exit::NotFound.because(reason))
}

pub async fn run(dir: &Path, output: Output) -> anyhow::Result<()> {
    let StoredMetadata { node_id, term, voted_for, committed_index, image } = require(dir).await?;
    let topic_row = |topic: &Topic| {
        let (id, partitions) = (topic.id.to_string(), topic.partitions.len());
        json!({"topic": topic.name, "id": id, "partitions": partitions})
    };
    output.show(json!({
        "cluster_id": image.cluster_id().to_string(),
        "node": node_id.0,
        "controller_epoch": term,
        "voted_for_controller": voted_for.map(|id| id.0),
        "last_entry": image.index(),
        "last_known_committed": committed_index,
        "controllers": Vec::from_iter(image.members().iter().filter(|it| !it.is_placeholder()).map(controller_row)),
        "brokers": Vec::from_iter(image.brokers().map(broker_row)),
        "topics": Vec::from_iter(image.topics().map(|topic| topic_row(topic))),
        "partitions": Vec::from_iter(image.topics().flat_map(|topic| partition_rows(topic))),
        "configs": config_rows(&image),
        "links": Vec::from_iter(image.links().all().map(|it| json!({"link": it.name, "source": it.settings.source.bootstrap_servers}))),
"users": Vec::from_iter(image.users().iter().map(|(name, _)| json!({"user": name}))),
        "acls": Vec::from_iter(image.acls().matching(&AclFilter::default()).map(acl_row)),
    }))
}

fn acl_row(Acl { resource, pattern, name, principal, rule }: Acl) -> Value {
    json!({
        "resource": word(resource),
        "name": name,
        "pattern": word(pattern),
        "principal": principal,
        "host": rule.host,
        "operation": word(rule.operation),
        "permission": word(rule.permission),
    })
}

fn controller_row(member: &Member) -> Value {
    json!({
        "controller": member.node_id.0,
        "role": if member.is_voter { "voter" } else { "observer" },
        "directory_id": member.directory_id.to_string(),
        // One that is on its own listens nowhere.
        "endpoint": (member.endpoint.port != 0).then(|| member.endpoint.to_string()),
    })
}

fn broker_row(broker: &Broker) -> Value {
    let state = match broker.state {
        BrokerState::Fenced => "fenced",
        BrokerState::Active => "active",
        BrokerState::Stopping { .. } => "stopping",
    };
    let endpoints = broker.endpoints.iter().map(|it| format!("{}://{it}", it.listener));
    json!({
        "broker": broker.id.0,
        "state": state,
        "epoch": broker.epoch.0,
        "rack": broker.rack,
        "directory_id": broker.directory_id.to_string(),
        "endpoints": Vec::from_iter(endpoints),
    })
}

fn partition_rows(topic: &Topic) -> impl Iterator<Item = Value> {
    let numbers = |ids: &[BrokerId]| Vec::from_iter(ids.iter().map(|id| id.0));
    topic.partitions.iter().enumerate().map(move |(index, partition)| {
        json!({
            "topic": topic.name,
            "partition": index,
            "leader": partition.leader.map(|id| id.0),
            "leader_epoch": partition.leader_epoch.0,
            "replicas": numbers(&partition.replicas),
            "isr": numbers(&partition.isr),
            "elr": numbers(&partition.elr),
            "adding": numbers(&partition.adding),
            "removing": numbers(&partition.removing),
        })
    })
}

fn config_rows(image: &Image) -> Vec<Value> {
    let defaults = [("broker-defaults", None, image.broker_configs(None))];
    let brokers = (image.brokers())
        .map(|it| ("broker", Some(it.id.to_string()), image.broker_configs(Some(it.id))));
    let topics = image.topics().map(|topic| ("topic", Some(topic.name.clone()), &topic.configs));
    let rows = defaults.into_iter().chain(brokers).chain(topics).flat_map(|(scope, name, configs)| {
        let row = move |(key, value)| json!({"scope": scope, "name": name, "key": key, "value": value});
        configs.iter().map(row)
    });
    rows.collect()
}
