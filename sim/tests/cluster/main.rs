//! The whole cluster in simulation.

mod clocks;
mod messages;
mod overlap;
mod regressions;
mod seeds;
mod stalls;
