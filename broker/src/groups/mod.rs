//! The APIs of groups. Each passes its request to the group's state machine, and words the reply.

pub mod inspection;
pub mod membership;
pub mod offsets;

use std::{collections::BTreeMap, rc::Rc};

use futures_channel::oneshot;
use ringmill_config::{CoordinatorSettings, InternalTopic};
use ringmill_coordinator::group::{Groups, Reply, Ticket};

use crate::{
    coordination::{Hosted, Seat, Seats},
    shard::Shard,
};

/// The JoinGroup and SyncGroup requests that wait for their group.
#[derive(Default)]
pub struct Parked {
    issued: u64,
    waiting: BTreeMap<Ticket, oneshot::Sender<Reply>>,
}

impl Parked {
    fn issue(&mut self) -> (Ticket, oneshot::Receiver<Reply>) {
        let (sender, receiver) = oneshot::channel();
        self.issued += 1;
        self.waiting.insert(Ticket(self.issued), sender);
        (Ticket(self.issued), receiver)
    }
}

impl Hosted for Groups {
    type Extra = Parked;

    fn new(settings: &CoordinatorSettings) -> Groups {
        Groups::new(settings.groups.clone())
    }

    fn topic(settings: &CoordinatorSettings) -> &InternalTopic {
        &settings.offsets_topic
    }

    fn seats(shard: &Shard) -> &Seats<Groups> {
        &shard.groups
    }

    fn after_call(&mut self, parked: &mut Parked, _: &Rc<Seat<Groups>>) {
        for (ticket, reply) in self.take_replies() {
            let waiting = parked.waiting.remove(&ticket).expect("a ticket is answered once");
            // Its client may have gone.
            _ = waiting.send(reply);
        }
    }
}
