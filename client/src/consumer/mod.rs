//! The consumer, as the application sees it.

mod assignment;
mod fetch_buffer;
mod fetch_session;
mod fetcher;
mod group;
mod records;
mod settings;
#[cfg(test)]
mod tests;

use std::{collections::BTreeSet, future::pending, rc::Rc, time::Duration};

use futures_lite::future::{or, poll_once};
pub use records::{ConsumerRecord, Records};
use ringmill_core::{
    batch::Inflater,
    runtime::{Network, Runtime},
};

use self::{
    fetch_buffer::Fetched,
    fetcher::Fetcher,
    group::Group,
    settings::{GroupSettings, Settings},
};
use crate::{
    Config, Error, GroupMetadata, PartitionOffset, TopicPartition,
    cluster::{Cluster, ClusterSettings},
    config::invalid,
};

pub(crate) const API_TIMEOUT: &str = "default.api.timeout.ms";
/// A batch that decompresses to more is reported as corrupt.
pub(crate) const MAX_INFLATED_BYTES: usize = 1 << 30;
const MAX_TOPIC_NAME_BYTES: usize = 249;

/// Where to read a partition from.
///
/// One that is not an offset is looked up in the next [`Consumer::poll`] or [`Consumer::position`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Position {
    /// The first record that the broker still has.
    Earliest,
    /// The end of the partition.
    Latest,
    /// The first record at or after this offset.
    Offset(i64),
    /// The first record at or after this time, in milliseconds since 1970, or else the end.
    Timestamp(i64),
    /// The group's committed offset, or else what `auto.offset.reset` says.
    Committed,
}

/// What [`Consumer::poll_event`] finds.
#[derive(Debug)]
#[non_exhaustive]
pub enum Event<'a> {
    /// The next records.
    Records(Records<'a>),
    /// A rebalance has ended, and has added these partitions, if any. They are read from their
    /// committed offsets, unless the application seeks before it polls again.
    Assigned(Vec<TopicPartition>),
    /// These partitions are revoked in the next poll. Now is the time to commit them.
    Revoking(Vec<TopicPartition>),
    /// The consumer was removed from its group, and others may be reading these partitions already.
    /// It is too late to commit them. The next poll joins again.
    Lost(Vec<TopicPartition>),
}

/// Reads the partitions that are assigned to it, by hand or by a group, following their leaders.
///
/// Each of its calls may be cancelled without losing a record. A member's heartbeats are a task on
/// the same executor, so work that blocks the thread must take less than `session.timeout.ms`
/// between two polls. Dropping the consumer commits nothing and leaves its group waiting for that
/// timeout, so [`close`](Self::close) it.
///
/// It takes these properties besides those that [`Config`] lists:
///
/// | Property | Default |
/// |---|---|
/// | `allow.auto.create.topics` | `false`, unlike Kafka; it applies to subscriptions |
/// | `auto.commit.interval.ms` | 5000 |
/// | `auto.offset.reset` | `latest`; or `earliest`, or `none` |
/// | `check.crcs` | `true` |
/// | `default.api.timeout.ms` | 60000 |
/// | `enable.auto.commit` | `true` if there is a `group.id` |
/// | `fetch.max.bytes` | 52428800 |
/// | `fetch.max.wait.ms` | 500 |
/// | `fetch.min.bytes` | 1 |
/// | `group.id`, `group.instance.id` | none |
/// | `group.protocol` | `classic`; or `consumer`, in which the broker assigns (KIP-848) |
/// | `isolation.level` | `read_uncommitted` |
/// | `max.partition.fetch.bytes` | 1048576 |
/// | `max.poll.interval.ms` | 300000 |
/// | `max.poll.records` | no limit, unlike Kafka, since a poll gives at most one batch |
/// | `metadata.max.age.ms` | 300000; how soon a member looks at its topics again |
///
/// These belong to one `group.protocol`, and are refused with the other:
///
/// | Property | Protocol | Default |
/// |---|---|---|
/// | `heartbeat.interval.ms` | `classic` | 3000 |
/// | `partition.assignment.strategy` | `classic` | `range,cooperative-sticky`; also `roundrobin`, `sticky`, or Kafka's classes for them |
/// | `session.timeout.ms` | `classic` | 45000 |
/// | `group.remote.assignor` | `consumer` | the broker's first |
pub struct Consumer {
    fetcher: Fetcher,
    group: Option<Group>,
    /// What the last [`Records`] borrow from.
    current_batch: Option<Fetched>,
    inflater: Inflater,
}

/// What a poll has found, before anything is borrowed.
enum Found {
    Batch(Fetched),
    Change(Event<'static>),
}

impl Consumer {
    /// Connects from within [`crate::run`] or a glommio executor, and panics anywhere else.
    pub async fn new(config: &Config) -> Result<Consumer, Error> {
        let (runtime, network) = crate::executor::join();
        Consumer::connect(&runtime, &network, config).await
    }

    #[doc(hidden)]
    pub async fn connect(
        runtime: &Runtime,
        network: &Rc<dyn Network>,
        config: &Config,
    ) -> Result<Consumer, Error> {
        let (cluster, settings, group) = config.read(|config| {
            Ok((
                ClusterSettings::read(config)?,
                Settings::read(config)?,
                GroupSettings::read(config)?,
            ))
        })?;
        if settings.max_wait >= cluster.request_timeout {
            return Err(invalid("fetch.max.wait.ms", "it must be less than request.timeout.ms"));
        }
        let cluster = Rc::new(Cluster::connect(runtime, network, cluster).await?);
        let group = group.map(|settings| Group::new(cluster.clone(), settings));
        let member = group.as_ref().map(|group| group.member.clone());
        let fetcher = Fetcher::new(cluster, settings, member);
        Ok(Consumer {
            fetcher,
            group,
            current_batch: None,
            inflater: Inflater::new(MAX_INFLATED_BYTES),
        })
    }

    /// How many partitions `topic` has. It is an error if the broker does not know the topic.
    pub async fn partition_count(&self, topic: &str) -> Result<i32, Error> {
        let Fetcher { cluster, settings, .. } = &self.fetcher;
        let attempt = async || cluster.metadata(&[topic.into()], false).await;
        let metadata = cluster.retry((API_TIMEOUT, settings.api_timeout), attempt).await?;
        Ok(metadata.leaders(topic)?.len() as i32)
    }

    /// Adds a partition to those that are read, starting from `position`.
    pub fn assign(&mut self, topic: &str, partition: i32, position: Position) {
        self.fetcher.assignment.assign((topic.into(), partition), position);
    }

    /// Shares `topics` with the other members of `group.id`, in place of any earlier subscription.
    ///
    /// The next poll joins the group. A topic that does not exist is read once it does.
    pub fn subscribe(&mut self, topics: &[&str]) -> Result<(), Error> {
        let topics = subscription(topics)?;
        self.group.as_mut().ok_or_else(no_group)?.subscribe(topics);
        Ok(())
    }

    /// The partitions that are assigned now.
    pub fn assignment(&self) -> Vec<TopicPartition> {
        group::named(self.fetcher.assignment.keys())
    }

    /// Moves within an assigned partition, and forgets what was fetched from it.
    pub fn seek(&mut self, topic: &str, partition: i32, position: Position) -> Result<(), Error> {
        self.fetcher.assignment.next_offset(&(topic.into(), partition))?;
        self.assign(topic, partition, position);
        Ok(())
    }

    /// Gives no records of an assigned partition until it is resumed or assigned again by the
    /// group.
    pub fn pause(&mut self, topic: &str, partition: i32) -> Result<(), Error> {
        self.fetcher.assignment.set_paused(&(topic.into(), partition), true)
    }

    /// Undoes [`pause`](Self::pause).
    pub fn resume(&mut self, topic: &str, partition: i32) -> Result<(), Error> {
        self.fetcher.assignment.set_paused(&(topic.into(), partition), false)
    }

    /// The offset at which reading an assigned partition goes on. It is looked up if need be.
    pub async fn position(&mut self, topic: &str, partition: i32) -> Result<i64, Error> {
        let (key, fetcher) = ((topic.into(), partition), &mut self.fetcher);
        let runtime = fetcher.cluster.runtime.clone();
        let deadline = runtime.now() + fetcher.settings.api_timeout;
        loop {
            if let Some(offset) = fetcher.assignment.next_offset(&key)? {
                return Ok(offset);
            }
            fetcher.start_lookups()?;
            match runtime.until(deadline, fetcher.next_reply()).await {
                Some(reply) => fetcher.take_reply(reply)?,
                None => {
                    return Err(Error::timed_out(
                        API_TIMEOUT,
                        fetcher.assignment.last_error.take(),
                    ));
                }
            }
        }
    }

    /// Where reading goes on, in each assigned partition whose position has been looked up.
    pub fn positions(&self) -> Vec<PartitionOffset> {
        self.fetcher.assignment.positions()
    }

    /// The next records, or `None` if there are none within `timeout`.
    ///
    /// The position moves past all of them, or past a batch that is reported as corrupt. Lost
    /// connections, changes of leader and rebalances are handled here, and are not errors.
    /// Automatic commits cover only what earlier polls gave.
    pub async fn poll(&mut self, timeout: Duration) -> Result<Option<Records<'_>>, Error> {
        match self.find(timeout, false).await? {
            Some(Found::Batch(fetched)) => self.open_batch(fetched).map(Some),
            _ => Ok(None),
        }
    }

    /// As [`poll`](Self::poll), and also tells when the group changes the assignment.
    pub async fn poll_event(&mut self, timeout: Duration) -> Result<Option<Event<'_>>, Error> {
        Ok(match self.find(timeout, true).await? {
            Some(Found::Batch(fetched)) => Some(Event::Records(self.open_batch(fetched)?)),
            Some(Found::Change(change)) => Some(change),
            None => None,
        })
    }

    /// Commits the [`positions`](Self::positions) for the group.
    pub async fn commit(&mut self) -> Result<(), Error> {
        self.commit_offsets(&self.positions()).await
    }

    /// Commits `offsets` for the group. [`Error::Rebalanced`] means that the records since the last
    /// commit may be read again.
    pub async fn commit_offsets(&mut self, offsets: &[PartitionOffset]) -> Result<(), Error> {
        let group = self.group.as_ref().ok_or_else(no_group)?;
        group.commit(offsets, self.fetcher.settings.api_timeout).await
    }

    /// The group's committed offset for a partition, if it has one.
    pub async fn committed(&self, topic: &str, partition: i32) -> Result<Option<i64>, Error> {
        let member = &self.group.as_ref().ok_or_else(no_group)?.member;
        let attempt = async || member.committed(&[(topic.into(), partition)]).await;
        let limit = (API_TIMEOUT, self.fetcher.settings.api_timeout);
        let found = member.cluster.retry(limit, attempt).await?;
        Ok(found.first().map(|found| found.offset).filter(|&offset| offset >= 0))
    }

    /// For [`Producer::send_offsets_to_transaction`](crate::Producer::send_offsets_to_transaction).
    pub fn group_metadata(&self) -> Result<GroupMetadata, Error> {
        Ok(self.group.as_ref().ok_or_else(no_group)?.metadata_for_transaction())
    }

    /// Commits the positions if commits are automatic, and leaves the group.
    pub async fn close(self) -> Result<(), Error> {
        let (offsets, timeout) = (self.positions(), self.fetcher.settings.api_timeout);
        let left = match self.group {
            Some(group) => group.close(&offsets, timeout).await,
            None => Ok(()),
        };
        self.fetcher.close().await;
        left
    }

    async fn find(
        &mut self,
        timeout: Duration,
        reports_rebalances: bool,
    ) -> Result<Option<Found>, Error> {
        let Consumer { fetcher, group, .. } = self;
        let _polling = match group {
            Some(group) => Some(group.start_poll().await),
            None => None,
        };
        let mut deadline = None;
        loop {
            if let Some(group) = group {
                match group.advance_rebalance(&mut fetcher.assignment)? {
                    Some(change) if reports_rebalances => return Ok(Some(Found::Change(change))),
                    Some(_) => continue,
                    None => group.commit_if_due(&fetcher.assignment),
                }
            }
            if let Some(fetched) = fetcher.assignment.buffer.next_batch() {
                return Ok(Some(Found::Batch(fetched)));
            }
            self.current_batch = None;
            self.inflater.trim();
            let runtime = fetcher.cluster.runtime.clone();
            let deadline = *deadline.get_or_insert_with(|| runtime.now() + timeout);
            let next_commit = group.as_ref().and_then(|group| group.next_commit);
            let wake_at = next_commit.map_or(deadline, |due| due.min(deadline));
            let group_change = async {
                let Some(Group { member, .. }) = &group else { return pending().await };
                member.changed.until(|| member.state.borrow().needs_poll()).await;
                None
            };
            fetcher.start_fetches()?;
            match runtime
                .until(wake_at, or(async { Some(fetcher.next_reply().await) }, group_change))
                .await
            {
                Some(Some(reply)) => fetcher.take_reply(reply)?,
                None if wake_at == deadline => {
                    // Or a caller that never waits would never let an answer come.
                    if timeout.is_zero() {
                        runtime.yield_now().await;
                    }
                    return Ok(None);
                }
                _ => continue,
            }
            // The broker works on the next fetch while the application reads this one.
            fetcher.start_fetches()?;
            if let Some(reply) = poll_once(fetcher.next_reply()).await {
                fetcher.take_reply(reply)?;
            }
        }
    }

    fn open_batch(&mut self, fetched: Fetched) -> Result<Records<'_>, Error> {
        let Fetcher { assignment, settings, .. } = &mut self.fetcher;
        let (records, rest) =
            Records::open(self.current_batch.insert(fetched), settings, &mut self.inflater)?;
        rest.into_iter().for_each(|rest| assignment.buffer.put_back(rest));
        Ok(records)
    }
}

pub(crate) fn subscription(topics: &[&str]) -> Result<BTreeSet<Rc<str>>, Error> {
    if topics.iter().any(|topic| !(1..=MAX_TOPIC_NAME_BYTES).contains(&topic.len())) {
        return Err(Error::misuse("a topic's name has 1 to 249 characters"));
    }
    Ok(topics.iter().map(|&topic| topic.into()).collect())
}

fn no_group() -> Error {
    invalid("group.id", "subscriptions and committed offsets need it")
}
