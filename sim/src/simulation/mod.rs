//! The real broker and the real client, a whole cluster of them, on one thread and from one seed.
//!
//! | File | Holds |
//! |---|---|
//! | `spec` | the nodes and their settings |
//! | `world`, `node` | the machines, their processes and the clock |
//! | `workload` | the topics, and the clients that write the history |
//! | `faults` | what goes wrong |
//! | `offline_faults`, `corruption` | what happens to a node's files |
//! | `fault_model` | which faults the cluster has promised to survive |
//! | `invariants` | what must hold of the brokers throughout |
//! | `audit` | what must hold at the end |
//! | `link` | the runs in which a second cluster mirrors the first, and takes over |
//! | `tiering` | the runs with a bucket, and the restore from it |
//! | `log_capture`, `coverage` | the brokers' logs, and the paths that those show to have been reached |

mod audit;
mod corruption;
mod coverage;
mod fault_model;
mod faults;
mod invariants;
mod link;
mod log_capture;
mod node;
mod offline_faults;
mod spec;
pub mod tiering;
pub mod workload;
mod world;

use std::{
    collections::BTreeMap,
    panic::{self, AssertUnwindSafe},
    time::Duration,
};

use fastrand::Rng;
use ringmill_core::runtime::sim::Crash;
use serde::{Deserialize, Serialize};

pub use self::{
    coverage::COVERAGE_POINTS,
    faults::Fault,
    node::{DiskFaults, Node},
    spec::{ClusterSpec, DATA_DIR, Role, SECOND_DIR},
    world::World,
};
use self::{faults::Nemesis, workload::Workload};

/// One seed in so many has two clusters.
const SEEDS_PER_LINK: u64 = 6;
const SEEDS_PER_BUCKET: u64 = 3;

/// Why a run is wrong.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Failure(pub String);

macro_rules! ensure {
    ($condition:expr, $($message:tt)+) => {
        if !$condition {
            return Err($crate::simulation::Failure(format!($($message)+)));
        }
    };
}
use ensure;

#[derive(Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Report {
    pub seed: u64,
    pub failure: Option<Failure>,
    pub trace_hash: u64,
    pub simulated: Duration,
    pub acknowledged_records: u64,
    /// How often each fault was injected, and each coverage point reached.
    pub counts: BTreeMap<String, u64>,
}

pub fn has_link(seed: u64) -> bool {
    seed % SEEDS_PER_LINK == 1
}

/// So have a third of those with a link.
pub fn has_bucket(seed: u64) -> bool {
    let counted = if has_link(seed) { seed / SEEDS_PER_LINK } else { seed };
    counted % SEEDS_PER_BUCKET == 2
}

/// Runs one seed, with faults of its own choice if `faults` is empty. A trace goes to the standard output.
///
/// The dead brokers' objects hold each other, so a run leaks a few megabytes.
pub fn run(seed: u64, faults: &[Fault], is_traced: bool) -> Report {
    let mut rng = Rng::with_seed(seed);
    let mut spec = ClusterSpec::draw(&mut rng);
    spec.tiering = has_bucket(seed).then(|| tiering::draw_sizes(&mut rng));
    let mut world = World::new(seed, spec, is_traced);
    let simulate = if has_link(seed) { link::simulate } else { simulate };
    let outcome = panic::catch_unwind(AssertUnwindSafe(|| simulate(&mut world, faults)))
        .unwrap_or_else(|panic| {
            let text = panic.downcast_ref::<String>().map(String::as_str);
            let text = text.or(panic.downcast_ref::<&str>().copied());
            Err(Failure(format!("a panic: {}", text.unwrap_or("without a message"))))
        });
    let mut counts = world.state.counts.take();
    for (what, count) in world.peer.iter().flat_map(|peer| peer.state.counts.take()) {
        *counts.entry(what).or_default() += count;
    }
    Report {
        seed,
        failure: outcome.err(),
        trace_hash: world.operator.host.trace_hash(),
        simulated: world.now() - Default::default(),
        acknowledged_records: world.state.acknowledged_records(),
        counts,
    }
}

fn simulate(world: &mut World, faults: &[Fault]) -> Result<(), Failure> {
    world.settle()?;
    let workload = Workload::draw(world)?;
    let duration = Duration::from_millis(world.rng.u64(1000..3000));
    Nemesis::draw(world, faults, duration).run(world, &workload)?;
    finish(world, &workload)?;
    world.spec.tiering.map_or(Ok(()), |_| tiering::finish(world))
}

/// All faults have ended.
fn finish(world: &mut World, workload: &Workload) -> Result<(), Failure> {
    world.state.is_ending.set(true);
    world.wait_until("every client has been served once more", |world| {
        (0..world.nodes.len()).for_each(|id| world.start(id));
        workload.is_done() && !world.nodes.iter().any(Node::awaits_restart)
    })?;
    if world.rng.u8(..4) == 0 {
        let crash = if world.spec.fsyncs { Crash::PowerLoss } else { Crash::Kill };
        world.settle()?;
        (0..world.nodes.len()).try_for_each(|id| world.crash(id, crash))?;
    }
    if let Some(topic) = &workload.shared {
        world.audit_share_group(topic.clone())?;
    }
    world.audit()
}
