//! Damage that nobody reads is found, and replicas repair each other range by range.

use std::{
    fs,
    io::{Read, Write},
    net::TcpStream,
    os::unix::fs::FileExt,
    path::PathBuf,
};

use ringmill_core::batch::{Batch, BatchBuilder, Codec};
use ringmill_tests::{Cluster, batches::noise, now_ms, wait_until};

use super::{
    disks::{RECORDS, filled, has_set_aside},
    *,
};

const QUICK_SCRUBS: (&str, &str) = ("ringmill.scrub.interval.ms", "200");
const METRICS: (&str, &str) = ("ringmill.http.listener", "127.0.0.1:0");
/// Bytes of a batch.
const IN_OFFSET: usize = 7;
const IN_LENGTH: usize = 10;
const IN_RECORDS: usize = 100;

struct Flipped {
    path: PathBuf,
    intact: Vec<u8>,
}

impl Flipped {
    fn is_healed(&self) -> bool {
        fs::read(&self.path).unwrap() == self.intact
    }
}

/// Flips a bit in the batch at `offset`, which is in a closed segment. The broker may be running.
fn flip(cluster: &Cluster, id: i32, topic: &Topic, offset: i64, byte: usize) -> Flipped {
    for path in cluster.nodes[&id].setup.segments(&topic.name, 0) {
        let intact = fs::read(&path).unwrap();
        let before = Batch::all(&intact).take_while(|batch| batch.end_offset().0 <= offset);
        let start: usize = before.map(|batch| batch.size()).sum();
        if start < intact.len() {
            let file = fs::File::options().write(true).open(&path).unwrap();
            file.write_all_at(&[intact[start + byte] ^ 1], (start + byte) as u64).unwrap();
            file.sync_all().unwrap();
            return Flipped { path, intact };
        }
    }
    panic!("no segment has offset {offset}")
}

fn metric(cluster: &Cluster, id: i32, name: &str) -> f64 {
    let line = cluster.process(id).wait_for_line("metrics at http://");
    let address = line.split_once("http://").unwrap().1.split_once('/').unwrap().0;
    let (mut socket, mut text) = (TcpStream::connect(address).unwrap(), String::new());
    socket.write_all(b"GET /metrics HTTP/1.1\r\nHost: localhost\r\n\r\n").unwrap();
    socket.read_to_string(&mut text).unwrap();
    let value = text.lines().find_map(|line| line.strip_prefix(name)?.strip_prefix(' '));
    value.expect("the metric is there").parse().unwrap()
}

#[test]
fn idle_damage_on_a_follower_is_found_and_healed_with_no_reader() {
    let mut cluster = Cluster::start(&Cluster::DEDICATED, &[QUICK_SCRUBS, METRICS]);
    let topic = filled(&cluster, &[1, 2]);
    // Nothing stays in its cache.
    cluster.stop(2);
    cluster.restart(&[2]);
    let views = cluster.until_in_sync(&topic);
    let flipped = flip(&cluster, 2, &topic, 14, IN_RECORDS);
    wait_until("the segment to be as it was", || flipped.is_healed());
    wait_until("the alert to end", || metric(&cluster, 2, "ringmill_damaged_replicas") == 0.0);
    assert_eq!(metric(&cluster, 2, "ringmill_repairs_total"), 1.0);
    assert!(metric(&cluster, 2, "ringmill_scrubbed_bytes_total") > 1e6);
    assert_eq!(cluster.until_in_sync(&topic), views);
    assert!(!has_set_aside(&cluster, 2));
    cluster.assert_equal_after_shutdown(&topic, &views);
}

#[test]
fn three_replicas_that_are_damaged_in_three_places_heal_each_other() {
    let mut cluster = Cluster::start(&Cluster::DEDICATED, &[QUICK_SCRUBS]);
    let topic = filled(&cluster, &[1, 2, 3]);
    [3, 2, 1].into_iter().for_each(|id| cluster.stop(id));
    let flips = [(1, 14, IN_RECORDS), (2, 13, IN_LENGTH), (3, 4, IN_OFFSET)]
        .map(|(id, offset, byte)| flip(&cluster, id, &topic, offset, byte));
    cluster.restart(&[1, 2, 3]);
    wait_until("all segments to be as they were", || flips.iter().all(Flipped::is_healed));
    let views = cluster.until_in_sync(&topic);
    assert_eq!(cluster.connect(views[0].leader).read_all(&topic, 0).len() as i64, RECORDS);
    assert!(![1, 2, 3].into_iter().any(|id| has_set_aside(&cluster, id)));
    cluster.assert_equal_after_shutdown(&topic, &views);
}

#[test]
fn a_follower_that_is_stuck_behind_its_leaders_damage_mends_it_from_its_old_files() {
    let mut cluster = Cluster::start(&Cluster::DEDICATED, &[SHORT_SESSION]);
    let topic = filled(&cluster, &[1, 2]);
    [2, 1].into_iter().for_each(|id| cluster.stop(id));
    flip(&cluster, 1, &topic, 14, IN_RECORDS);
    fs::write(&cluster.nodes[&2].setup.segments(&topic.name, 0)[0], []).unwrap();
    cluster.restart(&[1]);
    cluster.restart(&[2]);
    cluster.process(2).wait_for_line("while it is replicated again");
    let views = cluster.until_in_sync(&topic);
    assert_eq!(cluster.connect(views[0].leader).read_all(&topic, 0).len() as i64, RECORDS);
    cluster.assert_equal_after_shutdown(&topic, &views);
}

#[test]
fn a_batch_that_every_replica_has_lost_raises_the_alert_and_costs_no_replica() {
    let mut cluster = Cluster::start(&Cluster::DEDICATED, &[QUICK_SCRUBS, METRICS]);
    let topic = filled(&cluster, &[1, 2]);
    [2, 1].into_iter().for_each(|id| cluster.stop(id));
    let [on_leader, on_follower] = [1, 2].map(|id| flip(&cluster, id, &topic, 14, IN_RECORDS));
    cluster.restart(&[1, 2]);
    for id in [1, 2] {
        cluster.process(id).wait_for_line("no replica that is up can repair it");
        assert_eq!(metric(&cluster, id, "ringmill_damaged_replicas"), 1.0);
    }
    let views = cluster.until_in_sync(&topic);
    assert_eq!(write(&mut cluster.connect(views[0].leader), &topic, "a"), Ok(RECORDS));

    // One restored segment is enough for both.
    fs::write(&on_follower.path, &on_follower.intact).unwrap();
    wait_until("the other segment to be as it was", || on_leader.is_healed());
    for id in [1, 2] {
        wait_until("the alert to end", || metric(&cluster, id, "ringmill_damaged_replicas") == 0.0);
        assert!(!has_set_aside(&cluster, id));
    }
}

#[test]
fn a_compacted_batch_that_no_other_replica_has_is_replaced_with_the_whole_log() {
    let mut cluster =
        Cluster::start(&Cluster::DEDICATED, &[QUICK_SCRUBS, ("log.cleaner.enable", "false")]);
    let topic = cluster.create_topic(&[&[1, 2]], &[("cleanup.policy", "compact")]);
    let mut leader = cluster.connect(1);
    for number in 0..12 {
        let mut builder = BatchBuilder::default();
        builder.push(now_ms(), Some(&[number]), Some(&[1; 200]), &[]);
        builder.push(now_ms(), Some(b"same"), Some(noise(number.into(), 100_000)), &[]);
        leader.produce(&topic, 0, builder.finish(Codec::None, None)).unwrap();
    }
    cluster.stop(2);
    let setup = &mut cluster.nodes.get_mut(&2).unwrap().setup;
    *setup = setup.clone().set("log.cleaner.enable", true).set("log.cleaner.backoff.ms", 50);
    let first = setup.segments(&topic.name, 0).remove(0);
    cluster.restart(&[2]);
    wait_until("a compaction", || fs::metadata(&first).is_ok_and(|it| it.len() < 200_000));
    flip(&cluster, 2, &topic, 0, IN_RECORDS);
    cluster.process(2).wait_for_line("while it is replicated again");
    cluster.until_in_sync(&topic);
    assert_eq!(cluster.connect(2).fetch(&topic, 0, 0).map(|it| it.is_empty()), Ok(false));
}
