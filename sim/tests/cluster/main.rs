//! The whole cluster in simulation.

#![cfg(debug_assertions)]

mod balance;
mod clocks;
mod messages;
mod moves;
mod overlap;
mod regressions;
mod seeds;
mod stalls;
