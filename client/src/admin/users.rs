//! The users of SCRAM.

use std::{collections::BTreeMap, fmt};

use kafka_protocol::messages::{
    AlterUserScramCredentialsRequest, DescribeUserScramCredentialsRequest,
    alter_user_scram_credentials_request::{ScramCredentialDeletion, ScramCredentialUpsertion},
    describe_user_scram_credentials_request::UserName,
    describe_user_scram_credentials_response::{
        CredentialInfo, DescribeUserScramCredentialsResult,
    },
};
use ringmill_net::sasl::{
    Mechanism,
    scram::{self, Hash},
};

use super::{Admin, check_for, only};
use crate::{Error, cluster::text};

/// A user has at most one credential for each.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
#[non_exhaustive]
pub enum ScramMechanism {
    /// `SCRAM-SHA-256`.
    Sha256,
    /// `SCRAM-SHA-512`.
    Sha512,
}

/// A user's mechanisms, each with how many times its password is hashed.
pub type ScramCredentials = BTreeMap<ScramMechanism, u32>;

impl ScramMechanism {
    /// All of them.
    pub const ALL: &[ScramMechanism] = &[ScramMechanism::Sha256, ScramMechanism::Sha512];

    fn hash(self) -> Hash {
        match self {
            ScramMechanism::Sha256 => Hash::Sha256,
            ScramMechanism::Sha512 => Hash::Sha512,
        }
    }
}

impl fmt::Display for ScramMechanism {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        Mechanism::Scram(self.hash()).fmt(f)
    }
}

pub async fn describe_users(
    admin: &Admin,
    names: &[&str],
) -> Result<BTreeMap<String, ScramCredentials>, Error> {
    let request = describe_request(names);
    let response = admin.retry(async || admin.cluster.call_any(&request).await).await?;
    Error::check(response.error_code, response.error_message.as_deref())?;
    let user = |result: &DescribeUserScramCredentialsResult| {
        check_for(result.user.as_str(), result.error_code, result.error_message.as_deref())?;
        Ok((result.user.to_string(), credentials(result)))
    };
    response.results.iter().map(user).collect()
}

pub async fn set_password(
    admin: &Admin,
    user: &str,
    mechanism: ScramMechanism,
    password: &str,
    iterations: u32,
) -> Result<(), Error> {
    if !scram::ITERATIONS.contains(&iterations) {
        return Err(Error::misuse("the number of iterations must be from 4096 to 16384"));
    }
    let (hash, salt) = (mechanism.hash(), scram::random_text(&admin.cluster.runtime));
    let upsertion = ScramCredentialUpsertion::default()
        .with_name(text(user))
        .with_mechanism(hash as i8)
        .with_iterations(iterations as i32)
        .with_salted_password(hash.salt_password(password, salt.as_bytes(), iterations).into())
        .with_salt(salt.into());
    let request = AlterUserScramCredentialsRequest::default().with_upsertions(vec![upsertion]);
    change_user(admin, user, &request, (mechanism, Some(iterations))).await
}

pub async fn delete_password(
    admin: &Admin,
    user: &str,
    mechanism: ScramMechanism,
) -> Result<(), Error> {
    let deletion = ScramCredentialDeletion::default().with_name(text(user));
    let deletions = vec![deletion.with_mechanism(mechanism.hash() as i8)];
    let request = AlterUserScramCredentialsRequest::default().with_deletions(deletions);
    change_user(admin, user, &request, (mechanism, None)).await
}

async fn change_user(
    admin: &Admin,
    user: &str,
    request: &AlterUserScramCredentialsRequest,
    (mechanism, iterations): (ScramMechanism, Option<u32>),
) -> Result<(), Error> {
    admin
        .change(request, |response| {
            let result = only(response.results)?;
            check_for(user, result.error_code, result.error_message.as_deref())
        })
        .await?;
    admin
        .await_propagation(None, &describe_request(&[user]), |response| {
            response.results.iter().all(|it| credentials(it).get(&mechanism).copied() == iterations)
        })
        .await;
    Ok(())
}

fn describe_request(names: &[&str]) -> DescribeUserScramCredentialsRequest {
    let users = Vec::from_iter(names.iter().map(|name| UserName::default().with_name(text(name))));
    DescribeUserScramCredentialsRequest::default()
        .with_users(Some(users).filter(|it| !it.is_empty()))
}

fn credentials(result: &DescribeUserScramCredentialsResult) -> ScramCredentials {
    let known = |info: &CredentialInfo| {
        let mechanism = ScramMechanism::ALL.iter().find(|it| it.hash() as i8 == info.mechanism)?;
        Some((*mechanism, info.iterations as u32))
    };
    result.credential_infos.iter().filter_map(known).collect()
}
