//! Kafka's security properties.

use std::collections::BTreeMap;

use ringmill_net::{
    ConnectorSettings,
    keys::{SASL_JAAS_CONFIG, SASL_MECHANISM as MECHANISM, SECURITY_PROTOCOL as PROTOCOL},
    properties::{PropertyError, Protocol, variables},
    sasl::{LoginSettings, Mechanism, jaas::JaasFile},
    tls::TlsSettings,
};

use crate::{
    Error,
    config::{UnreadProperties, invalid},
};

pub fn read(config: &mut UnreadProperties) -> Result<ConnectorSettings, Error> {
    let protocol = config.choice(PROTOCOL, &Protocol::NAMED)?.unwrap_or_default();
    // Whoever sets one of these believes that the connection is protected.
    for (prefix, is_used) in [("ssl.", protocol.has_tls()), ("sasl.", protocol.has_sasl())] {
        if let Some(name) = config.first_starting_with(prefix).filter(|_| !is_used) {
            return Err(invalid(
                name,
                format!("{PROTOCOL} makes no use of it; change one of the two"),
            ));
        }
    }
    // Some are asked for twice.
    let mut known = BTreeMap::new();
    let get =
        &mut |name: &'static str| known.entry(name).or_insert_with(|| config.text(name)).clone();
    let mut settings = ConnectorSettings::default();
    if protocol.has_tls() {
        settings.tls = Some(TlsSettings::read(get).map_err(refused)?);
    }
    if protocol.has_sasl() {
        let mechanism = Mechanism::named(&get(MECHANISM).unwrap_or_default());
        let mechanism = mechanism.map_err(|reason| invalid(MECHANISM, reason))?;
        let file = JaasFile::named_in(&variables()).filter(|_| get(SASL_JAAS_CONFIG).is_none());
        let file = file.transpose().map_err(|reason| invalid(SASL_JAAS_CONFIG, reason))?;
        let in_file = file.as_ref().and_then(|it| it.module(&["KafkaClient"], mechanism));
        let login = LoginSettings::read(mechanism, &mut |name| {
            get(name).or(in_file.filter(|_| name == SASL_JAAS_CONFIG).map(str::to_owned))
        });
        settings.login = Some(login.map_err(refused)?);
    }
    Ok(settings)
}

pub fn refused(error: PropertyError) -> Error {
    invalid(error.key, error.problem)
}
