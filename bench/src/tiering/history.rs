//! One large partition: a consumer's read of it from the bucket, and its move to another broker.

use std::{env, process::Command, time::Duration};

use anyhow::{Context, ensure};
use futures_util::{StreamExt, TryStreamExt, stream};
use ringmill_client::{Admin, Position, TopicPartition};
use ringmill_remote::{CloudStore, RemoteStore, format::keys};

use super::{
    MIB,
    rig::{self, Brokers, RECORD_BYTES, Rig, median},
};
use crate::load::{Clients, Schedule};

const LOCAL_BYTES: u64 = 256_000_000;
/// A local segment goes as a whole, so the default of 1 GiB would leave far more than that.
const SEGMENT_BYTES: u64 = 32 << 20;
/// Of each read.
const READ_BYTES: u64 = 2 << 30;
const TRIALS: usize = 3;
const PARALLEL_GETS: usize = 8;
const TIMEOUT: Duration = Duration::from_secs(60);

pub async fn run(rig: &Rig<'_>, bytes: u64) -> anyhow::Result<()> {
    let brokers = rig.start(2, &rig.minio.url()).await?;
    let admin = rig.clients.admin(&brokers.config).await?;
    let mut seconds = Vec::new();
    for (name, is_tiered) in [("tiered", true), ("local", false)] {
        let topic = rig::topic(name, 1, is_tiered).config("segment.bytes", SEGMENT_BYTES);
        admin.create_topic(topic.config("local.retention.bytes", LOCAL_BYTES)).await?;
        let (start, records) = (rig.clients.runtime.now(), bytes / RECORD_BYTES as u64);
        let schedule = Schedule { start, records, pace: None, is_enough: &|_, _| false };
        rig.produce((&brokers.config, name), &schedule, &mut drop).await?;
        if is_tiered {
            let is_trimmed = async || {
                let size = rig::size(&admin, name).await?;
                Ok(size.is_some_and(|it| it.local_bytes <= LOCAL_BYTES + SEGMENT_BYTES))
            };
            rig.until("only the tail is local", is_trimmed).await?;
            compare_reads(rig, &brokers, READ_BYTES.min(bytes - 2 * LOCAL_BYTES)).await?;
        }
        seconds.push(move_to_broker_2(rig, &admin, name).await?.as_secs_f64());
    }
    let (gigabytes, on, off) = (bytes as f64 / 1e9, seconds[0], seconds[1]);
    println!(
        "move of {gigabytes} GB, seconds: {on:.2} tiered, {off:.2} not, {:.1} times",
        off / on
    );
    Ok(())
}

async fn move_to_broker_2(rig: &Rig<'_>, admin: &Admin, topic: &str) -> anyhow::Result<Duration> {
    let began = rig.clients.runtime.now();
    admin.reassign(&[(TopicPartition::new(topic, 0), Some(vec![2]))]).await?;
    rig.until("it has moved", async || Ok(admin.list_reassignments().await?.is_empty())).await?;
    Ok(rig.clients.runtime.now() - began)
}

async fn compare_reads(rig: &Rig<'_>, brokers: &Brokers, bytes: u64) -> anyhow::Result<()> {
    let (mut plain, mut consumed) = (Vec::new(), Vec::new());
    for _ in 0..TRIALS {
        // In a process of its own, since the store takes its credentials from the environment.
        let mut command = Command::new(env::current_exe()?);
        let output =
            command.args(["--plain-gets", &rig.minio.url()]).envs(rig.minio.env()).output()?;
        ensure!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
        plain.push(String::from_utf8(output.stdout)?.trim().parse()?);
        consumed.push(consume(rig, brokers, bytes).await?);
    }
    let (plain, consumed) = (median(plain), median(consumed));
    println!(
        "read, MiB/s: {consumed:.0} consumer, {plain:.0} plain GETs, ratio {:.2}",
        consumed / plain
    );
    Ok(())
}

async fn consume(rig: &Rig<'_>, brokers: &Brokers, bytes: u64) -> anyhow::Result<f64> {
    let (began, mut read) = (rig.clients.runtime.now(), 0);
    let (mut consumer, _) =
        rig.clients.consumer(&brokers.config, "tiered", Position::Earliest).await?;
    while read < bytes {
        for record in consumer.poll(TIMEOUT).await?.context("no records have come")? {
            read += record?.value.map_or(0, <[u8]>::len) as u64;
        }
    }
    Ok(read as f64 / MIB / (rig.clients.runtime.now() - began).as_secs_f64())
}

/// Whole objects, of the only partition in the bucket, which nothing checks.
pub fn plain_gets(url: &str) -> anyhow::Result<()> {
    let store = CloudStore::open(&url.parse().map_err(anyhow::Error::msg)?, TIMEOUT, 2)?;
    Clients::run(None, async |clients| {
        let topic = store.list_dirs(keys::TOPICS.to_owned()).await?.pop().context("no topic")?;
        let dir = format!("{}/{topic}/0/objects", keys::TOPICS);
        let mut names = Vec::new();
        store.list(dir.clone(), &mut |name| names.push(name)).await?;
        names.sort();
        let (began, mut read) = (clients.runtime.now(), 0);
        let gets = stream::iter(names).map(|name| store.get(format!("{dir}/{name}"), None));
        let mut gets = gets.buffer_unordered(PARALLEL_GETS);
        while read < READ_BYTES
            && let Some(object) = gets.try_next().await?
        {
            read += object.len() as u64;
        }
        println!("{}", read as f64 / MIB / (clients.runtime.now() - began).as_secs_f64());
        Ok(())
    })
}
