//! Share consumers, and the admin calls for their groups.

use std::collections::BTreeMap;

use ringmill_client::{
    Acknowledgement::{self, Accept, Reject, Release, Renew},
    Blocking, ShareConsumer, ShareRecord, TopicPartition,
    admin::ConfigResource,
};

use super::*;

const EXPLICIT: (&str, &str) = ("share.acknowledgement.mode", "explicit");
const RECORD_LIMIT: (&str, &str) = ("share.acquire.mode", "record_limit");

impl Stage {
    /// A stage whose share group starts at the first records, and has these settings too.
    async fn open_queue(&self, settings: Properties<'_>) {
        let settings = [("share.auto.offset.reset", "earliest")].iter().chain(settings);
        let edits = settings.map(|&(name, value)| (name.to_owned(), Some(value.to_owned())));
        let changes = [(ConfigResource::Group(self.name.clone()), edits.collect())].into();
        self.admin().await.alter_configs(&changes).await.unwrap();
    }

    fn share_config(&self, properties: Properties<'_>) -> Config {
        self.config(properties).set("group.id", &self.name).set("fetch.max.wait.ms", 20)
    }

    async fn worker(&self, properties: Properties<'_>) -> ShareConsumer {
        let mut consumer = ShareConsumer::new(&self.share_config(properties)).await.unwrap();
        consumer.subscribe(&[&self.name]).unwrap();
        consumer
    }

    async fn await_share_offset(&self, start_offset: i64, lag: i64) {
        let (admin, partition) = (self.admin().await, TopicPartition::new(&self.name, 0));
        until(&format!("the group is at {start_offset}, with a lag of {lag}"), async || {
            let offsets = admin.share_group_offsets(&self.name).await.unwrap();
            offsets.get(&partition).is_some_and(|it| {
                // Kafka shows the start offset that it had before the last acknowledgement.
                let is_earlier = against_kafka() && it.start_offset < start_offset;
                it.lag == Some(lag) && (it.start_offset == start_offset || is_earlier)
            })
        })
        .await
    }
}

async fn take(consumer: &mut ShareConsumer) -> Vec<ShareRecord> {
    let records = consumer.poll(WAIT_TIMEOUT).await.unwrap();
    assert!(!records.is_empty(), "records are missing");
    records
}

/// Each record's number, and its delivery count.
fn deliveries(records: &[ShareRecord]) -> Vec<(i64, i16)> {
    let number =
        |record: &ShareRecord| i64::from_be_bytes(record.value().unwrap().try_into().unwrap());
    records.iter().map(|record| (number(record), record.delivery_count)).collect()
}

async fn commit(consumer: &mut ShareConsumer) {
    let outcomes = consumer.commit().await.unwrap();
    assert!(!outcomes.is_empty() && outcomes.values().all(Result::is_ok), "{outcomes:?}");
}

fn acknowledge(consumer: &ShareConsumer, records: &[ShareRecord], kinds: &[Acknowledgement]) {
    assert_eq!(records.len(), kinds.len());
    records
        .iter()
        .zip(kinds)
        .for_each(|(record, &kind)| consumer.acknowledge(record, kind).unwrap());
}

#[test]
fn each_acknowledgement_has_its_effect() {
    on_stage(1, async |stage| {
        stage.open_queue(&[("share.delivery.count.limit", "2")]).await;
        stage.fill(0, 0..4).await;
        let mut worker = stage.worker(&[EXPLICIT]).await;
        let first = take(&mut worker).await;
        assert_eq!(deliveries(&first), [(0, 1), (1, 1), (2, 1), (3, 1)]);
        assert_eq!(worker.lock_timeout(), Some(Duration::from_secs(30)));
        assert!(matches!(worker.poll(MOMENT).await, Err(Error::Misuse { .. })));
        acknowledge(&worker, &first, &[Accept, Renew, Release, Reject]);
        commit(&mut worker).await;
        stage.await_share_offset(1, 2).await;

        let second = take(&mut worker).await;
        assert_eq!(deliveries(&second), [(2, 2)]);
        acknowledge(&worker, &[first[1].clone(), second[0].clone()], &[Accept, Release]);
        commit(&mut worker).await;
        stage.await_share_offset(4, 0).await;
        assert_eq!(worker.confirmed_records(), 5);

        worker.acknowledge(&first[0], Release).unwrap();
        let (partition, outcome) = worker.commit().await.unwrap().pop_first().unwrap();
        assert_eq!(partition, TopicPartition::new(&stage.name, 0));
        assert!(is_broker_error(outcome, ResponseError::InvalidRecordState));
    });
}

#[test]
fn a_poll_accepts_the_records_of_the_one_before_and_a_close_releases_them() {
    on_stage(1, async |stage| {
        stage.open_queue(&[]).await;
        let mut worker = stage.worker(&[]).await;
        for number in 0..2 {
            stage.fill(0, number..number + 1).await;
            let records = take(&mut worker).await;
            assert_eq!(deliveries(&records), [(number, 1)]);
            assert!(matches!(worker.acknowledge(&records[0], Accept), Err(Error::Misuse { .. })));
        }
        worker.close().await.unwrap();

        let mut worker = stage.worker(&[EXPLICIT]).await;
        let records = take(&mut worker).await;
        assert_eq!(deliveries(&records), [(1, 2)]);
        worker.acknowledge(&records[0], Accept).unwrap();
        worker.close().await.unwrap();
        stage.await_share_offset(2, 0).await;
    });
}

#[test]
fn only_the_record_limit_mode_stops_inside_a_batch() {
    on_stage(1, async |stage| {
        stage.open_queue(&[]).await;
        stage.fill(0, 0..5).await;
        let two = ("max.poll.records", "2");
        let (mut exact, mut whole) =
            (stage.worker(&[two, RECORD_LIMIT]).await, stage.worker(&[two]).await);
        assert_eq!(deliveries(&take(&mut exact).await), [(0, 1), (1, 1)]);
        assert_eq!(deliveries(&take(&mut whole).await), [(2, 1), (3, 1), (4, 1)]);
    });
}

#[test]
fn members_share_partitions_and_each_record_goes_to_one() {
    on_stage(2, async |stage| {
        stage.open_queue(&[]).await;
        let mut workers = Vec::new();
        for _ in 0..3 {
            workers.push((stage.worker(&[("max.poll.records", "5"), RECORD_LIMIT]).await, 0));
        }
        until("every member has a partition", async || {
            for (worker, _) in &mut workers {
                assert!(worker.poll(MOMENT).await.unwrap().is_empty());
            }
            workers.iter().all(|(worker, _)| !worker.assignment().is_empty())
        })
        .await;
        stage.fill(0, 0..50).await;
        stage.fill(1, 50..100).await;
        let mut read = Vec::new();
        until("all is read", async || {
            for (worker, count) in &mut workers {
                let records = worker.poll(MOMENT).await.unwrap();
                *count += records.len() as u64;
                read.extend(deliveries(&records));
            }
            read.len() >= 100
        })
        .await;
        read.sort();
        assert!(read.iter().copied().eq((0..100).map(|number| (number, 1))), "{read:?}");
        for (worker, count) in &mut workers {
            commit(worker).await;
            assert_eq!(worker.confirmed_records(), *count);
        }
    });
}

#[test]
fn every_part_of_a_record_comes_and_markers_and_aborted_records_do_not() {
    on_stage(1, async |stage| {
        stage.open_queue(&[("share.isolation.level", "read_committed")]).await;
        let properties = [("transactional.id", &*stage.name), ("compression.type", "lz4")];
        let producer = stage.producer(&properties).await;
        producer.begin_transaction().unwrap();
        stage.send(&producer, 0, 0).await.await.unwrap();
        producer.abort_transaction().await.unwrap();
        producer.begin_transaction().unwrap();
        let record = ProducerRecord::new(&stage.name).key(b"key").timestamp(7);
        producer.send(record.headers(&[("a", Some(b"b")), ("c", None)])).await.unwrap();
        producer.commit_transaction().await.unwrap();

        let worker = Blocking::share_consumer(&stage.share_config(&[])).unwrap();
        let name = stage.name.clone();
        worker.call(async move |worker| worker.subscribe(&[&name])).unwrap();
        let [record] = &worker.poll(WAIT_TIMEOUT).unwrap()[..] else { panic!("one was committed") };
        assert_eq!((record.topic(), record.offset, record.timestamp), (&*stage.name, 2, 7));
        assert_eq!((record.key(), record.value()), (Some(&b"key"[..]), None));
        assert!(record.headers().eq([(&b"a"[..], Some(&b"b"[..])), (b"c", None)]));
        stage.fill(0, 9..10).await;
        assert_eq!(deliveries(&worker.poll(WAIT_TIMEOUT).unwrap()), [(9, 1)]);
        worker.call(async |worker| commit(worker).await);
        worker.close().unwrap();
        stage.await_share_offset(5, 0).await;
    });
}

#[test]
fn a_share_group_is_listed_described_reset_and_deleted() {
    on_stage(1, async |stage| {
        let (admin, id) = (stage.admin().await, &*stage.name);
        let at = |offset| BTreeMap::from([(TopicPartition::new(id, 0), offset)]);
        stage.fill(0, 0..1).await;
        stage.fill(0, 1..2).await;
        admin.set_share_group_offsets(id, &at(1)).await.unwrap();
        let mut worker = stage.worker(&[("client.id", "worker")]).await;
        assert_eq!(deliveries(&take(&mut worker).await), [(1, 1)]);
        commit(&mut worker).await;

        let listed = admin.list_groups().await.unwrap();
        assert!(listed.iter().any(|group| (&*group.id, &*group.protocol) == (id, "share")));
        let group = admin.describe_group(id).await.unwrap().unwrap();
        assert_eq!((&*group.protocol, &*group.state), ("share", "Stable"));
        assert_eq!(
            (&*group.members[0].client_id, &group.members[0].partitions),
            ("worker", &worker.assignment())
        );
        let refused = admin.set_share_group_offsets(id, &at(0)).await;
        assert!(is_broker_error(refused, ResponseError::NonEmptyGroup));
        assert!(is_broker_error(admin.delete_group(id).await, ResponseError::NonEmptyGroup));

        worker.close().await.unwrap();
        admin.set_share_group_offsets(id, &at(0)).await.unwrap();
        let mut worker = stage.worker(&[]).await;
        assert_eq!(deliveries(&take(&mut worker).await)[0], (0, 1));
        worker.close().await.unwrap();
        admin.delete_share_group_offsets(id, &[id]).await.unwrap();
        assert!(admin.share_group_offsets(id).await.unwrap().is_empty());
        admin.delete_group(id).await.unwrap();
        assert!(admin.describe_group(id).await.unwrap().is_none());
    });
}

#[test]
fn a_member_that_stops_polling_leaves_and_its_next_poll_joins_again() {
    on_stage(1, async |stage| {
        stage.open_queue(&[]).await;
        stage.fill(0, 0..1).await;
        let (admin, mut worker) =
            (stage.admin().await, stage.worker(&[("max.poll.interval.ms", "100")]).await);
        assert_eq!(deliveries(&take(&mut worker).await), [(0, 1)]);
        commit(&mut worker).await;
        until("it has left", async || {
            admin.describe_group(&stage.name).await.unwrap().unwrap().members.is_empty()
        })
        .await;
        stage.fill(0, 1..2).await;
        assert_eq!(deliveries(&take(&mut worker).await), [(1, 1)]);
    });
}

#[test]
fn what_a_share_consumer_cannot_do_is_refused_with_its_cause() {
    on_stage(1, async |stage| {
        let refused =
            ShareConsumer::new(&stage.share_config(&[("auto.offset.reset", "earliest")])).await;
        assert!(refused.err().unwrap().to_string().contains("share.auto.offset.reset"));
        let refused = ShareConsumer::new(&stage.config).await;
        assert!(matches!(refused, Err(Error::Config { name, .. }) if name == "group.id"));

        let offsets = [(TopicPartition::new(&stage.name, 0), 0)].into();
        let mut member = stage.member(&[]).await;
        stage.admin().await.set_group_offsets(&stage.name, &offsets).await.unwrap();
        stage.fill(0, 0..1).await;
        assert_eq!(read_numbers(&mut member, 1).await, [0]);
        let of_another_type = stage.worker(&[]).await.poll(WAIT_TIMEOUT).await;
        assert!(is_broker_error(of_another_type, ResponseError::GroupIdNotFound));

        let other = stage.share_config(&[]).set("group.id", format!("{}-share", stage.name));
        let mut worker = ShareConsumer::new(&other).await.unwrap();
        assert!(matches!(worker.poll(MOMENT).await, Err(Error::Misuse { .. })));
        worker.subscribe(&["no spaces"]).unwrap();
        assert!(is_broker_error(
            worker.poll(WAIT_TIMEOUT).await,
            ResponseError::InvalidTopicException
        ));
    });
}
