//! The controller listener. It speaks Ringmill's own messages, after TLS and SASL if it has them.

mod channel;
mod connection;
mod describe;
mod raft_transport;
mod server;

pub use channel::ControllerChannel;
pub use connection::{Connection, PeerError};
pub use describe::{PeerLog, describe_log};
pub use raft_transport::RaftTransport;
pub use server::accept_all;
