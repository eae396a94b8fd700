//! Internal to Ringmill: segments, indexes, the journal, the tail cache and recovery.
