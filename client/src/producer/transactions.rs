//! Transactions, in both versions of Kafka's protocol for them.
//!
//! In version 2 the brokers add partitions themselves, and each transaction has an epoch of its
//! own. In version 1 the producer adds them, and takes a new epoch only after an abort.

use std::{
    cell::{Cell, OnceCell, RefCell},
    rc::Rc,
};

use kafka_protocol::{
    ResponseError,
    messages::{
        AddOffsetsToTxnRequest, AddPartitionsToTxnRequest, ApiVersionsRequest, EndTxnRequest,
        InitProducerIdRequest, TxnOffsetCommitRequest,
        add_partitions_to_txn_request::AddPartitionsToTxnTopic,
        txn_offset_commit_request::{TxnOffsetCommitRequestPartition, TxnOffsetCommitRequestTopic},
    },
    protocol::StrBytes,
};
use ringmill_core::{ProducerId, batch::ProducerStamp, sync::Budget};

use super::{Delivery, MAX_BLOCK, Producer, Shared, settings::TransactionSettings};
use crate::{
    Error, GroupMetadata, PartitionOffset,
    api::Api,
    cluster::{Cluster, RequestOptions},
    coordinator::Coordinator,
    offsets::by_topic,
};

/// The newest versions of the requests whose later ones mean version 2.
pub const LAST_PRODUCE_OF_V1: i16 = 11;
const LAST_OTHERS_OF_V1: i16 = 4;

#[derive(Clone, Copy, PartialEq, Eq)]
enum Phase {
    Ready,
    Open,
    /// Takes no more records, and can still be aborted.
    Closed,
    /// The coordinator may have been told to commit.
    Committing,
    Aborting,
    Fenced,
}

pub struct Transactions {
    pub coordinator: Coordinator,
    pub is_v2: bool,
    timeout_ms: i32,
    stamp: Cell<Option<ProducerStamp>>,
    phase: Cell<Phase>,
    /// Whether any broker may have heard of this transaction.
    has_begun: Cell<bool>,
    /// Whether a call that adds offsets was cancelled.
    is_in_doubt: Cell<bool>,
    /// The first failure in this transaction.
    failure: RefCell<Rc<OnceCell<Error>>>,
    /// The coordinator of the group whose offsets were last added.
    group: Cell<Option<Coordinator>>,
    /// Held by each of the application's calls, and by each AddPartitionsToTxn.
    calling: Rc<Budget>,
    adding_partitions: Rc<Budget>,
}

/// Transactions need the property `transactional.id`.
///
/// After any error from [`send`](Self::send) or
/// [`send_offsets_to_transaction`](Self::send_offsets_to_transaction) the transaction can be
/// aborted, and the producer used again. Each call waits for a coordinator for no more than
/// `max.block.ms`.
impl Producer {
    /// Starts a transaction. Readers of committed records see all that is sent in it, or nothing.
    pub fn begin_transaction(&self) -> Result<(), Error> {
        let transactions = self.shared.transactions()?;
        transactions.expect(&[Phase::Ready])?;
        transactions.phase.set(Phase::Open);
        Ok(())
    }

    /// Makes the commit of a group's `offsets` part of the transaction.
    ///
    /// The offsets are usually [`Consumer::positions`](crate::Consumer::positions).
    pub async fn send_offsets_to_transaction(
        &self,
        offsets: &[PartitionOffset],
        group: &GroupMetadata,
    ) -> Result<(), Error> {
        let transactions = self.shared.transactions()?;
        let _turn = transactions.calling.acquire(1).await;
        transactions.check_open()?;
        if offsets.is_empty() {
            return Ok(());
        }
        transactions.has_begun.set(true);
        let was_in_doubt = transactions.is_in_doubt.replace(true);
        if let Err(error) = transactions.add_offsets(&self.shared, offsets, group).await {
            _ = transactions.failure().set(error);
        }
        transactions.is_in_doubt.set(was_in_doubt);
        transactions.check_open()
    }

    /// Waits until every record of the transaction is delivered, and commits it.
    ///
    /// After [`Error::MustAbort`], abort. After [`Error::TimedOut`], or if this is cancelled, the
    /// outcome is open: call this again.
    pub async fn commit_transaction(&self) -> Result<(), Error> {
        let transactions = self.shared.transactions()?;
        let _turn = transactions.calling.acquire(1).await;
        transactions.expect(&[Phase::Open, Phase::Closed, Phase::Committing])?;
        if transactions.phase.get() != Phase::Committing {
            transactions.phase.set(Phase::Closed);
            // Each batch reports its own failure.
            _ = self.flush().await;
            if transactions.is_in_doubt.get() {
                _ = transactions.failure().set(Error::misuse("adding offsets was cancelled"));
            }
            transactions.check_unfailed()?;
            transactions.phase.set(Phase::Committing);
        }
        if transactions.has_begun.get() {
            match transactions.end(&self.shared, true).await {
                Ok(()) => {}
                Err(error @ Error::TimedOut { .. }) => return Err(error),
                Err(error) => {
                    transactions.phase.set(Phase::Closed);
                    _ = transactions.failure().set(error);
                    return transactions.check_unfailed();
                }
            }
        }
        transactions.finish(&self.shared);
        Ok(())
    }

    /// Aborts the transaction. Its undelivered records fail with [`Error::Aborted`].
    ///
    /// After [`Error::TimedOut`], call this again. After [`Error::Fenced`] the producer is of no
    /// more use, and a commit that was tried may have succeeded.
    pub async fn abort_transaction(&self) -> Result<(), Error> {
        let (shared, transactions) = (&*self.shared, self.shared.transactions()?);
        let _turn = transactions.calling.acquire(1).await;
        transactions.expect(&[Phase::Open, Phase::Closed, Phase::Aborting])?;
        transactions.phase.set(Phase::Aborting);
        shared.accumulator.borrow_mut().fail_transaction(&Error::Aborted);
        let _not_adding = transactions.adding_partitions.acquire(1).await;
        shared.accumulator_changed.until(|| shared.accumulator.borrow().is_drained()).await;
        if transactions.has_begun.get() {
            transactions.abort(shared).await.inspect_err(|error| {
                if matches!(error, Error::Fenced) {
                    transactions.phase.set(Phase::Fenced);
                }
            })?;
        }
        transactions.finish(shared);
        Ok(())
    }

    /// Keeps an open transaction from being committed.
    pub(crate) fn fail_transaction(&self, cause: &Error) {
        let transactions = self.shared.transactions.iter();
        for open in transactions.filter(|it| it.phase.get() == Phase::Open) {
            _ = open.failure().set(cause.clone());
        }
    }
}

impl Transactions {
    /// Ends what an earlier producer with this id left open, and fences that producer.
    pub async fn start(
        cluster: &Cluster,
        settings: &TransactionSettings,
        max_block: std::time::Duration,
    ) -> Result<Transactions, Error> {
        let attempt = async || has_v2(cluster).await;
        let transactions = Transactions {
            coordinator: Coordinator::transaction(&settings.id),
            is_v2: settings.allows_v2 && cluster.retry((MAX_BLOCK, max_block), attempt).await?,
            timeout_ms: settings.timeout_ms,
            stamp: Cell::new(None),
            phase: Cell::new(Phase::Ready),
            has_begun: Cell::new(false),
            is_in_doubt: Cell::new(false),
            failure: RefCell::default(),
            group: Cell::new(None),
            calling: Budget::new(1),
            adding_partitions: Budget::new(1),
        };
        let attempt = async || transactions.take_epoch(cluster).await;
        cluster.retry((MAX_BLOCK, max_block), attempt).await?;
        Ok(transactions)
    }

    pub fn stamp(&self) -> ProducerStamp {
        self.stamp.get().expect("`start` took one")
    }

    /// Whether a record may be added now.
    pub fn check_open(&self) -> Result<(), Error> {
        self.expect(&[Phase::Open])?;
        self.check_unfailed()
    }

    /// Makes the transaction depend on a new batch.
    pub fn include(&self, batch: &Delivery) {
        self.has_begun.set(true);
        let failure = self.failure();
        batch.then(move |result| {
            if let Err(error) = result {
                _ = failure.set(error);
            }
        });
    }

    /// Tells the coordinator of each partition before its first batch is sent. For version 1.
    pub async fn add_partitions(&self, shared: &Shared) {
        let Shared { accumulator, accumulator_changed, .. } = shared;
        loop {
            accumulator_changed.until(|| accumulator.borrow().has_pending_partitions()).await;
            let _turn = self.adding_partitions.acquire(1).await;
            let (handles, mut keys) = accumulator.borrow_mut().take_pending_partitions();
            if handles.is_empty() {
                continue;
            }
            keys.sort();
            let topics = by_topic(&keys, |key| &key.0, |key| key.1).map(|(name, partitions)| {
                AddPartitionsToTxnTopic::default().with_name(name).with_partitions(partitions)
            });
            let stamp = self.stamp();
            let request = AddPartitionsToTxnRequest::default()
                .with_v3_and_below_transactional_id(self.coordinator.key.clone().into())
                .with_v3_and_below_producer_id(stamp.id.0.into())
                .with_v3_and_below_producer_epoch(stamp.epoch)
                .with_v3_and_below_topics(topics.collect());
            let added = self.call(shared, &self.coordinator, &request, |response| {
                let topics = response.results_by_topic_v3_and_below.iter();
                let results = topics.flat_map(|topic| &topic.results_by_partition);
                let mut codes = results.map(|result| result.partition_error_code);
                let was_not_attempted = |code| code == ResponseError::OperationNotAttempted.code();
                codes
                    .try_for_each(|code| if was_not_attempted(code) { Ok(()) } else { check(code) })
            });
            match added.await {
                Ok(()) => accumulator.borrow_mut().mark_partitions_added(&handles),
                Err(error) => accumulator.borrow_mut().fail_transaction(&error),
            }
        }
    }

    fn expect(&self, phases: &[Phase]) -> Result<(), Error> {
        match self.phase.get() {
            phase if phases.contains(&phase) => Ok(()),
            Phase::Ready => Err(Error::misuse("no transaction has begun")),
            Phase::Open => Err(Error::misuse("a transaction is open already")),
            Phase::Closed => Err(Error::misuse("the transaction must be committed or aborted")),
            Phase::Committing => Err(Error::misuse("the commit must be repeated until it ends")),
            Phase::Aborting => Err(Error::misuse("the abort must be repeated until it ends")),
            Phase::Fenced => Err(Error::Fenced),
        }
    }

    fn failure(&self) -> Rc<OnceCell<Error>> {
        self.failure.borrow().clone()
    }

    fn check_unfailed(&self) -> Result<(), Error> {
        match self.failure.borrow().get() {
            None => Ok(()),
            Some(cause) => Err(Error::MustAbort { cause: Box::new(cause.clone()) }),
        }
    }

    fn finish(&self, shared: &Shared) {
        shared.accumulator.borrow_mut().end_transaction(self.stamp());
        self.phase.set(Phase::Ready);
        self.has_begun.set(false);
        self.is_in_doubt.set(false);
        self.failure.take();
    }

    async fn add_offsets(
        &self,
        shared: &Shared,
        offsets: &[PartitionOffset],
        group: &GroupMetadata,
    ) -> Result<(), Error> {
        let (id, stamp) = (&self.coordinator.key, self.stamp());
        if !self.is_v2 {
            let request = AddOffsetsToTxnRequest::default()
                .with_transactional_id(id.clone().into())
                .with_producer_id(stamp.id.0.into())
                .with_producer_epoch(stamp.epoch)
                .with_group_id(group.group_id.clone().into());
            self.call(shared, &self.coordinator, &request, |it| check(it.error_code)).await?;
        }
        let partition = |position: &PartitionOffset| {
            TxnOffsetCommitRequestPartition::default()
                .with_partition_index(position.partition)
                .with_committed_offset(position.offset)
                .with_committed_leader_epoch(position.leader_epoch)
        };
        let topics =
            by_topic(offsets, |position| &position.topic, partition).map(|(name, partitions)| {
                TxnOffsetCommitRequestTopic::default().with_name(name).with_partitions(partitions)
            });
        let request = TxnOffsetCommitRequest::default()
            .with_transactional_id(id.clone().into())
            .with_producer_id(stamp.id.0.into())
            .with_producer_epoch(stamp.epoch)
            .with_group_id(group.group_id.clone().into())
            .with_generation_id_or_member_epoch(group.generation)
            .with_member_id(group.member_id.clone())
            .with_group_instance_id(group.instance_id.clone())
            .with_topics(topics.collect());
        let known = self.group.take().filter(|known| known.key == group.group_id);
        let coordinator = known.unwrap_or_else(|| Coordinator::group(&group.group_id));
        self.call(shared, &coordinator, &request, |response| {
            let mut answers = response.topics.iter().flat_map(|topic| &topic.partitions);
            answers.try_for_each(|answer| check(answer.error_code).map_err(Error::of_commit))
        })
        .await?;
        self.group.set(Some(coordinator));
        Ok(())
    }

    async fn end(&self, shared: &Shared, commits: bool) -> Result<(), Error> {
        let stamp = self.stamp();
        let request = EndTxnRequest::default()
            .with_transactional_id(self.coordinator.key.clone().into())
            .with_producer_id(stamp.id.0.into())
            .with_producer_epoch(stamp.epoch)
            .with_committed(commits);
        self.call(shared, &self.coordinator, &request, |response| {
            check(response.error_code)?;
            if response.producer_id.0 >= 0 {
                self.adopt(response.producer_id.0, response.producer_epoch);
            }
            Ok(())
        })
        .await
    }

    /// Always ends in a new epoch, so that nothing still on its way can join a later transaction.
    async fn abort(&self, shared: &Shared) -> Result<(), Error> {
        let before = self.stamp();
        match self.end(shared, false).await {
            Ok(()) if self.stamp() != before => return Ok(()),
            // The transaction never began, or it timed out, or we are fenced: the next call tells.
            Ok(()) | Err(Error::Fenced) => {}
            Err(error) if error.is(ResponseError::InvalidTxnState) => {}
            Err(error) if error.is(ResponseError::InvalidProducerIdMapping) => {
                return Err(Error::Fenced);
            }
            Err(error) => return Err(error),
        }
        let attempt = async || self.take_epoch(&shared.cluster).await;
        shared.cluster.retry((MAX_BLOCK, shared.settings.max_block), attempt).await
    }

    async fn take_epoch(&self, cluster: &Cluster) -> Result<(), Error> {
        let (id, epoch) = self.stamp.get().map_or((-1, -1), |stamp| (stamp.id.0, stamp.epoch));
        let request = InitProducerIdRequest::default()
            .with_transactional_id(Some(self.coordinator.key.clone().into()))
            .with_transaction_timeout_ms(self.timeout_ms)
            .with_producer_id(id.into())
            .with_producer_epoch(epoch);
        let taking = self.coordinator.call(cluster, &request, |response| {
            check(response.error_code)?;
            self.adopt(response.producer_id.0, response.producer_epoch);
            Ok(())
        });
        taking.await
    }

    fn adopt(&self, id: i64, epoch: i16) {
        self.stamp.set(Some(ProducerStamp { id: ProducerId(id), epoch, base_sequence: 0 }));
    }

    async fn call<R: Api>(
        &self,
        Shared { cluster, settings, .. }: &Shared,
        coordinator: &Coordinator,
        request: &R,
        check: impl Fn(R::Response) -> Result<(), Error>,
    ) -> Result<(), Error> {
        let newest_version = if self.is_v2 { R::NEWEST } else { R::NEWEST.min(LAST_OTHERS_OF_V1) };
        let options = RequestOptions { newest_version, ..cluster.options::<R>() };
        let attempt = async || coordinator.call_with(cluster, options, request, &check).await;
        cluster.retry((MAX_BLOCK, settings.max_block), attempt).await
    }
}

fn check(code: i16) -> Result<(), Error> {
    match ResponseError::try_from_code(code) {
        Some(ResponseError::ProducerFenced | ResponseError::InvalidProducerEpoch) => {
            Err(Error::Fenced)
        }
        _ => Error::check(code, None),
    }
}

async fn has_v2(cluster: &Cluster) -> Result<bool, Error> {
    let request = ApiVersionsRequest::default()
        .with_client_software_name(StrBytes::from_static_str("ringmill"))
        .with_client_software_version(StrBytes::from_static_str(env!("CARGO_PKG_VERSION")));
    let features = cluster.call_any(&request).await?.finalized_features;
    Ok(features.iter().any(|it| &*it.name == "transaction.version" && it.max_version_level >= 2))
}
