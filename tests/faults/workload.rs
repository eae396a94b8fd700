//! The clients: their settings, and the threads that they run on.

use std::{
    collections::BTreeMap,
    sync::{
        Arc,
        atomic::{AtomicBool, AtomicU64, Ordering::Relaxed},
    },
    thread::{self, JoinHandle},
    time::{Duration, Instant},
};

use fastrand::Rng;
use rdkafka::{ClientConfig, config::RDKafkaLogLevel};
use ringmill_sim::history::Partition;

use crate::{
    cluster::Cluster,
    network::{NODES, servers},
    recorder::Recorder,
    topics::{COMPACTED, KEPT, TRIMMED},
};

/// A call that took this long may have left an attempt behind, which a broker can still act on.
/// It is well under the time after which a client gives a request up.
pub const MAY_HAVE_RETRIED: Duration = Duration::from_millis(1500);
pub const CALL_TIMEOUT: Duration = Duration::from_secs(3);

pub fn client_config() -> ClientConfig {
    let mut config = ClientConfig::new();
    config
        .set("bootstrap.servers", servers(&NODES))
        .set("socket.timeout.ms", "2500")
        .set("socket.connection.setup.timeout.ms", "1000")
        .set("reconnect.backoff.max.ms", "300")
        .set("retry.backoff.max.ms", "300")
        .set("topic.metadata.refresh.interval.ms", "2000")
        .set_log_level(RDKafkaLogLevel::Info);
    config
}

/// One client's thread.
pub struct Worker {
    pub recorder: Arc<Recorder>,
    pub rng: Rng,
    is_ending: Arc<AtomicBool>,
    /// What its earlier consumers have read.
    pub last_read: BTreeMap<Partition, i64>,
    times_served: Arc<AtomicU64>,
}

impl Worker {
    pub fn is_ending(&self) -> bool {
        self.is_ending.load(Relaxed)
    }

    pub fn was_served(&self) {
        self.times_served.fetch_add(1, Relaxed);
    }

    pub fn rest(&mut self, longest_ms: u64) {
        thread::sleep(Duration::from_millis(self.rng.u64(..longest_ms)));
    }

    /// Clients come and go, so that a broker that remembers them for good shows it.
    pub fn end_of_life(&mut self) -> Instant {
        Instant::now() + Duration::from_secs(self.rng.u64(20..90))
    }
}

struct WorkerHandle {
    name: &'static str,
    times_served: Arc<AtomicU64>,
    thread: JoinHandle<()>,
}

pub struct Workload {
    is_ending: Arc<AtomicBool>,
    workers: Vec<WorkerHandle>,
}

impl Workload {
    pub fn start(recorder: &Arc<Recorder>, rng: &mut Rng) -> Workload {
        let (mut workers, is_ending) = (Vec::new(), Arc::<AtomicBool>::default());
        let mut add = |name: &'static str, part: fn(&mut Worker)| {
            let times_served = Arc::<AtomicU64>::default();
            let mut worker = Worker {
                recorder: recorder.clone(),
                rng: rng.fork(),
                is_ending: is_ending.clone(),
                last_read: BTreeMap::new(),
                times_served: times_served.clone(),
            };
            let thread = thread::Builder::new().name(name.into()).spawn(move || {
                while !worker.is_ending() {
                    part(&mut worker);
                }
            });
            workers.push(WorkerHandle { name, times_served, thread: thread.unwrap() });
        };
        add("the producer of small records", |it| it.produce(&[KEPT, COMPACTED], "lz4", 200));
        add("the producer of large records", |it| it.produce(&[TRIMMED], "none", 1000));
        add("the first transactor", |it| it.transact(0));
        add("the second transactor", |it| it.transact(1));
        add("the first classic member", |it| it.consume_in_group(2, "classic"));
        add("the second classic member", |it| it.consume_in_group(2, "classic"));
        add("the first KIP-848 member", |it| it.consume_in_group(3, "consumer"));
        add("the second KIP-848 member", |it| it.consume_in_group(3, "consumer"));
        add("the read_uncommitted consumer", Worker::follow);
        Workload { is_ending, workers }
    }

    /// Ends all faults, and waits until each client has been served anew. A cluster that does
    /// nothing would lose nothing.
    #[track_caller]
    pub fn until_served(&self, cluster: &mut Cluster) {
        cluster.until_healthy();
        let before =
            Vec::from_iter(self.workers.iter().map(|worker| worker.times_served.load(Relaxed)));
        cluster.until_none(|_| {
            let mut workers = self.workers.iter().zip(&before);
            let (worker, _) =
                workers.find(|(worker, before)| worker.times_served.load(Relaxed) == **before)?;
            Some(format!("{} to be served", worker.name))
        });
    }

    pub fn finish(self, cluster: &mut Cluster) {
        self.is_ending.store(true, Relaxed);
        cluster.until_none(|_| {
            let worker = self.workers.iter().find(|worker| !worker.thread.is_finished())?;
            Some(format!("{} to finish", worker.name))
        });
    }
}
