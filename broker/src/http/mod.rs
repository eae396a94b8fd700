//! The HTTP listener: `/metrics`, `/healthz` and `/readyz`.
//!
//! It is hyper on a thread of its own, and knows nothing of the broker: it sends each [`Query`] to
//! whoever has started it. The simulator leaves it off.

mod access;
mod routes;
mod server;

pub use access::Access;
pub use routes::{Query, SHARD_TIMEOUT};
pub use server::{Socket, listen, start};
