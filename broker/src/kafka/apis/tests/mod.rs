//! The handlers with the real controller, on the simulated disk. Every request and reply passes
//! through the codec of its version, which fails on a field that the version lacks.

mod changes;
mod lookups;
mod sizes;

use std::{ops::RangeInclusive, rc::Rc, sync::Arc};

use bytes::BytesMut;
use kafka_protocol::{
    ResponseError,
    messages::{
        CreateTopicsRequest, TopicName,
        create_topics_request::{CreatableTopic, CreatableTopicConfig},
    },
    protocol::{Decodable, Encodable, Message},
};
use ringmill_config::Settings;
use ringmill_controller::{
    Cluster, ControllerHandle, ControllerSecurity, NewBroker, Registration,
    metadata::{Endpoint, Image, MetadataVersions},
    run_member,
};
use ringmill_core::{
    UniqueId,
    runtime::{Priority, sim::Simulation},
};

use super::create_topics;
use crate::{
    kafka::context::ClusterContext, log_dirs::LogDirs, services::producer_ids::ProducerIds, wire,
};

/// Node 1, asked through the second of its two listeners.
struct Node {
    simulation: Simulation,
    settings: Settings,
    cluster: Rc<Cluster>,
    controller: ControllerHandle,
    producer_ids: Rc<ProducerIds>,
}

impl Node {
    fn start(overrides: &[&str]) -> Node {
        let overrides = Vec::from_iter(overrides.iter().map(|&pair| pair.to_owned()));
        let (settings, _) = Settings::load(None, &overrides).unwrap();
        let endpoint = |listener: &str, port| Endpoint {
            listener: listener.to_owned(),
            host: listener.to_lowercase(),
            port,
        };
        let (simulation, directory_id) = (Simulation::new(1), UniqueId([1; 16]));
        let broker = NewBroker {
            id: settings.node_id,
            directory_id,
            incarnation: UniqueId([2; 16]),
            intact_epoch: None,
            rack: Some("r1".to_owned()),
            endpoints: vec![endpoint("INSIDE", 1), endpoint("OUTSIDE", 2)],
            min_insync_replicas: 1,
            versions: MetadataVersions::SUPPORTED,
        };
        let config = settings.cluster_config((directory_id, None), Endpoint::default(), 1);
        let cluster = Cluster::new(
            simulation.runtime(),
            simulation.network(),
            config,
            ControllerSecurity::default(),
        );
        let (controller, requests) = ControllerHandle::new();
        let (node, watched) = (cluster.clone(), cluster.clone());
        simulation.runtime().spawn(Priority::Control, async move {
            let session = async {
                Registration::new(&node, broker)
                    .await
                    .unwrap()
                    .send_heartbeats(&node.image, &Default::default())
                    .await
            };
            let failure = async { panic!("{}", run_member(&node, &[]).await) };
            futures_util::future::join3(failure, session, requests.forward(&node, &node.image))
                .await;
        });
        let id = settings.node_id;
        simulation
            .run(async move { watched.image.until(|it| it.active_epoch(id).is_some()).await });
        Node { simulation, settings, cluster, controller, producer_ids: Rc::default() }
    }

    fn ask<Request, Response>(
        &self,
        handle: impl AsyncFnOnce(&ClusterContext<'_>, Request) -> Response + 'static,
        version: i16,
        request: Request,
    ) -> Response
    where
        Request: Encodable + Decodable + 'static,
        Response: Encodable + Decodable + 'static,
    {
        let (runtime, image) = (self.simulation.runtime(), self.image());
        let (settings, controller) = (self.settings.clone(), self.controller.clone());
        let producer_ids = self.producer_ids.clone();
        let cluster = self.cluster.clone();
        let response = self.simulation.run(async move {
            let context = ClusterContext {
                runtime: &runtime,
                settings: Arc::new(settings.clone()),
                image,
                latest_image: Box::new(|| cluster.image.get()),
                dirs: &LogDirs::new(&settings, 1),
                controller: &controller,
                producer_ids: &producer_ids,
                listener: "OUTSIDE".into(),
                mutation_quota: None,
                version,
            };
            handle(&context, through_codec(request, version)).await
        });
        through_codec(response.unwrap(), version)
    }

    fn image(&self) -> Arc<Image> {
        self.cluster.image.get()
    }

    fn create(&self, topics: impl IntoIterator<Item = CreatableTopic>) {
        let request = CreateTopicsRequest::default().with_topics(Vec::from_iter(topics));
        for result in self.ask(create_topics::handle, 2, request).topics {
            assert_eq!(result.error_code, 0, "{result:?}");
        }
    }

    /// Each topic as `name:partitions`.
    fn topics(&self) -> Vec<String> {
        self.image().topics().map(|it| format!("{}:{}", it.name, it.partitions.len())).collect()
    }
}

fn through_codec<M: Encodable + Decodable>(message: M, version: i16) -> M {
    let mut bytes = BytesMut::new();
    message.encode(&mut bytes, version).unwrap_or_else(|error| panic!("v{version}: {error}"));
    M::decode(&mut bytes.freeze(), version).unwrap()
}

fn versions<M: Message>() -> RangeInclusive<i16> {
    M::VERSIONS.min..=M::VERSIONS.max
}

fn name(name: &str) -> TopicName {
    wire::topic_name(name)
}

fn topic(topic_name: &str, partitions: i32) -> CreatableTopic {
    let topic = CreatableTopic::default().with_name(name(topic_name));
    topic.with_num_partitions(partitions).with_replication_factor(-1)
}

fn topic_with(topic_name: &str, key: &str, value: Option<&str>) -> CreatableTopic {
    let config = CreatableTopicConfig::default().with_name(wire::text(key));
    topic(topic_name, -1).with_configs(vec![config.with_value(value.map(wire::text))])
}

/// The errors of a reply by name, as in `"ok InvalidRequest"`.
fn errors<T>(results: &[T], code: impl Fn(&T) -> i16) -> String {
    let show = |error: ResponseError| format!("{error:?}");
    let name = |result| ResponseError::try_from_code(code(result)).map_or("ok".to_owned(), show);
    Vec::from_iter(results.iter().map(name)).join(" ")
}
