//! `log` and `metadata`.

use std::{fs, path::Path};

use ringmill_tests::snapshot;
use serde_json::json;

use super::*;

type Change = fn(&mut Vec<u8>);

fn dumped(shell: &Shell, path: &Path, flags: &str) -> Value {
    let lines = shell.run(&format!("log dump --json {flags}{}", path.display()));
    lines.lines().map(|line| serde_json::from_str::<Value>(line).unwrap()).collect()
}

#[test]
fn a_killed_brokers_records_and_metadata_are_shown_and_nothing_is_written() {
    let setup = Setup::new();
    let (shell, broker) = Shell::with_broker(&setup);
    shell.run("topic create --topic t --partitions 2 --config retention.ms=-1");
    shell.feed("produce --topic t --partition 1 --compression-codec lz4", "a\nb\n");
    let epoch = shell.json("cluster describe")["controller_epoch"].clone();
    shell.feed("produce --topic t --partition 1", b"\xff\n");
    broker.kill();

    let (dir, before) = (setup.data_dir(), snapshot(&setup.data_dir()));
    let records = dumped(&shell, &dir, "--print-data-log ");
    assert_eq!(column(&records, "value"), json!(["a", "b", {"base64": "/w=="}]));
    assert_eq!(dumped(&shell, &dir.join("t-1"), "")[0]["codec"], "lz4");
    let verified = shell.json(&format!("log verify {}", dir.display()));
    assert_eq!(column(&verified["partitions"], "records"), json!([0, 3]));

    let metadata = shell.json(&format!("metadata dump {}", dir.display()));
    assert_eq!(
        [&metadata["controller_epoch"], &metadata["voted_for_controller"]],
        [&epoch, &json!(1)]
    );
    assert_eq!(metadata["brokers"][0]["endpoints"], json!([format!("PLAINTEXT://{}", shell.0)]));
    assert_eq!(column(&metadata["partitions"], "isr"), json!([[1], [1]]));
    assert_eq!(column(&metadata["configs"], "key"), json!(["retention.ms"]));
    assert!(snapshot(&dir) == before);
    shell.fails(&format!("log verify {}", setup.home().display()), 4, "neither a log directory");
    shell.fails(&format!("metadata dump {}", setup.home().display()), 4, "holds no metadata");
}

#[test]
fn verify_names_each_kind_of_damage_and_tells_it_from_a_torn_write() {
    let setup = Setup::new();
    let (shell, broker) = Shell::with_broker(&setup);
    shell.run("topic create --topic t --config segment.bytes=1048576");
    shell.feed("produce --topic t", format!("{}\n", "x".repeat(20_000)).repeat(130));
    broker.stop();
    let verify = || shell.verdict(&format!("log verify {}", setup.data_dir().display()));
    assert_eq!(verify().0["partitions"][0]["records"], 130);

    let [oldest, middle, newest] = &setup.segments("t", 0)[..] else { panic!("three segments") };
    let with_change = |path: &Path, change: Change| {
        let original = fs::read(path).unwrap();
        let mut bytes = original.clone();
        change(&mut bytes);
        fs::write(path, bytes).unwrap();
        let verdict = verify();
        fs::write(path, original).unwrap();
        verdict
    };
    let metadata = setup.data_dir().join("ringmill-metadata/metadata.log");
    let changes: [(&Path, Change, &str); 7] = [
        (oldest, |bytes| bytes[30_000] ^= 1, "does not match its CRC"),
        (middle, |bytes| bytes.truncate(30_000), "is not whole"),
        (newest, |bytes| bytes[7] ^= 1, "out of order"),
        (newest, Vec::clear, "was fsynced up to offset 130"),
        (&oldest.with_extension("index"), |bytes| bytes[7] ^= 1, "fits no batch"),
        (&oldest.with_extension("timeindex"), |bytes| bytes[0] ^= 1, "fits no batch"),
        (&metadata, |bytes| bytes[40] ^= 1, "snapshot"),
    ];
    for (path, change, expected) in changes {
        let (report, code) = with_change(path, change);
        let fault = report["faults"][0]["fault"].as_str().unwrap_or_default();
        let names_it = fault.contains(path.to_str().unwrap()) && fault.contains(expected);
        assert!(code == 5 && names_it, "{expected}: {report}");
    }
    let (report, code) = with_change(&setup.data_dir().join("ringmill.identity"), Vec::clear);
    assert!(code == 5 && report["faults"][0].to_string().contains("identity"), "{report}");
    let (report, code) = with_change(newest, |bytes| bytes.extend([1; 100]));
    assert_eq!(code, 5, "no write leaves these bytes: {report}");
    let (report, code) = with_change(newest, |bytes| {
        // The start of a batch, with the offset that comes next.
        let rest = bytes[8..100].to_vec();
        bytes.extend([&130_i64.to_be_bytes()[..], &rest].concat());
    });
    assert_eq!((&report["partitions"][0]["state"], code), (&json!("torn"), 0));

    for name in ["t-0", "ringmill-journal"] {
        fs::remove_dir_all(setup.data_dir().join(name)).unwrap();
        let (report, code) = verify();
        assert!(code == 5 && report["faults"][0].to_string().contains(name), "{report}");
    }
}
