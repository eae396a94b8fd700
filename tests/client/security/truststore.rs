//! What an entry of a truststore vouches for, at both ends.

use std::fs;

use ringmill_tests::ringmill;

use super::{Authority, SecuredBroker};

const LEAF: &str = "basicConstraints=CA:FALSE";
const CA: &str = "basicConstraints=CA:TRUE";

/// A keystore for 127.0.0.1 with the subject `CN=name`. Without an issuer it is self-signed.
fn issue(home: &Authority, name: &str, issuer: Option<&str>, extensions: &[&str]) -> String {
    // Without the host's own configuration, which adds CA:TRUE.
    let mut flags = String::from("-config /dev/null -addext subjectAltName=IP:127.0.0.1");
    flags.extend(issuer.map(|it| format!(" -CA {it}.crt -CAkey {it}.key")));
    flags.extend(extensions.iter().map(|it| format!(" -addext {it}")));
    let files = home.request(name, &format!("/CN={name}"), &Vec::from_iter(flags.split(' ')));
    let path = home.0.path().join(format!("{name}.pem"));
    fs::write(&path, files.map(|it| fs::read(it).unwrap()).concat()).unwrap();
    path.display().to_string()
}

fn truststore(home: &Authority, names: &[&str]) -> String {
    let read = |name| fs::read_to_string(home.0.path().join(format!("{name}.crt"))).unwrap();
    let path = home.0.path().join(names.join("+"));
    fs::write(&path, String::from_iter(names.iter().map(read))).unwrap();
    path.display().to_string()
}

/// Runs a command with these stores. An error is what it has said.
fn connect(server: impl ToString, stores: &[(&str, &str)]) -> Result<(), String> {
    let mut command = ringmill(&[]);
    command.args(["topic", "list", "--bootstrap-server", &server.to_string()]);
    command.args(["--command-property", "security.protocol=SSL"]);
    for (store, path) in stores {
        command.args(["--command-property", &format!("ssl.{store}.location={path}")]);
    }
    let output = command.env_remove("RINGMILL_COMMAND_CONFIG").output().unwrap();
    output.status.success().then_some(()).ok_or_else(|| String::from_utf8(output.stderr).unwrap())
}

#[test]
fn a_trusted_client_certificate_that_is_no_authority_matches_only_itself() {
    let home = Authority::new();
    let let_in = [
        issue(&home, "self-signed", None, &[LEAF]),
        issue(&home, "unconstrained", None, &[]),
        issue(&home, "issued", Some("ca"), &[LEAF]),
    ];
    let for_servers = issue(&home, "server", Some("ca"), &[LEAF, "extendedKeyUsage=serverAuth"]);
    issue(&home, "signs-none", None, &[CA, "keyUsage=digitalSignature"]);
    issue(&home, "root", None, &[CA, "keyUsage=critical,keyCertSign,cRLSign"]);
    let pinned = ["self-signed", "unconstrained", "issued", "server", "signs-none"];

    for authorities in [&[][..], &["root"]] {
        let guarded = (SecuredBroker::new("SSL").set("ssl.client.auth", "required"))
            .set("ssl.keystore.location", home.keystore("broker", "/CN=broker"))
            .set("ssl.truststore.location", truststore(&home, &[&pinned, authorities].concat()));
        let _broker = guarded.setup.start();
        let is_let_in = |keystore: &str| {
            connect(
                guarded.address(),
                &[("truststore", &home.truststore()), ("keystore", keystore)],
            )
            .is_ok()
        };
        for issuer in pinned.iter().chain(&["ca"]) {
            assert!(!is_let_in(&issue(&home, "admin", Some(issuer), &[LEAF])), "by {issuer}");
        }
        let_in.iter().for_each(|keystore| assert!(is_let_in(keystore), "{keystore}"));
        assert!(!is_let_in(&for_servers));
        let by_root = issue(&home, "ada", Some("root"), &[LEAF]);
        assert_eq!(is_let_in(&by_root), !authorities.is_empty());
    }
}

#[test]
fn a_trusted_server_certificate_that_is_no_authority_matches_only_itself() {
    let home = Authority::new();
    let [pinned, other] = [("one", None), ("other", Some("one"))].map(|(name, issuer)| {
        SecuredBroker::new("SSL").set("ssl.keystore.location", issue(&home, name, issuer, &[LEAF]))
    });
    let _brokers = [pinned.setup.start(), other.setup.start()];
    let stores = [("truststore", &*truststore(&home, &["one"]))];
    connect(pinned.address(), &stores).unwrap();
    assert!(connect(other.address(), &stores).unwrap_err().contains("UnknownIssuer"));
    let by_name = connect(format!("localhost:{}", pinned.address().port()), &stores);
    assert!(by_name.unwrap_err().contains("not valid for name"));
}
