//! librdkafka's consumers: members of groups, and one that is assigned its partitions.

use std::{
    collections::BTreeMap,
    sync::Arc,
    time::{Duration, Instant},
};

use rdkafka::{
    ClientConfig, ClientContext, Offset, TopicPartitionList,
    config::RDKafkaLogLevel,
    consumer::{BaseConsumer, CommitMode, Consumer, ConsumerContext, Rebalance},
    error::{KafkaError, RDKafkaErrorCode},
};
use ringmill_sim::history::{Call, Event, Isolation, Partition, Transaction, Value};

use crate::{
    hangs::{Disposable, unless_hung},
    recorder::Recorder,
    topics::{COMPACTED, KEPT, TOPICS, Topic, identify, partitions_of},
    workload::{CALL_TIMEOUT, MAY_HAVE_RETRIED, Worker, client_config},
};

const POLL_TIMEOUT: Duration = Duration::from_millis(100);
const COMMIT_INTERVAL: Duration = Duration::from_millis(500);
/// librdkafka assigns partitions only under a group id, though it never joins the group.
pub const NO_GROUP: u32 = u32::MAX;

/// One instance of a consumer.
pub struct Reader {
    pub consumer: Disposable<Arc<BaseConsumer<Listener>>>,
    recorder: Arc<Recorder>,
    group: u32,
}

pub struct Listener {
    recorder: Arc<Recorder>,
    number: u32,
}

impl ClientContext for Listener {
    fn log(&self, _: RDKafkaLogLevel, _: &str, message: &str) {
        self.recorder.log(message);
    }
}

impl ConsumerContext for Listener {
    fn post_rebalance(&self, _: &BaseConsumer<Listener>, rebalance: &Rebalance<'_>) {
        if let Rebalance::Assign(added) = rebalance {
            self.note_repositioned(added);
        }
    }
}

impl Listener {
    fn note_repositioned(&self, partitions: &TopicPartitionList) {
        for it in partitions.elements() {
            let partition = Topic::named(it.topic()).partition(it.partition());
            self.recorder.note(Event::Repositioned { consumer: self.number, partition });
        }
    }
}

pub fn position(topic: Topic, index: i32, offset: i64) -> TopicPartitionList {
    let mut list = TopicPartitionList::new();
    list.add_partition_offset(topic.name, index, Offset::Offset(offset)).unwrap();
    list
}

impl Reader {
    /// It is `read_committed` unless `config` says otherwise, and so fetches stable offsets.
    pub fn new(recorder: &Arc<Recorder>, group: u32, config: &mut ClientConfig) -> Reader {
        config
            .set("group.id", format!("group-{group}"))
            .set("enable.auto.commit", "false")
            .set("auto.offset.reset", "earliest")
            .set("check.crcs", "true")
            .set("fetch.wait.max.ms", "400")
            .set("fetch.error.backoff.ms", "100")
            .set("fetch.queue.backoff.ms", "10");
        let listener = Listener { recorder: recorder.clone(), number: recorder.new_number() };
        let consumer = Disposable::new(Arc::new(config.create_with_context(listener).unwrap()));
        Reader { consumer, recorder: recorder.clone(), group }
    }

    /// All partitions of all topics.
    pub fn assign(&self, start: impl Fn(Partition) -> Offset) {
        let mut all = TopicPartitionList::new();
        for (topic, index) in partitions_of(&TOPICS) {
            all.add_partition_offset(topic.name, index, start(topic.partition(index))).unwrap();
        }
        self.consumer.assign(&all).unwrap();
        self.consumer.context().note_repositioned(&all);
    }

    pub fn poll(&self) -> Option<(Partition, i64, Value)> {
        use RDKafkaErrorCode::{BadMessage, InvalidMessage};
        match self.consumer.poll(POLL_TIMEOUT)? {
            Ok(message) => return Some(identify(&message)),
            Err(
                error @ (KafkaError::MessageConsumptionFatal(_)
                | KafkaError::MessageConsumption(BadMessage | InvalidMessage)),
            ) => panic!("{error}: {:?}", self.consumer.client().fatal_error()),
            Err(error) => self.recorder.log(error),
        }
        None
    }

    fn read(&self, isolation: Isolation) -> Option<(Partition, i64)> {
        let ((partition, offset, value), consumer) = (self.poll()?, self.consumer.context().number);
        self.recorder.note(Event::Read { consumer, isolation, partition, offset, value });
        Some((partition, offset))
    }

    /// Says whether it was answered.
    pub fn fetch_offset(&self, topic: Topic, index: i32) -> bool {
        let (call, partition) = (Call(self.recorder.new_number().into()), topic.partition(index));
        self.recorder.note(Event::FetchingOffset { call, group: self.group, partition });
        let mut asked = TopicPartitionList::new();
        asked.add_partition(topic.name, index);
        let fetched = self.consumer.committed_offsets(asked, CALL_TIMEOUT).and_then(|list| {
            let answer = list.elements().remove(0);
            answer.error().map(|()| answer.offset().to_raw().filter(|&offset| offset >= 0))
        });
        fetched.map(|offset| self.recorder.note(Event::OffsetFetched { call, offset })).is_ok()
    }

    /// Says whether it was acknowledged. `None` if librdkafka hangs, as it can when the member's
    /// session ends meanwhile.
    fn commit_offset(&self, topic: Topic, index: i32, offset: i64) -> Option<bool> {
        let (call, began) = (self.note_commit(topic, index, offset, None), Instant::now());
        let consumer = self.consumer.clone();
        let outcome =
            unless_hung(move || consumer.commit(&position(topic, index, offset), CommitMode::Sync));
        if began.elapsed() > MAY_HAVE_RETRIED {
            self.note_commit(topic, index, offset, None);
        }
        Some(outcome?.map(|()| self.recorder.note(Event::OffsetCommitted(call))).is_ok())
    }

    pub fn note_commit(
        &self,
        topic: Topic,
        index: i32,
        offset: i64,
        within: Option<Transaction>,
    ) -> Call {
        let (call, partition) = (Call(self.recorder.new_number().into()), topic.partition(index));
        self.recorder.note(Event::CommittingOffset {
            call,
            group: self.group,
            partition,
            offset,
            within,
        });
        call
    }
}

impl Worker {
    /// The life of one member. It is served when it has read a record and committed its offset.
    pub fn consume_in_group(&mut self, group: u32, protocol: &str) {
        let mut config = client_config();
        config.set("group.protocol", protocol).set("max.poll.interval.ms", "10000");
        if protocol == "classic" {
            config.set("session.timeout.ms", "3000").set("heartbeat.interval.ms", "500");
        }
        let reader = Reader::new(&self.recorder, group, &mut config);
        reader.consumer.subscribe(&[KEPT.name, COMPACTED.name]).unwrap();
        let end_of_life = self.end_of_life();
        while !self.is_ending() && Instant::now() < end_of_life {
            let (began, mut last_read) = (Instant::now(), BTreeMap::new());
            while began.elapsed() < COMMIT_INTERVAL {
                last_read.extend(reader.read(Isolation::Committed));
            }
            let Some((partition, offset)) = self.rng.choice(last_read) else { continue };
            let (topic, index) = (TOPICS[partition.topic as usize], partition.index);
            if reader.fetch_offset(topic, index) {
                match reader.commit_offset(topic, index, offset + 1) {
                    Some(true) => self.was_served(),
                    Some(false) => {}
                    None => return self.recorder.log("a member gives up on its commit"),
                }
            }
        }
    }

    /// The life of one consumer, which starts so far back that the brokers read their disks.
    pub fn follow(&mut self) {
        let mut config = client_config();
        config.set("isolation.level", "read_uncommitted");
        let reader = Reader::new(&self.recorder, NO_GROUP, &mut config);
        // Not `OffsetTail`: librdkafka asks again when a leader moves, and seeks at each answer.
        let start = |partition| self.last_read.get(&partition).map_or(0, |it| (it - 150).max(0));
        reader.assign(|partition| Offset::Offset(start(partition)));
        let end_of_life = self.end_of_life();
        while !self.is_ending() && Instant::now() < end_of_life {
            if let Some((partition, offset)) = reader.read(Isolation::Uncommitted) {
                self.last_read.insert(partition, offset);
                self.was_served();
            }
        }
    }
}
