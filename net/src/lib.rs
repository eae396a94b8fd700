//! Internal to Ringmill: framing, bounded decoding, connections, TLS and SASL.
//!
//! Nothing here knows logs or partitions, and nothing here is a stable interface.

mod bind;
pub mod client;
mod connector;
pub mod decode;
mod error;
mod frame_reader;
pub mod http;
pub mod keys;
pub mod properties;
pub mod providers;
pub mod sasl;
mod send_queue;
pub mod tls;
pub mod wire;

pub use bind::bind;
pub use connector::{Connector, ConnectorSettings};
pub use frame_reader::{FrameError, FrameReader, Scratch};
pub use send_queue::{Insert, SendQueue};
