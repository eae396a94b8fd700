//! What the table of rules cannot show: names, mixed requests, lists, and changes.

use kafka_protocol::{
    ResponseError::{TopicAuthorizationFailed, TransactionalIdAuthorizationFailed},
    messages::{
        DescribeTopicPartitionsRequest, ListTransactionsRequest, MetadataRequest,
        fetch_request::ReplicaState, metadata_request::MetadataRequestTopic,
    },
};
use ringmill_client::{
    Error,
    admin::{
        Acl, AclFilter,
        Operation::{All, Describe, Read, Write},
        PatternType, Permission,
        ResourceType::{Topic, TransactionalId},
    },
};
use ringmill_tests::{
    self, Broker, Client, batches,
    requests::{appended, fetched},
    transactions::with_retries,
};

use super::{SecuredBroker, allow};

/// With the topics `a-1`, `b` and `c-1`, in which there is a record each.
fn start(guarded: SecuredBroker) -> (SecuredBroker, Broker, Client, [ringmill_tests::Topic; 3]) {
    let guarded = guarded.with_acls().with_plain_users(["ada"]);
    let broker = guarded.setup.start();
    let mut root = broker.connect();
    let topics = ["a-1", "b", "c-1"].map(|name| {
        let named = ringmill_tests::Topic {
            name: kafka_protocol::messages::TopicName(name.into()),
            ..ringmill_tests::Topic::unknown()
        };
        let topic = root.create_topic_as(named, 1, &[]);
        root.produce(&topic, 0, batches::plain(["v"])).unwrap();
        topic
    });
    let ada = guarded.connect_as("ada");
    (guarded, broker, ada, topics)
}

fn grant(guarded: &SecuredBroker, acls: &[Acl]) {
    guarded.administer(async |admin| admin.create_acls(acls).await.unwrap());
}

#[test]
fn a_change_applies_to_an_open_connection_and_survives_a_restart() {
    let guarded = SecuredBroker::new("SASL_PLAINTEXT")
        .set("metadata.log.max.record.bytes.between.snapshots", 1);
    let (guarded, broker, mut ada, [a, b, _]) = start(guarded);
    let mut mixed = a.produce([(0, batches::plain(["v"]))]);
    mixed.topic_data.extend(b.produce([(0, batches::plain(["v"]))]).topic_data);
    let denied = Err(TopicAuthorizationFailed);
    assert_eq!(appended(&ada.call(13, &mixed)), [denied, denied]);
    grant(&guarded, &[Acl { pattern: PatternType::Prefixed, ..allow("ada", All, Topic, "a-") }]);
    assert_eq!(appended(&ada.call(13, &mixed)), [Ok(1), denied]);
    assert_eq!(fetched(&ada.call(12, &a.fetch([(0, 1)]))), [(0, Ok(vec![1]))]);
    let in_transaction = mixed.clone().with_transactional_id(Some(a.name.0.clone().into()));
    assert_eq!(
        appended(&ada.call(13, &in_transaction))[0],
        Err(TransactionalIdAuthorizationFailed)
    );

    let denial = Acl {
        permission: Permission::Deny,
        host: "127.0.0.0/8".into(),
        ..allow("*", Write, Topic, "a-1")
    };
    grant(&guarded, std::slice::from_ref(&denial));
    assert_eq!(appended(&ada.call(9, &mixed)), [denied, denied]);
    broker.kill();
    let _broker = guarded.setup.start();
    let mut ada = guarded.connect_as("ada");
    assert_eq!(appended(&ada.call(9, &mixed)), [denied, denied]);
    guarded.administer(async |admin| {
        let applying =
            AclFilter { name: Some("a-1".into()), is_by_effect: true, ..AclFilter::default() };
        assert_eq!(admin.describe_acls(&applying).await.unwrap().len(), 2);
        assert_eq!(
            admin.delete_acls(&[denial.clone().into()]).await.unwrap(),
            [denial.clone()].into()
        );
        let futile = admin.create_acls(&[Acl { host: "example.org".into(), ..denial }]).await;
        assert!(matches!(futile, Err(Error::Broker { code: 42, .. })), "{futile:?}");
    });
    assert_eq!(appended(&ada.call(9, &mixed)), [Ok(2), denied]);
}

#[test]
fn a_grant_takes_any_type_of_principal_and_a_denial_only_users() {
    let guarded = SecuredBroker::new("SASL_PLAINTEXT").with_acls().with_plain_users(["ada"]);
    let _broker = guarded.setup.start();
    let cases = [
        ("User:ada", true, true),
        ("User:CN=a:b", true, true),
        ("Group:ops", true, false),
        ("SuperUser:ada", true, false),
        ("Group:User:ada", true, false),
        (" User:ada", true, false),
        ("ada", false, false),
    ];
    guarded.administer(async |admin| {
        for (principal, may_allow, may_deny) in cases {
            for (permission, is_valid) in
                [(Permission::Allow, may_allow), (Permission::Deny, may_deny)]
            {
                let acl = Acl {
                    principal: principal.into(),
                    permission,
                    ..allow("ada", Read, Topic, "b")
                };
                match admin.create_acls(&[acl]).await {
                    Ok(_) if is_valid => {}
                    Err(Error::Broker { code: 42, .. }) if !is_valid => {}
                    other => panic!("{permission:?} for {principal:?}: {other:?}"),
                }
            }
        }
    });
}

#[test]
fn what_is_hidden_is_in_no_list_and_looks_like_what_does_not_exist() {
    let (guarded, broker, mut ada, [a, b, c]) = start(SecuredBroker::new("SASL_PLAINTEXT"));
    let visible = ["a-1", "c-1", "new"].map(|name| allow("ada", Read, Topic, name));
    grant(&guarded, &[&visible[..], &[allow("ada", Describe, TransactionalId, "a-1")]].concat());
    let mut metadata = |version, names: Option<&[&'static str]>| {
        let named = |&name: &&'static str| {
            MetadataRequestTopic::default()
                .with_name(Some(kafka_protocol::messages::TopicName(name.into())))
        };
        let request = MetadataRequest::default()
            .with_topics(names.map(|names| names.iter().map(named).collect()));
        let topics = ada
            .call(version, &request.with_include_topic_authorized_operations(version >= 8))
            .topics;
        Vec::from_iter(topics.into_iter().map(|it| {
            (it.name.unwrap().to_string(), it.error_code, it.topic_authorized_operations)
        }))
    };
    let read_and_describe = 1 << 3 | 1 << 8;
    assert_eq!(
        metadata(12, None),
        ["a-1", "c-1"].map(|name| (name.to_owned(), 0, read_and_describe))
    );
    // The last would be created, and that takes another right.
    let refused = ["b", "absent", "new"];
    assert_eq!(metadata(0, Some(&refused)), refused.map(|name| (name.to_owned(), 29, i32::MIN)));

    let mut request = DescribeTopicPartitionsRequest::default().with_response_partition_limit(1);
    let first = ada.call(0, &request);
    assert_eq!(
        (first.topics[0].name.as_ref(), &first.next_cursor.unwrap().topic_name),
        (Some(&a.name), &c.name)
    );
    let cursor = kafka_protocol::messages::describe_topic_partitions_request::Cursor::default();
    request.cursor = Some(cursor.with_topic_name(b.name.clone()).with_partition_index(5));
    let rest = ada.call(0, &request);
    assert_eq!(
        (rest.topics[0].name.as_ref(), rest.topics[0].partitions.len(), rest.next_cursor),
        (Some(&c.name), 1, None)
    );

    let mut root = broker.connect();
    for topic in [&a, &b] {
        with_retries(|| root.init_transactor(&topic.init_transactor(60_000))).unwrap();
    }
    let listed = with_retries(|| {
        let response = ada.call(0, &ListTransactionsRequest::default());
        ringmill_tests::outcome(response.error_code, response.transaction_states)
    });
    assert_eq!(
        Vec::from_iter(listed.unwrap().iter().map(|it| it.transactional_id.as_str())),
        ["a-1"]
    );
}

#[test]
fn a_reader_cannot_fetch_as_a_follower() {
    let (guarded, broker, mut ada, [a, ..]) = start(SecuredBroker::new("SASL_PLAINTEXT"));
    grant(&guarded, &[allow("ada", All, Topic, "*")]);
    let follower = ReplicaState::default().with_replica_id(2.into()).with_replica_epoch(1);
    let requests = [
        (17, a.fetch([(0, 0)]).with_replica_state(follower)),
        (12, a.fetch([(0, 0)]).with_replica_id(2.into())),
    ];
    for (version, request) in requests {
        assert_eq!(fetched(&ada.call(version, &request)), [(0, Err(TopicAuthorizationFailed))]);
    }
    broker.process.wait_for_line("is denied ClusterAction on Cluster");
}

#[test]
fn a_resource_without_acls_can_be_open_to_all() {
    let (guarded, _broker, mut ada, [a, b, _]) =
        start(SecuredBroker::new("SASL_PLAINTEXT").set("allow.everyone.if.no.acl.found", true));
    grant(&guarded, &[allow("bob", Describe, Topic, "b")]);
    assert_eq!(ada.produce(&a, 0, batches::plain(["v"])), Ok(1));
    assert_eq!(ada.produce(&b, 0, batches::plain(["v"])), Err(TopicAuthorizationFailed));
}
