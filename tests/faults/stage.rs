//! What the clients share: their history, their settings, and the threads that they run on.

use std::{
    collections::{BTreeMap, BTreeSet},
    fmt::Display,
    fs::File,
    io::Write,
    path::Path,
    sync::{
        Arc, Mutex, MutexGuard,
        atomic::{AtomicBool, AtomicU32, AtomicU64, Ordering::Relaxed},
    },
    thread::{self, JoinHandle},
    time::{Duration, Instant},
};

use fastrand::Rng;
use rdkafka::{ClientConfig, config::RDKafkaLogLevel};
use ringmill_sim::history::{Event, Partition, Promise};

use crate::{
    cluster::Cluster,
    network::{NODES, servers},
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

pub struct Stage {
    history: Mutex<Vec<Event>>,
    /// The history, the faults and the clients' logs, in one order.
    diary: File,
    next_number: AtomicU32,
    is_ending: AtomicBool,
}

impl Stage {
    pub fn new(dir: &Path) -> Arc<Stage> {
        let diary = File::options().create(true).append(true).open(dir.join("history.log"));
        let (history, next_number, is_ending) = Default::default();
        Arc::new(Stage { history, diary: diary.unwrap(), next_number, is_ending })
    }

    pub fn note(&self, event: Event) {
        let mut history = self.history();
        history.push(event);
        self.log(format_args!("{event:?}"));
    }

    /// `producer` sends all that is unanswered again, in a new epoch. No broker can recognize those.
    pub fn allow_repeats(&self, producer: u32) {
        let mut answered = BTreeSet::new();
        for event in self.history().iter_mut().rev() {
            match event {
                Event::Acknowledged { value, .. } => _ = answered.insert(*value),
                Event::Sending { producer: sender, value, promise, .. }
                    if (*sender, *promise) == (producer, Promise::Once)
                        && !answered.contains(value) =>
                {
                    *promise = Promise::AtLeastOnce
                }
                _ => {}
            }
        }
    }

    pub fn history(&self) -> MutexGuard<'_, Vec<Event>> {
        self.history.lock().unwrap()
    }

    pub fn log(&self, text: impl Display) {
        (&self.diary).write_all(format!("{} {text}\n", clock()).as_bytes()).unwrap();
    }

    /// Also to whoever watches the run.
    pub fn say(&self, text: impl Display) {
        eprintln!("{} {text}", clock());
        self.log(text);
    }

    /// For a value, a client, a call or a transaction. No two are the same.
    pub fn new_number(&self) -> u32 {
        self.next_number.fetch_add(1, Relaxed)
    }

    /// The share of all records that [`Stage::allow_repeats`] has excused.
    pub fn repeatable_share(&self) -> f64 {
        self.excused() as f64 / self.count(|it| matches!(it, Event::Sending { .. })) as f64
    }

    fn excused(&self) -> usize {
        self.count(|it| matches!(it, Event::Sending { promise: Promise::AtLeastOnce, .. }))
    }

    fn count(&self, is: fn(&Event) -> bool) -> usize {
        self.history().iter().filter(|it| is(it)).count()
    }

    pub fn summary(&self) -> String {
        format!(
            "{} records acknowledged, {} allowed to repeat and {} read; {} transactions committed and {} aborted; \
             {} offsets committed and {} fetched\n",
            self.count(|it| matches!(it, Event::Acknowledged { .. })),
            self.excused(),
            self.count(|it| matches!(it, Event::Read { .. })),
            self.count(|it| matches!(it, Event::Committed(_))),
            self.count(|it| matches!(it, Event::Aborted(_))),
            self.count(|it| matches!(it, Event::OffsetCommitted(_))),
            self.count(|it| matches!(it, Event::OffsetFetched { .. })),
        )
    }
}

/// As in the brokers' logs.
fn clock() -> impl Display {
    chrono::Utc::now().format("%T%.3f")
}

/// One client's thread.
pub struct Actor {
    pub stage: Arc<Stage>,
    pub rng: Rng,
    /// What its earlier consumers have read.
    pub last_read: BTreeMap<Partition, i64>,
    times_served: Arc<AtomicU64>,
}

impl Actor {
    pub fn is_ending(&self) -> bool {
        self.stage.is_ending.load(Relaxed)
    }

    pub fn was_served(&self) {
        self.times_served.fetch_add(1, Relaxed);
    }

    pub fn rest(&mut self, longest_ms: u64) {
        thread::sleep(Duration::from_millis(self.rng.u64(..longest_ms)));
    }

    /// Clients come and go, so that a broker that remembers them for good shows it.
    pub fn retirement(&mut self) -> Instant {
        Instant::now() + Duration::from_secs(self.rng.u64(20..90))
    }
}

struct Role {
    name: &'static str,
    times_served: Arc<AtomicU64>,
    thread: JoinHandle<()>,
}

pub struct Cast {
    stage: Arc<Stage>,
    roles: Vec<Role>,
}

impl Cast {
    pub fn start(stage: &Arc<Stage>, rng: &mut Rng) -> Cast {
        let mut roles = Vec::new();
        let mut add = |name: &'static str, part: fn(&mut Actor)| {
            let times_served = Arc::<AtomicU64>::default();
            let mut actor = Actor {
                stage: stage.clone(),
                rng: rng.fork(),
                last_read: BTreeMap::new(),
                times_served: times_served.clone(),
            };
            let thread = thread::Builder::new().name(name.into()).spawn(move || {
                while !actor.is_ending() {
                    part(&mut actor);
                }
            });
            roles.push(Role { name, times_served, thread: thread.unwrap() });
        };
        add("the producer of small records", |it| it.produce(&[KEPT, COMPACTED], "lz4", 200));
        add("the producer of large records", |it| it.produce(&[TRIMMED], "none", 1000));
        add("the first transactor", |it| it.transact(0));
        add("the second transactor", |it| it.transact(1));
        add("the first classic member", |it| it.take_part(2, "classic"));
        add("the second classic member", |it| it.take_part(2, "classic"));
        add("the first KIP-848 member", |it| it.take_part(3, "consumer"));
        add("the second KIP-848 member", |it| it.take_part(3, "consumer"));
        add("the read_uncommitted consumer", Actor::follow);
        Cast { stage: stage.clone(), roles }
    }

    /// Ends all faults, and waits until each client has been served anew. A cluster that does
    /// nothing would lose nothing.
    #[track_caller]
    pub fn until_served(&self, cluster: &mut Cluster) {
        cluster.until_whole();
        let before = Vec::from_iter(self.roles.iter().map(|role| role.times_served.load(Relaxed)));
        cluster.until_none(|_| {
            let mut roles = self.roles.iter().zip(&before);
            let (role, _) =
                roles.find(|(role, before)| role.times_served.load(Relaxed) == **before)?;
            Some(format!("{} to be served", role.name))
        });
    }

    pub fn finish(self, cluster: &mut Cluster) {
        self.stage.is_ending.store(true, Relaxed);
        cluster.until_none(|_| {
            let role = self.roles.iter().find(|role| !role.thread.is_finished())?;
            Some(format!("{} to finish", role.name))
        });
    }
}
