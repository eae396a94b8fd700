//! How the tail cache grows and shrinks, and what is served from the page cache.

use std::time::Duration;

use ringmill_core::{Offset, runtime::sim::Simulation};
use ringmill_storage::{
    CacheLimits, FetchIsolation::HighWatermark, Fetched, Log, ReadError, ReadLimit,
};

use crate::rig::{self, ALL, Node, Setup, batch, store};

const LIMITS: CacheLimits =
    CacheLimits { most_bytes: 800_000, least_bytes: 20_000, unwritten_bytes: 20_000 };
const VALUE_BYTES: usize = 1000;
const ONE: ReadLimit = ReadLimit { max_bytes: 1, at_least_one: true };

fn setup() -> Setup {
    let mut setup = Setup::default();
    (setup.store.cache, setup.store.max_open_segments) = (LIMITS, 64);
    setup
}

/// Stores ten batches a second, and reads each `lag` batches later. Gives the misses.
async fn follow(node: &Node, batches: usize, lag: i64) -> u64 {
    let (log, before) = (&node.logs[0], node.stores[0].activity().cache_misses);
    for _ in 0..batches {
        let offset = store(log, &batch(&[1], VALUE_BYTES, None)).await.base_offset + -lag;
        if offset >= Offset(0) {
            assert!(log.fetch(offset, ONE, HighWatermark, false).await.unwrap().bytes > 0);
        }
        node.runtime.sleep(Duration::from_millis(100)).await;
    }
    node.stores[0].activity().cache_misses - before
}

#[test]
fn the_cache_grows_to_what_a_lagging_reader_needs_and_shrinks_when_it_has_caught_up() {
    setup().run(&Simulation::new(1), async |node| {
        let (used, least) =
            (|| node.stores[0].cached_bytes(), LIMITS.least_bytes + LIMITS.unwritten_bytes);
        assert_eq!(follow(node, 500, 0).await, 0);
        assert!(used() <= least, "{}", used());
        assert!(follow(node, 500, 200).await > 0);
        assert_eq!(follow(node, 3000, 200).await, 0, "it stays for as long as it is needed");
        assert!((200_000..500_000).contains(&used()), "{}", used());
        assert_eq!(follow(node, 2500, 0).await, 0);
        // The reader needs the newest buffer, which has grown to 64 KiB.
        assert!(used() <= 100_000, "{}", used());
    });
}

#[test]
fn the_cache_does_not_grow_for_a_reader_that_it_could_never_reach() {
    setup().run(&Simulation::new(1), async |node| {
        assert_eq!(follow(node, 1500, 1000).await, 500);
        assert!(node.stores[0].cached_bytes() <= LIMITS.least_bytes + LIMITS.unwritten_bytes);
    });
}

#[test]
fn the_cache_grows_for_uploads_to_an_eighth() {
    let mut setup = setup();
    setup.store.cache.most_bytes = 8 * 400_000;
    for (lag, is_reached) in [(100, true), (600, false)] {
        setup.run(&Simulation::new(1), async move |node| {
            let (log, mut misses) = (&node.logs[0], Vec::new());
            for _ in 0..1500 {
                let offset = store(log, &batch(&[1], VALUE_BYTES, None)).await.base_offset + -lag;
                log.tiered().read_for_upload(offset.max(Offset(0)), ONE).await.unwrap();
                node.runtime.sleep(Duration::from_millis(100)).await;
                misses.push(node.stores[0].activity().cache_misses);
            }
            assert_eq!(misses[1499] == misses[1200], is_reached, "{lag}");
            let used = node.stores[0].cached_bytes();
            assert!(used <= 400_000 + LIMITS.unwritten_bytes, "{used}");
        });
    }
}

#[test]
fn an_idle_cache_shrinks() {
    setup().run(&Simulation::new(1), async |node| {
        follow(node, 700, 200).await;
        assert!(node.stores[0].cached_bytes() > 200_000);
        node.runtime.sleep(Duration::from_secs(250)).await;
        assert!(node.stores[0].cached_bytes() <= LIMITS.least_bytes);
    });
}

async fn fill(node: &Node) -> &Log {
    for _ in 0..100 {
        store(&node.logs[0], &batch(&[1], VALUE_BYTES, None)).await;
    }
    rig::settle(node).await;
    &node.logs[0]
}

/// The simulated page cache loses pages at random.
async fn as_file(log: &Log, offset: i64, limit: ReadLimit) -> Fetched {
    for _ in 0..20 {
        let fetched = log.fetch(Offset(offset), limit, HighWatermark, true).await.unwrap();
        if fetched.file.is_some() {
            return fetched;
        }
    }
    panic!("it is never served from the page cache");
}

#[test]
fn a_range_of_the_page_cache_has_whole_batches_within_the_limit() {
    setup().run(&Simulation::new(1), async |node| {
        let (log, size) = (fill(node).await, batch(&[1], VALUE_BYTES, None).len());
        for (offset, max_bytes) in [(0, 20_000), (5, 12_000), (0, 9000)] {
            let mut fetched = as_file(log, offset, ReadLimit { max_bytes, ..ALL }).await;
            for max_bytes in [max_bytes, 5000] {
                fetched.truncate(ReadLimit { max_bytes, at_least_one: false });
                let range = &fetched.file.as_ref().unwrap().range;
                assert_eq!(
                    (range.bytes.start as usize, range.size()),
                    (offset as usize * size, fetched.bytes)
                );
                assert!(
                    fetched.bytes <= max_bytes
                        && fetched.bytes.is_multiple_of(size)
                        && fetched.has_more
                );
            }
            fetched.truncate(ReadLimit { max_bytes: 100, at_least_one: false });
            assert!(fetched.bytes == 0 && fetched.file.is_none());
        }
        // The newest segment is still written to.
        assert!(log.fetch(Offset(85), ALL, HighWatermark, true).await.unwrap().file.is_none());
        assert!(log.fetch(Offset(0), ALL, HighWatermark, false).await.unwrap().file.is_none());
    });
}

#[test]
fn a_corrupt_batch_is_never_in_a_range_of_the_page_cache() {
    let (simulation, size) = (Simulation::new(1), batch(&[1], VALUE_BYTES, None).len());
    setup().run(&simulation, async |node| {
        fill(node).await;
        node.close().await.unwrap()
    });
    assert!(simulation.flip_bit("/data/t-0/00000000000000000000.log".as_ref(), 10 * size + 500));
    setup().run(&simulation, async move |node| {
        let log = &node.logs[0];
        assert!(as_file(log, 0, ALL).await.bytes <= 10 * size);
        let fetched = log.fetch(Offset(10), ALL, HighWatermark, true).await;
        assert!(matches!(fetched, Err(ReadError::Damaged(Offset(10)))));
    });
}

#[test]
fn a_batch_that_goes_bad_after_its_check_is_checked_again_when_it_is_read_from_the_disk() {
    let (simulation, size) =
        (std::rc::Rc::new(Simulation::new(1)), batch(&[1], VALUE_BYTES, None).len());
    let disk = simulation.clone();
    setup().run(&simulation, async move |node| {
        let log = fill(node).await;
        assert!(as_file(log, 0, ALL).await.bytes > 20 * size);
        assert!(disk.flip_bit("/data/t-0/00000000000000000000.log".as_ref(), 10 * size + 500));
        // No extent begins there, so the pages are read again.
        as_file(log, 1, ReadLimit { max_bytes: 15_000, ..ALL }).await;
        assert!(as_file(log, 0, ALL).await.bytes <= 10 * size);
    });
}

#[test]
fn a_reader_that_takes_no_file_gets_the_same_batches_from_the_page_cache() {
    setup().run(&Simulation::new(1), async |node| {
        let log = fill(node).await;
        let expected = rig::read_all(log).await.unwrap();
        for (first, max_bytes) in [(0, 12_000), (0, 12_000), (7, 20_000), (0, 9000), (3, 1)] {
            let (mut read, limit) = (Vec::new(), ReadLimit { max_bytes, ..ALL });
            while first + read.len() < expected.len() {
                let offset = Offset((first + read.len()) as i64);
                let fetched = log.fetch(offset, limit, HighWatermark, false).await.unwrap();
                assert!(fetched.bytes > 0 && fetched.bytes <= max_bytes.max(expected[0].len()));
                read.extend(fetched.batches().map(|batch| batch.bytes().to_vec()));
            }
            assert!(read == expected[first..]);
        }
    });
}
