//! DescribeUserScramCredentials and AlterUserScramCredentials. A salted password is enough to log
//! in with, so only the keys that are derived from it leave this file.

use std::collections::BTreeMap;

use kafka_protocol::{
    ResponseError,
    messages::{
        AlterUserScramCredentialsRequest, AlterUserScramCredentialsResponse,
        DescribeUserScramCredentialsRequest, DescribeUserScramCredentialsResponse,
        alter_user_scram_credentials_request::ScramCredentialUpsertion,
        alter_user_scram_credentials_response::AlterUserScramCredentialsResult,
        describe_user_scram_credentials_response::{
            CredentialInfo, DescribeUserScramCredentialsResult,
        },
    },
    protocol::StrBytes,
};
use ringmill_config::{MAX_NAME_BYTES, MAX_SALT_BYTES};
use ringmill_controller::{Refusal, UserChange, check_upgraded, metadata::users::Credential};
use ringmill_net::sasl::scram::{self, Hash};

use super::{Call, per_topic, wire};

const MAX_CHANGED_USERS: usize = 10_000;

/// The mechanisms to delete, and the credentials to set.
type Wishes = (Vec<i8>, Vec<ScramCredentialUpsertion>);

pub async fn describe(
    call: &Call<'_>,
    request: DescribeUserScramCredentialsRequest,
) -> DescribeUserScramCredentialsResponse {
    let users = call.image.users();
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

pub async fn alter(
    call: &Call<'_>,
    request: AlterUserScramCredentialsRequest,
) -> AlterUserScramCredentialsResponse {
    let mut wishes = BTreeMap::<StrBytes, Wishes>::new();
    request
        .deletions
        .into_iter()
        .for_each(|it| wishes.entry(it.name).or_default().0.push(it.mechanism));
    request
        .upsertions
        .into_iter()
        .for_each(|it| wishes.entry(it.name.clone()).or_default().1.push(it));
    let allowed = match wishes.len() {
        ..=MAX_CHANGED_USERS => check_upgraded(&call.image),
        _ => Err(Refusal::new(
            ResponseError::PolicyViolation,
            format!("Over {MAX_CHANGED_USERS} users."),
        )),
    };
    let checked = wishes
        .iter()
        .map(|(name, wishes)| allowed.clone().and_then(|()| change(name, wishes)))
        .collect();
    let outcomes =
        per_topic::submit(checked, |changes| call.controller.change_users(changes)).await;
    let results = wishes.into_keys().zip(outcomes).map(|(name, outcome)| {
        if outcome.is_ok() {
            tracing::info!("changed the credentials of user {:?}", name.as_str());
        }
        let (code, message) = wire::error(outcome.err());
        AlterUserScramCredentialsResult::default()
            .with_user(name)
            .with_error_code(code)
            .with_error_message(message)
    });
    AlterUserScramCredentialsResponse::default().with_results(results.collect())
}

/// Kafka takes one change for a user in a request, and ConfigCommand may send one for each mechanism.
fn change(name: &str, (removed, upsertions): &Wishes) -> Result<UserChange, Refusal> {
    let unacceptable =
        |message: String| Err(Refusal::new(ResponseError::UnacceptableCredential, message));
    if !(1..=MAX_NAME_BYTES).contains(&name.len()) {
        return unacceptable(format!("A user's name has 1 to {MAX_NAME_BYTES} bytes."));
    }
    let mut hashes = Vec::new();
    for code in upsertions.iter().map(|it| it.mechanism).chain(removed.iter().copied()) {
        let unknown =
            || Refusal::new(ResponseError::UnsupportedSaslMechanism, "There is no such mechanism.");
        let hash = Hash::from_code(code).ok_or_else(unknown)?;
        if hashes.contains(&hash) {
            return Err(Refusal::new(
                ResponseError::DuplicateResource,
                "One credential is changed twice.",
            ));
        }
        hashes.push(hash);
    }
    let mut added = Vec::new();
    for (asked, hash) in upsertions.iter().zip(hashes) {
        let iterations = asked.iterations as u32;
        if !scram::ITERATIONS.contains(&iterations) {
            let (least, most) = scram::ITERATIONS.into_inner();
            return unacceptable(format!("There must be {least} to {most} iterations."));
        }
        if !(1..=MAX_SALT_BYTES).contains(&asked.salt.len())
            || asked.salted_password.len() != hash.output_bytes()
        {
            return unacceptable("The salt or the salted password has a wrong length.".to_owned());
        }
        added.push(Credential::new(
            hash,
            hash.verifier(&asked.salted_password, &asked.salt, iterations),
        ));
    }
    Ok(UserChange { name: name.to_owned(), removed: removed.clone(), added })
}
