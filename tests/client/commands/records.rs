//! `produce` and `consume`.

use std::{
    io::{BufRead, BufReader},
    process::Stdio,
};

use serde_json::json;

use super::*;

#[test]
fn lines_become_records_with_keys_and_headers() {
    let (shell, _broker) = Shell::with_broker(&Setup::new());
    shell.run("topic create --topic t --partitions 2");
    let produce = "produce --topic t --partition 1 --acks 1 --compression-codec zstd";
    shell.feed(
        &format!("{produce} --key-separator : --null-marker - --header h=1"),
        "a:b:c\n-:\nk:-",
    );
    shell.feed(&format!("{produce} --property parse.key=true"), "x\ty\n");
    let consume = "consume --topic t --from-beginning --exit-at-end";
    let printed = shell.run(&format!(r"{consume} --format %t/%p@%o|%k|%s|%h\n"));
    assert_eq!(printed, "t/1@0|a|b:c|h:1\nt/1@1|null||h:1\nt/1@2|k|null|h:1\nt/1@3|x|y|\n");
    let as_kafkas = "--property print.key=true --property key.separator== --max-messages 1";
    assert_eq!(shell.run(&format!("{consume} {as_kafkas}")), "a=b:c\n");
}

#[test]
fn a_file_from_windows_gives_the_records_of_a_clean_one() {
    let (shell, _broker) = Shell::with_broker(&Setup::new());
    let produce = "produce --topic t --key-separator : --null-marker NULL";
    shell.feed(produce, "\u{feff}a:o\rne\r\nb:NULL\r\n");
    let printed = shell.run(r"consume --topic t --from-beginning -e --format %k=%s|");
    assert_eq!(printed, "a=o\rne|b=null|");
    assert_failed(&shell.output(produce, b"\xff\xfea\0:\0\n\0"), 2, "UTF-16");
}

#[test]
fn binary_data_survives_a_copy_through_json() {
    let (shell, _broker) = Shell::with_broker(&Setup::new());
    let every_byte = Vec::from_iter((0..=255).filter(|&byte| byte != b'\n').chain([b'\n']));
    shell.feed("produce --topic a", &every_byte);
    let headers = json!([{"key": "h", "value": {"base64": "/wo="}}, {"key": "h", "value": null}]);
    let record = json!({"timestamp": 7, "key": "", "value": null, "headers": headers});
    shell.feed("produce --topic a --json", format!("{record}\r\n\n"));

    let dump = |topic| shell.run(&format!("consume --topic {topic} --from-beginning -e --json"));
    shell.feed("produce --topic b --json --keep-partition", dump("a"));
    assert_eq!(dump("b").replace(r#""topic":"b""#, r#""topic":"a""#), dump("a"));
    let last: Value = serde_json::from_str(dump("b").lines().last().unwrap()).unwrap();
    assert!(record.as_object().unwrap().iter().all(|(name, value)| last[name] == *value), "{last}");
    assert_eq!(shell.feed("consume --topic b --offset 0 --max-messages 1", ""), every_byte);
}

#[test]
fn reading_starts_and_stops_where_it_is_told() {
    let (shell, _broker) = Shell::with_broker(&Setup::new());
    let line = |it| format!("{}\n", json!({"timestamp": it * 1000, "value": format!("{it}")}));
    shell.run("topic create --topic t --config retention.ms=-1");
    shell.feed("produce --topic t --json", String::from_iter((0..10).map(line)));
    for (flags, expected) in [
        ("--offset 3 --max-messages 2", 3..5),
        ("--last 3 -e", 7..10),
        ("--last 30 -e", 0..10),
        ("--from-datetime 1970-01-01T00:00:07.500 -e", 8..10),
        ("--from-datetime 2000-01-01 -e", 0..0),
        ("--partition 0 --offset earliest -e", 0..10),
        ("-e", 0..0),
        ("--timeout-ms 100", 0..0),
    ] {
        assert_eq!(shell.run(&format!("consume --topic t {flags}")), numbers(expected), "{flags}");
    }
    shell.fails("consume --topic t --partition 1", 4, "no partition 1");
}

#[test]
fn a_bad_line_is_named_and_those_before_it_are_delivered() {
    let (shell, _broker) = Shell::with_broker(&Setup::new());
    shell.run("topic create --topic t --config max.message.bytes=1000");
    let keyed = "produce --topic t --key-separator =";
    assert_failed(&shell.output(keyed, "a=0\nb=1\nc\nd=9\n"), 2, "line 3: it has no key separator");
    assert_failed(
        &shell.output("produce --topic t --json", r#"{"id":1}"#),
        2,
        "unknown field `id`",
    );
    assert_failed(&shell.output("produce --topic t", "x".repeat(2000)), 1, "line 1 failed");
    let atomic = format!("{keyed} --command-property transactional.id=shell");
    assert_failed(&shell.output(&atomic, "a=9\nb\n"), 2, "aborted the transaction");
    shell.feed(&atomic, "a=2\n");
    let consume = "consume --topic t --from-beginning --isolation-level read_committed";
    assert_eq!(shell.run(&format!("{consume} --max-messages 3")), numbers(0..3));
    assert_eq!(shell.run(&format!("{consume} -e")), numbers(0..3));
}

#[test]
fn a_refusal_says_which_lines_were_written() {
    let (shell, _broker) = Shell::with_broker(&Setup::new());
    shell.run("topic create --topic t --config cleanup.policy=compact");
    let produce =
        "produce --topic t --key-separator : --null-marker - --command-property batch.size=1";
    let said = "line 2 failed, and the others up to 3 were written";
    assert_failed(&shell.output(produce, "a:0\n-:9\nb:1\n"), 1, said);
    assert_eq!(shell.run("consume --topic t --from-beginning -e"), numbers(0..2));
}

#[test]
fn a_reader_takes_new_partitions_and_fails_when_its_topic_or_its_broker_goes() {
    let (shell, broker) = Shell::with_broker(&Setup::new());
    let readers = ["deleted", "killed"].map(|topic| {
        shell.feed(&format!("produce --topic {topic}"), "first\n");
        let brief = "--command-property default.api.timeout.ms=3000";
        let mut consume =
            shell.command(&format!("consume --topic {topic} --from-beginning {brief}"));
        let mut child = consume.stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
        let mut lines = BufReader::new(child.stdout.take().unwrap()).lines();
        assert_eq!(lines.next().unwrap().unwrap(), "first");
        (child, lines)
    });
    let [(deleted, _open), (killed, mut lines)] = readers;
    shell.run("topic alter --topic killed --partitions 2");
    shell.feed("produce --topic killed --partition 1", "second\n");
    shell.run("topic delete --topic deleted");
    assert_eq!(lines.next().unwrap().unwrap(), "second");
    assert_failed(&deleted.wait_with_output().unwrap(), 4, "there is no topic deleted");
    broker.kill();
    assert_failed(&killed.wait_with_output().unwrap(), 3, "default.api.timeout.ms");
}

#[test]
fn a_closed_pipe_ends_quietly_and_commits_nothing_unprinted() {
    let (shell, _broker) = Shell::with_broker(&Setup::new());
    shell.feed("produce --topic t", format!("{}\n", "x".repeat(999)).repeat(1000));
    let mut consume = shell.command("consume --topic t --from-beginning --group g");
    let mut child = consume.stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
    assert_eq!(
        BufReader::new(child.stdout.take().unwrap()).lines().next().unwrap().unwrap().len(),
        999
    );
    let ended = child.wait_with_output().unwrap();
    assert_eq!((ended.status.code(), &*String::from_utf8_lossy(&ended.stderr)), (Some(0), ""));
    // The pipe itself may have taken some.
    assert!(shell.run("consume --topic t --from-beginning --group g -e").lines().count() > 900);
}
