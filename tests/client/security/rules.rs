//! Every version of every API that the broker advertises, with and without each right it needs.

use kafka_protocol::messages::{ApiKey, ApiVersionsRequest};
use ringmill_client::admin::{
    Acl,
    Operation::{self, *},
    Permission,
    ResourceType::{self, Cluster, Group, Topic, TransactionalId},
};
use ringmill_tests::{batches, samples};

use super::{SecuredBroker, allow};

/// Any one of these is enough. The last gives the error.
type Need = &'static [(Operation, ResourceType)];

/// All of them are needed. `None` is an API that nobody has thought about yet.
fn needs(key: ApiKey, version: i16) -> Option<&'static [Need]> {
    use ApiKey as Api;
    Some(match key {
        Api::ApiVersions | Api::SaslAuthenticate | Api::SaslHandshake | Api::DescribeCluster => &[],
        // These leave out what is hidden.
        Api::ListTransactions => &[],
        Api::ListGroups => &[&[(Describe, Cluster), (Describe, Group)]],

        Api::Produce => &[&[(Write, Topic)]],
        Api::Fetch | Api::DescribeProducers => &[&[(Read, Topic)]],
        Api::ListOffsets | Api::Metadata | Api::DescribeTopicPartitions => &[&[(Describe, Topic)]],
        Api::OffsetForLeaderEpoch => &[&[(ClusterAction, Cluster), (Describe, Topic)]],
        Api::CreateTopics => &[&[(Create, Cluster), (Create, Topic)]],
        Api::DeleteTopics => &[&[(Delete, Cluster), (Delete, Topic)]],
        Api::DeleteRecords => &[&[(Delete, Topic)]],
        Api::CreatePartitions => &[&[(Alter, Topic)]],
        Api::DescribeConfigs => &[&[(DescribeConfigs, Topic)]],
        Api::AlterConfigs | Api::IncrementalAlterConfigs => &[&[(AlterConfigs, Topic)]],

        Api::FindCoordinator | Api::DescribeGroups => &[&[(Describe, Group)]],
        Api::JoinGroup | Api::SyncGroup | Api::Heartbeat | Api::LeaveGroup => &[&[(Read, Group)]],
        Api::ConsumerGroupHeartbeat | Api::ShareGroupHeartbeat | Api::StreamsGroupHeartbeat => {
            &[&[(Read, Group)], &[(Describe, Topic)]]
        }
        Api::ConsumerGroupDescribe
        | Api::ShareGroupDescribe
        | Api::StreamsGroupDescribe
        | Api::DescribeShareGroupOffsets
        | Api::OffsetFetch => &[&[(Describe, Group)], &[(Describe, Topic)]],
        // The sample has no session, and so is refused before its topic is looked at.
        Api::ShareAcknowledge => &[&[(Read, Group)]],
        Api::ReadShareGroupState | Api::WriteShareGroupState => &[&[(ClusterAction, Cluster)]],
        Api::OffsetCommit | Api::ShareFetch | Api::AlterShareGroupOffsets => {
            &[&[(Read, Group)], &[(Read, Topic)]]
        }
        Api::OffsetDelete | Api::DeleteShareGroupOffsets => &[&[(Delete, Group)], &[(Read, Topic)]],
        Api::DeleteGroups => &[&[(Delete, Group)]],

        Api::InitProducerId => &[&[(Write, Topic), (IdempotentWrite, Cluster)]],
        Api::AddPartitionsToTxn if version >= 4 => &[&[(ClusterAction, Cluster)]],
        Api::AddPartitionsToTxn => &[&[(Write, TransactionalId)], &[(Write, Topic)]],
        Api::AddOffsetsToTxn => &[&[(Write, TransactionalId)], &[(Read, Group)]],
        Api::TxnOffsetCommit => &[&[(Write, TransactionalId)], &[(Read, Group)], &[(Read, Topic)]],
        Api::EndTxn => &[&[(Write, TransactionalId)]],
        Api::WriteTxnMarkers => &[&[(Alter, Cluster), (ClusterAction, Cluster)]],
        Api::DescribeTransactions => &[&[(Describe, TransactionalId)]],

        Api::DescribeLogDirs
        | Api::ListPartitionReassignments
        | Api::DescribeQuorum
        | Api::DescribeAcls
        | Api::DescribeUserScramCredentials => &[&[(Describe, Cluster)]],
        Api::ElectLeaders
        | Api::AlterPartitionReassignments
        | Api::AlterReplicaLogDirs
        | Api::UnregisterBroker
        | Api::UnregisterController
        | Api::UpdateFeatures
        | Api::AddRaftVoter
        | Api::RemoveRaftVoter
        | Api::CreateAcls
        | Api::DeleteAcls
        | Api::AlterUserScramCredentials => &[&[(Alter, Cluster)]],
        Api::DescribeClientQuotas | Api::ListConfigResources => &[&[(DescribeConfigs, Cluster)]],
        Api::AlterClientQuotas => &[&[(AlterConfigs, Cluster)]],
        _ => return None,
    })
}

/// `None` where the refusal is an empty reply.
fn error_code(key: ApiKey, version: i16, resource: ResourceType) -> Option<i16> {
    match (key, version, resource) {
        (ApiKey::ListGroups, ..)
        | (ApiKey::DescribeLogDirs, ..3, _)
        | (ApiKey::OffsetFetch, 8.., Topic) => None,
        (.., Topic) => Some(29),
        (.., Group) => Some(30),
        (.., Cluster) => Some(31),
        _ => Some(53),
    }
}

fn on_any(user: &str, (operation, resource): (Operation, ResourceType)) -> Acl {
    allow(user, operation, resource, if resource == Cluster { "kafka-cluster" } else { "*" })
}

/// A user's name, and its ACLs: all rights but those of `need`.
fn all_but(need: Need) -> (String, Vec<Acl>) {
    let user = format!("not{}", name(need));
    let all =
        [Topic, Group, Cluster, TransactionalId].map(|resource| on_any(&user, (All, resource)));
    let denials =
        need.iter().map(|&right| Acl { permission: Permission::Deny, ..on_any(&user, right) });
    let acls = denials.chain(all).collect();
    (user, acls)
}

fn only(needs: &[Need]) -> (String, Vec<Acl>) {
    let rights = Vec::from_iter(needs.iter().map(|need| need[need.len() - 1]));
    let user = format!("only{}", name(&rights));
    let acls = rights.iter().map(|&right| on_any(&user, right)).collect();
    (user, acls)
}

fn name(rights: &[(Operation, ResourceType)]) -> String {
    rights.iter().map(|(operation, resource)| format!("{operation:?}{resource:?}")).collect()
}

#[test]
fn every_api_has_a_rule_and_keeps_to_it() {
    let all = samples::SERVED.into_iter().flat_map(|(key, versions)| {
        versions.map(move |version| {
            needs(key, version).unwrap_or_else(|| panic!("{key:?} has no rule"))
        })
    });
    let users = std::collections::BTreeMap::from_iter(
        all.flat_map(|needs| needs.iter().map(|it| all_but(it)).chain([only(needs)])),
    );
    let guarded = SecuredBroker::new("SASL_PLAINTEXT").with_acls().with_plain_users(users.keys());
    let broker = guarded.setup.start();
    guarded.administer(async |admin| {
        admin.create_acls(&Vec::from_iter(users.values().flatten().cloned())).await.unwrap()
    });
    let mut root = broker.connect();
    let advertised = root.call(0, &ApiVersionsRequest::default()).api_keys;
    assert_eq!(advertised.len(), samples::SERVED.len(), "an API has no sample");
    let topic = root.create_topic(2);
    root.produce(&topic, 0, batches::plain(["v"])).unwrap();

    let mut clients = std::collections::BTreeMap::from_iter(
        users.keys().map(|user| (user, guarded.connect_as(user))),
    );
    // On this listener a handshake is a login.
    for sample in
        samples::all(&mut root, &topic).into_iter().filter(|it| it.key != ApiKey::SaslHandshake)
    {
        let (key, version) = (sample.key, sample.version);
        let mut ask = |user: &String| {
            let client = clients.get_mut(user).unwrap();
            client.write(&sample.frame);
            client
                .read_frame()
                .unwrap_or_else(|| panic!("{key:?} {version} has no reply for {user}"))
        };
        let needs = needs(key, version).unwrap();
        let reply = ask(&only(needs).0);
        assert!((sample.accepts)(reply.clone()), "{key:?} {version}: {}", (sample.show)(reply));
        for need in needs {
            let shown = (sample.show)(ask(&all_but(need).0));
            let is_refused = match error_code(key, version, need[need.len() - 1].1) {
                Some(code) => shown.replace(',', " ").contains(&format!("error_code: {code} ")),
                // The sample's group has the topic's name.
                None if key == ApiKey::OffsetFetch => !shown.contains("partitions"),
                None => !shown.contains(topic.name.as_str()),
            };
            assert!(is_refused, "{key:?} {version} without {need:?}: {shown}");
        }
    }
}
