//! What administrators ask of transactions.

use std::collections::BTreeSet;

use kafka_protocol::{
    ResponseError,
    messages::{
        ListTransactionsRequest, describe_transactions_response as described,
        list_transactions_response as listed,
    },
};

use super::{State, Transactions};
use crate::{Context, codec::text, pattern::NamePattern};

/// Kafka has these too. No id is ever found in one of them here.
const TRANSIENT_STATES: [&str; 2] = ["Dead", "PrepareEpochFence"];

/// An empty set lets all pass.
pub struct TransactionFilter {
    states: BTreeSet<String>,
    producers: BTreeSet<i64>,
    longer_than_ms: Option<i64>,
    pattern: Option<NamePattern>,
}

impl TransactionFilter {
    pub fn new(request: &ListTransactionsRequest) -> Result<TransactionFilter, ResponseError> {
        let pattern = request.transactional_id_pattern.as_deref().filter(|it| !it.is_empty());
        Ok(TransactionFilter {
            states: request.state_filters.iter().map(|it| it.to_string()).collect(),
            producers: request.producer_id_filters.iter().map(|id| id.0).collect(),
            longer_than_ms: Some(request.duration_filter).filter(|&ms| ms >= 0),
            pattern: pattern
                .map(NamePattern::new)
                .transpose()
                .map_err(|_| ResponseError::InvalidRegularExpression)?,
        })
    }

    pub fn unknown_states(&self) -> impl Iterator<Item = &String> {
        let known = || State::ALL.map(State::name).into_iter().chain(TRANSIENT_STATES);
        self.states.iter().filter(move |asked| !known().any(|name| name == *asked))
    }
}

impl State {
    fn name(self) -> &'static str {
        match self {
            State::Empty => "Empty",
            State::Ongoing => "Ongoing",
            State::Prepared { commits: true } => "PrepareCommit",
            State::Prepared { commits: false } => "PrepareAbort",
            State::Complete { commits: true } => "CompleteCommit",
            State::Complete { commits: false } => "CompleteAbort",
        }
    }
}

impl Transactions {
    pub fn list(&self, cx: &Context, filter: &TransactionFilter) -> Vec<listed::TransactionState> {
        let passing = self.by_id.iter().filter(|(id, it)| {
            (filter.states.is_empty() || filter.states.contains(it.state.name()))
                && (filter.producers.is_empty() || filter.producers.contains(&it.producer.id.0))
                && filter.longer_than_ms.is_none_or(|ms| cx.wall_clock_ms - it.started_ms > ms)
                && filter.pattern.as_ref().is_none_or(|pattern| pattern.matches(id))
        });
        let listed = passing.map(|(id, it)| {
            listed::TransactionState::default()
                .with_transactional_id(text(id).into())
                .with_producer_id(it.producer.id.0.into())
                .with_transaction_state(it.state.name().into())
        });
        listed.collect()
    }

    /// The age of each transaction that has begun and whose markers are not all written.
    pub fn open_ages_ms(&self, cx: &Context) -> Vec<i64> {
        let all = self.by_id.values();
        let open = all.filter(|it| matches!(it.state, State::Ongoing | State::Prepared { .. }));
        open.map(|it| (cx.wall_clock_ms - it.started_ms).max(0)).collect()
    }

    pub fn describe(&self, id: &str) -> Result<described::TransactionState, ResponseError> {
        let missing = if id.is_empty() {
            ResponseError::InvalidRequest
        } else {
            ResponseError::TransactionalIdNotFound
        };
        let known = self.by_id.get(id).ok_or(missing)?;
        let topics = known.partitions.iter().map(|(topic, indexes)| {
            described::TopicData::default()
                .with_topic(text(topic).into())
                .with_partitions(indexes.iter().copied().collect())
        });
        Ok(described::TransactionState::default()
            .with_transaction_state(known.state.name().into())
            .with_transaction_timeout_ms(known.timeout_ms)
            .with_transaction_start_time_ms(known.started_ms)
            .with_producer_id(known.producer.id.0.into())
            .with_producer_epoch(known.producer.epoch)
            .with_topics(topics.collect()))
    }
}
