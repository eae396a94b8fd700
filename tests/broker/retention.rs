//! Each setting of retention, on a real broker.

use ringmill_core::batch::{BatchBuilder, Codec};
use ringmill_tests::{Client, Setup, Topic, batches, now_ms, wait_until};

const MINUTE_MS: i64 = 60_000;

/// A segment of 600 kB for each age. The newest is young and stays.
pub fn fill(client: &mut Client, topic: &Topic) {
    for (number, age_in_minutes) in (0..).zip([300, 100, 20, 3, 0]) {
        let mut builder = BatchBuilder::default();
        let timestamp = now_ms() - age_in_minutes * MINUTE_MS;
        builder.push(timestamp, Some(&[number as u8]), Some(batches::noise(number, 600_000)), &[]);
        client.produce(topic, 0, builder.finish(Codec::None, None)).unwrap();
    }
}

type Settings = &'static [(&'static str, &'static str)];

#[test]
fn whole_segments_go_under_each_key_and_the_start_survives_a_restart() {
    const HOURS: (&str, &str) = ("log.retention.hours", "2");
    const MINUTES: (&str, &str) = ("log.retention.minutes", "30");
    const COMPACT: (&str, &str) = ("log.cleanup.policy", "compact");
    let cases: [(Settings, &[(Settings, i64)]); 5] = [
        (&[HOURS], &[(&[("retention.ms", "-1")], 0), (&[("retention.ms", "600000")], 3), (&[], 1)]),
        (&[HOURS, MINUTES], &[(&[("cleanup.policy", "compact")], 0), (&[], 2)]),
        (&[HOURS, MINUTES, ("log.retention.ms", "600000")], &[(&[], 3)]),
        (&[("log.retention.bytes", "1500000")], &[(&[("retention.bytes", "700000")], 3), (&[], 2)]),
        (&[HOURS, COMPACT], &[(&[], 0), (&[("cleanup.policy", "compact,delete")], 1)]),
    ];
    for (broker_settings, topics) in cases {
        let setup = Setup::new().set("log.segment.bytes", 1 << 20).set("ringmill.shards", 1);
        let checking = (broker_settings.iter())
            .fold(setup.clone(), |setup, (key, value)| setup.set(key, value))
            .set("log.retention.check.interval.ms", 20);
        let broker = checking.start();
        let mut client = broker.connect();
        // A topic that must keep all comes first, so checks have passed it when the next is done.
        let topics = Vec::from_iter(topics.iter().map(|&(settings, start)| {
            let topic = client.create_topic_with(1, settings);
            fill(&mut client, &topic);
            let first = format!("{start:020}.log");
            wait_until("the files to go", || setup.segments(&topic.name, 0)[0].ends_with(&first));
            (topic, start)
        }));
        broker.kill();
        let broker = setup.start();
        for (topic, start) in topics {
            let mut client = broker.connect();
            assert_eq!((client.start_offset(&topic), client.end_offset(&topic, 0)), (start, 5));
        }
    }
}
