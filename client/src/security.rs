//! Kafka's security properties.

use ringmill_net::{
    ConnectorSettings,
    properties::{PropertyError, Protocol},
    sasl::{LoginSettings, Mechanism},
    tls::TlsSettings,
};

use crate::{
    Error,
    config::{Unread, invalid},
};

const PROTOCOL: &str = "security.protocol";
const MECHANISM: &str = "sasl.mechanism";

pub fn read(config: &mut Unread) -> Result<ConnectorSettings, Error> {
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
    let mut settings = ConnectorSettings::default();
    if protocol.has_tls() {
        settings.tls = Some(TlsSettings::read(&mut |name| config.text(name)).map_err(refused)?);
    }
    if protocol.has_sasl() {
        let mechanism = Mechanism::named(&config.text(MECHANISM).unwrap_or_default());
        let mechanism = mechanism.map_err(|reason| invalid(MECHANISM, reason))?;
        let login = LoginSettings::read(mechanism, &mut |name| config.text(name));
        settings.login = Some(login.map_err(refused)?);
    }
    Ok(settings)
}

pub fn refused(error: PropertyError) -> Error {
    invalid(error.key, error.problem)
}
