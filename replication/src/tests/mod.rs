//! The real controller on the simulated disk.

mod crashes;
mod damage;
mod images;
mod layouts;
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

use ringmill_core::{
    BrokerId, UniqueId,
    runtime::{
        Priority,
        sim::{Crash, Simulation},
    },
};

use crate::{
    controller::{
        self, Controller, ControllerConfig, ControllerError, ControllerHandle, NewPartitions,
        NewTopic, Refusal, TopicRef,
    },
    metadata::{Endpoint, Image, Topic},
    quorum::Quorum,
};

const DIRECTORY: &str = "/metadata";
const LOG: &str = "metadata.log";
const MARK: &str = "metadata.synced";

/// One host, whose controller can be started any number of times.
struct Node {
    simulation: Simulation,
    config: ControllerConfig,
    handle: ControllerHandle,
    /// The last image that a controller gave out.
    image: Rc<RefCell<Arc<Image>>>,
    /// What [`Controller::run`] returned.
    ending: Rc<RefCell<Option<Result<(), ControllerError>>>>,
}

impl Node {
    fn new(seed: u64) -> Node {
        let endpoint = Endpoint { listener: "PLAINTEXT".into(), host: "here".into(), port: 9092 };
        let config = ControllerConfig {
            directory: DIRECTORY.into(),
            node_id: BrokerId(1),
            directory_id: UniqueId([0xdd; 16]),
            rack: None,
            endpoints: vec![endpoint],
            snapshot_threshold_bytes: 20 << 20,
            max_partitions: 100_000,
            may_found: true,
        };
        let (simulation, handle) = (Simulation::new(seed), controller::channel().0);
        Node { simulation, config, handle, image: Rc::default(), ending: Rc::default() }
    }

    fn started(seed: u64) -> Node {
        let mut node = Node::new(seed);
        node.restart();
        node
    }

    /// `None` if a planned crash comes first.
    fn try_start(&mut self) -> Option<Result<(), ControllerError>> {
        let runtime = self.simulation.runtime();
        let opened = self.simulation.run(Controller::open(runtime.clone(), self.config.clone()))?;
        Some(opened.map(|controller| {
            self.image.replace(controller.image());
            let requests;
            (self.handle, requests) = controller::channel();
            self.ending = Rc::default();
            let (image, ending, clock) = (self.image.clone(), self.ending.clone(), runtime.clone());
            let publish = async move |next| {
                // Takes a while, as reaching other shards does.
                clock.sleep(Duration::from_micros(100)).await;
                image.replace(next);
            };
            runtime.spawn(Priority::Control, async move {
                let ended = controller.run(requests, publish).await;
                ending.replace(Some(ended));
            });
        }))
    }

    /// Cuts the power, and starts again.
    fn restart(&mut self) {
        self.simulation.restart(Crash::PowerLoss);
        self.try_start().unwrap().unwrap();
    }

    /// Cuts the power, and gives the reason why the controller does not start again.
    fn refusal_to_restart(&mut self) -> String {
        self.simulation.restart(Crash::PowerLoss);
        self.try_start().unwrap().expect_err("it does not start").to_string()
    }

    fn image(&self) -> Arc<Image> {
        self.image.borrow().clone()
    }

    /// Each topic as `name:partitions`.
    fn topics(&self) -> Vec<String> {
        self.image().topics().map(|it| format!("{}:{}", it.name, it.partitions.len())).collect()
    }

    fn ask<T: 'static>(&self, call: impl AsyncFnOnce(ControllerHandle) -> T + 'static) -> T {
        let handle = self.handle.clone();
        self.simulation.run(async move { call(handle).await }).unwrap()
    }

    fn create(&self, topics: impl Into<Vec<NewTopic>>) -> Vec<Result<Arc<Topic>, Refusal>> {
        let topics = topics.into();
        self.ask(async |handle| handle.create_topics(topics, false).await)
    }

    fn grow(&self, topics: impl Into<Vec<NewPartitions>>) -> Vec<Result<(), Refusal>> {
        let topics = topics.into();
        self.ask(async |handle| handle.create_partitions(topics, false).await)
    }

    fn delete(&self, topics: impl Into<Vec<TopicRef>>) -> Vec<Result<Arc<Topic>, Refusal>> {
        let topics = topics.into();
        self.ask(async |handle| handle.delete_topics(topics).await)
    }

    fn producer_ids(&self) -> Range<i64> {
        self.ask(async |handle| handle.allocate_producer_ids().await).unwrap()
    }

    /// Stops the controller, and uses its log directly.
    fn with_quorum(&self, work: impl AsyncFnOnce(Quorum) + 'static) {
        self.simulation.restart(Crash::Kill);
        let ControllerConfig { directory, node_id, directory_id, .. } = self.config.clone();
        let runtime = self.simulation.runtime();
        self.simulation.run(async move {
            let opened = Quorum::open(runtime, &directory, node_id, directory_id, true).await;
            work(opened.unwrap().0).await;
        });
    }

    /// Lets the controller finish what it does after answering.
    fn settle(&self) {
        self.simulation.run(self.simulation.runtime().sleep(Duration::from_secs(1)));
    }

    fn read(&self, file: &str) -> Vec<u8> {
        let read = self.simulation.runtime().disk().read(&path(file), 0..u64::MAX);
        self.simulation.run(read).unwrap().unwrap()
    }

    /// Stops the controller, and changes one of its files for good. `None` removes it.
    fn tamper(&self, file: &str, contents: Option<&[u8]>) {
        self.simulation.restart(Crash::Kill);
        let (runtime, path) = (self.simulation.runtime(), path(file));
        let contents = contents.map(<[u8]>::to_vec);
        self.simulation.run(async move {
            let disk = runtime.disk();
            disk.ensure_dir(DIRECTORY.as_ref()).await.unwrap();
            match contents {
                Some(contents) => disk.write_end(&path, 0, contents).await.unwrap(),
                None => disk.remove_file(&path).await.unwrap(),
            }
            disk.sync_dir(DIRECTORY.as_ref()).await.unwrap();
        });
    }
}

fn path(file: &str) -> PathBuf {
    Path::new(DIRECTORY).join(file)
}

/// `RINGMILL_FULL=1` multiplies the seeds.
fn seeds(quick: u64) -> Range<u64> {
    0..if std::env::var_os("RINGMILL_FULL").is_some_and(|it| it == "1") {
        quick * 10
    } else {
        quick
    }
}

fn topic(name: &str, partitions: i32) -> NewTopic {
    let (name, configs) = (name.to_owned(), BTreeMap::new());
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
