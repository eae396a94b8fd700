//! One producer on six partitions, with and without uploads, in turns.

use std::time::Duration;

use ringmill_client::Admin;

use super::{
    MIB,
    rig::{self, Brokers, RECORD_BYTES, Rig, median},
};
use crate::load::{Latencies, Pace, Schedule};

const TRIALS: usize = 3;
const PACED_BYTES_PER_SECOND: f64 = 50.0 * MIB;

struct Trial {
    mib_per_second: f64,
    p99_ms: f64,
    /// Of the broker's process, with the store's threads.
    cpu_seconds_per_gib: f64,
    /// Of what was produced, the share that the broker read from the disk.
    read_share: f64,
    /// What the bucket had when the producer was done.
    uploaded_share: f64,
}

pub async fn run(rig: &Rig<'_>, seconds: u64) -> anyhow::Result<()> {
    let brokers = rig.start(1, &rig.minio.url()).await?;
    let admin = rig.clients.admin(&brokers.config).await?;
    let paced = Pace { records_per_second: PACED_BYTES_PER_SECOND / RECORD_BYTES as f64 };
    for (name, pace) in [("flat out", None), ("at 50 MiB/s", Some(paced))] {
        let mut trials = [Vec::new(), Vec::new()];
        for turn in 0..2 * TRIALS {
            let (topic, duration) =
                (format!("t{turn}-{}", pace.is_some()), Duration::from_secs(seconds));
            admin.create_topic(rig::topic(&topic, 6, turn % 2 == 1)).await?;
            trials[turn % 2].push(trial(rig, (&brokers, &admin), &topic, pace, duration).await?);
            admin.delete_topic(&topic).await?;
            // Its files are deleted meanwhile.
            rig.clients.runtime.sleep(duration / 2).await;
        }
        let show = |what: &str, figure: fn(&Trial) -> f64| {
            let [off, on] = trials.each_ref().map(|it| median(it.iter().map(figure).collect()));
            println!("produce {name}, {what}: {on:.2} tiered, {off:.2} not, ratio {:.2}", on / off);
        };
        show("MiB/s", |it| it.mib_per_second);
        show("p99 ms", |it| it.p99_ms);
        show("broker CPU s/GiB", |it| it.cpu_seconds_per_gib);
        let percent =
            |share: fn(&Trial) -> f64| 100.0 * median(trials[1].iter().map(share).collect());
        let (read, uploaded) = (percent(|it| it.read_share), percent(|it| it.uploaded_share));
        println!("produce {name}: {read:.0}% was read from the disk, and {uploaded:.0}% uploaded");
    }
    Ok(())
}

async fn trial(
    rig: &Rig<'_>,
    (brokers, admin): (&Brokers, &Admin),
    topic: &str,
    pace: Option<Pace>,
    duration: Duration,
) -> anyhow::Result<Trial> {
    let process = procfs::process::Process::new(brokers.processes[0].id() as i32)?;
    let cpu_seconds = || {
        process.stat().map(|it| (it.utime + it.stime) as f64 / procfs::ticks_per_second() as f64)
    };
    let (start, cpu_before) = (rig.clients.runtime.now(), cpu_seconds()?);
    let read_before = process.io()?.read_bytes;
    let schedule =
        Schedule { start, records: u64::MAX, pace, is_enough: &|time, _| time >= duration };
    let mut latencies = Latencies::default();
    let mut observer =
        |it: crate::load::Acknowledged| latencies.record(it.latency, it.tally.records);
    let bytes = rig.produce((&brokers.config, topic), &schedule, &mut observer).await?.bytes as f64;
    let (seconds, cpu) =
        ((rig.clients.runtime.now() - start).as_secs_f64(), cpu_seconds()? - cpu_before);
    let sizes = admin.tiered_sizes(1).await?.into_values();
    let (remote, local) =
        sizes.fold((0, 0), |sum, it| (sum.0 + it.remote_bytes, sum.1 + it.local_bytes));
    Ok(Trial {
        mib_per_second: bytes / MIB / seconds,
        p99_ms: latencies.percentile_ms(99.0),
        cpu_seconds_per_gib: cpu / (bytes / MIB / 1024.0),
        read_share: (process.io()?.read_bytes - read_before) as f64 / bytes,
        uploaded_share: remote as f64 / local as f64,
    })
}
