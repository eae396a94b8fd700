//! What the tests share: broker processes, a blocking client, requests and batches.

#![cfg(feature = "harness")]

pub mod batches;
mod binary;
mod broker;
mod client;
mod cluster;
mod cluster_samples;
mod group_samples;
mod groups;
pub mod load;
mod process;
pub mod requests;
pub mod samples;
mod security_samples;
mod transaction_samples;
pub mod transactions;

use std::{
    collections::BTreeMap,
    env, fs,
    path::{Path, PathBuf},
    thread,
    time::{Duration, Instant, SystemTime},
};

pub use binary::{binary, scratch_dir};
pub use broker::{Broker, Port, Setup, Subject, against_kafka};
pub use client::{Client, decode_response, frame, outcome, raw_frame};
pub use cluster::{Cluster, View};
pub use process::{Process, ringmill};
pub use requests::Topic;

/// Only a hang should take this long, even in a debug build on a busy machine.
pub const PATIENCE: Duration = Duration::from_secs(60);

/// Polls until `condition` gives a value.
#[track_caller]
pub fn wait_for<T>(what: &str, mut condition: impl FnMut() -> Option<T>) -> T {
    let start = Instant::now();
    loop {
        if let Some(value) = condition() {
            return value;
        }
        assert!(start.elapsed() < PATIENCE, "gave up waiting for {what}");
        thread::sleep(Duration::from_millis(5));
    }
}

#[track_caller]
pub fn wait_until(what: &str, mut condition: impl FnMut() -> bool) {
    wait_for(what, || condition().then_some(()))
}

/// Runs `work` on a thread of its own, whose restrictions its children inherit and no other test does.
pub fn restricted<T: Send>(work: impl FnOnce() -> T + Send) -> T {
    let outcome = thread::scope(|scope| scope.spawn(work).join());
    outcome.unwrap_or_else(|panic| std::panic::resume_unwind(panic))
}

/// `full` under `RINGMILL_FULL=1`, and `quick` otherwise.
pub fn sized<T>(quick: T, full: T) -> T {
    if env::var("RINGMILL_FULL").is_ok_and(|value| value == "1") { full } else { quick }
}

pub fn seeded_rng() -> fastrand::Rng {
    let seed = env::var("RINGMILL_SEED").map_or(1, |seed| seed.parse().expect("a number"));
    fastrand::Rng::with_seed(seed)
}

pub fn now_ms() -> i64 {
    SystemTime::UNIX_EPOCH.elapsed().unwrap().as_millis() as i64
}

/// Everything under `dir` by relative path, with the contents of files.
pub fn snapshot(dir: &Path) -> BTreeMap<PathBuf, Option<Vec<u8>>> {
    let mut all = BTreeMap::new();
    for entry in fs::read_dir(dir).unwrap().map(Result::unwrap) {
        let (path, name) = (entry.path(), PathBuf::from(entry.file_name()));
        if path.is_dir() {
            all.extend(snapshot(&path).into_iter().map(|(inner, bytes)| (name.join(inner), bytes)));
        }
        all.insert(name, path.is_file().then(|| fs::read(path).unwrap()));
    }
    all
}

/// Makes `dir` what it was at a [`snapshot`].
pub fn restore(dir: &Path, copy: BTreeMap<PathBuf, Option<Vec<u8>>>) {
    fs::remove_dir_all(dir).unwrap();
    fs::create_dir(dir).unwrap();
    for (path, bytes) in copy {
        let path = dir.join(path);
        bytes.map_or_else(|| fs::create_dir(&path), |it| fs::write(&path, it)).unwrap();
    }
}

/// Runs the command that the brokers' logs name for offline partitions.
#[track_caller]
pub fn accept_loss(broker: std::net::SocketAddr) {
    let words = ringmill_controller::ACCEPT_LOSS_COMMAND.split(' ').skip(1);
    let server = ["--bootstrap-server", &broker.to_string()];
    let output = ringmill(&[]).args(words).args(server).output().unwrap();
    assert!(output.status.success(), "{output:?}");
}
