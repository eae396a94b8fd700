//! Internal to Ringmill: framing, bounded decoding and connections.
//!
//! Nothing here knows logs or partitions, and nothing here is a stable interface.

pub mod client;
pub mod decode;
mod frame_reader;
mod send_queue;
pub mod wire;

pub use frame_reader::{FrameError, FrameReader, Scratch};
pub use send_queue::SendQueue;
