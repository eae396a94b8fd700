//! Golden files, in hex, with every kind of frame, item and record.
//!
//! Data directories hold these bytes and peers send them, so every later release must read them. A
//! new layout gets a new version and new golden files; these stay.

use ringmill_core::{BrokerEpoch, LeaderEpoch, PartitionId, envelope::archive};

use super::*;
use crate::{
    messages::{BootstrapState, Join, Reply, Request, Status},
    metadata::{
        Broker, BrokerState, ConfigScope, Member, MetadataVersions, Partition, ShardSlot,
        records::{Record, encode},
    },
    quorum::rollback::{LogPosition, LogState},
    tagged::{self, ItemError},
};

const GOLDEN: [(&str, &str); 2] = [
    (LOG, include_str!("../../golden/v2.metadata.log.hex")),
    (MARK, include_str!("../../golden/v2.metadata.synced.hex")),
];

const CLUSTER: UniqueId = UniqueId([0xcc; 16]);
const DELETED: UniqueId = UniqueId([0xee; 16]);

// Neighbouring fields differ, so that swapping two is noticed.
fn other_broker() -> Broker {
    let (listener, host) = ("INTERNAL".to_owned(), "broker-7.example.org".to_owned());
    Broker {
        id: BrokerId(7),
        directory_id: UniqueId([0x77; 16]),
        incarnation: UniqueId([0x78; 16]),
        epoch: BrokerEpoch(12),
        served_epoch: Some(BrokerEpoch(11)),
        state: BrokerState::Stopping { since_index: 13 },
        rack: Some("r1".to_owned()),
        endpoints: vec![Endpoint { listener, host, port: 19_092 }],
        min_insync_replicas: 2,
        versions: MetadataVersions { oldest: 1, newest: 3 },
        cordon: None,
    }
}

fn partition(leader: Option<i32>, number: u32) -> Partition {
    Partition {
        replicas: vec![BrokerId(7), BrokerId(1)],
        isr: vec![BrokerId(1)],
        leader: leader.map(BrokerId),
        leader_epoch: LeaderEpoch(3),
        partition_epoch: 4,
        slot: ShardSlot { first_leader: BrokerId(7), number },
        ..Partition::default()
    }
}

fn orders(second: Partition) -> Topic {
    Topic {
        id: UniqueId([0xaa; 16]),
        name: "orders".to_owned(),
        configs: BTreeMap::from([("segment.ms".to_owned(), "5".to_owned())]),
        partitions: vec![Arc::new(partition(Some(1), 5)), Arc::new(second)],
    }
}

fn moving() -> Partition {
    let [adding, removing, elr, emptied, offline] = [2, 3, 4, 8, 9].map(|id| vec![BrokerId(id)]);
    let (last_leader, unclean_epoch) = (Some(BrokerId(5)), Some(LeaderEpoch(2)));
    Partition {
        adding,
        removing,
        elr,
        emptied,
        offline,
        last_leader,
        unclean_epoch,
        ..partition(None, 6)
    }
}

fn with_files(files: [(&str, &str); 2], directory_id: UniqueId) -> Node {
    let mut node = Node::new(1);
    node.config.directory_id = directory_id;
    files.iter().for_each(|(file, golden)| node.tamper(file, Some(&from_hex(golden))));
    node
}

fn to_hex(bytes: &[u8]) -> String {
    let line = |bytes: &[u8]| String::from_iter(bytes.iter().map(|byte| format!("{byte:02x}")));
    bytes.chunks(32).map(|bytes| line(bytes) + "\n").collect()
}

fn from_hex(text: &str) -> Vec<u8> {
    let digits = String::from_iter(text.split_whitespace());
    let byte = |at| u8::from_str_radix(&digits[at..at + 2], 16).unwrap();
    (0..digits.len()).step_by(2).map(byte).collect()
}

#[test]
fn this_release_writes_the_newest_golden_files() {
    let node = Node::new(1);
    let mut topic = orders(partition(None, 6));
    let added = Arc::unwrap_or_clone(topic.partitions.remove(1));
    let snapshot = encode([
        Record::ClusterId(CLUSTER),
        Record::SetBroker(other_broker()),
        Record::CreateTopic(topic.clone()),
    ]);
    node.with_quorum(async move |mut quorum| {
        let voter = quorum.image().members()[0].clone();
        let learner = Member { raft_id: 9, node_id: BrokerId(8), is_voter: false, ..voter.clone() };
        let entry = encode([
            Record::AddPartitions((topic.id, vec![added])),
            Record::ChangePartitions((topic.id, vec![(1, moving())])),
            Record::set_configs(ConfigScope::Broker(Some(BrokerId(7))), &topic.configs),
            Record::UnregisterBroker(BrokerId(6)),
            Record::DeleteTopic(DELETED),
            Record::NextProducerId(9000),
            Record::Members(vec![voter, learner]),
        ]);
        quorum.propose(snapshot, false).unwrap();
        quorum.advance(&mut |_, _, _| {}).await.unwrap();
        quorum.trim().await.unwrap();
        quorum.propose(entry, true).unwrap();
        quorum.advance(&mut |_, _, _| {}).await.unwrap();
    });
    for (file, golden) in GOLDEN {
        let written = node.read(file);
        assert!(written == from_hex(golden), "{file} is now:\n{}", to_hex(&written));
    }
}

#[test]
fn version_2_opens_whole() {
    let image = with_files(GOLDEN, Node::new(1).config.directory_id).recovered_image(3);
    assert_eq!((image.cluster_id(), image.broker(BrokerId(7))), (CLUSTER, Some(&other_broker())));
    assert_eq!(Vec::from_iter(image.topics()), [&Arc::new(orders(moving()))]);
    assert_eq!(image.broker_configs(Some(BrokerId(7)))["segment.ms"], "5");
    assert_eq!(Vec::from_iter(image.members().iter().map(|it| it.is_voter)), [true, false]);
    assert!(image.was_deleted(DELETED) && image.next_producer_id() == 9000);
}

#[test]
fn a_recovery_keeps_its_layout_and_goes_with_its_topic() {
    use crate::metadata::{Image, LogEnd, LostDirectory, Recovery};
    let (topic, last_epoch) = (orders(moving()), BrokerEpoch(6));
    let id = PartitionId { topic: topic.id, index: 1 };
    let recovery = Recovery {
        unverified_epoch: Some(LeaderEpoch(4)),
        uncompared: vec![BrokerId(2)],
        elected_with: LogEnd { last_epoch: Some(LeaderEpoch(3)), offset: ringmill_core::Offset(9) },
        lost_directory: Some(LostDirectory {
            directory_id: CLUSTER,
            served_epoch: None,
            last_epoch,
        }),
    };
    let written = encode([Record::SetRecovery((id, recovery.clone()))]);
    let golden = from_hex(include_str!("../../golden/v4.recovery.hex"));
    assert!(written == golden, "it is now:\n{}", to_hex(&written));

    let (mut image, mut restored) = (Image::default(), Image::default());
    image.apply(1, &[encode([Record::CreateTopic(topic)]), golden].concat()).unwrap();
    restored.apply(1, &image.snapshot()).unwrap();
    assert_eq!(*restored.recovery(id), recovery);
    restored.replay(Record::DeleteTopic(id.topic)).unwrap();
    assert!(!restored.has_recoveries());
}

#[test]
fn group_settings_and_quotas_keep_their_layouts_and_keep_older_nodes_out() {
    use crate::{
        decisions::security::check_versions,
        metadata::{
            Image,
            quotas::{Entity, Party, QuotaEntity, Rate},
        },
    };
    let ada = Entity { user: Party::Named("ada".to_owned()), client: Party::Default };
    let [bytes, percent, partitions, connections] =
        [1000.0, 0.5, 2.5, 7.0].map(|it| Some(Rate::new(it)));
    let address = QuotaEntity::Ip(Some("192.0.2.1".to_owned()));
    let records = [
        Record::set_quotas(&QuotaEntity::Client(ada), &[bytes, None, percent, partitions, None]),
        Record::set_quotas(&address, &[None, None, None, None, connections]),
        Record::set_group_configs("g", &orders(moving()).configs),
    ];
    let written = encode(records.clone());
    let golden = from_hex(include_str!("../../golden/v4.administration.hex"));
    assert!(written == golden, "it is now:\n{}", to_hex(&written));
    for record in records {
        let (mut image, mut restored) = (Image::default(), Image::default());
        image.apply(1, &encode([record])).unwrap();
        restored.apply(1, &image.snapshot()).unwrap();
        assert_eq!(restored, image);
        assert!(check_versions(&restored, other_broker().versions).is_err());
    }
}

#[test]
fn beside_an_older_node_only_byte_rates_are_stored() {
    use crate::{
        decisions::{delta::MetadataDelta, quotas},
        metadata::{
            Image,
            quotas::{Entity, Party, QuotaChange, QuotaEntity, QuotaType, Rate},
        },
    };
    let mut delta = MetadataDelta::on(&Image::default());
    delta.push(Record::SetBroker(other_broker()));
    let entity = Entity { user: Party::Default, client: Party::Absent };
    let mut set = |kind| {
        let (entity, rates) = (QuotaEntity::Client(entity.clone()), [(kind, Some(Rate::new(5.0)))]);
        quotas::change(&mut delta, QuotaChange { entity, rates: rates.into() })
    };
    assert_eq!(set(QuotaType::Fetch), Ok(()));
    assert!(set(QuotaType::Request).unwrap_err().message.starts_with("Node 7 "));
    let written = Record::decode_all(&delta.records).unwrap();
    assert_eq!(written[1..], [Record::SetByteRates((entity, [None, Some(5)]))]);
}

#[test]
fn messages_with_members_and_topics_keep_their_layouts() {
    let Broker { id, directory_id, mut endpoints, versions, .. } = other_broker();
    let member = Member {
        raft_id: 9,
        node_id: id,
        directory_id,
        endpoint: endpoints.remove(0),
        is_voter: true,
        bootstraps_alone: false,
        versions,
    };
    let members = vec![member.clone(), Member { raft_id: 10, is_voter: false, ..member.clone() }];
    let (last, committed) = (LogPosition { term: 2, index: 5 }, LogPosition { term: 1, index: 4 });
    let log = LogState { term: 3, is_leader: true, last, committed, members: members.clone() };
    let bootstrap = BootstrapState::Bootstrapped { cluster_id: CLUSTER, initial_voters: members };
    let replies = [
        Reply::Status(Status { member: member.clone(), bootstrap }),
        Reply::Log((id, Some(log))),
        Reply::Created(vec![Ok(orders(moving())), Err(Refusal::invalid("It is refused."))]),
    ];
    let (mut written, join) = (Vec::new(), Request::Join(Join { member, wants_vote: true }));
    join.encode(&mut written);
    let join_bytes = written.len();
    replies.iter().for_each(|reply| reply.encode(&mut written));
    let golden = from_hex(include_str!("../../golden/v4.messages.hex"));
    assert!(written == golden, "it is now:\n{}", to_hex(&written));
    assert_eq!(Request::decode_all(&golden[..join_bytes]).unwrap(), [join]);
    assert_eq!(Reply::decode_all(&golden[join_bytes..]).unwrap(), replies);
}

#[test]
fn an_optional_field_reaches_its_partition_in_every_record_and_changes_no_layout() {
    let noted = |partition| Partition { note: Some("new".to_owned()), ..partition };
    let records = |mark: &dyn Fn(Partition) -> Partition| {
        let topic = orders(mark(moving()));
        let added = (topic.id, vec![mark(partition(None, 7)), partition(None, 8)]);
        let changed = (topic.id, vec![(0, partition(None, 5)), (3, mark(partition(None, 8)))]);
        [
            Record::CreateTopic(topic),
            Record::AddPartitions(added),
            Record::ChangePartitions(changed),
        ]
    };
    for (with, without) in records(&noted).into_iter().zip(records(&|it| it)) {
        let written = encode([with.clone()]);
        assert!(written.ends_with(&encode([without])));
        assert_eq!(Record::decode_all(&written).unwrap(), [with]);
    }
    let (mut image, mut restored) = (Image::default(), Image::default());
    image.apply(1, &encode(records(&noted))).unwrap();
    restored.apply(1, &image.snapshot()).unwrap();
    let partitions = restored.topic("orders").unwrap().partitions.iter();
    assert_eq!(Vec::from_iter(partitions.map(|it| it.note.is_some())), [false, true, true, true]);
}

#[test]
fn an_unknown_optional_field_is_refused() {
    let mut data = Vec::new();
    tagged::put(0, 1, &archive(&vec![((0_u32, 7_u16), vec![5_u8])]), &mut data);
    Record::SetBroker(other_broker()).encode(&mut data);
    assert_eq!(Record::decode_all(&data), Err(ItemError::UnknownField(7)));
}

#[test]
fn a_chosen_cluster_id_keeps_its_layout_and_its_place_in_a_snapshot() {
    let records = encode([Record::ChosenClusterId("ours".to_owned())]);
    assert_eq!(to_hex(&records), "13000100080000006f757273ffffffff\n");
    let [mut image, mut restored] = [(); 2].map(|()| crate::metadata::Image::default());
    image.apply(1, &records).unwrap();
    restored.apply(1, &image.snapshot()).unwrap();
    assert_eq!(restored.reported_cluster_id(), "ours");
}

#[test]
fn links_keep_their_layouts_and_keep_older_nodes_out() {
    use crate::{
        decisions::security::check_versions,
        metadata::{Image, links::*, quotas::QuotaEntity},
    };
    let source = LinkSource {
        bootstrap_servers: "east:9093".to_owned(),
        cluster_id: "east".to_owned(),
        properties: vec![("security.protocol".to_owned(), "SSL".to_owned())],
        secrets: vec![1, 2, 3],
    };
    let link = Link {
        id: CLUSTER,
        name: "dr".to_owned(),
        settings: LinkSettings { source, topics: "o.*".to_owned(), bytes_per_second: Some(5) },
        is_paused: true,
        acls: Some(Vec::new()),
        quotas: Some(vec![QuotaEntity::Ip(None)]),
        deleted_topics: vec!["old".to_owned()],
    };
    let mut topic = orders(Partition { mirror: Some(MirrorState::ReadOnly), ..moving() });
    Arc::make_mut(&mut topic.partitions[0]).mirror = Some(MirrorState::PromotedIn(LeaderEpoch(2)));
    let mirror = |stop| Mirror {
        link: link.id,
        source_topic: DELETED,
        created_ms: 6,
        may_lack_tombstones: true,
        stop: Some(stop),
        promoted_at: vec![8, 9],
    };
    let found = || "at 7".to_owned();
    let stops =
        [Stop::Deleted, Stop::Recreated, Stop::Truncated(found()), Stop::Unreadable(found())];
    let mut records = vec![Record::DeleteLink(DELETED), Record::SetLink(link.clone())];
    records.push(Record::CreateTopic(topic.clone()));
    records.extend(stops.map(|stop| Record::SetMirror((topic.id, mirror(stop)))));
    let (written, golden) = (encode(records), from_hex(include_str!("../../golden/v4.links.hex")));
    assert!(written == golden, "it is now:\n{}", to_hex(&written));

    let (mut image, mut restored) = (Image::default(), Image::default());
    image.apply(1, &golden).unwrap();
    restored.apply(1, &image.snapshot()).unwrap();
    assert_eq!((restored.links(), &**restored.topic("orders").unwrap()), (image.links(), &topic));
    assert_eq!(restored.links().mirror(topic.id), Some(&mirror(Stop::Unreadable(found()))));
    assert!(check_versions(&restored, other_broker().versions).is_err());
    restored.replay(Record::DeleteTopic(topic.id)).unwrap();
    assert_eq!(restored.links().mirror(topic.id), None);
}

#[test]
fn a_cordon_keeps_its_layout() {
    let cordoned = Broker { cordon: Some(()), ..other_broker() };
    let written = encode([Record::SetBroker(cordoned.clone())]);
    let golden = from_hex(include_str!("../../golden/v4.cordon.hex"));
    assert!(written == golden, "it is now:\n{}", to_hex(&written));
    let mut image = crate::metadata::Image::default();
    image.apply(1, &golden).unwrap();
    assert!(image.is_cordoned(cordoned.id));
}

#[test]
fn a_claim_to_a_bucket_keeps_its_layout_and_keeps_older_nodes_out() {
    use crate::{
        decisions::security::check_versions,
        metadata::{Image, bucket::*},
    };
    let (id, end) = (PartitionId { topic: DELETED, index: 3 }, ringmill_core::Offset(4));
    let partitions = vec![RestoredPartition { id, end, newest_timestamp: 5 }];
    let restore = Some(Restore { epoch: LeaderEpoch(2000), partitions });
    let claim = BucketClaim { generation: 2, nonce: 6, restore };
    let written = encode([Record::SetBucket(claim.clone())]);
    let golden = from_hex(include_str!("../../golden/v4.bucket.hex"));
    assert!(written == golden, "it is now:\n{}", to_hex(&written));

    let (mut image, mut restored) = (Image::default(), Image::default());
    image.apply(1, &golden).unwrap();
    restored.apply(1, &image.snapshot()).unwrap();
    assert_eq!(restored.bucket(), Some(&claim));
    assert!(check_versions(&restored, other_broker().versions).is_err());
}
