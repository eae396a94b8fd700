//! Internal to Ringmill: links, which mirror another cluster's topics with their offsets.
//!
//! It knows no shard and no coordinator. Each module uses only those below it.
//!
//! | Module | Holds |
//! |---|---|
//! | [`operator`] | the steps of `describe`, `verify` and `promote`, which run in the command |
//! | `compare` | one step of the comparison of a mirror with its source |
//! | `copy` | the fetchers that fill one shard's mirrors |
//! | [`sync`] | the source's topics, settings, groups, ACLs and quotas |
//! | `host` | what a shard gives to links |
//! | `source` | connections to the source's brokers |
//! | `credentials` | a link's security properties, and their encryption |
//! | [`messages`] | what the command asks of a broker |

mod compare;
mod copy;
mod credentials;
mod host;
pub mod messages;
pub mod operator;
mod source;
pub mod sync;

pub use compare::compare;
pub use copy::{Counts, Mirrors};
pub use host::{Host, Throttles};
pub use source::Source;
