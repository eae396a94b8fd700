//! The history that the clients share, and its log.

use std::{
    collections::BTreeSet,
    fmt::Display,
    fs::File,
    io::Write,
    path::Path,
    sync::{
        Arc, Mutex, MutexGuard,
        atomic::{AtomicU32, Ordering::Relaxed},
    },
};

use ringmill_sim::history::{Event, Promise};

pub struct Recorder {
    history: Mutex<Vec<Event>>,
    /// The history, the faults and the clients' logs, in one order.
    log: File,
    next_number: AtomicU32,
}

impl Recorder {
    pub fn new(dir: &Path) -> Arc<Recorder> {
        let log = File::options().create(true).append(true).open(dir.join("history.log"));
        let (history, next_number) = Default::default();
        Arc::new(Recorder { history, log: log.unwrap(), next_number })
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
        (&self.log).write_all(format!("{} {text}\n", clock()).as_bytes()).unwrap();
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

    /// The share of all records that [`Recorder::allow_repeats`] has excused.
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
