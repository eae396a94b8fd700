//! The whole cluster in simulation.

#![cfg(debug_assertions)]

mod auto_rebalance;
mod balance;
mod clocks;
mod dir_moves;
mod messages;
mod moves;
mod overlap;
mod quotas;
mod regressions;
mod seeds;
mod stalls;
