//! IncrementalAlterConfigs: changes some of a resource's settings.

use kafka_protocol::messages::{
    IncrementalAlterConfigsRequest, IncrementalAlterConfigsResponse,
    incremental_alter_configs_response::AlterConfigsResourceResponse,
};
use ringmill_controller::metadata::acls::Operation;

use crate::{
    kafka::{
        api::declare_api,
        authorization::{Authorized, amend, remove_denied},
        common::{configs, loggers},
        context::ClusterContext,
    },
    services::security::Access,
};

declare_api! {
    request: IncrementalAlterConfigsRequest,
    versions: 0..=1,
    authorize: authorize,
    handle: handle,
}

fn authorize<'a>(
    request: &mut IncrementalAlterConfigsRequest,
    access: &'a Access<'a>,
    _: i16,
) -> Authorized<'a, IncrementalAlterConfigsResponse> {
    let refused = remove_denied(
        &mut request.resources,
        |it| {
            access.check(
                Operation::AlterConfigs,
                configs::acl_resource(it.resource_type, &it.resource_name),
            )
        },
        |it, code| {
            let result = AlterConfigsResourceResponse::default()
                .with_error_code(code)
                .with_error_message(None);
            result.with_resource_type(it.resource_type).with_resource_name(it.resource_name)
        },
    );
    amend(|response: &mut IncrementalAlterConfigsResponse| response.responses.extend(refused))
}

async fn handle(
    context: &ClusterContext<'_>,
    mut request: IncrementalAlterConfigsRequest,
) -> IncrementalAlterConfigsResponse {
    let loggers = loggers::alter(context.settings.node_id, &mut request);
    let wanted = request.resources.into_iter().map(|it| {
        let edits = it
            .configs
            .into_iter()
            .map(|config| (config.name, config.config_operation, config.value));
        ((it.resource_type, it.resource_name), edits.collect())
    });
    let results = configs::change(context, wanted.collect(), false, request.validate_only).await;
    let responses = results.map(|((kind, name), (code, message))| {
        let response = AlterConfigsResourceResponse::default();
        response
            .with_resource_type(kind)
            .with_resource_name(name)
            .with_error_code(code)
            .with_error_message(message)
    });
    IncrementalAlterConfigsResponse::default().with_responses(responses.chain(loggers).collect())
}
