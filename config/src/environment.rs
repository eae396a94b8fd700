//! Settings from `KAFKA_*` variables, named as Apache Kafka's image names them.

use crate::{
    error::{Excerpt, nearest},
    table,
};

/// Under these, an unknown key is a mistake that the start must report.
const OWN_FAMILIES: [&str; 2] = ["ringmill.", "listener."];

/// The `key=value` overrides among `variables`, and a notice if any were ignored.
///
/// Scripts, clients and Kubernetes use the prefix too, so a name that is nothing like a setting
/// must not stop a start. A misspelt setting does.
pub fn from_environment(
    variables: impl IntoIterator<Item = (String, String)>,
) -> (Vec<String>, Option<String>) {
    let (mut overrides, mut others) = (Vec::new(), Vec::new());
    for (variable, value) in variables {
        let Some(name) = variable.strip_prefix("KAFKA_") else { continue };
        let key = name.to_lowercase().replace('_', ".").replace("...", "-").replace("..", "_");
        // Kubernetes sets this for a service named `kafka`.
        let is_service_link = key == "port" && value.starts_with("tcp://");
        match is_meant_as_setting(&key) && !is_service_link {
            true => overrides.push(format!("{key}={value}")),
            false => others.push(Excerpt(&variable).to_string()),
        }
    }
    others.sort();
    let notice = format!("ignoring variables that name no setting: {}", others.join(", "));
    (overrides, (!others.is_empty()).then_some(notice))
}

fn is_meant_as_setting(key: &str) -> bool {
    OWN_FAMILIES.iter().any(|family| key.starts_with(family))
        || table::classify(key, "").is_some()
        || nearest(key, table::broker_keys().map(|known| known.name)).is_some()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_become_keys_and_strangers_are_named_without_their_values() {
        let variables = [
            ("KAFKA_NUM_PARTITIONS", "3"),
            ("KAFKA_NUM_PARTITONS", "4"),
            ("KAFKA_NUM_IO_THREADS", "8"),
            ("KAFKA_LISTENER_NAME_SASL__SSL_SCRAM___SHA___256_SASL_JAAS_CONFIG", "a=b"),
            ("KAFKA_OPTS", "-Dpassword=secret"),
            ("KAFKA_HEAP_OPTS", "-Xmx1G"),
            ("KAFKA_HOME", "/opt/kafka"),
            ("KAFKA_PORT", "tcp://10.0.0.1:9092"),
            ("KAFKA_BOOTSTRAP_SERVERS", "localhost:9092"),
            ("CLUSTER_ID", "x"),
        ];
        let (overrides, notice) = from_environment(variables.map(|(a, b)| (a.into(), b.into())));
        let jaas = "listener.name.sasl_ssl.scram-sha-256.sasl.jaas.config=a=b";
        assert_eq!(overrides, ["num.partitions=3", "num.partitons=4", "num.io.threads=8", jaas]);
        let names = "KAFKA_BOOTSTRAP_SERVERS, KAFKA_HEAP_OPTS, KAFKA_HOME, KAFKA_OPTS, KAFKA_PORT";
        assert_eq!(notice.unwrap(), format!("ignoring variables that name no setting: {names}"));
    }
}
