//! What clients see of a cluster: leader hints, reads from followers, and settings that change.

use kafka_protocol::messages::{
    AlterConfigsRequest, DescribeConfigsRequest, ElectLeadersRequest,
    alter_configs_request::{AlterConfigsResource, AlterableConfig},
    describe_configs_request::DescribeConfigsResource,
};
use ringmill_tests::{
    Cluster, outcome,
    requests::{FETCH, fetched},
    wait_for, wait_until,
};

use super::*;
use crate::protocol::config_resources;

#[test]
fn a_refusal_names_the_leader_and_where_it_listens() {
    let mut cluster = Cluster::start(&Cluster::COMBINED, &[]);
    let topic = cluster.create_topic(&[&[2, 1]], &[]);
    let port = i32::from(cluster.nodes[&2].setup.address().port());
    for id in [1, 3] {
        let response =
            cluster.connect(id).call(PRODUCE, &topic.produce([(0, batches::plain(["a"]))]));
        assert_eq!(appended(&response), [Err(ResponseError::NotLeaderOrFollower)]);
        let hint = &response.responses[0].partition_responses[0].current_leader;
        assert_eq!(
            (hint.leader_id.0, hint.leader_epoch, response.node_endpoints[0].port),
            (2, 0, port)
        );
    }
    let response = cluster.connect(3).call(FETCH, &topic.fetch([(0, 0)]));
    assert_eq!(fetched(&response), [(0, Err(ResponseError::NotLeaderOrFollower))]);
    let hint = &response.responses[0].partitions[0].current_leader;
    assert_eq!((hint.leader_id.0, response.node_endpoints[0].port), (2, port));

    // A parked fetch hears of a new leader at once.
    cluster.kill(2);
    cluster.restart(&[2]);
    let epoch = cluster.until_in_sync(&topic)[0].leader_epoch;
    let (mut consumer, mut request) = (cluster.connect(1), topic.long_poll([(0, 0)]));
    request.topics[0].partitions[0].current_leader_epoch = epoch;
    let parked = consumer.send(FETCH, &request);
    assert!(consumer.is_silent());
    cluster.any().call(2, &ElectLeadersRequest::default().with_topic_partitions(None));
    let partition = consumer.receive(parked).responses.remove(0).partitions.remove(0);
    assert_eq!(outcome(partition.error_code, ()), Err(ResponseError::FencedLeaderEpoch));
    assert_eq!(
        (partition.current_leader.leader_id.0, partition.current_leader.leader_epoch),
        (2, epoch + 1)
    );
}

#[test]
fn a_consumer_is_sent_to_the_follower_in_its_rack_and_woken_there() {
    let selector =
        ("replica.selector.class", "org.apache.kafka.common.replica.RackAwareReplicaSelector");
    // Only a leader that tells of a new high watermark by itself passes.
    let waits = [("replica.fetch.wait.max.ms", "300000"), ("replica.lag.time.max.ms", "300000")];
    let cluster = Cluster::start(&Cluster::COMBINED, &[selector, waits[0], waits[1]]);
    for _ in 0..2 {
        let topic = cluster.create_topic(&[&[1, 2]], &[]);
        assert_eq!(write(&mut cluster.connect(1), &topic, "a"), Ok(0));
        for (rack, expected) in [("rack-2", (2, 0)), ("rack-1", (-1, 1)), ("rack-3", (-1, 1))] {
            let mut response = cluster
                .connect(1)
                .call(FETCH, &topic.long_poll([(0, 0)]).with_rack_id(rack.into()));
            let partition = response.responses.remove(0).partitions.remove(0);
            let count = batches::records(&partition.records.unwrap()).len();
            assert_eq!((partition.preferred_read_replica.0, count), expected, "{rack}");
        }
        let mut follower = cluster.connect(2);
        assert_eq!(
            fetched(&follower.call(10, &topic.fetch([(0, 0)]))),
            [(0, Err(ResponseError::NotLeaderOrFollower))]
        );
        let parked = follower.send(FETCH, &topic.long_poll([(0, 1)]));
        assert_eq!(write(&mut cluster.connect(1), &topic, "b"), Ok(1));
        assert_eq!(fetched(&follower.receive(parked)), [(0, Ok(vec![1]))]);
    }
}

#[test]
fn the_batches_behind_a_refused_one_get_its_error() {
    let mut cluster = Cluster::start(&Cluster::DEDICATED, &MIN_ISR_2);
    let topic = cluster.create_topic(&[&[1, 2]], &[]);
    let mut leader = cluster.connect(1);
    let producer = leader.init_producer();
    let mut send = |sequence| leader.produce(&topic, 0, batches::sequenced(producer, sequence, 2));
    assert_eq!(send(0), Ok(0));
    cluster.kill(2);
    cluster.until(&topic, "one replica", |view| view.isr == [1]);
    assert_eq!(send(2), Err(ResponseError::NotEnoughReplicas));
    cluster.restart(&[2]);
    cluster.until_in_sync(&topic);
    assert_eq!([4, 6].map(&mut send), [Err(ResponseError::NotEnoughReplicas); 2]);
    assert_eq!(send(20), Err(ResponseError::OutOfOrderSequenceNumber));
    assert_eq!([2, 4, 6].map(send), [Ok(2), Ok(4), Ok(6)]);
}

#[test]
fn a_producers_second_batch_does_not_overtake_a_refused_first_one() {
    let mut cluster = Cluster::start(&Cluster::DEDICATED, &MIN_ISR_2);
    let topic = cluster.create_topic(&[&[1, 2]], &[]);
    let mut leader = cluster.connect(1);
    let producer = leader.init_producer();
    let [first, second] = [0, 1].map(|sequence| batches::sequenced(producer, sequence, 1));
    cluster.kill(2);
    cluster.until(&topic, "one replica", |view| view.isr == [1]);
    assert_eq!(leader.produce(&topic, 0, first.clone()), Err(ResponseError::NotEnoughReplicas));
    cluster.restart(&[2]);
    cluster.until_in_sync(&topic);
    assert_eq!(leader.produce(&topic, 0, second.clone()), Err(ResponseError::NotEnoughReplicas));
    let resent = leader.produce(&topic, 0, second.clone());
    assert_eq!(resent, Err(ResponseError::OutOfOrderSequenceNumber), "it is passed on only once");
    assert_eq!(cluster.connect(1).produce(&topic, 0, first.clone()), Ok(0));
    assert_eq!(leader.produce(&topic, 0, second), Ok(1));

    cluster.kill(1);
    cluster.restart(&[1]);
    assert_eq!(cluster.until_in_sync(&topic)[0].leader, 2);
    assert_eq!(
        cluster.connect(2).produce(&topic, 0, first),
        Ok(0),
        "the new leader knows the duplicate"
    );
}

#[test]
fn writes_that_wait_for_followers_do_not_starve_their_fetches() {
    let limits = [("queued.max.request.bytes", "1100000"), ("socket.request.max.bytes", "1100000")];
    let cluster = Cluster::start(&Cluster::COMBINED, &limits);
    let topic = cluster.create_topic(&[&[1, 2, 3]], &[]);
    let mut clients = Vec::from_iter((0..8).map(|_| cluster.connect(1)));
    let request = topic.produce([(0, batches::plain([batches::noise(0, 7000)]))]);
    let pending =
        Vec::from_iter(clients.iter_mut().map(|it| [(); 20].map(|()| it.send(PRODUCE, &request))));
    for (client, pending) in clients.iter_mut().zip(pending) {
        assert!(pending.into_iter().all(|one| appended(&client.receive(one))[0].is_ok()));
    }
}

#[test]
fn settings_change_on_every_broker_and_outlive_a_restart() {
    let mut cluster = Cluster::start(&Cluster::COMBINED, &[]);
    let topic = cluster.create_topic(&[&[2]], &[]);
    let limit_becomes = |cluster: &Cluster, bytes: usize, source: i8| {
        let resource = DescribeConfigsResource::default()
            .with_resource_type(TOPIC)
            .with_resource_name(topic.name.0.clone())
            .with_configuration_keys(Some(vec!["max.message.bytes".into()]));
        let (mut leader, request) =
            (cluster.connect(2), DescribeConfigsRequest::default().with_resources(vec![resource]));
        let described = wait_for("the new limit", || {
            let config = leader.call(4, &request).results.remove(0).configs.remove(0);
            (config.value.as_deref() == Some(&*bytes.to_string())).then_some(config)
        });
        assert_eq!(described.config_source, source);
        let sizes = [bytes - 100, bytes]
            .map(|size| write(&mut leader, &topic, &"x".repeat(size)).map(drop));
        assert_eq!(sizes, [Ok(()), Err(ResponseError::MessageTooLarge)]);
    };
    assert_eq!(cluster.configure((BROKER, ""), "message.max.bytes", Some(" 3000")), Ok(()));
    limit_becomes(&cluster, 3000, 3);
    assert_eq!(cluster.configure((BROKER, "2"), "message.max.bytes", Some("2000")), Ok(()));
    limit_becomes(&cluster, 2000, 2);
    assert_eq!(cluster.configure((TOPIC, &topic.name), "max.message.bytes", Some("1000")), Ok(()));
    cluster.stop(2);
    cluster.restart(&[2]);
    limit_becomes(&cluster, 1000, 1);

    let other =
        AlterableConfig::default().with_name("segment.ms".into()).with_value(Some("5".into()));
    let resource = AlterConfigsResource::default()
        .with_resource_type(TOPIC)
        .with_resource_name(topic.name.0.clone());
    let request =
        AlterConfigsRequest::default().with_resources(vec![resource.with_configs(vec![other])]);
    assert_eq!(cluster.any().call(2, &request).responses[0].error_code, 0);
    limit_becomes(&cluster, 2000, 2);

    use ResponseError::{
        BrokerIdNotRegistered, InvalidConfig, InvalidRequest, UnknownTopicOrPartition,
    };
    for (resource, key, value, error) in [
        ((TOPIC, "nope"), "segment.ms", "5", UnknownTopicOrPartition),
        ((TOPIC, &topic.name), "segment.ms", "soon", InvalidConfig),
        ((TOPIC, &topic.name), "leader.replication.throttled.replicas", "0", InvalidConfig),
        ((BROKER, "9"), "message.max.bytes", "5", BrokerIdNotRegistered),
        ((BROKER, "one"), "message.max.bytes", "5", InvalidRequest),
        ((BROKER, "1"), "min.insync.replicas", "2", InvalidConfig),
        ((BROKER, "1"), "log.dirs", "/", InvalidConfig),
        ((BROKER, ""), "num.io.thread", "2", InvalidConfig),
    ] {
        assert_eq!(cluster.configure(resource, key, Some(value)), Err(error), "{key}");
    }
}

#[test]
fn the_controller_listener_hangs_up_on_what_is_not_a_node() {
    let cluster = Cluster::start(&Cluster::COMBINED, &[]);
    let kafka =
        ringmill_tests::frame(0, 1, &kafka_protocol::messages::ApiVersionsRequest::default());
    let noise = [&200u32.to_be_bytes(), batches::noise(1, 200)].concat();
    for bytes in [&kafka[..], &noise, &[0; 4], &[0xff; 4], b"GET / HTTP/1.1\r\n\r\n"] {
        let mut client = cluster.connect_to_controller(1);
        client.write(bytes);
        assert!(client.is_closed_unanswered());
    }
    wait_until("a whole quorum", || cluster.quorum().current_voters.len() == 3);
}

#[test]
fn config_resources_include_other_brokers_until_they_are_fenced() {
    let mut cluster = Cluster::start(&Cluster::COMBINED, &[]);
    let mut client = cluster.connect(1);
    let mut lists = |ids: &[&str]| {
        let listed = config_resources::list(&mut client, &[config_resources::BROKER]).unwrap();
        listed.iter().map(|(_, name)| name.as_str()).eq(ids.iter().copied())
    };
    wait_until("all brokers are listed", || lists(&["1", "2", "3"]));
    cluster.kill(3);
    wait_until("the fenced broker is not listed", || lists(&["1", "2"]));
}
