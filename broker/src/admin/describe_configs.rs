//! DescribeConfigs: the settings in effect for a topic or for this broker.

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
use ringmill_config::Description;
use ringmill_controller::Refusal;

use super::{
    Call,
    per_topic::distinct,
    wire::{self, BROKER, TOPIC},
};

/// Each topic's settings take some 8 KiB to hold, and ten bytes to ask for.
const MAX_DESCRIBED_RESOURCES: usize = 10_000;

pub async fn handle(call: &Call<'_>, request: DescribeConfigsRequest) -> DescribeConfigsResponse {
    let resources = distinct(request.resources, |a, b| {
        (a.resource_type, &a.resource_name).cmp(&(b.resource_type, &b.resource_name))
    });
    let results = resources.enumerate().map(|(index, (resource, _))| {
        let described = if index < MAX_DESCRIBED_RESOURCES {
            describe(call, &resource)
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
    DescribeConfigsResponse::default().with_results(results.collect())
}

fn describe<'a>(
    call: &'a Call<'_>,
    resource: &DescribeConfigsResource,
) -> Result<Vec<Description<'a>>, Refusal> {
    let (name, node_id) = (resource.resource_name.as_str(), call.settings.node_id);
    let invalid = |message: String| Err(Refusal::invalid(message));
    match resource.resource_type {
        TOPIC => match call.image.topic(name) {
            Some(topic) => Ok(call.settings.describe_topic(&topic.configs).collect()),
            None => Err(Refusal::new(wire::missing_topic_error(name), "There is no such topic.")),
        },
        // The empty name stands for the cluster's dynamic defaults.
        BROKER if name.is_empty() => Ok(call.settings.describe_cluster_defaults().collect()),
        BROKER if name == node_id.to_string() => Ok(call.settings.describe_broker().collect()),
        BROKER => invalid(format!("This is broker {node_id}, and it describes no other.")),
        _ => invalid("Only topics and brokers have settings.".to_owned()),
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
