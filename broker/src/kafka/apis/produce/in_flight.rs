//! The Produce requests of one shard's connections that wait for their batches' outcomes.

use std::{
    cell::{Cell, RefCell},
    rc::Rc,
    task::{Context, Poll, Waker},
};

use ringmill_core::{ShardId, sync::Permit};
use ringmill_replication::{ProduceTicket, Unacknowledged};
use slab::Slab;

use super::{
    append::{Append, ProduceMail},
    messages::{Outcome, Response},
    refusals,
};
use crate::{kafka::server::Processor, shard::Shard};

#[derive(Default)]
pub struct InFlight {
    entries: RefCell<Slab<Entry>>,
    /// Empty. Each request borrows it, and so allocates none.
    pub(super) spare_appends: Cell<Vec<Append>>,
}

struct Entry {
    response: Response,
    undecided: usize,
    /// The request's share of the budget, until all its batches are stored.
    permit: Option<Permit>,
    waker: Option<Waker>,
}

/// A connection's claim on one. It must be polled until it is ready.
pub struct PendingResponse(pub(super) u32);

impl InFlight {
    pub(super) fn of(shard: &Shard) -> &InFlight {
        &Processor::of(shard).produces
    }

    pub(super) fn insert(
        &self,
        response: Response,
        undecided: usize,
        permit: Permit,
    ) -> PendingResponse {
        let permit = (undecided > 0).then_some(permit);
        PendingResponse(self.entries.borrow_mut().insert(Entry {
            response,
            undecided,
            permit,
            waker: None,
        }) as u32)
    }

    /// Passes the response to `send` once all its batches are decided.
    pub fn poll<T>(
        &self,
        cx: &Context<'_>,
        pending: &PendingResponse,
        send: impl FnOnce(&mut Response) -> T,
    ) -> Poll<T> {
        let (mut entries, key) = (self.entries.borrow_mut(), pending.0 as usize);
        let entry = &mut entries[key];
        if entry.undecided > 0 {
            entry.waker.get_or_insert_with(|| cx.waker().clone()).clone_from(cx.waker());
            return Poll::Pending;
        }
        let sent = send(&mut entry.response);
        entries.remove(key);
        Poll::Ready(sent)
    }

    /// Gives an outcome to its request, which may be another shard's.
    pub(super) fn decide(&self, shard: &Shard, ticket: ProduceTicket, outcome: Outcome) {
        let home = ShardId(ticket.shard as usize);
        if home != shard.id {
            return shard
                .post(home, |mail: &mut ProduceMail| mail.outcomes.push((ticket, outcome)));
        }
        let entry = &mut self.entries.borrow_mut()[ticket.request as usize];
        entry.response.results[ticket.position as usize].outcome = outcome;
        entry.undecided -= 1;
        if entry.undecided == 0 {
            entry.permit = None;
            entry.waker.take().into_iter().for_each(Waker::wake);
        }
    }
}

/// Takes what this shard's replicas have acknowledged to the requests.
pub async fn pass_on_acknowledgements(shard: Rc<Shard>) {
    let (in_flight, mut decided) = (InFlight::of(&shard), Vec::new());
    loop {
        shard.acknowledgements.take(&mut decided).await;
        for (ticket, outcome) in decided.drain(..) {
            let outcome = outcome.map_err(|cause| match cause {
                Unacknowledged::NotStored(cause) => refusals::not_stored(cause),
                Unacknowledged::NotCommitted(misdirected) => refusals::plain(misdirected),
            });
            in_flight.decide(&shard, ticket, outcome);
        }
    }
}
