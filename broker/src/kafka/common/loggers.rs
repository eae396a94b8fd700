//! Kafka's BROKER_LOGGER resource: this broker's log levels, which last until it stops.

use std::collections::BTreeSet;

use kafka_protocol::{
    ResponseError,
    messages::{
        DescribeConfigsRequest, IncrementalAlterConfigsRequest,
        describe_configs_response::{DescribeConfigsResourceResult, DescribeConfigsResult},
        incremental_alter_configs_request::{AlterConfigsResource, AlterableConfig},
        incremental_alter_configs_response::AlterConfigsResourceResponse,
    },
};
use ringmill_controller::Refusal;
use ringmill_core::{BrokerId, summary::Quoted};

use super::per_topic::{check_listing, distinct};
use crate::{
    log_levels::{self, LEVELS, ROOT},
    wire::{self, BROKER_LOGGER_RESOURCE},
};

const SET: i8 = 0;
const DELETE: i8 = 1;
const DYNAMIC_BROKER_LOGGER_CONFIG: i8 = 6;

/// Takes the loggers out of the request, and answers for them.
pub fn describe(own: BrokerId, request: &mut DescribeConfigsRequest) -> Vec<DescribeConfigsResult> {
    let asked = request.resources.extract_if(.., |it| it.resource_type == BROKER_LOGGER_RESOURCE);
    let asked = distinct(asked.collect(), |a, b| a.resource_name.cmp(&b.resource_name));
    let results = asked.map(|(resource, _)| {
        let mut result =
            DescribeConfigsResult::default().with_resource_type(BROKER_LOGGER_RESOURCE);
        let keys = resource.configuration_keys.unwrap_or_default();
        let is_wanted = |name: &str| keys.is_empty() || keys.iter().any(|key| key == name);
        let outcome = check_broker(own, &resource.resource_name).map(|()| {
            let wanted = log_levels::all().into_iter().filter(|(name, _)| is_wanted(name));
            result.configs = wanted.map(entry).collect();
        });
        (result.error_code, result.error_message) = wire::error(outcome.err());
        result.with_resource_name(resource.resource_name)
    });
    results.collect()
}

fn entry((name, level): (&str, String)) -> DescribeConfigsResourceResult {
    DescribeConfigsResourceResult::default()
        .with_name(wire::text(name))
        .with_value(Some(wire::text(level)))
        .with_config_source(DYNAMIC_BROKER_LOGGER_CONFIG)
        .with_documentation(None)
}

/// As [`describe`].
pub fn alter(
    own: BrokerId,
    request: &mut IncrementalAlterConfigsRequest,
) -> Vec<AlterConfigsResourceResponse> {
    let asked = request.resources.extract_if(.., |it| it.resource_type == BROKER_LOGGER_RESOURCE);
    let asked = distinct(asked.collect(), |a, b| a.resource_name.cmp(&b.resource_name));
    let responses = asked.map(|(resource, is_repeated)| {
        let outcome = check_listing(1, is_repeated)
            .and_then(|()| check_broker(own, &resource.resource_name))
            .and_then(|()| change(&resource, request.validate_only));
        let (code, message) = wire::error(outcome.err());
        AlterConfigsResourceResponse::default()
            .with_resource_type(BROKER_LOGGER_RESOURCE)
            .with_resource_name(resource.resource_name)
            .with_error_code(code)
            .with_error_message(message)
    });
    responses.collect()
}

fn check_broker(own: BrokerId, name: &str) -> Result<(), Refusal> {
    let other =
        || Refusal::invalid(format!("This is broker {own}, and it has no other's loggers."));
    (name == own.to_string()).then_some(()).ok_or_else(other)
}

fn change(resource: &AlterConfigsResource, validate_only: bool) -> Result<(), Refusal> {
    let (known, mut seen) = (log_levels::all(), BTreeSet::new());
    let known = Vec::from_iter(known.into_iter().map(|(name, _)| name));
    let mut edits = Vec::new();
    for config in &resource.configs {
        let edit = check(config, &known)?;
        if !seen.insert(edit.0) {
            return Err(Refusal::invalid(format!("{} is there twice.", edit.0)));
        }
        edits.push(edit);
    }
    if validate_only || edits.is_empty() {
        return Ok(());
    }
    let shown = edits.iter().map(|(name, level)| format!("{name}={}", level.unwrap_or("unset")));
    let shown = Vec::from_iter(shown).join(", ");
    // Under whichever of the old and the new levels shows it.
    let is_logged = tracing::enabled!(tracing::Level::WARN);
    tracing::warn!("changing the log levels: {shown}");
    log_levels::set(&edits);
    if !is_logged {
        tracing::warn!("changed the log levels: {shown}");
    }
    Ok(())
}

fn check(
    config: &AlterableConfig,
    known: &[&'static str],
) -> Result<(&'static str, Option<&'static str>), Refusal> {
    let invalid = |message| Refusal::new(ResponseError::InvalidConfig, message);
    let Some(name) = known.iter().copied().find(|&name| name == config.name.as_str()) else {
        let (name, known) = (Quoted(&config.name), known.join(", "));
        return Err(invalid(format!("There is no logger {name}. The loggers are {known}.")));
    };
    match config.config_operation {
        SET => {
            let wanted = config.value.as_deref().unwrap_or_default();
            let level = LEVELS.into_iter().find(|it| it.eq_ignore_ascii_case(wanted.trim()));
            let levels = LEVELS.join(", ");
            let unknown = || invalid(format!("{} is no level; write {levels}.", Quoted(wanted)));
            Ok((name, Some(level.ok_or_else(unknown)?)))
        }
        DELETE if name == ROOT => Err(Refusal::invalid("The root logger must have a level.")),
        DELETE => Ok((name, None)),
        _ => Err(Refusal::invalid("A logger's level can only be set or deleted.")),
    }
}
