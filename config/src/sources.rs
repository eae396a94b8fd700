//! Gathers what was written for a node, from the weakest source to the strongest.

use std::collections::{BTreeMap, BTreeSet};

use indexmap::IndexMap;
use ringmill_core::properties::read_properties;
use ringmill_net::{
    keys,
    properties::{Variables, variables},
    providers,
    sasl::jaas::JaasFile,
};

use crate::{
    environment::{self, Pairs},
    error::{Faults, SettingsError},
    table,
};

#[derive(Default)]
pub struct Sources<'a> {
    pub file: Option<&'a [u8]>,
    pub variables: Variables,
    /// Each is `key=value`.
    pub overrides: &'a [String],
    /// Whether keystores and truststores are opened, so that their faults are named with the rest.
    pub checks_stores: bool,
}

pub struct Written {
    pub pairs: Pairs,
    /// The keys whose values came from a provider, and so may be secrets.
    pub provided: BTreeSet<String>,
    pub jaas_file: Option<Result<JaasFile, String>>,
    pub notice: Option<String>,
}

impl<'a> Sources<'a> {
    pub fn of_process(file: Option<&'a [u8]>, overrides: &'a [String]) -> Sources<'a> {
        Sources { file, variables: variables(), overrides, checks_stores: true }
    }

    /// As in Java, the last value of a key wins. `None` if the file is unreadable.
    pub(crate) fn gather(&self, faults: &mut Faults) -> Option<Written> {
        let file = read_properties(self.file.unwrap_or_default()).map_err(|error| {
            SettingsError(format!("the settings file is not in Java's properties format: {error}"))
        });
        let mut overrides = BTreeMap::new();
        for pair in self.overrides {
            let unsplit = || SettingsError::of_key(pair, "write an override as key=value");
            let split = faults.note(pair.split_once('=').ok_or_else(unsplit));
            overrides.extend(split.map(|(key, value)| (key.trim().to_owned(), value.to_owned())));
        }
        let mut pairs = faults.note(file)?;
        let applied = environment::apply(&self.variables, &mut pairs, overrides, faults);
        if pairs.remove("").is_some() {
            faults.add(SettingsError("a setting has no key before its = or : sign".to_owned()));
        }
        let expansion = providers::expand(&mut pairs, &self.variables);
        let mut by_problem = IndexMap::<_, Vec<_>>::new();
        for (name, problem) in expansion.faults {
            let key = table::key_behind(&name).map(|key| key.name);
            key.into_iter()
                .flat_map(|key| [key, store_of(key)])
                .for_each(|key| faults.note_dropped(key));
            by_problem.entry(problem).or_default().push(name);
        }
        for (mut problem, names) in by_problem {
            problem.extend(
                (names.len() > 1).then(|| format!("; {} keys depend on that", names.len())),
            );
            faults.add_dropped(None, SettingsError::of_key(&names[0], problem));
        }
        Some(Written {
            pairs,
            provided: expansion.provided.into_iter().collect(),
            jaas_file: JaasFile::named_in(&self.variables).or(applied.jaas_file.map(Ok)),
            notice: applied.notice,
        })
    }
}

/// The key that a message asks for when this one is missing.
fn store_of(key: &'static str) -> &'static str {
    match key {
        keys::SSL_KEYSTORE_KEY | keys::SSL_KEYSTORE_CERTIFICATE_CHAIN => {
            keys::SSL_KEYSTORE_LOCATION
        }
        keys::SSL_TRUSTSTORE_CERTIFICATES => keys::SSL_TRUSTSTORE_LOCATION,
        other => other,
    }
}
