//! Real brokers and librdkafka under kills, pauses and partitions, judged by the simulator's checker.
//!
//! | Variable | Effect |
//! |---|---|
//! | `RINGMILL_FULL=1` | Injects faults for thirty minutes. |
//! | `RINGMILL_FAULT_SECONDS=N` | Injects faults for that long. Each kind of fault comes at least once. |
//! | `RINGMILL_SEED=N` | Changes the faults and the workload. An even one selects `ringmill.durability=write`. |

mod audit;
mod cluster;
mod consumers;
mod faults;
mod hangs;
mod network;
mod producers;
mod recorder;
mod topics;
mod usage;
mod workload;
mod zero_copy;

use std::{
    env,
    net::TcpStream,
    thread,
    time::{Duration, Instant},
};

use fastrand::Rng;
use ringmill_sim::history::{Anomaly, Promise};
use ringmill_tests::sandbox;

use crate::{
    cluster::Cluster,
    faults::{Fault, Schedule},
    network::{BROKER_PORT, NODES, address},
    producers::Sender,
    recorder::Recorder,
    topics::KEPT,
    usage::Usage,
    workload::Workload,
};

const FULL_SECONDS: u64 = 30 * 60;

fn variable(name: &str) -> Option<u64> {
    let text = env::var(name).ok()?;
    Some(text.trim().parse().unwrap_or_else(|_| panic!("{name} must be a number, not {text:?}")))
}

#[test]
fn faults_lose_nothing_and_leak_nothing() {
    let is_full = env::var("RINGMILL_FULL").is_ok_and(|it| it == "1");
    let seconds =
        variable("RINGMILL_FAULT_SECONDS").unwrap_or(if is_full { FULL_SECONDS } else { 0 });
    let (length, seed) = (Duration::from_secs(seconds), variable("RINGMILL_SEED").unwrap_or(1));
    sandbox::run(length, |dir| {
        let durability = if seed.is_multiple_of(2) { "write" } else { "sync" };
        eprintln!("RINGMILL_SEED={seed} RINGMILL_FAULT_SECONDS={seconds}, durability {durability}");
        let (recorder, mut cluster) = (Recorder::new(dir), Cluster::start(dir, durability));
        let mut rng = Rng::with_seed(seed);
        let workload = Workload::start(&recorder, &mut rng);
        workload.until_served(&mut cluster);
        let usage = inject_faults(&mut cluster, &workload, &recorder, length, &mut rng);
        workload.finish(&mut cluster);
        if !length.is_zero() {
            // So that all is read from the disks.
            cluster.impose(&[Fault::KillAll]);
            cluster.until_healthy();
        }

        let anomalies = audit::run(&mut cluster, &recorder);
        eprintln!("{}{} calls were given up on\n{usage}", recorder.summary(), hangs::count());
        anomalies.iter().take(20).for_each(|anomaly| eprintln!("{anomaly:?}"));
        assert!(anomalies.is_empty(), "the history has {} anomalies", anomalies.len());
        let is_rare = seconds < FULL_SECONDS || recorder.repeatable_share() < 0.01;
        assert!(is_rare, "librdkafka has raised its epoch more often than it does by itself");
        assert_eq!(usage.leaks(), [""; 0]);
        let is_judged = seconds < FULL_SECONDS || usage.judged_nodes() >= NODES.len() - 1;
        assert!(is_judged, "the machine was too slow: too few recoveries to judge leaks");
    });
}

/// A process that keeps being killed hides its leaks, so after a third of the time only one node is.
fn inject_faults(
    cluster: &mut Cluster,
    workload: &Workload,
    recorder: &Recorder,
    length: Duration,
    rng: &mut Rng,
) -> Usage {
    let (start, mut schedule, mut usage) =
        (Instant::now(), Schedule::new(rng.fork()), Usage::default());
    // From within a session timeout to past those of all clients.
    let holds_ms = if length.is_zero() { 400..800 } else { 50..4000 };
    while start.elapsed() < length || !schedule.has_covered_every_kind() {
        if start.elapsed() > length / 3 && schedule.has_covered_every_kind() {
            schedule.spare_all_but_one();
        }
        // They overlap: each begins a while after the last, and they end in another order.
        let mut active = Vec::new();
        let mut hold = |active: &[Fault], rng: &mut Rng| {
            recorder.say(format_args!("{active:?}"));
            cluster.impose(active);
            thread::sleep(Duration::from_millis(rng.u64(holds_ms.clone())));
        };
        for _ in 0..rng.u8(1..=3) {
            active.push(schedule.next_fault());
            hold(&active, rng);
        }
        while active.len() > 1 && !length.is_zero() {
            active.remove(rng.usize(..active.len()));
            hold(&active, rng);
        }
        // Otherwise the next faults meet a cluster that is still recovering.
        if rng.u8(..3) > 0 && !length.is_zero() {
            workload.until_served(cluster);
            let sample = usage.sample(cluster);
            recorder.say(format_args!("healthy, and all clients are served: {sample}"));
        }
    }
    workload.until_served(cluster);
    recorder.say(format_args!("the faults are over: {}", usage.sample(cluster)));
    let dropped = cluster.network.dropped_packets();
    eprintln!("{schedule}, which dropped {dropped} packets");
    assert!(dropped > 0, "the partitions had no effect");
    usage
}

/// The run above can fail: here the cluster is held to what `acks=1` does not promise.
#[test]
fn lost_records_and_leaked_descriptors_are_found() {
    sandbox::run(Duration::ZERO, |dir| {
        let (recorder, mut cluster) = (Recorder::new(dir), Cluster::start(dir, "sync"));
        let mut config = workload::client_config();
        config.set("acks", "1").set("topic.metadata.refresh.interval.ms", "-1");
        let (sender, leader) = (Sender::new(&recorder, &config), cluster.leader(NODES[0], KEPT));
        let write = |cluster: &mut Cluster| {
            let value = sender.send(KEPT, 0, Promise::AtLeastOnce);
            cluster.until("an acknowledgement", |_| sender.unanswered() == 0);
            value
        };
        write(&mut cluster);
        cluster.impose(&[Fault::Isolate(leader)]);
        let doomed = write(&mut cluster);
        let other = NODES.into_iter().find(|&node| node != leader).unwrap();
        cluster.until("another leader", |cluster| cluster.leader(other, KEPT) != leader);
        cluster.until_healthy();

        let (mut usage, mut held) = (Usage::default(), Vec::new());
        for _ in 0..usage::FEWEST_SAMPLES {
            let goal = usage::descriptors(cluster.pid(other)) + 3;
            cluster.until("more descriptors", |cluster| {
                held.extend(
                    (0..4).map(|_| TcpStream::connect((address(other), BROKER_PORT)).unwrap()),
                );
                usage::descriptors(cluster.pid(other)) >= goal
            });
            usage.sample(&cluster);
        }
        assert!(usage.leaks().contains(&format!("node {other} leaks descriptors")), "{usage}");
        drop((held, sender));

        let anomalies = audit::run(&mut cluster, &recorder);
        let names_it = |it: &Anomaly| matches!(it, Anomaly::Lost { value, .. } if *value == doomed);
        assert!(anomalies.iter().any(names_it), "{anomalies:?}");
    });
}
