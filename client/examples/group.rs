//! A member of a group that prints what it is given, until standard input ends. It commits only
//! what it has printed, so each record is printed at least once.
//!
//!     cargo run --example group -- localhost:9092 printers numbers auto.offset.reset=earliest

mod common;

use std::{io, thread, time::Duration};

use ringmill_client::{Consumer, Error, Event, TopicPartition};

#[allow(clippy::disallowed_methods, reason = "the rule is for code that is simulated")]
fn main() -> common::Outcome {
    let (config, [group, topic]) = common::arguments("GROUP TOPIC");
    let config = config.set("group.id", group).set("enable.auto.commit", false);
    let input = thread::spawn(|| io::copy(&mut io::stdin(), &mut io::sink()));
    ringmill_client::run(async {
        let mut consumer = Consumer::new(&config).await?;
        consumer.subscribe(&[&topic])?;
        while !input.is_finished() {
            match consumer.poll_event(Duration::from_millis(100)).await? {
                Some(Event::Records(records)) => {
                    let partition = records.partition_index();
                    for record in records {
                        let record = record?;
                        let value = record.value.unwrap_or_default().escape_ascii();
                        println!("read {partition} {} {value}", record.offset);
                    }
                    match consumer.commit().await {
                        Err(Error::Rebalanced) => eprintln!("the next holder may repeat these"),
                        committed => committed?,
                    }
                }
                Some(Event::Assigned(partitions)) => print("assigned", &partitions),
                Some(Event::Revoking(partitions)) => print("revoked", &partitions),
                Some(Event::Lost(partitions)) => print("lost", &partitions),
                _ => {}
            }
        }
        Ok(consumer.close().await?)
    })?
}

fn print(change: &str, partitions: &[TopicPartition]) {
    let numbers = partitions.iter().map(|each| format!(" {}", each.partition));
    println!("{change}{}", numbers.collect::<String>());
}
