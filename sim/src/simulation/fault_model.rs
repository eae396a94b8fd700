//! Which faults a cluster has promised to survive at a given moment. They are those of
//! docs/reference/guarantees.md, whether or not the code survives them.

use ringmill_core::UniqueId;

use super::{ClusterSpec, Fault, World, workload::Workload};

#[derive(Default)]
pub struct FaultModel {
    /// One node's disk at a time.
    loss: Option<Loss>,
    has_reassigned: bool,
}

/// A node has lost data, and the others have yet to make up for it.
struct Loss {
    node: usize,
    /// The directory id that it had, if it was a voter.
    voter: Option<UniqueId>,
    end: End,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum End {
    /// When all replicas are in sync again.
    InSync,
    /// When, as well, the quorum has replaced its voter.
    Replaced,
    /// Never, as the damage may not be noticed. The same disk may take more.
    Unnoticed,
    /// Never, as nothing shows when the quorum is done with it.
    Unknown,
}

impl Fault {
    pub(super) fn loses_data(self, spec: &ClusterSpec) -> bool {
        use Fault::*;
        match self {
            PowerLoss => !spec.fsyncs,
            WipedDisk | BitRot | BitRotWhileDown | FailedReads => true,
            RemovedFile | RemovedPartition | Rollback | EmptyMount => true,
            _ => false,
        }
    }
}

impl FaultModel {
    /// The node that may take more damage, while no other may.
    pub fn damaged_node(&self) -> Option<usize> {
        self.loss.as_ref().filter(|loss| loss.end == End::Unnoticed).map(|loss| loss.node)
    }

    /// Says whether the cluster has promised to survive `fault` now, and notes the data that it costs.
    /// Of a rollback this is the backup, which costs nothing.
    pub fn admit(&mut self, world: &World, workload: &Workload, fault: Fault, id: usize) -> bool {
        self.loss.take_if(|loss| loss.is_over(world));
        let (spec, node) = (&world.spec, &world.nodes[id]);
        match fault {
            // While a voter is being replaced, losing its new disk too would lose two votes of four.
            Fault::BitRot | Fault::FailedReads if self.damaged_node() == Some(id) => {
                !node.disk_faults.has_new_disk
            }
            Fault::PowerLossOfAll => spec.fsyncs,
            Fault::Rollback => self.loss.is_none() && spec.survives_the_disk_of(id),
            _ if fault.loses_data(spec) => self.admit_loss(world, workload, fault, id),
            Fault::ClockJumpOfWeeks => {
                let knows_the_time = !spec.serves_alone(id) || node.image().is_some();
                knows_the_time && world.nodes.iter().all(|it| !it.has_wrong_date)
            }
            Fault::SlowLookups | Fault::FailedLookups => spec.has_names,
            Fault::StoreOutage | Fault::SlowStore | Fault::FlakyStore => spec.tiering.is_some(),
            Fault::Reassignment => {
                let is_awaited = world.nodes.iter().any(|it| it.missing.is_some());
                let is_admitted = !is_awaited || spec.replication_factor > 1;
                self.has_reassigned |= is_admitted;
                is_admitted
            }
            _ => true,
        }
    }

    pub fn admit_loss(
        &mut self,
        world: &World,
        workload: &Workload,
        fault: Fault,
        id: usize,
    ) -> bool {
        self.loss.take_if(|loss| loss.is_over(world));
        let Some(image) = world.newest_image().filter(|_| self.loss.is_none()) else {
            return false;
        };
        let spec = &world.spec;
        // An only replica waits for its files, which must then cover nothing that was placed since.
        let can_wait = || {
            let is_seen = match fault {
                Fault::RemovedFile | Fault::RemovedPartition => true,
                // Without another directory, an only voter could not tell it from its first start.
                Fault::EmptyMount => !spec.serves_alone(id) || spec.has_second_dir,
                _ => false,
            };
            let is_placed = !self.has_reassigned && !workload.may_create_topics(&image);
            let held = image
                .topics()
                .flat_map(|it| &it.partitions)
                .filter(|it| it.replicas[0].0 == id as i32);
            let is_placed = is_placed && held.count() == world.nodes[id].replicas().count();
            let has_only_replicas = spec.replication_factor == 1 && spec.roles[id].is_broker();
            has_only_replicas && is_seen && is_placed && world.is_healthy()
        };
        if !spec.survives_the_disk_of(id) && !can_wait() {
            return false;
        }
        let voter = image.members().iter().find(|member| member.node_id.0 == id as i32);
        let end = match fault {
            Fault::BitRot | Fault::BitRotWhileDown | Fault::FailedReads => End::Unnoticed,
            Fault::WipedDisk => End::Replaced,
            // A lost index or checkpoint, too, may not be missed for long.
            Fault::RemovedFile if spec.survives_the_disk_of(id) => End::Unnoticed,
            Fault::Rollback | Fault::EmptyMount if voter.is_some() => End::Unknown,
            _ => End::InSync,
        };
        self.loss = Some(Loss { node: id, voter: voter.map(|it| it.directory_id), end });
        true
    }
}

impl Loss {
    fn is_over(&self, world: &World) -> bool {
        let node = &world.nodes[self.node];
        let is_replaced = || {
            let image = world.newest_image();
            image
                .is_some_and(|it| it.members().iter().all(|it| Some(it.directory_id) != self.voter))
        };
        let is_repaired = match self.end {
            End::InSync if !node.disk_faults.has_new_disk => true,
            End::InSync | End::Replaced => is_replaced(),
            End::Unnoticed | End::Unknown => false,
        };
        is_repaired && node.missing.is_none() && world.is_healthy()
    }
}
