//! `kill -9` under load: every acknowledged record is there once, in order.

use std::thread;

use ringmill_tests::{
    Setup,
    load::{PARTITIONS, Traffic},
    seeded_rng, sized,
};

#[test]
fn every_acknowledged_record_is_there_once_and_in_order() {
    let mut rng = seeded_rng();
    let setup = Setup::new()
        .set("log.segment.bytes", 1 << 20)
        .set("ringmill.journal.bytes", 4 << 20)
        .set("ringmill.cache.bytes", 16 << 20);
    let mut broker = setup.start();
    let topic = broker.connect().create_topic(PARTITIONS);
    let traffic = Traffic::start(3, &broker.address.to_string(), &topic);

    let rounds = sized(6, 50);
    for round in 0..=rounds {
        traffic.flow(&mut rng);
        if round < rounds {
            broker.kill();
            let next = (setup.clone())
                .set("ringmill.shards", [3, 1, 2, 4, 2][round % 5])
                .set("ringmill.durability", ["write", "write", "sync", "sync"][round % 4]);
            if round % 3 == 2 {
                // The moment is meant to be arbitrary: most often it falls within recovery.
                let mut recovering = next.spawn();
                thread::sleep(std::time::Duration::from_millis(rng.u64(10..200)));
                recovering.kill();
            }
            broker = next.start();
        }
    }
    let acknowledged = traffic.stop();
    broker.kill();

    let broker = setup.start();
    for partition in 0..PARTITIONS {
        acknowledged.assert_all_in(partition, &broker.connect().read_all(&topic, partition));
        assert!(setup.segments(&topic.name, partition).len() > 1);
    }
}
