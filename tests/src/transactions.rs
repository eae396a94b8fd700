//! A transactional producer's requests, and what a `read_committed` consumer makes of a partition.

use std::collections::BTreeSet;

use kafka_protocol::{
    ResponseError,
    messages::{
        AddOffsetsToTxnRequest, AddPartitionsToTxnRequest, EndTxnRequest, InitProducerIdRequest,
        ProduceRequest, TransactionalId, TxnOffsetCommitRequest,
        add_partitions_to_txn_request::AddPartitionsToTxnTopic,
        txn_offset_commit_request::{TxnOffsetCommitRequestPartition, TxnOffsetCommitRequestTopic},
    },
};
use ringmill_core::{
    ProducerId,
    batch::{Batch, Codec, ProducerStamp, set_transactional},
};

use super::{
    Client, Topic, batches, outcome,
    requests::{FETCH, LATEST, PRODUCE, appended},
    wait_for,
};

/// The last Produce that leaves it to the client to add its partitions.
pub const ORIGINAL_PRODUCE: i16 = 11;

#[derive(Clone, Debug, PartialEq)]
pub struct Transactor {
    pub id: TransactionalId,
    pub producer_id: i64,
    pub epoch: i16,
}

/// Repeats `ask` while it gets an error that a client would retry.
#[track_caller]
pub fn with_retries<T>(
    mut ask: impl FnMut() -> Result<T, ResponseError>,
) -> Result<T, ResponseError> {
    let is_retriable = |error: &ResponseError| {
        error.is_retriable() || *error == ResponseError::ConcurrentTransactions
    };
    wait_for("a final answer", || Some(ask()).filter(|it| !it.as_ref().is_err_and(is_retriable)))
}

impl Topic {
    /// Each topic of a test has a transactional id of its own name.
    pub fn init_transactor(&self, timeout_ms: i32) -> InitProducerIdRequest {
        InitProducerIdRequest::default()
            .with_transactional_id(Some(self.name.0.clone().into()))
            .with_transaction_timeout_ms(timeout_ms)
    }
}

impl Transactor {
    /// The same value to each of the partitions.
    pub fn produce(
        &self,
        topic: &Topic,
        partitions: &[i32],
        base_sequence: i32,
        value: &str,
    ) -> ProduceRequest {
        let stamp =
            ProducerStamp { id: ProducerId(self.producer_id), epoch: self.epoch, base_sequence };
        let mut batch = batches::building([value]).finish(Codec::None, Some(stamp));
        set_transactional(&mut batch);
        let request = topic.produce(partitions.iter().map(|&index| (index, batch.clone())));
        request.with_transactional_id(Some(self.id.clone()))
    }

    /// Up to version 3.
    pub fn add(&self, topic: &Topic, partitions: &[i32]) -> AddPartitionsToTxnRequest {
        let topic = AddPartitionsToTxnTopic::default().with_name(topic.name.clone());
        AddPartitionsToTxnRequest::default()
            .with_v3_and_below_transactional_id(self.id.clone())
            .with_v3_and_below_producer_id(self.producer_id.into())
            .with_v3_and_below_producer_epoch(self.epoch)
            .with_v3_and_below_topics(vec![topic.with_partitions(partitions.into())])
    }

    pub fn add_offsets(&self, topic: &Topic) -> AddOffsetsToTxnRequest {
        AddOffsetsToTxnRequest::default()
            .with_transactional_id(self.id.clone())
            .with_producer_id(self.producer_id.into())
            .with_producer_epoch(self.epoch)
            .with_group_id(topic.group())
    }

    /// For partition 0, in the topic's group.
    pub fn commit_offset(&self, topic: &Topic, offset: i64) -> TxnOffsetCommitRequest {
        let partition = TxnOffsetCommitRequestPartition::default().with_committed_offset(offset);
        let asked = TxnOffsetCommitRequestTopic::default()
            .with_name(topic.name.clone())
            .with_topic_id(topic.id);
        TxnOffsetCommitRequest::default()
            .with_transactional_id(self.id.clone())
            .with_producer_id(self.producer_id.into())
            .with_producer_epoch(self.epoch)
            .with_group_id(topic.group())
            .with_topics(vec![asked.with_partitions(vec![partition])])
    }

    pub fn end(&self, commits: bool) -> EndTxnRequest {
        EndTxnRequest::default()
            .with_transactional_id(self.id.clone())
            .with_producer_id(self.producer_id.into())
            .with_producer_epoch(self.epoch)
            .with_committed(commits)
    }
}

impl Client {
    pub fn init_transactor(
        &mut self,
        request: &InitProducerIdRequest,
    ) -> Result<Transactor, ResponseError> {
        let id = request.transactional_id.clone().unwrap();
        self.find_coordinator(1, &id)?;
        let reply = self.call(5, request);
        outcome(
            reply.error_code,
            Transactor { id, producer_id: reply.producer_id.0, epoch: reply.producer_epoch },
        )
    }

    /// Gives the first partition's outcome.
    pub fn write_in_transaction(
        &mut self,
        version: i16,
        request: &ProduceRequest,
    ) -> Result<i64, ResponseError> {
        with_retries(|| {
            Ok(appended(&self.call(version, request)).into_iter().collect::<Result<Vec<_>, _>>()?
                [0])
        })
    }

    /// Under KIP-890, as the transaction's first write to these partitions.
    #[track_caller]
    pub fn begin(
        &mut self,
        transactor: &Transactor,
        topic: &Topic,
        partitions: &[i32],
        value: &str,
    ) {
        self.write_in_transaction(PRODUCE, &transactor.produce(topic, partitions, 0, value))
            .unwrap();
    }

    /// Under KIP-890. Gives the identity for the next transaction.
    pub fn end(
        &mut self,
        transactor: &Transactor,
        commits: bool,
    ) -> Result<Transactor, ResponseError> {
        let reply = self.call(5, &transactor.end(commits));
        let (producer_id, epoch) = (reply.producer_id.0, reply.producer_epoch);
        outcome(reply.error_code, Transactor { producer_id, epoch, ..transactor.clone() })
    }

    pub fn commit_in_transaction(
        &mut self,
        version: i16,
        request: &TxnOffsetCommitRequest,
    ) -> Result<(), ResponseError> {
        outcome(self.call(version, request).topics[0].partitions[0].error_code, ())
    }

    pub fn last_stable(&mut self, topic: &Topic, partition: i32) -> Result<i64, ResponseError> {
        Ok(self
            .list_offset(10, &topic.list_offsets([(partition, LATEST)]).with_isolation_level(1))?
            .offset)
    }

    /// Waits until no transaction is open, and gives the values that count.
    #[track_caller]
    pub fn committed_values(&mut self, topic: &Topic, partition: i32) -> Vec<String> {
        let end = wait_for("all markers", || {
            self.last_stable(topic, partition)
                .ok()
                .filter(|&it| it == self.end_offset(topic, partition))
        });
        let (mut offset, mut values) = (0, Vec::new());
        while offset < end {
            let mut reply =
                self.call(FETCH, &topic.fetch([(partition, offset)]).with_isolation_level(1));
            let data = reply.responses.remove(0).partitions.remove(0);
            let (mut ahead, mut skipped) = (data.aborted_transactions.unwrap(), BTreeSet::new());
            for batch in Batch::all(&data.records.unwrap()) {
                offset = batch.end_offset().0;
                let begun = ahead.extract_if(.., |it| it.first_offset < offset);
                skipped.extend(begun.map(|it| ProducerId(it.producer_id.0)));
                if let Some(marker) = batch.marker() {
                    skipped.remove(&marker.producer);
                } else if batch.producer().is_none_or(|it| !skipped.contains(&it.id)) {
                    let records = batches::records(batch.bytes()).into_iter();
                    values.extend(records.map(|it| String::from_utf8(it.value.unwrap()).unwrap()));
                }
            }
        }
        values
    }
}
