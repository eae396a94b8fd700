//! DescribeUserScramCredentials: each user's mechanisms and iteration counts.

use kafka_protocol::{
    ResponseError,
    messages::{
        DescribeUserScramCredentialsRequest, DescribeUserScramCredentialsResponse,
        describe_user_scram_credentials_response::{
            CredentialInfo, DescribeUserScramCredentialsResult,
        },
    },
    protocol::StrBytes,
};
use ringmill_controller::metadata::acls::Operation;

use crate::{
    kafka::{
        api::declare_api,
        authorization::{Authorized, all_or_nothing},
        common::per_topic,
        context::ClusterContext,
    },
    services::security::{Access, Resource},
    wire,
};

declare_api! {
    request: DescribeUserScramCredentialsRequest,
    versions: 0..=0,
    authorize: authorize,
    handle: handle,
}

fn authorize<'a>(
    _: &mut DescribeUserScramCredentialsRequest,
    access: &'a Access<'a>,
    _: i16,
) -> Authorized<'a, DescribeUserScramCredentialsResponse> {
    all_or_nothing(access.check(Operation::Describe, Resource::Cluster), |code| {
        DescribeUserScramCredentialsResponse::default().with_error_code(code)
    })
}

async fn handle(
    context: &ClusterContext<'_>,
    request: DescribeUserScramCredentialsRequest,
) -> DescribeUserScramCredentialsResponse {
    let users = context.image.users();
    let describe = |(name, is_repeated): (StrBytes, bool)| {
        let result = DescribeUserScramCredentialsResult::default().with_error_message(None);
        let result = match users.credentials(&name) {
            _ if is_repeated => result.with_error_code(ResponseError::DuplicateResource.code()),
            [] => result
                .with_error_code(ResponseError::ResourceNotFound.code())
                .with_error_message(Some("There is no such user.".into())),
            credentials => {
                result.with_credential_infos(Vec::from_iter(credentials.iter().map(|it| {
                    CredentialInfo::default()
                        .with_mechanism(it.mechanism)
                        .with_iterations(it.iterations as i32)
                })))
            }
        };
        result.with_user(name)
    };
    let mut names = Vec::from_iter(request.users.into_iter().flatten().map(|user| user.name));
    if names.is_empty() {
        names.extend(users.iter().map(|(name, _)| wire::text(name)));
    }
    let results = per_topic::distinct(names, Ord::cmp).map(describe);
    DescribeUserScramCredentialsResponse::default()
        .with_error_message(None)
        .with_results(results.collect())
}
