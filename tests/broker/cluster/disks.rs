//! Damaged, failing and nearly full disks: another replica leads, and the sick one recovers.

use std::fs;

use ringmill_core::batch::Batch;
use ringmill_tests::{Cluster, batches::noise, wait_until};
use rustix::process::{Pid, Resource, Rlimit, getrlimit, prlimit};

use super::*;

pub const RECORDS: i64 = 25;
const RECORD_BYTES: usize = 100_000;
const QUICK_CLEANUP: (&str, &str) = ("log.retention.check.interval.ms", "50");

/// Three segments of one-record batches, led by broker 1.
pub fn filled(cluster: &Cluster, replicas: &[i32]) -> Topic {
    let (topic, mut leader) = (cluster.create_topic(&[replicas], &[]), cluster.connect(1));
    for offset in 0..RECORDS {
        let batch = batches::plain([noise(offset as u64, RECORD_BYTES)]);
        assert_eq!(leader.produce(&topic, 0, batch), Ok(offset));
    }
    topic
}

/// Stops a broker, changes its second segment, and starts it with nothing in its cache.
fn damage(cluster: &mut Cluster, id: i32, topic: &Topic, change: impl FnOnce(&mut Vec<u8>)) {
    cluster.stop(id);
    let path = cluster.nodes[&id].setup.segments(&topic.name, 0).remove(1);
    let mut bytes = fs::read(&path).unwrap();
    change(&mut bytes);
    fs::write(path, bytes).unwrap();
    cluster.restart(&[id]);
}

/// In the batch at offset 14.
fn flip_a_bit(segment: &mut [u8]) {
    let batch_bytes = Batch::first(segment).unwrap().size();
    segment[4 * batch_bytes + 5000] ^= 1;
}

pub fn has_set_aside(cluster: &Cluster, id: i32) -> bool {
    let mut entries = fs::read_dir(cluster.nodes[&id].setup.data_dir()).unwrap();
    entries.any(|entry| entry.unwrap().file_name().to_str().unwrap().ends_with("-damaged"))
}

#[test]
fn damage_that_a_read_finds_waits_for_a_healthy_replica_and_is_then_repaired() {
    let mut cluster = Cluster::start(&Cluster::DEDICATED, &[SHORT_SESSION]);
    let topic = filled(&cluster, &[1, 2]);
    cluster.stop(2);
    damage(&mut cluster, 1, &topic, |segment| flip_a_bit(segment));
    cluster.until(&topic, "a lone leader", |view| view.leader == 1);
    let mut leader = cluster.connect(1);
    assert_eq!(leader.fetch(&topic, 0, 14), Err(ResponseError::CorruptMessage));
    assert_eq!(write(&mut leader, &topic, "it still leads"), Ok(RECORDS));

    cluster.restart(&[2]);
    cluster.process(1).wait_for_line("repaired offsets 14 to 14");
    let views = cluster.until(&topic, "the ISR", |view| view.leader == 1 && view.isr == [1, 2]);
    assert_eq!(leader.read_all(&topic, 0).len() as i64, RECORDS + 1);
    cluster.assert_equal_after_shutdown(&topic, &views);
}

#[test]
fn a_follower_is_not_sent_damage_and_gets_the_records_from_another_replica() {
    let mut cluster = Cluster::start(&Cluster::DEDICATED, &[]);
    let topic = filled(&cluster, &[1, 2, 3]);
    // The leader epoch, which no CRC covers.
    damage(&mut cluster, 2, &topic, |segment| segment[15] ^= 1);
    cluster.until_in_sync(&topic);
    cluster.wipe(1);
    cluster.process(2).wait_for_line("the batch that holds offset 10 is damaged");
    let views = cluster.until(&topic, "a repair", |view| view.leader == 2 && view.isr.len() == 3);
    assert!(!has_set_aside(&cluster, 2));
    cluster.assert_equal_after_shutdown(&topic, &views);
}

#[test]
fn damage_that_a_start_finds_is_repaired_without_another() {
    let mut cluster = Cluster::start(&Cluster::DEDICATED, &[QUICK_CLEANUP]);
    let topic = filled(&cluster, &[1, 2]);
    damage(&mut cluster, 1, &topic, |segment| segment.truncate(500_000));
    cluster.process(1).wait_for_line("while it is replicated again");
    let views = cluster.until_in_sync(&topic);
    wait_until("the damaged files to go", || !has_set_aside(&cluster, 1));
    cluster.assert_equal_after_shutdown(&topic, &views);
}

#[test]
fn a_read_that_lacks_a_descriptor_is_no_damage() {
    let mut cluster = Cluster::start(&Cluster::DEDICATED, &[SHORT_SESSION]);
    let topic = filled(&cluster, &[1, 2]);
    cluster.stop(2);
    damage(&mut cluster, 1, &topic, |_| {});
    cluster.until(&topic, "a lone leader", |view| view.leader == 1);
    let mut leader = cluster.connect(1);
    assert_eq!(leader.end_offset(&topic, 0), RECORDS);
    let pid = cluster.process(1).proc_dir().file_name().unwrap().to_str().unwrap().parse().unwrap();
    let limit = |to| prlimit(Pid::from_raw(pid), Resource::Nofile, to).unwrap();
    let before = limit(Rlimit { current: Some(3), ..getrlimit(Resource::Nofile) });
    assert_eq!(leader.fetch(&topic, 0, 14), Err(ResponseError::KafkaStorageError));
    limit(before);

    cluster.restart(&[2]);
    cluster.until_in_sync(&topic);
    // A repair would have begun by the time that a second replica's has ended.
    damage(&mut cluster, 2, &topic, |segment| segment.truncate(500_000));
    cluster.process(2).wait_for_line("while it is replicated again");
    cluster.until_in_sync(&topic);
    assert!(!has_set_aside(&cluster, 1));
}

#[test]
fn a_failed_write_stops_the_broker_and_moves_its_leaders() {
    let mut cluster = Cluster::start(&Cluster::DEDICATED, &[]);
    let (topic, bystander) = (filled(&cluster, &[1, 2]), cluster.create_topic(&[&[1, 2]], &[]));
    // The next segment cannot be created.
    let dir = cluster.nodes[&1].setup.partition_dir(&topic.name, 0);
    fs::create_dir(dir.join(format!("{RECORDS:020}.log"))).unwrap();
    let mut leader = cluster.connect(1);
    leader.send(PRODUCE, &topic.produce([(0, batches::plain([noise(0, 900_000)]))]));
    let last_words = cluster.until_it_fails(1);
    assert!(last_words.contains("the log directory is offline"), "{last_words}");
    cluster.until(&bystander, "a new leader", |view| view.leader == 2);
    assert_eq!(write(&mut cluster.connect(2), &bystander, "a"), Ok(0));
}

#[test]
fn a_full_broker_hands_its_leaders_over_and_holds_no_write_up() {
    let mut cluster = Cluster::start(&Cluster::DEDICATED, &[MIN_ISR_2[0], LONG_LAG_TIME]);
    let roomy = cluster.nodes[&1].setup.clone();
    cluster.stop(1);
    cluster.nodes.get_mut(&1).unwrap().setup =
        roomy.clone().set("ringmill.min.free.bytes", 1u64 << 60);
    cluster.restart(&[1]);

    let followed = cluster.create_topic(&[&[2, 1, 3]], &[]);
    assert_eq!(write(&mut cluster.connect(2), &followed, "a"), Ok(0));
    let led = cluster.create_topic(&[&[1, 2, 3]], &[]);
    cluster.until(&led, "an heir", |view| view.leader == 2 && view.isr == [2, 3]);
    assert_eq!(write(&mut cluster.connect(2), &led, "a"), Ok(0));

    // Without it there would be too few replicas, so it stays and serves reads.
    let needed = cluster.create_topic(&[&[1, 2]], &[]);
    assert_eq!(write(&mut cluster.connect(1), &needed, "a"), Err(ResponseError::KafkaStorageError));

    cluster.stop(1);
    cluster.nodes.get_mut(&1).unwrap().setup = roomy;
    cluster.restart(&[1]);
    [followed, led].iter().for_each(|topic| drop(cluster.until_in_sync(topic)));
}
