//! The manual must be true: its links lead somewhere, and its commands work.
//!
//! | Fence | Check |
//! |---|---|
//! | `sh` | In the README and the guides, all of a page's blocks are run, in order. |
//! | `sh` and `bash` | In every page: the syntax, and `ringmill`'s subcommands and flags. |

mod commands;
mod guides;
mod links;
mod page;
