//! Stories of fetches and their answers, with the test in the broker's place.

use kafka_protocol::{
    ResponseError,
    messages::{
        FetchResponse,
        fetch_response::{FetchableTopicResponse, PartitionData},
    },
};
use ringmill_core::{
    BrokerId, LeaderEpoch, Offset,
    batch::{self, BatchBuilder, Codec, Inflater},
};

use super::{Position, Records, assignment::Assignment, settings::Settings};
use crate::{
    Config, Error,
    cluster::{Metadata, Topic, topic_name},
};

const LEADER: BrokerId = BrokerId(1);

/// Three records.
fn batch_at(offset: i64) -> Vec<u8> {
    let mut builder = BatchBuilder::default();
    (0..3).for_each(|_| builder.push(0, None, Some(b"value"), &[]));
    let mut bytes = builder.finish(Codec::None, None);
    batch::stamp(&mut bytes, Offset(offset), LeaderEpoch(0));
    bytes
}

/// A consumer of partitions 0 and 1 of one topic.
struct Rig {
    assignment: Assignment,
    settings: Settings,
}

impl Rig {
    fn new(offset: i64, reset: &str) -> Rig {
        let settings = Config::new().set("auto.offset.reset", reset).read(Settings::read).unwrap();
        let mut assignment = Assignment::default();
        (0..2).for_each(|index| assignment.assign(("t".into(), index), Position::Offset(offset)));
        let mut rig = Rig { assignment, settings };
        rig.learn(LEADER, 0, 1);
        rig
    }

    fn learn(&mut self, leader: BrokerId, epoch: i32, id: u128) {
        let topic = Topic { id, leaders: vec![Some(leader); 2], leader_epochs: vec![epoch; 2] };
        let topics = [("t".to_owned(), Ok(topic))].into();
        self.assignment
            .take_metadata(Ok(Metadata { controller: leader, topics }), &self.settings)
            .unwrap();
    }

    /// The partitions and offsets of the next fetch.
    fn fetch(&mut self) -> Vec<(i32, i64)> {
        let request = self.assignment.fetch_request(LEADER, &self.settings).unwrap();
        request.topics[0]
            .partitions
            .iter()
            .map(|asked| (asked.partition, asked.fetch_offset))
            .collect()
    }

    /// Answers for partition 0.
    fn answer(&mut self, answer: Result<&[u8], ResponseError>) -> Result<(), Error> {
        let data = match answer {
            Ok(records) => PartitionData::default().with_records(Some(records.to_vec().into())),
            Err(error) => PartitionData::default().with_error_code(error.code()),
        };
        let topic = FetchableTopicResponse::default().with_topic(topic_name("t"));
        let response =
            FetchResponse::default().with_responses(vec![topic.with_partitions(vec![data])]);
        self.assignment.take_records(LEADER, response, &self.settings)
    }

    fn read(&mut self) -> Result<Vec<i64>, Error> {
        let (mut offsets, mut inflater) = (Vec::new(), Inflater::new(1 << 20));
        while let Some(fetched) = self.assignment.buffer.next_batch() {
            let (records, rest) = Records::open(&fetched, &self.settings, &mut inflater)?;
            rest.into_iter().for_each(|rest| self.assignment.buffer.put_back(rest));
            for record in records {
                offsets.push(record?.offset);
            }
        }
        Ok(offsets)
    }
}

#[test]
fn reading_starts_inside_a_batch_and_a_cut_batch_is_fetched_again_after_the_other_partition() {
    let mut rig = Rig::new(2, "none");
    assert_eq!(rig.fetch(), [(0, 2), (1, 2)]);
    let batches = [0, 3, 6].map(batch_at).concat();
    rig.answer(Ok(&batches[..batches.len() - 1])).unwrap();
    assert_eq!(rig.assignment.next_offset(&("t".into(), 0)).unwrap(), Some(2));
    assert_eq!(rig.read().unwrap(), [2, 3, 4, 5]);
    assert_eq!(rig.fetch(), [(1, 2), (0, 6)]);
}

#[test]
fn an_answer_from_before_a_seek_is_dropped() {
    let mut rig = Rig::new(0, "none");
    rig.fetch();
    rig.assignment.assign(("t".into(), 0), Position::Offset(50));
    rig.answer(Ok(&batch_at(0))).unwrap();
    assert!(rig.read().unwrap().is_empty());
    assert_eq!(rig.fetch(), [(0, 50), (1, 0)]);
}

#[test]
fn an_offset_out_of_range_is_reset_or_reported() {
    let mut rig = Rig::new(9, "earliest");
    rig.fetch();
    rig.answer(Err(ResponseError::OffsetOutOfRange)).unwrap();
    let request = rig.assignment.offsets_request(LEADER, &rig.settings).unwrap();
    assert!(request.topics[0].partitions.iter().map(|asked| asked.timestamp).eq([-2]));

    let mut rig = Rig::new(9, "none");
    rig.fetch();
    let error = rig.answer(Err(ResponseError::OffsetOutOfRange)).unwrap_err();
    assert!(error.is(ResponseError::OffsetOutOfRange));
}

#[test]
fn a_change_of_leader_is_no_error_and_holds_up_only_its_partition() {
    let mut rig = Rig::new(0, "none");
    rig.fetch();
    rig.answer(Err(ResponseError::NotLeaderOrFollower)).unwrap();
    assert_eq!(rig.assignment.leaderless_topics(), ["t".into()]);
    assert_eq!(rig.fetch(), [(1, 0)]);
}

#[test]
fn a_damaged_batch_is_reported_once_and_reading_goes_on_behind_it() {
    let mut rig = Rig::new(0, "none");
    rig.fetch();
    let mut damaged = batch_at(0);
    *damaged.last_mut().unwrap() ^= 1;
    rig.answer(Ok(&[damaged, batch_at(3)].concat())).unwrap();
    assert!(matches!(rig.read(), Err(Error::Corrupt { offset: 0, .. })));
    assert_eq!(rig.read().unwrap(), [3, 4, 5]);
}

#[test]
fn a_compressed_batch_is_given_in_parts_and_the_position_follows() {
    let mut rig = Rig::new(1, "none");
    rig.settings.max_poll_records = 1;
    rig.fetch();
    let mut builder = BatchBuilder::default();
    (0..4).for_each(|_| builder.push(0, None, Some(b"value"), &[]));
    rig.answer(Ok(&[builder.finish(Codec::Lz4, None), batch_at(4)].concat())).unwrap();
    assert_eq!(rig.assignment.positions()[0].offset, 1);
    assert_eq!(rig.read().unwrap(), [1, 2, 3, 4, 5, 6]);
    assert_eq!(rig.assignment.positions()[0].offset, 7);
}

#[test]
fn a_former_leaders_answer_does_not_count_for_a_partition_that_was_assigned_anew() {
    let mut rig = Rig::new(0, "none");
    rig.fetch();
    rig.assignment.remove(&[("t".into(), 0)].into());
    rig.assignment.assign(("t".into(), 0), Position::Offset(1));
    rig.learn(BrokerId(2), 1, 1);
    rig.assignment.fetch_request(BrokerId(2), &rig.settings).unwrap();
    rig.answer(Ok(&batch_at(6))).unwrap();
    assert!(rig.read().unwrap().is_empty());
}

#[test]
fn the_epoch_and_the_position_are_forgotten_with_their_topic() {
    let mut rig = Rig::new(0, "latest");
    rig.fetch();
    let mut batch = batch_at(0);
    batch::stamp(&mut batch, Offset(0), LeaderEpoch(5));
    rig.answer(Ok(&batch)).unwrap();
    rig.assignment
        .fail_request(LEADER, Error::broker(ResponseError::NetworkException, ""))
        .unwrap();
    rig.learn(LEADER, 0, 1);
    let request = rig.assignment.fetch_request(LEADER, &rig.settings).unwrap();
    let asked = request.topics[0].partitions.iter().find(|it| it.partition == 0).unwrap();
    let epochs = (asked.current_leader_epoch, asked.last_fetched_epoch);
    assert_eq!(epochs, (5, 5), "a replaced leader must refuse this fetch");

    rig.answer(Err(ResponseError::UnknownTopicId)).unwrap();
    rig.learn(LEADER, 0, 2);
    assert!(rig.assignment.positions().is_empty(), "nothing of the old topic may be committed");
    let request = rig.assignment.offsets_request(LEADER, &rig.settings).unwrap();
    assert!(request.topics[0].partitions.iter().map(|asked| asked.timestamp).eq([-2, -2]));
}
