//! Collects what the brokers log. It is the trace, the count of coverage points, and how the
//! invariants hear of votes.

use std::{
    cell::RefCell,
    fmt::{self, Write},
    io::{self, Write as _},
    process,
    rc::Rc,
};

use ringmill_core::runtime::{Tick, sim::Simulation};
use tracing::{
    Event, Level, Metadata, Subscriber,
    field::{Field, Visit},
    span,
    subscriber::DefaultGuard,
};

pub struct Entry {
    pub host: Option<usize>,
    pub is_error: bool,
    pub text: String,
    numbers: Vec<(&'static str, u64)>,
}

/// Takes this thread's log while it lives.
pub struct LogCapture {
    _guard: DefaultGuard,
}

struct Capture {
    simulation: Rc<Simulation>,
    is_traced: bool,
    unread: Vec<Entry>,
}

thread_local! {
    static CAPTURE: RefCell<Option<Capture>> = const { RefCell::new(None) };
}

impl LogCapture {
    pub fn open(simulation: Rc<Simulation>, is_traced: bool) -> LogCapture {
        CAPTURE.set(Some(Capture { simulation, is_traced, unread: Vec::new() }));
        LogCapture { _guard: tracing::subscriber::set_default(Collector) }
    }

    pub fn take_unread(&self) -> Vec<Entry> {
        CAPTURE.with_borrow_mut(|capture| {
            std::mem::take(&mut capture.as_mut().expect("it is open").unread)
        })
    }
}

impl Drop for LogCapture {
    fn drop(&mut self) {
        CAPTURE.take();
    }
}

/// Adds a line to the trace, if there is one.
pub fn trace(line: fmt::Arguments<'_>) {
    CAPTURE.with_borrow(|capture| {
        let Some(Capture { simulation, is_traced: true, .. }) = capture else { return };
        let seconds = (simulation.runtime().now() - Tick::default()).as_secs_f64();
        let host = simulation.running_host().map_or("-".to_owned(), |host| host.to_string());
        if writeln!(io::stdout(), "{seconds:9.6} {host:>2} {line}").is_err() {
            // As with `head`, its reader has had enough.
            process::exit(0);
        }
    });
}

impl Entry {
    pub fn number(&self, name: &str) -> Option<u64> {
        self.numbers.iter().find(|it| it.0 == name).map(|it| it.1)
    }
}

impl Visit for Entry {
    fn record_u64(&mut self, field: &Field, value: u64) {
        self.numbers.push((field.name(), value));
        self.record_debug(field, &value);
    }

    fn record_debug(&mut self, field: &Field, value: &dyn fmt::Debug) {
        _ = match field.name() {
            "message" => write!(self.text, "{value:?}"),
            name => write!(self.text, " {name}={value:?}"),
        };
    }
}

struct Collector;

impl Subscriber for Collector {
    fn enabled(&self, metadata: &Metadata<'_>) -> bool {
        metadata.is_event()
    }

    fn event(&self, event: &Event<'_>) {
        let level = *event.metadata().level();
        let (text, numbers) = Default::default();
        let mut entry = Entry { host: None, is_error: level == Level::ERROR, text, numbers };
        event.record(&mut entry);
        trace(format_args!("{level} {}", entry.text));
        CAPTURE.with_borrow_mut(|capture| {
            let Some(capture) = capture else { return };
            capture.unread.push(Entry { host: capture.simulation.running_host(), ..entry });
        });
    }

    fn new_span(&self, _: &span::Attributes<'_>) -> span::Id {
        unreachable!("no span is enabled")
    }

    fn record(&self, _: &span::Id, _: &span::Record<'_>) {}
    fn record_follows_from(&self, _: &span::Id, _: &span::Id) {}
    fn enter(&self, _: &span::Id) {}
    fn exit(&self, _: &span::Id) {}
}
