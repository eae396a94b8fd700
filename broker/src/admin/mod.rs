//! The handlers of the APIs that touch no log.
