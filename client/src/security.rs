//! Kafka's security properties.

use std::collections::BTreeMap;

use ringmill_net::{
    ConnectorSettings,
    properties::{PropertyError, Protocol},
    sasl::{LoginSettings, Mechanism},
    tls::TlsSettings,
};

use crate::{
    Error,
    config::{UnreadProperties, invalid},
};

const PROTOCOL: &str = "security.protocol";
const MECHANISM: &str = "sasl.mechanism";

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
        let login = LoginSettings::read(mechanism, get);
        settings.login = Some(login.map_err(refused)?);
    }
    Ok(settings)
}

pub fn refused(error: PropertyError) -> Error {
    invalid(error.key, error.problem)
}
