//! Keeps the log short when one cause touches thousands of partitions or members.

use std::{
    cell::{Cell, RefCell},
    collections::BTreeMap,
    fmt::{self, Display},
    rc::Rc,
    time::Duration,
};

use crate::runtime::{Priority, Runtime, Tick};

const NAMED_ITEMS: usize = 8;
const MAX_QUOTED_BYTES: usize = 200;
/// After this many lines, further events are gathered until the window ends.
const LINES_PER_WINDOW: usize = 20;
const WINDOW: Duration = Duration::from_secs(5);

/// A client's text in quotes, escaped and cut short.
pub struct Quoted<'a>(pub &'a str);

/// The first few of any number of items, and their count.
#[derive(Clone, Debug, Default)]
pub struct Listing {
    named: Vec<String>,
    count: usize,
}

/// Events by their kind.
#[derive(Clone)]
pub struct Summary<K>(BTreeMap<K, Listing>);

/// Writes one line for all events of a kind that come together, and few lines a second.
pub struct SummaryLog<K>(Rc<Shared<K>>);

struct Shared<K> {
    runtime: Runtime,
    write: fn(&K, &Listing),
    /// A task is on its way to write these, unless there are none.
    unwritten: RefCell<Summary<K>>,
    /// Its end, and the lines in it so far.
    window: Cell<(Tick, usize)>,
}

impl Display for Quoted<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (shown, rest) = self.0.split_at(self.0.floor_char_boundary(MAX_QUOTED_BYTES));
        write!(f, "{shown:?}{}", if rest.is_empty() { "" } else { "..." })
    }
}

impl Listing {
    /// Only the first few items are formatted.
    pub fn push(&mut self, item: impl Display) {
        if self.named.len() < NAMED_ITEMS {
            self.named.push(item.to_string());
        }
        self.count += 1;
    }

    pub fn is_empty(&self) -> bool {
        self.count == 0
    }

    /// `1 partition`, or `2 partitions`.
    pub fn counted(&self, noun: &str) -> String {
        format!("{} {noun}{}", self.count, if self.count == 1 { "" } else { "s" })
    }

    fn append(&mut self, other: Listing) {
        let room = NAMED_ITEMS - self.named.len();
        self.named.extend(other.named.into_iter().take(room));
        self.count += other.count;
    }
}

impl<T: Display> FromIterator<T> for Listing {
    fn from_iter<I: IntoIterator<Item = T>>(items: I) -> Listing {
        let mut listing = Listing::default();
        items.into_iter().for_each(|item| listing.push(item));
        listing
    }
}

impl Display for Listing {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.named.join(", "))?;
        match self.count - self.named.len() {
            0 => Ok(()),
            more => write!(f, " and {more} more"),
        }
    }
}

impl<K> Default for Summary<K> {
    fn default() -> Summary<K> {
        Summary(BTreeMap::new())
    }
}

impl<K: Ord> Summary<K> {
    pub fn note(&mut self, kind: K, item: impl Display) {
        self.0.entry(kind).or_default().push(item);
    }

    pub fn iter(&self) -> impl Iterator<Item = (&K, &Listing)> {
        self.0.iter()
    }
}

impl<K: Ord + 'static> SummaryLog<K> {
    pub fn new(runtime: Runtime, write: fn(&K, &Listing)) -> SummaryLog<K> {
        let (unwritten, window) = Default::default();
        SummaryLog(Rc::new(Shared { runtime, write, unwritten, window }))
    }

    pub fn note(&self, kind: K, item: impl Display) {
        self.gather(|unwritten| unwritten.note(kind, item));
    }

    pub fn append(&self, summary: Summary<K>) {
        for (kind, listing) in summary.0 {
            self.gather(|unwritten| unwritten.0.entry(kind).or_default().append(listing));
        }
    }

    fn gather(&self, add: impl FnOnce(&mut Summary<K>)) {
        let was_empty = self.0.unwritten.borrow().0.is_empty();
        add(&mut self.0.unwritten.borrow_mut());
        if was_empty {
            self.0.runtime.spawn(Priority::Control, self.0.clone().write_when_allowed());
        }
    }
}

impl<K: Ord> Shared<K> {
    async fn write_when_allowed(self: Rc<Self>) {
        let (mut end, mut lines) = self.window.get();
        if lines >= LINES_PER_WINDOW {
            self.runtime.sleep_until(end).await;
        }
        if self.runtime.now() >= end {
            (end, lines) = (self.runtime.now() + WINDOW, 0);
        }
        let summary = self.unwritten.take();
        summary.iter().for_each(|(kind, listing)| (self.write)(kind, listing));
        self.window.set((end, lines + summary.0.len()));
    }
}

#[cfg(all(test, debug_assertions))]
mod tests {
    use super::*;
    use crate::runtime::sim::Simulation;

    thread_local! {
        static WRITTEN: RefCell<Vec<Listing>> = RefCell::default();
    }

    #[test]
    fn a_trickle_of_ten_thousand_events_takes_few_lines_and_all_are_counted() {
        let simulation = Simulation::new(1);
        let runtime = simulation.runtime();
        simulation.run(async move {
            let write = |_: &(), it: &Listing| WRITTEN.with_borrow_mut(|all| all.push(it.clone()));
            let log = SummaryLog::new(runtime.clone(), write);
            for event in 0..10_000 {
                log.note((), event);
                runtime.sleep(Duration::from_millis(1)).await;
            }
            runtime.sleep(WINDOW).await;
        });
        let written = WRITTEN.take();
        assert!(written.len() <= 4 * LINES_PER_WINDOW, "{}", written.len());
        assert_eq!(written.iter().map(|it| it.count).sum::<usize>(), 10_000);
        assert_eq!(written[0].to_string(), "0");
    }

    #[test]
    fn a_listing_names_a_few_and_text_stays_on_its_line() {
        assert_eq!(Listing::from_iter(0..100).to_string(), "0, 1, 2, 3, 4, 5, 6, 7 and 92 more");
        assert_eq!(Quoted("a\"\n\u{1b}").to_string(), r#""a\"\n\u{1b}""#);
        assert!(Quoted(&"é".repeat(9999)).to_string().len() < MAX_QUOTED_BYTES + 9);
    }
}
