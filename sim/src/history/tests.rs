//! Short histories with one thing wrong each, beside the nearest ones that are right.

use super::{Anomaly::*, Event::*, *};

const P: Partition = Partition { topic: 0, index: 0 };
const T: Transaction = Transaction(1);
const IN_T: Promise = Promise::Within(T);

fn send(value: u64, promise: Promise) -> Event {
    Sending { producer: 0, partition: P, key: value as u32 % 10, value: Value(value), promise }
}

fn once(value: u64) -> Event {
    send(value, Promise::Once)
}

fn ack(value: u64, offset: i64) -> Event {
    Acknowledged { value: Value(value), offset }
}

fn read_as(isolation: Isolation, value: u64, offset: i64) -> Event {
    Read { consumer: 0, isolation, partition: P, offset, value: Value(value) }
}

fn read(value: u64, offset: i64) -> Event {
    read_as(Isolation::Committed, value, offset)
}

fn kept(value: u64, offset: i64) -> Event {
    Survived { partition: P, offset, value: Value(value) }
}

fn commit(offset: i64, within: Option<Transaction>) -> Event {
    CommittingOffset { call: Call(offset as u64), group: 0, partition: P, offset, within }
}

fn committed(offset: i64) -> [Event; 2] {
    [commit(offset, None), OffsetCommitted(Call(offset as u64))]
}

fn fetch(offset: Option<i64>) -> [Event; 2] {
    [
        FetchingOffset { call: Call(0), group: 0, partition: P },
        OffsetFetched { call: Call(0), offset },
    ]
}

/// Checks that the parts, one after the other, have exactly the anomalies that match the patterns.
macro_rules! expect {
    ($($part:expr),+ => $($anomaly:pat),*) => {
        let found = check(&[$(&$part[..]),+].concat());
        assert!(matches!(found[..], [$($anomaly),*]), "{found:?}");
    };
}

#[test]
fn an_acknowledged_record_must_survive() {
    let sent = [once(1), once(2), ack(1, 0), ack(2, 1)];
    expect!(sent, [kept(1, 0), kept(2, 1)] =>);
    expect!(sent, [kept(2, 1)] => Lost { offset: 0, .. });
    expect!(sent, [kept(1, 0)] => Unseen { offset: 1, .. });
    expect!([once(1)] =>);
    expect!([once(1), kept(1, 0)] =>);
}

#[test]
fn a_record_without_a_promise_must_survive_once_it_is_read() {
    let sent = [send(1, Promise::None), ack(1, 0), once(2)];
    expect!(sent, [kept(2, 0)] =>);
    expect!(sent, [read(1, 0)] => Unseen { .. });
    expect!(sent, [read(1, 0), kept(2, 0)] => Diverged { .. }, Lost { .. });
}

#[test]
fn records_may_go_only_as_retention_compaction_and_deletion_allow() {
    let sent = [once(1), once(2), once(11), ack(1, 0), ack(2, 1), ack(11, 2), kept(11, 2)];
    expect!(sent, [Trimmed { partition: P, start: 2 }] =>);
    expect!(sent, [Trimmed { partition: P, start: 1 }] => Lost { offset: 1, .. });
    expect!(sent, [Compacted { topic: 0 }] => Lost { offset: 1, .. });
    expect!(sent, [Deleted { topic: 0 }] =>);
    expect!(sent, [Deleted { topic: 1 }] => Lost { .. }, Lost { .. });
}

#[test]
fn an_idempotent_producer_writes_once_and_in_order() {
    let twice = [ack(1, 1), kept(1, 0), kept(1, 1)];
    expect!([once(1)], twice => Duplicated { offsets: [0, 1], .. });
    expect!([send(1, Promise::AtLeastOnce)], twice =>);
    let reread = [once(1), read(1, 0), ack(1, 1), kept(1, 1)];
    expect!(reread, [Trimmed { partition: P, start: 1 }] =>);
    let swapped = [once(1), once(2), ack(2, 0), kept(2, 0), kept(1, 1)];
    expect!(swapped, [ack(1, 1)] => Reordered { .. });
    expect!(swapped =>);
}

#[test]
fn only_what_was_sent_and_not_refused_is_read() {
    expect!([kept(1, 0)] => Invented { .. });
    expect!([read(1, 0), once(1)] => Invented { .. });
    let elsewhere = Survived { partition: Partition { index: 1, ..P }, offset: 0, value: Value(1) };
    expect!([once(1), elsewhere] => Invented { .. });
    expect!([once(1), Refused { value: Value(1) }, kept(1, 0)] => AbortedRead { .. });
}

#[test]
fn a_consumer_neither_repeats_nor_skips() {
    let log = [once(1), once(2), once(3), kept(1, 0), kept(2, 1), kept(3, 5)];
    expect!(log, [read(1, 0), read(2, 1), read(3, 5)] =>);
    expect!(log, [read(1, 0), read(3, 5)] => ConsumerSkipped { offset: 1, .. });
    expect!(log, [read(2, 1), read(2, 1)] => ConsumerWentBack { .. });
    expect!(log, [read(2, 1), Repositioned { consumer: 0, partition: P }, read(1, 0)] =>);
}

#[test]
fn a_transaction_shows_whole_and_only_after_its_commit() {
    let sent = [send(1, IN_T), send(2, IN_T), ack(1, 0), ack(2, 1)];
    let both = [kept(1, 0), kept(2, 1)];
    expect!(sent, [Committing(T)] =>);
    expect!(sent, [Committing(T)], both =>);
    expect!(sent, [Committing(T), kept(1, 0)] => PartialTransaction { value: Value(2), .. });
    expect!(sent, [Committing(T), Committed(T)] => Unseen { .. }, Unseen { .. });
    expect!(sent, [read(1, 0), Committing(T)], both => PrematureRead { .. });
    expect!(sent, [read(1, 0)] => AbortedRead { .. });
    expect!(sent, [Committing(T), Aborted(T), kept(1, 0)] => AbortedRead { .. });
    expect!(sent, [read_as(Isolation::Uncommitted, 1, 0), Aborted(T)] =>);
}

#[test]
fn a_committed_offset_never_goes_back() {
    expect!(fetch(None), committed(5), committed(3), fetch(Some(3)) =>);
    expect!(committed(3), committed(5), fetch(Some(3)) => OffsetWentBack { .. });
    expect!(committed(3), fetch(None) => OffsetWentBack { fetched: None, .. });
    expect!(committed(3), fetch(Some(4)) => OffsetInvented { .. });
    expect!([commit(3, None)], committed(5), fetch(Some(3)) =>);
    expect!(committed(3), [commit(5, None)], fetch(Some(3)), fetch(Some(5)) =>);
    expect!(committed(3), [commit(5, None)], fetch(Some(5)), fetch(Some(3)) => OffsetWentBack { .. });
    let [ask, answer] = fetch(Some(3));
    expect!(committed(3), [ask], committed(5), [answer] =>);
}

#[test]
fn offsets_share_the_fate_of_their_transaction() {
    let sent = [send(1, IN_T), ack(1, 0), commit(5, Some(T)), Committing(T)];
    expect!(sent, [kept(1, 0)], fetch(Some(5)) =>);
    expect!(sent, fetch(None) =>);
    expect!(sent, [kept(1, 0)], fetch(None) => OffsetWentBack { .. });
    expect!(sent, fetch(Some(5)) => OffsetInvented { .. });
    expect!([commit(5, Some(T)), Aborted(T)], fetch(Some(5)) => OffsetInvented { .. });
}
