//! Broker 1 leads, and brokers 2 and 3 follow, each in broker epoch 5.

use super::*;

const MAX_LAG_SECONDS: u64 = 30;

struct Story {
    leader: Leader,
    facts: Facts,
}

struct Facts {
    partition: Partition,
    min_isr: usize,
    log_end: i64,
    now: Tick,
    fenced: Option<i32>,
    is_full: bool,
}

fn ids(numbers: &[i32]) -> Vec<BrokerId> {
    numbers.iter().copied().map(BrokerId).collect()
}

impl Facts {
    fn view<T>(&self, act: impl FnOnce(&View) -> T) -> T {
        act(&View {
            partition: &self.partition,
            min_isr: self.min_isr,
            log_end: Offset(self.log_end),
            now: self.now,
            max_lag: Duration::from_secs(MAX_LAG_SECONDS),
            wants_successor: self.is_full,
            active_epoch: &|id| (Some(id.0) != self.fenced).then_some(BrokerEpoch(5)),
        })
    }
}

impl Story {
    /// The epoch starts at offset 10.
    fn new(isr: &[i32]) -> Story {
        let partition = Partition {
            replicas: ids(&[1, 2, 3]),
            isr: ids(isr),
            leader: Some(BrokerId(1)),
            ..Partition::default()
        };
        let facts = Facts {
            partition,
            min_isr: 2,
            log_end: 10,
            now: Tick::default(),
            fenced: None,
            is_full: false,
        };
        Story { leader: facts.view(Leader::new), facts }
    }

    fn fetch_in(&mut self, epoch: i64, id: i32, offset: i64) -> bool {
        self.facts.view(|view| {
            self.leader.note_fetch(view, BrokerId(id), BrokerEpoch(epoch), Offset(offset))
        })
    }

    fn fetch(&mut self, id: i32, offset: i64) {
        assert!(self.fetch_in(5, id, offset));
    }

    fn fetch_with(&mut self, room: DiskSpace, id: i32, offset: i64) {
        self.leader
            .note_follower_state(BrokerId(id), FollowerState { room, ..FollowerState::default() });
        self.fetch(id, offset);
    }

    fn append(&mut self, records: i64) {
        self.leader.note_append(Offset(self.facts.log_end), self.facts.now);
        self.facts.log_end += records;
    }

    fn wait(&mut self, seconds: u64) {
        self.facts.now = self.facts.now + Duration::from_secs(seconds);
    }

    fn limit(&self) -> i64 {
        self.facts.view(|view| self.leader.watermark_limit(view)).unwrap().0
    }

    /// Who is to join, and who to leave.
    fn propose(&mut self, high_watermark: i64) -> Option<(Vec<BrokerId>, Vec<BrokerId>)> {
        let proposal = self.facts.view(|view| self.leader.propose(view, Offset(high_watermark)))?;
        Some((proposal.joining.iter().map(|(id, _)| *id).collect(), proposal.leaving))
    }

    fn confirm(&mut self, isr: &[i32]) {
        self.facts.partition.isr = ids(isr);
        self.facts.partition.partition_epoch += 1;
        self.facts.view(|view| self.leader.adopt(view));
    }
}

#[test]
fn the_watermark_waits_until_every_member_of_the_isr_has_fetched() {
    let mut story = Story::new(&[1, 2, 3]);
    story.fetch(2, 10);
    assert_eq!(story.limit(), -1);
    story.fetch(3, 8);
    assert_eq!(story.limit(), 8);
}

#[test]
fn a_follower_that_lags_counts_until_its_removal_is_confirmed() {
    let mut story = Story::new(&[1, 2, 3]);
    [2, 3].into_iter().for_each(|id| story.fetch(id, 10));
    story.wait(1000);
    assert_eq!(story.propose(10), None, "both are level");
    story.append(5);
    story.wait(MAX_LAG_SECONDS);
    story.fetch(2, 15);
    assert_eq!(story.propose(10), None, "its lag began with the append");
    story.wait(1);
    assert_eq!(story.propose(10), Some((vec![], ids(&[3]))));
    assert_eq!((story.propose(10), story.limit()), (None, 10));
    story.confirm(&[1, 2]);
    assert_eq!(story.limit(), 15);
}

#[test]
fn a_follower_that_is_always_one_fetch_behind_keeps_up() {
    let mut story = Story::new(&[1, 2]);
    for _ in 0..10 {
        story.append(1);
        story.fetch(2, story.facts.log_end - 1);
        story.wait(MAX_LAG_SECONDS / 2);
        assert_eq!(story.propose(0), None);
    }
}

#[test]
fn below_the_minimum_the_watermark_stands_still_and_a_stalled_follower_stays_out() {
    let mut story = Story::new(&[1, 2]);
    story.fetch(2, 10);
    story.append(1);
    story.wait(MAX_LAG_SECONDS + 1);
    story.confirm(&[1]);
    assert_eq!((story.limit(), story.propose(10)), (-1, None));
    story.fetch(2, 11);
    assert_eq!((story.propose(10), story.limit()), (Some((ids(&[2]), vec![])), -1));
}

#[test]
fn joining_takes_the_epochs_start_the_watermark_and_a_live_registration() {
    let mut story = Story::new(&[1, 2]);
    story.fetch(3, 9);
    assert_eq!(story.propose(0), None);
    assert!(story.fetch_in(4, 2, 10) && !story.fetch_in(4, 3, 10) && !story.fetch_in(5, 4, 10));
    story.fetch(3, 10);
    story.append(5);
    story.fetch(2, 15);
    assert_eq!((story.propose(12), story.limit()), (None, 10), "it holds the watermark back");
    story.facts.fenced = Some(3);
    assert_eq!((story.propose(10), story.limit()), (None, 15));
    story.facts.fenced = None;
    assert_eq!(story.propose(10), Some((ids(&[3]), vec![])));
    story.facts.fenced = Some(3);
    assert_eq!(story.limit(), 10, "the controller may have accepted it");
    story.leader.withdraw(0);
    assert_eq!(story.limit(), 15);
}

#[test]
fn a_full_follower_leaves_at_its_first_refusal_and_stays_out_until_it_has_room() {
    let mut story = Story::new(&[1, 2, 3]);
    story.append(5);
    story.fetch(2, 15);
    story.fetch_with(DiskSpace::Scarce, 3, 10);
    assert_eq!(story.propose(10), None, "it may still store a marker");
    story.fetch_with(DiskSpace::Exhausted, 3, 10);
    assert_eq!(story.propose(10), Some((ids(&[]), ids(&[3]))));
    story.confirm(&[1, 2]);
    assert_eq!(story.limit(), 15);
    story.fetch_with(DiskSpace::Scarce, 3, 15);
    assert_eq!(story.propose(15), None);
    story.fetch_with(DiskSpace::Enough, 3, 15);
    assert_eq!(story.propose(15), Some((ids(&[3]), ids(&[]))));
}

#[test]
fn a_full_leader_leaves_only_if_writes_can_go_on_without_it() {
    let mut story = Story::new(&[1, 2, 3]);
    story.facts.is_full = true;
    story.fetch(2, 10);
    assert_eq!(story.propose(10), None, "nothing is known of the other");
    story.fetch_with(DiskSpace::Scarce, 3, 10);
    assert_eq!(story.propose(10), None);
    story.fetch_with(DiskSpace::Enough, 3, 10);
    assert_eq!(story.propose(10), Some((ids(&[]), ids(&[1]))));
}

#[test]
fn a_full_follower_that_is_level_joins_an_isr_below_its_minimum() {
    let mut story = Story::new(&[1]);
    story.fetch_with(DiskSpace::Scarce, 2, 10);
    assert_eq!(story.propose(10), Some((ids(&[2]), ids(&[]))));
}
