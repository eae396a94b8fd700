//! Whether a node may trust its wall clock. No I/O and no clock.

use std::{fmt, time::Duration};

use ringmill_core::runtime::{ClockOffset, ClockTrust, Tick};

use crate::cluster::Clocks;

/// After a jump, a node goes on vouching for its earlier clock for this long. So a bad time server
/// that moves all clocks at once is not believed at once.
const SETTLING: Duration = Duration::from_secs(3600);

pub enum Peers {
    None,
    Unreachable,
    /// `count` includes those that should have been heard and were not.
    Some {
        heard: Vec<Clocks>,
        count: usize,
    },
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Problem {
    Unconfirmed,
    Disputed { ahead_ms: i64 },
    Jumped { ahead_ms: i64 },
    JumpedAlone { ahead_ms: i64 },
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Verdict {
    Unknown,
    Alone,
    Confirmed,
    /// With a clock that differs.
    Disputed(ClockOffset),
}

pub struct ClockMonitor {
    steady: ClockOffset,
    /// On `steady`. It stands until the peers say otherwise.
    verdict: Verdict,
    /// Where the system's clock has gone, and when.
    jump: Option<(ClockOffset, Tick)>,
    /// What most nodes' system clocks show, if this one's does not.
    majority: Option<ClockOffset>,
    /// The latest clock of any node, for as long as `steady` has never been confirmed.
    latest: Option<ClockOffset>,
}

impl ClockMonitor {
    pub fn new(system: ClockOffset) -> ClockMonitor {
        ClockMonitor {
            steady: system,
            verdict: Verdict::Unknown,
            jump: None,
            majority: None,
            latest: Some(system),
        }
    }

    pub fn steady(&self) -> ClockOffset {
        self.steady
    }

    pub fn trust(&self) -> ClockTrust {
        match (self.majority, self.verdict) {
            (Some(majority), _) => ClockTrust::Outvoted(majority),
            (None, Verdict::Alone) => ClockTrust::Alone(self.steady),
            (None, Verdict::Confirmed) => ClockTrust::Confirmed(self.steady),
            (None, _) => ClockTrust::Unconfirmed(self.latest.unwrap_or(self.steady)),
        }
    }

    pub fn review(&mut self, system: ClockOffset, peers: &Peers, now: Tick) -> Option<Problem> {
        match (peers, self.verdict) {
            (Peers::None, _) => (self.verdict, self.majority) = (Verdict::Alone, None),
            // A newcomer must prove it wrong.
            (Peers::Some { .. }, Verdict::Alone) => self.verdict = Verdict::Confirmed,
            _ => {}
        }
        self.follow(system, peers, now);
        if let Peers::Some { heard, count } = peers {
            self.compare(system, heard, *count);
        }
        self.latest.take_if(|_| matches!(self.verdict, Verdict::Alone | Verdict::Confirmed));
        let ahead_ms = system.ms_ahead_of(self.steady);
        match (self.jump, self.verdict, self.majority) {
            (Some(_), Verdict::Alone, _) => Some(Problem::JumpedAlone { ahead_ms }),
            (Some(_), ..) => Some(Problem::Jumped { ahead_ms }),
            (_, _, Some(other)) | (_, Verdict::Disputed(other), _) => {
                Some(Problem::Disputed { ahead_ms: system.ms_ahead_of(other) })
            }
            (_, Verdict::Unknown, _) => Some(Problem::Unconfirmed),
            _ => None,
        }
    }

    /// Moves `steady` with the system's clock, unless that has jumped and may be wrong.
    fn follow(&mut self, system: ClockOffset, peers: &Peers, now: Tick) {
        if system.agrees_with(self.steady) {
            (self.steady, self.jump) = (system, None);
            return;
        }
        let since = self.jump.filter(|(to, _)| to.agrees_with(system)).map_or(now, |it| it.1);
        let has_settled = now - since >= SETTLING;
        let is_accepted = match (self.verdict, peers) {
            // Going back only delays deletion.
            (Verdict::Alone, _) => has_settled && system < self.steady,
            (Verdict::Disputed(_), _) => true,
            (_, Peers::Some { heard, count }) => {
                has_settled || 2 * agreeing(heard.iter().map(|it| it.steady), system) > *count
            }
            _ => false,
        };
        self.jump = Some((system, since)).filter(|_| !is_accepted);
        if is_accepted {
            self.steady = system;
            if self.verdict != Verdict::Alone {
                (self.verdict, self.latest) = (Verdict::Unknown, Some(system));
            }
        }
    }

    fn compare(&mut self, system: ClockOffset, heard: &[Clocks], count: usize) {
        let (nodes, steadies) = (count + 1, heard.iter().map(|it| it.steady));
        let with = agreeing(steadies.clone(), self.steady);
        let against = { steadies }.find(|it| !it.agrees_with(self.steady));
        if with > 0 && 2 * (with + 1) > nodes {
            self.verdict = Verdict::Confirmed;
        } else if let Some(other) = against.filter(|_| 2 * (heard.len() - with) >= nodes) {
            self.verdict = Verdict::Disputed(other);
        }
        // If most agree, the median is among them.
        let mut systems = Vec::from_iter(heard.iter().map(|it| it.system));
        systems.sort();
        if let (Some(latest), Some(&of_peers)) = (&mut self.latest, systems.last()) {
            *latest = of_peers.max(self.steady);
        }
        let is_majority = |it: &ClockOffset| 2 * agreeing(systems.iter().copied(), *it) > nodes;
        // While its own stands confirmed, it is the others that have jumped.
        let is_in_doubt = self.verdict != Verdict::Confirmed || self.jump.is_some();
        let median = systems.get(systems.len() / 2).copied().filter(is_majority);
        self.majority = median.filter(|it| is_in_doubt && !it.agrees_with(system));
    }
}

fn agreeing(clocks: impl Iterator<Item = ClockOffset>, with: ClockOffset) -> usize {
    clocks.filter(|it| it.agrees_with(with)).count()
}

impl fmt::Display for Problem {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        const HELD: &str = "this node deletes nothing by time until";
        let amount = |ms: i64| match ms.unsigned_abs() as f64 / 60_000.0 {
            minutes @ ..120.0 => format!("{minutes:.0} minutes"),
            minutes @ ..2880.0 => format!("{:.1} hours", minutes / 60.0),
            minutes => format!("{:.1} days", minutes / 1440.0),
        };
        let jump = |ms: i64| format!("{} {}", amount(ms), if ms > 0 { "ahead" } else { "back" });
        match *self {
            Problem::Unconfirmed => write!(
                f,
                "too few nodes have confirmed the clock: {HELD} they do; start the others, or \
                 unregister those that are gone"
            ),
            Problem::Disputed { ahead_ms } => write!(
                f,
                "the clock is {} {} other nodes': {HELD} most agree; correct the wrong one",
                amount(ahead_ms),
                if ahead_ms > 0 { "ahead of" } else { "behind" }
            ),
            Problem::Jumped { ahead_ms } => write!(
                f,
                "the clock has jumped {}: {HELD} it is back, or the other nodes confirm it",
                jump(ahead_ms)
            ),
            Problem::JumpedAlone { ahead_ms } => write!(
                f,
                "the clock has jumped {}: deletion goes by the earlier of the two times; if the \
                 new one is right, restart this node",
                jump(ahead_ms)
            ),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn day(number: i64) -> ClockOffset {
        ClockOffset::of(number * 86_400_000, Tick::default())
    }

    /// Each as the day of its system clock, and of its steady one.
    fn peers(heard: &[(i64, i64)], count: usize) -> Peers {
        let clocks = |&(system, steady): &_| Clocks { system: day(system), steady: day(steady) };
        Peers::Some { heard: heard.iter().map(clocks).collect(), count }
    }

    /// The days that it then stamps and deletes by.
    fn review(
        monitor: &mut ClockMonitor,
        system: i64,
        peers: &Peers,
        hours: u32,
    ) -> (i64, Option<i64>) {
        let problem = monitor.review(day(system), peers, Tick::default() + SETTLING * hours);
        let (trust, number) =
            (monitor.trust(), |it: ClockOffset| it.ms_ahead_of(day(0)) / 86_400_000);
        assert_eq!(problem.is_some(), trust.doubts(day(system)));
        (number(trust.for_stamps(day(system))), trust.for_deletion(day(system)).map(number))
    }

    #[test]
    fn a_start_needs_a_majority_and_keeps_it_through_silence() {
        let monitor = &mut ClockMonitor::new(day(0));
        assert_eq!(review(monitor, 0, &Peers::Unreachable, 0), (0, None));
        assert_eq!(review(monitor, 0, &peers(&[], 0), 0), (0, None));
        assert_eq!(review(monitor, 0, &peers(&[(0, 0)], 4), 0), (0, None));
        assert_eq!(review(monitor, 0, &peers(&[(0, 0), (0, 0)], 4), 0), (0, Some(0)));
        assert_eq!(review(monitor, 0, &Peers::Unreachable, 0), (0, Some(0)));
        assert_eq!(review(monitor, 0, &peers(&[(30, 30)], 2), 0), (0, Some(0)));
        assert_eq!(review(monitor, 0, &peers(&[(30, 30)], 1), 0), (0, None));
    }

    #[test]
    fn a_wrong_start_stamps_by_the_majority_and_its_correction_counts_at_once() {
        for wrong in [-30, 30] {
            let monitor = &mut ClockMonitor::new(day(wrong));
            assert_eq!(review(monitor, wrong, &peers(&[(0, 0); 2], 2), 0), (0, None));
            assert_eq!(review(monitor, 0, &peers(&[(0, 0)], 2), 0), (0, Some(0)));
        }
    }

    #[test]
    fn a_jump_of_all_is_believed_after_an_hour_and_one_alone_never() {
        let [all, one] = &mut [(); 2].map(|()| ClockMonitor::new(day(0)));
        for monitor in [&mut *all, &mut *one] {
            assert_eq!(review(monitor, 0, &peers(&[(0, 0); 2], 2), 0), (0, Some(0)));
        }
        assert_eq!(review(all, 30, &peers(&[(30, 0); 2], 2), 0), (30, None));
        assert_eq!(review(all, 30, &peers(&[(30, 30), (30, 0)], 2), 0), (30, None));
        assert_eq!(review(all, 30, &peers(&[(30, 30), (30, 0)], 2), 1), (30, Some(30)));
        for hours in 0..3 {
            assert_eq!(review(one, 30, &peers(&[(0, 0); 2], 2), hours), (0, None));
        }
        assert_eq!(review(one, 0, &peers(&[(0, 0); 2], 2), 3), (0, Some(0)));
    }

    #[test]
    fn a_suspended_node_is_confirmed_by_those_that_ran_on() {
        let monitor = &mut ClockMonitor::new(day(0));
        assert_eq!(review(monitor, 0, &peers(&[(0, 0); 2], 2), 0), (0, Some(0)));
        assert_eq!(review(monitor, 2, &peers(&[(2, 2); 2], 2), 0), (2, Some(2)));
    }

    #[test]
    fn a_lone_node_accepts_only_a_clock_that_was_set_back() {
        let monitor = &mut ClockMonitor::new(day(0));
        assert_eq!(review(monitor, 0, &Peers::None, 0), (0, Some(0)));
        assert_eq!(review(monitor, 30, &Peers::None, 0), (30, Some(0)));
        assert_eq!(review(monitor, 30, &Peers::None, 100), (30, Some(0)));
        assert_eq!(review(monitor, -1, &Peers::None, 100), (0, Some(-1)));
        assert_eq!(review(monitor, -1, &Peers::None, 101), (-1, Some(-1)));
    }
}
