//! AlterConfigs: replaces all of a resource's settings.

use kafka_protocol::messages::{
    AlterConfigsRequest, AlterConfigsResponse, alter_configs_response::AlterConfigsResourceResponse,
};
use ringmill_controller::metadata::acls::Operation;

use crate::{
    kafka::{
        api::declare_api,
        authorization::{Authorized, amend, remove_denied},
        common::configs,
        context::ClusterContext,
    },
    services::security::Access,
};

declare_api! {
    request: AlterConfigsRequest,
    versions: 0..=2,
    authorize: authorize,
    handle: handle,
}

fn authorize<'a>(
    request: &mut AlterConfigsRequest,
    access: &'a Access<'a>,
    _: i16,
) -> Authorized<'a, AlterConfigsResponse> {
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
    amend(|response: &mut AlterConfigsResponse| response.responses.extend(refused))
}

async fn handle(
    context: &ClusterContext<'_>,
    request: AlterConfigsRequest,
) -> AlterConfigsResponse {
    let wanted = request.resources.into_iter().map(|it| {
        let edits = it.configs.into_iter().map(|config| (config.name, configs::SET, config.value));
        ((it.resource_type, it.resource_name), edits.collect())
    });
    let results = configs::change(context, wanted.collect(), true, request.validate_only).await;
    let responses = results.map(|((kind, name), (code, message))| {
        let response = AlterConfigsResourceResponse::default();
        response
            .with_resource_type(kind)
            .with_resource_name(name)
            .with_error_code(code)
            .with_error_message(message)
    });
    AlterConfigsResponse::default().with_responses(responses.collect())
}
