//! Gives each of a link's partitions to the fetcher for its leader at the source. One that comes
//! back is routed by new metadata, which also shows whether its topic is still the same.

use std::{
    cell::RefCell,
    collections::{BTreeMap, BTreeSet},
    rc::Rc,
    sync::Arc,
};

use futures_lite::future::or;
use ringmill_controller::{
    LinkChange,
    metadata::links::{Link, Stop},
};
use ringmill_core::{LeaderEpoch, Offset, PartitionId, TopicId, runtime::Priority};
use ringmill_storage::{FetchIsolation, ReadError, ReadLimit};

use super::{
    fetcher::{Fetcher, LinkContext},
    partition::{Counts, MirrorPartition, Setback},
    queue::Queue,
};
use crate::{
    host::Host,
    messages::{Failure, SourceRange},
    source::{Metadata, Source},
};

/// Leaves room for this cluster's own.
const MAX_SOURCE_EPOCH: LeaderEpoch = LeaderEpoch(1 << 30);

/// So that not every election at the source needs the controller here.
const SPARE_EPOCHS: i32 = 3;

pub struct Router {
    context: Rc<LinkContext>,
    link: Arc<Link>,
    pub queue: Rc<Queue>,
    fetchers: RefCell<BTreeMap<i32, Rc<Fetcher>>>,
}

/// What a round has to tell the controller.
#[derive(Default)]
struct Findings {
    epochs: Vec<(PartitionId, LeaderEpoch)>,
    changes: BTreeMap<TopicId, LinkChange>,
}

impl Router {
    pub fn start(host: Rc<Host>, link: Arc<Link>, counts: Rc<Counts>) -> Rc<Router> {
        let queue =
            Rc::new(Queue::new(host.runtime.clone(), host.settings.fetch_limits.fetch_backoff));
        let (throttle, is_closed) = (host.throttles.of(link.id), Default::default());
        throttle.set_rate(link.settings.bytes_per_second);
        let context =
            Rc::new(LinkContext { host, queue: queue.clone(), throttle, counts, is_closed });
        let router = Rc::new(Router { context, link, queue, fetchers: RefCell::default() });
        let this = router.clone();
        router.context.host.runtime.spawn(Priority::Request, async move {
            or(this.context.until_closed(), this.route_all()).await
        });
        router
    }

    /// Takes in a later state of its link. False if it cannot go on under that.
    pub fn adopt(&self, link: &Link) -> bool {
        self.context.throttle.set_rate(link.settings.bytes_per_second);
        !link.is_paused && link.settings.source == self.link.settings.source
    }

    pub fn close(&self) {
        self.context.is_closed.set(true);
    }

    pub fn forget(&self, id: PartitionId) {
        self.fetchers.borrow().values().for_each(|fetcher| fetcher.forget(id));
    }

    async fn route_all(&self) {
        let host = &self.context.host;
        loop {
            let due = self.queue.take().await;
            let started = host.runtime.now();
            if let Err(failure) = self.route(&due).await {
                for partition in due {
                    self.queue.set_back(partition, Setback::Retry(failure.message.clone()));
                }
            }
            // Lets more come due together, since each round costs as much as its topics are wide.
            let pause =
                (host.runtime.now() - started).min(host.settings.fetch_limits.fetch_backoff);
            host.runtime.sleep(pause).await;
        }
    }

    /// After an error none of them has been passed on.
    async fn route(&self, due: &[Rc<MirrorPartition>]) -> Result<(), Failure> {
        let host = &self.context.host;
        let source = host.source(&self.link).await?;
        let names = BTreeSet::from_iter(due.iter().map(|it| it.replica.topic()));
        let metadata = source.metadata(Some(names.into_iter().collect())).await?;
        let is_lost = |it: &&Rc<MirrorPartition>| {
            matches!(it.progress.borrow().setback, Some(Setback::OutOfRange))
        };
        let lost = Vec::from_iter(due.iter().filter(is_lost).map(|it| it.name()));
        let ranges = BTreeMap::from_iter(lost.iter().zip(source.ranges(&metadata, &lost).await));

        let mut findings = Findings::default();
        for partition in due {
            let range = ranges.get(&partition.name());
            match self.examine(partition, &metadata, range, &mut findings).await {
                _ if !partition.is_active() => {}
                Ok(broker) => self.fetcher(&source, broker).add(partition.clone()),
                Err(setback) => self.queue.set_back(partition.clone(), setback),
            }
            host.runtime.yield_if_needed().await;
        }
        let Findings { epochs, changes } = findings;
        let raise = (!epochs.is_empty()).then_some(LinkChange::RaiseEpochs(epochs));
        let changes = Vec::from_iter(changes.into_values().chain(raise));
        // If they get lost, their partitions come back with the same findings.
        if !changes.is_empty() {
            host.controller.change_links(changes).await;
        }
        Ok(())
    }

    /// Gives the broker to fetch from.
    async fn examine(
        &self,
        partition: &MirrorPartition,
        metadata: &Metadata,
        range: Option<&Result<SourceRange, Failure>>,
        findings: &mut Findings,
    ) -> Result<i32, Setback> {
        let (name, id, log) = (partition.name(), partition.id(), partition.replica.log());
        let retry = |failure: Failure| Setback::Retry(failure.message);
        // The sync of topics stops such a mirror, as it does one whose topic is gone.
        if metadata.topic(&name.0).map_err(retry)?.id != partition.mirror.source_topic {
            return Err(Setback::Retry(Stop::Recreated.to_string()));
        }
        let (broker, epoch) = metadata.leader(&name).map_err(retry)?;
        if Some(epoch) < log.last_epoch() {
            return Err(Setback::Retry(format!(
                "the source names a leader of the old epoch {epoch}"
            )));
        }
        let (end, setback) = (log.end_offset(), partition.progress.borrow().setback.clone());
        let truncated = |offset: Offset| {
            Stop::Truncated(format!(
                "{} parts from it at offset {offset}, and has copied up to {end}",
                partition.replica
            ))
        };
        let stop = match (setback, range.cloned().transpose().map_err(retry)?) {
            _ if epoch > MAX_SOURCE_EPOCH => {
                Some(Stop::Unreadable(format!("its leader epoch is {epoch}")))
            }
            (Some(Setback::Stop(stop)), _) => Some(stop),
            (Some(Setback::Diverged(at)), _) if !ends_in_gap(partition).await? => {
                Some(truncated(at))
            }
            (Some(Setback::Diverged(_)), _) => {
                partition.progress.borrow_mut().skips_epoch_check = true;
                None
            }
            (_, Some(range)) if range.end < end.0 => Some(truncated(Offset(range.end))),
            (_, Some(range)) => {
                partition.progress.borrow_mut().skip_to =
                    Some(Offset(range.start)).filter(|&it| it > end);
                None
            }
            (Some(Setback::MissedTombstones), _) => {
                findings
                    .changes
                    .entry(id.topic)
                    .or_insert(LinkChange::NoteMissedTombstones(id.topic));
                return Err(Setback::Retry("it waits for the controller".to_owned()));
            }
            _ => None,
        };
        if let Some(stop) = stop.filter(|_| partition.is_active()) {
            tracing::warn!("mirror {} stops, as {stop}", name.0);
            findings.changes.insert(id.topic, LinkChange::Stop(id.topic, Some(stop.clone())));
            return Err(Setback::Stop(stop));
        }
        if epoch >= partition.epoch() {
            findings.epochs.push((id, LeaderEpoch(epoch.0 + SPARE_EPOCHS)));
            return Err(Setback::Retry(
                "it waits for a leader epoch above the source's".to_owned(),
            ));
        }
        partition.progress.borrow_mut().source_epoch = epoch;
        Ok(broker)
    }

    fn fetcher(&self, source: &Rc<Source>, broker: i32) -> Rc<Fetcher> {
        let start = || Fetcher::start(self.context.clone(), source.clone(), broker);
        self.fetchers.borrow_mut().entry(broker).or_insert_with(start).clone()
    }
}

/// Whether the log's last epoch is a guess of ours, or of a batch that is gone.
async fn ends_in_gap(partition: &MirrorPartition) -> Result<bool, Setback> {
    let (log, limit) = (partition.replica.log(), ReadLimit { max_bytes: 1, at_least_one: true });
    match log.read(log.end_offset() + -1, limit, FetchIsolation::LogEnd).await {
        Ok(last) => Ok(last.batches().all(|it| it.record_count() == 0 && it.producer().is_none())),
        Err(ReadError::OutOfRange) => Ok(true),
        Err(error) => Err(Setback::Retry(error.to_string())),
    }
}
