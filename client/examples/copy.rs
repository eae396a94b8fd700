//! Copies one topic to another exactly once, however often it or the brokers are killed.
//!
//!     cargo run --example copy -- localhost:9092 copiers copier-1 numbers copies
//!
//! Each instance needs an id of its own, and the same one after a restart. The output needs as many
//! partitions as the input. Properties on the command line must suit a producer and a consumer.

mod common;

use std::time::Duration;

use ringmill_client::{Consumer, Error, Position, Producer, ProducerRecord, Records};

fn main() -> common::Outcome {
    let (config, [group, id, input, output]) = common::arguments("GROUP ID INPUT OUTPUT");
    let writing = config.clone().set("transactional.id", &id);
    let reading = config
        .set("group.id", group)
        // A restart takes the old process's place, without waiting for its session to end.
        .set("group.instance.id", id)
        .set("auto.offset.reset", "earliest")
        .set("enable.auto.commit", false)
        .set("isolation.level", "read_committed")
        .set("max.poll.records", 200);
    ringmill_client::run(async {
        // This ends the transaction that the old process left open.
        let producer = Producer::new(&writing).await?;
        let mut consumer = Consumer::new(&reading).await?;
        consumer.subscribe(&[&input])?;
        // Partitions move only in a poll, and no transaction is open then.
        loop {
            let Some(records) = consumer.poll(Duration::from_secs(1)).await? else { continue };
            producer.begin_transaction()?;
            let mut result = send(&producer, records, &output).await;
            if result.is_ok() {
                result = commit(&producer, &consumer).await;
            }
            let Err(Error::MustAbort { cause, .. }) = &result else {
                result?;
                continue;
            };
            eprintln!("starting again from the last commit: {cause}");
            producer.abort_transaction().await?;
            for each in consumer.assignment() {
                consumer.seek(&each.topic, each.partition, Position::Committed)?;
            }
        }
    })?
}

async fn send(producer: &Producer, records: Records<'_>, output: &str) -> Result<(), Error> {
    let blank = ProducerRecord::new(output).partition(records.partition_index());
    for record in records {
        let record = record?;
        let headers = record.headers().map(|(name, value)| (String::from_utf8_lossy(name), value));
        let headers = Vec::from_iter(headers);
        let headers = Vec::from_iter(headers.iter().map(|(name, value)| (&**name, *value)));
        let copy = blank.timestamp(record.timestamp).headers(&headers);
        let copy = record.key.map_or(copy, |key| copy.key(key));
        producer.send(record.value.map_or(copy, |value| copy.value(value))).await?;
    }
    Ok(())
}

async fn commit(producer: &Producer, consumer: &Consumer) -> Result<(), Error> {
    producer
        .send_offsets_to_transaction(&consumer.positions(), &consumer.group_metadata()?)
        .await?;
    producer.commit_transaction().await
}
