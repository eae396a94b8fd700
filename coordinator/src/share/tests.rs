use std::{collections::BTreeMap, time::Duration};

use fastrand::Rng;
use ringmill_core::runtime::Tick;

use super::*;

fn policy() -> DeliveryPolicy {
    DeliveryPolicy {
        lock_duration: Duration::from_millis(1000),
        delivery_limit: 5,
        max_locks: 100,
        may_renew: true,
        start_at: StartAt::Earliest,
        reads_committed: false,
        dead_letters: None,
        backoff: Duration::ZERO,
        max_backoff: Duration::from_millis(300),
        delay_header: None,
        max_waiting: 1000,
    }
}

fn at(ms: u64) -> Tick {
    Tick::default() + Duration::from_millis(ms)
}

/// From a log of one batch of 16 records. Gives each range with its delivery count.
fn fetch(deliveries: &mut Deliveries, ms: u64, holder: u64) -> Vec<(Range<i64>, u8)> {
    let mut acquisition = Acquisition {
        holder: Holder(holder),
        records_left: 99,
        is_exact: true,
        acquired: vec![],
        is_closed: false,
    };
    deliveries.on_timeout(at(ms));
    deliveries.begin(0..16);
    deliveries.acquire(at(ms), 0..16, &mut acquisition);
    acquisition.acquired.into_iter().map(|it| (it.offsets, it.count)).collect()
}

#[test]
fn a_renewed_lock_outlasts_the_others() {
    let mut deliveries = Deliveries::new(policy(), at(0), 0, vec![]);
    assert_eq!(fetch(&mut deliveries, 0, 1), [(0..16, 1)]);
    deliveries.acknowledge(at(600), Holder(1), &[(4..6, Acknowledgement::Renew)]).unwrap();
    assert_eq!(fetch(&mut deliveries, 999, 2), []);
    assert_eq!(fetch(&mut deliveries, 1000, 2), [(0..4, 2), (6..16, 2)]);
    assert_eq!(deliveries.next_timeout(), Some(at(1600)));
    assert_eq!(fetch(&mut deliveries, 1600, 2), [(4..6, 2)]);
}

#[test]
fn the_backoff_doubles_up_to_its_limit_and_the_last_attempts_isolate_a_record() {
    let policy = DeliveryPolicy { backoff: Duration::from_millis(100), ..policy() };
    let (mut deliveries, mut now) = (Deliveries::new(policy, at(0), 0, vec![]), 0);
    for (count, size, backoff) in [(1, 16, 100), (2, 16, 200), (3, 16, 300), (4, 8, 300)] {
        assert_eq!(fetch(&mut deliveries, now, 1), [(0..size, count)]);
        deliveries.release_all(at(now), Holder(1));
        now += backoff;
        deliveries.on_timeout(at(now - 1));
        assert_eq!(deliveries.waiting_records(), size as usize);
    }
    assert_eq!(fetch(&mut deliveries, now, 1), [(0..1, 5)]);
    deliveries.release_all(at(now), Holder(1));
    assert_eq!(deliveries.counts.discarded, 1);
    assert_eq!(deliveries.take_changes().last(), Some(&Change { offsets: 0..1, mark: Mark::Done }));
}

#[test]
fn what_is_given_back_keeps_its_delivery_count_unless_the_log_has_lost_it() {
    let mut deliveries = Deliveries::new(policy(), at(0), 0, vec![]);
    fetch(&mut deliveries, 0, 1);
    deliveries.give_back(Holder(1), &[Acquired { offsets: 0..16, count: 1 }]);
    assert_eq!(fetch(&mut deliveries, 0, 2), [(0..16, 1)]);
    deliveries.advance_floor(10);
    deliveries.give_back(Holder(2), &[Acquired { offsets: 0..16, count: 1 }]);
    assert_eq!(deliveries.wanted(0, 16), Some(10));
}

#[test]
fn a_million_delayed_records_between_as_many_finished_ones_take_under_32_mib() {
    let policy = DeliveryPolicy { max_waiting: usize::MAX, ..policy() };
    let (mut deliveries, mut ledger) =
        (Deliveries::new(policy, at(0), 0, vec![]), Ledger::default());
    // A tenth of them, as the sum is in proportion.
    for offset in (0..200_000).step_by(2) {
        deliveries.begin(offset..offset + 2);
        deliveries.defer(offset..offset + 1, at(1000 + offset as u64));
        deliveries.pass_over(offset + 1..offset + 2);
        if offset % 1000 == 998 {
            ledger.apply(&deliveries.take_changes());
        }
    }
    assert_eq!((deliveries.waiting_records(), ledger.progress()), (100_000, Some(100_000)));
    assert!(10 * (deliveries.memory_bytes() + ledger.memory_bytes()) < 32 << 20);
}

/// Each unfinished offset with its mark, and the end.
fn contents(ledger: &Ledger) -> (BTreeMap<i64, Mark>, i64) {
    let Snapshot { end, unfinished, .. } = ledger.snapshot();
    let each =
        unfinished.into_iter().flat_map(|it| it.offsets.map(move |offset| (offset, it.mark)));
    (each.collect(), end.unwrap_or(0))
}

#[test]
fn any_compacted_log_restores_a_ledger_and_a_write_that_is_cut_short_finishes_nothing_else() {
    let key = |record: &LedgerRecord| match record {
        LedgerRecord::Head(_) => -1,
        LedgerRecord::Page(number, _) => *number,
    };
    for seed in 0..12 {
        let (mut rng, mut ledger, mut log) = (Rng::with_seed(seed), Ledger::default(), Vec::new());
        let (mut model, mut end) = (BTreeMap::new(), 0);
        for _ in 0..40 {
            // Mostly near the end, which is finished but for a few.
            let start = if rng.bool() { end + rng.i64(0..3) } else { rng.i64(0..=end) };
            let (mark, size) = match rng.u8(..4) {
                0 => (Mark::Available(rng.u8(..4)), rng.i64(0..30)),
                1 => (Mark::Archiving(2), rng.i64(0..30)),
                _ => (Mark::Done, rng.i64(0..9000)),
            };
            let (change, before) = (Change { offsets: start..start + size, mark }, model.clone());
            model.extend((end..start + size).map(|offset| (offset, Mark::Available(0))));
            model.range_mut(change.offsets.clone()).for_each(|(_, it)| *it = mark.max(*it));
            model.retain(|_, it| *it != Mark::Done);
            let old_end = std::mem::replace(&mut end, start + size);
            end = end.max(old_end);

            let mut records = ledger.apply(&[change]);
            assert_eq!(contents(&ledger), (model.clone(), end), "{seed}");
            let is_cut = rng.u8(..5) == 0;
            records.truncate(if is_cut { rng.usize(..records.len()) } else { usize::MAX });
            log.extend(records);
            if is_cut || rng.u8(..4) == 0 {
                let dirty = log.split_off(rng.usize(..=log.len()));
                let (latest, mut places) = (BTreeMap::from_iter(log.iter().map(key).zip(0..)), 0..);
                log.retain(|it| Some(latest[&key(it)]) == places.next() && !it.is_tombstone());
                log.extend(dirty);
                ledger = Ledger::default();
                log.iter().for_each(|it| ledger.replay(it.clone()));
                let (restored, restored_end) = contents(&ledger);
                assert_eq!(restored_end, if is_cut { old_end } else { end }, "{seed}");
                for offset in before
                    .keys()
                    .chain(restored.keys())
                    .chain(model.keys())
                    .filter(|it| **it < restored_end)
                {
                    let is_old = is_cut && restored.get(offset) == before.get(offset);
                    assert!(
                        is_old || restored.get(offset) == model.get(offset),
                        "{seed}: {offset}"
                    );
                }
                (model, end) = (restored, restored_end);
            }
        }
    }
}
