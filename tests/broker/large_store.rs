//! Far more data than the cache holds, in more partitions than there are descriptors.

use std::ops::Range;

use ringmill_tests::{
    Broker, Client, Setup, Topic,
    batches::{noise, plain, records},
    requests::{PRODUCE, appended},
    seeded_rng, sized,
};

const RECORD_BYTES: usize = 8000;
const RECORDS_PER_BATCH: i64 = 4;
const PARTITIONS_PER_REQUEST: usize = 50;
/// The same for the quick run and the full one, and well below the data of either.
const MEMORY_LIMIT_MIB: usize = 160;

fn value(partition: i32, offset: i64) -> &'static [u8] {
    noise(offset as u64 * 1000 + partition as u64, RECORD_BYTES)
}

fn write(client: &mut Client, topic: &Topic, partitions: i32, end: i64) {
    let partitions: Vec<_> = (0..partitions).collect();
    for base in (0..end).step_by(RECORDS_PER_BATCH as usize) {
        let batch = |&partition: &i32| {
            (partition, plain((base..base + RECORDS_PER_BATCH).map(|at| value(partition, at))))
        };
        let sent: Vec<_> = (partitions.chunks(PARTITIONS_PER_REQUEST))
            .map(|chunk| client.send(PRODUCE, &topic.produce(chunk.iter().map(batch))))
            .collect();
        for pending in sent {
            assert_eq!(appended(&client.receive(pending)), [Ok(base); PARTITIONS_PER_REQUEST]);
        }
    }
}

fn check(client: &mut Client, topic: &Topic, partition: i32, mut offsets: Range<i64>) {
    while !offsets.is_empty() {
        let from = offsets.start;
        let fetched = records(&client.fetch(topic, partition, from).unwrap());
        for record in fetched.iter().skip_while(|record| record.offset < from) {
            let Some(offset) = offsets.next() else { break };
            assert_eq!(record.offset, offset, "in partition {partition}");
            assert!(
                record.value.as_deref() == Some(value(partition, offset)),
                "{partition}@{offset}"
            );
        }
        assert!(offsets.start > from, "nothing at {partition}@{from}");
    }
}

#[track_caller]
fn assert_memory_is_flat(broker: &Broker) {
    let peak = broker.process.peak_memory_mib();
    println!("the broker's memory peaked at {peak} MiB");
    assert!(peak < MEMORY_LIMIT_MIB);
}

#[test]
fn it_all_reads_back_after_a_kill_with_flat_memory() {
    // 250 MB, or 2 GB.
    let (partitions, end) = sized((300, 104), (1000, 252));
    let setup = Setup::new()
        .set("ringmill.cache.bytes", 16 << 20)
        .set("ringmill.journal.bytes", sized(32 << 20, 256 << 20))
        .set("log.segment.bytes", 1 << 20)
        .ulimit("-n", 256);
    let broker = setup.start();
    let topic = broker.connect().create_topic(partitions);
    write(&mut broker.connect(), &topic, partitions, end);
    assert_memory_is_flat(&broker);
    broker.kill();

    let (mut rng, mut pieces) = (seeded_rng(), Vec::new());
    for partition in 0..partitions {
        let mut cuts = [0, rng.i64(0..end), rng.i64(0..end), end];
        cuts.sort();
        pieces.extend(cuts.windows(2).map(|pair| (partition, pair[0]..pair[1])));
    }
    rng.shuffle(&mut pieces);
    let broker = setup.start();
    let mut client = broker.connect();
    for (partition, offsets) in pieces {
        assert_eq!(client.end_offset(&topic, partition), end);
        check(&mut client, &topic, partition, offsets);
    }
    assert_memory_is_flat(&broker);
}
