//! One state machine on one partition, for as long as this broker leads it.

use std::{
    cell::{Cell, RefCell},
    rc::Rc,
    time::Duration,
};

use bytes::BytesMut;
use kafka_protocol::ResponseError;
use ringmill_coordinator::{Context, Record};
use ringmill_core::{
    UniqueId,
    batch::{Batch, BatchBuilder, Inflater},
    runtime::{Priority, Tick},
    sync::Signal,
};
use ringmill_replication::replica::{Replica, Stint};
use ringmill_storage::{AppendError, Log, Reach, ReadError, ReadLimit, Retain};

use super::{Hosted, KnownTopics};
use crate::{
    settings::InternalTopic,
    shard::{Shard, TopicKey},
};

const LOAD_LIMIT: ReadLimit = ReadLimit { max_bytes: 256 << 10, at_least_one: true };
/// After a failed load or append.
const RETRY_PAUSE: Duration = Duration::from_secs(1);

pub struct Seat<M: Hosted> {
    shard: Rc<Shard>,
    replica: Rc<Replica>,
    log: Rc<Log>,
    stint: Stint,
    /// `None` while it is being loaded.
    loaded: RefCell<Option<(M, M::Extra)>>,
    /// What the seat's task sleeps until.
    alarm: Cell<Option<Tick>>,
    changed: Signal,
}

impl<M: Hosted> Seat<M> {
    pub(super) fn take(shard: Rc<Shard>, replica: Rc<Replica>, stint: Stint) -> Rc<Seat<M>> {
        let (log, loaded, alarm, changed) =
            (replica.log(), RefCell::new(None), Cell::new(None), Signal::default());
        let seat = Rc::new(Seat { shard, replica, log, stint, loaded, alarm, changed });
        seat.shard.runtime.spawn(Priority::Request, seat.clone().run());
        seat
    }

    pub(super) fn leads(&self) -> bool {
        self.replica.check_leader(None).ok() == Some(self.stint)
    }

    /// Drops the machine. It is loaded again if this broker still leads.
    pub(super) fn vacate(&self) {
        self.loaded.take();
        self.changed.notify();
    }

    /// Acts on the machine, and appends its records. Reply only after [`Seat::committed`].
    pub fn call<T>(
        self: &Rc<Self>,
        act: impl FnOnce(&mut M, &Context) -> T,
    ) -> Result<T, ResponseError> {
        self.call_with_extra(|machine, _, cx| act(machine, cx))
    }

    pub fn call_with_extra<T>(
        self: &Rc<Self>,
        act: impl FnOnce(&mut M, &mut M::Extra, &Context) -> T,
    ) -> Result<T, ResponseError> {
        if !self.leads() {
            return Err(ResponseError::NotCoordinator);
        }
        let mut loaded = self.loaded.borrow_mut();
        let (machine, extra) = loaded.as_mut().ok_or(ResponseError::CoordinatorLoadInProgress)?;
        let (runtime, routes, id) =
            (&self.shard.runtime, self.shard.routes.borrow(), self.replica.id());
        let target = routes
            .find(&TopicKey::Id(id.topic), id.index)
            .map_err(|_| ResponseError::NotCoordinator)?;
        let segment_bytes = self.log.config().segment_bytes as usize;
        let cx = Context {
            now: runtime.now(),
            wall_clock_ms: runtime.wall_clock_ms(),
            topics: &KnownTopics {
                image: &self.shard.image_ref(),
                version: self.shard.topics_version.get(),
            },
            draw_id: &|| UniqueId::random(runtime),
            max_batch_bytes: target.settings.max_message_bytes.min(segment_bytes),
            segment_bytes,
        };
        let outcome = act(machine, extra, &cx);

        if let Err(error) = self.append(machine.take_records(), &cx) {
            if !matches!(error, AppendError::Unavailable(_)) {
                tracing::error!(
                    "{}: its coordinator starts over, as it cannot write: {error}",
                    self.replica
                );
            }
            drop(loaded);
            self.vacate();
            return Err(ResponseError::CoordinatorNotAvailable);
        }
        machine.after_call(extra, self);
        if machine.next_alarm().is_some_and(|at| self.alarm.get().is_none_or(|armed| at < armed)) {
            self.alarm.set(machine.next_alarm());
            self.changed.notify();
        }
        Ok(outcome)
    }

    /// As [`Seat::call`], and then waits for the commit.
    pub async fn decide<T>(
        self: &Rc<Self>,
        act: impl FnOnce(&mut M, &Context) -> Result<T, ResponseError>,
    ) -> Result<T, ResponseError> {
        let outcome = self.call(act)?;
        self.committed().await.and(outcome)
    }

    /// Refuses a write that could not commit now, before it changes anything.
    pub fn check_writable(&self) -> Result<(), ResponseError> {
        match self.log.has_room() && !self.replica.is_under_min_isr() {
            true => Ok(()),
            false => Err(ResponseError::CoordinatorNotAvailable),
        }
    }

    /// Waits until all that has been appended so far has committed.
    pub async fn committed(&self) -> Result<(), ResponseError> {
        let (runtime, committed) =
            (&self.shard.runtime, self.replica.until_committed(self.stint, self.log.end_offset()));
        // Without followers there is nobody to time out on.
        let has_followers = self.replica.state().replicas.len() > 1;
        let outcome = match has_followers {
            true => runtime.until(runtime.now() + self.topic().commit_timeout, committed).await,
            false => Some(committed.await),
        };
        match outcome {
            Some(Ok(())) => Ok(()),
            _ if self.leads() => Err(ResponseError::CoordinatorNotAvailable),
            _ => Err(ResponseError::NotCoordinator),
        }
    }

    fn topic(&self) -> &InternalTopic {
        M::topic(&self.shard.node.settings.coordinators)
    }

    /// One batch, unless the records need more. Each start of them leaves a sound state.
    fn append(&self, records: Vec<Record>, cx: &Context) -> Result<(), AppendError> {
        let mut records = records.iter().peekable();
        while records.peek().is_some() {
            let mut batch = BatchBuilder::default();
            while let Some(record) = records.next_if(|it| {
                batch.record_count() == 0 || batch.size() + it.size() < cx.max_batch_bytes
            }) {
                batch.push(cx.wall_clock_ms, Some(&record.key), record.value.as_deref(), &[]);
            }
            let bytes = BytesMut::from(bytes::Bytes::from(batch.finish(self.topic().codec, None)));
            self.replica.append(bytes, Retain::Copy, cx.wall_clock_ms)?;
        }
        Ok(())
    }

    async fn run(self: Rc<Self>) {
        while self.leads() {
            // The log reports its own errors.
            if let Ok(machine) = self.load().await {
                self.loaded.replace(Some((machine, M::Extra::default())));
                _ = self.call(M::resume);
                self.ring_alarms().await;
            }
            self.vacate();
            self.shard.runtime.sleep(RETRY_PAUSE).await;
        }
    }

    /// Reads to the log's end: a leader's log is never cut, so all of it will commit.
    async fn load(&self) -> Result<M, ReadError> {
        let (mut machine, mut next) =
            (M::new(&self.shard.node.settings.coordinators), self.log.start_offset());
        let mut inflater = Inflater::new(usize::MAX);
        while next < self.log.end_offset() && self.leads() {
            let fetched = self.log.read(next, LOAD_LIMIT, Reach::End).await?;
            for batch in fetched.slices.iter().flat_map(|slice| Batch::all(slice)) {
                let damaged = || ReadError::Damaged(batch.base_offset());
                for record in batch.records(&mut inflater).map_err(|_| damaged())? {
                    if let Err(problem) = machine.replay(&record.map_err(|_| damaged())?) {
                        tracing::warn!(
                            "{}: skipping a record at offset {next} or just after: {problem}",
                            self.replica
                        );
                    }
                    self.shard.runtime.yield_if_needed().await;
                }
                next = batch.end_offset();
            }
        }
        Ok(machine)
    }

    /// Returns when the machine has been dropped.
    async fn ring_alarms(self: &Rc<Self>) {
        let runtime = &self.shard.runtime;
        loop {
            let Some(alarm) =
                self.loaded.borrow().as_ref().map(|(machine, _)| machine.next_alarm())
            else {
                return;
            };
            self.alarm.set(alarm);
            let changed =
                self.changed.until(|| self.alarm.get() != alarm || self.loaded.borrow().is_none());
            match alarm {
                Some(at) if at <= runtime.now() => {
                    if self.call(M::on_alarm).is_err() {
                        return;
                    }
                    runtime.yield_if_needed().await;
                }
                Some(at) => _ = runtime.until(at, changed).await,
                None => changed.await,
            }
        }
    }
}
