//! The share consumer (KIP-932), as the application sees it.

mod held;
mod member;
mod partitions;
mod records;
mod sender;
mod session;
mod settings;
mod state;
#[cfg(test)]
mod tests;

use std::{collections::BTreeMap, mem, rc::Rc, time::Duration};

pub use records::{Acknowledgement, ShareRecord};
use ringmill_core::runtime::{Network, Runtime};

use self::{member::Member, settings::Settings, state::State};
use crate::{
    Config, Error, TopicPartition,
    cluster::{Cluster, ClusterSettings},
    config::invalid,
    consumer::{API_TIMEOUT, subscription},
    tasks::Tasks,
};

/// A member of a share group, which uses topics as queues: each record goes to one member at a
/// time, until one accepts it.
///
/// A record is locked to this member from when it is fetched until it is acknowledged, for at most
/// [`lock_timeout`](Self::lock_timeout). If the lock runs out, or the partition's leader or the
/// connection to it is lost, the record is delivered again. Each call may be cancelled without
/// losing a record. Dropping the consumer sends nothing, so [`close`](Self::close) it.
///
/// ```
/// use std::time::Duration;
///
/// use ringmill_client::{Acknowledgement, Error, ShareConsumer};
///
/// // With share.acknowledgement.mode=explicit.
/// async fn work(consumer: &mut ShareConsumer) -> Result<(), Error> {
///     consumer.subscribe(&["jobs"])?;
///     loop {
///         for record in consumer.poll(Duration::from_secs(1)).await? {
///             match record.value() {
///                 Some(_job) => consumer.acknowledge(&record, Acknowledgement::Accept)?,
///                 None => consumer.acknowledge(&record, Acknowledgement::Reject)?,
///             }
///         }
///     }
/// }
/// ```
///
/// It takes these properties besides those that [`Config`] lists. Where a new group starts, and
/// whether it reads only committed records, are settings of the group.
///
/// | Property | Default |
/// |---|---|
/// | `check.crcs` | `true` |
/// | `default.api.timeout.ms` | 60000; it bounds a commit and a close |
/// | `fetch.max.bytes` | 52428800 |
/// | `fetch.max.wait.ms` | 500 |
/// | `fetch.min.bytes` | 1 |
/// | `group.id` | required |
/// | `max.poll.interval.ms` | 300000 |
/// | `max.poll.records` | 500 |
/// | `share.acknowledgement.mode` | `implicit`, in which a poll or a commit accepts what the last poll gave; or `explicit` |
/// | `share.acquire.mode` | `batch_optimized`, which passes `max.poll.records` to end a batch; or `record_limit` |
pub struct ShareConsumer {
    member: Rc<Member>,
    tasks: Rc<Tasks>,
    has_polled: bool,
}

/// While this lives, `max.poll.interval.ms` does not run.
struct Polling<'a>(&'a Member);

impl Drop for Polling<'_> {
    fn drop(&mut self) {
        self.0.state.borrow_mut().idle_since = Some(self.0.cluster.runtime.now());
    }
}

impl ShareConsumer {
    /// Connects from within [`crate::run`] or a glommio executor, and panics anywhere else.
    pub async fn new(config: &Config) -> Result<ShareConsumer, Error> {
        let (runtime, network) = crate::executor::join();
        ShareConsumer::connect(&runtime, &network, config).await
    }

    #[doc(hidden)]
    pub async fn connect(
        runtime: &Runtime,
        network: &Rc<dyn Network>,
        config: &Config,
    ) -> Result<ShareConsumer, Error> {
        let (cluster, settings) =
            config.read(|config| Ok((ClusterSettings::read(config)?, Settings::read(config)?)))?;
        if settings.max_wait >= cluster.request_timeout {
            return Err(invalid("fetch.max.wait.ms", "it must be less than request.timeout.ms"));
        }
        let member =
            Rc::new(Member::new(Cluster::connect(runtime, network, cluster).await?, settings));
        let (tasks, [first, second, third]) =
            (Rc::<Tasks>::default(), [(); 3].map(|()| member.clone()));
        tasks.spawn(runtime, async move { first.keep_membership().await });
        tasks.spawn(runtime, async move { sender::find_leaders(&second).await });
        tasks.spawn(runtime, async move { sender::send_requests(&third).await });
        Ok(ShareConsumer { member, tasks, has_polled: false })
    }

    /// Takes records from `topics`, in place of any earlier subscription.
    ///
    /// The next poll joins the group. A topic that does not exist is read once it does.
    pub fn subscribe(&mut self, topics: &[&str]) -> Result<(), Error> {
        if topics.is_empty() {
            return Err(Error::misuse("a share consumer subscribes to at least one topic"));
        }
        let topics = subscription(topics)?;
        self.member.update(|state| state.partitions.subscribe(topics));
        Ok(())
    }

    /// The partitions that it takes records from now. Other members may have them too.
    pub fn assignment(&self) -> Vec<TopicPartition> {
        self.member.state.borrow().partitions.assignment()
    }

    /// Sends the acknowledgements that are waiting, and gives the next records, or none if
    /// `timeout` passes.
    ///
    /// In explicit mode, each record of the last poll must have been acknowledged. The records of
    /// a batch that is reported as corrupt are released. Lost connections and changes of leader
    /// are not errors here; [`commit`](Self::commit) tells of the acknowledgements that they cost.
    pub async fn poll(&mut self, timeout: Duration) -> Result<Vec<ShareRecord>, Error> {
        let member = &*self.member;
        let runtime = &member.cluster.runtime;
        let deadline = runtime.now() + timeout;
        member.update(|state| {
            if state.partitions.subscription().is_empty() {
                return Err(Error::misuse("subscribe before the first poll"));
            }
            if member.settings.is_explicit && state.held.has_unacknowledged() {
                return Err(Error::misuse("acknowledge each record before the next poll"));
            }
            flush(state, &member.settings);
            (state.wants_membership, state.idle_since) = (true, None);
            state.ask_for_records();
            Ok(())
        })?;
        self.has_polled = true;
        let _polling = Polling(member);
        // The acknowledgements go out now, even if this poll has no need to wait.
        runtime.yield_now().await;
        let found = member.progress.until_some(|| {
            let state = &mut *member.state.borrow_mut();
            member.work.notify();
            let found =
                state.failure.take().map(Err).or_else(|| state.take_records(runtime.now()).map(Ok));
            if found.is_none() {
                state.wants_membership = true;
                state.ask_for_records();
            }
            found
        });
        runtime.until(deadline, found).await.unwrap_or(Ok(Vec::new()))
    }

    /// Says what becomes of a record, with `share.acknowledgement.mode=explicit`.
    ///
    /// It is sent by the next poll, commit or close, and until then another call replaces it. A
    /// record that was renewed stays with the application, and no poll gives it again while its
    /// lock lasts.
    pub fn acknowledge(
        &self,
        record: &ShareRecord,
        acknowledgement: Acknowledgement,
    ) -> Result<(), Error> {
        if !self.member.settings.is_explicit {
            return Err(Error::misuse(
                "acknowledging a record needs share.acknowledgement.mode=explicit",
            ));
        }
        self.member.state.borrow_mut().held.acknowledge(record, acknowledgement);
        Ok(())
    }

    /// Sends the acknowledgements that are waiting, and gives each partition's outcome.
    ///
    /// That covers all acknowledgements since the last commit, also those that polls have sent.
    /// After an error in a partition, some of its records may be delivered again.
    pub async fn commit(&mut self) -> Result<BTreeMap<TopicPartition, Result<(), Error>>, Error> {
        self.member.update(|state| flush(state, &self.member.settings));
        self.wait_until(State::is_settled).await?;
        Ok(mem::take(&mut self.member.state.borrow_mut().held.outcomes))
    }

    /// How many records the brokers have confirmed as accepted, released or rejected.
    pub fn confirmed_records(&self) -> u64 {
        self.member.state.borrow().held.confirmed_records
    }

    /// The group's `share.record.lock.duration.ms`, once a broker has told it.
    pub fn lock_timeout(&self) -> Option<Duration> {
        self.member.state.borrow().lock_timeout
    }

    /// Sends the acknowledgements that are waiting, releases all other records, and leaves the
    /// group. It fails if one of those acknowledgements does.
    ///
    /// In implicit mode it releases the records of the last poll, so commit first if they are done.
    pub async fn close(self) -> Result<(), Error> {
        self.member.update(State::start_closing);
        let closed = self.wait_until(State::is_closed).await;
        self.tasks.stop();
        if self.has_polled {
            // The session's end does the same, later.
            _ = self.member.leave().await;
        }
        closed?;
        mem::take(&mut self.member.state.borrow_mut().held.outcomes).into_values().collect()
    }

    async fn wait_until(&self, holds: impl Fn(&State) -> bool) -> Result<(), Error> {
        let Member { cluster, settings, state, progress, .. } = &*self.member;
        let deadline = cluster.runtime.now() + settings.api_timeout;
        let waited =
            cluster.runtime.until(deadline, progress.until(|| holds(&state.borrow()))).await;
        waited.ok_or_else(|| Error::timed_out(API_TIMEOUT, None))
    }
}

impl Drop for ShareConsumer {
    fn drop(&mut self) {
        self.tasks.stop();
    }
}

fn flush(state: &mut State, settings: &Settings) {
    if !settings.is_explicit {
        state.held.accept_delivered();
    }
    state.held.flush();
}
