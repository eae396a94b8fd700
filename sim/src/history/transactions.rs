//! How each transaction ended, by its producer's word or else by what consumers saw.

use rustc_hash::FxHashMap;

use super::{Event, Isolation, Promise, Transaction, records::Records};

/// Times are positions in the history.
#[derive(Clone, Copy, Default)]
pub struct Verdict {
    pub commit_began: Option<usize>,
    /// When somebody first knew that it had committed.
    pub commit_known: Option<usize>,
    /// A `read_committed` consumer saw a record of it.
    pub has_shown: bool,
    was_aborted: bool,
    lacks_a_record: bool,
}

impl Verdict {
    /// Whether it never tried to commit, or was aborted instead.
    pub fn must_not_show(&self) -> bool {
        self.commit_began.is_none() || self.was_aborted
    }

    pub fn has_committed(&self) -> bool {
        !self.must_not_show() && self.commit_known.is_some()
    }

    pub fn may_have_committed(&self) -> bool {
        self.has_committed() || !(self.must_not_show() || self.lacks_a_record)
    }
}

pub struct Verdicts(FxHashMap<Transaction, Verdict>);

impl Verdicts {
    pub fn gather(events: &[Event], records: &Records) -> Verdicts {
        let mut verdicts = FxHashMap::<Transaction, Verdict>::default();
        let within = |value| match records.send(value)?.promise {
            Promise::Within(transaction) => Some(transaction),
            _ => None,
        };
        for (time, event) in events.iter().enumerate() {
            match *event {
                Event::Committing(transaction) => {
                    verdicts.entry(transaction).or_default().commit_began.get_or_insert(time);
                }
                Event::Committed(transaction) => {
                    verdicts.entry(transaction).or_default().commit_known.get_or_insert(time);
                }
                Event::Aborted(transaction) => {
                    verdicts.entry(transaction).or_default().was_aborted = true;
                }
                Event::Read { isolation: Isolation::Committed, value, .. }
                | Event::Survived { value, .. } => {
                    let Some(transaction) = within(value) else { continue };
                    let verdict = verdicts.entry(transaction).or_default();
                    verdict.has_shown = true;
                    verdict.commit_known.get_or_insert(time);
                }
                Event::Acknowledged { value, offset } => {
                    let Some(transaction) = within(value) else { continue };
                    verdicts.entry(transaction).or_default().lacks_a_record |=
                        records.is_missing(value, offset);
                }
                _ => {}
            }
        }
        Verdicts(verdicts)
    }

    pub fn of(&self, transaction: Transaction) -> Verdict {
        self.0.get(&transaction).copied().unwrap_or_default()
    }
}
