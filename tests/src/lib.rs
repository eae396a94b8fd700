//! The harness that the tests share: broker processes, a blocking client, requests and batches.

#![cfg(feature = "harness")]

pub mod batches;
mod binary;
mod broker;
mod client;
mod cluster;
mod files;
mod groups;
mod inputs;
pub mod load;
mod process;
pub mod requests;
pub mod samples;
pub mod sandbox;
pub mod shares;
pub mod transactions;
mod wait;

pub use binary::{binary, scratch_dir};
pub use broker::{Broker, BrokerUnderTest, Setup, accept_loss, against_kafka};
pub use client::{Client, decode_response, frame, outcome, raw_frame};
pub use cluster::Cluster;
pub use files::{restore, snapshot};
pub use inputs::{now_ms, seeded_rng, sized};
pub use process::{Process, restricted, ringmill};
pub use requests::{Topic, View};
pub use ringmill_launcher::{Minio, Port};
pub use wait::{WAIT_TIMEOUT, wait_for, wait_until};
