//! The whole cluster in simulation.

#![cfg(debug_assertions)]

mod clocks;
mod messages;
mod overlap;
mod regressions;
mod seeds;
mod stalls;
