//! Runs the coordinators' state machines, each on the shard that leads its partition.

mod routing;
mod shard;

use std::{cell::RefCell, collections::BTreeMap, rc::Rc};

use kafka_protocol::ResponseError;
use ringmill_config::{CoordinatorSettings, InternalTopic};
use ringmill_coordinator::StateMachine;
use ringmill_core::PartitionId;

pub use self::{
    routing::{coordinator_of, decide_all, locate, on_coordinator},
    shard::CoordinatorShard,
};
use super::security::Resource;
use crate::{
    limits::Limits,
    memory_budget::MemoryBudget,
    shard::{Locals, Shard},
};

/// What the broker needs to host one kind of state machine.
pub trait Coordinator: StateMachine + Sized + 'static {
    const DESCRIPTOR: Descriptor;
    /// The broker's state beside one machine. It is dropped with it.
    type Extra: Default;

    fn new(settings: &CoordinatorSettings) -> Self;
    /// Takes what a call has left besides its records, which have been appended.
    fn after_call(&mut self, extra: &mut Self::Extra, coordinator: &Rc<CoordinatorShard<Self>>);
    /// Adds any further state that it keeps on each shard.
    fn install(_: &mut Locals) {}
    fn on_topic_deletion(_: &Rc<CoordinatorShard<Self>>) {}
}

/// What the rest of the broker knows of a coordinator.
pub struct Descriptor {
    /// The internal topic that holds its state.
    pub topic: &'static str,
    pub topic_settings: fn(&CoordinatorSettings) -> &InternalTopic,
    /// Why clients may not delete that topic, if they may not.
    pub deletion_refusal: Option<&'static str>,
    /// Its key type in FindCoordinator.
    pub key_type: i8,
    /// What ACLs call one of its keys.
    pub acl_resource: fn(&str) -> Resource<'_>,
    /// It may use a shard's memory divided by this.
    pub memory_divisor: usize,
    /// What fills that memory, for the log.
    pub state_name: &'static str,
    pub machine: MachineHooks,
}

/// The host's entry points for one type of machine.
pub struct MachineHooks {
    install: fn(&mut Locals, MemoryBudget),
    follow_leadership: fn(&Rc<Shard>),
    on_topic_deletion: fn(&Shard),
}

impl MachineHooks {
    pub const fn of<M: Coordinator>() -> MachineHooks {
        MachineHooks {
            install: |locals, budget| {
                locals.insert(CoordinatorShards::<M> { led: RefCell::default(), budget });
                M::install(locals)
            },
            follow_leadership: |shard| CoordinatorShards::<M>::of(shard).follow_leadership(shard),
            on_topic_deletion: |shard| {
                CoordinatorShards::<M>::of(shard).all().iter().for_each(M::on_topic_deletion)
            },
        }
    }
}

impl Descriptor {
    pub fn install(&self, locals: &mut Locals, limits: &Limits) {
        let limit_bytes = limits.memory_bytes / self.memory_divisor;
        (self.machine.install)(locals, MemoryBudget::new(self.state_name, limit_bytes))
    }

    pub fn follow_leadership(&self, shard: &Rc<Shard>) {
        (self.machine.follow_leadership)(shard)
    }

    pub fn on_topic_deletion(&self, shard: &Shard) {
        (self.machine.on_topic_deletion)(shard)
    }
}

/// The partitions of one internal topic that a shard leads.
pub struct CoordinatorShards<M: Coordinator> {
    led: RefCell<BTreeMap<PartitionId, Rc<CoordinatorShard<M>>>>,
    budget: MemoryBudget,
}

impl<M: Coordinator> CoordinatorShards<M> {
    pub fn of(shard: &Shard) -> &Self {
        shard.local()
    }

    pub fn all(&self) -> Vec<Rc<CoordinatorShard<M>>> {
        self.led.borrow().values().cloned().collect()
    }

    /// The coordinator of a partition of this topic, which starts now if it has not yet. A replica
    /// that was being truncated begins to lead with no new image to say so.
    pub fn get(
        &self,
        shard: &Rc<Shard>,
        id: PartitionId,
    ) -> Result<Rc<CoordinatorShard<M>>, ResponseError> {
        let mut coordinators = self.led.borrow_mut();
        if let Some(coordinator) = coordinators.get(&id) {
            return Ok(coordinator.clone());
        }
        let replica = shard.replicas().get(id).map_err(|_| ResponseError::NotCoordinator)?;
        let tenure = replica.check_leader(None).map_err(|_| ResponseError::NotCoordinator)?;
        Ok(coordinators
            .entry(id)
            .or_insert(CoordinatorShard::start(shard.clone(), replica, tenure))
            .clone())
    }

    /// Unloads the partitions that this shard has ceased to lead, and loads its new ones.
    fn follow_leadership(&self, shard: &Rc<Shard>) {
        self.led
            .borrow_mut()
            .extract_if(.., |_, coordinator| !coordinator.leads())
            .for_each(|(_, coordinator)| coordinator.unload());
        let image = shard.image();
        let Some(topic) = image.topic(M::DESCRIPTOR.topic) else {
            return;
        };
        shard.own_partitions(topic).for_each(|(id, _)| _ = self.get(shard, id));
    }
}
