//! The end of a run: the cluster must become healthy, its replicas equal, and its history sound.

use std::{
    collections::{BTreeMap, BTreeSet},
    rc::Rc,
    sync::Arc,
    time::Duration,
};

use ringmill_controller::metadata::Image;
use ringmill_core::{
    PartitionId,
    batch::{Batch, Inflater, Record},
    runtime::Tick,
};
use ringmill_replication::Replica;
use ringmill_storage::{FetchIsolation, ReadError, ReadLimit};

use super::{
    Failure, World, ensure,
    workload::{DEAD_LETTER_TOPIC, ShareClient, Topic},
};
use crate::history::{self, shares::Place};

impl World {
    /// Starts what is down, and waits until all replicas have all records and no transaction is open.
    pub fn settle(&mut self) -> Result<(), Failure> {
        self.wait_until("the cluster is healthy, and all its records are stable", |world| {
            (0..world.nodes.len()).for_each(|id| world.start(id));
            let mut ends = BTreeMap::new();
            let is_level = |(_, replica): (_, Rc<Replica>)| {
                let (log, end) = (replica.log(), replica.log().end_offset());
                // A transaction stays open in a mirror that a forced promotion has come too early for.
                let stable = if replica.state().is_mirror() {
                    log.high_watermark()
                } else {
                    log.last_stable()
                };
                let leads = replica.check_leader(None).is_ok();
                (leads || !replica.may_be_short())
                    && stable.offset == end
                    && *ends.entry(replica.id()).or_insert(end) == end
            };
            // The metadata does not show that an only replica is offline.
            let assigned = |image: Arc<Image>| {
                image.topics().flat_map(|it| &it.partitions).map(|it| it.replicas.len()).sum()
            };
            world.is_healthy()
                && world.replicas().all(is_level)
                && world.newest_image().map(assigned) == Some(world.replicas().count())
        })
    }

    /// No fault may be under way, and no client at work.
    pub fn audit(&mut self) -> Result<(), Failure> {
        self.settle()?;
        let leaders = self.replicas().filter(|(_, replica)| replica.check_leader(None).is_ok());
        let ends = BTreeMap::from_iter(leaders.map(|(_, replica)| {
            ((replica.topic().to_owned(), replica.id().index), replica.log().end_offset().0)
        }));
        self.perform("all records and offsets are read", async move |it| {
            it.read_everything(ends).await
        })??;
        let anomalies = history::check(&self.state.history.borrow());
        let first = &anomalies[..anomalies.len().min(3)];
        ensure!(anomalies.is_empty(), "{} anomalies in the history: {first:?}", anomalies.len());
        self.compare_logs()
    }

    /// Has the group finish the topic, and then checks what has become of each record.
    pub fn audit_share_group(&mut self, topic: Topic) -> Result<(), Failure> {
        self.settle()?;
        let name = topic.name;
        self.perform("the share group has no lag", async move |it| {
            ShareClient(it).drain(topic).await
        })?;
        // Only now do the dead letters stand still. It also has any damage repaired.
        self.compare_logs()?;
        let (mut records, mut letters) = (BTreeSet::new(), BTreeSet::new());
        let image = self.newest_image().expect("the cluster has settled");
        let topics = [name, DEAD_LETTER_TOPIC].into_iter().filter_map(|it| image.topic(it));
        for (id, _) in topics.flat_map(|it| it.partitions_with_ids()) {
            let (index, (replica, bytes)) = (id.index, read(self, id)?);
            let mut inflater = Inflater::new(usize::MAX);
            for batch in Batch::all(&bytes).filter(|it| !it.is_control()) {
                for record in batch.records(&mut inflater).into_iter().flatten().flatten() {
                    match replica.topic() == name {
                        true => records.insert((
                            index,
                            batch.base_offset().0 + i64::from(record.offset_delta),
                        )),
                        false => {
                            letters.insert(source_of(&record).expect("a letter names its record"))
                        }
                    };
                }
            }
        }
        self.state.shares.borrow().check(&records, &letters).map_err(Failure)
    }

    /// Reads every replica whole, and fails if it differs from its peers.
    pub fn compare_logs(&mut self) -> Result<(), Failure> {
        // A read that meets damage starts a repair.
        let deadline = self.now() + Duration::from_secs(10);
        while !self.compare_replicas(deadline)? {
            self.run_for(Duration::from_millis(600), |_| false)?;
        }
        Ok(())
    }

    /// Each replica deletes and compacts at its own pace, so only logs that do neither can be equal.
    /// False if one has turned out to be damaged, has moved to another shard, or has grown.
    fn compare_replicas(&mut self, deadline: Tick) -> Result<bool, Failure> {
        self.settle()?;
        let mut firsts = BTreeMap::new();
        let is_trimmed = |it: &Replica| self.state.may_trim(it.topic());
        let keeps_all = |it: &Replica| it.log().config().compaction.is_none() && !is_trimmed(it);
        for (node, replica) in Vec::from_iter(self.replicas().filter(|(_, it)| keeps_all(it))) {
            let read = replica.clone();
            let bytes = self.perform("a replica is read", async move |_| read_all(&read).await)?;
            let has_moved = !self.nodes[node].replicas().any(|it| Rc::ptr_eq(&it, &replica));
            let may_fail = has_moved || self.nodes[node].disk_faults.is_damaged;
            if bytes.is_err() && may_fail && self.now() < deadline {
                return Ok(false);
            }
            let bytes = bytes.map_err(|it| Failure(format!("{replica} on node {node}: {it}")))?;
            let producers = replica.log().producers().into_iter();
            let producers =
                BTreeMap::from_iter(producers.map(|(id, it)| (id, (it.epoch, it.last_sequence))));
            let first = firsts.entry(replica.id()).or_insert((bytes.clone(), producers.clone()));
            // No client writes to a mirror, but its link may, and a throttled one for long.
            let has_grown = bytes.len() > first.0.len() && bytes.starts_with(&first.0);
            let is_behind = bytes.len() < first.0.len() && first.0.starts_with(&bytes);
            if replica.state().is_mirror() && (has_grown || is_behind && self.now() < deadline) {
                return Ok(false);
            }
            ensure!(first.0 == bytes, "{replica} on node {node} has other bytes than its peers");
            ensure!(
                first.1 == producers || may_know_source(&replica),
                "{replica} on node {node} knows other producers than its peers"
            );
        }
        Ok(true)
    }
}

fn source_of(letter: &Record<'_>) -> Option<Place> {
    let number = |key: &str| {
        let (_, value) = letter.headers().find(|(name, _)| *name == key.as_bytes())?;
        str::from_utf8(value?).ok()?.parse::<i64>().ok()
    };
    Some((number("__dlq.errors.partition")? as i32, number("__dlq.errors.offset")?))
}

pub(super) fn leader(world: &World, id: PartitionId) -> Option<(usize, Rc<Replica>)> {
    world.replicas().find(|(_, it)| it.id() == id && it.check_leader(None).is_ok())
}

/// A read that meets damage starts a repair, and a replica may move meanwhile.
pub(super) fn read(world: &mut World, id: PartitionId) -> Result<(Rc<Replica>, Vec<u8>), Failure> {
    for _ in 0..20 {
        world.settle()?;
        if let Some((_, replica)) = leader(world, id) {
            let read = replica.clone();
            if let Ok(bytes) =
                world.perform("a log is read", async move |_| read_all(&read).await)?
            {
                return Ok((replica, bytes));
            }
        }
        world.run_for(Duration::from_millis(600), |_| false)?;
    }
    Err(Failure(format!("no progress: {id:?} cannot be read")))
}

async fn read_all(replica: &Replica) -> Result<Vec<u8>, ReadError> {
    let (log, limit) =
        (replica.log(), ReadLimit { max_bytes: usize::MAX >> 1, at_least_one: true });
    let (mut bytes, mut next, mut failed_at) = (Vec::new(), log.start_offset(), Vec::new());
    while next < log.end_offset() {
        // Only a consumer is given what the bucket has.
        let is_tiered = log.config().tiering.is_enabled() && next < log.high_watermark().offset;
        let isolation =
            if is_tiered { FetchIsolation::HighWatermark } else { FetchIsolation::LogEnd };
        let fetched = match log.read(next, limit, isolation).await {
            // The loads of a manifest, an index and a block may each have failed for an earlier reader.
            Err(ReadError::Remote(_)) if failed_at.iter().filter(|&&it| it == next).count() < 3 => {
                failed_at.push(next);
                continue;
            }
            fetched => fetched?,
        };
        for batch in fetched.batches() {
            bytes.extend_from_slice(batch.bytes());
            next = batch.end_offset();
        }
    }
    Ok(bytes)
}

/// A follower that was behind at a promotion forgets the source's producers with the first batch
/// after it, or when it comes to lead.
fn may_know_source(replica: &Replica) -> bool {
    let log = replica.log();
    !replica.state().is_mirror() && log.mirrored_end() == Some(log.end_offset())
}
