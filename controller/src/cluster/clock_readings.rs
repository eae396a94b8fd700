//! The readings of their wall clocks that nodes exchange through the active controller.

use std::{cell::RefCell, collections::BTreeMap, time::Duration};

use ringmill_core::{
    BrokerId,
    runtime::{ClockOffset, Tick},
};

use super::Cluster;
use crate::messages::ClockReading;

/// Twice the interval at which a node without peers looks at its clock.
const MIN_RETENTION: Duration = Duration::from_secs(10);

#[derive(Clone, Copy)]
pub struct Clocks {
    pub system: ClockOffset,
    /// The same, without a jump that has yet to be accepted.
    pub steady: ClockOffset,
}

impl Clocks {
    pub fn from_reading(reading: &ClockReading, now: Tick) -> Clocks {
        let [system, steady] =
            [reading.system_ms, reading.steady_ms].map(|it| ClockOffset::of(it, now));
        Clocks { system, steady }
    }

    pub fn to_reading(self, node: BrokerId, now: Tick) -> ClockReading {
        ClockReading {
            node,
            system_ms: self.system.time_ms(now),
            steady_ms: self.steady.time_ms(now),
        }
    }
}

/// What the active controller has last heard of each node's clock, and when.
#[derive(Default)]
pub(crate) struct ClockReadings(RefCell<BTreeMap<BrokerId, (Tick, Clocks)>>);

impl ClockReadings {
    /// Notes one node's reading, and gives those of the others as they would be now.
    pub fn exchange(&self, cluster: &Cluster, reading: ClockReading) -> Vec<ClockReading> {
        let (now, config, mut all) = (cluster.runtime.now(), &cluster.config, self.0.borrow_mut());
        all.retain(|_, (at, _)| now - *at <= config.timeouts.session.max(MIN_RETENTION));
        all.insert(reading.node, (now, Clocks::from_reading(&reading, now)));
        let others = all.iter().filter(|(node, _)| **node != reading.node);
        others.map(|(&node, &(_, clocks))| clocks.to_reading(node, now)).collect()
    }
}
