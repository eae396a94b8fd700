//! A small ext4 file system of the test's own, which fills up or fails for real.
//!
//! Mounting it needs root, so these run only on request: `.ci/full disks`.

mod frozen;

use std::{
    fs,
    io::{ErrorKind, Write},
    process::Command,
    time::Duration,
};

use kafka_protocol::ResponseError::KafkaStorageError;
use rdkafka::{
    ClientConfig,
    producer::{BaseProducer, BaseRecord, Producer},
};
use ringmill_tests::{
    Client, Cluster, Setup, Topic, WAIT_TIMEOUT,
    batches::{self, noise},
    load::{self, Traffic},
    ringmill, seeded_rng,
    transactions::with_retries,
    wait_for, wait_until,
};

const DISK_BYTES: u64 = 128 << 20;
const SETTINGS: [(&str, &str); 4] = [
    ("ringmill.min.free.bytes", "16777216"),
    ("log.segment.bytes", "1048576"),
    ("log.retention.check.interval.ms", "100"),
    // Only what a broker says of its disk may shrink an ISR.
    ("replica.lag.time.max.ms", "600000"),
];

/// Mounted on a setup's data directory until it is dropped.
struct SmallDisk(Setup);

#[track_caller]
fn run(command: &mut Command) {
    let output = command.output().unwrap_or_else(|error| panic!("cannot run {command:?}: {error}"));
    assert!(output.status.success(), "{command:?}: {}", String::from_utf8_lossy(&output.stderr));
}

impl SmallDisk {
    fn mount(setup: &Setup) -> SmallDisk {
        assert!(
            rustix::process::geteuid().is_root(),
            "this test mounts a file system: run it as root"
        );
        let image = setup.home().join("disk.img");
        fs::File::create(&image).unwrap().set_len(DISK_BYTES).unwrap();
        fs::create_dir_all(setup.data_dir()).unwrap();
        // With no blocks set apart for root, which the broker is here.
        run(Command::new("mkfs.ext4").args(["-q", "-m", "0", "-b", "4096"]).arg(&image));
        run(Command::new("mount").args(["-o", "loop"]).arg(&image).arg(setup.data_dir()));
        SmallDisk(setup.clone())
    }

    fn for_single_broker() -> SmallDisk {
        SmallDisk::mount(&SETTINGS.iter().fold(Setup::new(), |it, (key, value)| it.set(key, value)))
    }

    /// A cluster of three whose first broker is on it.
    fn in_cluster() -> (SmallDisk, Cluster) {
        let mut cluster = Cluster::start(&Cluster::DEDICATED, &SETTINGS);
        cluster.stop(1);
        let disk = SmallDisk::mount(&cluster.nodes[&1].setup);
        cluster.restart(&[1]);
        (disk, cluster)
    }

    fn reserve_pieces(&self) -> usize {
        let entries = fs::read_dir(self.0.data_dir().join("ringmill-reserve"));
        let is_piece = |entry: &fs::DirEntry| entry.file_name() != "next";
        entries.map_or(0, |entries| entries.flatten().filter(is_piece).count())
    }

    /// Takes every free block, as another program would.
    fn fill(&self) {
        let path = self.0.data_dir().join("hog");
        let mut hog = fs::File::options().create(true).append(true).open(path).unwrap();
        // Blocks that were promised and not needed come back with each sync.
        for chunk_bytes in [1 << 20, 4096, 4096] {
            let chunk = vec![1; chunk_bytes];
            let refusal = std::iter::repeat_with(|| hog.write_all(&chunk)).find_map(Result::err);
            assert_eq!(refusal.unwrap().kind(), ErrorKind::StorageFull);
            hog.sync_all().unwrap();
        }
    }

    fn free(&self) {
        fs::remove_file(self.0.data_dir().join("hog")).unwrap();
    }

    /// From now on every write and sync fails, and what was not synced is lost.
    fn fail(&self) {
        run(Command::new("mount").args(["-o", "remount,abort"]).arg(self.0.data_dir()));
    }

    fn mend(&self) {
        let (image, dir) = (self.0.home().join("disk.img"), self.0.data_dir());
        run(Command::new("umount").arg(&dir));
        run(Command::new("mount").args(["-o", "loop"]).args([image, dir]));
    }
}

impl Drop for SmallDisk {
    fn drop(&mut self) {
        // Lazily, as a broker may still be running. The loop device goes with the mount.
        _ = Command::new("umount").arg("--lazy").arg(self.0.data_dir()).status();
    }
}

/// Writes to partition 0 until the broker refuses, and gives the end that it has acknowledged.
fn write_until_refused(client: &mut Client, topic: &Topic, record_bytes: usize) -> i64 {
    let mut end = client.end_offset(topic, 0);
    loop {
        match client.produce(topic, 0, batches::plain([noise(end as u64, record_bytes)])) {
            Ok(offset) => end = offset + 1,
            Err(error) => {
                assert_eq!((error, error.is_retriable()), (KafkaStorageError, true));
                return end;
            }
        }
    }
}

#[track_caller]
fn assert_holds(client: &mut Client, topic: &Topic, count: i64, record_bytes: usize) {
    let records = client.read_all(topic, 0);
    assert_eq!(records.len() as i64, count);
    assert!(
        records.iter().all(|it| it.value.as_deref() == Some(noise(it.offset as u64, record_bytes)))
    );
}

fn until_a_write_succeeds(client: &mut Client, topic: &Topic) -> i64 {
    wait_for("a write", || client.produce(topic, 0, batches::plain(["again"])).ok())
}

#[test]
#[ignore = "needs root, to mount a file system"]
fn a_disk_that_records_have_filled_serves_restarts_and_is_freed_by_deletion() {
    const RECORD_BYTES: usize = 200_000;
    let disk = SmallDisk::for_single_broker();
    let broker = disk.0.start();
    let mut client = broker.connect();
    let [large, small] = [(); 2].map(|()| client.create_topic(1));
    client.await_group(&small);
    let transactor =
        with_retries(|| client.init_transactor(&small.init_transactor(600_000))).unwrap();
    client.begin(&transactor, &small, &[0], "begun with room");

    wait_until("the disk to stay full", || {
        write_until_refused(&mut client, &large, RECORD_BYTES);
        !broker.process.lines_with("refusing writes").is_empty()
    });
    let end = client.end_offset(&large, 0);
    assert!(end as u64 * RECORD_BYTES as u64 > DISK_BYTES / 3, "only {end} records fitted");
    client.end(&transactor, true).unwrap();
    assert_eq!(client.committed_values(&small, 0), ["begun with room"]);
    assert_eq!(client.commit(&small.commit(&small.group(), 1)), Ok(()));

    broker.kill();
    let broker = disk.0.start();
    let mut client = broker.connect();
    assert_holds(&mut client, &large, end, RECORD_BYTES);
    write_until_refused(&mut client, &large, RECORD_BYTES);
    client.delete_topic(&large);
    assert_eq!(until_a_write_succeeds(&mut client, &small), 2);
    broker.stop();
}

#[test]
#[ignore = "needs root, to mount a file system"]
fn a_disk_that_another_program_has_filled_serves_restarts_and_is_freed_by_delete_records() {
    let disk = SmallDisk::for_single_broker();
    let broker = disk.0.start();
    let mut client = broker.connect();
    let [old, busy] = [(); 2].map(|()| client.create_topic(1));
    for _ in 0..60 {
        client.produce(&old, 0, batches::plain([noise(0, 500_000)])).unwrap();
    }
    wait_until("the reserve", || disk.reserve_pieces() == 16);

    // The broker still goes by its last measurement, and takes records that have no room.
    let end = std::thread::scope(|scope| {
        let writing = scope.spawn(|| write_until_refused(&mut broker.connect(), &busy, 3000));
        disk.fill();
        writing.join().unwrap()
    });
    assert_holds(&mut client, &busy, end, 3000);
    broker.kill();
    for _ in 0..2 {
        disk.fill();
        let broker = disk.0.start();
        broker.process.wait_for_line("freeing a part of ringmill-reserve");
        let mut client = broker.connect();
        assert_eq!(write_until_refused(&mut client, &busy, 3000), end);
        assert_holds(&mut client, &busy, end, 3000);
        disk.fill();
        broker.stop();
    }

    let broker = disk.0.start();
    let mut client = broker.connect();
    disk.fill();
    assert_eq!(client.delete_records(&old, 60), Ok(60));
    assert_eq!(until_a_write_succeeds(&mut client, &busy), end);
    disk.free();
    wait_until("the reserve to be taken again", || disk.reserve_pieces() == 16);
    broker.stop();
}

#[test]
#[ignore = "needs root, to mount a file system"]
fn without_a_reserve_writes_wait_for_room_and_a_stop_does_not() {
    let disk = SmallDisk::for_single_broker();
    let setup = disk.0.clone().set("ringmill.min.free.bytes", 0);
    let mut broker = setup.start();
    let mut client = broker.connect();
    let topic = client.create_topic(1);
    assert_eq!(client.produce(&topic, 0, batches::plain([noise(0, 30_000)])), Ok(0));
    disk.fill();
    // This needs a new file, and so never takes effect.
    client.send(2, &topic.delete_records(1));
    broker.process.wait_for_line("waiting until there is room");
    assert_holds(&mut broker.connect(), &topic, 1, 30_000);
    broker.process.signal(rustix::process::Signal::TERM);
    assert_eq!(broker.process.until_it_ends().code(), Some(1));

    disk.fill();
    let mut starting = setup.spawn();
    starting.wait_for_line("waiting until there is room");
    disk.free();
    let mut client = Client::connect(starting.wait_until_ready().unwrap());
    assert_holds(&mut client, &topic, 1, 30_000);
    assert_eq!(until_a_write_succeeds(&mut client, &topic), 1);
}

#[test]
#[ignore = "needs root, to mount a file system"]
fn librdkafka_waits_out_a_full_disk_until_retention_has_made_room() {
    const RECORDS: i64 = 300;
    const RECORD_BYTES: usize = 100_000;
    let disk = SmallDisk::for_single_broker();
    let broker = disk.0.start();
    let (mut client, servers) = (broker.connect(), broker.address.to_string());
    let [old, new] = [(); 2].map(|()| client.create_topic(1));
    let producer: BaseProducer = ClientConfig::new()
        .set("bootstrap.servers", &servers)
        .set("enable.idempotence", "true")
        .create()
        .unwrap();
    let end = write_until_refused(&mut client, &old, 500_000);
    for number in 0..RECORDS {
        let record = BaseRecord::<(), _>::to(&new.name).payload(noise(number as u64, RECORD_BYTES));
        producer.send(record).unwrap();
    }
    disk.fill();
    broker.kill();

    let broker = disk.0.start();
    let mut client = broker.connect();
    assert!(producer.flush(Duration::from_secs(2)).is_err(), "the disk had room");
    run(ringmill(&[])
        .args(["config", "set", "--bootstrap-server", &servers, "--topic", &old.name])
        .arg("retention.bytes=1"));
    producer.flush(WAIT_TIMEOUT).unwrap();
    assert_holds(&mut client, &new, RECORDS, RECORD_BYTES);
    assert!(client.start_offset(&old) > end / 2);
    broker.stop();
}

#[test]
#[ignore = "needs root, to mount a file system"]
fn a_lone_broker_whose_disk_fails_stops_and_keeps_all_that_it_acknowledged() {
    let disk = SmallDisk::for_single_broker();
    let mut broker = disk.0.start();
    let topic = broker.connect().create_topic(load::PARTITIONS);
    let traffic = Traffic::start(1, &broker.address.to_string(), &topic);
    for _ in 0..5 {
        traffic.flow(&mut seeded_rng());
        disk.fail();
        assert_eq!(broker.process.until_it_ends().code(), Some(1));
        disk.mend();
        broker = disk.0.start();
    }
    let (acknowledged, mut client) = (traffic.stop(), broker.connect());
    (0..load::PARTITIONS)
        .for_each(|it| acknowledged.assert_all_in(it, &client.read_all(&topic, it)));
    broker.stop();
}

fn under_traffic(cluster: &Cluster) -> (Topic, Traffic) {
    let replicas = [[1, 2, 3], [2, 1, 3]].repeat(load::PARTITIONS as usize / 2);
    let replicas = Vec::from_iter(replicas.iter().map(|it| &it[..]));
    let topic = cluster.create_topic(&replicas, &[("min.insync.replicas", "2")]);
    let traffic = Traffic::start(1, &cluster.servers(), &topic);
    traffic.flow(&mut seeded_rng());
    (topic, traffic)
}

#[test]
#[ignore = "needs root, to mount a file system"]
fn a_broker_whose_disk_fills_under_load_steps_aside_and_comes_back_by_itself() {
    let (disk, cluster) = SmallDisk::in_cluster();
    let (topic, traffic) = under_traffic(&cluster);
    wait_until("the reserve", || disk.reserve_pieces() == 16);
    disk.fill();
    cluster.until(&topic, "the full broker to leave", |view| view.isr == [2, 3]);
    traffic.flow(&mut seeded_rng());
    disk.free();
    cluster.until_in_sync(&topic);
    cluster.finish_with(&topic, &traffic.stop());
}

#[test]
#[ignore = "needs root, to mount a file system"]
fn a_broker_whose_disk_fails_under_load_stops_and_loses_nothing() {
    let (disk, mut cluster) = SmallDisk::in_cluster();
    let (topic, traffic) = under_traffic(&cluster);
    disk.fail();
    cluster.until_it_fails(1);
    cluster.until(&topic, "new leaders", |view| view.isr == [2, 3]);
    traffic.flow(&mut seeded_rng());

    disk.mend();
    cluster.restart(&[1]);
    cluster.finish_with(&topic, &traffic.stop());
}

#[test]
#[ignore = "needs root, to mount a file system"]
fn a_broker_whose_second_disk_fails_under_load_goes_on_with_its_first() {
    let (disk, mut cluster) =
        (SmallDisk::mount(&Setup::new()), Cluster::start(&Cluster::DEDICATED, &SETTINGS));
    cluster.stop(1);
    let setup = &mut cluster.nodes.get_mut(&1).unwrap().setup;
    let dirs = format!("{},{}", setup.data_dir().display(), disk.0.data_dir().display());
    *setup = setup.clone().set("log.dirs", dirs);
    cluster.restart(&[1]);
    let (topic, traffic) = under_traffic(&cluster);
    let is_in =
        |setup: &Setup, index| setup.data_dir().join(format!("{}-{index}", *topic.name)).exists();
    wait_until("the directories", || {
        (0..load::PARTITIONS).all(|it| is_in(&disk.0, it) || is_in(&cluster.nodes[&1].setup, it))
    });
    let doomed = Vec::from_iter((0..load::PARTITIONS).map(|index| is_in(&disk.0, index)));
    assert!(doomed.contains(&true) && doomed.contains(&false));

    disk.fail();
    wait_until("its replicas to leave", || {
        let views = cluster.connect(2).views(&topic);
        views.iter().map(|view| !view.isr.contains(&1)).eq(doomed.iter().copied())
    });
    traffic.flow(&mut seeded_rng());
    cluster.stop(1);
    disk.mend();
    cluster.restart(&[1]);
    let acknowledged = traffic.stop();
    assert_eq!(cluster.process(1).lines_with("ERROR"), [""; 0]);
    for (index, view) in (0..).zip(cluster.until_in_sync(&topic)) {
        acknowledged.assert_all_in(index, &cluster.connect(view.leader).read_all(&topic, index));
    }
}
