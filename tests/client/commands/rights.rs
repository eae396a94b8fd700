//! No command takes what its user may not see for all there is.

use std::process::Output;

use ringmill_tests::{Broker, Port, Setup};
use serde_json::json;

use super::{Shell, column};
use crate::security::{AUTHORIZER, jaas};

const VERDICTS: [&str; 6] = [
    "cluster health",
    "cluster drain 1",
    "cluster rebalance",
    "cluster unregister --id 1",
    "cluster elect-leaders --all-topic-partitions",
    "topic describe --unavailable-partitions",
];

/// The shell's own user is a super user. The function makes a command ada's.
fn start(is_open: bool) -> (Shell, impl Fn(&str) -> String, Broker) {
    let (setup, port) = (Setup::new(), Port::free());
    let listeners = format!("PLAINTEXT://{},SASL_PLAINTEXT://{}", setup.address(), port.address());
    let path = setup.home().join("ada");
    let setup = (setup.set("listeners", listeners).set("sasl.enabled.mechanisms", "SCRAM-SHA-512"))
        .set("ringmill.initial.scram.users", "SCRAM-SHA-512=[name=ada,password=secret]")
        .set("authorizer.class.name", AUTHORIZER)
        .set("allow.everyone.if.no.acl.found", is_open)
        .set("super.users", "User:ANONYMOUS");
    let login = jaas("SCRAM", "ada", "secret");
    let lines = "security.protocol=SASL_PLAINTEXT\nsasl.mechanism=SCRAM-SHA-512";
    std::fs::write(&path, format!("{lines}\nsasl.jaas.config={login}")).unwrap();
    let (shell, broker) = Shell::with_broker(&setup);
    shell.run("topic create --topic pay-in");
    let as_ada = move |words: &str| {
        let (address, path) = (port.address(), path.display());
        format!("{words} --bootstrap-server {address} --command-config {path}")
    };
    (shell, as_ada, broker)
}

#[test]
fn a_verdict_or_a_plan_fails_and_names_the_missing_right() {
    let (shell, ada, _broker) = start(false);
    let all_fail = |right| VERDICTS.iter().for_each(|words| shell.fails(&ada(words), 1, right));
    let allow = "--allow-principal User:ada --operation";

    shell.run(&format!("acl add {allow} Alter --cluster"));
    all_fail("lacks Describe on all topics (*)");
    shell.run(&format!("acl add {allow} Describe --topic *"));
    shell.fails(&ada("cluster health"), 1, "the DescribeConfigs permission");
    shell.run(&format!("acl add {allow} DescribeConfigs --topic *"));
    assert_eq!(shell.json(&ada("cluster health"))["partitions"], 1);

    let denial =
        "--deny-principal User:ada --operation All --topic pay --resource-pattern-type prefixed";
    shell.run(&format!("acl add {denial}"));
    all_fail("lacks Describe on the topics that start with pay");
    shell.run(&format!("acl remove {allow} Alter --cluster"));
    all_fail("lacks Describe on the cluster");
}

#[test]
fn an_acl_of_another_user_hides_a_topic_that_was_open() {
    let (shell, ada, _broker) = start(true);
    assert_eq!(shell.json(&ada("cluster health"))["partitions"], 1);
    shell.run("acl add --allow-principal User:bob --operation Read --topic pay-in");
    shell.fails(&ada("cluster health"), 1, "lacks Describe on topic pay-in");
}

#[test]
fn a_list_says_that_it_may_not_be_whole() {
    let (shell, ada, _broker) = start(false);
    shell.run("group reset-offsets --group g --topic pay-in --to-earliest --execute");
    shell.run("acl add --allow-principal User:ada --operation Read --group g");
    for words in [
        "topic list",
        "topic describe",
        "group list",
        "group describe --all-groups",
        "group describe --group g",
        "group reset-offsets --group g --all-topics --to-latest",
        "cluster describe",
    ] {
        let said = |Output { stderr, .. }| String::from_utf8(stderr).unwrap();
        let [to_ada, to_root] = [&*ada(words), words].map(|it| said(shell.output(it, "")));
        assert!(
            to_ada.contains("lacks Describe on") && !to_root.contains("lacks"),
            "{words}: {to_ada}"
        );
    }
    let described = shell.json(&ada("cluster describe"));
    assert_eq!(column(&described["brokers"], "replicas"), json!([null]));
}
