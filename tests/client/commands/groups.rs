//! `group`, and `consume --group`.

use std::{fs, process::Stdio};

use ringmill_tests::{Process, now_ms, wait_for};
use rustix::process::Signal;
use serde_json::json;

use super::*;

const HOUR_MS: i64 = 3_600_000;

/// Topic `t` gets ten records, of which the first is ten hours old and the last one hour.
fn with_hourly_records() -> (Shell, Broker) {
    let (shell, broker) = Shell::with_broker(&Setup::new());
    let line = |it: i64| {
        format!(
            "{}\n",
            json!({"timestamp": now_ms() - (10 - it) * HOUR_MS, "value": it.to_string()})
        )
    };
    shell.feed("produce --topic t --json", String::from_iter((0..10).map(line)));
    (shell, broker)
}

#[test]
fn a_group_resumes_after_what_it_printed_and_shows_its_lag() {
    let (shell, _broker) = with_hourly_records();
    let consume = "consume --topic t --group g --from-beginning";
    assert_eq!(shell.run(&format!("{consume} --max-messages 4")), numbers(0..4));
    let group = &shell.json("group describe --group g")[0];
    assert_eq!((&group["state"], &group["lag"]), (&json!("Empty"), &json!(6)));
    let behind = group["partitions"][0]["lag_seconds"].as_f64().unwrap() / 3600.0;
    assert!((6.0..6.1).contains(&behind), "{behind} hours");

    assert_eq!(shell.run(&format!("{consume} --exit-at-end")), numbers(4..10));
    let group = &shell.json("group describe --all-groups")[0];
    assert_eq!((&group["lag"], &group["lag_seconds"]), (&json!(0), &json!(0.0)));
    shell.fails("group delete --group g --group h", 4, "there is no group h");
    assert_eq!(column(&shell.json("group list --state empty"), "group"), json!(["g"]));
    shell.run("group delete --group g");
    shell.fails("group describe --group g", 4, "there is no group g");
}

#[test]
fn offsets_move_only_with_execute_and_stay_in_range() {
    let (shell, _broker) = with_hourly_records();
    let reset =
        |flags: &str| shell.json(&format!("group reset-offsets --group g {flags}"))[0].clone();
    shell.fails("group reset-offsets --group g --topic t --shift-by 1", 4, "no offset of t-0");
    reset("--topic t:0 --to-offset 5 --execute");
    for (flags, expected) in [
        ("--to-earliest", 0),
        ("--to-latest", 10),
        ("--to-offset 99", 10),
        ("--shift-by -2", 3),
        ("--shift-by -20", 0),
        ("--by-duration PT2H30M", 8),
        ("--to-datetime 2001-01-01T00:00:00.000", 0),
        ("--to-datetime 2999-01-01T00:00:00.000", 10),
    ] {
        let row = reset(&format!("--all-topics {flags}"));
        assert_eq!([&row["old_offset"], &row["new_offset"]], [5, expected], "{flags}");
    }
    assert_eq!(shell.run("consume --topic t --group g -e"), numbers(5..10));
}

#[test]
fn a_live_member_is_shown_guards_its_group_and_commits_at_ctrl_c() {
    let (shell, _broker) = with_hourly_records();
    let printed = tempfile::NamedTempFile::new().unwrap();
    let mut consume = shell.command(
        "consume --topic t --group g --from-beginning --command-property client.id=a\x1b[2J",
    );
    let mut member = Process::spawn(consume.stdout(Stdio::from(printed.reopen().unwrap())));
    wait_for("the records", || {
        (fs::read_to_string(&printed).unwrap() == numbers(0..10)).then_some(())
    });

    let group = &shell.json("group describe --group g")[0];
    assert_eq!(group["members"][0]["client_id"], "a\x1b[2J");
    assert_eq!(group["partitions"][0]["consumer_id"], group["members"][0]["consumer_id"]);
    let table = shell.run("group describe --group g");
    assert!(table.contains(r"a\u{1b}[2J") && !table.contains('\x1b'), "{table}");
    shell.fails("group delete --group g", 1, "has 1 member");
    shell.fails(
        "group reset-offsets --group g --topic t --to-earliest --execute",
        1,
        "has 1 member",
    );

    member.stop_with(Signal::INT);
    let group = &shell.json("group describe --group g")[0];
    assert_eq!((&group["state"], &group["lag"]), (&json!("Empty"), &json!(0)));
}

#[test]
fn offsets_survive_an_export_and_an_editor() {
    let (shell, _broker) = with_hourly_records();
    shell.run("group reset-offsets --group g --topic t --to-offset 4 --execute");
    shell.run("group reset-offsets --group a,b --topic t --to-offset 7 --execute");
    assert_eq!(column(&shell.json("group list"), "lag"), json!([3, 6]));
    assert_eq!(shell.run("group export --group g"), "t,0,4\n");
    let all = shell.run("group export --all-groups");
    assert_eq!(all, "\"a,b\",t,0,7\ng,t,0,4\n");

    shell.run("group delete --group g --group a,b");
    shell.feed("group import -", &all);
    assert_eq!(shell.json("group list"), json!([]));
    shell.feed("group import - --execute", &all);
    assert_eq!(shell.run("group export --all-groups"), all);

    let saved = "\u{feff}Topic, Partition ,OFFSET\r\n\r\n \"t\" , 0, 2 \r\n  \r\n";
    let wide = Vec::from_iter(saved.encode_utf16().flat_map(u16::to_le_bytes));
    for (group, file) in [("narrow", saved.as_bytes()), ("wide", &wide)] {
        shell.feed(&format!("group import - --group {group} --execute"), file);
        assert_eq!(shell.run(&format!("group export --group {group}")), "t,0,2\n");
    }
    for (file, code, saying) in [
        ("t,0,1\nt,0,x\n", 2, "line 2"),
        ("t,0,1\nt,0,2\n", 2, "another offset"),
        ("t,5,1\n", 4, "no partition 5"),
        ("", 2, "no offsets"),
    ] {
        assert_failed(&shell.output("group import - --group g --execute", file), code, saying);
    }
    assert_failed(&shell.output("group import -", "t,0,1\n"), 2, "--group");
    assert_eq!(shell.run("group export --group g"), "t,0,4\n");
}
