//! The whole cluster in simulation.

mod messages;
mod overlap;
mod regressions;
mod seeds;
