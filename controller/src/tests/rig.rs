//! Nodes with the real controller and the real broker's session, and no partitions' logs.

use std::future::pending;

use futures_lite::future::or;
use futures_util::FutureExt;
use ringmill_core::{
    TopicId,
    runtime::{Priority, sim::Simulation},
    sync::{Latest, Signal},
};

use super::*;
use crate::{
    cluster::{Cluster, ClusterConfig, ControllerSecurity, Timeouts},
    membership::{Registration, run_member},
    metadata::{Member, MetadataVersions},
    quorum::Quorum,
    requests::NewBroker,
};

/// One host, whose node can be started any number of times.
pub struct Node {
    pub simulation: Simulation,
    pub config: ClusterConfig,
    pub broker_port: u16,
    /// Where it listens, if not where it is listed.
    pub controller_port: Option<u16>,
    /// The port that its broker advertises refuses all connections.
    pub is_behind_firewall: bool,
    pub rack: Option<String>,
    pub handle: ControllerHandle,
    /// Follows the cluster's image a moment late, as shards do.
    pub published: Rc<Latest<Arc<Image>>>,
    incarnation: UniqueId,
    failure: Rc<(RefCell<Option<ControllerError>>, Signal)>,
}

fn endpoint(port: u16) -> Endpoint {
    Endpoint { listener: "PLAINTEXT".into(), host: "here".into(), port }
}

impl Node {
    /// A node on its own.
    pub fn new(seed: u64) -> Node {
        Node::on(Simulation::new(seed), 1, &[])
    }

    /// A broker and controller whose settings list the controllers `seeds`.
    pub fn on(simulation: Simulation, id: i32, seeds: &[i32]) -> Node {
        let controller = |id: i32| endpoint(9100 + id as u16);
        let config = ClusterConfig {
            node_id: BrokerId(id),
            directory_id: UniqueId([id as u8; 16]),
            cluster_id: None,
            chosen_id: None,
            controller: Some(controller(id)),
            seeds: seeds.iter().map(|&id| (Some(BrokerId(id)), controller(id))).collect(),
            directory: DIRECTORY.into(),
            snapshot_threshold_bytes: 20 << 20,
            max_partitions: 100_000,
            max_peer_connections: 100,
            timeouts: Timeouts {
                election: Duration::from_secs(1),
                request: Duration::from_secs(2),
                heartbeat_interval: Duration::from_secs(2),
                session: Duration::from_secs(9),
                registration: Duration::from_secs(60),
            },
            rebalance_interval: Some(Duration::from_secs(300)),
            auto_rebalance_delay: None,
            allows_unclean: false,
            internal_replication_factors: Vec::new(),
            joins_voters: false,
        };
        let (handle, (published, failure)) = (ControllerHandle::new().0, Default::default());
        Node {
            simulation,
            config,
            broker_port: 9000 + id as u16,
            controller_port: None,
            is_behind_firewall: false,
            rack: None,
            incarnation: UniqueId::NONE,
            handle,
            published,
            failure,
        }
    }

    pub fn started(seed: u64) -> Node {
        let mut node = Node::new(seed);
        node.restart();
        node
    }

    /// Starts the process, which must not be running.
    pub fn spawn(&mut self) {
        let (runtime, network) = (self.simulation.runtime(), self.simulation.network());
        let listen = |port: u16| network.listen(([127, 0, 0, 1], port).into()).unwrap();
        let listeners = (
            listen(self.broker_port),
            self.config
                .controller
                .as_ref()
                .map(|it| listen(self.controller_port.unwrap_or(it.port))),
        );
        let cluster = Cluster::new(
            runtime.clone(),
            network.clone(),
            self.config.clone(),
            ControllerSecurity::default(),
        );
        self.incarnation = UniqueId::random(&runtime);
        let broker = NewBroker {
            id: self.config.node_id,
            directory_id: self.config.directory_id,
            incarnation: self.incarnation,
            intact_epoch: Some(ringmill_core::BrokerEpoch(i64::MAX)),
            rack: self.rack.clone(),
            endpoints: vec![endpoint(self.broker_port + 500 * u16::from(self.is_behind_firewall))],
            min_insync_replicas: 1,
            versions: MetadataVersions::SUPPORTED,
        };
        let requests;
        (self.handle, requests) = ControllerHandle::new();
        (self.published, self.failure) = Default::default();
        let (published, failure) = (self.published.clone(), self.failure.clone());
        runtime.spawn(Priority::Control, async move {
            let publishing = async {
                loop {
                    let image =
                        cluster.image.until(|it| it.index() > published.get().index()).await;
                    cluster.runtime.sleep(Duration::from_micros(100)).await;
                    published.set(image);
                }
            };
            let session = async {
                match Registration::new(&cluster, broker).await {
                    Ok(mut registration) => {
                        match registration.send_heartbeats(&published, &Default::default()).await {}
                    }
                    Err(error) => error,
                }
            };
            let forwarding = requests.forward(&cluster, &published).then(|()| pending());
            let mut serving = std::pin::pin!(or(or(publishing, session), forwarding));
            let own = listeners.1.as_deref().map(|it| ("", it));
            let error = or(run_member(&cluster, own.as_slice()), serving.as_mut()).await;
            failure.0.replace(Some(error));
            failure.1.notify();
            // A process that has ended answers nobody.
            pending().await
        });
    }

    /// Whether its broker is active, as itself sees it.
    pub fn is_ready(&self) -> bool {
        self.image().active_epoch(self.config.node_id).is_some()
    }

    pub fn take_failure(&self) -> Option<ControllerError> {
        self.failure.0.take()
    }

    /// `None` if the node fails, or a planned crash comes, before `work` is done.
    pub fn run<T: 'static>(&self, work: impl Future<Output = T> + 'static) -> Option<T> {
        let failure = self.failure.clone();
        let failed = async move { failure.1.until(|| failure.0.borrow().is_some()).await };
        self.simulation.run(or(failed.map(|()| None), work.map(Some))).flatten()
    }

    /// `None` if a planned crash comes first.
    pub fn try_start(&mut self) -> Option<Result<(), ControllerError>> {
        let before = self.published.clone();
        self.spawn();
        let (published, id) = (self.published.clone(), self.config.node_id);
        // The first image may still show the last process as active.
        let incarnation = self.incarnation;
        let is_own =
            move |image: &Image| image.broker(id).is_some_and(|it| it.incarnation == incarnation);
        let ready = self.run(async move {
            published.until(|image| is_own(image) && image.active_epoch(id).is_some()).await;
        });
        if ready.is_none() {
            self.published = before;
        }
        ready.map(Ok).or_else(|| self.take_failure().map(Err))
    }

    /// Cuts the power, and starts again.
    pub fn restart(&mut self) {
        self.simulation.restart(Crash::PowerLoss);
        self.try_start().unwrap().unwrap();
    }

    /// Cuts the power, and gives the reason why the controller does not start again.
    pub fn refusal_to_restart(&mut self) -> String {
        self.simulation.restart(Crash::PowerLoss);
        self.try_start().unwrap().expect_err("it does not start").to_string()
    }

    /// Stops the node, and gives it an empty disk.
    pub fn wipe(&mut self) {
        self.simulation = self.simulation.add_host();
        (self.config.directory_id, self.config.cluster_id) =
            (UniqueId::random(&self.simulation.runtime()), None);
        self.published = Rc::default();
    }

    pub fn image(&self) -> Arc<Image> {
        self.published.get()
    }

    /// Each topic as `name:partitions`.
    pub fn topics(&self) -> Vec<String> {
        self.image().topics().map(|it| format!("{}:{}", it.name, it.partitions.len())).collect()
    }

    pub fn ask<T: 'static>(&self, call: impl AsyncFnOnce(ControllerHandle) -> T + 'static) -> T {
        let handle = self.handle.clone();
        self.run(async move { call(handle).await }).unwrap()
    }

    pub fn create(&self, topics: impl Into<Vec<NewTopic>>) -> Vec<Result<Arc<Topic>, Refusal>> {
        let topics = topics.into();
        self.ask(async |handle| handle.create_topics(topics, false).await)
    }

    pub fn grow(&self, topics: impl Into<Vec<NewPartitions>>) -> Vec<Result<(), Refusal>> {
        let topics = topics.into();
        self.ask(async |handle| handle.create_partitions(topics, false).await)
    }

    pub fn delete(
        &self,
        topics: impl Into<Vec<TopicRef>>,
    ) -> Vec<Result<(TopicId, String), Refusal>> {
        let topics = topics.into();
        self.ask(async |handle| handle.delete_topics(topics).await)
    }

    pub fn producer_ids(&self) -> Range<i64> {
        self.ask(async |handle| handle.allocate_producer_ids().await).unwrap()
    }

    /// Stops a node that is on its own, and uses its log directly, as the leader.
    pub fn with_quorum<T: 'static>(&self, work: impl AsyncFnOnce(Quorum) -> T + 'static) -> T {
        self.simulation.restart(Crash::PowerLoss);
        let ClusterConfig { directory, node_id, directory_id, .. } = self.config.clone();
        let (runtime, endpoint) = (self.simulation.runtime(), endpoint(9101));
        // Fixed, since the golden files hold them.
        let versions = MetadataVersions { oldest: 1, newest: 1 };
        let own = Member {
            raft_id: 1,
            node_id,
            directory_id,
            endpoint,
            is_voter: true,
            bootstraps_alone: false,
            versions,
        };
        let working = async move {
            let mut quorum = match Quorum::open(&runtime, &directory, &own).await.unwrap() {
                Some(quorum) => quorum,
                None => {
                    Quorum::create(&runtime, &directory, &own, vec![own.clone()]).await.unwrap()
                }
            };
            quorum.advance(&mut |_, _, _| {}).await.unwrap();
            quorum.campaign_soon().unwrap();
            quorum.advance(&mut |_, _, _| {}).await.unwrap();
            work(quorum).await
        };
        self.simulation.run(working).unwrap()
    }

    /// What its disk holds, labelled with `index`: an election adds an empty entry.
    pub fn recovered_image(&self, index: u64) -> Image {
        let mut image = self.with_quorum(async |quorum| Image::clone(quorum.image()));
        image.apply(index, &[]).unwrap();
        image
    }

    /// Lets the controller finish what it does after answering.
    pub fn settle(&self) {
        self.simulation.run(self.simulation.runtime().sleep(Duration::from_secs(1)));
    }

    pub fn read(&self, file: &str) -> Vec<u8> {
        let read = self.simulation.runtime().disk().read(&path(file), 0..u64::MAX);
        self.simulation.run(read).unwrap().unwrap()
    }

    /// Stops the controller, and changes one of its files for good. `None` removes it.
    pub fn tamper(&self, file: &str, contents: Option<&[u8]>) {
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

/// Nodes 1 and up on one network. Every step checks that they are one cluster at most.
pub struct Group {
    pub nodes: Vec<Node>,
    pub cluster_id: Option<UniqueId>,
    /// Enough to run it again.
    pub story: String,
}

impl Group {
    /// None has been started. Each lists all as its controllers.
    pub fn new(seed: u64, count: i32) -> Group {
        let (first, ids) = (Simulation::new(seed), Vec::from_iter(1..=count));
        let nodes = ids.iter().map(|&id| Node::on(first.add_host(), id, &ids)).collect();
        Group { nodes, cluster_id: None, story: format!("seed {seed}") }
    }

    pub fn bootstrapped(seed: u64, count: i32) -> Group {
        let mut group = Group::new(seed, count);
        group.nodes.iter_mut().for_each(Node::spawn);
        group.until_whole();
        group
    }

    pub fn step(&mut self) {
        self.nodes[0].simulation.step();
        for node in &mut self.nodes {
            match node.take_failure() {
                Some(ControllerError::MustRestart) => {
                    node.simulation.restart(Crash::Kill);
                    node.spawn();
                }
                Some(error) => {
                    panic!("{}: node {} failed: {error}", self.story, node.config.node_id)
                }
                None => {}
            }
            let id = node.image().cluster_id();
            if id != UniqueId::NONE {
                assert_eq!(
                    *self.cluster_id.get_or_insert(id),
                    id,
                    "{}: a second cluster",
                    self.story
                );
                node.config.cluster_id = Some(id);
            }
        }
    }

    /// Gives how long that took.
    #[track_caller]
    pub fn until(&mut self, what: &str, condition: impl Fn(&Group) -> bool) -> Duration {
        let runtime = self.nodes[0].simulation.runtime();
        let start = runtime.now();
        while !condition(self) {
            assert!(
                runtime.now() - start < Duration::from_secs(600),
                "{}: never {what}",
                self.story
            );
            self.step();
        }
        runtime.now() - start
    }

    pub fn pass(&mut self, time: Duration) {
        let runtime = self.nodes[0].simulation.runtime();
        let end = runtime.now() + time;
        self.until("over", |_| runtime.now() >= end);
    }

    /// Every node sees every broker as active, and the present disks of `voters` as the voters.
    pub fn is_whole(&self, voters: &[usize]) -> bool {
        self.nodes.iter().map(Node::image).all(|image| {
            let found = || image.members().iter().filter(|it| it.is_voter);
            let votes = |&at: &usize| {
                found().any(|it| it.is_in_directory(self.nodes[at].config.directory_id))
            };
            let is_active = |node: &Node| {
                let broker = image.broker(node.config.node_id);
                image.active_epoch(node.config.node_id).is_some()
                    && broker.is_some_and(|it| it.directory_id == node.config.directory_id)
            };
            found().count() == voters.len()
                && voters.iter().all(votes)
                && self.nodes.iter().all(is_active)
        })
    }

    #[track_caller]
    pub fn until_whole(&mut self) {
        let all = Vec::from_iter(0..self.nodes.len());
        self.until("whole", |group| group.is_whole(&all));
    }

    /// The place of the active controller.
    pub fn leader(&self) -> usize {
        let state = self.nodes[0].ask(async |handle| handle.describe_quorum().await).unwrap();
        state.leader.0 as usize - 1
    }
}
