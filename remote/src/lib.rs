//! Internal to Ringmill: the bucket of tiered storage. It knows logs, and no replica or controller.
//!
//! Each module uses only those below it.
//!
//! | Module | Holds |
//! |---|---|
//! | `verify` | the check of a whole bucket |
//! | `cluster` | which cluster owns the bucket, its metadata, and the removal of deleted topics |
//! | `reader` | consumers' reads, with their cache |
//! | `writer` | a leader's uploads, and the protocol that fences earlier leaders |
//! | `download` | reads of whole objects |
//! | `bucket` | one shard's requests, with their limits and counts |
//! | `store` | the seam to an object store, and the real ones |
//! | `format` | the names and the contents of objects |
//! | `config`, `error` | settings, and how a request fails |

mod bucket;
pub mod cluster;
mod config;
pub mod download;
mod error;
pub mod format;
mod reader;
mod store;
pub mod verify;
mod writer;

pub use bucket::{Bucket, Counts, Operation};
pub use config::{RemoteConfig, Sizes, Throttles};
pub use error::RemoteError;
pub use reader::Reader;
pub use store::{CloudStore, RemoteStore, StoreUrl};
pub use writer::Writer;
