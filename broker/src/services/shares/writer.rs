//! Stores one share partition's changes, with no timer: those that come during one write make up
//! the next.

use std::cell::{Cell, RefCell};

use futures_channel::oneshot;
use futures_util::future::try_join_all;
use kafka_protocol::ResponseError;
use ringmill_coordinator::share::{Change, Deliveries};
use ringmill_core::runtime::Tick;

use super::{
    StateWrite,
    partition::{Retries, SharePartition},
};

/// So that a request between brokers stays within the limit on its fields.
const MAX_CHANGES_PER_WRITE: usize = 256;

#[derive(Default)]
pub struct Writer {
    state_epoch: Cell<i32>,
    /// When the last successful write began. No other leader had taken over by then.
    confirmed_at: Cell<Option<Tick>>,
    /// When the write under way began.
    began_at: Cell<Option<Tick>>,
    /// Those who wait for the write under way, and for the one after it.
    current: RefCell<Vec<oneshot::Sender<()>>>,
    next: RefCell<Vec<oneshot::Sender<()>>>,
    is_failing: Cell<bool>,
}

fn wait_in(waiters: &RefCell<Vec<oneshot::Sender<()>>>) -> oneshot::Receiver<()> {
    let (sender, receiver) = oneshot::channel();
    waiters.borrow_mut().push(sender);
    receiver
}

impl Writer {
    pub fn begin(&self, state_epoch: i32, loaded_at: Tick) {
        self.state_epoch.set(state_epoch);
        self.confirmed_at.set(Some(loaded_at));
    }

    pub fn close(&self) {
        self.current.take();
        self.next.take();
    }

    pub fn is_failing(&self) -> bool {
        self.is_failing.get()
    }

    pub fn is_idle(&self, of: &SharePartition) -> bool {
        self.began_at.get().is_none() && !self.is_due(of)
    }

    pub fn next_write(&self) -> oneshot::Receiver<()> {
        wait_in(&self.next)
    }

    /// It is told once the coordinator has confirmed that this state was still the partition's at
    /// `since` or later. `None` if it has already.
    pub fn confirmation(&self, since: Tick) -> Option<oneshot::Receiver<()>> {
        let waiters = if self.began_at.get() >= Some(since) { &self.current } else { &self.next };
        (self.confirmed_at.get() < Some(since)).then(|| wait_in(waiters))
    }

    fn is_due(&self, of: &SharePartition) -> bool {
        !self.next.borrow().is_empty() || of.look(Deliveries::has_changes) == Some(true)
    }

    /// Returns once another leader, or an administrator, has taken the state over.
    pub async fn run(&self, of: &SharePartition) -> ResponseError {
        loop {
            of.changed.until(|| self.is_due(of)).await;
            let (mut changes, mut retries) = (Vec::new(), Retries::new(&of.shard));
            loop {
                changes.extend(of.change(|it, _| it.take_changes()).unwrap_or_default());
                self.current.borrow_mut().append(&mut self.next.borrow_mut());
                self.began_at.set(Some(of.shard.runtime.now()));
                match self.write(of, &changes).await {
                    Ok(()) => break,
                    Err(error @ ResponseError::FencedStateEpoch) => return error,
                    Err(error) => {
                        self.is_failing.set(true);
                        self.current.borrow_mut().retain(|it| !it.is_canceled());
                        retries.pause(of, "be stored", error).await;
                    }
                }
            }
            self.confirmed_at.set(self.began_at.take());
            self.current.borrow_mut().drain(..).for_each(|waiter| _ = waiter.send(()));
            if self.is_failing.take() {
                of.change(|_, _| ());
            }
        }
    }

    /// Changes may be stored in any order, so their parts go at once.
    async fn write(&self, of: &SharePartition, changes: &[Change]) -> Result<(), ResponseError> {
        let send = |changes: &[Change]| {
            let (group, state_epoch) = (of.group.clone(), self.state_epoch.get());
            StateWrite { group, partition: of.id(), state_epoch, changes: changes.into() }
                .send(&of.shard)
        };
        match changes.len() <= MAX_CHANGES_PER_WRITE {
            true => send(changes).await,
            false => try_join_all(changes.chunks(MAX_CHANGES_PER_WRITE).map(send)).await.map(drop),
        }
    }
}
