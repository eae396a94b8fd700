//! Each broker's resident memory and descriptors, sampled whenever the cluster has recovered.

use std::{
    collections::{BTreeMap, BTreeSet},
    fmt, fs,
    time::Instant,
};

use crate::{cluster::Cluster, network::NODES};

/// A process that has not lived through so many recoveries is not judged.
pub const FEWEST_SAMPLES: usize = 16;
/// Each of some thirty threads has its own pages, and touches more of them as time passes.
const FRAGMENTATION_KIB: u64 = 3 << 10;

#[derive(Clone, Copy)]
struct Sample {
    at: Instant,
    resident_kib: u64,
    descriptors: u64,
}

/// By node, the last process and its samples.
#[derive(Default)]
pub struct Usage(BTreeMap<u8, (u32, Vec<Sample>)>);

/// All but one for each segment that still exists. Those are a cache with a limit of its own, and
/// grow with the data until they reach it. Pipes are librdkafka's, which a restarted node inherits.
pub fn descriptors(pid: u32) -> u64 {
    let entries = fs::read_dir(format!("/proc/{pid}/fd")).unwrap();
    let mut targets = Vec::from_iter(entries.flatten().flat_map(|it| fs::read_link(it.path())));
    targets.retain(|it| !it.to_string_lossy().starts_with("pipe:"));
    // The name of a removed file ends in " (deleted)".
    let segments = targets.iter().filter(|it| it.extension().is_some_and(|it| it == "log"));
    (targets.len() - BTreeSet::from_iter(segments).len()) as u64
}

/// Without the program's code, which the kernel drops and reads again as it likes.
fn resident_kib(pid: u32) -> u64 {
    let status = fs::read_to_string(format!("/proc/{pid}/status")).unwrap();
    let resident = status.lines().find_map(|line| line.strip_prefix("RssAnon:")).unwrap();
    resident.trim().trim_end_matches(" kB").parse().unwrap()
}

/// The medians of the second and the last quarter. The first is for caches and pools to fill.
struct Trend {
    early: u64,
    late: u64,
}

impl Trend {
    fn of(values: impl Iterator<Item = u64>) -> Trend {
        let mut values = Vec::from_iter(values);
        let quarter = values.len() / 4;
        let mut median =
            |start: usize| *values[start..][..quarter].select_nth_unstable(quarter / 2).1;
        Trend { early: median(quarter), late: median(3 * quarter) }
    }

    fn is_flat_memory(&self) -> bool {
        self.late <= self.early + (self.early / 10).max(FRAGMENTATION_KIB)
    }

    /// Clients' connections follow leaders and coordinators from node to node.
    fn is_flat_descriptors(&self) -> bool {
        self.late <= self.early + 15
    }
}

fn trends(samples: &[Sample]) -> Option<(Trend, Trend)> {
    let of = |figure: fn(&Sample) -> u64| Trend::of(samples.iter().map(figure));
    (samples.len() >= FEWEST_SAMPLES).then(|| (of(|it| it.resident_kib), of(|it| it.descriptors)))
}

impl Usage {
    /// Gives the new figures.
    pub fn sample(&mut self, cluster: &Cluster) -> String {
        let figures = NODES.map(|node| {
            let (pid, life) = (cluster.pid(node), self.0.entry(node).or_default());
            if life.0 != pid {
                *life = (pid, Vec::new());
            }
            let (resident_kib, descriptors) = (resident_kib(pid), descriptors(pid));
            life.1.push(Sample { at: Instant::now(), resident_kib, descriptors });
            format!("{} MiB {descriptors} fd", resident_kib >> 10)
        });
        figures.join(", ")
    }

    pub fn judged_nodes(&self) -> usize {
        self.0.values().filter(|(_, samples)| samples.len() >= FEWEST_SAMPLES).count()
    }

    pub fn leaks(&self) -> Vec<String> {
        let mut leaks = Vec::new();
        for (node, (_, samples)) in &self.0 {
            let Some((memory, descriptors)) = trends(samples) else { continue };
            if !memory.is_flat_memory() {
                leaks.push(format!("node {node} leaks memory"));
            }
            if !descriptors.is_flat_descriptors() {
                leaks.push(format!("node {node} leaks descriptors"));
            }
        }
        leaks
    }
}

impl fmt::Display for Usage {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        for (node, (_, samples)) in &self.0 {
            let (count, span) = (samples.len(), samples[samples.len() - 1].at - samples[0].at);
            write!(f, "node {node}, {count} samples in {} s: ", span.as_secs())?;
            match trends(samples) {
                Some((memory, descriptors)) => writeln!(
                    f,
                    "from {} to {} KiB, and from {} to {} descriptors",
                    memory.early, memory.late, descriptors.early, descriptors.late
                )?,
                None => writeln!(f, "too few to judge leaks")?,
            }
        }
        Ok(())
    }
}

#[test]
fn steady_growth_is_a_leak_and_warming_up_or_a_peak_is_none() {
    let is_flat = |figure: fn(u64) -> u64| Trend::of((0..100).map(figure)).is_flat_memory();
    assert!(!is_flat(|time| 60_000 + 150 * time));
    assert!(is_flat(|time| 20_000 + 2000 * time.min(25)));
    assert!(is_flat(|time| if time > 95 { 200_000 } else { 60_000 }));
}
