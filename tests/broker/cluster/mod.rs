//! Clusters of real processes.

mod accidents;
mod addresses;
mod clocks;
mod command;
mod disks;
mod failover;
mod faults;
mod groups;
mod growth;
mod log_cleanup;
mod protocol;
mod quorum;
mod scrubbing;
mod transactions;

use kafka_protocol::ResponseError;
use ringmill_tests::{
    Client, Topic, batches,
    requests::{PRODUCE, appended},
};

/// Six partitions, whose leaders and first followers differ.
const SPREAD: [&[i32]; 6] =
    [&[1, 2, 3], &[2, 3, 1], &[3, 1, 2], &[1, 3, 2], &[2, 1, 3], &[3, 2, 1]];
const MIN_ISR_2: [(&str, &str); 1] = [("min.insync.replicas", "2")];
const SHORT_SESSION: (&str, &str) = ("broker.session.timeout.ms", "3000");
const LONG_LAG_TIME: (&str, &str) = ("replica.lag.time.max.ms", "600000");
const TOPIC: i8 = 2;
const BROKER: i8 = 4;

/// One record to partition 0, with `acks=all`.
fn write(client: &mut Client, topic: &Topic, value: &str) -> Result<i64, ResponseError> {
    client.produce(topic, 0, batches::plain([value]))
}

/// As [`write`], with `acks=1`.
fn write_to_leader(client: &mut Client, topic: &Topic, value: &str) -> Result<i64, ResponseError> {
    appended(&client.call(PRODUCE, &topic.produce([(0, batches::plain([value]))]).with_acks(1)))
        .remove(0)
}
