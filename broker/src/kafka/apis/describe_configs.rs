//! DescribeConfigs: the settings in effect for a topic, a group or this broker.

use kafka_protocol::{
    ResponseError,
    messages::{
        DescribeConfigsRequest, DescribeConfigsResponse,
        describe_configs_request::DescribeConfigsResource,
        describe_configs_response::{
            DescribeConfigsResourceResult, DescribeConfigsResult, DescribeConfigsSynonym,
        },
    },
};
use ringmill_config::{Description, Settings};
use ringmill_controller::{
    Refusal,
    metadata::{Configs, acls::Operation},
};

use crate::{
    kafka::{
        api::declare_api,
        authorization::{Authorized, amend, remove_denied},
        common::{configs, loggers, per_topic::distinct},
        context::ClusterContext,
    },
    services::security::Access,
    wire::{self, BROKER_RESOURCE, CLIENT_METRICS_RESOURCE, GROUP_RESOURCE, TOPIC_RESOURCE},
};

declare_api! {
    request: DescribeConfigsRequest,
    versions: 1..=4,
    authorize: authorize,
    handle: handle,
}

/// Each topic's settings take some 8 KiB to hold, and ten bytes to ask for.
const MAX_DESCRIBED_RESOURCES: usize = 10_000;

fn authorize<'a>(
    request: &mut DescribeConfigsRequest,
    access: &'a Access<'a>,
    _: i16,
) -> Authorized<'a, DescribeConfigsResponse> {
    let refused = remove_denied(
        &mut request.resources,
        |it| {
            access.check(
                Operation::DescribeConfigs,
                configs::acl_resource(it.resource_type, &it.resource_name),
            )
        },
        |it, code| {
            let result =
                DescribeConfigsResult::default().with_error_code(code).with_error_message(None);
            result.with_resource_type(it.resource_type).with_resource_name(it.resource_name)
        },
    );
    amend(|response: &mut DescribeConfigsResponse| response.results.extend(refused))
}

pub(super) async fn handle(
    context: &ClusterContext<'_>,
    mut request: DescribeConfigsRequest,
) -> DescribeConfigsResponse {
    let loggers = loggers::describe(context.settings.node_id, &mut request);
    let resources = distinct(request.resources, |a, b| {
        (a.resource_type, &a.resource_name).cmp(&(b.resource_type, &b.resource_name))
    });
    let results = resources.enumerate().map(|(index, (resource, _))| {
        let described = if index < MAX_DESCRIBED_RESOURCES {
            describe(context, &resource)
        } else {
            let message = format!("Over {MAX_DESCRIBED_RESOURCES} resources.");
            Err(Refusal::new(ResponseError::PolicyViolation, message))
        };
        let mut result =
            DescribeConfigsResult::default().with_resource_type(resource.resource_type);
        let refusal = described
            .map(|settings| result.configs = entries(settings, &resource, request.include_synonyms))
            .err();
        (result.error_code, result.error_message) = wire::error(refusal);
        result.with_resource_name(resource.resource_name)
    });
    DescribeConfigsResponse::default().with_results(results.chain(loggers).collect())
}

fn describe<'a>(
    context: &'a ClusterContext<'_>,
    resource: &DescribeConfigsResource,
) -> Result<Vec<Description<'a>>, Refusal> {
    let (name, node_id) = (resource.resource_name.as_str(), context.settings.node_id);
    let invalid = |message: String| Err(Refusal::invalid(message));
    let ignored = |own| Settings::describe_ignored(own, context.image.broker_configs(None));
    match resource.resource_type {
        TOPIC_RESOURCE => match context.image.topic(name) {
            Some(topic) => Ok(context.settings.describe_topic(&topic.configs).collect()),
            None => Err(Refusal::new(wire::missing_topic_error(name), "There is no such topic.")),
        },
        // The empty name stands for the cluster's dynamic defaults.
        BROKER_RESOURCE if name.is_empty() => {
            static NONE: Configs = Configs::new();
            Ok(context.settings.describe_cluster_defaults().chain(ignored(&NONE)).collect())
        }
        BROKER_RESOURCE if name == node_id.to_string() => {
            let own = context.image.broker_configs(Some(node_id));
            Ok(context.settings.describe_broker().chain(ignored(own)).collect())
        }
        BROKER_RESOURCE => invalid(format!("This is broker {node_id}, and it describes no other.")),
        GROUP_RESOURCE | CLIENT_METRICS_RESOURCE if name.is_empty() => {
            invalid("This type of resource has no default; give a name.".to_owned())
        }
        GROUP_RESOURCE => {
            Ok(context.settings.describe_group(context.image.group_configs(name)).collect())
        }
        // No subscription can be made.
        CLIENT_METRICS_RESOURCE => Ok(Vec::new()),
        other => invalid(format!("There is no resource type {other}.")),
    }
}

fn entries(
    settings: Vec<Description<'_>>,
    resource: &DescribeConfigsResource,
    include_synonyms: bool,
) -> Vec<DescribeConfigsResourceResult> {
    let keys = resource.configuration_keys.as_deref().unwrap_or_default();
    let is_wanted = |name: &str| keys.is_empty() || keys.iter().any(|key| key == name);
    let entry = |setting: Description<'_>| {
        let synonyms = setting.synonyms.iter().filter(|_| include_synonyms).map(|synonym| {
            DescribeConfigsSynonym::default()
                .with_name(wire::text(synonym.name))
                .with_value(synonym.value.map(wire::text))
                .with_source(synonym.source as i8)
        });
        DescribeConfigsResourceResult::default()
            .with_name(wire::text(setting.name))
            .with_is_sensitive(setting.is_secret)
            .with_read_only(setting.is_read_only)
            .with_config_source(setting.source() as i8)
            .with_config_type(setting.type_code)
            .with_synonyms(synonyms.collect())
            .with_documentation(None)
            .with_value(setting.value.map(wire::text))
    };
    settings.into_iter().filter(|setting| is_wanted(setting.name)).map(entry).collect()
}
