//! The real controllers on the simulated disk and network.

mod bootstrap;
mod crashes;
mod damage;
mod images;
mod layouts;
mod membership;
mod probes;
mod recovery;
mod rig;
mod rollbacks;
mod rounds;
mod topics;

use std::{
    cell::RefCell,
    collections::BTreeMap,
    ops::Range,
    path::{Path, PathBuf},
    rc::Rc,
    sync::Arc,
    time::Duration,
};

use ringmill_core::{BrokerId, UniqueId, runtime::sim::Crash};

use self::rig::{Group, Node};
use crate::{
    error::ControllerError,
    handle::ControllerHandle,
    metadata::{Endpoint, Image, Topic},
    requests::{NewPartitions, NewTopic, Refusal, TopicRef},
};

const DIRECTORY: &str = "/metadata";
const LOG: &str = "metadata.log";
const MARK: &str = "metadata.synced";

fn path(file: &str) -> PathBuf {
    Path::new(DIRECTORY).join(file)
}

fn is_full() -> bool {
    std::env::var_os("RINGMILL_FULL").is_some_and(|it| it == "1")
}

/// `RINGMILL_FULL=1` multiplies the seeds.
fn seeds(quick: u64) -> Range<u64> {
    0..if is_full() { quick * 10 } else { quick }
}

fn topic(name: &str, partitions: i32) -> NewTopic {
    let (name, configs) = (name.to_owned(), Vec::new());
    NewTopic { name, partitions, replication_factor: 1, assignments: Vec::new(), configs }
}

fn growth(topic: &str, count: i32) -> NewPartitions {
    NewPartitions { topic: topic.to_owned(), count, assignments: None }
}

fn named(name: &str) -> TopicRef {
    TopicRef::Name(name.to_owned())
}

/// The outcomes by name, as in `"ok InvalidRequest"`.
fn errors<T>(outcomes: Vec<Result<T, Refusal>>) -> String {
    let name = |outcome: Result<T, Refusal>| match outcome {
        Ok(_) => "ok".to_owned(),
        Err(refusal) => format!("{:?}", refusal.error),
    };
    Vec::from_iter(outcomes.into_iter().map(name)).join(" ")
}
