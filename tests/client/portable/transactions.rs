//! Transactions, in both versions of the protocol.

use ringmill_client::{Blocking, Message};

use super::*;

const COMMITTED: Properties<'_> = &[("isolation.level", "read_committed")];

/// Gives `test` the properties of a transactional producer.
fn in_both_versions(partitions: i32, test: impl AsyncFn(&Stage, Properties<'_>)) {
    for version in ["1", "2"] {
        on_stage(partitions, async |stage| {
            let id = ("transactional.id", &*stage.name);
            test(stage, &[id, ("ringmill.transaction.version", version)]).await
        });
    }
}

/// An open transaction with `number` in partition 0.
async fn begin_with(stage: &Stage, producer: &Producer, number: i64) {
    producer.begin_transaction().unwrap();
    stage.send(producer, 0, number).await.await.unwrap();
}

async fn read_committed(stage: &Stage, count: usize) -> Vec<i64> {
    read_numbers(&mut stage.reader(Position::Earliest, COMMITTED).await, count).await
}

#[test]
fn readers_see_what_was_committed_and_nothing_else() {
    in_both_versions(2, async |stage, properties| {
        let producer = stage.producer(&[properties, &[("batch.size", "0")]].concat()).await;
        assert!(matches!(stage.try_send(&producer, 0, 9).await, Err(Error::Misuse { .. })));
        for round in 0..6 {
            begin_with(stage, &producer, round * 10).await;
            assert!(matches!(producer.begin_transaction(), Err(Error::Misuse { .. })));
            for number in 1..4 {
                stage.send(&producer, number % 2, round * 10 + i64::from(number)).await;
            }
            let last = stage.send(&producer, 1, round * 10 + 4).await;
            if round % 3 == 2 {
                producer.commit_transaction().await.unwrap();
                last.await.unwrap();
            } else {
                producer.abort_transaction().await.unwrap();
                assert!(matches!(last.await, Err(Error::Aborted)));
            }
        }
        for commits in [true, false] {
            producer.begin_transaction().unwrap();
            let empty = if commits {
                producer.commit_transaction().await
            } else {
                producer.abort_transaction().await
            };
            empty.unwrap();
        }
        assert_eq!(read_committed(stage, 4).await, [20, 22, 50, 52]);
        let mut second = stage.consumer(COMMITTED).await;
        second.assign(&stage.name, 1, Position::Earliest);
        assert_eq!(read_numbers(&mut second, 6).await, [21, 23, 24, 51, 53, 54]);
        assert_eq!(read_numbers(&mut stage.reader(Position::Earliest, &[]).await, 1).await, [0]);
    });
}

#[test]
fn a_refused_record_spoils_its_transaction_and_no_other() {
    in_both_versions(1, async |stage, properties| {
        let producer =
            stage.producer(&[properties, &[("max.request.size", "3000000")]].concat()).await;
        begin_with(stage, &producer, 0).await;
        stage.send(&producer, 0, 1).await;
        // The last, since a send fails once the refusal has arrived.
        producer.send(ProducerRecord::new(&stage.name).value(&vec![0; 2_000_000])).await.unwrap();
        let Err(Error::MustAbort { .. }) = producer.commit_transaction().await else {
            panic!("it was committed without one of its records");
        };
        producer.abort_transaction().await.unwrap();
        begin_with(stage, &producer, 2).await;
        producer.commit_transaction().await.unwrap();
        assert_eq!(read_committed(stage, 1).await, [2]);
    });
}

#[test]
fn a_second_producer_fences_the_first() {
    in_both_versions(1, async |stage, properties| {
        let first = stage.producer(properties).await;
        begin_with(stage, &first, 0).await;
        let second = stage.producer(properties).await;
        assert!(matches!(first.commit_transaction().await, Err(Error::MustAbort { .. })));
        assert!(matches!(first.abort_transaction().await, Err(Error::Fenced)));
        assert!(matches!(first.begin_transaction(), Err(Error::Fenced)));
        begin_with(stage, &second, 1).await;
        second.commit_transaction().await.unwrap();
        assert_eq!(read_committed(stage, 1).await, [1]);
    });
}

#[test]
fn a_producer_goes_on_after_its_transaction_has_timed_out() {
    in_both_versions(1, async |stage, properties| {
        let producer =
            stage.producer(&[properties, &[("transaction.timeout.ms", "1500")]].concat()).await;
        begin_with(stage, &producer, 0).await;
        stage.fill(0, 1..2).await;
        assert_eq!(read_committed(stage, 1).await, [1], "the timeout frees the reader");
        assert!(matches!(producer.commit_transaction().await, Err(Error::MustAbort { .. })));
        producer.abort_transaction().await.unwrap();
        begin_with(stage, &producer, 2).await;
        producer.commit_transaction().await.unwrap();
        assert_eq!(read_committed(stage, 2).await, [1, 2]);
    });
}

#[test]
fn offsets_count_on_commit_and_only_from_a_member() {
    in_both_versions(1, async |stage, properties| {
        stage.fill(0, 0..3).await;
        let producer = stage.producer(properties).await;
        let mut member = stage.member(&[("enable.auto.commit", "false")]).await;
        read_numbers(&mut member, 3).await;
        let (offsets, group) = (member.positions(), member.group_metadata().unwrap());
        let add = async || {
            producer.begin_transaction().unwrap();
            producer.send_offsets_to_transaction(&offsets, &group).await
        };
        add().await.unwrap();
        producer.abort_transaction().await.unwrap();
        assert_eq!(stage.committed(0).await, None);
        add().await.unwrap();
        producer.commit_transaction().await.unwrap();
        assert_eq!(stage.committed(0).await, Some(3));

        member.close().await.unwrap();
        let Err(Error::MustAbort { cause, .. }) = add().await else { panic!("it is no member") };
        assert!(matches!(*cause, Error::Rebalanced), "{cause}");
        assert!(matches!(producer.commit_transaction().await, Err(Error::MustAbort { .. })));
        producer.abort_transaction().await.unwrap();
    });
}

#[test]
fn a_blocking_send_that_nobody_waits_for_still_spoils_its_transaction() {
    on_stage(1, async |stage| {
        let producer =
            Blocking::producer(&stage.config(&[("transactional.id", &stage.name)])).unwrap();
        producer.call(async |producer| producer.begin_transaction()).unwrap();
        producer.send(Message::new(&stage.name, None, Some(vec![0; 2_000_000])));
        let committed = producer.call(async |producer| producer.commit_transaction().await);
        assert!(matches!(committed, Err(Error::MustAbort { .. })));
    });
}
