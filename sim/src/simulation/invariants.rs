//! What must hold of the brokers' own state at any moment, whatever clients happen to see.

use std::{collections::BTreeMap, sync::Arc};

use ringmill_controller::metadata::Image;
use ringmill_core::{BrokerId, LeaderEpoch, Offset, PartitionId};
use ringmill_replication::Replica;
use rustc_hash::FxHashMap;

use super::{Failure, Node, ensure, link::UNCLEAN_TOPIC, log_capture::Entry, workload::KEPT_TOPIC};

#[derive(Default)]
pub struct Invariants {
    partitions: FxHashMap<PartitionId, Known>,
    /// The first that any broker had at each index of the metadata log.
    images: BTreeMap<u64, Arc<Image>>,
    /// The index of each node's image at the last check.
    checked_images: BTreeMap<usize, u64>,
    /// The term and the vote that each voter has last stored, and its node.
    ballots: BTreeMap<u64, (u64, u64, Option<usize>)>,
    controllers_by_term: BTreeMap<String, Option<usize>>,
}

#[derive(Default)]
struct Known {
    leaders: BTreeMap<LeaderEpoch, usize>,
    /// The highest high watermark of any leader, and the partition epoch that this leader was in.
    committed: (Offset, i32),
    /// For each high watermark that any replica has had, the epoch of the record before it.
    epochs: FxHashMap<Offset, LeaderEpoch>,
    /// The last run of each node in which it was in the ISR.
    in_sync_runs: BTreeMap<usize, u32>,
}

impl Invariants {
    pub fn check_node(&mut self, id: usize, node: &Node) -> Result<(), Failure> {
        if let Some(image) = node.image()
            && self.checked_images.insert(id, image.index()) != Some(image.index())
        {
            let first = self.images.entry(image.index()).or_insert_with(|| image.clone());
            let is_same = Arc::ptr_eq(first, &image) || *first == image;
            ensure!(is_same, "node {id} has other metadata at index {}", image.index());
        }
        node.replicas()
            .filter(|it| it.topic() != UNCLEAN_TOPIC)
            .try_for_each(|it| self.partitions.entry(it.id()).or_default().check(id, node, &it))
    }

    /// A disk that was rolled back has forgotten its votes, through no fault of the node's.
    pub fn excuse_votes(&mut self, id: usize) {
        self.ballots.retain(|_, ballot| ballot.2 != Some(id));
    }

    pub fn check_entry(&mut self, entry: &Entry) -> Result<(), Failure> {
        if let Some(term) = entry.text.strip_prefix("now the active controller, in epoch ") {
            let earlier = self.controllers_by_term.insert(term.to_owned(), entry.host);
            ensure!(earlier.is_none(), "term {term} has a second active controller");
        }
        if let [Some(voter), Some(term), Some(vote)] =
            ["voter", "term", "vote"].map(|name| entry.number(name))
            && let Some((old_term, old_vote, _)) =
                self.ballots.insert(voter, (term, vote, entry.host))
        {
            let is_kept = term > old_term || term == old_term && [0, vote].contains(&old_vote);
            ensure!(is_kept, "voter {voter} has forgotten its vote of term {old_term}");
        }
        Ok(())
    }
}

impl Known {
    fn check(&mut self, node: usize, machine: &Node, replica: &Replica) -> Result<(), Failure> {
        let (log, state, own) = (replica.log(), replica.state(), BrokerId(node as i32));
        let watermark = log.high_watermark().offset;
        // A copy of a compacted log may put the offsets that it lacks in another epoch.
        let epoch_before = |end: Offset| {
            log.epoch_at(end + -1).filter(|_| end > log.start_offset().max(log.clean_end()))
        };
        if let Some(epoch) = epoch_before(watermark) {
            let first = *self.epochs.entry(watermark).or_insert(epoch);
            ensure!(
                first == epoch,
                "{replica} on node {node} differs below its high watermark {watermark}"
            );
        }
        ensure!(
            replica.topic() != KEPT_TOPIC || log.start_offset() == Offset(0),
            "{replica} on node {node} has deleted the records before {}, which have not expired",
            log.start_offset()
        );
        let is_leader = replica.check_leader(None).is_ok();
        if is_leader {
            let (epoch, first) = (state.leader_epoch, self.leaders.entry(state.leader_epoch));
            ensure!(*first.or_insert(node) == node, "{replica} has two leaders in epoch {epoch}");
            if watermark > self.committed.0 {
                self.committed = (watermark, state.partition_epoch);
            }
        }
        let (committed, known_since) = self.committed;
        // Should it lead before it has copied what was restored, it takes that from the bucket.
        let restored =
            machine.image().and_then(|it| Some(it.restore()?.partition(replica.id())?.end));
        if state.partition_epoch < known_since || !is_leader && Some(committed) <= restored {
            return Ok(());
        }
        let in_sync_run = self.in_sync_runs.entry(node).or_default();
        let membership = if state.isr.contains(&own) {
            *in_sync_run = machine.runs;
            if is_leader { "leads" } else { "is in the ISR" }
        } else if state.elr.contains(&own) && machine.tampered_run < Some(*in_sync_run) {
            // One that was tampered with is only a candidate, whose log is compared with others.
            "may be elected"
        } else {
            return Ok(());
        };
        let is_same = (epoch_before(committed).zip(self.epochs.get(&committed)))
            .is_none_or(|(own, first)| own == *first);
        ensure!(
            log.stored_offset() >= committed && is_same,
            "{replica} on node {node} {membership}, and lacks committed records before {committed}: \
             its log ends at {}",
            log.stored_offset()
        );
        Ok(())
    }
}
