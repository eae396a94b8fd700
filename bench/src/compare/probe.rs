//! Single requests to one chosen broker, with none of a client's routing, backoff or retries.

use std::net::SocketAddr;

use anyhow::{Context, ensure};
use kafka_protocol::{
    messages::{
        DescribeQuorumRequest, IncrementalAlterConfigsRequest, MetadataRequest, MetadataResponse,
        describe_quorum_request::{PartitionData, TopicData},
        incremental_alter_configs_request::{AlterConfigsResource, AlterableConfig},
        metadata_request::MetadataRequestTopic,
        produce_request::PartitionProduceData,
    },
    protocol::Request,
};
use ringmill_core::batch::{BatchBuilder, Codec};
use ringmill_net::{Scratch, client::ClientConnection};

use super::broker::Broker;
use crate::load::{
    Clients,
    wire::{PRODUCE_VERSION, REQUEST_TIMEOUT, check, produce_request, text, topic_name},
};

const METADATA_VERSION: i16 = 12;
const DESCRIBE_QUORUM_VERSION: i16 = 1;
const ALTER_CONFIGS_VERSION: i16 = 1;
const TOPIC_RESOURCE: i8 = 2;

pub struct Probe<'a> {
    pub broker_id: i32,
    address: SocketAddr,
    clients: &'a Clients,
    connection: Option<ClientConnection>,
}

impl<'a> Probe<'a> {
    pub fn new(clients: &'a Clients, broker: &Broker) -> Probe<'a> {
        Probe { broker_id: broker.id, address: broker.address(), clients, connection: None }
    }

    /// Fails unless this broker knows of `count` brokers, each in every ISR of `topics`.
    pub async fn check_in_sync(&mut self, topics: &[&str], count: usize) -> anyhow::Result<()> {
        let (id, metadata) = (self.broker_id, self.metadata(topics).await?);
        let known = metadata.brokers.len();
        ensure!(known == count, "broker {id} knows of {known} brokers");
        for partition in metadata.topics.iter().flat_map(|topic| &topic.partitions) {
            let (index, leader) = (partition.partition_index, partition.leader_id.0);
            let in_sync = partition.isr_nodes.len();
            ensure!(
                leader >= 0 && in_sync == count,
                "broker {id} gives partition {index} the leader {leader} and an ISR of {in_sync}"
            );
        }
        Ok(())
    }

    /// Each partition's number and its leader's id, which is -1 if it has none.
    pub async fn leaders(&mut self, topic: &str) -> anyhow::Result<Vec<(i32, i32)>> {
        let metadata = self.metadata(&[topic]).await?;
        let partitions = metadata.topics.iter().flat_map(|topic| &topic.partitions);
        Ok(partitions.map(|partition| (partition.partition_index, partition.leader_id.0)).collect())
    }

    /// The id of the active controller. Kafka's Metadata response names a random broker instead.
    pub async fn controller(&mut self) -> anyhow::Result<i32> {
        let topic = TopicData::default().with_topic_name(topic_name("__cluster_metadata"));
        let topic = topic.with_partitions(vec![PartitionData::default()]);
        let request = DescribeQuorumRequest::default().with_topics(vec![topic]);
        let response = self.call(&request, DESCRIBE_QUORUM_VERSION).await?;
        check(response.error_code)?;
        let quorum = response.topics.first().and_then(|topic| topic.partitions.first());
        let quorum = quorum.context("DescribeQuorum leaves the quorum out")?;
        check(quorum.error_code)?;
        ensure!(quorum.leader_id.0 >= 0, "the quorum has no leader");
        Ok(quorum.leader_id.0)
    }

    /// Writes one record with `acks=all`, and gives its offset.
    pub async fn produce(&mut self, topic: &str, partition: i32) -> anyhow::Result<i64> {
        let mut batch = BatchBuilder::default();
        batch.push(self.clients.runtime.wall_clock_ms(), None, Some(b"probe"), &[]);
        let records = Some(batch.finish(Codec::None, None).into());
        let data = PartitionProduceData::default().with_index(partition).with_records(records);
        let response = self.call(&produce_request(topic, vec![data]), PRODUCE_VERSION).await?;
        let answer = response.responses.first().and_then(|topic| topic.partition_responses.first());
        let answer = answer.context("the Produce response leaves the partition out")?;
        check(answer.error_code)?;
        Ok(answer.base_offset)
    }

    /// Sets these configs of `topic`, and leaves its others as they are.
    pub async fn configure(&mut self, topic: &str, configs: &[(&str, &str)]) -> anyhow::Result<()> {
        let set = |&(name, value)| {
            AlterableConfig::default().with_name(text(name)).with_value(Some(text(value)))
        };
        let resource = AlterConfigsResource::default()
            .with_resource_type(TOPIC_RESOURCE)
            .with_resource_name(text(topic))
            .with_configs(configs.iter().map(set).collect());
        let request = IncrementalAlterConfigsRequest::default().with_resources(vec![resource]);
        let response = self.call(&request, ALTER_CONFIGS_VERSION).await?;
        let answer = response.responses.first().context("the response leaves the topic out")?;
        let reason = answer.error_message.as_deref().unwrap_or_default();
        check(answer.error_code).with_context(|| format!("it refuses {configs:?}: {reason}"))
    }

    async fn metadata(&mut self, topics: &[&str]) -> anyhow::Result<MetadataResponse> {
        let named = |name: &&str| MetadataRequestTopic::default().with_name(Some(topic_name(name)));
        let request = MetadataRequest::default()
            .with_topics(Some(topics.iter().map(named).collect()))
            .with_allow_auto_topic_creation(false);
        let response = self.call(&request, METADATA_VERSION).await?;
        response.topics.iter().try_for_each(|topic| check(topic.error_code))?;
        Ok(response)
    }

    /// A call that fails or is cancelled closes the connection, and the next opens another.
    pub async fn call<R: Request>(
        &mut self,
        request: &R,
        newest: i16,
    ) -> anyhow::Result<R::Response> {
        let (Clients { runtime, network }, address) = (self.clients, self.address);
        let exchange = async {
            let mut connection = match self.connection.take() {
                Some(connection) => connection,
                None => {
                    let (host, port) = (address.ip().to_string(), address.port());
                    ClientConnection::open(&**network, &host, port, "probe", Scratch::default())
                        .await?
                }
            };
            let response = connection.call(request, connection.version::<R>(newest)?).await?;
            self.connection = Some(connection);
            anyhow::Ok(response)
        };
        let result = runtime.until(runtime.now() + REQUEST_TIMEOUT, exchange).await;
        let result = result.context("it does not answer").and_then(|result| result);
        result.with_context(|| format!("broker {}", self.broker_id))
    }
}
