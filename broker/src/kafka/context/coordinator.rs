//! The context of the APIs of groups and transactions.

use std::{
    cell::{Ref, RefCell},
    collections::{BTreeMap, BTreeSet},
    hash::Hash,
    rc::Rc,
    sync::Arc,
};

use futures_util::future::{join_all, try_join_all};
use kafka_protocol::{
    ResponseError,
    messages::{
        add_partitions_to_txn_request::AddPartitionsToTxnTransaction,
        write_txn_markers_request::WritableTxnMarker,
        write_txn_markers_response::WritableTxnMarkerResult,
    },
    protocol::StrBytes,
};
use ringmill_config::CoordinatorSettings;
use ringmill_controller::metadata::{Image, acls::Operation};
use ringmill_coordinator::{Context, share::Snapshot};
use ringmill_core::PartitionId;

use super::HandlerContext;
use crate::{
    kafka::client::Client,
    memory_budget::AdmissionClass,
    services::{
        coordinator_host::{
            Coordinator, CoordinatorShard, CoordinatorShards, decide_all, locate, on_coordinator,
        },
        coordinators::transactions::{
            add_or_verify, markers,
            verification::{TransactionalProducer, VerificationGuard},
        },
        offset_lookup::leaders,
        security::{Access, Resource},
        shares::{StateRead, StateWrite},
    },
    shard::{ByShard, Shard},
};

/// With a replacement character for each stray byte, a client's id could outgrow a record's string.
const MAX_CLIENT_ID_BYTES: usize = i16::MAX as usize;

pub struct CoordinatorContext<'a> {
    shard: &'a Rc<Shard>,
    client: RefCell<&'a mut Client>,
    pub version: i16,
}

impl<'a> HandlerContext<'a> for CoordinatorContext<'a> {
    fn new(shard: &'a Rc<Shard>, client: &'a mut Client, version: i16) -> Self {
        CoordinatorContext { shard, client: RefCell::new(client), version }
    }
}

impl CoordinatorContext<'_> {
    pub fn image(&self) -> Ref<'_, Image> {
        self.shard.image_ref()
    }

    /// For use across an await.
    pub fn held_image(&self) -> Arc<Image> {
        self.shard.image()
    }

    pub fn settings(&self) -> &CoordinatorSettings {
        &self.shard.node.settings.coordinators
    }

    /// The class in which a member or a transactional id asks for memory, if it is new. `None` asks
    /// for a new id.
    pub fn admission_class(&self, id: Option<impl Hash>) -> AdmissionClass {
        self.client.borrow_mut().coordinated.note(id)
    }

    /// For an administrator's use of a routine API, which has no span otherwise.
    pub fn client_span(&self) -> tracing::Span {
        self.client.borrow().span()
    }

    /// As [`Client::note_outside_commit`].
    pub fn note_outside_commit(&self, group_id: &str) -> bool {
        self.client.borrow_mut().note_outside_commit(group_id, self.shard.runtime.now())
    }

    /// The client, as a group describes its member.
    pub fn member_client(&self) -> ringmill_coordinator::group::Client {
        let Client { id, peer, .. } = &**self.client.borrow();
        // As Java prints an address.
        let host = format!("/{}", peer.ip().to_canonical());
        let id = id[..id.floor_char_boundary(MAX_CLIENT_ID_BYTES)].to_owned();
        ringmill_coordinator::group::Client { id, host }
    }

    pub async fn add_or_verify(
        &self,
        asked: &AddPartitionsToTxnTransaction,
    ) -> Result<(), ResponseError> {
        add_or_verify(self.shard, asked).await
    }

    pub async fn write_marker(&self, marker: WritableTxnMarker) -> WritableTxnMarkerResult {
        markers::write(self.shard, marker).await
    }

    /// For what a handler does of its own accord on a client's behalf, which no ACL rule can know.
    pub fn may(&self, operation: Operation, resource: Resource<'_>) -> bool {
        let (client, image) = (self.client.borrow(), self.image());
        let access = Access::of(&self.shard.node.settings, &client.identity, &image);
        access.is_none_or(|it| it.may(operation, resource))
    }

    /// Of those partitions whose leaders answer in time.
    pub async fn end_offsets(
        &self,
        partitions: BTreeSet<PartitionId>,
    ) -> BTreeMap<PartitionId, i64> {
        leaders::end_offsets(self.shard, partitions).await
    }

    pub async fn read_share_state(&self, read: StateRead) -> Result<Snapshot, ResponseError> {
        read.serve(self.shard).await
    }

    pub async fn write_share_state(&self, write: StateWrite) -> Result<(), ResponseError> {
        write.serve(self.shard).await
    }

    /// Asks the producer's coordinator whether its transaction covers the partition that holds
    /// `key`.
    pub async fn verify<M: Coordinator>(
        &self,
        producer: &TransactionalProducer,
        key: &str,
    ) -> Result<VerificationGuard, ResponseError> {
        Ok(producer.verify_partitions(self.shard, &[locate::<M>(self.shard, key)?.1]).await[0])
    }

    /// As [`on_coordinator`], and draws the connection towards that shard.
    pub async fn on_coordinator<M: Coordinator, T: Send + 'static>(
        &self,
        key: &str,
        job: impl AsyncFnOnce(Rc<CoordinatorShard<M>>) -> Result<T, ResponseError> + Send + 'static,
    ) -> Result<T, ResponseError> {
        self.client.borrow_mut().affinity.note(locate::<M>(self.shard, key)?.0, 0);
        on_coordinator(self.shard, key, job).await
    }

    /// Calls the machine for `key`, and gives the outcome once all that it rests on has committed.
    pub async fn decide<M: Coordinator, T: Send + 'static>(
        &self,
        key: &str,
        act: impl FnOnce(&mut M, &Context) -> Result<T, ResponseError> + Send + 'static,
    ) -> Result<T, ResponseError> {
        self.on_coordinator(key, async |coordinator: Rc<CoordinatorShard<M>>| {
            coordinator.decide(act).await
        })
        .await
    }

    /// What all of this broker's machines of one kind have to `list`.
    pub async fn gather<M: Coordinator, T: Send + 'static>(
        &self,
        list: impl Fn(&M, &Context) -> Vec<T> + Send + Sync + 'static,
    ) -> Result<Vec<T>, ResponseError> {
        let list = Arc::new(list);
        let of_shard = async move |shard: Rc<Shard>| {
            let mut listed = Vec::new();
            for coordinator in CoordinatorShards::<M>::of(&shard).all() {
                match coordinator.call(|machine, cx| list(machine, cx)) {
                    Err(ResponseError::NotCoordinator) => {}
                    items => listed.extend(items?),
                }
                shard.runtime.yield_if_needed().await;
            }
            Ok(listed)
        };
        Ok(try_join_all(self.shard.ask_all(of_shard)).await?.into_iter().flatten().collect())
    }

    /// As [`Self::decide`] for many keys, with one hop to each shard. `must_confirm` ends with
    /// [`CoordinatorShard::confirmed`].
    pub async fn decide_each<M: Coordinator, I: Send + 'static, T: Send + 'static>(
        &self,
        items: Vec<(StrBytes, I)>,
        must_confirm: bool,
        act: fn(&mut M, &Context, &str, I) -> Result<T, ResponseError>,
    ) -> Vec<Result<T, ResponseError>> {
        let (mut outcomes, mut by_shard) = (Vec::new(), ByShard::default());
        for (position, (key, item)) in items.into_iter().enumerate() {
            outcomes.push(Err(ResponseError::NotCoordinator));
            if let Ok((owner, id)) = locate::<M>(self.shard, &key) {
                by_shard.push(owner, (position, id, key, item));
            }
        }
        let ask = |(owner, items): (_, Vec<_>)| {
            self.shard.ask(owner, move |owner| decide_all(owner, items, must_confirm, act))
        };
        for (position, outcome) in
            join_all(by_shard.0.into_iter().map(ask)).await.into_iter().flatten()
        {
            outcomes[position] = outcome;
        }
        outcomes
    }
}
