//! The Kafka protocol. A request goes from its `connection` through `api` to its file in `apis`.
//!
//! | Module | Holds |
//! |---|---|
//! | `connection` | reads requests and answers them in order; TLS and SASL |
//! | `apis` | the registry, and one file for each API |
//! | `common` | what several APIs share |
//! | `api` | how an API is declared, and the steps of a request: decode, authorize, handle, encode |
//! | `authorization` | the parts that ACL rules are made of |
//! | `context` | what a handler may use of the broker |
//! | `client`, `server` | the state of one connection, and of all |
//! | `message`, `encoding` | headers and replies as bytes |

mod addresses;
mod affinity;
mod api;
mod apis;
mod authorization;
mod client;
mod common;
pub mod connection;
mod context;
mod encoding;
mod message;
pub mod server;

pub use self::{apis::produce::pass_on_acknowledgements, connection::controller_security};

/// For the benches in `bench/micro`.
pub mod codec {
    pub use super::{
        apis::produce::Request as ProduceRequest,
        message::{Header, Reply},
    };
}
