//! `link`, from one Ringmill broker to another. `interop/` has Apache Kafka as the source.

mod mirrors;
mod promotion;
mod security;

use ringmill_tests::{Topic, wait_until};
use serde_json::json;

use super::*;

/// Two clusters of one broker. `here` gets the link, which is named `l`.
struct Pair {
    source: Shell,
    here: Shell,
    source_broker: Broker,
    broker: Broker,
}

fn setup() -> Setup {
    (Setup::new().set("ringmill.link.sync.interval.ms", 100))
        .set("transaction.state.log.num.partitions", 1)
        .set("log.retention.check.interval.ms", 50)
}

impl Pair {
    fn start() -> Pair {
        Pair::with(&setup(), &setup())
    }

    fn with(source: &Setup, here: &Setup) -> Pair {
        let ((source, source_broker), (here, broker)) =
            (Shell::with_broker(source), Shell::with_broker(here));
        Pair { source, here, source_broker, broker }
    }

    fn create(&self, flags: &str) -> Value {
        self.here.json(format!("link create --link l --source {} {flags}", self.source.0).trim())
    }

    /// The same topic, with the id that it has here.
    fn mirror(&self, topic: &Topic) -> Topic {
        use kafka_protocol::messages::MetadataRequest;
        let all = self.broker.connect().call(12, &MetadataRequest::default().with_topics(None));
        let found = all.topics.into_iter().find(|it| it.name.as_ref() == Some(&topic.name));
        Topic { id: found.unwrap().topic_id, ..topic.clone() }
    }
}

impl Shell {
    /// A topic's row in `link describe`, or null.
    fn mirror(&self, topic: &str) -> Value {
        let topics = self.json("link describe --link l")["topics"].take();
        let row = topics.as_array().unwrap().iter().find(|it| it["topic"] == topic);
        row.cloned().unwrap_or_default()
    }

    /// Every record with its partition, offset, timestamp, key and headers. Empty without the topic.
    fn records(&self, topic: &str) -> Vec<String> {
        let output =
            self.output(&format!("consume --topic {topic} --from-beginning -e --json"), "");
        let text = String::from_utf8(output.stdout).unwrap();
        let mut lines = Vec::from_iter(text.lines().map(String::from));
        lines.sort();
        lines
    }

    fn commit(&self, group: &str, topic: &str, offset: i64) {
        self.run(&format!(
            "group reset-offsets --group {group} --topic {topic} --to-offset {offset} --execute"
        ));
    }

    fn until_it_prints(&self, words: &str, expected: &str) {
        wait_until(&format!("{expected:?} from {words}"), || {
            String::from_utf8_lossy(&self.output(words, "").stdout).contains(expected)
        });
    }
}

#[track_caller]
fn until_copied(source: &Shell, here: &Shell, topic: &str) {
    let expected = source.records(topic);
    assert!(!expected.is_empty());
    wait_until("the mirror", || here.records(topic) == expected);
}
