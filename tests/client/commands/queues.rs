//! `group` with share and Streams groups, and `consume --share`.

use std::{fs, net::SocketAddr, process::Stdio};

use ringmill_tests::{BrokerUnderTest, Process, Topic, against_kafka, wait_for, wait_until};
use rustix::process::Signal;
use serde_json::json;

use super::*;
use crate::portable::streams_groups::StreamsThread;

/// Gives `test` the name of a topic with ten records. `RINGMILL_KAFKA_PORT` applies.
fn with_ten_records(test: impl FnOnce(&Shell, &str, SocketAddr)) {
    let setup = Setup::new()
        .set("group.share.min.heartbeat.interval.ms", 20)
        .set("group.share.heartbeat.interval.ms", 20)
        .set("group.share.assignment.interval.ms", 0);
    let own = (!against_kafka()).then(|| Shell::with_broker(&setup).1);
    let address = own.as_ref().map_or_else(|| BrokerUnderTest::start().0.address, |it| it.address);
    let (shell, name) = (Shell(address.to_string()), Topic::unknown().name.to_string());
    shell.feed(&format!("produce --topic {name}"), numbers(0..10));
    test(&shell, &name, address);
}

fn listed(shell: &Shell, protocol: &str, id: &str) -> Option<Value> {
    let rows = shell.json(&format!("group list --protocol {protocol}"));
    rows.as_array().unwrap().iter().find(|row| row["group"] == id).cloned()
}

#[test]
fn a_share_group_acknowledges_what_it_printed_and_shows_what_is_left() {
    with_ten_records(|shell, name, _| {
        let reset = format!("group reset-offsets --group {name} --topic {name}");
        shell.run(&format!("{reset} --share --to-offset 2 --execute"));
        let consume = format!("consume --share --topic {name} --group {name} --format %s/%c,");
        assert_eq!(shell.run(&format!("{consume} --max-messages 2")), "2/1,3/1,");
        assert_eq!(shell.run(&format!("{consume} --max-messages 1 --release")), "4/1,");
        assert_eq!(shell.run(&format!("{consume} --max-messages 2 --reject")), "4/2,5/1,");

        let describe = || shell.json(&format!("group describe --group {name}"))[0].clone();
        let group = describe();
        assert_eq!((&group["protocol"], &group["state"]), (&json!("share"), &json!("Empty")));
        // Kafka shows the start offset that it had before the last acknowledgement.
        let start = if against_kafka() { 4 } else { 6 };
        assert_eq!([&group["partitions"][0]["start_offset"], &group["lag"]], [start, 4]);
        assert_eq!(listed(shell, "share", name).unwrap()["lag"], 4);
        assert_eq!(listed(shell, "classic,streams", name), None);

        shell.fails(&format!("consume --topic {name} --group {name}"), 1, "needs --share");

        let exported = shell.run(&format!("group export --group {name}"));
        assert_eq!(exported, format!("{name},0,{start}\n"));
        let row = &shell.json(&format!("{reset} --shift-by -3 --execute"))[0];
        assert_eq!([&row["old_offset"], &row["new_offset"]], [start, start - 3]);
        assert_eq!(describe()["lag"], 13 - start);
        shell.feed(&format!("group import - --group {name} --execute"), exported);
        assert_eq!(describe()["lag"], 10 - start);
        shell.run(&format!("group delete --group {name}"));
        shell.fails(&format!("group describe --group {name}"), 4, "there is no group");

        shell.run(&format!("{reset} --to-earliest --execute"));
        shell.fails(&format!("{reset} --to-earliest --share"), 1, "is a classic group");
    });
}

#[test]
fn a_live_share_consumer_is_shown_guards_its_group_and_leaves_at_ctrl_c() {
    with_ten_records(|shell, name, _| {
        shell.run(&format!("config set --group {name} share.auto.offset.reset=earliest"));
        let printed = tempfile::NamedTempFile::new().unwrap();
        let mut consume =
            shell.command(&format!("consume --share --topic {name} --group {name} --json"));
        let mut member = Process::spawn(consume.stdout(Stdio::from(printed.reopen().unwrap())));
        let lines = wait_for("the records", || {
            Some(fs::read_to_string(&printed).unwrap()).filter(|it| it.matches('\n').count() == 10)
        });
        let first: Value = serde_json::from_str(lines.lines().next().unwrap()).unwrap();
        assert_eq!((&first["value"], &first["delivery_count"]), (&json!("0"), &json!(1)));

        let describe = || shell.json(&format!("group describe --group {name}"))[0].clone();
        wait_until("all is accepted", || describe()["lag"] == 0);
        let group = describe();
        assert_eq!(
            [&group["partitions"][0]["consumers"], &group["members"][0]["partitions"]],
            [1, 1]
        );
        shell.fails(&format!("group delete --group {name}"), 1, "has 1 member");
        member.stop_with(Signal::INT);
        assert_eq!(describe()["state"], "Empty");
        shell.feed(&format!("produce --topic {name} --json"), lines);
        assert_eq!(describe()["lag"], 10);
    });
}

#[test]
fn flags_that_a_share_group_cannot_honour_are_refused() {
    let shell = Shell("127.0.0.1:1".to_owned());
    for (flags, named) in [
        ("--share", "--group"),
        ("--group g --reject", "--share"),
        ("--share --group g --from-beginning", "--from-beginning"),
        ("--share --group g -e", "--exit-at-end"),
    ] {
        let output = shell.output(&format!("consume --topic t {flags}"), "");
        let said = String::from_utf8_lossy(&output.stderr);
        assert!(output.status.code() == Some(2) && said.contains(named), "{flags}: {said}");
    }
}

#[test]
fn a_streams_group_shows_its_tasks_and_is_reset_once_it_is_empty() {
    with_ten_records(|shell, name, address| {
        shell.run(&format!("config set --group {name} streams.initial.rebalance.delay.ms=0"));
        shell.fails(&format!("group describe --group {name}"), 4, "there is no group");
        let thread = StreamsThread::join(address, name, name);
        let group = &shell.json(&format!("group describe --group {name}"))[0];
        assert_eq!(group["members"][0]["active_tasks"], json!(["0_0"]));
        assert_eq!(group["partitions"][0]["consumer_id"], "thread");
        let reset =
            format!("group reset-offsets --group {name} --topic {name} --to-offset 3 --execute");
        shell.fails(&reset, 1, "has 1 member");

        thread.leave();
        shell.run(&reset);
        assert_eq!(listed(shell, "streams", name).unwrap()["lag"], 7);
        shell.run(&format!("group delete --group {name}"));
        assert_eq!(listed(shell, "streams", name), None);
    });
}
