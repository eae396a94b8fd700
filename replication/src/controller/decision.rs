//! The shape of a decision, and the decisions that are not about topics.

use std::ops::Range;

use kafka_protocol::ResponseError;
use ringmill_core::UniqueId;

use super::Refusal;
use crate::metadata::{Broker, Image, records::Record};

const PRODUCER_ID_BLOCK: i64 = 1000;

/// What to write, and what to answer once that has committed.
pub struct Decision<Reply> {
    pub records: Vec<Record>,
    pub reply: Reply,
}

/// All that a decision may consult besides its request and the image.
pub struct Context {
    pub max_partitions: usize,
    pub draw_id: Box<dyn Fn() -> UniqueId>,
}

impl<Reply> Decision<Reply> {
    pub fn unless(mut self, validate_only: bool) -> Decision<Reply> {
        if validate_only {
            self.records.clear();
        }
        self
    }
}

/// Moves a private copy of the image past a record that has not committed, for the next decision.
pub fn assume(draft: &mut Image, record: &Record) {
    draft.replay(record).expect("a decision fits the image that it was made for");
}

/// What a new leader writes first.
pub fn take_office(image: &Image, context: &Context, own_broker: &Broker) -> Vec<Record> {
    let mut records = Vec::new();
    if image.cluster_id() == UniqueId::NONE {
        records.push(Record::ClusterId((context.draw_id)()));
    }
    if image.broker(own_broker.id) != Some(own_broker) {
        records.push(Record::register_broker(own_broker));
    }
    records
}

pub fn allocate_producer_ids(image: &Image) -> Decision<Result<Range<i64>, Refusal>> {
    let first = image.next_producer_id();
    match first.checked_add(PRODUCER_ID_BLOCK) {
        Some(end) => Decision { records: vec![Record::NextProducerId(end)], reply: Ok(first..end) },
        None => Decision {
            records: Vec::new(),
            reply: Err(Refusal::new(
                ResponseError::UnknownServerError,
                "No producer ids are left.",
            )),
        },
    }
}
