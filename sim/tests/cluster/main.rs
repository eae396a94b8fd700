//! The whole cluster in simulation.

mod regressions;
mod seeds;
