//! Who gets `/metrics` from the HTTP listener. Its probes are open to all.

use std::{collections::BTreeMap, net::IpAddr};

use ringmill_net::{properties::Secret, tls::ClientAuth};

use super::ListenerSecurity;
use crate::{error::SettingsError, listeners::Listener, table::broker::*, values::Values};

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct HttpSecurity {
    /// The listener whose TLS it shares.
    pub tls_listener: Option<String>,
    /// `user:password`.
    pub login: Option<Secret>,
    pub is_local_only: bool,
}

impl HttpSecurity {
    /// `listeners` are those for clients, or else the controller's.
    pub(super) fn read(
        values: &Values,
        listeners: &[Listener],
        secured: &BTreeMap<String, ListenerSecurity>,
    ) -> Result<HttpSecurity, SettingsError> {
        let client_auth = |name: &str| Some(secured.get(name)?.tls.as_ref()?.1);
        let tls_listener = values.get(RINGMILL_HTTP_SSL_LISTENER).map(str::to_ascii_uppercase);
        // By the protocol too, since a listener with a faulty keystore has its own message.
        let has_tls = |name: &str| {
            client_auth(name).is_some()
                || listeners.iter().any(|it| it.name == name && it.protocol.has_tls())
        };
        if !tls_listener.as_deref().is_none_or(has_tls) {
            let problem = "name one of this node's listeners that has TLS";
            return Err(values.error(&RINGMILL_HTTP_SSL_LISTENER, problem));
        }
        let (user_key, password_key) = (RINGMILL_HTTP_USERNAME, RINGMILL_HTTP_PASSWORD);
        let [user, password] =
            [user_key, password_key].map(|key| values.get(key).filter(|it| !it.is_empty()));
        let login = match (user, password) {
            (None, None) => None,
            (Some(user), _) if user.contains(':') => {
                return Err(values.error(&user_key, "HTTP allows no colon in it"));
            }
            (Some(user), Some(password)) => Some(Secret(format!("{user}:{password}"))),
            (Some(_), None) => {
                return Err(values.error(&user_key, format!("set {password_key} too")));
            }
            (None, Some(_)) => {
                return Err(SettingsError::of_key(
                    password_key.key.name,
                    format!("set {user_key} too"),
                ));
            }
        };

        let demands_certificate = |name: &str| client_auth(name) == Some(ClientAuth::Required);
        let demands_login = |it: &Listener| it.protocol.has_sasl() || demands_certificate(&it.name);
        let is_cluster_closed = listeners.iter().any(demands_login)
            && listeners.iter().all(|it| demands_login(it) || is_loopback(&it.bind.host));
        let has_login = login.is_some() || tls_listener.as_deref().is_some_and(demands_certificate);
        let is_local_only = match values.get(RINGMILL_HTTP_METRICS_ACCESS) {
            "auto" => is_cluster_closed && !has_login,
            access => access == "local",
        };
        Ok(HttpSecurity { tls_listener, login, is_local_only })
    }
}

fn is_loopback(host: &str) -> bool {
    host.eq_ignore_ascii_case("localhost") || host.parse().is_ok_and(|it: IpAddr| it.is_loopback())
}

#[cfg(test)]
mod tests {
    use crate::Settings;

    fn is_local_only(pairs: &str) -> Result<bool, String> {
        let pairs = Vec::from_iter(pairs.split(' ').map(str::to_owned));
        let (settings, _) = Settings::load(None, &pairs).map_err(|it| it.to_string())?;
        Ok(settings.security.http.is_local_only)
    }

    #[test]
    fn auto_keeps_other_hosts_from_a_secured_cluster_s_names() {
        let auto = "ringmill.http.metrics.access=auto";
        let sasl = "sasl.enabled.mechanisms=SCRAM-SHA-256 listeners=SASL_PLAINTEXT://:9092";
        let login = "ringmill.http.username=a ringmill.http.password=b";
        for (pairs, expected) in [
            (format!("{auto} listeners=PLAINTEXT://:9092"), false),
            (format!("{auto} {sasl}"), true),
            (format!("{auto} {sasl},PLAINTEXT://127.0.0.1:9093"), true),
            (format!("{auto} {sasl},PLAINTEXT://:9093"), false),
            (format!("{auto} {sasl} {login}"), false),
            (sasl.to_owned(), false),
            (format!("ringmill.http.metrics.access=LOCAL {login}"), true),
        ] {
            assert_eq!(is_local_only(&pairs), Ok(expected), "{pairs}");
        }
    }

    #[test]
    fn half_a_login_and_a_listener_without_tls_are_refused() {
        for (pairs, advice) in [
            ("ringmill.http.username=a", "ringmill.http.password"),
            ("ringmill.http.password=hunter2", "ringmill.http.username"),
            ("ringmill.http.username=a:b ringmill.http.password=hunter2", "colon"),
            ("ringmill.http.ssl.listener=plaintext", "has TLS"),
        ] {
            let refusal = is_local_only(pairs).unwrap_err();
            assert!(refusal.contains(advice) && !refusal.contains("hunter2"), "{refusal}");
        }
    }
}
