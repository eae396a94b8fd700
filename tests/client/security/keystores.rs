//! Stores and certificates as `keytool` and `openssl` make them.

use std::{fs, path::Path, process::Command};

use ringmill_client::Admin;
use ringmill_tests::ringmill;

use super::{Authority, SecuredBroker, jaas, refusal, run};

/// Runs commands beside `ca.crt` and `ca.key`.
fn make(home: &Authority, script: &str) -> impl Fn(&str) -> String + use<> {
    let dir = home.0.path().to_owned();
    let output = Command::new("sh").args(["-ec", script]).current_dir(&dir).output().unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    move |name| dir.join(name).display().to_string()
}

/// Makes `NAME.pem`, with a certificate of version 1. OpenSSL 3.2 and later must be asked for that.
const VERSION_1: &str = r#"
    issue() {
        name=$1 subject=$2 days=$3; shift 3
        old=$(openssl req -help 2>&1 | grep -o -- -x509v1 || true)
        openssl req -new -nodes "$@" -subj "/CN=$subject" -keyout $name.key -out $name.csr
        if [ -n "$old" ]; then
            $at openssl req -x509v1 -config /dev/null -in $name.csr -CA ca.crt -CAkey ca.key -days $days -out $name.crt
        else
            $at openssl x509 -req -in $name.csr -CA ca.crt -CAkey ca.key -days $days -out $name.crt
        fi
        openssl x509 -in $name.crt -text | grep -q 'Version: 1'
        cat $name.key $name.crt > $name.pem
    }
    curve='-newkey ec -pkeyopt ec_paramgen_curve:P-256'
"#;

#[test]
fn every_kind_of_store_serves_at_both_ends_whatever_its_type_says() {
    let home = Authority::new();
    home.keystore("node", "/CN=node");
    let path = make(
        &home,
        "export='openssl pkcs12 -export -in node.crt -inkey node.key -certfile ca.crt -name node'
         $export -passout pass:störe-hunter2 -out new.p12
         $export -passout pass:store-hunter2 -legacy -out old.p12
         keytool='keytool -J-XX:TieredStopAtLevel=1 -noprompt'
         $keytool -importkeystore -srckeystore old.p12 -srcstorepass store-hunter2 -alias node \
             -destkeystore node.jks -deststoretype JKS -deststorepass store-hunter2 -destkeypass key-hunter2
         for type in JKS PKCS12; do
             $keytool -importcert -file ca.crt -keystore trust.$type -storetype $type -storepass trust-hunter2
         done
         for cipher in '-v2 aes256' '-v2 des3' '-v1 PBE-SHA1-3DES'; do
             openssl pkcs8 -topk8 $cipher -in node.key -passout pass:key-hunter2 | cat - node.crt > ${cipher#* }.pem
         done",
    );
    let guarded = (SecuredBroker::new("SSL").set("ssl.client.auth", "required"))
        .set("ssl.keystore.location", path("node.jks"))
        .set("ssl.keystore.password", "store-hunter2")
        .set("ssl.key.password", "key-hunter2")
        .set("ssl.truststore.location", path("trust.PKCS12"))
        .set("ssl.truststore.password", "trust-hunter2");
    let wrong = (guarded.setup.clone().set("ssl.key.password", "hunter2"))
        .set("ssl.truststore.password", "hunter2")
        .set("num.partitions", "x");
    let mut process = wrong.spawn();
    process.wait_until_ready().unwrap_err();
    let log = process.log();
    let causes =
        ["num.partitions", "ssl.key.password does not", "ssl.truststore.password is wrong"];
    assert_eq!(log.len(), causes.len(), "{log:?}");
    assert!(
        log.iter().zip(causes).all(|(it, cause)| it.contains(cause) && !it.contains("hunter2"))
    );

    let _broker = guarded.setup.start();
    let config = guarded.config().set("ssl.truststore.location", path("trust.JKS"));
    run(async {
        for (store, key, password) in [
            ("new.p12", "ssl.keystore.password", "störe-hunter2"),
            ("old.p12", "ssl.keystore.password", "store-hunter2"),
            ("node.jks", "ssl.key.password", "key-hunter2"),
            ("aes256.pem", "ssl.key.password", "key-hunter2"),
            ("des3.pem", "ssl.key.password", "key-hunter2"),
            ("PBE-SHA1-3DES.pem", "ssl.key.password", "key-hunter2"),
        ] {
            let config = config.clone().set("ssl.keystore.location", path(store));
            Admin::new(&config.clone().set(key, password)).await.expect(store);
            let error = Admin::new(&config.set(key, "wrong")).await.map(drop).unwrap_err();
            assert!(error.to_string().contains(key), "{store}: {error}");
        }
    });
}

#[test]
fn a_certificate_of_version_1_is_checked_as_java_checks_it() {
    let (home, stranger) = (Authority::new(), Authority::new());
    let script =
        "issue broker localhost 2 $curve; issue ada ada 2 -newkey rsa:2048; issue bob bob 2 $curve
                  at='faketime 2001-01-01' issue expired ada 2 $curve; at=
                  mv ca.crt trusted.crt; cp bob.key ca.key; cp bob.crt ca.crt
                  issue by-bob ada 2 $curve; cat bob.crt >> by-bob.pem
                  openssl req -x509 $curve -nodes -subj /CN=limited -keyout limited.key \
                      -addext 'nameConstraints=permitted;DNS:example' | cat - trusted.crt > limited.crt";
    let path = make(&home, &format!("{VERSION_1} {script}"));
    let forged = make(&stranger, &format!("{VERSION_1} issue ada ada 2 $curve"))("ada.pem");
    let guarded = (SecuredBroker::new("SSL").with_acls().set("ssl.client.auth", "required"))
        .set("ssl.keystore.location", path("broker.pem"))
        .set("ssl.truststore.location", path("trusted.crt"));
    let broker = guarded.setup.start();
    let by_address = guarded.config().set("ssl.truststore.location", path("trusted.crt"));
    let by_name = by_address
        .clone()
        .set("bootstrap.servers", format!("localhost:{}", guarded.address().port()));
    run(async {
        for version in ["TLSv1.2", "TLSv1.3"] {
            let showing = |keystore: String| {
                by_name
                    .clone()
                    .set("ssl.enabled.protocols", version)
                    .set("ssl.keystore.location", keystore)
            };
            for user in ["ada", "bob"] {
                Admin::new(&showing(path(&format!("{user}.pem")))).await.unwrap();
            }
            for bad in [forged.clone(), path("expired.pem"), path("by-bob.pem")] {
                assert!(refusal(&showing(bad)).await.contains("alert"));
            }
        }
        let limited = by_name.set("ssl.truststore.location", path("limited.crt"));
        assert!(refusal(&limited).await.contains("NotValidForName"));
        let as_ada = by_address.set("ssl.keystore.location", path("ada.pem"));
        assert!(refusal(&as_ada).await.contains("NotValidForName"));
        let admin = Admin::new(&as_ada.set("ssl.endpoint.identification.algorithm", "")).await;
        admin.unwrap().create_topic(ringmill_client::NewTopic::new("t")).await.unwrap_err();
    });
    broker.process.wait_for_line("User:CN=ada at 127.0.0.1 is denied");
}

#[test]
fn a_command_takes_its_secrets_from_wherever_other_clients_do() {
    let home = Authority::new();
    let guarded = (SecuredBroker::new("SASL_SSL").with_plain_users(["ada"]))
        .set("listener.name.safe.ssl.client.auth", "required")
        .set("ssl.keystore.location", home.keystore("node", "/CN=node"))
        .set("ssl.truststore.location", home.truststore());
    let _broker = guarded.setup.start();
    let dir: &Path = home.0.path();
    fs::write(
        dir.join("jaas"),
        format!("KafkaClient {{\r\n{}\r\n}};", jaas("PLAIN", "ada", "ada-hunter2")),
    )
    .unwrap();
    let of_librdkafka = "sasl.mechanisms=PLAIN\nsasl.username=ada\nsasl.password=${env:WORD}\n\
        config.providers=env\n\
        config.providers.env.class=org.apache.kafka.common.config.provider.EnvVarConfigProvider\n\
        ssl.ca.location=ca.crt\nssl.certificate.location=node.crt\nssl.key.location=node.key";
    let of_java =
        "sasl.mechanism=PLAIN\nssl.truststore.location=ca.crt\nssl.keystore.location=node.pem";
    for (text, variable) in [
        (of_librdkafka, ("WORD", "ada-hunter2")),
        (of_java, ("KAFKA_OPTS", "-Djava.security.auth.login.config=jaas")),
    ] {
        fs::write(dir.join("client"), format!("security.protocol=sasl_ssl\n{text}")).unwrap();
        let mut command = ringmill(&[]);
        command.args(["topic", "list", "--command-config", "client", "--bootstrap-server"]);
        command.arg(guarded.address().to_string()).current_dir(dir);
        assert_eq!(command.output().unwrap().status.code(), Some(2));
        let output = command.envs([variable]).output().unwrap();
        assert!(output.status.success() && output.stderr.is_empty(), "{output:?}");
    }
}
