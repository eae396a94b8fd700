//! The brokers of a measurement. Their settings are the defaults, but for the store.

use std::{fs, path::Path, process::Command, time::Duration};

use anyhow::ensure;
use ringmill_client::{Admin, Config, NewTopic, TopicPartition, admin::TieredSize};
use ringmill_launcher::{Endpoints, Minio, Node, Port, Process};

use crate::load::{Acknowledged, Clients, Content, Keys, Producers, Schedule, Tally, Values};

pub const RECORD_BYTES: usize = 1024;
const PATIENCE: Duration = Duration::from_secs(1800);

pub struct Rig<'a> {
    pub clients: &'a Clients,
    pub program: Command,
    pub dir: &'a Path,
    pub minio: Minio,
}

/// Node 1 is the controller too.
pub struct Brokers {
    pub nodes: Vec<Node>,
    pub processes: Vec<Process>,
    pub config: Config,
    _ports: Vec<Port>,
}

impl Rig<'_> {
    pub async fn start(&self, count: usize, url: &str) -> anyhow::Result<Brokers> {
        let ports = Vec::from_iter((0..=count).map(|_| Port::free()));
        let endpoints = Vec::from_iter((1..=count).map(|id| Endpoints {
            id: id as i32,
            plaintext: Some(ports[id].address()),
            ssl: None,
            controller: (id == 1).then(|| ports[0].address()),
        }));
        let mut nodes = Vec::new();
        for own in &endpoints {
            let dir = self.dir.join(format!("node-{}", own.id));
            fs::create_dir_all(&dir)?;
            let mut node = Node::new(&self.program, &dir);
            let tiering = [
                ("remote.log.storage.system.enable", "true".to_owned()),
                ("ringmill.remote.url", url.to_owned()),
                ("ringmill.http.listener", "off".to_owned()),
            ];
            node.write_properties(own.settings(&endpoints).into_iter().chain(tiering))?;
            node.env.extend(self.minio.env());
            nodes.push(node);
        }
        let config = Config::new().set("bootstrap.servers", ports[1].address());
        let mut brokers = Brokers { nodes, processes: Vec::new(), config, _ports: ports };
        self.restart(&mut brokers).await?;
        Ok(brokers)
    }

    /// Stops them cleanly, and gives the time from their new start until they are ready.
    pub async fn restart(&self, brokers: &mut Brokers) -> anyhow::Result<Duration> {
        for mut process in brokers.processes.drain(..) {
            process.signal(rustix::process::Signal::TERM)?;
            process.wait()?;
        }
        let began = self.clients.runtime.now();
        for node in &brokers.nodes {
            _ = fs::remove_file(node.data_dir().with_file_name("server.log"));
            brokers.processes.push(node.spawn()?);
        }
        for process in &brokers.processes {
            let is_ready = async || Ok(process.log()?.iter().any(|it| it.contains("ready on")));
            self.until("a broker is ready", is_ready).await?;
        }
        Ok(self.clients.runtime.now() - began)
    }

    /// Gives how long it has waited.
    pub async fn until(
        &self,
        what: &str,
        mut holds: impl AsyncFnMut() -> anyhow::Result<bool>,
    ) -> anyhow::Result<Duration> {
        let (runtime, began) = (&self.clients.runtime, self.clients.runtime.now());
        while !holds().await? {
            let waited = runtime.now() - began;
            ensure!(waited < PATIENCE, "gave up waiting until {what}");
            runtime.sleep((waited / 100).max(Duration::from_millis(2))).await;
        }
        Ok(runtime.now() - began)
    }

    pub async fn produce(
        &self,
        (config, topic): (&Config, &str),
        schedule: &Schedule<'_>,
        observer: &mut dyn FnMut(Acknowledged),
    ) -> anyhow::Result<Tally> {
        let content = Content::new(Keys::None, Values::Letters(RECORD_BYTES), 0);
        let mut producers = Producers::connect(self.clients, config, topic, 1, content).await?;
        let schedule = Schedule { start: self.clients.runtime.now(), ..*schedule };
        Ok(producers.run(&schedule, observer).await?)
    }
}

/// With its replicas on broker 1.
pub fn topic(name: &str, partitions: usize, is_tiered: bool) -> NewTopic {
    let topic = NewTopic::new(name).replicas(&vec![vec![1]; partitions]);
    topic.config("remote.storage.enable", is_tiered)
}

/// Of partition 0, if broker 1 leads it.
pub async fn size(admin: &Admin, topic: &str) -> anyhow::Result<Option<TieredSize>> {
    Ok(admin.tiered_sizes(1).await?.remove(&TopicPartition::new(topic, 0)))
}

pub fn median(mut values: Vec<f64>) -> f64 {
    values.sort_by(f64::total_cmp);
    values[values.len() / 2]
}
