//! The transaction coordinator, and what it and partition leaders ask of each other.

pub mod markers;
pub mod verification;

use std::{rc::Rc, time::Duration};

use kafka_protocol::{
    ResponseError,
    messages::{
        add_partitions_to_txn_request::AddPartitionsToTxnTransaction,
        write_txn_markers_request::WritableTxnMarker,
    },
    protocol::StrBytes,
};
use ringmill_config::CoordinatorSettings;
use ringmill_controller::TRANSACTIONS_TOPIC;
use ringmill_coordinator::{
    Context,
    transaction::{Partitions, Producer, Transactions},
};
use ringmill_core::ProducerId;
use ringmill_storage::SpacePriority;

use crate::{
    services::{
        coordinator_host::{
            Coordinator, CoordinatorShard, Descriptor, MachineHooks, on_coordinator,
        },
        inter_broker::InterBrokerSender,
        producer_ids::ProducerIds,
        security::Resource,
    },
    shard::{Locals, Shard},
};

/// How long a request waits for the markers of its id's last transaction. A client that is told to
/// retry backs off for much longer than they usually take.
const MARKER_TIMEOUT: Duration = Duration::from_millis(500);

impl Coordinator for Transactions {
    const DESCRIPTOR: Descriptor = Descriptor {
        topic: TRANSACTIONS_TOPIC,
        topic_settings: |settings| &settings.transactions_topic,
        deletion_refusal: Some("Without this topic, no open transaction would ever end."),
        key_type: 1,
        acl_resource: |key| Resource::TransactionalId(key),
        memory_divisor: 32,
        state_name: "transactional ids",
        machine: MachineHooks::of::<Self>(),
    };
    /// A delivery of markers ends when this is dropped. The next machine starts its own.
    type Extra = Rc<()>;

    fn new(settings: &CoordinatorSettings) -> Transactions {
        Transactions::new(settings.transactions)
    }

    fn install(locals: &mut Locals) {
        locals.insert(InterBrokerSender::<AddPartitionsToTxnTransaction>::default());
        locals.insert(InterBrokerSender::<WritableTxnMarker>::default());
    }

    fn after_call(
        &mut self,
        machine_alive: &mut Rc<()>,
        coordinator: &Rc<CoordinatorShard<Transactions>>,
    ) {
        for prepared in self.take_prepared() {
            coordinator.shard().run_task(markers::deliver(
                coordinator.clone(),
                Rc::downgrade(machine_alive),
                prepared,
            ));
        }
    }
}

/// As [`CoordinatorShard::decide`], but it waits a little for markers or a producer id, and tries
/// again.
pub async fn decide_with_retries<T>(
    coordinator: Rc<CoordinatorShard<Transactions>>,
    id: StrBytes,
    priority: SpacePriority,
    act: impl Fn(&mut Transactions, &Context, &str) -> Result<T, ResponseError>,
) -> Result<T, ResponseError> {
    let (shard, deadline) =
        (coordinator.shard(), coordinator.shard().runtime.now() + MARKER_TIMEOUT);
    loop {
        coordinator.check_writable(priority)?;
        let outcome = coordinator.call(|machine, cx| act(machine, cx, &id))?;
        let is_worth_another_try = match outcome {
            Err(ResponseError::ConcurrentTransactions) => {
                let completed = coordinator.until(|machine| !machine.awaits_markers(&id));
                shard.runtime.until(deadline, completed).await.is_some()
            }
            Err(ResponseError::CoordinatorLoadInProgress) => {
                let refilled = shard.local::<ProducerIds>().refill(&shard.node.controller);
                shard.runtime.until(deadline, refilled).await.flatten().is_some()
            }
            _ => false,
        };
        if !is_worth_another_try {
            return coordinator.committed().await.and(outcome);
        }
    }
}

pub fn producer_of(id: kafka_protocol::messages::ProducerId, epoch: i16) -> Producer {
    Producer { id: ProducerId(id.0), epoch }
}

/// At a coordinator on this broker.
pub async fn add_or_verify(
    shard: &Rc<Shard>,
    asked: &AddPartitionsToTxnTransaction,
) -> Result<(), ResponseError> {
    let (producer, only_verifies) =
        (producer_of(asked.producer_id, asked.producer_epoch), asked.verify_only);
    let (id, mut partitions) = (asked.transactional_id.0.clone(), Partitions::new());
    for topic in &asked.topics {
        partitions.entry(topic.name.to_string()).or_default().extend(&topic.partitions);
    }
    let act = move |machine: &mut Transactions, cx: &Context, id: &str| match only_verifies {
        true => machine.verify(cx, (id, producer), &partitions),
        false => machine.add(cx, (id, producer), &partitions),
    };
    on_coordinator(shard, &asked.transactional_id, move |coordinator| {
        decide_with_retries(coordinator, id, SpacePriority::Coordination, act)
    })
    .await
}
