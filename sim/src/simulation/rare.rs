//! The rare paths that runs are meant to reach, each known by a part of what it logs.

pub const RARE_PATHS: &[(&str, &str)] = &[
    ("recovery cuts a torn segment", "a torn write"),
    ("recovery drops a torn metadata frame", "an unfinished write from the metadata log"),
    ("a follower truncates", "to follow the leader"),
    ("a lagging follower leaves the ISR", "lag, and are to leave the ISR"),
    ("a dead broker is found by a probe", "its process is gone"),
    ("a broker's session runs out", "it has sent no heartbeat"),
    ("a broker waits for its own old session", "cannot register yet"),
    ("a broker hands its partitions over", "it has shut down"),
    ("the last leader is elected after crashes", "unclean election"),
    ("an active controller is deposed", "no longer the active controller"),
    ("a controller installs a snapshot", "a snapshot from the leader"),
    ("a wiped voter is replaced", "leaves the quorum"),
    ("a connection moves to another shard", "moves to shard"),
    ("retention deletes segments", "deleted the records before"),
    ("a topic is deleted", "deleted topic"),
    ("a group loses a member", "removing a member"),
    ("a transaction times out", "a transaction that has timed out"),
];
