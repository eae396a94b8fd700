//! Checks and applies changes to the settings of topics, brokers and groups.

use std::collections::BTreeSet;

use kafka_protocol::{ResponseError, protocol::StrBytes};
use ringmill_config::{Excerpt, SettingsError};
use ringmill_controller::{
    ConfigChange, ConfigEdit, ConfigResource, Refusal, metadata::MetadataVersions, require_version,
};
use ringmill_core::BrokerId;

use super::{audit, per_topic};
use crate::{
    kafka::context::ClusterContext,
    services::security::Resource,
    wire::{self, BROKER_RESOURCE, CLIENT_METRICS_RESOURCE, GROUP_RESOURCE, TOPIC_RESOURCE},
};

pub const SET: i8 = 0;
const DELETE: i8 = 1;
const APPEND: i8 = 2;
const SUBTRACT: i8 = 3;
/// Of a group with settings, whose id every node keeps.
const MAX_GROUP_ID_BYTES: usize = 1024;

/// Its type and its name.
type ResourceKey = (i8, StrBytes);
/// A key, an operation and a value.
type Edit = (StrBytes, i8, Option<StrBytes>);

pub fn acl_resource(resource_type: i8, name: &str) -> Resource<'_> {
    match resource_type {
        TOPIC_RESOURCE => Resource::Topic(name),
        GROUP_RESOURCE => Resource::Group(name),
        _ => Resource::Cluster,
    }
}

pub async fn change(
    context: &ClusterContext<'_>,
    wanted: Vec<(ResourceKey, Vec<Edit>)>,
    replaces_all: bool,
    validate_only: bool,
) -> impl Iterator<Item = (ResourceKey, (i16, Option<StrBytes>))> {
    let listed = wanted.len();
    let (resources, checked): (Vec<_>, Vec<_>) = per_topic::distinct(wanted, |a, b| a.0.cmp(&b.0))
        .map(|((resource, edits), repeated)| {
            let listing = per_topic::check_listing(listed, repeated);
            let checked = listing.and_then(|()| check(context, &resource, edits, replaces_all));
            (resource, checked)
        })
        .unzip();
    let ask = async |changes: Vec<ConfigChange>| {
        let outcomes = context.controller.change_configs(changes.clone(), validate_only).await;
        for (change, _) in
            changes.iter().zip(&outcomes).filter(|(_, it)| it.is_ok() && !validate_only)
        {
            audit::log_settings(change);
        }
        outcomes
    };
    let outcomes = Vec::from_iter(per_topic::submit(checked, ask).await);
    resources.into_iter().zip(outcomes.into_iter().map(|outcome| wire::error(outcome.err())))
}

fn check(
    context: &ClusterContext<'_>,
    (kind, name): &ResourceKey,
    edits: Vec<Edit>,
    replaces_all: bool,
) -> Result<ConfigChange, Refusal> {
    let invalid =
        |error: SettingsError| Refusal::new(ResponseError::InvalidConfig, error.to_string());
    let resource = match (*kind, name.parse()) {
        (TOPIC_RESOURCE, _) => ConfigResource::Topic(name.to_string()),
        (BROKER_RESOURCE, Ok(id)) => ConfigResource::Broker(Some(BrokerId(id))),
        (BROKER_RESOURCE, _) if name.is_empty() => ConfigResource::Broker(None),
        (BROKER_RESOURCE, _) => {
            return Err(Refusal::invalid(format!("{} is no broker's id.", Excerpt(name))));
        }
        (GROUP_RESOURCE, _) if (1..=MAX_GROUP_ID_BYTES).contains(&name.len()) => {
            require_version(&context.image, MetadataVersions::ADMINISTRATION, "group settings")?;
            ConfigResource::Group(name.to_string())
        }
        (GROUP_RESOURCE, _) => {
            let message =
                format!("A group with settings has an id of 1 to {MAX_GROUP_ID_BYTES} bytes.");
            return Err(Refusal::invalid(message));
        }
        (CLIENT_METRICS_RESOURCE, _) => {
            return Err(Refusal::invalid("Ringmill collects no client telemetry."));
        }
        _ => return Err(Refusal::invalid(format!("There is no resource type {kind}."))),
    };
    let mut seen = BTreeSet::new();
    let admit = |(key, operation, value): Edit| {
        let edit = match (operation, value.map(|value| value.to_string())) {
            _ if !seen.insert(key.clone()) => {
                return Err(Refusal::invalid(format!("{} is there twice.", Excerpt(&key))));
            }
            (DELETE, _) => ConfigEdit::Delete,
            (SET, Some(value)) => ConfigEdit::Set(value),
            (APPEND, Some(items)) => ConfigEdit::Append(items),
            (SUBTRACT, Some(items)) => ConfigEdit::Subtract(items),
            (_, None) => return Err(Refusal::invalid(format!("{} has no value.", Excerpt(&key)))),
            _ => return Err(Refusal::invalid(format!("There is no operation {operation}."))),
        };
        Ok((
            key.to_string(),
            context.settings.validate_edit(&resource, &key, edit).map_err(invalid)?,
        ))
    };
    let edits = edits.into_iter().map(admit).collect::<Result<_, _>>()?;
    let mut change = ConfigChange { resource, replaces_all, edits };
    if let ConfigResource::Broker(id) = change.resource {
        context.settings.check_change(&context.image, id, &change).map_err(invalid)?;
    }
    if let ConfigResource::Group(id) = &change.resource {
        let after = change.applied_to(context.image.group_configs(id));
        context.settings.check_group(&after).map_err(invalid)?;
    }

    // Good items can still add up to a bad list.
    if let Some(topic) = context.image.topic(name).filter(|_| *kind == TOPIC_RESOURCE) {
        // Items are added to, and taken from, the list that is in effect.
        let mut before = topic.configs.clone();
        for (key, _) in &change.edits {
            before
                .entry(key.clone())
                .or_insert_with(|| context.settings.default_for_topics(key).unwrap_or_default());
        }
        let after = change.applied_to(&before);
        let is_relative =
            |edit: &ConfigEdit| matches!(edit, ConfigEdit::Append(_) | ConfigEdit::Subtract(_));
        for (key, edit) in change.edits.iter_mut().filter(|(_, edit)| is_relative(edit)) {
            if !topic.configs.contains_key(key) && !before[key].is_empty() {
                *edit = ConfigEdit::Set(after[key].clone());
            }
        }
        context.settings.check_topic(Some(&topic.configs), &after).map_err(invalid)?;
        for (key, _) in change.edits.iter().filter(|(_, edit)| *edit != ConfigEdit::Delete) {
            context.settings.validate_override(key, &after[key]).map_err(invalid)?;
        }
    }
    Ok(change)
}
