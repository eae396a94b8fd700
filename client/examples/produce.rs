//! Sends numbered records, and prints the partition, offset and key of each once it is stored.
//!
//!     cargo run --example produce -- localhost:9092 numbers 1000 compression.type=lz4

mod common;

use std::collections::VecDeque;

use ringmill_client::{Delivery, Producer, ProducerRecord};

/// Awaiting each delivery at once would put every record in a batch of its own.
const UNCONFIRMED: usize = 1000;

fn main() -> common::Outcome {
    let (config, [topic, count]) = common::arguments("TOPIC COUNT");
    // A program that has a glommio executor awaits this block there.
    ringmill_client::run(async {
        let producer = Producer::new(&config).await?;
        let mut unconfirmed = VecDeque::new();
        for number in 0..count.parse::<u64>()? {
            let (key, value) = (format!("key-{number}"), number.to_string());
            let record = ProducerRecord::new(&topic).key(key.as_bytes()).value(value.as_bytes());
            unconfirmed.push_back((key.clone(), producer.send(record).await?));
            if unconfirmed.len() > UNCONFIRMED {
                confirm(unconfirmed.drain(..1)).await?;
            }
        }
        confirm(unconfirmed).await
    })?
}

async fn confirm(sent: impl IntoIterator<Item = (String, Delivery)>) -> common::Outcome {
    for (key, delivery) in sent {
        let delivered = delivery.await?;
        println!("{} {} {key}", delivered.partition, delivered.offset.unwrap_or(-1));
    }
    Ok(())
}
