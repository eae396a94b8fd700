//! Client properties from a file and from the command line.

use std::{collections::BTreeMap, fs, io::Write, path::Path};

use anyhow::Context;
use ringmill_client::Config;
use ringmill_core::{properties::read_properties, runtime::Runtime};
use ringmill_net::{
    Connector, ConnectorSettings,
    properties::Protocol,
    sasl::{LoginSettings, Mechanism},
    tls::TlsSettings,
};

/// Kafka's tools overwrite these, since they deal in bytes.
const OVERWRITTEN: [&str; 4] =
    ["key.serializer", "value.serializer", "key.deserializer", "value.deserializer"];

pub type Property = (String, String);

pub fn parse(text: &str) -> Result<Property, String> {
    match text.split_once('=') {
        Some((name, value)) if !name.is_empty() => Ok((name.to_owned(), value.to_owned())),
        _ => Err("it is not name=value".to_owned()),
    }
}

#[derive(Clone, Debug, Default)]
pub struct Properties(BTreeMap<String, String>);

impl Properties {
    /// `given` wins over `file`, which wins over `defaults`.
    pub fn gather(
        defaults: &[(&str, &str)],
        file: Option<&Path>,
        given: &[Property],
    ) -> anyhow::Result<Properties> {
        let defaults = defaults.iter().map(|&(name, value)| (name.to_owned(), value.to_owned()));
        let mut all: BTreeMap<_, _> = defaults.collect();
        if let Some(path) = file {
            let read = || anyhow::Ok(read_properties(&fs::read(path)?)?);
            all.extend(read().with_context(|| format!("cannot read {}", path.display()))?);
        }
        all.extend(given.iter().cloned());
        all.retain(|name, _| !OVERWRITTEN.contains(&name.as_str()));
        Ok(Properties(all))
    }

    /// A flag wins over any property.
    pub fn set_from_flag(&mut self, name: &str, flag: Option<impl ToString>) {
        self.0.extend(flag.map(|value| (name.to_owned(), value.to_string())));
    }

    pub fn remove(&mut self, name: &str) -> Option<String> {
        self.0.remove(name)
    }

    #[must_use]
    pub fn with(mut self, name: &str, value: impl ToString) -> Properties {
        self.0.insert(name.to_owned(), value.to_string());
        self
    }

    pub fn config(&self) -> Config {
        self.0.iter().fold(Config::new(), |config, (name, value)| config.set(name, value))
    }

    /// As a file for Kafka's tools.
    pub fn write(&self, out: impl Write) -> anyhow::Result<()> {
        Ok(java_properties::write(out, &self.0.clone().into_iter().collect())?)
    }

    /// Makes connections with the security of a client that has these properties.
    pub async fn connector(&self, runtime: &Runtime) -> anyhow::Result<Connector> {
        let get = &mut |name: &'static str| self.0.get(name).map(|value| value.trim().to_owned());
        let name = get("security.protocol").unwrap_or_default();
        let named = Protocol::NAMED.into_iter().find(|it| it.0.eq_ignore_ascii_case(&name));
        let protocol = named.map(|(_, protocol)| protocol).unwrap_or_default();
        let mut settings = ConnectorSettings::default();
        if protocol.has_tls() {
            settings.tls = Some(TlsSettings::read(get)?);
        }
        if protocol.has_sasl() {
            let mechanism = Mechanism::named(&get("sasl.mechanism").unwrap_or_default());
            settings.login =
                Some(LoginSettings::read(mechanism.map_err(anyhow::Error::msg)?, get)?);
        }
        Ok(Connector::load(runtime.disk(), settings).await?)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_value_may_be_empty_or_hold_an_equals_sign() {
        assert_eq!(parse("a=b=c"), Ok(("a".into(), "b=c".into())));
        assert_eq!(parse("a="), Ok(("a".into(), String::new())));
        assert!(parse("a").is_err() && parse("=b").is_err());
    }

    #[test]
    fn a_flag_beats_the_command_line_which_beats_the_file_which_beats_the_defaults() {
        let file = tempfile::NamedTempFile::new().unwrap();
        std::fs::write(&file, "# note\nb: file\nc=file\nd=file\nkey.serializer=x\n").unwrap();
        let defaults = ["a", "b", "c", "d"].map(|name| (name, "default"));
        let given = ["c=given", "d=given"].map(|text| parse(text).unwrap());
        let mut properties = Properties::gather(&defaults, Some(file.path()), &given).unwrap();
        properties.set_from_flag("c", None::<&str>);
        properties.set_from_flag("d", Some("flag"));
        assert!(properties.0.values().eq(["default", "file", "given", "flag"]));
    }
}
