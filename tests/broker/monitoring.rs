//! The HTTP listener, its metrics, and the dashboard and alert rules that are shipped.

use std::{
    collections::{BTreeMap, BTreeSet},
    io::{Read, Write},
    net::{SocketAddr, TcpStream},
};

use kafka_protocol::messages::GroupId;
use ringmill_core::batch::Codec;
use ringmill_tests::{
    Cluster, Port, Process, Setup, WAIT_TIMEOUT,
    batches::{noise, plain, timed},
    now_ms,
    requests::PRODUCE,
    ringmill, wait_for, wait_until,
};
use rustix::process::Signal;

const LISTENER: &str = "ringmill.http.listener";
const ANY_PORT: &str = "127.0.0.1:0";
const SHIPPED: [&str; 2] = [
    include_str!("../../packaging/monitoring/alerts.yml"),
    include_str!("../../packaging/monitoring/grafana-dashboard.json"),
];

pub struct Http(SocketAddr);

/// By the name with its labels, as they are written.
pub struct Samples(BTreeMap<String, f64>);

impl Http {
    pub fn of(process: &Process) -> Http {
        let line = process.wait_for_line("metrics at http://");
        let (_, rest) = line.split_once("http://").unwrap();
        Http(rest.split_once('/').unwrap().0.parse().unwrap())
    }

    /// The status and the body.
    fn exchange(&self, request: &[u8]) -> (u16, String) {
        let (mut socket, mut response) = (TcpStream::connect(self.0).unwrap(), String::new());
        socket.set_read_timeout(Some(WAIT_TIMEOUT)).unwrap();
        socket.write_all(request).unwrap();
        socket.read_to_string(&mut response).unwrap();
        let (head, body) = response.split_once("\r\n\r\n").unwrap();
        let length = format!("Content-Length: {}\r\n", body.len());
        assert!(request.starts_with(b"HEAD") || head.contains(&length), "{head}");
        (head["HTTP/1.1 ".len()..][..3].parse().unwrap(), body.to_owned())
    }

    pub fn get(&self, path: &str) -> (u16, String) {
        self.exchange(format!("GET {path} HTTP/1.1\r\nHost: localhost\r\n\r\n").as_bytes())
    }

    pub fn scrape(&self) -> Samples {
        let (mut samples, (status, text)) = (BTreeMap::new(), self.get("/metrics"));
        assert_eq!(status, 200);
        for line in text.lines().filter(|line| !line.starts_with('#')) {
            let (series, value) = line.rsplit_once(' ').unwrap();
            assert!(samples.insert(series.to_owned(), value.parse().unwrap()).is_none(), "{line}");
        }
        Samples(samples)
    }
}

impl Samples {
    /// Of the series that have this name, and this text in their labels. `None` if there is none.
    pub fn sum(&self, name: &str, labels: &str) -> Option<f64> {
        let suits =
            |series: &str| series.split('{').next() == Some(name) && series.contains(labels);
        self.0.iter().filter(|it| suits(it.0)).map(|it| *it.1).reduce(|a, b| a + b)
    }
}

#[test]
fn the_figures_follow_the_traffic_and_every_shipped_query_has_its_metrics() {
    let setup = Setup::new().set(LISTENER, ANY_PORT).set("offsets.topic.num.partitions", 2);
    let broker = setup.start();
    let (http, mut client) = (Http::of(&broker.process), broker.connect());
    let topic = client.create_topic(2);
    let now = now_ms();
    let batches = [
        timed(Codec::None, &[now - 900_000; 2]),
        timed(Codec::None, &[now - 300_000; 3]),
        timed(Codec::None, &[now]),
    ];
    let small_bytes = batches.iter().map(Vec::len).sum::<usize>();
    batches.into_iter().for_each(|batch| _ = client.produce(&topic, 0, batch).unwrap());
    let large = plain([noise(0, 900_000)]);
    client.produce(&topic, 1, large.clone()).unwrap();
    client.call(PRODUCE, &topic.produce([(2, plain(["v"]))]));
    assert_eq!(client.fetch(&topic, 0, 0).unwrap().len(), small_bytes);
    client.await_group(&topic);
    let odd_group = GroupId("a\"b\\c\n} 1 注文".into());
    wait_until("the other coordinator", || client.commit(&topic.commit(&odd_group, 6)).is_ok());
    client.commit(&topic.commit(&topic.group(), 3)).unwrap();

    let samples = http.scrape();
    let of_topic = format!("{{topic=\"{}\"", *topic.name);
    let of_group = format!("consumergroup=\"{}\"", *topic.group());
    let of_odd_group = r#"consumergroup="a\"b\\c\n} 1 注文""#;
    for (name, labels, expected) in [
        ("ringmill_ready", "", 1),
        ("ringmill_controller_active", "", 1),
        ("kafka_brokers", "", 1),
        ("ringmill_connections", "", 1),
        ("ringmill_requests_total", "\"Produce\"", 5),
        ("ringmill_requests_total", "\"FetchConsumer\"", 1),
        ("ringmill_request_duration_seconds_bucket", "\"Produce\",le=\"+Inf\"", 5),
        ("ringmill_produce_errors_total", "\"UnknownTopicOrPartition\"", 1),
        ("ringmill_topic_produced_records_total", &of_topic, 7),
        ("ringmill_topic_produced_bytes_total", &of_topic, small_bytes + large.len()),
        ("ringmill_topic_size_bytes", &of_topic, small_bytes + large.len()),
        ("ringmill_topic_fetched_bytes_total", &of_topic, small_bytes),
        ("ringmill_commit_duration_seconds_count", "\"segment\"", 1),
        ("ringmill_cache_misses_total", "", 0),
        ("kafka_topic_partitions", &of_topic, 2),
        ("kafka_topic_partition_current_offset", &of_topic, 7),
        ("kafka_consumergroup_current_offset", &of_group, 3),
        ("kafka_consumergroup_lag", &of_group, 3),
        ("kafka_consumergroup_lag_sum", &of_group, 3),
        ("kafka_consumergroup_lag", of_odd_group, 0),
        ("ringmill_consumergroup_lag_seconds", of_odd_group, 0),
    ] {
        assert_eq!(samples.sum(name, labels), Some(expected as f64), "{name} {labels}");
    }
    let seconds = samples.sum("ringmill_consumergroup_lag_seconds", &of_group).unwrap();
    assert!((300.0..900.0).contains(&seconds), "{seconds}");
    assert!(samples.sum("ringmill_commit_rounds_total", "") >= Some(3.0));
    assert!(samples.sum("ringmill_cache_hits_total", "") >= Some(1.0));
    wait_until("a probe", || {
        http.scrape().sum("ringmill_shard_stall_seconds_count", "") > Some(0.0)
    });

    for file in SHIPPED {
        let words = file.split(|letter: char| !letter.is_ascii_alphanumeric() && letter != '_');
        let is_metric =
            |word: &&str| ["ringmill_", "kafka_", "process_"].iter().any(|it| word.starts_with(it));
        let named = BTreeSet::from_iter(words.filter(is_metric));
        assert!(named.len() > 10);
        // These need TLS, an open transaction, a follower, a link and a bucket. Other tests have them.
        let needs_more =
            ["certificate_", "partition_last_", "follower_", "link_", "mirror_", "remote_"]
                .map(|it| format!("ringmill_{it}"));
        let named = named.iter().filter(|name| !needs_more.iter().any(|it| name.starts_with(it)));
        named.for_each(|name| assert!(samples.sum(name, "").is_some(), "{name}"));
    }
    serde_json::from_str::<serde_json::Value>(SHIPPED[1]).unwrap();

    broker.stop();
    let broker = setup.start();
    let http = Http::of(&broker.process);
    let samples = wait_for("the group to be loaded", || {
        Some(http.scrape()).filter(|it| it.sum("kafka_consumergroup_lag", &of_group).is_some())
    });
    assert!(samples.sum("ringmill_consumergroup_lag_seconds", &of_group) > Some(seconds));
    assert!(samples.sum("ringmill_cache_misses_total", "") >= Some(1.0));
}

#[test]
fn a_link_shows_what_it_has_copied_and_what_it_lacks() {
    let setup = || Setup::new().set("offsets.topic.num.partitions", 1);
    let source = setup().start();
    let broker = setup().set(LISTENER, ANY_PORT).set("ringmill.link.sync.interval.ms", 100).start();
    let link = |words: String| {
        let mut command = ringmill(&[]);
        command.arg("link").args(words.split(' ')).args(["--link", "l", "--bootstrap-server"]);
        assert!(command.arg(broker.address.to_string()).output().unwrap().status.success());
    };
    let (http, mut there) = (Http::of(&broker.process), source.connect());
    let until = |name: &str, value: usize| {
        wait_until(name, || http.scrape().sum(name, "link=\"l\"") == Some(value as f64))
    };
    let (topic, batch) = (there.create_topic(1), plain(["a", "b"]));
    there.create_topic_as(broker.connect().create_topic(1), 1, &[]);
    there.produce(&topic, 0, batch.clone()).unwrap();
    link(format!("create --source {}", source.address));
    until("ringmill_link_copied_bytes_total", batch.len());
    until("ringmill_link_left_out_topics", 1);
    until("ringmill_mirror_lag_offsets", 0);
    until("ringmill_mirror_may_lack_tombstones", 0);
    assert!(http.scrape().sum("ringmill_link_sync_age_seconds", "").is_some());

    link("pause".into());
    until("ringmill_link_paused", 1);
    there.produce(&topic, 0, plain(["c", "d", "e"])).unwrap();
    there.delete_records(&topic, 5).unwrap();
    wait_until("a lag", || http.scrape().sum("ringmill_mirror_lag_seconds", "") > Some(0.0));
    link("resume".into());
    until("ringmill_link_skipped_offsets_total", 3);
    there.delete_topic(&topic);
    until("ringmill_mirror_stopped", 1);
}

#[test]
fn open_transactions_and_compaction_show() {
    let broker = (Setup::new().set(LISTENER, ANY_PORT).set("log.cleaner.backoff.ms", 20))
        .set("transaction.state.log.num.partitions", 1)
        .start();
    let (http, mut client) = (Http::of(&broker.process), broker.connect());
    let topic = client.create_topic(1);
    let init = topic.init_transactor(60_000);
    let transactor = wait_for("the coordinator", || client.init_transactor(&init).ok());
    client.begin(&transactor, &topic, &[0], "v");
    let samples = http.scrape();
    assert_eq!(samples.sum("ringmill_open_transactions", ""), Some(1.0));
    assert_eq!(samples.sum("ringmill_partition_last_stable_offset", &topic.name), Some(0.0));
    wait_until("an age", || {
        http.scrape().sum("ringmill_oldest_open_transaction_seconds", "") > Some(0.0)
    });
    client.end(&transactor, true).unwrap();
    wait_until("its end", || http.scrape().sum("ringmill_open_transactions", "") == Some(0.0));
    assert_eq!(http.scrape().sum("ringmill_partition_last_stable_offset", ""), None);

    let settings = [("cleanup.policy", "compact"), ("max.compaction.lag.ms", "1")];
    let compacted = client.create_topic_with(1, &settings);
    let mut produce = ringmill_tests::ringmill(&[]);
    produce.args(["produce", "--key-separator", ":", "--topic", &compacted.name]);
    produce.arg("--bootstrap-server").arg(broker.address.to_string());
    let mut producer = produce.stdin(std::process::Stdio::piped()).spawn().unwrap();
    producer.stdin.take().unwrap().write_all(b"k:1\nk:2\n").unwrap();
    assert!(producer.wait().unwrap().success());
    wait_until("a compaction", || http.scrape().sum("ringmill_compactions_total", "") >= Some(1.0));
    assert_eq!(http.scrape().sum("ringmill_uncleanable_partitions", ""), Some(0.0));
}

#[test]
fn a_cluster_reports_each_series_once_and_shows_a_lost_broker() {
    let settings = [
        (LISTENER, ANY_PORT),
        ("offsets.topic.num.partitions", "1"),
        ("offsets.topic.replication.factor", "1"),
    ];
    let mut cluster = Cluster::start(&Cluster::DEDICATED, &settings);
    let total = |cluster: &Cluster, name: &str, labels: &str| {
        let nodes = cluster.brokers().into_iter().chain([4]);
        let each = nodes.filter_map(|id| Http::of(cluster.process(id)).scrape().sum(name, labels));
        each.sum::<f64>() as i32
    };
    let (coordinator, ()) = cluster.at_coordinator((0, "any"), |_| Ok(()));
    let (leader, follower) = (coordinator % 3 + 1, (coordinator + 1) % 3 + 1);
    let topic = cluster.create_topic(&[&[leader, follower]], &[("min.insync.replicas", "2")]);
    cluster.create_topic(&[&[follower]], &[]);
    cluster
        .connect(leader)
        .produce(&topic, 0, timed(Codec::None, &[now_ms() - 300_000; 5]))
        .unwrap();
    cluster.at_coordinator((0, "any"), |it| it.commit(&topic.commit(&topic.group(), 1)));

    let of_topic = &format!("topic=\"{}\"", *topic.name);
    wait_until("the lag", || {
        total(&cluster, "ringmill_consumergroup_lag_seconds", of_topic) >= 300
    });
    assert_eq!(total(&cluster, "kafka_consumergroup_lag", of_topic), 4);
    assert_eq!(total(&cluster, "kafka_topic_partition_current_offset", of_topic), 5);
    assert_eq!(total(&cluster, "kafka_topic_partition_replicas", of_topic), 2);
    assert_eq!(total(&cluster, "kafka_brokers", ""), 3);
    assert!(total(&cluster, "ringmill_response_bytes_total", "FetchFollower") > 0);
    assert_eq!(Http::of(cluster.process(4)).get("/readyz").0, 200);

    cluster.kill(follower);
    for name in [
        "ringmill_isr_shrinks_total",
        "ringmill_under_replicated_partitions",
        "ringmill_under_min_isr_partitions",
        "ringmill_offline_partitions",
        "ringmill_fenced_brokers",
    ] {
        wait_until(name, || total(&cluster, name, "") == 1);
    }
    cluster.restart(&[follower]);
    wait_until("the ISR to grow", || total(&cluster, "ringmill_isr_expands_total", "") >= 1);
    wait_until("health", || total(&cluster, "ringmill_under_replicated_partitions", "") == 0);
}

#[test]
fn a_node_that_cannot_start_yet_is_healthy_and_not_ready() {
    let absent_controller = Port::free();
    let setup = (Setup::new().set(LISTENER, ANY_PORT).set("process.roles", "broker"))
        .set("controller.quorum.voters", format!("9@{}", absent_controller.address()));
    let mut process = setup.spawn();
    let http = Http::of(&process);
    assert_eq!(http.get("/healthz"), (200, "ok\n".to_owned()));
    assert_eq!(http.get("/readyz"), (503, "waiting for the controllers\n".to_owned()));
    assert_eq!(http.scrape().sum("ringmill_ready", ""), Some(0.0));
    process.stop_with(Signal::TERM);
}

#[test]
fn bad_and_idle_connections_keep_no_check_out() {
    let broker = Setup::new().set(LISTENER, ANY_PORT).start();
    let http = Http::of(&broker.process);
    let _idle = Vec::from_iter((0..50).map(|_| TcpStream::connect(http.0).unwrap()));
    assert_eq!(http.get("/readyz?verbose").0, 200);
    assert_eq!(http.get("/").0, 404);
    assert_eq!(http.exchange(b"HEAD /metrics HTTP/1.0\n\n"), (200, String::new()));
    assert_eq!(http.exchange(b"DELETE /metrics HTTP/1.1\r\n\r\n").0, 405);
    assert_eq!(http.exchange(b"\0\0\0\x0a\0\x12\0\0\0\0\0\x01\xff\xff").0, 400);
    let mut endless = b"GET /".to_vec();
    endless.resize(16 << 10, b'a');
    assert_eq!(http.exchange(&endless).0, 400);
}

#[test]
fn a_second_broker_finds_another_port_unless_one_was_chosen() {
    let brokers = [(); 2].map(|()| Setup::new().unset(LISTENER).start());
    let [first, second] = brokers.each_ref().map(|broker| Http::of(&broker.process));
    assert!(first.0 != second.0 && first.0.ip().is_loopback() && second.0.ip().is_loopback());
    assert_eq!([first.get("/healthz").0, second.get("/healthz").0], [200; 2]);
    let refusal = Setup::new().set(LISTENER, second.0).spawn().refusal();
    assert!(refusal.contains(LISTENER) && refusal.contains("in use"), "{refusal}");
    assert!(Setup::new().set(LISTENER, "9404").spawn().refusal().contains("host:port"));
}
