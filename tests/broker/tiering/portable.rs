//! What must hold of Kafka with its `LocalTieredStorage` too. `.ci/full tiering` runs these there.

use kafka_protocol::ResponseError::{InvalidConfig, OffsetOutOfRange};
use ringmill_tests::{BrokerUnderTest, against_kafka};

use super::*;

#[test]
fn offsets_and_records_are_found_in_either_tier() {
    let (_broker, mut client) = BrokerUnderTest::start_with(tiered_setup);
    let (topic, plain) = (client.create_topic_with(1, &TIERED), client.create_topic(1));
    let bounds = |client: &mut Client, topic: &Topic| {
        [EARLIEST, LOCAL_START, LAST_TIERED, FIRST_PENDING]
            .map(|it| try_offset(client, topic, it).unwrap())
    };
    let now = now_ms();
    let times = [now - 900, now - 700, now - 100, now - 800, now - 300];
    fill(&mut client, &plain, &times[..1]);
    fill(&mut client, &topic, &times[..1]);
    assert_eq!(bounds(&mut client, &plain), [0, 0, -1, -1]);
    assert_eq!(bounds(&mut client, &topic), [0, 0, -1, 0]);

    fill(&mut client, &topic, &times[1..]);
    until_offset(&mut client, &topic, LOCAL_START, 4);
    assert_eq!(bounds(&mut client, &topic), [0, 4, 3, 4]);
    let last = client.list_offset(11, &topic.list_offsets([(0, LAST_TIERED)])).unwrap();
    assert_eq!((last.timestamp, last.leader_epoch), (-1, 0));
    for (time, offset) in [(0, 0), (now - 899, 1), (now - 699, 2), (now - 100, 2), (now, -1)] {
        assert_eq!(try_offset(&mut client, &topic, time), Ok(offset), "{}", now - time);
    }
    // Kafka looks only at its local segments.
    let largest = if against_kafka() { 4 } else { 2 };
    assert_eq!(try_offset(&mut client, &topic, MAX_TIMESTAMP), Ok(largest));
    for (offset, time) in (0..).zip(times) {
        let first = read(&mut client, &topic, 0, offset).remove(0);
        assert_eq!((first.offset, first.timestamp), (offset, time));
        assert!(first.value.as_deref() == Some(batches::noise(time as u64, 600_000)));
    }

    assert_eq!(client.delete_records(&topic, 2), Ok(2));
    assert_eq!(bounds(&mut client, &topic), [2, 4, 3, 4]);
    assert_eq!(client.fetch(&topic, 0, 1), Err(OffsetOutOfRange));
    assert_eq!(try_offset(&mut client, &topic, 0), Ok(2));
}

#[test]
fn settings_that_contradict_each_other_are_refused() {
    let (_broker, mut client) = BrokerUnderTest::start_with(tiered_setup);
    let on = ("remote.storage.enable", "true");
    let stopped = ("remote.log.copy.disable", "true");
    let cases: [(&[(&str, &str)], bool); 9] = [
        (&[on, ("retention.ms", "1000"), ("local.retention.ms", "1000")], true),
        (&[on, ("retention.ms", "1000"), ("local.retention.ms", "1001")], false),
        (&[on, ("retention.ms", "1000"), ("local.retention.ms", "-1")], false),
        (&[on, ("retention.ms", "-1"), ("local.retention.ms", "-1")], true),
        (&[on, ("retention.bytes", "10"), ("local.retention.bytes", "11")], false),
        (&[("retention.bytes", "10"), ("local.retention.bytes", "11")], true),
        (&[on, stopped], true),
        (&[on, stopped, ("local.retention.ms", "1000")], false),
        // Kafka cannot tier a compacted topic.
        (&[on, ("cleanup.policy", "compact")], !against_kafka()),
    ];
    for (settings, is_valid) in cases {
        let created = client.call(7, &Topic::unknown().create(1, settings)).topics.remove(0);
        let expected = if is_valid { Ok(()) } else { Err(InvalidConfig) };
        assert_eq!(outcome(created.error_code, ()), expected, "{settings:?}");
    }
    let topic = client.create_topic_with(1, &[on]);
    for refused in [("remote.storage.enable", "false"), ("cleanup.policy", "compact")] {
        assert_eq!(alter(&mut client, &topic, &[refused]), Err(InvalidConfig), "{refused:?}");
    }
}

#[test]
fn turning_tiering_off_gives_up_what_only_the_bucket_has() {
    let (_broker, mut client) = BrokerUnderTest::start_with(tiered_setup);
    let topic = client.create_topic_with(1, &TIERED);
    fill(&mut client, &topic, &[now_ms(); 3]);
    until_offset(&mut client, &topic, LOCAL_START, 2);
    let off = [("remote.storage.enable", "false"), ("remote.log.delete.on.disable", "true")];
    assert_eq!(alter(&mut client, &topic, &off), Ok(()));
    until_offset(&mut client, &topic, EARLIEST, 2);
    until_offset(&mut client, &topic, LAST_TIERED, -1);
    assert_eq!(read(&mut client, &topic, 0, 2)[0].offset, 2);
}
