//! Makes one controller the only voter, after half or more of the voters have lost their logs.
//!
//! Its log may be behind what they committed. So every counter skips far ahead, and nothing is
//! trusted that says which replica has a partition's records.

use std::path::Path;

use ringmill_core::{BrokerEpoch, LeaderEpoch, PartitionId, UniqueId, runtime::Runtime};

use super::{
    inspection::latest_image,
    items::{self, Owner},
    log_file::{LOG_NAME, LogFile},
    rollback::{GENERATION_ENTRIES, PRODUCER_IDS_PER_TERM, clock_term},
    store::Store,
};
use crate::{
    error::ControllerError,
    metadata::{Broker, BrokerState, Image, Member, MetadataVersions, Partition, records::Record},
};

/// A copy of the log, beside it.
const BACKUP_NAME: &str = "metadata.log.before-recovery";
const SKIPPED_TERMS: u64 = 1 << 20;
/// Epochs have 31 bits, which leaves room for a thousand recoveries.
const SKIPPED_EPOCHS: i32 = 1 << 20;
const SKIPPED_PRODUCER_IDS: i64 = 1 << 40;

/// Rewrites the log in `directory`, which no process may be using. A crash leaves the old or the new.
pub async fn recover_quorum(runtime: &Runtime, directory: &Path) -> Result<(), ControllerError> {
    let path = directory.join(LOG_NAME);
    let unreadable = |reason| ControllerError::unreadable(&path, reason);
    let parse = |bodies: &[&[u8]]| {
        let old = Store::recover(bodies).map_err(unreadable)?;
        recovered(&old, clock_term(runtime), runtime.random()).map_err(unreadable)
    };
    let opened = LogFile::open(runtime.clone(), directory, parse).await?;
    let (mut file, mut store) =
        opened.ok_or_else(|| ControllerError::LogMissing { path: path.clone() })?;
    let disk = runtime.disk();
    disk.replace_file(&directory.join(BACKUP_NAME), disk.read(&path, 0..u64::MAX).await?).await?;
    file.replace(&store.trim()).await
}

/// The old quorum may have skipped to `clock_term` without this controller.
fn recovered(old: &Store, clock_term: u64, random: u64) -> Result<Store, String> {
    // Entries that are not known to have committed may well have.
    let mut image = latest_image(old)?;
    let own = image.members().iter().find(|it| it.raft_id == old.owner.raft_id);
    let own = own.filter(|_| image.cluster_id() != UniqueId::NONE);
    let own = own.ok_or("this controller has not copied the cluster's metadata yet")?;
    // Under a new directory id it takes no message of the old quorum.
    let own = Member {
        is_voter: true,
        versions: MetadataVersions::SUPPORTED,
        ..own.with_new_log(random)
    };
    let index = (image.index() / GENERATION_ENTRIES + 1) * GENERATION_ENTRIES;
    let term = old.hard_state.term.max(clock_term) + SKIPPED_TERMS;
    let next_producer_id = image.next_producer_id().max(clock_term as i64 * PRODUCER_IDS_PER_TERM);

    let mut records = vec![
        Record::Members(members(&image, &own)),
        Record::NextProducerId(next_producer_id + SKIPPED_PRODUCER_IDS),
    ];
    records.extend(image.brokers().map(|broker| {
        // This ends the registration of a process that still runs.
        let (epoch, incarnation) = (BrokerEpoch(index as i64), UniqueId::NONE);
        Record::SetBroker(Broker {
            epoch,
            incarnation,
            state: BrokerState::Fenced,
            ..broker.clone()
        })
    }));
    for topic in image.topics() {
        let changes = topic
            .partitions_with_ids()
            .map(|(id, it)| Some((id.index, leaderless(it, clock_term as i32)?)));
        let changes = changes.collect::<Option<_>>().ok_or("a partition has no epochs left")?;
        records.push(Record::ChangePartitions((topic.id, changes)));
    }
    records.into_iter().try_for_each(|it| image.replay(it)).map_err(|error| error.to_string())?;

    let mut store =
        Store::starting_from(&items::Snapshot { index, term, records: image.snapshot() })?;
    store.owner = Owner::from(&own);
    store.hard_state = items::HardState { term, vote: 0, commit: index }.into();
    Ok(store)
}

/// The survivor, and a placeholder for each other voter.
fn members(image: &Image, own: &Member) -> Vec<Member> {
    let mut members = vec![own.clone()];
    for old in image.members().iter().rev().filter(|it| it.is_voter || it.is_placeholder()) {
        if members.iter().all(|it| it.node_id != old.node_id) {
            members.push(old.placeholder());
        }
    }
    members
}

fn leaderless(old: &Partition, least_epoch: i32) -> Option<Partition> {
    // One that is in both lists has only shown a sign of loss.
    let may_be_whole = |id: &_| !old.emptied.contains(id) || old.elr.contains(id);
    Some(Partition {
        leader: None,
        last_leader: None,
        isr: Vec::new(),
        elr: old.replicas.iter().copied().filter(may_be_whole).collect(),
        leader_epoch: LeaderEpoch(old.leader_epoch.0.max(least_epoch).checked_add(SKIPPED_EPOCHS)?),
        partition_epoch: old.partition_epoch.checked_add(SKIPPED_EPOCHS)?,
        ..old.clone()
    })
}

impl Image {
    /// Whether a broker may delete its directory of a partition that is not assigned to it. Metadata
    /// that has been recovered may lack the partition, or the move that brought it there.
    pub fn may_delete_replica(&self, id: PartitionId) -> bool {
        let is_recovered = self.index() >= GENERATION_ENTRIES;
        self.was_deleted(id.topic)
            || self.partition(id).is_some_and(|(_, it)| !is_recovered || it.leader.is_some())
    }
}
