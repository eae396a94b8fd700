//! Each row of the log file's recovery table: a torn tail is dropped, and damage is reported.

use ringmill_core::envelope::Format;

use super::*;
use crate::{cluster::ClusterConfig, metadata::records::Record, tagged};

/// The log and its mark at one moment.
struct Files {
    log: Vec<u8>,
    mark: Vec<u8>,
}

/// The files once topic `a` is created, and once `b` is too.
fn history() -> [Files; 2] {
    let node = Node::started(1);
    ["a", "b"].map(|name| {
        node.create([topic(name, 1)]);
        Files { log: node.read(LOG), mark: node.read(MARK) }
    })
}

/// The topics in these files, or why they are refused. Refused files must be left as they are.
fn recover(log: &[u8], mark: Option<&[u8]>) -> Result<String, String> {
    let mut node = Node::new(1);
    node.tamper(LOG, Some(log));
    if mark.is_some() {
        node.tamper(MARK, mark);
    }
    let changes = node.simulation.disk_changes();
    if let Err(error) = node.try_start().unwrap() {
        assert_eq!(node.simulation.disk_changes(), changes, "{error}");
        return Err(error.to_string());
    }
    // The start appended behind whatever it kept.
    node.restart();
    Ok(node.topics().join(" "))
}

fn flipped(bytes: &[u8], position: usize) -> Vec<u8> {
    let mut bytes = bytes.to_vec();
    bytes[position] ^= 1 << (position % 8);
    bytes
}

#[track_caller]
fn assert_refused(outcome: Result<String, String>, file: &str, reason: &str) {
    let message = outcome.expect_err("it is refused");
    let start = format!("cannot read {}: ", path(file).display());
    assert!(message.starts_with(&start) && message.contains(reason), "{message}");
}

#[test]
fn a_frame_beyond_the_mark_is_kept_if_whole_and_dropped_if_torn() {
    let [before, after] = history();
    let recover = |log: &[u8]| recover(log, Some(&before.mark)).unwrap();
    assert_eq!(recover(&after.log), "a:1 b:1");
    assert_eq!(recover(&[&after.log[..], &[0; 4096]].concat()), "a:1 b:1");
    for position in before.log.len()..after.log.len() {
        assert_eq!(recover(&after.log[..position]), "a:1");
        assert_eq!(recover(&flipped(&after.log, position)), "a:1");
    }
}

#[test]
fn any_damage_up_to_the_mark_is_reported() {
    let [_, Files { log, mark }] = history();
    for position in 0..log.len() {
        assert_refused(recover(&log[..position], Some(&mark)), LOG, "cut short");
        assert_refused(recover(&flipped(&log, position), Some(&mark)), LOG, "");
    }
    for position in 0..mark.len() {
        assert_refused(recover(&log, Some(&flipped(&mark, position))), MARK, "");
    }
}

#[test]
fn a_repeated_frame_is_reported() {
    let [before, after] = history();
    let log = [&after.log[..], &after.log[before.log.len()..]].concat();
    assert_refused(recover(&log, Some(&after.mark)), LOG, "out of order");
}

#[test]
fn without_a_mark_the_log_must_be_whole() {
    let [_, Files { log, .. }] = history();
    for mark in [None, Some(&[][..]), Some(&[0; 24])] {
        assert_eq!(recover(&log, mark).unwrap(), "a:1 b:1");
        assert_refused(recover(&log[..log.len() - 1], mark), LOG, "in the synced data at byte");
    }
}

#[test]
fn a_lost_log_never_bootstraps_a_second_cluster() {
    let mut node = Node::started(1);
    node.tamper(LOG, None);
    assert!(node.refusal_to_restart().contains("is missing"));
    node.tamper(MARK, None);
    node.config.cluster_id = Some(node.image().cluster_id());
    assert!(node.refusal_to_restart().contains("is missing"));
}

#[test]
fn the_log_of_another_node_or_disk_is_refused() {
    let mut node = Node::started(1);
    let config = node.config.clone();
    for other in [
        ClusterConfig { node_id: BrokerId(2), ..config.clone() },
        ClusterConfig { directory_id: UniqueId([9; 16]), ..config },
    ] {
        node.config = other;
        assert!(node.refusal_to_restart().contains("belongs to node 1 with directory id AQEB"));
    }
}

#[test]
fn a_frame_from_a_later_release_is_not_taken_for_a_torn_one() {
    let [_, Files { log, mark }] = history();
    let later = Format { magic: *b"RMMA", version: 2 }.seal(b"anything");
    assert_refused(recover(&[log, later].concat(), Some(&mark)), LOG, "later release");
}

#[test]
fn a_record_that_cannot_be_replayed_is_reported() {
    let item = |tag, version, payload: &[u8]| {
        let mut data = Vec::new();
        tagged::put(tag, version, payload, &mut data);
        data
    };
    let mut second_cluster = Vec::new();
    Record::ClusterId(UniqueId([1; 16])).encode(&mut second_cluster);
    for (data, reason) in [
        (item(999, 1, b""), "type 999, version 1, from a later release"),
        (item(3, 3, b""), "type 3, version 3, from a later release"),
        (item(3, 1, b""), "type 3, version 1, from a build before"),
        (item(3, 2, &[0xff; 64]), "malformed"),
        (second_cluster, "changes the cluster id"),
    ] {
        let mut node = Node::started(1);
        node.with_quorum(async |mut quorum| {
            quorum.propose(data, false).unwrap();
            assert!(quorum.advance(&mut |_, _, _| {}).await.is_err());
        });
        assert_refused(Err(node.refusal_to_restart()), LOG, reason);
    }
}
