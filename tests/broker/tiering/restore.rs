//! Clusters that come back from the bucket.

use ringmill_tests::Broker;

use super::*;

/// Written by the first release with tiered storage. It must be restored by every later one.
const GOLDEN: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/broker/tiering/golden-bucket-v1");

fn wipe_and_restore(setup: &Setup, broker: Broker) -> Broker {
    broker.kill();
    fs::remove_dir_all(setup.data_dir()).unwrap();
    setup.clone().set(RESTORE, true).start()
}

fn until_offsets_are_uploaded(client: &mut Client) {
    let offsets = offsets_topic();
    for partition in 0..2 {
        let end = client.end_offset(&offsets, partition);
        let pending = offsets.list_offsets([(partition, FIRST_PENDING)]);
        wait_until("the commits", || client.list_offset(11, &pending).unwrap().offset >= end);
    }
}

fn entries(client: &mut Client, topic: &Topic) -> Vec<(i64, String, Option<String>)> {
    let (mut all, end) = (Vec::<batches::Stored>::new(), client.end_offset(topic, 0));
    while let next = all.last().map_or(0, |it| it.offset + 1)
        && next < end
    {
        all.extend(read(client, topic, 0, next));
    }
    let text = |bytes| String::from_utf8(bytes).unwrap();
    all.into_iter().map(|it| (it.offset, text(it.key.unwrap()), it.value.map(text))).collect()
}

#[test]
fn a_restore_aborts_open_transactions_and_clamps_offsets() {
    let setup = tiered_setup().set(INTERVAL, 100).set("transaction.state.log.num.partitions", 1);
    let broker = setup.start();
    let mut client = broker.connect();
    let (topic, untiered) = (client.create_topic_with(1, &ALL_REMOTE[..1]), client.create_topic(1));
    client.produce(&topic, 0, batches::plain(["before"])).unwrap();
    let transactor =
        wait_for("an id", || client.init_transactor(&topic.init_transactor(600_000)).ok());
    client.begin(&transactor, &topic, &[0], "open");
    client.produce(&topic, 0, batches::plain(["after"])).unwrap();
    until_offset(&mut client, &topic, LAST_TIERED, 2);
    alter(&mut client, &topic, &[("remote.log.copy.disable", "true")]).unwrap();
    for (topic, offset) in [(&topic, 5), (&untiered, 2)] {
        client.produce(topic, 0, batches::plain(["lost", "lost"])).unwrap();
        client.await_group(topic);
        client.commit(&topic.commit(&topic.group(), offset)).unwrap();
    }
    until_offsets_are_uploaded(&mut client);

    let mut broker = wipe_and_restore(&setup, broker);
    broker.process.wait_for_line(&format!("restored {}-0 up to offset 3", *topic.name));
    assert!(broker.process.wait_for_line("without records").contains(untiered.name.as_str()));
    assert!(broker.process.wait_for_line("copy.disable=true: ").ends_with(topic.name.as_str()));
    let mut client = broker.connect();
    until_offset(&mut client, &topic, -1, 4);
    assert_eq!(client.committed_values(&topic, 0), ["before", "after"]);
    assert!(client.init_producer().id.0 > transactor.producer_id + 1000);
    alter(&mut client, &topic, &[("remote.log.copy.disable", "false")]).unwrap();
    assert_eq!(client.produce(&topic, 0, batches::plain(["new"; 4])), Ok(4));
    // The offsets stay clamped though the log has grown, also through a second restore.
    for is_last in [false, true] {
        let mut client = broker.connect();
        for (topic, offset) in [(&topic, 3), (&untiered, 0)] {
            client.await_group(topic);
            assert_eq!(client.committed(&topic.fetch_offset(&topic.group())), Ok(offset));
        }
        until_offset(&mut client, &topic, LAST_TIERED, 7);
        until_offsets_are_uploaded(&mut client);
        if !is_last {
            broker = wipe_and_restore(&setup, broker);
        }
    }
}

#[test]
fn the_bucket_follows_compactions_and_brings_no_deleted_key_back() {
    let setup = tiered_setup().set(INTERVAL, 100).set("log.cleaner.backoff.ms", 20);
    let broker = setup.start();
    let mut client = broker.connect();
    let compacted = [
        ("cleanup.policy", "compact"),
        ("delete.retention.ms", "0"),
        ("min.cleanable.dirty.ratio", "0"),
        ("segment.ms", "1"),
    ];
    let topic = client.create_topic_with(1, &[&ALL_REMOTE[..], &compacted].concat());
    client.produce(&topic, 0, batches::keyed("kept", Some("v"))).unwrap();
    client.produce(&topic, 0, batches::keyed("deleted", Some("a secret"))).unwrap();
    until_offset(&mut client, &topic, LAST_TIERED, 1);
    client.produce(&topic, 0, batches::keyed("deleted", None)).unwrap();
    let mut last = 0;
    wait_until("the tombstone to go", || {
        last = client.produce(&topic, 0, batches::keyed("churn", Some("v"))).unwrap();
        entries(&mut client, &topic).iter().all(|it| it.1 != "deleted")
    });
    assert_eq!(try_offset(&mut client, &topic, LOCAL_START), Ok(0));
    until_offset(&mut client, &topic, LAST_TIERED, last);
    let has_secret =
        |path: &PathBuf| fs::read(path).is_ok_and(|it| it.windows(6).any(|it| it == b"secret"));
    wait_until("the value to go", || !segments_in(&bucket_of(&setup)).iter().any(has_secret));

    let broker = wipe_and_restore(&setup, broker);
    let mut client = broker.connect();
    until_offset(&mut client, &topic, -1, last + 1);
    let restored = entries(&mut client, &topic);
    assert_eq!(restored[0], (0, "kept".to_owned(), Some("v".to_owned())));
    assert!(restored.iter().all(|it| it.1 != "deleted" || it.2.is_none()), "{restored:?}");
    assert_eq!(try_offset(&mut client, &topic, LOCAL_START), Ok(0));
}

#[test]
fn a_manifest_that_has_lost_a_page_stops_the_restore() {
    let setup = tiered_setup();
    let broker = setup.start();
    let mut client = broker.connect();
    let topic = client.create_topic_with(1, &TIERED);
    fill(&mut client, &topic, &[now_ms(); 2]);
    until_offset(&mut client, &topic, LOCAL_START, 1);
    broker.kill();
    fs::remove_dir_all(setup.data_dir()).unwrap();
    let manifests = fs::read_dir(topic_dir(&setup, &topic).join("0/manifests")).unwrap();
    let newest = manifests.map(|it| it.unwrap().path()).max().unwrap();
    // It names a page.
    fs::write(newest, include_bytes!("../../../remote/golden/v1.manifest")).unwrap();
    let mut process = setup.clone().set(RESTORE, true).spawn();
    assert_eq!(process.wait_until_ready().unwrap_err().code(), Some(1));
    assert!(process.log().pop().unwrap().contains(".page is missing; delete topics/"));
}

#[test]
fn the_golden_bucket_is_restored() {
    let authorizer = "org.apache.kafka.metadata.authorizer.StandardAuthorizer";
    let setup = tiered_setup().set(RESTORE, true).set("authorizer.class.name", authorizer);
    let setup =
        setup.set("super.users", "User:ANONYMOUS").set("group.initial.rebalance.delay.ms", 0);
    let copy =
        std::process::Command::new("cp").args(["-r", GOLDEN]).arg(bucket_of(&setup)).status();
    assert!(copy.unwrap().success());
    let (code, report) = run(&format!("log verify {}", url_of(&setup)), &[]);
    assert_eq!(code, 0, "{report}");
    let broker = setup.start();
    let env = [("RINGMILL_BOOTSTRAP_SERVER", broker.address.to_string())];
    let shown = |words: &str| {
        let output = ringmill(&[]).args(words.split(' ')).envs(env.clone()).output().unwrap();
        String::from_utf8([output.stdout, output.stderr].concat()).unwrap()
    };
    for (words, expected) in [
        ("acl list", "User:ada"),
        ("user list", "ada"),
        ("quota list", "1048576"),
        ("topic describe --topic prices", "compact"),
        ("consume --topic prices --from-beginning --max-messages 1 --json", "apple"),
        ("consume --topic orders --from-beginning --max-messages 2", "second"),
        ("consume --topic orders --group billing --max-messages 1", "third"),
    ] {
        let text = shown(words);
        assert!(text.contains(expected), "{words}: {text}");
    }
}
