//! AlterConfigs, which replaces all of a resource's settings, and IncrementalAlterConfigs.

use std::collections::BTreeSet;

use kafka_protocol::{
    ResponseError,
    messages::{
        AlterConfigsRequest, AlterConfigsResponse, IncrementalAlterConfigsRequest,
        IncrementalAlterConfigsResponse, alter_configs_response,
        incremental_alter_configs_response,
    },
    protocol::StrBytes,
};
use ringmill_config::Excerpt;
use ringmill_controller::{ConfigChange, ConfigEdit, ConfigResource, Refusal};
use ringmill_core::BrokerId;

use super::{
    Call, per_topic,
    wire::{self, BROKER, TOPIC},
};

const SET: i8 = 0;
const DELETE: i8 = 1;
const APPEND: i8 = 2;
const SUBTRACT: i8 = 3;

/// Its type and its name.
type Resource = (i8, StrBytes);
/// A key, an operation and a value.
type Edit = (StrBytes, i8, Option<StrBytes>);

pub async fn replace(call: &Call<'_>, request: AlterConfigsRequest) -> AlterConfigsResponse {
    let wanted = request.resources.into_iter().map(|it| {
        let edits = it.configs.into_iter().map(|config| (config.name, SET, config.value));
        ((it.resource_type, it.resource_name), edits.collect())
    });
    let results = change(call, wanted.collect(), true, request.validate_only).await;
    let responses = results.map(|((kind, name), (code, message))| {
        let response = alter_configs_response::AlterConfigsResourceResponse::default();
        response
            .with_resource_type(kind)
            .with_resource_name(name)
            .with_error_code(code)
            .with_error_message(message)
    });
    AlterConfigsResponse::default().with_responses(responses.collect())
}

pub async fn edit(
    call: &Call<'_>,
    request: IncrementalAlterConfigsRequest,
) -> IncrementalAlterConfigsResponse {
    let wanted = request.resources.into_iter().map(|it| {
        let edits = it
            .configs
            .into_iter()
            .map(|config| (config.name, config.config_operation, config.value));
        ((it.resource_type, it.resource_name), edits.collect())
    });
    let results = change(call, wanted.collect(), false, request.validate_only).await;
    let responses = results.map(|((kind, name), (code, message))| {
        let response = incremental_alter_configs_response::AlterConfigsResourceResponse::default();
        response
            .with_resource_type(kind)
            .with_resource_name(name)
            .with_error_code(code)
            .with_error_message(message)
    });
    IncrementalAlterConfigsResponse::default().with_responses(responses.collect())
}

async fn change(
    call: &Call<'_>,
    wanted: Vec<(Resource, Vec<Edit>)>,
    replaces_all: bool,
    validate_only: bool,
) -> impl Iterator<Item = (Resource, (i16, Option<StrBytes>))> {
    let listed = wanted.len();
    let (resources, checked): (Vec<_>, Vec<_>) = per_topic::distinct(wanted, |a, b| a.0.cmp(&b.0))
        .map(|((resource, edits), repeated)| {
            let listing = per_topic::check_listing(listed, repeated);
            let checked = listing.and_then(|()| check(call, &resource, edits, replaces_all));
            (resource, checked)
        })
        .unzip();
    let ask = async |changes: Vec<ConfigChange>| {
        let outcomes = call.controller.change_configs(changes.clone(), validate_only).await;
        for (change, _) in
            changes.iter().zip(&outcomes).filter(|(_, it)| it.is_ok() && !validate_only)
        {
            tracing::info!(edits = ?change.edits, "changed the settings of {:?}", change.resource);
        }
        outcomes
    };
    let outcomes = Vec::from_iter(per_topic::submit(checked, ask).await);
    resources.into_iter().zip(outcomes.into_iter().map(|outcome| wire::error(outcome.err())))
}

fn check(
    call: &Call<'_>,
    (kind, name): &Resource,
    edits: Vec<Edit>,
    replaces_all: bool,
) -> Result<ConfigChange, Refusal> {
    let invalid = |error: ringmill_config::SettingsError| {
        Refusal::new(ResponseError::InvalidConfig, error.to_string())
    };
    let resource = match (*kind, name.parse()) {
        (TOPIC, _) => ConfigResource::Topic(name.to_string()),
        (BROKER, Ok(id)) => ConfigResource::Broker(Some(BrokerId(id))),
        (BROKER, _) if name.is_empty() => ConfigResource::Broker(None),
        (BROKER, _) => {
            return Err(Refusal::invalid(format!("{} is no broker's id.", Excerpt(name))));
        }
        _ => return Err(Refusal::invalid("Only topics and brokers have settings.")),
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
        Ok((key.to_string(), call.settings.admit_edit(&resource, &key, edit).map_err(invalid)?))
    };
    let edits = edits.into_iter().map(admit).collect::<Result<_, _>>()?;
    let mut change = ConfigChange { resource, replaces_all, edits };
    if let ConfigResource::Broker(id) = change.resource {
        call.settings.check_change(&call.image, id, &change).map_err(invalid)?;
    }

    // Good items can still add up to a bad list.
    if let Some(topic) = call.image.topic(name).filter(|_| *kind == TOPIC) {
        // Items are added to, and taken from, the list that is in effect.
        let mut before = topic.configs.clone();
        for (key, _) in &change.edits {
            before
                .entry(key.clone())
                .or_insert_with(|| call.settings.default_for_topics(key).unwrap_or_default());
        }
        let after = change.applied_to(&before);
        let is_relative =
            |edit: &ConfigEdit| matches!(edit, ConfigEdit::Append(_) | ConfigEdit::Subtract(_));
        for (key, edit) in change.edits.iter_mut().filter(|(_, edit)| is_relative(edit)) {
            if !topic.configs.contains_key(key) && !before[key].is_empty() {
                *edit = ConfigEdit::Set(after[key].clone());
            }
        }
        call.settings.check_together(&after).map_err(invalid)?;
        for (key, _) in change.edits.iter().filter(|(_, edit)| *edit != ConfigEdit::Delete) {
            call.settings.admit_override(key, &after[key]).map_err(invalid)?;
        }
    }
    Ok(change)
}
