#![allow(clippy::disallowed_methods, reason = "variables name files on the real disk")]

use std::fs;

use ringmill_net::{properties::Secret, sasl::LoginSettings};

use super::*;
use crate::{CredentialCheck, Settings, Sources};

const PLAIN: &str = "org.apache.kafka.common.security.plain.PlainLoginModule required";

/// One variable to a line.
fn load(file: &str, lines: &str) -> Result<(Settings, Vec<String>), Faults> {
    let pairs = lines.lines().filter_map(|line| line.trim().split_once('='));
    let variables = pairs.map(|(name, value)| (name.to_owned(), value.to_owned())).collect();
    Settings::load_from(&Sources { file: Some(file.as_bytes()), variables, ..Sources::default() })
}

fn bound(settings: &Settings) -> Vec<String> {
    settings.listeners.iter().map(|it| format!("{}://{}", it.name, it.bind)).collect()
}

fn plain_users<'a>(settings: &'a Settings, listener: &str) -> Vec<&'a str> {
    let check = &settings.security.listeners[listener].mechanisms[0].check;
    let CredentialCheck::Passwords(users) = check else { panic!("{check:?}") };
    users.keys().map(String::as_str).collect()
}

#[test]
fn names_become_keys_and_strangers_are_named_without_their_values() {
    let (settings, notices) = load(
        "node.id=5",
        "KAFKA_NUM_PARTITIONS=3
         KAFKA_CFG_NODE_ID=7
         KAFKA_OPTS=-Dpassword=secret
         KAFKA_HOME=/opt/kafka
         KAFKA_PORT=tcp://10.0.0.1:9092
         KAFKA_BOOTSTRAP_SERVERS=localhost:9092
         CLUSTER_ID=any text",
    )
    .unwrap();
    assert_eq!((settings.topics.default_partitions, settings.node_id.0), (3, 7));
    assert_eq!(settings.cluster.chosen_id.as_deref(), Some("any text"));
    let names = "KAFKA_BOOTSTRAP_SERVERS, KAFKA_HOME, KAFKA_OPTS, KAFKA_PORT";
    assert_eq!(notices, [format!("ignoring variables that name no setting: {names}")]);
    for prefix in ["KAFKA", "KAFKA_CFG"] {
        let faults = load("", &format!("{prefix}_NUM_PARTITONS=4")).unwrap_err();
        assert!(faults.to_string().contains("did you mean num.partitions?"));
    }
}

#[test]
fn listeners_follow_the_advertised_ones_unless_they_were_chosen() {
    let advertised = "KAFKA_ADVERTISED_LISTENERS=PLAINTEXT://kafka:29092";
    let two = format!(
        "{advertised},OUT://[::1]:9094\nKAFKA_LISTENER_SECURITY_PROTOCOL_MAP=OUT:PLAINTEXT"
    );
    for file in ["", "listeners=PLAINTEXT://:9092"] {
        assert_eq!(bound(&load(file, &two).unwrap().0), ["PLAINTEXT://:29092", "OUT://:9094"]);
    }
    let local = "PLAINTEXT://127.0.0.1:1";
    assert_eq!(bound(&load(&format!("listeners={local}"), advertised).unwrap().0), [local]);
    assert_eq!(
        bound(&load("", &format!("{advertised}\nKAFKA_LISTENERS={local}")).unwrap().0),
        [local]
    );
}

#[test]
fn one_underscore_will_do_where_only_one_name_fits() {
    let lines = format!(
        "KAFKA_LISTENERS=SASL_PLAINTEXT://:1
         KAFKA_SASL_ENABLED_MECHANISMS=PLAIN,SCRAM-SHA-256
         KAFKA_LISTENER_NAME_SASL_PLAINTEXT_PLAIN_SASL_JAAS_CONFIG={PLAIN} user_ada=one;
         KAFKA_LISTENER_NAME_SASL_PLAINTEXT_SCRAM_SHA_256_CONNECTIONS_MAX_REAUTH_MS=5"
    );
    let settings = load("", &lines).unwrap().0;
    assert_eq!(plain_users(&settings, "SASL_PLAINTEXT"), ["ada"]);
    assert!(settings.security.listeners["SASL_PLAINTEXT"].mechanisms[1].max_session.is_some());
    let twins = load("listener.security.protocol.map=SASL-PLAINTEXT:SSL", &lines).unwrap_err();
    assert!(twins.to_string().contains("there is no listener SASL.PLAINTEXT"), "{twins}");
}

#[test]
fn a_jaas_file_serves_each_listener_unless_the_settings_do() {
    let path = tempfile::NamedTempFile::new().unwrap().into_temp_path();
    let text =
        format!("KafkaServer {{ {PLAIN} user_all=a; }};\nin.KafkaServer {{ {PLAIN} user_in=b; }};");
    fs::write(&path, text).unwrap();
    let file = format!(
        "listeners=IN://:1,OUT://:2,OWN://:3\nsasl.enabled.mechanisms=PLAIN\n\
         listener.security.protocol.map=IN:SASL_PLAINTEXT,OUT:SASL_PLAINTEXT,OWN:SASL_PLAINTEXT\n\
         listener.name.own.plain.sasl.jaas.config={PLAIN} user_own=c;"
    );
    let variable =
        format!("KAFKA_OPTS=-Xss1m -Djava.security.auth.login.config={}", path.display());
    let (settings, notices) = load(&file, &variable).unwrap();
    assert_eq!(
        ["IN", "OUT", "OWN"].map(|it| plain_users(&settings, it)),
        [["in"], ["all"], ["own"]]
    );
    assert!(notices.is_empty(), "{notices:?}");
    drop(path);
    assert!(
        load(&file, &variable).unwrap_err().to_string().contains("KAFKA_OPTS names a JAAS file")
    );
    load("", &variable).unwrap();
}

#[test]
fn the_users_of_bitnami_keep_clients_off_the_controller_listener() {
    let lines = "KAFKA_CFG_LISTENERS=SASL_PLAINTEXT://:1,CONTROLLER://:2
         KAFKA_CFG_CONTROLLER_QUORUM_VOTERS=1@a:2
         KAFKA_CFG_LISTENER_SECURITY_PROTOCOL_MAP=CONTROLLER:SASL_PLAINTEXT
         KAFKA_CFG_SASL_MECHANISM_CONTROLLER_PROTOCOL=PLAIN
         KAFKA_CFG_SASL_MECHANISM_INTER_BROKER_PROTOCOL=PLAIN
         KAFKA_CLIENT_USERS=ada,bob
         KAFKA_CLIENT_PASSWORDS=one,two
         KAFKA_CONTROLLER_PASSWORD=three
         KAFKA_INTER_BROKER_USER=node
         KAFKA_INTER_BROKER_PASSWORD=fo\"ur";
    let settings = load("", lines).unwrap().0;
    assert_eq!(plain_users(&settings, "SASL_PLAINTEXT"), ["ada", "bob", "node"]);
    assert_eq!(plain_users(&settings, "CONTROLLER"), ["controller_user"]);
    assert_eq!(settings.security.listeners["CONTROLLER"].mechanisms.len(), 1);
    let login = LoginSettings::Plain { user: "node".into(), password: Secret("fo\"ur".into()) };
    assert_eq!(settings.security.to_brokers.login, Some(login));
    assert_eq!(settings.security.initial_users.len(), 6);
    load("", &format!("{lines}\nKAFKA_CFG_SASL_ENABLED=true")).unwrap();
    let unset = load("", &lines.replace("KAFKA_CONTROLLER_PASSWORD", "X")).unwrap_err().to_string();
    assert!(unset.lines().all(|line| line.contains("KAFKA_CONTROLLER_PASSWORD")), "{unset}");
    let uneven = load("", &lines.replace("one,two", "one")).unwrap_err().to_string();
    assert!(uneven.starts_with("KAFKA_CLIENT_PASSWORDS: give one for each"), "{uneven}");
}

#[test]
fn variables_name_stores_and_the_files_with_their_passwords() {
    let dir = tempfile::tempdir().unwrap();
    for name in ["word", "kafka.keystore.key", "kafka.keystore.pem"] {
        fs::write(dir.path().join(name), name).unwrap();
    }
    let word = dir.path().join("word").display().to_string();
    let variables =
        [("KAFKA_SSL_KEYSTORE_FILENAME", "a.jks"), ("KAFKA_SSL_KEY_CREDENTIALS", &word)];
    let variables = Variables::from(variables.map(|(name, value)| (name.into(), value.into())));
    let (mut pairs, faults) = (Pairs::new(), &mut Faults::default());
    apply(&variables, &mut pairs, Pairs::new(), faults);
    assert!(pairs.values().eq(["word", "/etc/kafka/secrets/a.jks"]), "{pairs:?}");

    pairs.clear();
    bitnami::add_stores(
        &|name| (name == "KAFKA_TLS_TYPE").then_some("pem"),
        dir.path(),
        &mut pairs,
        faults,
    );
    assert_eq!(
        [&pairs["ssl.keystore.key"], &pairs["ssl.client.auth"]],
        ["kafka.keystore.key", "required"]
    );
    assert!(
        faults.is_empty() && pairs["ssl.truststore.location"].ends_with("/kafka.truststore.pem")
    );
}

#[test]
fn certificates_are_demanded_wherever_bitnami_would_demand_them() {
    use ringmill_net::tls::ClientAuth::{None, Required};
    let file = "listeners=SSL://:1,MY_APPS://:2\nlistener.security.protocol.map=MY_APPS:SSL\n\
                ssl.keystore.location=a\nssl.truststore.location=b";
    for (lines, expected) in [
        ("KAFKA_TLS_CLIENT_AUTH=required", [Required; 2]),
        ("KAFKA_CFG_NODE_ID=1", [Required; 2]),
        ("KAFKA_TLS_CLIENT_AUTH=none\nKAFKA_TLS_MY_APPS_CLIENT_AUTH=required", [None, Required]),
    ] {
        let listeners = load(file, lines).unwrap().0.security.listeners;
        assert_eq!(
            ["SSL", "MY_APPS"].map(|it| listeners[it].tls.as_ref().unwrap().1),
            expected,
            "{lines}"
        );
    }
}
