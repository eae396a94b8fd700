//! AlterUserScramCredentials: sets and removes credentials. A salted password is enough to log
//! in with, so only the keys that are derived from it leave this file.

use std::collections::BTreeMap;

use kafka_protocol::{
    ResponseError,
    messages::{
        AlterUserScramCredentialsRequest, AlterUserScramCredentialsResponse,
        alter_user_scram_credentials_request::ScramCredentialUpsertion,
        alter_user_scram_credentials_response::AlterUserScramCredentialsResult,
    },
    protocol::StrBytes,
};
use ringmill_config::{MAX_NAME_BYTES, MAX_SALT_BYTES};
use ringmill_controller::{
    Refusal, UserChange,
    metadata::{acls::Operation, users::Credential},
};
use ringmill_net::sasl::scram::{self, Hash};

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
    request: AlterUserScramCredentialsRequest,
    versions: 0..=0,
    authorize: authorize,
    handle: handle,
}

const MAX_CHANGED_USERS: usize = 10_000;

/// The mechanisms to delete, and the credentials to set.
type Edits = (Vec<i8>, Vec<ScramCredentialUpsertion>);

fn authorize<'a>(
    request: &mut AlterUserScramCredentialsRequest,
    access: &'a Access<'a>,
    _: i16,
) -> Authorized<'a, AlterUserScramCredentialsResponse> {
    all_or_nothing(access.check(Operation::Alter, Resource::Cluster), |code| {
        let users = request
            .deletions
            .iter()
            .map(|it| &it.name)
            .chain(request.upsertions.iter().map(|it| &it.name));
        let result = AlterUserScramCredentialsResult::default().with_error_code(code);
        let results = std::collections::BTreeSet::from_iter(users)
            .into_iter()
            .map(|user| result.clone().with_user(user.clone()));
        AlterUserScramCredentialsResponse::default().with_results(results.collect())
    })
}

async fn handle(
    context: &ClusterContext<'_>,
    request: AlterUserScramCredentialsRequest,
) -> AlterUserScramCredentialsResponse {
    let mut edits = BTreeMap::<StrBytes, Edits>::new();
    request
        .deletions
        .into_iter()
        .for_each(|it| edits.entry(it.name).or_default().0.push(it.mechanism));
    request
        .upsertions
        .into_iter()
        .for_each(|it| edits.entry(it.name.clone()).or_default().1.push(it));
    let allowed = match edits.len() {
        ..=MAX_CHANGED_USERS => Ok(()),
        _ => Err(Refusal::new(
            ResponseError::PolicyViolation,
            format!("Over {MAX_CHANGED_USERS} users."),
        )),
    };
    let checked = edits
        .iter()
        .map(|(name, edits)| allowed.clone().and_then(|()| change(name, edits)))
        .collect();
    let outcomes =
        per_topic::submit(checked, |changes| context.controller.change_users(changes)).await;
    let results = edits.into_keys().zip(outcomes).map(|(name, outcome)| {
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

/// Kafka takes one change for a user in a request, and ConfigCommand may send one for each
/// mechanism.
fn change(name: &str, (removed, upsertions): &Edits) -> Result<UserChange, Refusal> {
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
