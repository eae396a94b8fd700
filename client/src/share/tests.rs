//! Stories of share fetches and their answers, with the test in the broker's place.

use std::time::Duration;

use kafka_protocol::{
    ResponseError,
    messages::{
        ShareFetchResponse,
        share_fetch_response::{AcquiredRecords, PartitionData, ShareFetchableTopicResponse},
    },
};
use ringmill_core::{
    BrokerId, LeaderEpoch, Offset,
    batch::{self, BatchBuilder, Codec},
    runtime::Tick,
};
use uuid::Uuid;

use super::{
    Acknowledgement::{Accept, Release, Renew},
    ShareRecord,
    session::Request,
    settings::Settings,
    state::State,
};
use crate::{
    Config, Error,
    cluster::{Metadata, Topic},
};

const LEADER: BrokerId = BrokerId(1);
const TOPIC: Uuid = Uuid::from_u128(9);
const LOCK_TIMEOUT: Duration = Duration::from_secs(30);

/// A request's kind and epoch, and the first offset, last offset and type of its acknowledgements.
type Sent = (&'static str, i32, Vec<(i64, i64, i8)>);

/// Three records.
fn batch_at(offset: i64) -> Vec<u8> {
    let mut builder = BatchBuilder::default();
    (0..3).for_each(|_| builder.push(0, None, Some(b"value"), &[]));
    let mut bytes = builder.finish(Codec::None, None);
    batch::stamp(&mut bytes, Offset(offset), LeaderEpoch(0));
    bytes
}

/// A consumer of one partition, whose first fetch is under way.
struct Rig {
    state: State,
    settings: Settings,
    now: Tick,
}

impl Rig {
    fn new() -> Rig {
        let settings = Config::new().set("group.id", "g").read(Settings::read).unwrap();
        let mut rig = Rig { state: State::new(&settings, 0), settings, now: Tick::default() };
        rig.state.partitions.subscribe(["t".into()].into());
        rig.state.partitions.assign([(TOPIC, 0)].into());
        rig.learn(LEADER);
        assert_eq!(rig.poll(), Some(("fetch", 0, vec![])));
        rig
    }

    fn learn(&mut self, leader: BrokerId) {
        let topic =
            Topic { id: TOPIC.as_u128(), leaders: vec![Some(leader)], leader_epochs: vec![0] };
        let metadata =
            Metadata { controller: leader, topics: [("t".to_owned(), Ok(topic))].into() };
        self.state.partitions.take_metadata(&["t".into()].into(), &metadata);
    }

    fn poll(&mut self) -> Option<Sent> {
        self.state.held.flush();
        self.state.ask_for_records();
        self.request()
    }

    fn request(&mut self) -> Option<Sent> {
        macro_rules! sent {
            ($kind:literal, $request:ident) => {{
                let partitions = $request.topics.iter().flat_map(|it| &it.partitions);
                let batches = partitions.flat_map(|it| &it.acknowledgement_batches);
                let runs =
                    batches.map(|it| (it.first_offset, it.last_offset, it.acknowledge_types[0]));
                ($kind, $request.share_session_epoch, runs.collect())
            }};
        }
        Some(match self.state.next_request(&self.settings)?.1 {
            Request::Fetch(request) => sent!("fetch", request),
            Request::Acknowledge(request) => sent!("acknowledge", request),
        })
    }

    fn answer(&mut self, answer: PartitionData) {
        let topic = ShareFetchableTopicResponse::default().with_topic_id(TOPIC);
        let response = ShareFetchResponse::default()
            .with_acquisition_lock_timeout_ms(LOCK_TIMEOUT.as_millis() as i32)
            .with_responses(vec![topic.with_partitions(vec![answer])]);
        self.state.take_fetched(LEADER, response, self.now);
    }

    fn give(&mut self, batches: &[Vec<u8>], ranges: &[(i64, i64)]) {
        let range = |&(first, last): &(i64, i64)| {
            AcquiredRecords::default().with_first_offset(first).with_last_offset(last)
        };
        let answer = PartitionData::default().with_records(Some(batches.concat().into()));
        self.answer(answer.with_acquired_records(ranges.iter().map(range).collect()));
    }

    fn read(&mut self) -> Vec<ShareRecord> {
        self.state.take_records(self.now).unwrap_or_default()
    }

    fn has_failed_with(&self, code: ResponseError) -> bool {
        let mut outcomes = self.state.held.outcomes.values();
        outcomes.any(|outcome| outcome.as_ref().is_err_and(|error| error.is(code)))
    }
}

fn offsets(records: &[ShareRecord]) -> Vec<i64> {
    records.iter().map(|record| record.offset).collect()
}

#[test]
fn only_acquired_records_are_given_and_offsets_without_one_are_gaps() {
    let mut rig = Rig::new();
    rig.give(&[batch_at(0), batch_at(1000)], &[(0, 0), (2, 1001)]);
    assert_eq!(rig.poll(), None, "nothing is fetched ahead");
    assert_eq!(offsets(&rig.read()), [0, 2, 1000, 1001]);
    rig.state.held.accept_delivered();
    let runs = vec![(0, 0, 1), (2, 2, 1), (3, 999, 0), (1000, 1001, 1)];
    assert_eq!(rig.poll(), Some(("fetch", 1, runs)));
    assert!(!rig.state.is_settled());
    rig.give(&[], &[]);
    assert!(rig.state.is_settled());
    assert_eq!(rig.state.held.confirmed_records, 4);
}

#[test]
fn a_damaged_or_missing_batch_is_released_and_never_taken_for_a_gap() {
    let mut rig = Rig::new();
    let mut damaged = batch_at(0);
    *damaged.last_mut().unwrap() ^= 1;
    rig.give(&[damaged, batch_at(3), batch_at(6)[..20].to_vec()], &[(0, 8)]);
    assert!(matches!(rig.state.failure, Some(Error::Corrupt { offset: 0, .. })));
    assert_eq!(offsets(&rig.read()), [3, 4, 5]);
    rig.state.held.accept_delivered();
    assert_eq!(rig.poll(), Some(("fetch", 1, vec![(0, 2, 2), (3, 5, 1), (6, 8, 2)])));
}

#[test]
fn a_renewal_goes_alone_and_a_record_that_comes_again_has_lost_its_first_lock() {
    let mut rig = Rig::new();
    rig.give(&[batch_at(0)], &[(0, 0)]);
    let first = rig.read().remove(0);
    rig.state.held.acknowledge(&first, Renew);
    assert_eq!(rig.poll(), Some(("acknowledge", 1, vec![(0, 0, 4)])));
    rig.give(&[], &[]);
    assert_eq!(rig.poll(), Some(("fetch", 2, vec![])));
    rig.give(&[batch_at(0)], &[(0, 0)]);
    let second = rig.read().remove(0);
    rig.state.held.acknowledge(&second, Release);
    rig.state.held.acknowledge(&first, Accept);
    assert_eq!(rig.poll(), Some(("fetch", 3, vec![(0, 0, 2)])));
    assert!(rig.has_failed_with(ResponseError::InvalidRecordState));
}

#[test]
fn a_lost_session_fails_what_was_held_and_the_next_starts_without_it() {
    let mut rig = Rig::new();
    rig.give(&[batch_at(0)], &[(0, 2)]);
    let records = rig.read();
    rig.state.held.acknowledge(&records[0], Accept);
    rig.state.held.flush();
    assert_eq!(rig.request(), Some(("acknowledge", 1, vec![(0, 0, 1)])));
    rig.state.fail_request(LEADER, Error::broker(ResponseError::ShareSessionNotFound, ""));
    assert!(rig.has_failed_with(ResponseError::ShareSessionNotFound));
    assert!(rig.state.is_settled() && rig.state.failure.is_none());
    rig.state.held.acknowledge(&records[1], Accept);
    rig.learn(LEADER);
    assert_eq!(rig.poll(), Some(("fetch", 0, vec![])));
    assert_eq!(rig.state.held.confirmed_records, 0);
}

#[test]
fn a_former_leaders_session_is_closed_and_the_new_leader_gets_one() {
    let mut rig = Rig::new();
    rig.answer(PartitionData::default().with_error_code(ResponseError::NotLeaderOrFollower.code()));
    assert!(rig.state.partitions.needs_metadata() && rig.state.failure.is_none());
    rig.learn(BrokerId(2));
    assert_eq!(rig.poll(), Some(("acknowledge", -1, vec![])));
    assert_eq!(rig.request(), Some(("fetch", 0, vec![])));
}

#[test]
fn no_poll_gives_records_whose_locks_ran_out_or_whose_topic_was_dropped() {
    let mut rig = Rig::new();
    rig.give(&[batch_at(0)], &[(0, 2)]);
    rig.now = rig.now + LOCK_TIMEOUT;
    assert!(rig.read().is_empty());
    assert_eq!(rig.poll(), Some(("fetch", 1, vec![])));
    rig.give(&[batch_at(0)], &[(0, 2)]);
    rig.state.partitions.subscribe(["other".into()].into());
    assert!(rig.read().is_empty());
    assert_eq!(rig.poll(), Some(("acknowledge", 2, vec![(0, 2, 2)])));
}
