use std::fs;

use ringmill_tests::Port;

use super::*;
use crate::security::{AUTHORIZER, Authority, assert_no_password_in, jaas};

const PASSPHRASE: &str = "a passphrase of some length";

/// It has a SASL_SSL listener at that port, and the user ada. Plaintext clients are super users.
fn secured(authority: &Authority, port: &Port) -> Setup {
    let setup = setup();
    let listeners = format!("PLAINTEXT://{},SASL_SSL://{}", setup.address(), port.address());
    (setup.set("listeners", listeners).set("sasl.enabled.mechanisms", "SCRAM-SHA-512"))
        .set("ssl.keystore.location", authority.keystore("broker", "/CN=broker"))
        .set("ringmill.initial.scram.users", "SCRAM-SHA-512=[name=ada,password=hunter2]")
        .set("authorizer.class.name", AUTHORIZER)
        .set("super.users", "User:ANONYMOUS")
}

/// Gives the path of a file of client properties, saved as on Windows.
fn as_ada(setup: &Setup, authority: &Authority, password: &str) -> String {
    let (path, login) = (setup.home().join(password), jaas("SCRAM", "ada", password));
    let lines = [
        "security.protocol = SASL_SSL ",
        "sasl.mechanism=SCRAM-SHA-512",
        "",
        &format!("sasl.jaas.config={login}"),
        &format!("ssl.truststore.location={}", authority.truststore()),
    ];
    fs::write(&path, lines.join("\r\n")).unwrap();
    path.display().to_string()
}

#[test]
fn a_link_needs_a_consumers_rights_and_stores_no_password() {
    let (authority, port) = (Authority::new(), Port::free());
    let (there, ours) = (secured(&authority, &port), setup());
    let Pair { source, here, source_broker: _source_broker, broker } = Pair::with(&there, &ours);
    ["t", "hidden"].iter().for_each(|it| _ = source.feed(&format!("produce --topic {it}"), "0"));
    source.commit("g", "t", 1);
    let allow = "acl add --allow-principal User:ada --operation";
    source.run(&format!("{allow} Read --operation DescribeConfigs --topic t"));
    source.run(&format!("{allow} Describe --group *"));
    let create = |password| {
        let file = as_ada(&ours, &authority, password);
        format!("link create --link l --source {} --source-config {file}", port.address())
    };
    here.fails(&create("hunter2"), 1, "set ringmill.link.secret");

    broker.stop();
    let ours_with = |passphrase| ours.clone().set("ringmill.link.secret", passphrase);
    let (_, broker) = Shell::with_broker(&ours_with(PASSPHRASE).log_filter("debug"));
    here.fails(&create("wrong"), 1, "cannot log in");
    assert_eq!(here.json(&create("hunter2"))["topics"], json!(["t"]));
    until_copied(&source, &here, "t");
    assert_eq!(here.json("link verify --link l")["groups"], 1);
    let described = here.run("link describe --link l --json");
    assert_no_password_in(&ours.data_dir(), &[broker.process.log(), vec![described]].concat());
    // Or whoever may alter a link could have its password sent to a server of their own.
    here.fails(&format!("link alter --link l --source {}", source.0), 2, "--source-config");

    // The link has the truststore's content.
    drop(authority);
    broker.stop();
    let (_, broker) = Shell::with_broker(&ours_with("not the same passphrase"));
    here.until_it_prints("link describe --link l", "ringmill.link.secret");
    broker.stop();
    let _broker = Shell::with_broker(&ours_with(PASSPHRASE));
    source.feed("produce --topic t", "1");
    until_copied(&source, &here, "t");
}

#[test]
fn acls_and_quotas_are_copied_on_request_and_ours_stay() {
    let (authority, ports) = (Authority::new(), [Port::free(), Port::free()]);
    let pair = Pair::with(&secured(&authority, &ports[0]), &secured(&authority, &ports[1]));
    let Pair { source, here, .. } = &pair;
    let acl =
        |verb, user| format!("acl {verb} --allow-principal User:{user} --operation Read --topic t");
    for (shell, user) in [(source, "bob"), (source, "both"), (here, "both")] {
        shell.run(&acl("add", user));
    }
    source.run("quota set --user bob producer_byte_rate=1234");
    source.run("quota set --user both producer_byte_rate=1");
    here.run("quota set --user both producer_byte_rate=5678");
    source.feed("user set --user bob", "secret");
    pair.create("--copy-acls --copy-quotas");
    here.until_it_prints("acl list", "User:bob");
    here.until_it_prints("quota list", "1234");
    wait_until("the notes", || {
        let notes = here.json("link describe --link l")["not_copied"].take();
        column(&notes, "name") == json!(["bob", "user \"both\""])
    });

    ["both", "bob"].iter().for_each(|user| _ = source.run(&acl("remove", user)));
    source.run("quota unset --user bob producer_byte_rate");
    wait_until("the removals", || {
        !(here.run("acl list") + &here.run("quota list")).contains("bob")
    });
    assert!(here.run("acl list").contains("User:both") && here.run("quota list").contains("5678"));
}

#[test]
fn only_an_administrator_sees_or_changes_links() {
    let (authority, port) = (Authority::new(), Port::free());
    let ours = secured(&authority, &port);
    let pair = Pair::with(&setup(), &ours);
    pair.create("");
    let (here, file) = (&pair.here, as_ada(&ours, &authority, "hunter2"));
    let ada = |words: &str| {
        format!("link {words} --bootstrap-server {} --command-config {file}", port.address())
    };
    let create = format!("create --link m --source {}", pair.source.0);
    let changes = [&*create, "pause --link l", "verify --link l", "promote --link l --force"];
    let allow = "acl add --allow-principal User:ada --cluster --operation";
    here.fails(&ada("list"), 1, "on the cluster");
    here.run(&format!("{allow} Describe --operation DescribeConfigs"));
    here.run(&ada("describe --link l"));
    changes.iter().for_each(|words| here.fails(&ada(words), 1, "Alter"));
    here.run(&format!("{allow} Alter"));
    changes.iter().for_each(|words| _ = here.run(&ada(words)));
}
