//! What a long manifest costs a start. Each record has a segment of its own, in a bucket that is a
//! directory: MinIO would take long to fill.

use std::time::Duration;

use anyhow::Context;
use ringmill_client::{Position, ProducerRecord};
use tempfile::TempDir;

use super::{
    MIB,
    rig::{self, Brokers, Rig, median},
};

const TOPIC: &str = "long";
const STARTS: usize = 5;
const MOST_LOCAL_FILES: usize = 20;
/// For the search for orphans, which follows the first commit.
const SETTLING: Duration = Duration::from_secs(3);

pub async fn run(rig: &Rig<'_>, count: i64) -> anyhow::Result<()> {
    let bucket = TempDir::new_in("/dev/shm")?;
    let mut brokers = rig.start(1, &format!("file://{}", bucket.path().display())).await?;
    let topic = rig::topic(TOPIC, 1, true).config("retention.ms", -1).config("segment.ms", 1);
    let admin = rig.clients.admin(&brokers.config).await?;
    admin.create_topic(topic.config("local.retention.bytes", 1)).await?;
    let record = |offset: i64| ProducerRecord::new(TOPIC).timestamp(2 * offset).value(b"v");
    let mut figures = Vec::new();
    for offsets in [0..2, 3..count] {
        let config = &brokers.config;
        let admin = rig.clients.admin(config).await?;
        let producer = rig.clients.producer(&config.clone().set("batch.size", 0)).await?;
        for first in offsets.clone().step_by(1000) {
            let end = offsets.end.min(first + 1000);
            for offset in first..end {
                producer.send(record(offset)).await?;
            }
            let is_uploaded = async || {
                Ok(rig::size(&admin, TOPIC).await?.and_then(|it| it.remote_end) >= Some(end - 1))
            };
            rig.until("the segments are uploaded", is_uploaded).await?;
        }
        // Local files cannot be made and deleted as fast as that, and they would count too.
        rig.restart(&mut brokers).await?;
        let dir = brokers.nodes[0].partition_dir(TOPIC, 0);
        let is_trimmed = async || Ok(dir.read_dir()?.nth(MOST_LOCAL_FILES).is_none());
        rig.until("only the tail is local", is_trimmed).await?;
        // The log's checkpoint lists those files until the next write.
        let producer = rig.clients.producer(&brokers.config).await?;
        producer.send(record(offsets.end)).await?.await?;
        figures.push(measure_starts(rig, &mut brokers).await?);
    }
    let names =
        ["ms until ready", "ms until the oldest record is read", "MiB at the peak", "MiB after"];
    for (index, name) in names.into_iter().enumerate() {
        let (two, many) = (figures[0][index], figures[1][index]);
        println!(
            "{count} segments, {name}: {many:.0}, with two {two:.0}, so {:.0} more",
            many - two
        );
    }
    Ok(())
}

async fn measure_starts(rig: &Rig<'_>, brokers: &mut Brokers) -> anyhow::Result<[f64; 4]> {
    let (runtime, mut trials) = (&rig.clients.runtime, Vec::new());
    for _ in 0..STARTS {
        let (ready, then) = (rig.restart(brokers).await?, runtime.now());
        let (mut consumer, _) =
            rig.clients.consumer(&brokers.config, TOPIC, Position::Earliest).await?;
        consumer.poll(Duration::from_secs(60)).await?.context("no record has come")?;
        let read = ready + (runtime.now() - then);
        drop(consumer);
        runtime.sleep(SETTLING).await;
        let status = procfs::process::Process::new(brokers.processes[0].id() as i32)?.status()?;
        let mib = |kib: Option<u64>| kib.unwrap_or(0) as f64 * 1024.0 / MIB;
        let ms = |time: Duration| time.as_secs_f64() * 1e3;
        trials.push([ms(ready), ms(read), mib(status.vmhwm), mib(status.vmrss)]);
    }
    Ok(std::array::from_fn(|index| median(trials.iter().map(|it| it[index]).collect())))
}
