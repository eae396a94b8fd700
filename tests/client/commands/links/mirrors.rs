use kafka_protocol::ResponseError;
use ringmill_tests::{Port, Process, batches::plain, now_ms, wait_for};
use rustix::process::Signal;

use super::*;

#[test]
fn mirrors_follow_the_records_partitions_and_settings_of_the_topics_that_match() {
    let pair = Pair::start();
    let Pair { source, here, .. } = &pair;
    source.run("topic create --topic pay-in --partitions 2 --config max.message.bytes=5000");
    source.feed("produce --topic pay-in --header h=v --compression-codec zstd", numbers(0..50));
    source.feed("produce --topic other", "left out");
    assert_eq!(pair.create("--topics pay-.*")["topics"], json!(["pay-in"]));
    until_copied(source, here, "pay-in");

    source.run("topic alter --topic pay-in --partitions 3");
    source.feed("produce --topic pay-in --partition 2", "in the new partition");
    source.feed("produce --topic pay-out", "in the new topic");
    source.run("config set --topic pay-in segment.ms=70000");
    ["pay-in", "pay-out"].iter().for_each(|topic| until_copied(source, here, topic));
    here.until_it_prints("config get --topic pay-in", "70000");
    assert_eq!(here.run("config get --topic pay-in"), source.run("config get --topic pay-in"));
    let described = here.json("link describe --link l --watch");
    assert_eq!(column(&described["topics"], "topic"), json!(["pay-in", "pay-out"]));
    assert_eq!(column(&described["topics"], "lag_records"), json!([0, 0]));
    assert_eq!(here.json("link verify --link l")["partitions"], 4);

    here.run("link alter --link l --topics pay-.*|other");
    until_copied(source, here, "other");
    assert_eq!(column(&here.json("link list"), "mirrors"), json!([3]));
}

#[test]
fn a_mirror_refuses_changes_and_a_name_that_is_taken_is_left_alone() {
    let pair = Pair::start();
    let Pair { source, here, .. } = &pair;
    let topic = pair.source_broker.connect().create_topic(1);
    let name = topic.name.as_str();
    source.feed(&format!("produce --topic {name}"), "theirs");
    source.feed("produce --topic taken", "theirs");
    here.feed("produce --topic taken", "ours");
    let created = pair.create("");
    assert_eq!(column(&created["not_copied"], "name"), json!(["taken"]));
    until_copied(source, here, name);

    assert_failed(&here.output(&format!("produce --topic {name}"), "ours"), 1, "mirror");
    here.fails(&format!("config set --topic {name} retention.ms=1"), 1, "mirror");
    here.fails(&format!("topic alter --topic {name} --partitions 2"), 1, "mirror");
    let deleted = pair.broker.connect().delete_records(&pair.mirror(&topic), 1);
    assert_eq!(deleted, Err(ResponseError::PolicyViolation));
    let (verdict, code) = here.verdict("link verify --link l");
    assert_eq!((column(&verdict["differences"], "name"), code), (json!(["taken"]), 5));

    here.fails("link promote --link l", 1, "their names are taken here: taken");
    here.fails("link delete --link l", 1, name);
    here.run("link delete --link l --delete-topics");
    assert_eq!(column(&here.json("topic list"), "topic"), json!(["__consumer_offsets", "taken"]));
    assert_eq!(here.run("consume --topic taken --from-beginning -e"), "ours\n");
}

#[test]
fn a_mirror_is_tiered_by_settings_of_its_own() {
    let own = setup().set("remote.log.storage.system.enable", true);
    let url = format!("file://{}", own.home().join("bucket").display());
    let own = own.set("ringmill.remote.url", url).set("ringmill.remote.upload.interval.ms", 100);
    let pair = Pair::with(&setup(), &own);
    let Pair { source, here, .. } = &pair;
    source.feed("produce --topic t", "a");
    pair.create("");
    until_copied(source, here, "t");
    here.run("config set --topic t remote.storage.enable=true local.retention.bytes=0");
    source.run("config set --topic t retention.ms=123456789");
    wait_until("the sync", || here.run("topic describe --topic t").contains("123456789"));
    source.feed("produce --topic t", "b");
    wait_until("only the bucket to have them", || {
        let row = &here.json("topic describe --topic t")[0]["partitions"][0];
        row["remote_end"] == 2 && row["local_bytes"] == 0
    });
    assert_eq!(here.run("consume --topic t --from-beginning -e"), "a\nb\n");
    assert_eq!(here.json("link verify --link l")["partitions"], 1);
}

#[test]
fn a_mirror_keeps_what_its_source_has_and_no_more() {
    let source = setup().set("log.retention.check.interval.ms", 3_600_000);
    let pair = Pair::with(&source, &setup());
    let (mut there, mut here) = (pair.source_broker.connect(), pair.broker.connect());
    let expired = [("retention.ms", "1"), ("retention.bytes", "1")];
    let topic = there.create_topic_with(1, &expired);
    (0..9).for_each(|_| _ = there.produce(&topic, 0, plain(["a", "b"])).unwrap());
    there.delete_records(&topic, 5).unwrap();
    pair.create("");
    until_copied(&pair.source, &pair.here, &topic.name);

    // Retention has been over the mirror too by the time it has emptied this one twice.
    let own = here.create_topic_with(1, &expired);
    for end in 1..=2 {
        here.produce(&own, 0, plain(["v"])).unwrap();
        wait_until("retention", || here.start_offset(&own) == end);
    }
    let mirror = pair.mirror(&topic);
    assert_eq!((here.start_offset(&mirror), here.end_offset(&mirror, 0)), (5, 18));
    there.delete_records(&topic, 11).unwrap();
    wait_until("the new start", || here.start_offset(&mirror) == 11);
}

#[test]
fn a_topic_that_the_source_deletes_or_creates_again_stops_and_keeps_its_records() {
    let pair = Pair::start();
    let Pair { source, here, .. } = &pair;
    source.feed("produce --topic t", numbers(0..3));
    source.commit("g", "t", 2);
    pair.create("");
    here.until_it_prints("group export --group g", "t,0,2");
    until_copied(source, here, "t");
    source.run("topic delete --topic t");
    here.until_it_prints("link describe --link l", "the source has deleted it, or");
    source.feed("produce --topic t", numbers(10..20));
    here.until_it_prints("link describe --link l", "created it again");
    here.run("link resume --link l");
    wait_until("it to stop again", || here.mirror("t")["state"] == "stopped");
    assert_eq!(here.run("consume --topic t --from-beginning -e"), numbers(0..3));
    assert_eq!(here.run("group export --group g"), "t,0,2\n");
    here.fails("link describe --link l --watch", 5, "have stopped: t");
    here.fails("link promote --link l", 1, "mirror t has stopped");

    here.run("topic delete --topic t");
    until_copied(source, here, "t");
}

#[test]
fn verify_names_what_a_paused_link_has_missed_and_the_link_outlives_restarts() {
    let (there, ours) = (setup(), setup());
    let pair = Pair::with(&there, &ours);
    pair.source.feed("produce --topic t", numbers(0..5));
    pair.source.commit("g", "t", 2);
    pair.create("");
    let Pair { source, here, source_broker, broker } = pair;
    here.until_it_prints("group export --group g", "t,0,2");
    here.run("link pause --link l");
    broker.kill();
    let (_, broker) = Shell::with_broker(&ours);

    source.feed("produce --topic t", numbers(5..8));
    source.commit("g", "t", 4);
    source.run("config set --topic t segment.ms=70000");
    let (verdict, code) = here.verdict("link verify --link l --timeout 0.5");
    let kinds = column(&verdict["differences"], "kind");
    assert_eq!((kinds, code), (json!(["settings", "range", "group"]), 5), "{verdict}");
    let row = here.mirror("t");
    assert_eq!((&row["state"], &row["lag_records"]), (&json!("paused"), &json!(3)));

    source_broker.kill();
    here.run("link resume --link l");
    wait_until("a problem", || here.mirror("t")["state"] == "retrying");
    let _source_broker = Shell::with_broker(&there);
    until_copied(&source, &here, "t");
    assert_eq!(here.json("link verify --link l")["groups"], 1);
    broker.stop();
}

#[test]
fn a_groups_offset_stays_within_the_mirror_and_behind_no_commit_of_its_own() {
    let pair = Pair::start();
    let Pair { source, here, .. } = &pair;
    let mut there = pair.source_broker.connect();
    let topic = there.create_topic(1);
    let name = topic.name.as_str();
    source.feed(&format!("produce --topic {name}"), numbers(0..10));
    pair.create("");
    until_copied(source, here, name);
    here.commit("moved", name, 7);
    source.commit("moved", name, 3);
    source.commit("rewound", name, 9);
    here.until_it_prints("group export --group rewound", ",0,9");
    there.await_group(&topic);
    there.commit(&topic.commit(&topic.group(), 99)).unwrap();
    source.commit("rewound", name, 1);
    here.until_it_prints("group export --group rewound", ",0,1");
    here.until_it_prints(&format!("group export --group {name}"), ",0,10");
    there.commit(&topic.commit(&topic.group(), 10)).unwrap();
    here.run("link verify --link l");

    source.run("group delete --group moved --group rewound");
    wait_until("the deletion", || {
        here.output("group export --group rewound", "").stdout.is_empty()
    });
    assert_eq!(here.run("group export --group moved"), format!("{name},0,7\n"));
}

#[test]
fn a_group_gets_no_offsets_while_its_members_read_here() {
    let pair = Pair::start();
    let Pair { source, here, .. } = &pair;
    source.feed("produce --topic t", numbers(0..10));
    pair.create("");
    let consume = "consume --topic t --group live --command-property enable.auto.commit=false";
    let mut member = Process::spawn(&mut here.command(consume));
    here.until_it_prints("group describe --group live", "Stable");
    source.commit("live", "t", 4);
    for offset in 1..=2 {
        source.commit("idle", "t", offset);
        here.until_it_prints("group export --group idle", &format!("t,0,{offset}"));
    }
    assert_eq!(here.output("group export --group live", "").stdout, b"");
    member.stop_with(Signal::INT);
    here.until_it_prints("group export --group live", "t,0,4");
}

#[test]
fn a_throttle_holds_a_backlog_back_until_it_is_lifted() {
    let pair = Pair::start();
    let Pair { source, here, .. } = &pair;
    let line = json!({"timestamp": now_ms() - 3_600_000, "value": "v".repeat(500_000)});
    source.feed("produce --topic t --json", format!("{line}\n").repeat(8));
    pair.create("--throttle 1000");
    let row = wait_for("a lag", || {
        Some(here.mirror("t")).filter(|it| it["lag_records"].as_i64().is_some_and(|it| it < 8))
    });
    assert!(row["lag_records"].as_i64() > Some(0), "{row}");
    here.run("link alter --link l --throttle 0");
    until_copied(source, here, "t");
}

#[test]
fn a_link_that_cannot_work_is_refused_with_the_cause() {
    let pair = Pair::start();
    let (here, nobody) = (&pair.here, Port::free());
    let create = |flags: &str| format!("link create --link {flags}");
    let source = format!("--source {}", pair.source.0);
    here.fails(&create(&format!("l {source} --topics (")), 2, "no regular expression");
    here.fails(&create(&format!("a/b {source}")), 2, "name");
    here.fails(&create("l --source nowhere"), 2, "nowhere");
    here.fails(&create(&format!("l --source {}", here.0)), 2, "this very cluster");
    here.fails(&create(&format!("l --source {}", nobody.address())), 3, "refused");
    for command in ["describe", "pause", "resume", "verify", "promote", "list"] {
        here.fails(&format!("link {command} --link l"), 4, "no link");
    }
    pair.create("");
    here.fails(&create(&format!("l {source}")), 1, "already exists");
    here.fails("link promote --link l --topic t", 4, "t");
    let (other, _broker) = Shell::with_broker(&setup());
    here.fails(&format!("link alter --link l --source {}", other.0), 1, "cluster");
}
