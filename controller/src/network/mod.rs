//! The controller listener. It speaks Ringmill's own messages, after TLS and SASL if it has them.

mod connection;
pub mod links;
pub mod messages;
pub mod server;

pub use connection::{Connection, PeerError};
