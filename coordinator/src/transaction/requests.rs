//! What producers ask of their coordinator, and what leaders ask on their behalf.
//!
//! `COORDINATOR_LOAD_IN_PROGRESS` means that [`Context::next_producer_id`] had none to give.

use kafka_protocol::ResponseError;

use super::{Partitions, Producer, State, Transaction, Transactions};
use crate::{Context, codec::MAX_TEXT_BYTES};

/// Only markers have it. A producer gets a new id instead.
const LAST_EPOCH: i16 = i16::MAX;

impl Transactions {
    /// Fences all earlier users of `id`. A producer that has `claimed` an identity must be the
    /// present one (KIP-360).
    pub fn init_producer(
        &mut self,
        cx: &Context,
        id: &str,
        timeout_ms: i32,
        claimed: Option<Producer>,
    ) -> Result<Producer, ResponseError> {
        if !(1..=MAX_TEXT_BYTES).contains(&id.len()) {
            return Err(ResponseError::InvalidRequest);
        }
        if !(1..=self.settings.max_timeout_ms).contains(&timeout_ms) {
            return Err(ResponseError::InvalidTransactionTimeout);
        }
        let producer = match self.by_id.get(id) {
            None => new_producer(cx)?,
            Some(known) => {
                let is_retry = claimed.is_some() && claimed == known.previous;
                if !is_retry && claimed.is_some_and(|claimed| claimed != known.producer) {
                    return Err(ResponseError::ProducerFenced);
                }
                if known.state == State::Ongoing {
                    self.store(cx, id, known.prepared_with_new_epoch(false, claimed));
                    return Err(ResponseError::ConcurrentTransactions);
                }
                known.check_has_no_markers_due()?;
                match known.producer.epoch.saturating_add((!is_retry).into()) {
                    LAST_EPOCH => new_producer(cx)?,
                    epoch => Producer { epoch, ..known.producer },
                }
            }
        };
        let empty = Transaction {
            producer,
            previous: claimed,
            timeout_ms,
            state: State::Empty,
            has_bumped_epoch: false,
            partitions: Partitions::new(),
            started_ms: -1,
            updated_ms: -1,
        };
        self.store(cx, id, empty);
        Ok(producer)
    }

    /// Begins a transaction if none is open. A marker is sent only to a partition that the
    /// coordinator knows of, so before a first write `add` and `verify` demand that it does.
    pub fn add(
        &mut self,
        cx: &Context,
        (id, producer): (&str, Producer),
        partitions: &Partitions,
    ) -> Result<(), ResponseError> {
        check_known(cx, partitions)?;
        self.add_unchecked(cx, (id, producer), partitions)
    }

    /// For the partition of a group's offsets, whose topic may be yet to be created.
    pub fn add_unchecked(
        &mut self,
        cx: &Context,
        (id, producer): (&str, Producer),
        partitions: &Partitions,
    ) -> Result<(), ResponseError> {
        let known = self.current(id, producer)?;
        known.check_has_no_markers_due()?;
        if known.state == State::Ongoing && known.includes(partitions) {
            return Ok(());
        }
        let started_ms =
            if known.state == State::Ongoing { known.started_ms } else { cx.wall_clock_ms };
        let mut open = Transaction {
            state: State::Ongoing,
            previous: None,
            has_bumped_epoch: false,
            started_ms,
            ..known.clone()
        };
        for (topic, indexes) in partitions.iter().filter(|(_, indexes)| !indexes.is_empty()) {
            open.partitions.entry(topic.clone()).or_default().extend(indexes);
        }
        self.store(cx, id, open);
        Ok(())
    }

    /// Whether all of `partitions` are in the producer's open transaction.
    pub fn verify(
        &self,
        cx: &Context,
        (id, producer): (&str, Producer),
        partitions: &Partitions,
    ) -> Result<(), ResponseError> {
        check_known(cx, partitions)?;
        let known = self.current(id, producer)?;
        let has_them = known.state == State::Ongoing && known.includes(partitions);
        has_them.then_some(()).ok_or(ResponseError::TransactionAbortable)
    }

    /// EndTxn in the original protocol, where the epoch stays.
    pub fn end(
        &mut self,
        cx: &Context,
        (id, producer): (&str, Producer),
        commits: bool,
    ) -> Result<(), ResponseError> {
        let known = self.current(id, producer)?;
        if known.state != State::Ongoing {
            return known.check_was_prepared(commits);
        }
        self.store(cx, id, Transaction { state: State::Prepared { commits }, ..known.clone() });
        Ok(())
    }

    /// EndTxn under KIP-890. Gives the producer's identity for its next transaction.
    pub fn end_and_bump_epoch(
        &mut self,
        cx: &Context,
        (id, producer): (&str, Producer),
        commits: bool,
    ) -> Result<Producer, ResponseError> {
        let is_retry =
            |it: &&Transaction| it.previous == Some(producer) && it.state != State::Empty;
        if let Some(known) = self.by_id.get(id).filter(is_retry) {
            known.check_was_prepared(commits)?;
        } else {
            let known = self.current(id, producer)?;
            known.check_has_no_markers_due()?;
            // A producer that cannot tell whether its first write arrived aborts all the same.
            if commits && known.state != State::Ongoing {
                return Err(ResponseError::InvalidTxnState);
            }
            self.store(cx, id, known.prepared_with_new_epoch(commits, Some(producer)));
        }
        let decided = &self.by_id[id];
        if decided.producer.epoch == LAST_EPOCH {
            decided.check_has_no_markers_due()?;
            self.store(cx, id, Transaction { producer: new_producer(cx)?, ..decided.clone() });
        }
        Ok(self.by_id[id].producer)
    }

    fn current(&self, id: &str, producer: Producer) -> Result<&Transaction, ResponseError> {
        match self.by_id.get(id).filter(|known| known.producer.id == producer.id) {
            None if id.is_empty() => Err(ResponseError::InvalidRequest),
            None => Err(ResponseError::InvalidProducerIdMapping),
            Some(known) if known.producer == producer && producer.epoch < LAST_EPOCH => Ok(known),
            Some(_) => Err(ResponseError::ProducerFenced),
        }
    }
}

impl Transaction {
    fn includes(&self, partitions: &Partitions) -> bool {
        let has = |topic, index| self.partitions.get(topic).is_some_and(|own| own.contains(index));
        partitions.iter().all(|(topic, indexes)| indexes.iter().all(|index| has(topic, index)))
    }

    fn check_has_no_markers_due(&self) -> Result<(), ResponseError> {
        match self.state {
            State::Prepared { .. } => Err(ResponseError::ConcurrentTransactions),
            _ => Ok(()),
        }
    }

    fn check_was_prepared(&self, asked: bool) -> Result<(), ResponseError> {
        match self.state {
            State::Prepared { commits } | State::Complete { commits } if commits == asked => Ok(()),
            _ => Err(ResponseError::InvalidTxnState),
        }
    }
}

fn new_producer(cx: &Context) -> Result<Producer, ResponseError> {
    let id = (cx.next_producer_id)().ok_or(ResponseError::CoordinatorLoadInProgress)?;
    Ok(Producer { id, epoch: 0 })
}

fn check_known(cx: &Context, partitions: &Partitions) -> Result<(), ResponseError> {
    let are_known = partitions.iter().all(|(topic, indexes)| {
        let count = cx.topics.find(topic).map_or(0, |(_, count)| count);
        indexes.iter().all(|index| (0..count).contains(index))
    });
    are_known.then_some(()).ok_or(ResponseError::UnknownTopicOrPartition)
}
