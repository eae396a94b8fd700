//! Before a transaction's first write to a partition, its coordinator must verify it (KIP-890).
//! A write that no marker will ever follow would hold `read_committed` consumers back for good.

use std::{collections::BTreeMap, future::ready, rc::Rc};

use futures_util::future::join_all;
use kafka_protocol::{
    ResponseError,
    messages::{
        AddPartitionsToTxnRequest, AddPartitionsToTxnResponse, TransactionalId,
        add_partitions_to_txn_request::{AddPartitionsToTxnTopic, AddPartitionsToTxnTransaction},
        add_partitions_to_txn_response::AddPartitionsToTxnResult,
    },
};
use ringmill_coordinator::transaction::Transactions;
use ringmill_core::{Offset, PartitionId, batch::ProducerStamp};
use ringmill_replication::{LeaderTenure, Replica};
use ringmill_storage::AppendError;

use super::add_or_verify;
use crate::{
    services::{
        coordinator_host::coordinator_of,
        inter_broker::{BatchItem, InterBrokerSender},
    },
    shard::{ByShard, Shard},
    wire,
};

/// A producer that writes inside a transaction.
pub struct TransactionalProducer {
    pub id: TransactionalId,
    pub stamp: ProducerStamp,
    /// It leaves it to the leader to add a partition to the transaction.
    pub expects_adding: bool,
    pub knows_abortable: bool,
}

#[derive(Clone, Copy)]
pub enum VerificationGuard {
    /// The transaction is open in this partition, or the write will fail anyway.
    NotNeeded,
    Verified {
        tenure: LeaderTenure,
        asked_at: Offset,
    },
    Refused(ResponseError),
}

impl VerificationGuard {
    /// To be called just before the append. `COORDINATOR_NOT_AVAILABLE` stands for all that a retry
    /// may mend.
    pub fn check(self, replica: &Replica, stamp: ProducerStamp) -> Result<(), ResponseError> {
        let asked_at = match self {
            VerificationGuard::Refused(error) => return Err(error),
            VerificationGuard::Verified { tenure, asked_at }
                if replica.check_leader(None).ok() == Some(tenure) =>
            {
                Some(asked_at)
            }
            _ => None,
        };
        replica.log().check_transactional(stamp, asked_at).map_err(|cause| match cause {
            AppendError::StaleProducerEpoch { .. } => ResponseError::InvalidProducerEpoch,
            _ => ResponseError::CoordinatorNotAvailable,
        })
    }
}

impl TransactionalProducer {
    /// One for each of the partitions, in order.
    pub async fn verify_partitions(
        &self,
        shard: &Rc<Shard>,
        partitions: &[PartitionId],
    ) -> Vec<VerificationGuard> {
        let (stamp, mut by_shard) = (self.stamp, ByShard::default());
        let pin = shard.move_gate.pin().await;
        for (position, &id) in partitions.iter().enumerate() {
            by_shard.push(shard.routes.borrow().owner(id).unwrap_or(shard.id), (position, id));
        }
        let find_needs = |(owner, partitions): (_, Vec<(usize, PartitionId)>)| {
            shard.ask(owner, move |owner| {
                let need = |(position, id)| Some((position, prepare(&owner, id, stamp)?));
                ready(Vec::from_iter(partitions.into_iter().filter_map(need)))
            })
        };
        let needs = join_all(by_shard.0.into_iter().map(find_needs)).await.concat();
        // The coordinator may be waiting for markers, and a guard outlasts a move.
        drop(pin);
        let mut guards = vec![VerificationGuard::NotNeeded; partitions.len()];
        if !needs.is_empty() {
            let outcome =
                self.ask(shard, needs.iter().map(|&(position, _)| partitions[position])).await;
            for (position, verified) in needs {
                guards[position] = outcome.map_or_else(
                    |error| VerificationGuard::Refused(self.error_for_client(error)),
                    |()| verified,
                );
            }
        }
        guards
    }

    async fn ask(
        &self,
        shard: &Rc<Shard>,
        partitions: impl Iterator<Item = PartitionId>,
    ) -> Result<(), ResponseError> {
        let mut by_topic = BTreeMap::<_, Vec<_>>::new();
        partitions.for_each(|id| by_topic.entry(id.topic).or_default().push(id.index));
        let topics = by_topic.into_iter().map(|(id, indexes)| {
            let name = wire::text(&shard.image_ref().topic_by_id(id)?.name);
            Some(AddPartitionsToTxnTopic::default().with_name(name.into()).with_partitions(indexes))
        });
        let asked = AddPartitionsToTxnTransaction::default()
            .with_transactional_id(self.id.clone())
            .with_producer_id(self.stamp.id.0.into())
            .with_producer_epoch(self.stamp.epoch)
            .with_verify_only(!self.expects_adding)
            .with_topics(
                topics.collect::<Option<_>>().ok_or(ResponseError::UnknownTopicOrPartition)?,
            );
        let coordinator = coordinator_of::<Transactions>(shard, &self.id)?;
        if coordinator == shard.node.settings.node_id {
            return add_or_verify(shard, &asked).await;
        }
        let answer = shard
            .local::<InterBrokerSender<AddPartitionsToTxnTransaction>>()
            .send(shard, coordinator, asked)
            .await;
        let topics = answer.ok_or(ResponseError::NetworkException)?.topic_results;
        let mut results = topics.iter().flat_map(|topic| &topic.results_by_partition);
        results
            .find_map(|it| ResponseError::try_from_code(it.partition_error_code))
            .map_or(Ok(()), Err)
    }

    fn error_for_client(&self, error: ResponseError) -> ResponseError {
        match error {
            ResponseError::ProducerFenced => ResponseError::InvalidProducerEpoch,
            ResponseError::TransactionAbortable if !self.knows_abortable => {
                ResponseError::InvalidTxnState
            }
            ResponseError::TransactionAbortable
            | ResponseError::InvalidProducerIdMapping
            | ResponseError::InvalidRequest => error,
            _ => ResponseError::CoordinatorNotAvailable,
        }
    }
}

/// The guard that a yes from the coordinator will give, if one is needed.
fn prepare(owner: &Shard, id: PartitionId, stamp: ProducerStamp) -> Option<VerificationGuard> {
    let replica = owner.replicas().get(id).ok()?;
    let (tenure, log) = (replica.check_leader(None).ok()?, replica.log());
    let is_first = log.check_transactional(stamp, None) == Err(AppendError::NotInTransaction);
    is_first.then(|| VerificationGuard::Verified { tenure, asked_at: log.end_offset() })
}

impl BatchItem for AddPartitionsToTxnTransaction {
    type Request = AddPartitionsToTxnRequest;
    type Answer = AddPartitionsToTxnResult;
    const VERSION: i16 = 5;

    fn pack(items: Vec<Self>) -> AddPartitionsToTxnRequest {
        AddPartitionsToTxnRequest::default().with_transactions(items)
    }

    fn unpack(response: AddPartitionsToTxnResponse) -> Vec<AddPartitionsToTxnResult> {
        response.results_by_transaction
    }
}
