//! How far a node is in its life, for `/readyz` and for whoever started it.

use std::{cell::Cell, fmt};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Phase {
    Joining,
    Recovering,
    Serving,
    Stopping,
}

pub type Observer = Box<dyn Fn(Phase) + Send>;

pub struct PhaseTracker {
    phase: Cell<Phase>,
    observer: Observer,
}

impl PhaseTracker {
    pub fn new(observer: Observer) -> PhaseTracker {
        observer(Phase::Joining);
        PhaseTracker { phase: Cell::new(Phase::Joining), observer }
    }

    pub fn phase(&self) -> Phase {
        self.phase.get()
    }

    /// A node never goes back.
    pub fn enter(&self, phase: Phase) {
        if phase > self.phase.get() {
            self.phase.set(phase);
            (self.observer)(phase);
        }
    }
}

impl fmt::Display for Phase {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Phase::Joining => "waiting for the controllers",
            Phase::Recovering => "registering, and recovering its logs",
            Phase::Serving => "serving",
            Phase::Stopping => "stopping",
        })
    }
}
