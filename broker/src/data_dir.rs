//! The data directory: its lock and its identity.
