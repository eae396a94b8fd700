//! Black-box tests: each starts a real `ringmill serve` and uses it over loopback.
//!
//! | Variable | Effect |
//! |---|---|
//! | `RINGMILL_FULL=1` | Runs the long tests at full size. |
//! | `RINGMILL_SEED=N` | Changes the seed of every random choice. |
//! | `RINGMILL_BIN=PATH` | Tests that binary, and builds none. |
//! | `RINGMILL_BACKEND=epoll` | Runs brokers, commands and the Rust client without io_uring. |
//! | `RINGMILL_INCIDENTS=DIR` | Keeps the logs and metrics of `incidents::` there. |
//! | `RINGMILL_KAFKA_PORT=N` | Points `protocol::`, `librdkafka::` and `tiering::portable::` at Apache Kafka on 127.0.0.1, to check the expectations themselves. |

mod bad_input;
mod cluster;
mod damage;
mod directories;
mod fallbacks;
mod hangup;
mod incidents;
mod kills;
mod large_store;
mod librdkafka;
mod losses;
mod monitoring;
mod mounts;
mod nfs;
mod protocol;
mod queues;
mod real_disk;
mod restarts;
mod retention;
mod service;
mod startup;
mod tiering;
mod tuned_path;
