use kafka_protocol::{ResponseError, ResponseError::*, messages::ListTransactionsRequest};

use super::*;
use crate::{codec::text, test_host::Host};

const TIMEOUT_MS: u64 = 60_000;
const EXPIRATION_MS: u64 = 1_000_000;

/// All requests are for the id `x`.
type World = Host<Transactions>;

fn world() -> World {
    let settings = TransactionSettings {
        max_timeout_ms: TIMEOUT_MS as i32,
        id_expiration_ms: EXPIRATION_MS as i64,
    };
    Host::new(move || Transactions::new(settings))
}

fn of_t(indexes: &[i32]) -> Partitions {
    [("t".to_owned(), indexes.iter().copied().collect())].into()
}

fn next(producer: Producer) -> Producer {
    Producer { epoch: producer.epoch + 1, ..producer }
}

impl World {
    fn init(&mut self, claimed: Option<Producer>) -> Result<Producer, ResponseError> {
        self.call(|it, cx| it.init_producer(cx, "x", TIMEOUT_MS as i32, claimed))
    }

    fn add(&mut self, producer: Producer, indexes: &[i32]) -> Result<(), ResponseError> {
        self.call(|it, cx| it.add(cx, ("x", producer), &of_t(indexes)))
    }

    fn end(&mut self, producer: Producer, commits: bool) -> Result<(), ResponseError> {
        self.call(|it, cx| it.end(cx, ("x", producer), commits))
    }

    fn raise(&mut self, producer: Producer, commits: bool) -> Result<Producer, ResponseError> {
        self.call(|it, cx| it.end_and_bump_epoch(cx, ("x", producer), commits))
    }

    /// Gives the outcome and the epoch of the markers that were due.
    fn write_markers(&mut self) -> (bool, i16) {
        let [prepared] = self.machine.take_prepared().try_into().unwrap();
        self.call(|it, cx| it.complete(cx, &prepared));
        (prepared.commits, prepared.producer.epoch)
    }

    fn begin(&mut self) -> Producer {
        let producer = self.init(None).unwrap();
        self.add(producer, &[0, 1]).unwrap();
        producer
    }
}

#[test]
fn in_the_original_protocol_the_epoch_stays_and_a_repeat_is_harmless() {
    let mut world = world();
    let producer = world.init(None).unwrap();
    assert_eq!(world.end(producer, true), Err(InvalidTxnState));
    assert_eq!(world.add(producer, &[0, 4]), Err(UnknownTopicOrPartition));
    assert_eq!([world.add(producer, &[0]), world.add(producer, &[2])], [Ok(()), Ok(())]);
    let verify = |world: &mut World, indexes| {
        world.call(|it, cx| it.verify(cx, ("x", producer), &of_t(indexes)))
    };
    assert_eq!(
        [verify(&mut world, &[0, 2]), verify(&mut world, &[1])],
        [Ok(()), Err(TransactionAbortable)]
    );

    assert_eq!(
        [true, true, false].map(|it| world.end(producer, it)),
        [Ok(()), Ok(()), Err(InvalidTxnState)]
    );
    assert_eq!(verify(&mut world, &[0]), Err(TransactionAbortable));
    assert_eq!(world.add(producer, &[0]), Err(ConcurrentTransactions));
    assert_eq!(world.write_markers(), (true, 0));
    assert_eq!((world.end(producer, true), world.add(producer, &[0])), (Ok(()), Ok(())));
    assert_eq!(world.machine.take_prepared(), []);
}

#[test]
fn under_kip_890_each_end_raises_the_epoch_and_a_late_one_misses_the_next_transaction() {
    let mut world = world();
    let first = world.begin();
    let second = next(first);
    assert_eq!(
        [true, true, false].map(|it| world.raise(first, it)),
        [Ok(second), Ok(second), Err(InvalidTxnState)]
    );
    assert_eq!(world.write_markers(), (true, 1));
    world.fail_over();
    assert_eq!(
        (world.raise(first, true), world.raise(second, true)),
        (Ok(second), Err(InvalidTxnState))
    );

    world.add(second, &[0]).unwrap();
    assert_eq!(
        (world.raise(first, true), world.add(first, &[1])),
        (Err(ProducerFenced), Err(ProducerFenced))
    );
    let third = world.raise(second, false).unwrap();
    world.write_markers();
    assert_eq!(world.raise(third, false), Ok(next(third)), "an empty one may be aborted");
}

#[test]
fn a_new_instance_aborts_what_is_open_and_the_old_one_cannot_come_back() {
    let mut world = world();
    let old = world.begin();
    assert_eq!(world.init(None), Err(ConcurrentTransactions));
    for _ in ["before the new one has its epoch", "after"] {
        assert_eq!([world.init(Some(old)), world.raise(old, false)], [Err(ProducerFenced); 2]);
        assert_eq!(world.end(old, true), Err(ProducerFenced));
        if world.machine.awaits_markers("x") {
            assert_eq!(world.write_markers(), (false, 1));
            assert_eq!(world.init(None), Ok(next(next(old))));
        }
    }
    let stranger = Producer { id: ProducerId(99), epoch: 2 };
    assert_eq!(world.add(stranger, &[0]), Err(InvalidProducerIdMapping));
}

#[test]
fn a_producer_may_raise_its_own_epoch_and_ask_again() {
    let mut world = world();
    let producer = world.init(None).unwrap();
    assert_eq!([(); 2].map(|()| world.init(Some(producer))), [Ok(next(producer)); 2]);
    for timeout_ms in [0, TIMEOUT_MS as i32 + 1] {
        let outcome = world.call(|it, cx| it.init_producer(cx, "x", timeout_ms, None));
        assert_eq!(outcome, Err(InvalidTransactionTimeout));
    }
}

#[test]
fn an_overdue_transaction_is_aborted_and_its_producer_may_go_on_even_after_a_failover() {
    let mut world = world();
    let producer = world.begin();
    world.pass_ms(TIMEOUT_MS - 1);
    world.add(producer, &[2]).unwrap();
    world.fail_over();
    assert!(!world.machine.awaits_markers("x"));
    world.pass_ms(1);
    world.compact(world.log.len());
    world.fail_over();
    assert_eq!(
        world.machine.prepared[0].partitions,
        of_t(&[0, 1, 2]),
        "its markers are sent again"
    );
    assert_eq!(world.write_markers(), (false, 1));
    assert_eq!(world.end(producer, true), Err(ProducerFenced));
    assert_eq!(world.raise(producer, true), Err(InvalidTxnState));
    assert_eq!(world.init(Some(producer)), Ok(next(producer)));
}

#[test]
fn an_unused_id_expires_and_leaves_nothing_but_one_with_markers_due_does_not() {
    let mut world = world();
    let producer = world.begin();
    world.pass_ms(3 * EXPIRATION_MS);
    world.write_markers();
    world.pass_ms(EXPIRATION_MS - 1);
    assert!(world.machine.describe("x").is_ok());
    world.pass_ms(1);
    assert_eq!(world.add(next(producer), &[0]), Err(InvalidProducerIdMapping));
    world.compact(world.log.len());
    assert_eq!((world.machine.next_timeout(), world.log), (None, vec![]));
}

#[test]
fn a_producer_whose_epochs_run_out_gets_a_new_id() {
    for by_end in [true, false] {
        let mut world = world();
        world.init(None).unwrap();
        let known = world.machine.by_id.get_mut("x").unwrap();
        known.producer.epoch = i16::MAX - 1;
        let last = known.producer;
        world.add(last, &[0]).unwrap();
        let ask = |world: &mut World| {
            if by_end { world.raise(last, true) } else { world.init(Some(last)) }
        };
        assert_eq!(ask(&mut world), Err(ConcurrentTransactions));
        assert_eq!(world.write_markers(), (by_end, i16::MAX));
        let new = ask(&mut world).unwrap();
        assert!(new.id != last.id && new.epoch == 0);
        world.fail_over();
        assert_eq!((ask(&mut world), world.add(new, &[0])), (Ok(new), Ok(())));
    }
}

#[test]
fn each_filter_of_a_list_applies() {
    let mut world = world();
    let producer = world.begin();
    world.pass_ms(10);
    let all = ListTransactionsRequest::default;
    for (request, count) in [
        (all().with_state_filters(vec![text("Ongoing"), text("Nonsense")]), 1),
        (all().with_state_filters(vec![text("Nonsense")]), 0),
        (all().with_producer_id_filters(vec![(producer.id.0 + 1).into()]), 0),
        (all().with_duration_filter(9).with_transactional_id_pattern(Some(text("x|y"))), 1),
        (all().with_duration_filter(10), 0),
        (all().with_transactional_id_pattern(Some(text("x."))), 0),
    ] {
        let filter = TransactionFilter::new(&request).unwrap();
        assert_eq!(world.call(|it, cx| it.list(cx, &filter)).len(), count, "{request:?}");
        assert!(filter.unknown_states().all(|state| state == "Nonsense"));
    }
}

/// The bytes of a stored record never change their meaning.
#[test]
fn a_record_with_every_field_is_written_and_read_as_it_always_was() {
    let mut world = world();
    let producer = world.begin();
    world.raise(producer, true).unwrap();
    let Record { key, value } = world.log.last().unwrap().clone();
    let golden = [
        "0000000178",
        "0001 0000000000000000 0001 0000ea60 02 02 0274 03 00000000 00000001 00",
        "000001a3185c5000 000001a3185c5000 03 0008 0000000000000000 0202 0002 904e02 0000",
    ];
    assert_eq!(format!("{key:x}{:x}", value.unwrap()), golden.concat().replace(' ', ""));
    let before = world.machine.by_id.clone();
    world.fail_over();
    assert_eq!(world.machine.by_id, before);
}
