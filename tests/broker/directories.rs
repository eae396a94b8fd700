//! Several `log.dirs`. `real_disk` has one that fails under load.

use std::{fs, path::PathBuf};

use kafka_protocol::{
    ResponseError::{self, KafkaStorageError},
    messages::{
        AlterReplicaLogDirsRequest, DescribeLogDirsRequest, MetadataRequest,
        alter_replica_log_dirs_request::{AlterReplicaLogDir, AlterReplicaLogDirTopic},
    },
};
use ringmill_tests::{
    Broker, Setup, Topic, accept_loss, batches::plain, ringmill, wait_for, wait_until,
};

const PARTITIONS: i32 = 6;

struct Site {
    setup: Setup,
    topic: Topic,
}

impl Site {
    /// A killed broker, whose partitions in `a`, `b` and `c` have one record each.
    fn new() -> Site {
        let mut site =
            Site { setup: Setup::new().set("ringmill.shards", 2), topic: Topic::unknown() };
        let broker = site.with("a,b,c").start();
        let mut client = broker.connect();
        site.topic = client.create_topic(PARTITIONS);
        for index in 0..PARTITIONS {
            client.produce(&site.topic, index, plain([index.to_string()])).unwrap();
        }
        let dirs = || ["a", "b", "c"].map(|name| site.partitions_in(name)).concat();
        wait_until("the directories", || dirs().len() == PARTITIONS as usize);
        broker.kill();
        site
    }

    fn dir(&self, name: &str) -> PathBuf {
        self.setup.home().join(name)
    }

    fn with(&self, names: &str) -> Setup {
        let dirs = names.split(',').map(|name| self.dir(name).display().to_string());
        self.setup.clone().set("log.dirs", Vec::from_iter(dirs).join(","))
    }

    fn partitions_in(&self, name: &str) -> Vec<i32> {
        let is_there = |index: &i32| {
            self.dir(name).join(format!("{}-{index}", self.topic.name.as_str())).exists()
        };
        (0..PARTITIONS).filter(is_there).collect()
    }

    #[track_caller]
    fn assert_serves(&self, broker: &Broker, partitions: impl IntoIterator<Item = i32>) {
        for index in partitions {
            assert_eq!(broker.connect().values(&self.topic, index), [index.to_string()]);
        }
    }
}

/// Each one's error code, and its number of partitions.
fn described(broker: &Broker) -> Vec<(i16, usize)> {
    let reply = broker.connect().call(4, &DescribeLogDirsRequest::default().with_topics(None));
    let dirs = reply.results.iter();
    dirs.map(|dir| (dir.error_code, dir.topics.iter().map(|it| it.partitions.len()).sum()))
        .collect()
}

#[test]
fn partitions_are_spread_and_are_found_again_in_any_order_of_the_later_directories() {
    let site = Site::new();
    assert_eq!(["a", "b", "c"].map(|name| site.partitions_in(name).len()), [2; 3]);
    let broker = site.with("a,new,c,b").set("ringmill.shards", 1).start();
    site.assert_serves(&broker, 0..PARTITIONS);
    broker.connect().create_topic(2);
    assert_eq!(described(&broker), [(0, 2); 4]);
    broker.stop();
    for name in ["a", "b", "new"] {
        let verified = ringmill(&[]).args(["log", "verify"]).arg(site.dir(name)).output().unwrap();
        assert!(verified.status.success(), "{verified:?}");
    }
}

#[test]
fn a_directory_that_cannot_be_opened_keeps_its_partitions_until_it_is_back() {
    let site = Site::new();
    let away = site.partitions_in("b");
    fs::rename(site.dir("b"), site.dir("aside")).unwrap();
    fs::write(site.dir("b"), "in the way").unwrap();

    let broker = site.with("a,b,c").start();
    site.assert_serves(&broker, (0..PARTITIONS).filter(|index| !away.contains(index)));
    let mut client = broker.connect();
    assert_eq!(client.produce(&site.topic, away[0], plain(["v"])), Err(KafkaStorageError));
    let new = client.create_topic(4);
    (0..4).for_each(|index| assert_eq!(client.produce(&new, index, plain(["v"])), Ok(0)));
    assert_eq!(described(&broker), [(0, 4), (KafkaStorageError.code(), 0), (0, 4)]);
    broker.stop();

    fs::remove_file(site.dir("b")).unwrap();
    fs::rename(site.dir("aside"), site.dir("b")).unwrap();
    site.assert_serves(&site.with("a,b,c").start(), 0..PARTITIONS);
}

#[test]
fn a_directory_that_was_taken_out_is_missed_and_cannot_come_back_as_it_was() {
    let site = Site::new();
    let broker = site.with("a,c").start();
    assert_eq!(broker.process.lines_with("is missing").len(), 2);
    let write = || broker.connect().produce(&site.topic, site.partitions_in("b")[0], plain(["v"]));
    assert_eq!(write(), Err(KafkaStorageError));
    accept_loss(broker.address);
    assert_eq!(wait_for("a write", || write().ok()), 0);
    wait_for("both to be made anew", || broker.process.lines_with("been accepted").get(1).cloned());
    broker.stop();
    let mut process = site.with("a,b,c").spawn();
    assert_eq!(process.until_it_ends().code(), Some(1));
    let line = process.wait_for_line("are older copies");
    assert_eq!(line.matches(site.dir("b").to_str().unwrap()).count(), 2, "{line}");
}

#[test]
fn an_empty_mount_point_is_not_taken_for_a_new_disk_until_the_operator_says_so() {
    let site = Site::new();
    let (away, all) = (site.partitions_in("b")[0], site.with("a,b,c"));
    let swap = |name: &str| {
        fs::create_dir_all(site.dir("spare")).unwrap();
        for (from, to) in [(name, "between"), ("spare", name), ("between", "spare")] {
            fs::rename(site.dir(from), site.dir(to)).unwrap();
        }
    };
    let write = |broker: Broker| broker.connect().produce(&site.topic, away, plain(["new"]));
    swap("a");
    assert!(all.spawn().refusal().contains("ringmill.new-disk"));
    swap("a");

    swap("b");
    let broker = all.start();
    let health = ringmill(&[])
        .args(["cluster", "health", "--bootstrap-server"])
        .arg(broker.address.to_string())
        .output()
        .unwrap();
    assert_eq!(health.status.code(), Some(5), "{health:?}");
    assert_eq!(write(broker), Err(KafkaStorageError));
    fs::write(site.dir("b").join("ringmill.new-disk"), "").unwrap();
    assert_eq!(write(all.start()), Err(KafkaStorageError), "its records are nowhere else");
    let broker = all.start();
    accept_loss(broker.address);
    let write_anew = || broker.connect().produce(&site.topic, away, plain(["new"])).ok();
    assert_eq!(wait_for("a write", write_anew), 0);
    broker.stop();
    swap("b");
    assert_eq!(write(all.start()), Err(KafkaStorageError), "the old disk lacks that record");
}

#[test]
fn the_metadata_cannot_be_left_behind_by_a_change_of_settings() {
    let site = Site::new();
    let elsewhere = site.dir("elsewhere");
    for wrong in
        [site.with("b,a,c"), site.with("a,b,c").set("metadata.log.dir", elsewhere.display())]
    {
        assert!(wrong.spawn().refusal().contains("holds this node's metadata"));
    }
    assert!(!elsewhere.exists());
    let named = |dirs| site.with(dirs).set("metadata.log.dir", site.dir("a").display());
    assert!(named("b,c").spawn().refusal().contains("add it to log.dirs"));
    site.assert_serves(&named("b,a,c").start(), 0..PARTITIONS);
}

#[test]
fn with_the_metadata_apart_even_the_first_directory_may_fail() {
    let site = Site { setup: Setup::new(), topic: Topic::unknown() };
    fs::write(site.dir("a"), "in the way").unwrap();
    let broker = site.with("a,b").set("metadata.log.dir", site.dir("own").display()).start();
    let mut client = broker.connect();
    let topic = client.create_topic(2);
    assert_eq!(client.produce(&topic, 1, plain(["v"])), Ok(0));
    assert_eq!(described(&broker), [(KafkaStorageError.code(), 0), (0, 2)]);
}

fn move_to(broker: &Broker, topic: &Topic, index: i32, dir: PathBuf) -> Option<ResponseError> {
    let topic = AlterReplicaLogDirTopic::default()
        .with_name(topic.name.clone())
        .with_partitions(vec![index]);
    let dir = AlterReplicaLogDir::default().with_path(dir.display().to_string().into());
    let request =
        AlterReplicaLogDirsRequest::default().with_dirs(vec![dir.with_topics(vec![topic])]);
    ResponseError::try_from_code(
        broker.connect().call(2, &request).results[0].partitions[0].error_code,
    )
}

/// The position of each directory that has the topic, and whether as a future replica.
fn places(broker: &Broker, topic: &Topic) -> Vec<(usize, bool)> {
    let reply = broker.connect().call(5, &DescribeLogDirsRequest::default().with_topics(None));
    let found = reply.results.iter().enumerate().flat_map(|(position, dir)| {
        let partitions =
            dir.topics.iter().filter(|it| it.name == topic.name).flat_map(|it| &it.partitions);
        partitions.map(move |it| (position, it.is_future_key))
    });
    found.collect()
}

/// Changes a setting of the broker itself, and says whether it could.
fn configure(broker: &Broker, verb: &str, setting: &str) -> bool {
    let mut command = ringmill(&[]);
    command.args(["config", verb, "--broker", "1", setting, "--bootstrap-server"]);
    command.arg(broker.address.to_string()).output().unwrap().status.success()
}

#[test]
fn a_throttled_move_shows_its_future_replica_can_be_cancelled_and_resumes_after_a_kill() {
    const RATE: &str = "replica.alter.log.dirs.io.max.bytes.per.second";
    let site = Site { setup: Setup::new().set("node.id", 1), topic: Topic::unknown() };
    let (broker, topic) = (site.with("a,b").start(), Topic::unknown());
    let unknown = Some(ResponseError::UnknownTopicOrPartition);
    assert_eq!(move_to(&broker, &topic, 0, site.dir("b")), unknown);
    broker.connect().call(7, &topic.create(1, &[("segment.bytes", "1048576")]));
    assert_eq!(places(&broker, &topic), [(1, false)], "its preferred directory");
    let request = |value: &String| topic.produce([(0, plain([value]))]);
    let values = Vec::from_iter((0..30).map(|it| it.to_string().repeat(60_000)));
    values.iter().for_each(|it| drop(broker.connect().call(9, &request(it))));

    assert!(configure(&broker, "set", &format!("{RATE}=1000")));
    let futures = || {
        let names = fs::read_dir(site.dir("a")).unwrap().map(|it| it.unwrap().file_name());
        names.filter(|name| name.to_string_lossy().ends_with("-future")).count()
    };
    for (dir, expected) in [("a", 1), ("b", 0), ("a", 1)] {
        assert_eq!(move_to(&broker, &topic, 0, site.dir(dir)), None);
        assert_eq!(places(&broker, &topic), [(0, true), (1, false)][1 - expected..]);
        wait_until("the future log to come or go", || futures() == expected);
    }
    broker.kill();
    let broker = site.with("a,b").start();
    assert_eq!(places(&broker, &topic), [(0, true), (1, false)]);
    assert!(configure(&broker, "unset", RATE));
    wait_until("the move", || places(&broker, &topic) == [(0, false)]);
    broker.stop();
    let broker = site.with("a").start();
    let described = broker.connect().call(12, &MetadataRequest::default().with_topics(None));
    let topic = Topic { id: described.topics[0].topic_id, ..topic };
    assert!(broker.connect().values(&topic, 0) == values);
}

#[test]
fn a_directory_that_lacks_a_journal_file_gets_no_replica_until_that_is_settled() {
    let site = Site::new();
    fs::remove_file(site.dir("b").join("ringmill-journal/0-0.journal")).unwrap();
    let broker = site.with("a,b,c").start();
    let moved = move_to(&broker, &site.topic, site.partitions_in("a")[0], site.dir("b"));
    assert_eq!(moved, Some(ResponseError::KafkaStorageError));
    let new = broker.connect().create_topic(PARTITIONS);
    let found = places(&broker, &new);
    assert!(found.len() == PARTITIONS as usize && found.iter().all(|it| it.0 != 1), "{found:?}");
}

#[test]
fn a_cordoned_directory_gets_no_replicas_and_nor_does_a_broker_with_no_other() {
    let site = Site { setup: Setup::new().set("node.id", 1), topic: Topic::unknown() };
    let cordoning = |dirs: &str| site.with("a,b").set("cordoned.log.dirs", dirs);
    assert!(cordoning("/none").spawn().refusal().contains("write entries of log.dirs"));
    let broker = cordoning("*").start();
    let create = || broker.connect().call(7, &Topic::unknown().create(1, &[])).topics[0].error_code;
    let refused = ResponseError::InvalidReplicationFactor.code();
    assert_eq!(create(), refused);

    let [a, b] = ["a", "b"].map(|name| site.dir(name).display().to_string());
    assert!(!configure(&broker, "set", "cordoned.log.dirs=/none"));
    assert!(configure(&broker, "set", &format!("cordoned.log.dirs={a}")));
    let topic = broker.connect().create_topic(2);
    assert_eq!(places(&broker, &topic), [(1, false); 2]);
    let reply = broker.connect().call(5, &DescribeLogDirsRequest::default());
    assert_eq!(Vec::from_iter(reply.results.iter().map(|it| it.is_cordoned)), [true, false]);
    let invalid = Some(ResponseError::InvalidReplicaAssignment);
    assert_eq!(move_to(&broker, &topic, 0, site.dir("a")), invalid);

    assert!(configure(&broker, "set", &format!("cordoned.log.dirs={a},{b}")));
    wait_until("the controller to know", || create() == refused);
    assert!(configure(&broker, "set", "cordoned.log.dirs="));
    assert_eq!(create(), 0);
}
