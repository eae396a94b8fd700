//! A transactional producer that speaks KIP-890's protocol, on a connection of its own.

use std::time::Duration;

use anyhow::{Context, bail, ensure};
use kafka_protocol::{
    ResponseError,
    messages::{
        EndTxnRequest, FindCoordinatorRequest, InitProducerIdRequest, ProducerId, TransactionalId,
        produce_request::PartitionProduceData,
    },
    records::{Compression, Record, RecordBatchEncoder, RecordEncodeOptions, TimestampType},
};
use ringmill_core::runtime::{Runtime, Tick};

use super::FIND_COORDINATOR_VERSION;
use crate::{
    compare::probe::Probe,
    load::wire::{PRODUCE_VERSION, check, produce_request, text},
};

/// A transaction writes one record to each.
pub const PARTITIONS: i32 = 2;
/// The defaults of Java's producer: `retry.backoff.ms` and `transaction.timeout.ms`.
const RETRY_BACKOFF: Duration = Duration::from_millis(100);
const TRANSACTION_TIMEOUT: Duration = Duration::from_secs(60);
const TRANSACTION_KEY_TYPE: i8 = 1;
const INIT_VERSION: i16 = 5;
const END_VERSION: i16 = 5;

pub struct Transactor<'a> {
    runtime: &'a Runtime,
    probe: Probe<'a>,
    topic: String,
    id: TransactionalId,
    producer_id: ProducerId,
    epoch: i16,
}

impl<'a> Transactor<'a> {
    pub fn new(runtime: &'a Runtime, probe: Probe<'a>, topic: &str, id: &str) -> Transactor<'a> {
        let (topic, id) = (topic.to_owned(), TransactionalId(text(id)));
        Transactor { runtime, probe, topic, id, producer_id: ProducerId(-1), epoch: -1 }
    }

    /// It can be tried again after an error. The first try has the broker create its state topic.
    pub async fn init(&mut self) -> anyhow::Result<()> {
        let request = FindCoordinatorRequest::default()
            .with_key_type(TRANSACTION_KEY_TYPE)
            .with_key(self.id.0.clone());
        let response = self.probe.call(&request, FIND_COORDINATOR_VERSION).await?;
        check(response.error_code).context("FindCoordinator")?;
        let request = InitProducerIdRequest::default()
            .with_transactional_id(Some(self.id.clone()))
            .with_transaction_timeout_ms(TRANSACTION_TIMEOUT.as_millis() as i32);
        let response = self.probe.call(&request, INIT_VERSION).await?;
        check(response.error_code).context("InitProducerId")?;
        (self.producer_id, self.epoch) = (response.producer_id, response.producer_epoch);
        Ok(())
    }

    /// Writes `value` to every partition in one request, and then commits or aborts.
    pub async fn transact(&mut self, value: &[u8], commits: bool) -> anyhow::Result<()> {
        let deadline = self.runtime.now() + TRANSACTION_TIMEOUT;
        self.produce(value, deadline).await?;
        let request = EndTxnRequest::default()
            .with_transactional_id(self.id.clone())
            .with_producer_id(self.producer_id)
            .with_producer_epoch(self.epoch)
            .with_committed(commits);
        loop {
            let response = self.probe.call(&request, END_VERSION).await?;
            if self.is_done("EndTxn", response.error_code)? {
                let next = (response.producer_id, response.producer_epoch);
                let is_new = next.0.0 >= 0 && next != (self.producer_id, self.epoch);
                ensure!(is_new, "EndTxn gives no new epoch, as KIP-890 requires");
                (self.producer_id, self.epoch) = next;
                return Ok(());
            }
            self.back_off(deadline).await?;
        }
    }

    async fn produce(&mut self, value: &[u8], deadline: Tick) -> anyhow::Result<()> {
        let batch = PartitionProduceData::default().with_records(Some(self.batch(value)?.into()));
        let batches = (0..PARTITIONS).map(|index| batch.clone().with_index(index)).collect();
        let mut request =
            produce_request(&self.topic, batches).with_transactional_id(Some(self.id.clone()));
        loop {
            let response = self.probe.call(&request, PRODUCE_VERSION).await?;
            let unwritten = &mut request.topic_data[0].partition_data;
            for answer in response.responses.iter().flat_map(|topic| &topic.partition_responses) {
                if self.is_done("Produce", answer.error_code)? {
                    unwritten.retain(|batch| batch.index != answer.index);
                }
            }
            if unwritten.is_empty() {
                return Ok(());
            }
            self.back_off(deadline).await?;
        }
    }

    /// Every transaction has a new epoch, so its sequence numbers start at zero.
    fn batch(&self, value: &[u8]) -> anyhow::Result<Vec<u8>> {
        let record = Record {
            transactional: true,
            control: false,
            delete_horizon: false,
            partition_leader_epoch: -1,
            producer_id: self.producer_id.0,
            producer_epoch: self.epoch,
            timestamp_type: TimestampType::Creation,
            offset: 0,
            sequence: 0,
            timestamp: self.runtime.wall_clock_ms(),
            key: None,
            value: Some(value.to_vec().into()),
            headers: Default::default(),
        };
        let options = RecordEncodeOptions { version: 2, compression: Compression::None };
        let mut bytes = Vec::new();
        RecordBatchEncoder::encode(&mut bytes, [&record], &options)?;
        Ok(bytes)
    }

    /// False while the coordinator is still finishing the transaction before.
    fn is_done(&self, api: &str, code: i16) -> anyhow::Result<bool> {
        match check(code) {
            Ok(()) => Ok(true),
            Err(ResponseError::ConcurrentTransactions) => Ok(false),
            Err(error) => bail!("{api} of {}: {error}", self.id.as_str()),
        }
    }

    async fn back_off(&self, deadline: Tick) -> anyhow::Result<()> {
        ensure!(self.runtime.now() < deadline, "a transaction of {} is stuck", self.id.as_str());
        self.runtime.sleep(RETRY_BACKOFF).await;
        Ok(())
    }
}
