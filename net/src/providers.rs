//! Kafka's `config.providers`: `${provider:path:key}` in a value stands for text that is kept elsewhere.

use std::{
    collections::BTreeMap,
    path::{Path, PathBuf},
};

use regex::Regex;
use ringmill_core::properties::read_properties;

use crate::properties::{Variables, items, read_text_now};

pub const KEY: &str = "config.providers";
const PACKAGE: &str = "org.apache.kafka.common.config.provider.";
const CLASSES: &str = "FileConfigProvider, DirectoryConfigProvider and EnvVarConfigProvider";

enum Provider {
    /// With the paths that it may read, or `None` for any.
    File(Option<Vec<PathBuf>>),
    Directory(Option<Vec<PathBuf>>),
    Environment(Option<Regex>),
}

#[derive(Default)]
pub struct Expansion {
    /// The keys whose values came from a provider, and so may be secrets.
    pub provided: Vec<String>,
    /// Each key that was taken out, with the reason.
    pub faults: Vec<(String, String)>,
}

/// Replaces the references in `properties`, and takes the providers' own keys out.
///
/// A provider that cannot be had is a fault only of the values that use it. A reference to an
/// unlisted one is plain text, as in Kafka.
pub fn expand(properties: &mut BTreeMap<String, String>, variables: &Variables) -> Expansion {
    let is_own = |key: &String, _: &mut _| key.starts_with("config.providers.");
    let own = BTreeMap::from_iter(properties.extract_if(.., is_own));
    let listed = properties.get(KEY).cloned().unwrap_or_default();
    let providers = BTreeMap::from_iter(items(&listed).map(|it| (it, Provider::read(it, &own))));
    let mut expansion = Expansion::default();
    properties.retain(|key, value| match substitute(value, &providers, variables) {
        Ok(expanded) => {
            expansion.provided.extend((expanded != *value).then(|| key.clone()));
            *value = expanded;
            true
        }
        Err(problem) => {
            expansion.faults.push((key.clone(), problem));
            false
        }
    });
    expansion
}

fn substitute(
    value: &str,
    providers: &BTreeMap<&str, Result<Provider, String>>,
    variables: &Variables,
) -> Result<String, String> {
    let mut parts = value.split("${");
    let mut expanded = parts.next().unwrap_or_default().to_owned();
    for part in parts {
        let reference = part.split_once('}').and_then(|(inside, rest)| {
            let (name, place) = inside.split_once(':')?;
            Some((providers.get(name)?, place.split_once(':').unwrap_or(("", place)), rest))
        });
        match reference {
            Some((provider, (path, key), rest)) => {
                expanded += &(provider.as_ref()?.get(Path::new(path), key, variables)? + rest)
            }
            None => expanded.extend(["${", part]),
        }
    }
    Ok(expanded)
}

impl Provider {
    fn read(name: &str, own: &BTreeMap<String, String>) -> Result<Provider, String> {
        let prefix = format!("{KEY}.{name}.");
        let mut own = BTreeMap::from_iter(
            own.iter().filter_map(|(key, value)| Some((key.strip_prefix(&prefix)?, value.trim()))),
        );
        let class = own.remove("class").ok_or_else(|| format!("{prefix}class is not set"))?;
        let mut paths = || {
            let list = own.remove("param.allowed.paths").filter(|it| !it.is_empty())?;
            Some(items(list).filter_map(|it| Path::new(it).canonicalize().ok()).collect())
        };
        let provider = match class.strip_prefix(PACKAGE) {
            Some("FileConfigProvider") => Provider::File(paths()),
            Some("DirectoryConfigProvider") => Provider::Directory(paths()),
            Some("EnvVarConfigProvider") => {
                let pattern = own.remove("param.allowlist.pattern");
                let pattern = pattern.map(|it| Regex::new(&format!("^(?:{it})$"))).transpose();
                Provider::Environment(
                    pattern.map_err(|_| format!("{prefix}param.allowlist.pattern is malformed"))?,
                )
            }
            _ => {
                return Err(format!("{prefix}class is {class:?}, and Ringmill has only {CLASSES}"));
            }
        };
        // A misspelt limit would allow everything.
        match own.first_key_value() {
            Some((unknown, _)) => Err(format!("its provider has no parameter {unknown:?}")),
            None => Ok(provider),
        }
    }

    fn get(&self, path: &Path, key: &str, variables: &Variables) -> Result<String, String> {
        match self {
            Provider::File(allowed) => {
                // The mark makes it UTF-8, which Kafka takes this file for, unlike its own.
                let text = format!("\u{feff}{}", read_text_now(&resolve(path, allowed)?)?);
                let mut pairs = read_properties(text.as_bytes())
                    .map_err(|error| format!("{path:?} is no properties file: {error}"))?;
                pairs.remove(key).ok_or_else(|| format!("{path:?} has no key {key:?}"))
            }
            Provider::Directory(_) if key.contains('/') => Err(format!("{key:?} is no file name")),
            Provider::Directory(allowed) => read_text_now(&resolve(path, allowed)?.join(key)),
            Provider::Environment(_) if path != "" => Err("a variable has no path".to_owned()),
            Provider::Environment(Some(allowed)) if !allowed.is_match(key) => {
                Err(format!("the variable {key:?} does not fit its provider's allowlist.pattern"))
            }
            Provider::Environment(_) => variables
                .get(key)
                .cloned()
                .ok_or_else(|| format!("the variable {key:?} is not set")),
        }
    }
}

fn resolve(path: &Path, allowed: &Option<Vec<PathBuf>>) -> Result<PathBuf, String> {
    let real = path.canonicalize().map_err(|error| format!("cannot read {path:?}: {error}"))?;
    match allowed.as_ref().is_none_or(|all| all.iter().any(|it| real.starts_with(it))) {
        true => Ok(real),
        false => Err(format!("{path:?} is outside its provider's allowed.paths")),
    }
}

#[cfg(test)]
#[allow(clippy::disallowed_methods, reason = "providers read the real disk")]
mod tests {
    use std::fs;

    use super::*;

    #[test]
    fn a_reference_is_replaced_only_from_where_its_provider_may_read() {
        let home = tempfile::tempdir().unwrap();
        let [open, closed] = ["open", "closed"].map(|name| home.path().join(name));
        for dir in [&open, &closed] {
            fs::create_dir(dir).unwrap();
            fs::write(dir.join("pairs"), "\u{feff}word = zoë\r\n").unwrap();
            fs::write(dir.join("rack"), "a").unwrap();
        }
        std::os::unix::fs::symlink(&closed, open.join("link")).unwrap();
        let (open, closed) = (open.display(), closed.display());
        let text = format!(
            "config.providers=f, d,e,own,loose\n\
             config.providers.f.class={PACKAGE}FileConfigProvider\n\
             config.providers.f.param.allowed.paths=/nowhere,{open}\n\
             config.providers.d.class={PACKAGE}DirectoryConfigProvider\n\
             config.providers.d.param.allowed.paths={open}\n\
             config.providers.e.class={PACKAGE}EnvVarConfigProvider\n\
             config.providers.e.param.allowlist.pattern=A|C\n\
             config.providers.own.class=my.Own\n\
             config.providers.loose.class={PACKAGE}FileConfigProvider\n\
             config.providers.loose.param.allowed.path={open}\n"
        );
        let variables = Variables::from(["A", "AB"].map(|it| (it.into(), "${e:A}".into())));
        let expanded = |value: String| {
            let mut properties = read_properties(text.as_bytes()).unwrap();
            properties.insert("key".into(), value);
            let faults = expand(&mut properties, &variables).faults;
            properties.remove("key").ok_or_else(|| faults[0].1.clone())
        };
        let all = format!("<${{f:{open}/pairs:word}}|${{d:{open}:rack}}|${{e:A}}|${{x:y}}|${{>");
        assert_eq!(expanded(all).unwrap(), "<zoë|a|${e:A}|${x:y}|${>");
        for (reference, problem) in [
            (format!("f:{closed}/pairs:word"), "allowed.paths"),
            (format!("f:{open}/../closed/pairs:word"), "allowed.paths"),
            (format!("d:{open}/link:rack"), "allowed.paths"),
            (format!("d:{open}:../closed/rack"), "no file name"),
            (format!("f:{open}/pairs:other"), "has no key"),
            (format!("loose:{closed}/pairs:word"), "no parameter"),
            ("e:AB".into(), "allowlist.pattern"),
            ("e:C".into(), "is not set"),
            ("own:a:b".into(), "my.Own"),
        ] {
            let found = expanded(format!("${{{reference}}}")).unwrap_err();
            assert!(found.contains(problem), "{reference}: {found}");
        }
    }
}
