//! The APIs of transactions, and what coordinators and partition leaders ask of each other.

pub mod inspection;
pub mod markers;
pub mod offsets;
pub mod requests;
mod voucher;

use std::{rc::Rc, time::Duration};

use kafka_protocol::{
    ResponseError,
    messages::{
        add_partitions_to_txn_request::AddPartitionsToTxnTransaction,
        write_txn_markers_request::WritableTxnMarker,
    },
    protocol::StrBytes,
};
use ringmill_config::{CoordinatorSettings, InternalTopic};
use ringmill_coordinator::{Context, transaction::Transactions};
use ringmill_storage::SpacePriority;

pub use self::voucher::{Voucher, Writer};
use crate::{
    coordination::{Hosted, Seat, Seats},
    courier::Courier,
    ration::Ration,
    shard::Shard,
};

/// How long a request waits for the markers of its id's last transaction. A client that is told to
/// retry backs off for much longer than they usually take.
const MARKER_PATIENCE: Duration = Duration::from_millis(500);

/// One shard's.
pub struct Office {
    pub seats: Seats<Transactions>,
    to_coordinators: Courier<AddPartitionsToTxnTransaction>,
    to_leaders: Courier<WritableTxnMarker>,
}

impl Office {
    pub fn new(ration: Ration) -> Office {
        let (to_coordinators, to_leaders) = Default::default();
        Office { seats: Seats::new(ration), to_coordinators, to_leaders }
    }
}

impl Hosted for Transactions {
    /// A delivery of markers ends when this is dropped. The next machine starts its own.
    type Extra = Rc<()>;

    fn new(settings: &CoordinatorSettings) -> Transactions {
        Transactions::new(settings.transactions)
    }

    fn topic(settings: &CoordinatorSettings) -> &InternalTopic {
        &settings.transactions_topic
    }

    fn seats(shard: &Shard) -> &Seats<Transactions> {
        &shard.transactions.seats
    }

    fn after_call(&mut self, tenure: &mut Rc<()>, seat: &Rc<Seat<Transactions>>) {
        for ending in self.take_endings() {
            seat.shard().run_errand(markers::deliver(seat.clone(), Rc::downgrade(tenure), ending));
        }
    }
}

/// As [`Seat::decide`], but it waits a little for markers or a producer id, and tries again.
async fn decide_patiently<T>(
    seat: Rc<Seat<Transactions>>,
    id: StrBytes,
    claim: SpacePriority,
    act: impl Fn(&mut Transactions, &Context, &str) -> Result<T, ResponseError>,
) -> Result<T, ResponseError> {
    let (shard, deadline) = (seat.shard(), seat.shard().runtime.now() + MARKER_PATIENCE);
    loop {
        seat.check_writable(claim)?;
        let outcome = seat.call(|machine, cx| act(machine, cx, &id))?;
        let is_worth_another_try = match outcome {
            Err(ResponseError::ConcurrentTransactions) => {
                let completed = seat.until(|machine| !machine.awaits_markers(&id));
                shard.runtime.until(deadline, completed).await.is_some()
            }
            Err(ResponseError::CoordinatorLoadInProgress) => {
                let refilled = shard.producer_ids.refill(&shard.node.controller);
                shard.runtime.until(deadline, refilled).await.flatten().is_some()
            }
            _ => false,
        };
        if !is_worth_another_try {
            return seat.committed().await.and(outcome);
        }
    }
}
