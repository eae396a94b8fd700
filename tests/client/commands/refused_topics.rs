//! Topics as MirrorMaker creates them: with the source's settings, or else on first use.

use kafka_protocol::messages::{MetadataRequest, metadata_request::MetadataRequestTopic};
use ringmill_tests::{Cluster, Setup, wait_until};
use serde_json::json;

use super::{Shell, column};

#[test]
fn settings_that_kafka_ignores_are_accepted_and_delete_nothing() {
    let setup = Setup::new().set("log.retention.check.interval.ms", 10);
    let (shell, _broker) = Shell::with_broker(&setup);
    let settings = [
        "retention.ms=-1",
        "retention.bytes=-2",
        "local.retention.ms=1",
        "local.retention.bytes=1",
        "remote.log.copy.disable=true",
        "remote.log.delete.on.disable=true",
        "remote.copy.lag.ms=-1",
        "remote.copy.lag.bytes=5",
        "errors.deadletterqueue.group.enable=true",
    ];
    shell.run(&format!("topic create --topic kept --config {}", settings.join(" --config ")));
    assert_eq!(shell.json("config get --topic kept").as_array().unwrap().len(), settings.len());
    shell.run("topic create --topic trimmed --config retention.ms=1");
    for topic in ["kept", "trimmed"] {
        shell.feed(&format!("produce --topic {topic} --json"), r#"{"timestamp":1,"value":"old"}"#);
    }
    let read = |topic| shell.output(&format!("consume --topic {topic} --from-beginning -e"), "");
    wait_until("retention to run", || read("trimmed").stdout.is_empty());
    assert_eq!(read("kept").stdout, b"old\n");
}

#[test]
fn no_broker_creates_on_first_use_what_one_has_refused() {
    let mut cluster = Cluster::start(&Cluster::COMBINED, &[]);
    let shell = Shell(cluster.servers());
    shell.fails("topic create --topic tiered --config remote.storage.enable=true", 1, "tiered");
    shell.fails("topic create --topic wide --replication-factor 4", 1, "4");
    let logged = |text| (1..=3).flat_map(|id| cluster.process(id).lines_with(text)).count();
    let lines =
        [r#"refused to create topic "tiered": "remote"#, r#"create topic "wide""#].map(logged);

    let use_names = |cluster: &Cluster, other: &str| {
        let named = |name: &str| {
            let name = kafka_protocol::protocol::StrBytes::from_string(name.to_owned());
            MetadataRequestTopic::default().with_name(Some(name.into()))
        };
        let topics = ["tiered", "wide", other].map(named).into();
        let request = MetadataRequest::default().with_topics(Some(topics));
        for id in 1..=3 {
            let mut client = cluster.connect(id);
            wait_until("the other topic", || client.call(12, &request).topics[2].error_code == 0);
        }
    };
    use_names(&cluster, "a");
    (1..=3).for_each(|id| cluster.kill(id));
    cluster.restart(&[1, 2, 3]);
    use_names(&cluster, "b");
    assert_eq!(column(&shell.json("topic list"), "topic"), json!(["a", "b"]));
    assert_eq!(lines, [1, 1]);

    // An explicit creation ends it.
    shell.run("topic create --topic wide");
    shell.run("topic delete --topic wide");
    shell.feed("produce --topic wide", "v\n");
}
