//! The group coordinator.

use std::{collections::BTreeMap, rc::Rc};

use futures_channel::oneshot;
use ringmill_config::CoordinatorSettings;
use ringmill_controller::OFFSETS_TOPIC;
use ringmill_coordinator::group::{Groups, Reply, RequestId};

use crate::services::{
    coordinator_host::{Coordinator, CoordinatorShard, Descriptor, MachineHooks},
    security::Resource,
};

/// The JoinGroup and SyncGroup requests that wait for their group.
#[derive(Default)]
pub struct DelayedResponses {
    issued: u64,
    waiting: BTreeMap<RequestId, oneshot::Sender<Reply>>,
}

impl DelayedResponses {
    pub fn issue(&mut self) -> (RequestId, oneshot::Receiver<Reply>) {
        let (sender, receiver) = oneshot::channel();
        self.issued += 1;
        self.waiting.insert(RequestId(self.issued), sender);
        (RequestId(self.issued), receiver)
    }
}

impl Coordinator for Groups {
    const DESCRIPTOR: Descriptor = Descriptor {
        topic: OFFSETS_TOPIC,
        topic_settings: |settings| &settings.offsets_topic,
        deletion_refusal: None,
        key_type: 0,
        acl_resource: |key| Resource::Group(key),
        memory_divisor: 16,
        state_name: "groups, members and offsets",
        machine: MachineHooks::of::<Self>(),
    };
    type Extra = DelayedResponses;

    fn new(settings: &CoordinatorSettings) -> Groups {
        Groups::new(settings.groups.clone())
    }

    fn on_topic_deletion(coordinator: &Rc<CoordinatorShard<Groups>>) {
        _ = coordinator.call(|groups, _| groups.note_deleted_topics());
    }

    fn after_call(&mut self, delayed: &mut DelayedResponses, _: &Rc<CoordinatorShard<Groups>>) {
        for (request_id, reply) in self.take_replies() {
            let waiting = delayed.waiting.remove(&request_id).expect("a ticket is answered once");
            // Its client may have gone.
            _ = waiting.send(reply);
        }
    }
}
