//! The faults, and the order in which a seed injects them.

use std::fmt;

use fastrand::Rng;

use crate::network::{BROKER_PORT, CONTROLLER_PORT, Cut, NODES, address, gateway};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Fault {
    /// SIGKILL.
    Kill(u8),
    KillAll,
    /// SIGSTOP.
    Pause(u8),
    /// From the other nodes, both ways. Clients still reach it.
    Isolate(u8),
    /// Two nodes from each other. The third reaches both.
    Separate(u8, u8),
    /// No packet gets from the first node to the second.
    OneWay(u8, u8),
    /// The other nodes cannot reach this port of it, while it reaches theirs.
    BlockPort(u8, u16),
    /// It gets the clients' requests, and they get no replies.
    LoseReplies(u8),
}

impl Fault {
    pub fn kills(self, node: u8) -> bool {
        self == Fault::Kill(node) || self == Fault::KillAll
    }

    pub fn cuts(self) -> Vec<Cut> {
        let cut = |from, to, port| Cut { from: address(from), to: address(to), port };
        let others = |node| NODES.into_iter().filter(move |&other| other != node);
        match self {
            Fault::Kill(_) | Fault::KillAll | Fault::Pause(_) => vec![],
            Fault::Isolate(node) => {
                others(node).flat_map(|other| Fault::Separate(node, other).cuts()).collect()
            }
            Fault::Separate(one, other) => vec![cut(one, other, None), cut(other, one, None)],
            Fault::OneWay(from, to) => vec![cut(from, to, None)],
            Fault::BlockPort(node, port) => {
                others(node).map(|it| cut(it, node, Some(port))).collect()
            }
            Fault::LoseReplies(node) => {
                vec![Cut { from: address(node), to: gateway(node), port: None }]
            }
        }
    }
}

/// Gives every kind once, in a random order, before it repeats any.
pub struct Schedule {
    rng: Rng,
    left: Vec<Fault>,
    injected: Vec<Fault>,
    shuffles: usize,
    only_killed: Option<u8>,
}

impl Schedule {
    pub fn new(rng: Rng) -> Schedule {
        Schedule { rng, left: vec![], injected: vec![], shuffles: 0, only_killed: None }
    }

    pub fn next_fault(&mut self) -> Fault {
        if self.left.is_empty() {
            self.shuffle();
        }
        let fault = match (self.left.pop().unwrap(), self.only_killed) {
            (Fault::Kill(_) | Fault::KillAll, Some(node)) => Fault::Kill(node),
            (fault, _) => fault,
        };
        self.injected.push(fault);
        fault
    }

    fn shuffle(&mut self) {
        let port = self.rng.choice([BROKER_PORT, CONTROLLER_PORT]).unwrap();
        let [kill, pause, isolate, separate, one_way, block_port, lose] = [(); 7].map(|()| {
            let mut nodes = NODES;
            self.rng.shuffle(&mut nodes);
            nodes
        });
        self.left = vec![
            Fault::Kill(kill[0]),
            Fault::KillAll,
            Fault::Pause(pause[0]),
            Fault::Isolate(isolate[0]),
            Fault::Separate(separate[0], separate[1]),
            Fault::OneWay(one_way[0], one_way[1]),
            Fault::BlockPort(block_port[0], port),
            Fault::LoseReplies(lose[0]),
        ];
        self.rng.shuffle(&mut self.left);
        self.shuffles += 1;
    }

    pub fn has_covered_every_kind(&self) -> bool {
        self.shuffles > usize::from(!self.left.is_empty())
    }

    /// From now on the other nodes are paused and cut off, but never killed.
    pub fn spare_all_but_one(&mut self) {
        self.only_killed = self.only_killed.or_else(|| self.rng.choice(NODES));
    }
}

impl fmt::Display for Schedule {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let count = |is: fn(&Fault) -> bool| self.injected.iter().filter(|it| is(it)).count();
        write!(
            f,
            "{} kills of one node, {} of all, {} pauses and {} partitions",
            count(|it| matches!(it, Fault::Kill(_))),
            count(|it| matches!(it, Fault::KillAll)),
            count(|it| matches!(it, Fault::Pause(_))),
            count(|it| !it.cuts().is_empty()),
        )
    }
}
