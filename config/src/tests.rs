use std::{
    collections::{BTreeMap, BTreeSet},
    path::PathBuf,
};

use ringmill_core::{BrokerId, batch::TimestampType};
use ringmill_storage::{Durability, LogConfig};

use crate::{
    table::{broker_key, broker_keys, classify, topic_keys},
    *,
};

/// The keys and values of the `server.properties` that Kafka 4 ships.
const STOCK_FILE: &str = "\
# One combined node.
process.roles=broker,controller
node.id=1
controller.quorum.bootstrap.servers=localhost:9093
listeners=PLAINTEXT://:9092,CONTROLLER://:9093
inter.broker.listener.name=PLAINTEXT
advertised.listeners=PLAINTEXT://localhost:9092,CONTROLLER://localhost:9093
controller.listener.names=CONTROLLER
listener.security.protocol.map=CONTROLLER:PLAINTEXT,PLAINTEXT:PLAINTEXT,SSL:SSL,\\
    SASL_PLAINTEXT:SASL_PLAINTEXT,SASL_SSL:SASL_SSL
num.network.threads=3
num.io.threads=8
socket.send.buffer.bytes=102400
socket.receive.buffer.bytes=102400
socket.request.max.bytes=104857600
log.dirs=/tmp/kraft-combined-logs
num.partitions=1
num.recovery.threads.per.data.dir=1
offsets.topic.replication.factor=1
share.coordinator.state.topic.replication.factor=1
share.coordinator.state.topic.min.isr=1
transaction.state.log.replication.factor=1
transaction.state.log.min.isr=1
log.retention.hours=168
log.segment.bytes=1073741824
log.retention.check.interval.ms=300000
";

/// Loads overrides that are separated by spaces.
fn load(overrides: &str) -> Result<(Settings, Vec<String>), Faults> {
    Settings::load(None, &Vec::from_iter(overrides.split_terminator(' ').map(str::to_owned)))
}

fn settings(overrides: &str) -> Settings {
    load(overrides).unwrap().0
}

fn load_file(text: &str) -> (Settings, Vec<String>) {
    Settings::load(Some(text.as_bytes()), &[]).unwrap()
}

fn overrides(pairs: &[(&str, &str)]) -> BTreeMap<String, String> {
    pairs.iter().map(|&(key, value)| (key.to_owned(), value.to_owned())).collect()
}

fn addresses(settings: &Settings) -> Vec<String> {
    let show = |it: &Listener| format!("{} {} {}", it.name, it.bind, it.advertised);
    settings.listeners.iter().map(show).collect()
}

#[test]
fn nothing_at_all_starts_one_local_node() {
    let (settings, notices) = load("").unwrap();
    assert_eq!(settings.node_id, BrokerId(1));
    assert_eq!(addresses(&settings), ["PLAINTEXT 127.0.0.1:9092 127.0.0.1:9092"]);
    assert_eq!(settings.storage.metadata_log_dir, PathBuf::from("ringmill-data"));
    assert_eq!(
        (settings.network.socket_send_buffer_bytes, settings.storage.cache_bytes),
        (None, None)
    );
    assert!(settings.storage.durability == Durability::Sync && notices.is_empty());
}

#[test]
fn the_stock_file_starts_with_one_notice() {
    let (settings, notices) = load_file(STOCK_FILE);
    assert_eq!(addresses(&settings), ["PLAINTEXT :9092 localhost:9092"]);
    assert_eq!(settings.network.socket_send_buffer_bytes, Some(102_400));
    let [harmless] = &notices[..] else { panic!("{notices:?}") };
    assert!(harmless.contains("num.io.threads, num.network.threads"), "{harmless}");
    assert!(harmless.contains("share.coordinator") && !harmless.contains("log.retention"));
}

#[test]
fn an_untidy_file_means_the_same_as_a_clean_one() {
    let untidy = [
        STOCK_FILE.replace('\n', "\r\n"),
        STOCK_FILE.replace('=', " \t= ").replace("3\n", "3 \t\n\n  ").replace(",C", " , C"),
        STOCK_FILE.replace("PLAINTEXT", "plaintext").replace("broker,", "Broker,"),
        format!("\u{feff}{STOCK_FILE}"),
        format!("\u{feff}{}", STOCK_FILE.split_once('\n').unwrap().1.trim_end()),
    ];
    let (clean, notices) = load_file(STOCK_FILE);
    for text in untidy {
        let (settings, same_notices) = load_file(&text);
        assert_eq!(Settings { values: clean.values.clone(), ..settings }, clean, "{text}");
        assert_eq!(same_notices, notices);
    }
    assert_eq!(settings("ringmill.durability=WRITE").storage.durability, Durability::Write);
}

#[test]
fn overrides_win_over_the_file() {
    let file = b"num.partitions=2\nbroker.rack=a";
    let overrides = ["num.partitions = 5".to_owned(), "broker.rack=".to_owned()];
    let (settings, _) = Settings::load(Some(file), &overrides).unwrap();
    assert_eq!((settings.topics.default_partitions, settings.rack), (5, None));
}

#[test]
fn older_names_work_and_a_shadowed_key_is_noticed() {
    let old = settings("broker.id=7 log.dir=/data metadata.log.dir=/data/");
    assert_eq!((old.node_id, old.storage.metadata_log_dir), (BrokerId(7), "/data".into()));
    let (both, notices) = load("log.dir=/a log.dirs=/b").unwrap();
    assert_eq!(both.storage.metadata_log_dir, PathBuf::from("/b"));
    assert!(notices[0].ends_with("log.dir (log.dirs is set)"), "{notices:?}");
}

#[test]
fn listeners_take_any_port_name_and_address_family() {
    let any_port = settings("listeners=PLAINTEXT://127.0.0.1:0");
    assert_eq!(addresses(&any_port), ["PLAINTEXT 127.0.0.1:0 127.0.0.1:0"]);
    let two = settings(
        "listeners=IN://[::1]:1,out://0.0.0.0:2 advertised.listeners=OUT://example.org:3 \
         listener.security.protocol.map=IN:PLAINTEXT,OUT:PLAINTEXT",
    );
    assert_eq!(addresses(&two), ["IN [::1]:1 [::1]:1", "OUT 0.0.0.0:2 example.org:3"]);
}

#[test]
fn a_fault_is_one_line_with_the_key_and_the_fix() {
    let cases = [
        ("num.partitions=three", "from 1 to 2147483647"),
        ("num.partitions=1\n2", "=1\\n2"),
        ("num.partition=3", "did you mean num.partitions?"),
        ("NODE_ID=3", "did you mean node.id?"),
        ("log.retention.hour=1", "did you mean log.retention.hours?"),
        ("ringmill.colour=red", "no such setting; remove it"),
        ("ssl.crl.location=a", "no such setting; remove it"),
        ("node.id", "key=value"),
        ("log.dirs=", "write a value"),
        ("log.retention.hours=0", "-1 keeps them"),
        ("ringmill.shards=0", "from 1 to 1024"),
        ("ringmill.cache.bytes=16m", "at least 1048576"),
        ("ringmill.durability=none", "sync or write"),
        ("compression.type=none", "producer or uncompressed"),
        ("log.cleanup.policy=compact,keep", "compact or delete"),
        ("log.cleaner.min.cleanable.ratio=NaN", "from 0.0 to 1.0"),
        ("group.consumer.assignors=my.Own", "uniform, range or both"),
        ("group.consumer.heartbeat.interval.ms=45000", "less than group.consumer.session"),
        ("group.coordinator.rebalance.protocols=consumer", "include classic"),
        ("max.connection.creation.rate=-1", "from 0 to"),
        ("listener.name.a.max.connection.creation.rate=5", "a whole broker's connections"),
        ("max.connections.per.ip=0", "nobody could connect"),
        ("max.connections.per.ip.overrides=a:1,b", "is not host:count"),
        ("remote.log.storage.system.enable=true", "ringmill.remote.url"),
        ("broker.id=2 node.id=3", "differs from node.id=3"),
        ("zookeeper.connect=z:2181 broker.id=4 colour=red", "\"node.id=4\""),
        ("port=9092", "listeners="),
        ("log.dirs=/a,/b,/a/", "overlap"),
        ("log.dirs=/a metadata.log.dir=/a/b", "overlap"),
        ("log.flush.interval.ms=5 ringmill.durability=write", "ringmill.durability=sync"),
        ("connections.max.idle.ms=0", "write -1"),
        ("queued.max.request.bytes=1000", "socket.request.max.bytes"),
        ("process.roles=leader", "broker,controller"),
        ("controller.quorum.voters= process.roles=broker", "needs its controllers"),
        ("controller.quorum.voters=1@a:1 process.roles=broker", "another node.id"),
        ("controller.quorum.voters=2@a:1", "node.id=1"),
        ("controller.quorum.voters=a:1", "id@host:port"),
        ("controller.quorum.voters=1@a:1,1@b:1", "repeats"),
        ("controller.quorum.bootstrap.servers=a", "host:port"),
        ("listeners=PLAINTEXT://:1 controller.quorum.voters=1@a:1,2@b:1", "CONTROLLER://"),
        ("listeners=PLAINTEXT://:1 controller.quorum.bootstrap.servers=a:1", "CONTROLLER://"),
        ("listeners=PLAINTEXT://:1,CONTROLLER://:2 process.roles=controller", "no broker"),
        ("listeners=PLAINTEXT://:1,CONTROLLER://:2 process.roles=broker", "no controller"),
        ("inter.broker.listener.name=OTHER", "one of listeners"),
        ("broker.heartbeat.interval.ms=10000", "broker.session.timeout.ms=9000"),
        ("replica.fetch.wait.max.ms=31000", "replica.lag.time.max.ms"),
        ("replica.selector.class=my.Own", "RackAwareReplicaSelector"),
        ("listeners=localhost:9092", "NAME://host:port"),
        ("listeners=PLAINTEXT://:70000", "NAME://host:port"),
        ("listeners=A://:1", "add A:PLAINTEXT"),
        ("listeners=CONTROLLER://:1", "none for clients"),
        ("listeners=PLAINTEXT://:1,CONTROLLER://:1", "share a port"),
        ("listeners=PLAINTEXT://:1,PLAINTEXT://:2", "twice"),
        ("listeners=PLAINTEXT://0.0.0.0:1", "advertised.listeners=PLAINTEXT://host:1"),
        ("advertised.listeners=PLAINTEXT://0.0.0.0:1", "cannot connect"),
        ("advertised.listeners=OTHER://a:1", "not in listeners"),
        ("listener.security.protocol.map=A:TLS", "NAME:PROTOCOL"),
        ("create.topic.policy.class.name=a.B", "Java"),
    ];
    for (written, fix) in cases {
        let message = load(written).expect_err(written).to_string();
        let key = written.split('=').next().unwrap();
        let fits = |line: &str| line.starts_with(key) && line.contains(fix);
        assert!(message.lines().any(fits), "{written}: {message}");
    }
}

#[test]
fn every_fault_is_named_at_once_and_none_that_follows_from_another() {
    let keys = |written| {
        let faults = load(written).unwrap_err();
        Vec::from_iter(faults.lines().map(|it| it.key().to_owned())).join(" ")
    };
    let all = "num.partitions=three log.segmnet.bytes=1 compression.type=brotli log.retention.ms=0 \
               connections.max.idle.ms=0 max.connections.per.ip.overrides=a super.users=ada \
               authorizer.class.name=org.apache.kafka.metadata.authorizer.StandardAuthorizer \
               listeners=SASL_SSL://0.0.0.0:1 sasl.enabled.mechanisms=GSSAPI,PLAIN";
    let expected = "compression.type num.partitions log.segmnet.bytes listeners sasl.enabled.mechanisms \
                    sasl.jaas.config ssl.keystore.location super.users connections.max.idle.ms \
                    max.connections.per.ip.overrides log.retention.ms";
    assert_eq!(keys(all), expected);
    assert_eq!(keys("node.id=x controller.quorum.voters=2@a:1"), "node.id");
    let unprovided = "config.providers=a listeners=SSL://:1 ssl.keystore.location=${a:b}";
    assert_eq!(keys(unprovided), "ssl.keystore.location");
    let inline = "config.providers=a listeners=SSL://:1 ssl.keystore.key=${a:b} ssl.keystore.certificate.chain=${a:c}";
    assert_eq!(keys(inline), "ssl.keystore.certificate.chain");
}

#[test]
fn what_kafka_would_ignore_gets_one_notice() {
    let left_over = "zookeeper.connect=z:1 confluent.license=x session.timeout.ms=1 retention.ms=1 \
                     sasl.mechanism=PLAIN allow.everyone.if.no.acl.found=true super.users=User:a port=1 \
                     advertised.port=1 ssl.keystore.password=hunter2 sasl.kerberos.service.name=kafka \
                     listener.name.gone.ssl.keystore.location=a";
    let (_, notices) =
        load(&format!("process.roles=broker,controller listeners=PLAINTEXT://:1 {left_over}"))
            .unwrap();
    let [notice] = &notices[..] else { panic!("{notices:?}") };
    for (key, _) in left_over.split(' ').filter_map(|it| it.split_once('=')) {
        assert!(notice.contains(key) && !notice.contains("hunter2"), "{key}: {notice}");
    }
}

#[test]
fn no_message_shows_a_wrapped_password_or_one_in_a_url() {
    let (_, notices) = load_file("ssl.keystore.password=\nhunter2\n");
    assert!(notices[0].ends_with("a line that starts with hu"), "{notices:?}");
    let faults =
        load("sasl.oauthbearer.jwks.endpoint.url=http://a:hunter2@b/c").unwrap_err().to_string();
    assert!(faults.contains("no user in it") && !faults.contains("hunter2"), "{faults}");
}

#[test]
fn an_empty_advertised_host_is_the_canonical_name() {
    let hosts = |list: &str| {
        let mut settings = settings(&format!("listeners=PLAINTEXT://:1,CONTROLLER://:2 {list}"));
        settings.fill_advertised_hosts("a", || "a.example".to_owned());
        [&settings.listeners[0], &settings.cluster.controller_listeners[0]]
            .map(|it| it.advertised.host.clone())
    };
    assert_eq!(hosts("controller.quorum.bootstrap.servers=a.example:2"), ["a.example"; 2]);
    assert_eq!(hosts("controller.quorum.bootstrap.servers=a:2"), ["a.example", ""]);
}

#[test]
fn a_guarded_key_that_asks_for_nothing_more_is_only_noticed() {
    let (_, notices) = load(
        "create.topic.policy.class.name= ssl.trustmanager.algorithm=PKIX \
         log.flush.interval.messages=1 listener.name.a.num.network.threads=2",
    )
    .unwrap();
    assert_eq!(notices.len(), 1);
    assert_eq!(notices[0].matches(", ").count(), 3, "{notices:?}");
}

#[test]
fn every_broker_key_of_kafka_is_recognised() {
    // The names in Kafka 4.4's `AbstractKafkaConfig.CONFIG_DEF`.
    for key in include_str!("kafka-broker-keys.txt").lines() {
        let (honoured, unsupported) = (broker_key(key), classify(key, "1"));
        assert_ne!(honoured.is_some(), unsupported.is_some(), "{key}");
    }
}

#[test]
fn every_default_is_valid_and_no_name_is_there_twice() {
    for key in broker_keys() {
        let normalized = key.default.map(|default| key.kind.normalize(default).expect(key.name));
        assert_eq!(normalized.as_deref(), key.default);
        assert_eq!(broker_keys().filter(|other| other.name == key.name).count(), 1, "{}", key.name);
        assert_eq!(classify(key.name, "1"), None, "{}", key.name);
    }
}

#[test]
fn a_topic_follows_the_broker_unless_it_overrides() {
    let broker = settings("log.roll.hours=2 message.max.bytes=500 log.index.interval.bytes=9");
    let own = overrides(&[
        ("max.message.bytes", " 7"),
        ("message.timestamp.type", "logappendtime"),
        ("leader.replication.throttled.replicas", "0:1, 1:2,2:1"),
        ("follower.replication.throttled.replicas", "*"),
    ]);
    let expected = TopicSettings {
        log: LogConfig {
            segment_bytes: 1 << 30,
            segment_ms: 7_200_000,
            segment_jitter_ms: 0,
            segment_index_bytes: 10 << 20,
            index_interval_bytes: 9,
            retention_ms: Some(7 * 86_400_000),
            retention_bytes: None,
            compaction: None,
            compression_levels: Default::default(),
            first_own_epoch: Default::default(),
            tiering: Default::default(),
        },
        only_compacts: false,
        codec: None,
        max_message_bytes: 7,
        timestamp_type: TimestampType::LogAppendTime,
        timestamp_before_max_ms: i64::MAX,
        timestamp_after_max_ms: 3_600_000,
        min_insync_replicas: 1,
        throttled_as_leader: Throttled::Only([0, 2].into()),
        throttled_as_follower: Throttled::All,
        takes_dead_letters: false,
    };
    assert_eq!(broker.topic(&own), expected);
    assert_eq!(settings("log.roll.hours=2 log.roll.ms=5").topic(&own).log.segment_ms, 5);
}

#[test]
fn the_finest_unit_of_retention_wins_and_the_policy_decides_whether_it_counts() {
    let retention_ms = |written| settings(written).topic(&BTreeMap::new()).log.retention_ms;
    assert_eq!(retention_ms("log.retention.hours=2"), Some(7_200_000));
    assert_eq!(retention_ms("log.retention.hours=2 log.retention.minutes=3"), Some(180_000));
    assert_eq!(retention_ms("log.retention.minutes=3 log.retention.ms=4"), Some(4));
    assert_eq!(retention_ms("log.retention.hours=-1"), None);
    assert_eq!(retention_ms("log.retention.ms=4 log.cleanup.policy=compact"), None);
    assert_eq!(retention_ms("log.retention.ms=4 log.cleanup.policy=Compact,DELETE"), Some(4));
}

#[test]
fn every_topic_key_of_kafka_is_recognised() {
    // The names in Kafka 4.4's `LogConfig`, but for its internal one.
    let known = BTreeSet::from_iter(topic_keys().map(|key| key.name));
    assert_eq!(known, include_str!("kafka-topic-keys.txt").lines().collect());
}

#[test]
fn a_topic_may_ask_only_for_what_happens() {
    let broker = settings("");
    let no_overrides = BTreeMap::new();
    for described in broker.describe_topic(&no_overrides) {
        let value = described.value.unwrap();
        assert_eq!(broker.validate_override(described.name, &value).as_deref(), Ok(&*value));
    }
    let refusal = |key, value| broker.validate_override(key, value).unwrap_err().to_string();
    assert!(refusal("remote.storage.enable", "true").contains("tiered storage is off"));
    assert!(refusal("cleanup.policy", "compact,keep").contains("compact or delete"));
    assert!(refusal("segment.byte", "1").contains("did you mean segment.bytes?"));
    assert!(refusal(&"é".repeat(50_000), "").len() < 200);
}

#[test]
fn a_stored_flush_bound_outlives_a_change_of_durability() {
    let (syncing, writing) = (settings(""), settings("ringmill.durability=write"));
    assert!(syncing.validate_override("flush.ms", "10").is_ok());
    assert!(writing.validate_override("flush.ms", "10").is_err());
    let stored = overrides(&[("flush.ms", "10")]);
    let described = writing.describe_topic(&stored).find(|it| it.name == "flush.ms").unwrap();
    assert_eq!(described.value.unwrap(), i64::MAX.to_string());
}

#[test]
fn the_broker_is_described_by_what_is_in_effect() {
    let broker = settings("fetch.max.bytes=2000000000 log.retention.ms=5 broker.id=3 log.dir=/d");
    let value = |name| broker.describe_broker().find(|it| it.name == name).unwrap().value.unwrap();
    assert_eq!(
        (broker.network.fetch_max_bytes, &*value("fetch.max.bytes")),
        (1 << 30, "1073741824")
    );
    assert_eq!(["log.retention.ms", "node.id", "log.dirs"].map(value), ["5", "3", "/d"]);
}

#[test]
fn a_replication_factor_that_one_node_cannot_meet_gets_a_notice() {
    let (_, notices) = load("default.replication.factor=3").unwrap();
    assert!(notices.concat().contains("default.replication.factor=3 and there is one node"));
}

#[test]
fn a_stored_retention_of_zero_yields_to_the_next_value() {
    let (broker, none) = (settings("log.retention.hours=2"), BTreeMap::new());
    let [zero, five] = ["0", "5"].map(|value| overrides(&[("log.retention.ms", value)]));
    let retention_ms = |own, all| broker.with_dynamic(own, all).topic(&none).log.retention_ms;
    assert_eq!(retention_ms(&none, &zero), Some(7_200_000));
    assert_eq!(retention_ms(&zero, &zero), Some(7_200_000));
    assert_eq!([retention_ms(&zero, &five), retention_ms(&five, &zero)], [Some(5); 2]);
}

#[test]
fn an_empty_policy_or_a_negative_size_keeps_every_record() {
    let log = |written| settings(written).topic(&BTreeMap::new()).log;
    assert_eq!(log("log.cleanup.policy=").retention_ms, None);
    assert_eq!(log("log.retention.bytes=-2").retention_bytes, None);
}

#[test]
fn coarser_units_are_synonyms_once_the_finest_has_a_value() {
    let set = overrides(&[("log.retention.ms", "5")]);
    let (none, broker) = (BTreeMap::new(), settings("log.retention.hours=100"));
    let broker = broker.with_dynamic(&none, &set);
    let of_topic = broker.describe_topic(&none).find(|it| it.name == "retention.ms");
    let of_broker = broker.describe_broker().find(|it| it.name == "log.retention.ms");
    for described in [of_topic, of_broker].map(Option::unwrap) {
        let synonyms = described.synonyms.iter().map(|it| (it.value.unwrap(), it.source as i8));
        assert_eq!(Vec::from_iter(synonyms), [("5", 3), ("100", 4), ("168", 5)]);
    }
}
