//! `ringmill top` without a terminal.

use std::{
    io::{BufRead, BufReader},
    process::Stdio,
};

use kafka_protocol::messages::GroupId;
use ringmill_tests::{Cluster, batches::plain};
use serde_json::{Value, json};

use super::{Shell, column};

#[test]
fn it_shows_traffic_and_lag_and_outlives_a_broker() {
    let settings = [("offsets.topic.num.partitions", "1")];
    let mut cluster = Cluster::start(&Cluster::DEDICATED, &settings);
    let (shell, topic) = (Shell(cluster.servers()), cluster.create_topic(&[&[1, 2, 3]], &[]));
    cluster.connect(1).produce(&topic, 0, plain(["a", "b", "c"])).unwrap();
    let hostile = "g\u{1b}[2J\n\"} 9\r";
    let commit = topic.commit(&GroupId(hostile.into()), 1);
    cluster.at_coordinator((0, "any"), |it| it.commit(&commit));

    let text = shell.run("top --interval 0.1");
    assert!(text.contains("healthy") && text.contains(r#"g\u{1b}[2J\n"} 9\r"#), "{text}");
    assert!(!text.contains(['\u{1b}', '\r']));
    let report = shell.json("top --interval 0.1");
    assert_eq!(column(&report["brokers"], "state"), json!(["up", "up", "up"]));
    assert_eq!(report["shards"].as_array().unwrap().len(), 5);
    assert_eq!(
        [&report["groups"][0]["group"], &report["groups"][0]["lag"]],
        [&json!(hostile), &json!(2)]
    );

    let mut top = shell.command("top --interval 0.1 --iterations 600 --json");
    let mut top = top.stdout(Stdio::piped()).spawn().unwrap();
    let lines = BufReader::new(top.stdout.take().unwrap()).lines();
    let mut reports = lines.map(|line| serde_json::from_str::<Value>(&line.unwrap()).unwrap());
    assert!(reports.any(|report| {
        cluster.connect(1).produce(&topic, 0, plain(["d"])).unwrap();
        report["topics"][0]["topic"] == topic.name.as_str()
            && report["topics"][0]["bytes_in_per_second"].as_f64() > Some(0.0)
            && report["latency"][0]["of"] == "Produce"
    }));
    cluster.kill(3);
    let report = reports.find(|it| it["brokers_down"] == 1 && it["under_replicated"] != 0).unwrap();
    assert_eq!(column(&report["brokers"], "broker"), json!([3, 1, 2]));
    cluster.restart(&[3]);
    assert!(reports.any(|report| report["brokers_down"] == 0));
    // A closed pipe ends it quietly.
    drop(reports);
    assert!(top.wait().unwrap().success());
}
