//! A new cluster's first SCRAM users, in the syntax of `kafka-storage.sh format --add-scram`.

use std::collections::BTreeMap;

use base64::{Engine, prelude::BASE64_STANDARD as BASE64};
use ringmill_controller::{UserChange, metadata::users::Credential};
use ringmill_core::runtime::Runtime;
use ringmill_net::{
    properties::Secret,
    sasl::{
        Mechanism,
        scram::{self, Hash},
    },
};

use crate::{error::SettingsError, table::broker::RINGMILL_INITIAL_SCRAM_USERS, values::Values};

/// Of a SCRAM user.
pub const MAX_NAME_BYTES: usize = 256;
pub const MAX_SALT_BYTES: usize = 128;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct InitialUser {
    name: String,
    hash: Hash,
    iterations: u32,
    salt: Option<Vec<u8>>,
    password: Password,
}

#[derive(Clone, Debug, PartialEq, Eq)]
enum Password {
    Clear(Secret),
    Salted(Vec<u8>),
}

pub(super) fn read(values: &Values) -> Result<Vec<InitialUser>, SettingsError> {
    let entries = values.get(RINGMILL_INITIAL_SCRAM_USERS).unwrap_or_default().split_inclusive(']');
    let entries =
        entries.map(|entry| entry.trim_start_matches([',', ';', ' '])).filter(|it| !it.is_empty());
    entries.map(InitialUser::parse).collect::<Option<_>>().ok_or_else(|| {
        let form = "write SCRAM-SHA-256=[name=NAME,password=PASSWORD] for each user, or the same \
                    with SCRAM-SHA-512; iterations=4096 to 16384 may be added, and salt= with \
                    saltedpassword=, in Base64, may replace the password";
        SettingsError::of_key(RINGMILL_INITIAL_SCRAM_USERS.name, form)
    })
}

impl InitialUser {
    fn parse(entry: &str) -> Option<InitialUser> {
        let (mechanism, fields) = entry.strip_suffix(']')?.split_once("=[")?;
        let Ok(Mechanism::Scram(hash)) = Mechanism::named(mechanism.trim()) else { return None };
        let fields = fields
            .split(',')
            .map(|field| field.split_once('=').map(|(key, value)| (key.trim(), unquoted(value))));
        let mut fields = fields.collect::<Option<BTreeMap<_, _>>>()?;
        let name =
            fields.remove("name").filter(|it| (1..=MAX_NAME_BYTES).contains(&it.len()))?.to_owned();
        let iterations =
            fields.remove("iterations").map_or(Ok(*scram::ITERATIONS.start()), str::parse).ok()?;
        let salt = fields.remove("salt").map(|it| BASE64.decode(it)).transpose().ok()?;
        let password = match (fields.remove("password"), fields.remove("saltedpassword")) {
            (Some(clear), None) if !clear.is_empty() => Password::Clear(Secret(clear.to_owned())),
            (None, Some(salted)) if salt.is_some() => Password::Salted(
                BASE64.decode(salted).ok().filter(|it| it.len() == hash.output_bytes())?,
            ),
            _ => return None,
        };
        let is_valid = fields.is_empty()
            && scram::ITERATIONS.contains(&iterations)
            && salt.as_ref().is_none_or(|it| (1..=MAX_SALT_BYTES).contains(&it.len()));
        is_valid.then_some(InitialUser { name, hash, iterations, salt, password })
    }

    pub fn to_change(&self, runtime: &Runtime) -> UserChange {
        let InitialUser { name, hash, iterations, salt, password } = self.clone();
        let salt = salt.unwrap_or_else(|| scram::random_text(runtime).into_bytes());
        let salted = match password {
            Password::Clear(clear) => hash.salt_password(&clear.0, &salt, iterations),
            Password::Salted(salted) => salted,
        };
        let added = vec![Credential::new(hash, hash.verifier(&salted, &salt, iterations))];
        UserChange { name, removed: Vec::new(), added }
    }
}

fn unquoted(value: &str) -> &str {
    let value = value.trim();
    value.strip_prefix('"').and_then(|inner| inner.strip_suffix('"')).unwrap_or(value)
}
