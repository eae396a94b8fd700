//! Three brokers and a real S3 server.

use kafka_protocol::ResponseError::KafkaStorageError;
use ringmill_tests::{
    Cluster, Minio,
    load::{PARTITIONS, Traffic},
    scratch_dir, seeded_rng, sized,
};
use tempfile::TempDir;

use super::*;
use crate::monitoring::Http;

const SPREAD: [&[i32]; 6] =
    [&[1, 2, 3], &[2, 3, 1], &[3, 1, 2], &[1, 3, 2], &[2, 1, 3], &[3, 2, 1]];
const SEGMENT_BYTES: u64 = 1 << 20;

fn start() -> (TempDir, Minio, Cluster) {
    let dir = TempDir::new_in(scratch_dir()).unwrap();
    let minio = Minio::start(scratch_dir().parent().unwrap(), dir.path()).unwrap();
    let own = [
        ("ringmill.remote.url", &*minio.url()),
        (INTERVAL, "1000"),
        ("ringmill.remote.cache.bytes", "16777216"),
        ("ringmill.http.listener", "127.0.0.1:0"),
        ("broker.session.timeout.ms", "3000"),
        ("min.insync.replicas", "2"),
    ];
    let cluster =
        Cluster::start_with_env(&Cluster::COMBINED, &[&QUICK[..], &own].concat(), &minio.env());
    (dir, minio, cluster)
}

/// Over all running brokers.
fn metric(cluster: &Cluster, name: &str, labels: &str) -> f64 {
    let of = |id| Http::of(cluster.process(id)).scrape().sum(name, labels);
    cluster.brokers().into_iter().filter_map(of).sum()
}

fn local_bytes(cluster: &Cluster, id: i32, topic: &Topic) -> u64 {
    let segments =
        (0..PARTITIONS).flat_map(|it| cluster.nodes[&id].setup.segments(&topic.name, it));
    segments.filter_map(|path| path.metadata().ok()).map(|it| it.len()).sum()
}

fn leader_of(cluster: &Cluster, topic: &Topic, partition: i32) -> Client {
    let views = cluster.until(topic, "leaders", |it| cluster.brokers().contains(&it.leader));
    let mut leader = cluster.connect(views[partition as usize].leader);
    let latest = topic.list_offsets([(partition, -1)]);
    wait_until("a known end", || leader.list_offset(10, &latest).is_ok());
    leader
}

fn read_all(client: &mut Client, topic: &Topic, partition: i32) -> Vec<batches::Stored> {
    let (end, mut all) = (client.end_offset(topic, partition), Vec::new());
    while let next = all.len() as i64
        && next < end
    {
        all.extend(read(client, topic, partition, next));
    }
    all
}

#[test]
fn history_outlives_the_kills_of_leaders_and_of_the_store() {
    let ((_dir, mut minio, mut cluster), mut rng) = (start(), seeded_rng());
    let retention = sized(SEGMENT_BYTES / 2, 4 * SEGMENT_BYTES);
    let local = [TIERED[0], ("local.retention.bytes", &*retention.to_string())];
    let (topic, early) =
        (cluster.create_topic(&SPREAD, &local), cluster.create_topic(&[&[1]], &ALL_REMOTE));
    cluster.connect(1).produce(&early, 0, batches::plain(["early"])).unwrap();
    until_offset(&mut cluster.connect(1), &early, LOCAL_START, 1);
    let traffic = Traffic::start(3, &cluster.servers(), &topic);
    let until_flat = |cluster: &Cluster| {
        let most = PARTITIONS as u64 * (retention + 2 * SEGMENT_BYTES);
        let is_flat = |id| local_bytes(cluster, id, &topic) <= most;
        wait_until("the local files to go", || cluster.brokers().into_iter().all(is_flat));
    };
    let (goal, mut peaks) = ((20 * PARTITIONS as u64 * retention) as f64, Vec::new());
    for round in 0.. {
        traffic.flow(&mut rng);
        if round % 3 == 1 {
            minio.kill();
            traffic.flow(&mut rng);
            wait_until("the metrics to tell", || {
                metric(&cluster, "ringmill_remote_usable", "") == 0.0
                    && metric(&cluster, "ringmill_remote_failing_partitions", "") > 0.0
                    && metric(&cluster, "ringmill_remote_errors_total", "") > 0.0
                    && metric(&cluster, "ringmill_remote_lag_seconds", "") > 0.0
            });
            let mut client = cluster.connect(1);
            wait_until("a retriable error", || {
                client.fetch(&early, 0, 0) == Err(KafkaStorageError)
            });
            minio.restart().unwrap();
            cluster.process(1).wait_for_line("Connection refused");
        } else {
            // Broker 1 stays, so that its memory shows a leak.
            let victim = 2 + round % 2;
            cluster.kill(victim);
            traffic.flow(&mut rng);
            cluster.restart(&[victim]);
            cluster.until_in_sync(&topic);
            let servers = cluster.servers();
            let words = "cluster elect-leaders --election-type preferred --all-topic-partitions";
            run(&format!("{words} --bootstrap-server {servers}"), &[]);
        }
        peaks.push(cluster.process(1).peak_memory_mib());
        if round >= 2 && metric(&cluster, "ringmill_remote_bytes", &topic.name) >= goal {
            break;
        }
    }
    let acknowledged = traffic.stop();
    until_flat(&cluster);
    println!("peak memory of broker 1 by round, in MiB: {peaks:?}");
    assert_eq!(read(&mut cluster.connect(1), &early, 0, 0).len(), 1);

    // An empty replica copies only the tail, and then serves the history as the leader.
    cluster.wipe(2);
    cluster.until_in_sync(&topic);
    cluster.process(2).wait_for_line("the bucket has the earlier records");
    until_flat(&cluster);
    cluster.stop(1);
    for partition in 0..PARTITIONS {
        let mut leader = leader_of(&cluster, &topic, partition);
        let all = read_all(&mut leader, &topic, partition);
        acknowledged.assert_all_in(partition, &all);
        for _ in 0..sized(5, 200) {
            let wanted = &all[rng.usize(..all.len())];
            assert!(read(&mut leader, &topic, partition, wanted.offset).contains(wanted));
            let first = all.iter().find(|it| it.timestamp >= wanted.timestamp).unwrap();
            let by_time = topic.list_offsets([(partition, wanted.timestamp)]);
            assert_eq!(leader.list_offset(10, &by_time).unwrap().offset, first.offset);
        }
    }
    assert!(metric(&cluster, "ringmill_remote_cache_bytes", "") <= 2.0 * 16777216.0);
    let (code, report) = run(&format!("log verify {}", minio.url()), &minio.env());
    assert_eq!(code, 0, "{report}");
}

#[test]
fn a_cluster_that_has_lost_every_disk_comes_back() {
    let ((_dir, _minio, mut cluster), mut rng) = (start(), seeded_rng());
    let topic = cluster.create_topic(&SPREAD, &TIERED[..1]);
    let traffic = Traffic::start(2, &cluster.servers(), &topic);
    (0..sized(1, 50)).for_each(|_| traffic.flow(&mut rng));
    let (acknowledged, group) = (traffic.stop(), topic.group());
    cluster.at_coordinator((0, &group), |it| it.commit(&topic.commit(&group, 7)));
    // Nothing but the interval makes these go up: no segment has been closed.
    let offsets = offsets_topic();
    for (topic, count) in [(&topic, PARTITIONS), (&offsets, 2)] {
        for partition in 0..count {
            let mut leader = leader_of(&cluster, topic, partition);
            let (end, pending) = (
                leader.end_offset(topic, partition),
                topic.list_offsets([(partition, FIRST_PENDING)]),
            );
            wait_until("the upload", || leader.list_offset(11, &pending).unwrap().offset == end);
        }
    }
    for id in 1..=3 {
        cluster.kill(id);
        let setup = &mut cluster.nodes.get_mut(&id).unwrap().setup;
        fs::remove_dir_all(setup.data_dir()).unwrap();
        *setup = setup.clone().set(RESTORE, true);
    }
    cluster.restart(&[1, 2, 3]);
    let views = cluster.until_in_sync(&topic);
    assert!(views.iter().all(|it| it.replicas.len() == 3));
    let (_, committed) =
        cluster.at_coordinator((0, &group), |it| it.committed(&topic.fetch_offset(&group)));
    assert_eq!(committed, 7);
    for partition in 0..PARTITIONS {
        let mut leader = leader_of(&cluster, &topic, partition);
        let all = read_all(&mut leader, &topic, partition);
        acknowledged.assert_all_in(partition, &all);
        assert_eq!(
            leader.produce(&topic, partition, batches::plain(["new"])),
            Ok(all.len() as i64)
        );
    }
    assert!((1..=3).all(|id| local_bytes(&cluster, id, &topic) < 100_000), "no history is copied");
}
