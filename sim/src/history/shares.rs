//! What the members of one share group have seen, and what must hold of it.

use std::collections::{BTreeMap, BTreeSet};

/// A partition's index, and an offset.
pub type Place = (i32, i64);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Verdict {
    Accept = 1,
    Release = 2,
    Reject = 3,
}

/// When a request was sent and when its reply came, by a count that all members share.
#[derive(Clone, Copy, Debug)]
pub struct Span {
    pub sent: u64,
    pub answered: u64,
}

#[derive(Default)]
pub struct ShareHistory {
    clock: u64,
    deliveries: BTreeMap<Place, Vec<Span>>,
    /// Each with when its member got the record.
    confirmed: Vec<(Place, Verdict, u64, Span)>,
    /// Confirmed or not.
    accepted: BTreeSet<Place>,
}

impl ShareHistory {
    pub fn tick(&mut self) -> u64 {
        self.clock += 1;
        self.clock
    }

    pub fn note_delivery(&mut self, place: Place, fetch: Span) {
        self.deliveries.entry(place).or_default().push(fetch);
    }

    pub fn note_sending(&mut self, place: Place, verdict: Verdict) {
        self.accepted.extend((verdict == Verdict::Accept).then_some(place));
    }

    pub fn note_confirmed(&mut self, place: Place, verdict: Verdict, got_at: u64, request: Span) {
        self.confirmed.push((place, verdict, got_at, request));
    }

    /// The first thing that is wrong, given all `records` and the `dead_letters` that name them.
    pub fn check(
        &self,
        records: &BTreeSet<Place>,
        dead_letters: &BTreeSet<Place>,
    ) -> Result<(), String> {
        for &(place, verdict, got_at, request) in &self.confirmed {
            let fetches = &self.deliveries[&place];
            // The lock was its own when it acknowledged the record, and so all along.
            if fetches.iter().any(|it| got_at < it.sent && it.answered < request.sent) {
                return Err(format!("two members have held the lock of {place:?}"));
            }
            if verdict != Verdict::Release && fetches.iter().any(|it| request.answered < it.sent) {
                return Err(format!("{place:?} was delivered after its {verdict:?} was confirmed"));
            }
            if verdict != Verdict::Release
                && dead_letters.contains(&place) != (verdict == Verdict::Reject)
            {
                return Err(format!("the dead letters disagree with the {verdict:?} of {place:?}"));
            }
        }
        if let Some(place) =
            self.deliveries.keys().chain(dead_letters).find(|it| !records.contains(it))
        {
            return Err(format!("{place:?} was delivered or dead-lettered, and is no record"));
        }
        match records.iter().find(|it| !self.accepted.contains(it) && !dead_letters.contains(it)) {
            Some(place) => Err(format!("{place:?} was neither accepted nor dead-lettered")),
            None => Ok(()),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_anomaly_is_found() {
        let (place, span) = ((0, 7), |sent, answered| Span { sent, answered });
        let check = |verdict, other_fetch: Option<Span>, is_dead: bool| {
            let mut history = ShareHistory::default();
            [span(10, 20)]
                .into_iter()
                .chain(other_fetch)
                .for_each(|it| history.note_delivery(place, it));
            history.note_sending(place, verdict);
            history.note_confirmed(place, verdict, 20, span(30, 40));
            history
                .check(&[place].into(), &is_dead.then_some(place).into_iter().collect())
                .err()
                .unwrap_or_default()
        };
        assert_eq!(check(Verdict::Accept, Some(span(1, 25)), false), "");
        assert!(check(Verdict::Accept, Some(span(21, 25)), false).contains("two members"));
        assert!(check(Verdict::Accept, Some(span(41, 45)), false).contains("delivered after"));
        assert!(check(Verdict::Accept, None, true).contains("disagree"));
        assert!(check(Verdict::Reject, None, false).contains("disagree"));
        assert!(check(Verdict::Release, None, false).contains("neither"));
    }
}
