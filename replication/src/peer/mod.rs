//! The controller listener. It speaks Ringmill's own messages, and trusts whoever can reach it.

mod connection;
pub mod links;
pub mod messages;
pub mod server;

pub use connection::{Connection, PeerError};
