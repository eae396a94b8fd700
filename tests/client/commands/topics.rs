//! `topic` and `config`, and what all commands share.

use std::fs;

use ringmill_tests::Port;
use rustix::process::Signal;
use serde_json::json;

use super::*;

#[test]
fn a_topic_is_created_described_grown_and_deleted() {
    let (shell, _broker) = Shell::with_broker(&Setup::new());
    let create = "topic create --topic orders --partitions 2 --config retention.ms=60000";
    assert_eq!(shell.run(create), "Created topic orders.\n");
    shell.fails(create, 1, "already exists");
    assert_eq!(shell.json(&format!("{create} --if-not-exists"))["created"], false);
    shell.fails("topic create --topic wide --replication-factor 2", 1, "factor");
    shell.run("topic create --topic a --replica-assignment 1,1,1");
    shell.run("topic alter --topic orders --partitions 3 --replica-assignment 1,1,1");
    shell.fails("topic alter --topic orders --partitions 2", 1, "topic orders");

    let table = [
        "TOPIC   PARTITIONS  REPLICATION-FACTOR",
        "a       3           1",
        "orders  3           1",
    ];
    assert_eq!(Vec::from_iter(shell.run("topic list").lines()), table);
    let described = &shell.json("topic describe --topic orders")[0];
    assert_eq!(described["configs"], json!({"retention.ms": "60000"}));
    assert_eq!(column(&described["partitions"], "leader"), json!([1, 1, 1]));
    assert_eq!(column(&described["partitions"], "isr"), json!([[1], [1], [1]]));

    shell.fails("topic delete --topic a,ordres", 4, "there is no topic ordres");
    assert_eq!(shell.json("topic delete --topic a,ordres --if-exists"), json!({"deleted": ["a"]}));
    assert_eq!(column(&shell.json("topic list"), "topic"), json!(["orders"]));
}

#[test]
fn settings_are_set_shown_with_their_source_and_unset() {
    let (shell, _broker) = Shell::with_broker(&Setup::new());
    shell.run("topic create --topic t");
    let in_effect = || {
        let entry = &shell.json("config get --topic t max.message.bytes")[0];
        format!("{} {}", entry["value"].as_str().unwrap(), entry["source"].as_str().unwrap())
    };
    shell.run("config set --broker-defaults message.max.bytes=3000");
    assert_eq!(in_effect(), "3000 broker-defaults");
    shell.run("config set --broker 1 message.max.bytes=2000");
    assert_eq!(in_effect(), "2000 broker");
    shell.run("config set --topic t max.message.bytes=1000 cleanup.policy=compact,delete");
    assert_eq!(
        column(&shell.json("config get --topic t"), "value"),
        json!(["compact,delete", "1000"])
    );
    shell.fails("config set --topic t max.message.bytes=5000 retention.ms=soon", 1, "retention.ms");
    assert_eq!(in_effect(), "1000 topic");
    shell.run("config unset --topic t max.message.bytes");
    assert_eq!(in_effect(), "2000 broker");
    shell.fails("config get --topic t retension.ms", 4, "no setting retension.ms");
    shell.fails("config get --broker 7", 4, "no broker 7");
}

#[test]
fn a_missing_topic_or_a_broker_that_is_down_is_one_line() {
    let (shell, broker) = Shell::with_broker(&Setup::new().set("auto.create.topics.enable", false));
    let nobody = Port::free();
    for command in [
        "topic describe",
        "topic alter --partitions 2",
        "produce",
        "consume",
        "consume --group g",
        "config get",
        "config set retention.ms=1",
        "group reset-offsets --group g --to-earliest",
        "cluster elect-leaders",
    ] {
        let command = format!("{command} --topic nope");
        shell.fails(&command, 4, "there is no topic nope");
        // The flag wins over the environment.
        shell.fails(
            &format!("{command} --bootstrap-server {}", nobody.address()),
            3,
            "cannot reach",
        );
    }
    broker.process.signal(Signal::STOP);
    shell.fails("topic list --command-property request.timeout.ms=100", 3, "no answer");
}

#[test]
fn one_file_of_properties_serves_all_commands_and_a_misspelt_one_none() {
    let setup = Setup::new();
    let (shell, _broker) = Shell::with_broker(&setup);
    let path = setup.home().join("client.properties");
    let text = "# ours\r\n acks = 1 \r\nauto.offset.reset=earliest \r\nkey.serializer=x\r\nclient.dns.lookup=use_all_dns_ips\r\nretry.backoff.max.ms=1000\r\n";
    let commands = ["topic create --topic t", "produce --topic t", "consume --topic t -e"]
        .map(|command| format!("{command} --command-config {}", path.display()));
    fs::write(&path, text).unwrap();
    assert_eq!(commands.each_ref().map(|command| shell.feed(command, "a\n"))[2], b"a\n");
    fs::write(&path, format!("{text}lingre.ms=5\r\n")).unwrap();
    commands.iter().for_each(|command| shell.fails(command, 2, "lingre.ms"));
    fs::write(&path, "lingre.ms=5\nacks=2\nsecurity.protocol=TLS\nssl.truststore.location=a")
        .unwrap();
    let said = String::from_utf8(shell.output(&commands[1], "").stderr).unwrap();
    let named = ["lingre.ms", "acks", "security.protocol", "ssl.truststore.location"]
        .map(|it| said.contains(it));
    assert_eq!(named, [true, true, true, false], "{said}");
}

#[test]
fn completions_know_the_flags() {
    assert!(Shell(String::new()).run("completions bash").contains("--replication-factor"));
}
