//! A single node that has lost records serves nothing in their place, until they are back or an
//! operator accepts the loss.

use std::fs;

use kafka_protocol::ResponseError;
use ringmill_tests::{
    Broker, Setup, Topic, accept_loss,
    batches::{noise, plain},
    ringmill, snapshot, wait_for, wait_until,
};

const PENDING: &str = "ringmill-journal/0.pending";

/// A killed broker. Partition 0 has `count` records of `bytes` each, and partition 1 has one.
fn killed(count: i64, bytes: usize) -> (Setup, Topic) {
    killed_under("sync", count, bytes)
}

fn killed_under(durability: &str, count: i64, bytes: usize) -> (Setup, Topic) {
    let setup = Setup::new().set("ringmill.shards", 1).set("ringmill.durability", durability);
    let broker = setup.start();
    let mut client = broker.connect();
    let topic = client.create_topic(2);
    client.produce(&topic, 1, plain(["healthy"])).unwrap();
    for offset in 0..count {
        assert_eq!(client.produce(&topic, 0, plain([noise(offset as u64, bytes)])), Ok(offset));
    }
    wait_until("the directories", || !setup.data_dir().join(PENDING).exists());
    broker.kill();
    (setup, topic)
}

#[track_caller]
fn assert_offline(broker: &Broker, topic: &Topic) {
    let mut client = broker.connect();
    let refusals = [ResponseError::KafkaStorageError, ResponseError::NotLeaderOrFollower];
    assert!(refusals.contains(&client.produce(topic, 0, plain(["v"])).unwrap_err()));
    assert!(refusals.contains(&client.fetch(topic, 0, 0).unwrap_err()));
    assert_eq!(client.views(topic)[0].leader, -1);
    broker.process.wait_for_line("elect-leaders --election-type unclean");
}

/// Gives the offset that the partition goes on from.
fn accept(broker: &Broker, topic: &Topic) -> i64 {
    accept_loss(broker.address);
    wait_for("a write", || broker.connect().produce(topic, 0, plain(["v"])).ok())
}

fn verifies(setup: &Setup) -> bool {
    let verified = ringmill(&[]).args(["log", "verify"]).arg(setup.data_dir()).output();
    verified.unwrap().status.success()
}

#[test]
fn a_missing_partition_is_offline_until_it_is_back_with_what_only_the_journal_had() {
    let (setup, topic) = killed(3, 10);
    let (dir, away) = (setup.data_dir().join(format!("{}-0", *topic.name)), setup.home().join("x"));
    fs::rename(&dir, &away).unwrap();
    for _ in 0..2 {
        let broker = setup.start();
        assert_offline(&broker, &topic);
        assert_eq!(broker.connect().values(&topic, 1), ["healthy"]);
        broker.stop();
    }
    fs::rename(&away, &dir).unwrap();
    let broker = setup.start();
    assert_eq!(broker.connect().read_all(&topic, 0).len(), 3);
    broker.stop();

    fs::remove_dir_all(dir).unwrap();
    let broker = setup.start();
    assert_offline(&broker, &topic);
    assert_eq!(accept(&broker, &topic), 0);
    broker.stop();
    assert_eq!(setup.start().connect().values(&topic, 0), ["v"]);
}

#[test]
fn missing_journals_keep_the_partitions_offline_until_the_loss_is_accepted() {
    // One file takes about a hundred rounds.
    for name in ["ringmill-journal/0-1.journal", "ringmill-journal/0-0.journal", "ringmill-journal"]
    {
        let (setup, topic) = killed(150, 10);
        assert!(verifies(&setup));
        fs::rename(setup.data_dir().join(name), setup.home().join("away")).unwrap();
        assert!(!verifies(&setup));
        let broker = setup.start();
        broker.process.wait_for_line(&format!("{name}\" is missing"));
        assert_offline(&broker, &topic);
        broker.stop();

        let broker = setup.start();
        assert_offline(&broker, &topic);
        let next = accept(&broker, &topic);
        assert_eq!(broker.connect().read_all(&topic, 0).len() as i64, next + 1);
        broker.stop();
        assert_eq!(setup.start().process.lines_with("ERROR"), [""; 0]);
    }
}

#[test]
fn a_kill_before_a_new_topic_has_directories_is_a_loss_only_without_the_journal() {
    for keeps_journal in [true, false] {
        let setup = Setup::new().set("ringmill.shards", 1);
        let broker = setup.start();
        let mut client = broker.connect();
        let topic = client.create_topic(500);
        assert_eq!(client.produce(&topic, 0, plain(["v"])), Ok(0));
        broker.kill();
        assert!(verifies(&setup));
        let dump = ringmill(&[]).args(["log", "dump"]).arg(setup.data_dir()).output().unwrap();
        assert!(String::from_utf8_lossy(&dump.stdout).contains(&format!("{}-0", *topic.name)));
        if !keeps_journal {
            fs::remove_file(setup.data_dir().join("ringmill-journal/0-0.journal")).unwrap();
            assert!(!verifies(&setup));
        }
        let broker = setup.clone().set("ringmill.shards", 2).start();
        if keeps_journal {
            assert_eq!(broker.connect().values(&topic, 0), ["v"]);
            assert_eq!(broker.connect().produce(&topic, 499, plain(["v"])), Ok(0));
            assert_eq!(broker.process.lines_with("ERROR"), [""; 0]);
        } else {
            assert_offline(&broker, &topic);
        }
    }
}

#[test]
fn a_changed_byte_in_the_newest_segment_is_not_taken_for_a_torn_write() {
    // In a record, and in the batch's length.
    for byte in [5000, 9] {
        let (setup, topic) = killed(9, 100_000);
        let path = setup.segments(&topic.name, 0).remove(0);
        let mut bytes = fs::read(&path).unwrap();
        let batch_bytes = ringmill_core::batch::Batch::first(&bytes).unwrap().size();
        bytes[2 * batch_bytes + byte] ^= 0x40;
        fs::write(&path, &bytes).unwrap();
        assert!(!verifies(&setup));

        let broker = setup.start();
        assert_offline(&broker, &topic);
        assert!(fs::read(&path).unwrap() == bytes, "the segment was changed");
        assert_eq!(accept(&broker, &topic), 2);
        let mut files = snapshot(&setup.data_dir()).into_iter();
        let is_kept = |path: &str| path.ends_with("-truncated/00000000000000000002.log");
        let kept = files.find(|(path, _)| is_kept(path.to_str().unwrap())).unwrap().1.unwrap();
        assert!(kept == bytes[2 * batch_bytes..]);
    }
}

#[test]
fn what_followed_a_missing_journal_file_is_kept_until_that_is_back() {
    for durability in ["sync", "write"] {
        let (setup, topic) = killed_under(durability, 150, 10);
        let (first, away) =
            (setup.data_dir().join("ringmill-journal/0-0.journal"), setup.home().join("x"));
        fs::rename(&first, &away).unwrap();
        setup.start().stop();
        fs::rename(away, first).unwrap();
        assert_eq!(accept(&setup.start(), &topic), 150);
    }
}

#[test]
fn records_of_zeros_do_not_make_a_changed_byte_look_like_a_torn_write() {
    let setup = Setup::new();
    let broker = setup.start();
    let topic = broker.connect().create_topic(1);
    (0..9)
        .for_each(|_| _ = broker.connect().produce(&topic, 0, plain([vec![0; 100_000]])).unwrap());
    broker.kill();
    let path = setup.segments(&topic.name, 0).remove(0);
    let mut bytes = fs::read(&path).unwrap();
    bytes[250_000] = 0xff;
    fs::write(&path, &bytes).unwrap();
    assert!(!verifies(&setup));
    assert_offline(&setup.start(), &topic);
}
