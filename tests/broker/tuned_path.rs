//! The broker really runs as designed: direct I/O, pinned shards, connections that follow data.

use std::{
    collections::{BTreeMap, VecDeque},
    fs,
    path::PathBuf,
};

use ringmill_core::runtime::native::allowed_cpus;
use ringmill_tests::{
    Broker, Setup,
    batches::{noise, plain, sequenced},
    requests::{FETCH, PRODUCE, appended, fetched},
    wait_for, wait_until,
};

use crate::monitoring::Http;

/// The path and the flags of each descriptor that is open in the data directory.
fn open_files(setup: &Setup, broker: &Broker) -> Vec<(PathBuf, i32)> {
    let (proc_dir, data_dir) =
        (broker.process.proc_dir(), setup.data_dir().canonicalize().unwrap());
    let describe = |entry: fs::DirEntry| {
        let path = fs::read_link(entry.path()).ok()?;
        let info = fs::read_to_string(proc_dir.join("fdinfo").join(entry.file_name())).ok()?;
        let flags = info.lines().find_map(|line| line.strip_prefix("flags:"))?.trim();
        // The number may have been reused for another file meanwhile.
        let is_same = fs::read_link(entry.path()).ok()? == path;
        (is_same && path.starts_with(&data_dir))
            .then(|| (path, i32::from_str_radix(flags, 8).unwrap()))
    };
    fs::read_dir(proc_dir.join("fd")).unwrap().flatten().filter_map(describe).collect()
}

/// The CPUs that each shard's thread may run on, by the thread's name.
fn shard_cpus(broker: &Broker) -> BTreeMap<String, Vec<usize>> {
    let mut tasks: Vec<_> = (fs::read_dir(broker.process.proc_dir().join("task")).unwrap())
        .map(|task| task.unwrap().path())
        .collect();
    // A shard's helper threads may inherit its name, but they start after it.
    tasks.sort_by_key(|task| task.file_name().unwrap().to_str().unwrap().parse::<u32>().unwrap());
    let mut shards = BTreeMap::new();
    for status in tasks.iter().filter_map(|task| fs::read_to_string(task.join("status")).ok()) {
        let field = |name| status.lines().find_map(|line| line.strip_prefix(name)).unwrap().trim();
        let cpus = field("Cpus_allowed_list:").split(',').flat_map(|range| {
            let (first, last) = range.split_once('-').unwrap_or((range, range));
            first.parse().unwrap()..=last.parse().unwrap()
        });
        shards.entry(field("Name:").to_owned()).or_insert(cpus.collect());
    }
    shards.retain(|name: &String, _| name.starts_with("shard-"));
    shards
}

fn moves_to(broker: &Broker, shard: i32) -> usize {
    broker.process.lines_with(&format!("moves to shard {shard}")).len()
}

#[test]
fn abandoned_cold_fetches_leak_no_descriptor() {
    const PARTITIONS: i32 = 50;
    let setup = Setup::new().set("ringmill.shards", 1);
    let broker = setup.start();
    let topic = broker.connect().create_topic(PARTITIONS);
    broker.connect().call(PRODUCE, &topic.produce((0..PARTITIONS).map(|at| (at, plain(["v"])))));
    broker.stop();

    let broker = setup.start();
    for partition in 0..PARTITIONS {
        broker.connect().send(FETCH, &topic.fetch([(partition, 0)]));
    }
    let mut client = broker.connect();
    for partition in 0..PARTITIONS {
        assert_eq!(client.values(&topic, partition), ["v"]);
    }
    client.delete_topic(&topic);
    let is_segment = |path: &PathBuf| path.to_str().unwrap().contains("00.log");
    let has_segments = || open_files(&setup, &broker).iter().any(|(path, _)| is_segment(path));
    wait_until("all segments to be closed", || !has_segments());
}

#[test]
fn segments_and_journals_are_open_for_direct_io() {
    for durability in ["sync", "write"] {
        let setup = Setup::new().set("ringmill.durability", durability);
        let broker = setup.start();
        let mut client = broker.connect();
        let topic = client.create_topic(2);
        let data_files = wait_for("two open segments and two open journals", || {
            for (partition, bytes) in [(0, 10), (1, 10), (0, 900_000), (1, 900_000)] {
                client.produce(&topic, partition, plain([noise(0, bytes)])).unwrap();
            }
            let open = open_files(&setup, &broker);
            let [segments, journals] = [".log", ".journal"].map(|suffix| {
                let is_data =
                    |path: &str| path.ends_with(suffix) && !path.ends_with("metadata.log");
                open.iter()
                    .filter(|(path, _)| is_data(path.to_str().unwrap()))
                    .cloned()
                    .collect::<Vec<_>>()
            });
            (segments.len() >= 2 && journals.len() >= 2).then(|| [segments, journals].concat())
        });
        for (path, flags) in data_files {
            assert_ne!(flags & libc::O_DIRECT, 0, "{path:?} has flags {flags:o}");
        }
    }
}

#[test]
fn each_usable_cpu_has_one_pinned_shard() {
    let count = std::thread::available_parallelism().unwrap().get();
    let broker = Setup::new().unset("ringmill.shards").start();
    let expected = (0..count).map(|shard| format!("shard-{shard}"));
    let expected = expected.zip(allowed_cpus().unwrap().into_iter().map(|cpu| vec![cpu]));
    assert_eq!(shard_cpus(&broker), expected.collect());
}

#[test]
fn shards_that_do_not_match_the_cpus_are_not_pinned() {
    let cpus = allowed_cpus().unwrap();
    for shards in [cpus.len() - 1, cpus.len() + 1].into_iter().filter(|&it| it > 0) {
        let broker = Setup::new().set("ringmill.shards", shards).start();
        assert_eq!(Vec::from_iter(shard_cpus(&broker).into_values()), vec![cpus.clone(); shards]);
    }
}

#[test]
fn a_small_memory_budget_gets_fewer_shards() {
    let broker =
        Setup::new().unset("ringmill.shards").set("ringmill.memory.bytes", 400 << 20).start();
    assert_eq!(shard_cpus(&broker).len(), 1);
}

#[test]
fn a_hot_shard_gives_a_partition_away_under_requests_in_flight() {
    let setup = Setup::new()
        .set("ringmill.shard.balance.interval.ms", 100)
        .set("ringmill.shard.hot.percent", 0);
    let broker = setup.start();
    let mut client = broker.connect();
    let (topic, mut in_flight, mut end) = (client.create_topic(4), VecDeque::new(), 0);
    wait_until("a move", || {
        for _ in 0..100 {
            // They are on one shard.
            let request =
                topic.produce([0, 2].map(|partition| (partition, plain([end.to_string()]))));
            in_flight.push_back((end, client.send(PRODUCE, &request)));
            end += 1;
            if in_flight.len() > 20 {
                let (offset, pending) = in_flight.pop_front().unwrap();
                assert_eq!(appended(&client.receive(pending)), [Ok(offset); 2]);
            }
        }
        !broker.process.lines_with("has moved from shard 1 to shard 0").is_empty()
    });
    for (offset, pending) in in_flight {
        assert_eq!(appended(&client.receive(pending)), [Ok(offset); 2]);
    }
    broker.kill();
    let broker = setup.start();
    for partition in [0, 2] {
        assert_eq!(
            broker.connect().values(&topic, partition),
            Vec::from_iter((0..end).map(|it| it.to_string()))
        );
    }
}

#[test]
fn records_that_have_left_the_cache_are_sent_from_the_page_cache() {
    let setup = Setup::new()
        .set("ringmill.shards", 1)
        .set("ringmill.http.listener", "127.0.0.1:0")
        .set("log.segment.bytes", 3 << 20);
    let broker = setup.start();
    let mut client = broker.connect();
    let topic = client.create_topic(1);
    for number in 0..200 {
        client.produce(&topic, 0, plain([noise(number, 40_000)])).unwrap();
    }
    broker.stop();
    let broker = setup.start();
    for _ in 0..3 {
        let records = broker.connect().read_all(&topic, 0);
        assert!(
            records.len() == 200
                && (0..)
                    .zip(records)
                    .all(|(number, it)| it.value.as_deref() == Some(noise(number, 40_000)))
        );
    }
    let sent =
        Http::of(&broker.process).scrape().sum("ringmill_page_cache_bytes_total", "").unwrap();
    assert!(sent > 12e6, "{sent} of 24 MB");
}

#[test]
fn a_producer_follows_its_partition_with_requests_in_flight() {
    let broker = Setup::new().log_filter("debug").start();
    let mut client = broker.connect();
    let (topic, producer) = (client.create_topic(2), client.init_producer());
    let (mut ends, mut in_flight) = ([0, 0], VecDeque::new());
    // Partition N is on shard 1 - N. The first phase may find the connection in place already.
    for (phase, partition) in [0, 1, 0, 1].into_iter().enumerate() {
        let (moves, end) = (moves_to(&broker, 1 - partition), &mut ends[partition as usize]);
        wait_for("the connection to move", || {
            for _ in 0..100 {
                let request = topic.produce([(partition, sequenced(producer, *end, 1))]);
                in_flight.push_back((i64::from(*end), client.send(PRODUCE, &request)));
                *end += 1;
                if in_flight.len() > 20 {
                    let (offset, pending) = in_flight.pop_front().unwrap();
                    assert_eq!(appended(&client.receive(pending)), [Ok(offset)]);
                }
            }
            (phase == 0 || moves_to(&broker, 1 - partition) > moves).then_some(())
        });
    }
    for (offset, pending) in in_flight {
        assert_eq!(appended(&client.receive(pending)), [Ok(offset)]);
    }
    for (partition, end) in (0..).zip(ends) {
        assert_eq!(client.read_all(&topic, partition).len(), end as usize);
    }
}

#[test]
fn a_consumer_follows_its_partition_and_keeps_its_session() {
    let broker = Setup::new().log_filter("debug").start();
    let topic = broker.connect().create_topic(2);
    for partition in 0..2 {
        broker.connect().produce(&topic, partition, plain([noise(0, 5000)])).unwrap();
    }
    let mut client = broker.connect();
    let session_id =
        client.call(FETCH, &topic.fetch([(0, 1), (1, 1)]).with_session_epoch(0)).session_id;
    let mut epochs = 1..;
    for (phase, partition) in [0, 1, 0].into_iter().enumerate() {
        let moves = moves_to(&broker, 1 - partition);
        let request = topic.fetch([(partition, 0), (1 - partition, 1)]).with_session_id(session_id);
        wait_for("the connection to move", || {
            let sent: Vec<_> = (epochs.by_ref().take(100))
                .map(|epoch| client.send(FETCH, &request.clone().with_session_epoch(epoch)))
                .collect();
            for pending in sent {
                assert_eq!(fetched(&client.receive(pending)), [(partition, Ok(vec![0]))]);
            }
            (phase == 0 || moves_to(&broker, 1 - partition) > moves).then_some(())
        });
    }
}

#[test]
fn a_connection_with_even_traffic_stays() {
    let broker = Setup::new().log_filter("debug").start();
    let mut client = broker.connect();
    let topic = client.create_topic(2);
    for offset in 0..300 {
        let request = topic.produce([(0, plain(["v"])), (1, plain(["v"]))]);
        assert_eq!(appended(&client.call(PRODUCE, &request)), [Ok(offset); 2]);
    }
    assert_eq!(moves_to(&broker, 0) + moves_to(&broker, 1), 0);
}
