//! Brokers whose bucket is a directory.

use kafka_protocol::ResponseError::KafkaStorageError;
use ringmill_tests::{Cluster, transactions::with_retries};

use super::*;
use crate::monitoring::Http;

#[test]
fn retention_delete_records_and_deletions_reach_the_bucket() {
    let setup = tiered_setup();
    let broker = setup.start();
    let mut client = broker.connect();
    let topic = client.create_topic_with(1, &TIERED);
    let until_count = |topic: &Topic, count| {
        wait_until("the objects", || segments_in(&topic_dir(&setup, topic)).len() == count)
    };
    let now = now_ms();
    fill(&mut client, &topic, &[now - 7_200_000, now, now, now, now, now, now]);
    until_offset(&mut client, &topic, LOCAL_START, 6);
    until_count(&topic, 6);

    alter(&mut client, &topic, &[("retention.ms", "3600000")]).unwrap();
    until_offset(&mut client, &topic, EARLIEST, 1);
    until_count(&topic, 5);
    assert_eq!(client.delete_records(&topic, 2), Ok(2));
    until_count(&topic, 4);
    // The local segment counts too.
    alter(&mut client, &topic, &[("retention.bytes", "1800000")]).unwrap();
    until_offset(&mut client, &topic, EARLIEST, 4);
    until_count(&topic, 2);

    // What a crash has orphaned goes with the next leader.
    broker.kill();
    let kept = segments_in(&topic_dir(&setup, &topic));
    let orphan = kept[0].with_file_name(format!("{:020}-{:020}-{:016x}.segment", 6, 7, 1));
    fs::write(&orphan, "never committed").unwrap();
    let broker = setup.start();
    let mut client = broker.connect();
    wait_until("the orphan to go", || !orphan.exists());
    assert!(kept.iter().all(|path| path.exists()));
    assert_eq!(client.start_offset(&topic), 4);
    assert_eq!(read(&mut client, &topic, 0, 4)[0].offset, 4);

    let off = [("remote.storage.enable", "false"), ("remote.log.delete.on.disable", "true")];
    alter(&mut client, &topic, &off).unwrap();
    until_count(&topic, 0);
    alter(&mut client, &topic, &[("remote.storage.enable", "true")]).unwrap();
    fill(&mut client, &topic, &[now]);
    until_offset(&mut client, &topic, LOCAL_START, 7);
    assert_eq!(read(&mut client, &topic, 0, 6)[0].offset, 6);
    client.delete_topic(&topic);
    wait_until("the topic to go", || !topic_dir(&setup, &topic).exists());
}

#[test]
fn an_aborted_transaction_is_hidden_though_its_marker_is_in_a_later_segment() {
    let setup = tiered_setup().set(INTERVAL, 100).set("transaction.state.log.num.partitions", 1);
    let broker = setup.start();
    let mut client = broker.connect();
    let topic = client.create_topic_with(1, &ALL_REMOTE);
    let mut transactor =
        wait_for("an id", || client.init_transactor(&topic.init_transactor(60_000)).ok());
    for (round, (value, commits)) in (0..).zip([("aborted", false), ("committed", true)]) {
        client.begin(&transactor, &topic, &[0], value);
        until_offset(&mut client, &topic, LAST_TIERED, 3 * round);
        client.produce(&topic, 0, batches::plain(["plain"])).unwrap();
        until_offset(&mut client, &topic, LAST_TIERED, 3 * round + 1);
        assert_eq!(try_offset(&mut client, &topic, LOCAL_START), Ok(3 * round));
        transactor = with_retries(|| client.end(&transactor, commits)).unwrap();
        until_offset(&mut client, &topic, LOCAL_START, 3 * round + 3);
    }
    assert_eq!(client.committed_values(&topic, 0), ["plain", "committed", "plain"]);
}

#[test]
fn a_damaged_object_is_never_served_and_verify_names_it() {
    let setup = tiered_setup().set("ringmill.http.listener", "127.0.0.1:0");
    let broker = setup.start();
    let mut client = broker.connect();
    let topic = client.create_topic_with(1, &TIERED);
    fill(&mut client, &topic, &[now_ms(); 5]);
    until_offset(&mut client, &topic, LOCAL_START, 4);
    let (name, server) = (&*topic.name, broker.address);
    let (_, described) =
        run(&format!("topic describe --topic {name} --bootstrap-server {server}"), &[]);
    let row = &described[0]["partitions"][0];
    let batch_bytes = row["remote_bytes"].as_u64().unwrap() / 4;
    assert_eq!((batch_bytes / 1000, &row["remote_end"]), (600, &4.into()), "{row}");
    assert!(row["local_bytes"].as_u64() >= Some(batch_bytes));
    let verify = || run(&format!("log verify {}", url_of(&setup)), &[]);
    let (code, report) = verify();
    assert_eq!((code, &report["partitions"][0]["segments"]), (0, &4.into()), "{report}");

    // A record, an offset, which no batch's CRC covers, and a whole object.
    let segments = segments_in(&topic_dir(&setup, &topic));
    let sound = Vec::from_iter(segments.iter().map(|path| fs::read(path).unwrap()));
    for (index, position) in [(0, 300_000), (1, 7)] {
        let mut bytes = sound[index].clone();
        bytes[position] ^= 1;
        fs::write(&segments[index], bytes).unwrap();
    }
    fs::remove_file(&segments[2]).unwrap();
    for offset in 0..3 {
        let answer = wait_for("an answer", || {
            Some(client.fetch(&topic, 0, offset)).filter(|it| it != &Ok(Default::default()))
        });
        assert_eq!(answer, Err(KafkaStorageError), "offset {offset}");
    }
    assert_eq!(read(&mut client, &topic, 0, 3)[0].offset, 3);
    assert!(
        Http::of(&broker.process).scrape().sum("ringmill_remote_errors_total", "") >= Some(3.0)
    );
    let (code, report) = verify();
    let faults = report["faults"].as_array().unwrap();
    assert_eq!((code, faults.len()), (5, 3), "{report}");
    for (fault, path) in faults.iter().zip(&segments) {
        assert!(fault.to_string().contains(path.file_name().unwrap().to_str().unwrap()), "{fault}");
    }
    segments.iter().zip(sound).for_each(|(path, bytes)| fs::write(path, bytes).unwrap());
    (0..3).for_each(|offset| assert_eq!(read(&mut client, &topic, 0, offset)[0].offset, offset));
}

#[test]
fn uploads_go_on_after_the_newest_objects_are_lost() {
    let setup = tiered_setup().set(INTERVAL, 100);
    let broker = setup.start();
    let mut client = broker.connect();
    for (settings, faults) in [(&ALL_REMOTE[..1], 0), (&ALL_REMOTE[..], 2)] {
        let topic = client.create_topic_with(1, settings);
        for offset in 0..4 {
            if offset == 3 {
                until_offset(&mut client, &topic, LOCAL_START, if faults > 0 { 3 } else { 0 });
                let segments = segments_in(&topic_dir(&setup, &topic));
                fs::remove_file(&segments[1]).unwrap();
                let size = segments[2].metadata().unwrap().len();
                fs::write(&segments[2], vec![0; size as usize]).unwrap();
            }
            client.produce(&topic, 0, batches::plain(["v"])).unwrap();
            until_offset(&mut client, &topic, LAST_TIERED, offset);
        }
        let (_, report) = run(&format!("log verify {}", url_of(&setup)), &[]);
        assert_eq!(report["faults"].as_array().unwrap().len(), faults, "{report}");
    }
}

#[test]
fn a_long_read_gets_each_byte_once_and_several_blocks_at_a_time() {
    let setup = tiered_setup().set(INTERVAL, 1000).set("ringmill.http.listener", "127.0.0.1:0");
    let broker = setup.start();
    let mut client = broker.connect();
    let topic = client.create_topic_with(
        1,
        &[ALL_REMOTE[0], ("retention.ms", "-1"), ("remote.log.copy.disable", "true")],
    );
    let times = Vec::from_iter(0..81);
    fill(&mut client, &topic, &times);
    alter(&mut client, &topic, &[ALL_REMOTE[1], ("remote.log.copy.disable", "false")]).unwrap();
    until_offset(&mut client, &topic, LOCAL_START, 81);
    let counts = || {
        let scrape = Http::of(&broker.process).scrape();
        [("ringmill_remote_requests_total", "get"), ("ringmill_remote_downloaded_bytes_total", "")]
            .map(|(name, labels)| scrape.sum(name, labels).unwrap())
    };
    let before = counts();
    for time in times {
        let value = read(&mut client, &topic, 0, time).remove(0).value;
        assert!(value.as_deref() == Some(batches::noise(time as u64, 600_000)), "{time}");
    }
    let [requests, bytes] = [0, 1].map(|it| counts()[it] - before[it]);
    assert!(requests < 40.0 && bytes < 82.0 * 600_000.0, "{requests} for {bytes} bytes");
}

#[test]
fn no_consumer_is_sent_to_a_follower_that_tiering_has_left_without_its_records() {
    let (home, selector) =
        (Setup::new(), "org.apache.kafka.common.replica.RackAwareReplicaSelector");
    let own = [("ringmill.remote.url", &*url_of(&home)), ("replica.selector.class", selector)];
    let mut cluster =
        Cluster::start(&["broker,controller", "broker"], &[&QUICK[..], &own].concat());
    let topic = cluster.create_topic(&[&[1, 2]], &TIERED[..2]);
    cluster.stop(2);
    let setup = &mut cluster.nodes.get_mut(&2).unwrap().setup;
    *setup = setup.clone().set("log.local.retention.bytes", 1);
    cluster.restart(&[2]);
    cluster.until_in_sync(&topic);
    let mut leader = cluster.connect(1);
    fill(&mut leader, &topic, &[now_ms(); 3]);
    wait_until("a short follower", || cluster.nodes[&2].setup.segments(&topic.name, 0).len() == 1);
    let off = [("remote.storage.enable", "false"), ("remote.log.delete.on.disable", "true")];
    alter(&mut leader, &topic, &off).unwrap();
    let mut preferred = |offset| {
        let fetch = topic.fetch([(0, offset)]).with_rack_id("rack-2".into());
        leader.call(12, &fetch).responses[0].partitions[0].preferred_read_replica.0
    };
    wait_until("the leader to serve those", || [0, 2].map(&mut preferred) == [-1, 2]);
}

#[test]
fn a_bucket_serves_one_cluster_and_a_cluster_one_bucket() {
    let refusal = |setup: &Setup| {
        let mut process = setup.spawn();
        assert_eq!(process.wait_until_ready().unwrap_err().code(), Some(1));
        process.log().pop().unwrap()
    };
    let owner = tiered_setup();
    assert!(refusal(&owner.clone().set(RESTORE, true)).contains("no cluster's metadata"));
    let too_long =
        owner.clone().set("log.retention.hours", 1).set("log.local.retention.ms", 3_600_001);
    assert!(refusal(&too_long).contains("from 0 to log.retention.ms=3600000"));
    let broker = owner.start();
    let mut client = broker.connect();
    let topic = client.create_topic_with(1, &TIERED);
    fill(&mut client, &topic, &[now_ms(); 2]);
    until_offset(&mut client, &topic, LOCAL_START, 1);
    broker.stop();

    let (other, before) =
        (tiered_setup().set("ringmill.remote.url", url_of(&owner)), snapshot(&bucket_of(&owner)));
    assert!(refusal(&other).contains("the bucket belongs to cluster"));
    for (setup, status) in [(&owner, "ok"), (&other, "failure")] {
        let (url, dir) = (url_of(&owner), setup.data_dir().display().to_string());
        let words = format!(
            "doctor --override remote.log.storage.system.enable=true \
             --override ringmill.remote.url={url} --override log.dirs={dir}"
        );
        let (_, rows) = run(&words, &[]);
        let row = rows.as_array().unwrap().iter().find(|it| it["check"] == "bucket").unwrap();
        assert_eq!(row["status"], status, "{row}");
    }
    assert!(snapshot(&bucket_of(&owner)) == before, "neither has left anything in the bucket");

    let without = owner.clone().unset("ringmill.remote.url").unset(QUICK[0].0);
    assert!(refusal(&without).contains("has remote.storage.enable=true"));
    let broker = owner.clone().set("ringmill.remote.url", url_of(&other)).start();
    broker.process.wait_for_line("not the one that has this cluster's records");
    let mut client = broker.connect();
    until_offset(&mut client, &topic, -1, 2);
    fill(&mut client, &topic, &[now_ms(); 2]);
    assert_eq!(try_offset(&mut client, &topic, LOCAL_START), Ok(1));
    broker.stop();
    assert_eq!(segments_in(&bucket_of(&other)), [] as [PathBuf; 0]);
    let broker = owner.start();
    until_offset(&mut broker.connect(), &topic, -1, 4);
    assert_eq!(broker.connect().read_all(&topic, 0).len(), 4);
}

#[test]
fn a_broker_with_a_directory_of_its_own_keeps_all_its_records() {
    let (first, second) = (Setup::new(), Setup::new());
    let url = ("ringmill.remote.url", &*url_of(&first));
    let roles = ["broker,controller", "broker"];
    let mut cluster = Cluster::start(&roles, &[&QUICK[..], &[url]].concat());
    cluster.stop(2);
    let setup = &mut cluster.nodes.get_mut(&2).unwrap().setup;
    *setup = setup.clone().set(url.0, url_of(&second));
    cluster.restart(&[2]);
    cluster.process(2).wait_for_line("a directory must be shared");
    let topic = cluster.create_topic(&[&[1, 2]], &TIERED);
    cluster.until_in_sync(&topic);
    let mut leader = cluster.connect(1);
    for end in 1..5 {
        fill(&mut leader, &topic, &[now_ms()]);
        until_offset(&mut leader, &topic, LOCAL_START, end - 1);
    }
    assert!(
        cluster.nodes[&2].setup.segments(&topic.name, 0)[0].ends_with(format!("{:020}.log", 0))
    );
}
