//! ListConfigResources: the topics, brokers and groups that DescribeConfigs can describe.

use kafka_protocol::{
    ResponseError,
    messages::{
        ListConfigResourcesRequest, ListConfigResourcesResponse,
        list_config_resources_response::ConfigResource,
    },
};
use ringmill_controller::metadata::acls::Operation;

use crate::{
    kafka::{
        api::declare_api,
        authorization::{Authorized, all_or_nothing},
        context::ClusterContext,
    },
    services::security::{Access, Resource},
    wire::{
        self, BROKER_LOGGER_RESOURCE, BROKER_RESOURCE, CLIENT_METRICS_RESOURCE, GROUP_RESOURCE,
        TOPIC_RESOURCE,
    },
};

declare_api! {
    request: ListConfigResourcesRequest,
    versions: 0..=1,
    authorize: authorize,
    handle: handle,
}

/// As in Kafka, this one right shows the name of every topic.
fn authorize<'a>(
    _: &mut ListConfigResourcesRequest,
    access: &'a Access<'a>,
    _: i16,
) -> Authorized<'a, ListConfigResourcesResponse> {
    all_or_nothing(access.check(Operation::DescribeConfigs, Resource::Cluster), |code| {
        ListConfigResourcesResponse::default().with_error_code(code)
    })
}

async fn handle(
    context: &ClusterContext<'_>,
    request: ListConfigResourcesRequest,
) -> ListConfigResourcesResponse {
    let mut response = ListConfigResourcesResponse::default();
    let supported: &[i8] = match context.version {
        // This version is also known as ListClientMetricsResources.
        0 => &[CLIENT_METRICS_RESOURCE],
        _ => &[
            TOPIC_RESOURCE,
            BROKER_RESOURCE,
            BROKER_LOGGER_RESOURCE,
            CLIENT_METRICS_RESOURCE,
            GROUP_RESOURCE,
        ],
    };
    let wanted = match request.resource_types.as_slice() {
        [] => supported,
        named => named,
    };
    if wanted.iter().any(|it| !supported.contains(it)) {
        return response.with_error_code(ResponseError::UnsupportedVersion.code());
    }
    let resource = |resource_type, name| {
        ConfigResource::default().with_resource_type(resource_type).with_resource_name(name)
    };
    for kind in
        [BROKER_RESOURCE, BROKER_LOGGER_RESOURCE].into_iter().filter(|it| wanted.contains(it))
    {
        // Each broker describes only itself, and a client is not told where a fenced one is.
        let ids = context.brokers().map(|(broker, _)| wire::text(broker.id.to_string()));
        response.config_resources.extend(ids.map(|id| resource(kind, id)));
    }
    if wanted.contains(&TOPIC_RESOURCE) {
        let names = context.image.topics().map(|topic| wire::text(&*topic.name));
        response.config_resources.extend(names.map(|name| resource(TOPIC_RESOURCE, name)));
    }
    if wanted.contains(&GROUP_RESOURCE) {
        let ids = context.image.groups_with_configs().map(wire::text);
        response.config_resources.extend(ids.map(|id| resource(GROUP_RESOURCE, id)));
    }
    response
}
