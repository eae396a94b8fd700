//! A worker on a queue, until standard input ends. Each record is a whole number to be squared, and
//! any other is rejected. Start several: they share even a topic of one partition.
//!
//!     cargo run --example queue -- localhost:9092 workers numbers

mod common;

use std::{io, thread, time::Duration};

use ringmill_client::{Acknowledgement, ShareConsumer, ShareRecord};

#[allow(clippy::disallowed_methods, reason = "the rule is for code that is simulated")]
fn main() -> common::Outcome {
    let (config, [group, topic]) = common::arguments("GROUP TOPIC");
    let config = config.set("group.id", group).set("share.acknowledgement.mode", "explicit");
    let input = thread::spawn(|| io::copy(&mut io::stdin(), &mut io::sink()));
    ringmill_client::run(async {
        let mut consumer = ShareConsumer::new(&config).await?;
        consumer.subscribe(&[&topic])?;
        while !input.is_finished() {
            for record in consumer.poll(Duration::from_millis(100)).await? {
                consumer.acknowledge(&record, work(&record))?;
            }
            for (partition, outcome) in consumer.commit().await? {
                if let Err(error) = outcome {
                    eprintln!("records of {partition} may come again: {error}");
                }
            }
        }
        Ok(consumer.close().await?)
    })?
}

fn work(record: &ShareRecord) -> Acknowledgement {
    let text = record.value().and_then(|value| str::from_utf8(value).ok());
    let Some(number) = text.and_then(|text| text.trim().parse::<i32>().ok()) else {
        println!("offset {} is no number", record.offset);
        return Acknowledgement::Reject;
    };
    let square = i64::from(number).pow(2);
    println!("{number} squared is {square}, at attempt {}", record.delivery_count);
    Acknowledgement::Accept
}
