//! One measured run of one row on one cluster.

use std::time::Duration;

use anyhow::Context;
use memmap2::Advice;

use super::{
    Rig,
    broker::Kind,
    cluster::Cluster,
    row::Row,
    stage::{Outcome, Stage, Stages},
    usage::{ThreadTimes, own_cpu},
    warm_up::is_compiling,
};

#[derive(Clone, Debug, Default)]
pub struct Sample {
    pub records: u64,
    /// Of values only.
    pub bytes: u64,
    /// Until the last record was acknowledged, or read.
    pub load_time: Duration,
    /// From then until the file system had everything on its disk.
    pub sync_time: Duration,
    /// The brokers', until their segments were written.
    pub broker_cpu: Duration,
    /// What the kernel's storage threads used meanwhile.
    pub kernel_cpu: Duration,
    /// The shares of their cores that the broker and the load used during `load_time`.
    pub broker_busy: f64,
    pub load_busy: f64,
    pub p50_ms: Option<f64>,
    pub p99_ms: Option<f64>,
    pub is_compiling: bool,
    /// Whether an ISR was short afterwards, which makes `acks=all` cheaper.
    pub has_lost_replica: bool,
}

impl Sample {
    /// Counted until the data is on disk.
    pub fn bytes_per_second(&self) -> f64 {
        self.bytes as f64 / (self.load_time + self.sync_time).as_secs_f64()
    }

    pub fn records_per_second(&self) -> f64 {
        self.records as f64 / (self.load_time + self.sync_time).as_secs_f64()
    }

    pub fn acknowledged_per_second(&self) -> f64 {
        self.records as f64 / self.load_time.as_secs_f64()
    }

    pub fn cpu_micros_per_record(&self) -> f64 {
        (self.broker_cpu + self.kernel_cpu).as_secs_f64() * 1e6 / self.records as f64
    }

    pub fn kernel_share(&self) -> f64 {
        self.kernel_cpu.div_duration_f64(self.broker_cpu + self.kernel_cpu)
    }
}

/// Of several brokers, the highest figures.
#[derive(Clone, Debug)]
pub struct IdleSample {
    pub ready_after: Duration,
    pub resident_bytes: u64,
    /// The share of a core.
    pub busy: f64,
}

pub async fn measure(rig: &Rig<'_>, stages: &mut Stages<'_>) -> anyhow::Result<Sample> {
    let (cluster, row) = (stages.cluster, stages.row);
    let bound = rig.options.bound(cluster.kind, row);
    let mut stage = stages.take(bound).await?;
    let writes = row != Row::Read;
    if !writes {
        cluster.finish_segments().await?;
    }
    cluster.settle().await?;
    rig.host.sync()?;
    let cache_bytes = (bound.max_bytes + bound.max_bytes / 2) * cluster.brokers.len() as u64;
    match (row, cluster.kind) {
        _ if rig.options.quick => {}
        // It needs little memory, and freeing much would put the host's stalls in its percentile.
        (Row::Paced | Row::ClusterPaced, _) => rig.host.await_calm_disk()?,
        (_, Kind::Kafka) => rig.host.touch_and_free(cache_bytes, Advice::NoHugePage)?,
        (_, Kind::Ringmill) => rig.host.touch_and_free(cache_bytes, Advice::HugePage)?,
    }

    let (topic, load) = (stage.topic.clone(), stage.run(bound));
    let sample = meter(rig, cluster, &[&topic], writes, load).await?;
    stage.read_back().await?;
    // Ringmill's process and files go whole.
    if cluster.kind == Kind::Kafka {
        stages.put_back(stage).await?;
    }
    Ok(sample)
}

/// Runs `load`, and counts what it costs until all that it `writes` is on disk. `topics` are those
/// whose ISRs must stay whole.
pub async fn meter(
    rig: &Rig<'_>,
    cluster: &Cluster<'_>,
    topics: &[&str],
    writes: bool,
    load: impl Future<Output = anyhow::Result<Outcome>>,
) -> anyhow::Result<Sample> {
    let runtime = &rig.clients.runtime;
    let (kernel, compilers) = (ThreadTimes::kernel_storage()?, cluster.compilers()?);
    let (broker_before, own_before, start) = (cluster.cpu()?, own_cpu()?, runtime.now());
    let outcome = load.await?;
    let (end, own_after_load, broker_after_load) = (runtime.now(), own_cpu()?, cluster.cpu()?);
    let (mut sync_time, mut sync_cpu) = Default::default();
    if writes {
        rig.host.sync()?;
        // Part of the writing back is done by the thread that asks for it.
        (sync_time, sync_cpu) = (runtime.now() - end, own_cpu()? - own_after_load);
        cluster.finish_segments().await?;
    }
    let broker_cpu = cluster.cpu()? - broker_before;
    let kernel_cpu = ThreadTimes::kernel_storage()?.since(&kernel) + sync_cpu;
    let has_lost_replica = cluster.check_whole(topics).await.is_err();
    // A busy core starves the compilers, so their backlog shows only after the load.
    cluster.settle().await?;
    let is_compiling = is_compiling(cluster.compilers()?.since(&compilers), broker_cpu);

    let load_time = end - start;
    Ok(Sample {
        records: outcome.tally.records,
        bytes: outcome.tally.bytes,
        load_time,
        sync_time,
        broker_cpu,
        kernel_cpu,
        broker_busy: (broker_after_load - broker_before).div_duration_f64(load_time),
        load_busy: (own_after_load - own_before).div_duration_f64(load_time),
        p50_ms: outcome.end_to_end.as_ref().map(|latencies| latencies.percentile_ms(50.0)),
        p99_ms: outcome.end_to_end.map(|latencies| latencies.percentile_ms(99.0)),
        is_compiling,
        has_lost_replica,
    })
}

/// Measures brokers that have no client.
pub async fn measure_idle(rig: &Rig<'_>, cluster: &Cluster<'_>) -> anyhow::Result<IdleSample> {
    let time = Duration::from_secs(if rig.options.quick { 1 } else { 5 });
    cluster.settle().await?;
    let mut watched = Vec::new();
    for broker in &cluster.brokers {
        let process = broker.process()?;
        watched.push((ThreadTimes::named(&process, "")?, process));
    }
    rig.clients.runtime.sleep(time).await;
    let mut sample = IdleSample { ready_after: cluster.ready_after, resident_bytes: 0, busy: 0.0 };
    for (before, process) in watched {
        let busy = ThreadTimes::named(&process, "")?.since(&before).div_duration_f64(time);
        let resident_kib = process.status()?.vmrss.context("it has exited")?;
        sample.busy = sample.busy.max(busy);
        sample.resident_bytes = sample.resident_bytes.max(resident_kib << 10);
    }
    Ok(sample)
}

/// Creates the row's partitions and leaves them there. Gives a sample for each run.
pub async fn measure_idle_partitions(
    rig: &Rig<'_>,
    cluster: &Cluster<'_>,
    row: Row,
) -> anyhow::Result<Vec<IdleSample>> {
    let bound = rig.options.bound(cluster.kind, row);
    let topic = Stage::set_up(rig.clients, cluster, row, bound).await?.topic;
    cluster.finish_segments().await?;
    let mut samples = Vec::new();
    for _ in 0..rig.options.runs() {
        samples.push(measure_idle(rig, cluster).await?);
    }
    cluster.check_whole(&[&topic]).await.context("it did not stay whole while idle")?;
    Ok(samples)
}
