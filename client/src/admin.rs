//! Creates and deletes topics.

use std::rc::Rc;

use kafka_protocol::{
    ResponseError,
    messages::{
        CreateTopicsRequest, DeleteTopicsRequest,
        create_topics_request::{CreatableTopic, CreatableTopicConfig},
    },
    protocol::StrBytes,
};
use ringmill_core::runtime::{Network, Runtime};

use crate::{
    Config, Error,
    cluster::{Api, Cluster, ClusterSettings, topic_name},
};

/// A topic to create. What is not set takes the broker's default.
#[derive(Clone, Debug)]
pub struct NewTopic(CreatableTopic);

impl NewTopic {
    /// A topic of this name.
    pub fn new(name: &str) -> NewTopic {
        let topic = CreatableTopic::default().with_name(topic_name(name));
        NewTopic(topic.with_num_partitions(-1).with_replication_factor(-1))
    }

    /// Sets the number of partitions.
    #[must_use]
    pub fn partitions(self, count: i32) -> NewTopic {
        NewTopic(self.0.with_num_partitions(count))
    }

    /// Sets the number of replicas of each partition.
    #[must_use]
    pub fn replication_factor(self, count: i16) -> NewTopic {
        NewTopic(self.0.with_replication_factor(count))
    }

    /// Sets one of the topic's configs, such as `segment.bytes`.
    #[must_use]
    pub fn config(mut self, name: &str, value: impl ToString) -> NewTopic {
        let config = CreatableTopicConfig::default()
            .with_name(StrBytes::from_string(name.to_owned()))
            .with_value(Some(StrBytes::from_string(value.to_string())));
        self.0.configs.push(config);
        self
    }
}

/// Manages topics. It takes only the properties that [`Config`] lists.
///
/// A change is sent again only if the broker that got it says that it is not the controller. After
/// [`Error::Connection`] or [`Error::TimedOut`] it may or may not have been made.
pub struct Admin {
    cluster: Cluster,
}

impl Admin {
    /// Connects from the glommio executor that runs this task, and panics if there is none.
    pub async fn new(config: &Config) -> Result<Admin, Error> {
        let (runtime, network) = ringmill_core::runtime::uring::join();
        Admin::connect(&runtime, &network, config).await
    }

    #[doc(hidden)]
    pub async fn connect(
        runtime: &Runtime,
        network: &Rc<dyn Network>,
        config: &Config,
    ) -> Result<Admin, Error> {
        let settings = config.read(ClusterSettings::read)?;
        Ok(Admin { cluster: Cluster::connect(runtime, network, settings).await? })
    }

    /// Creates a topic. Brokers may take a moment more to learn of it.
    pub async fn create_topic(&self, topic: NewTopic) -> Result<(), Error> {
        let request = CreateTopicsRequest::default()
            .with_topics(vec![topic.0])
            .with_timeout_ms(self.timeout_ms());
        self.change(&request, |response| {
            let result = response.topics.first().ok_or_else(unanswered)?;
            Error::check(result.error_code, result.error_message.as_deref())
        })
        .await
    }

    /// Deletes a topic and its records.
    pub async fn delete_topic(&self, name: &str) -> Result<(), Error> {
        let request = DeleteTopicsRequest::default()
            .with_topic_names(vec![topic_name(name)])
            .with_timeout_ms(self.timeout_ms());
        self.change(&request, |response| {
            let result = response.responses.first().ok_or_else(unanswered)?;
            Error::check(result.error_code, result.error_message.as_deref())
        })
        .await
    }

    /// Waits out a change of controller. `check` finds the outcome in a response.
    async fn change<R: Api>(
        &self,
        request: &R,
        check: fn(R::Response) -> Result<(), Error>,
    ) -> Result<(), Error> {
        let cluster = &self.cluster;
        // Only the outer error is retried: it means that nothing has changed.
        let attempt = async || {
            let address = cluster.address(cluster.metadata(&[], false).await?.controller)?;
            // An idle connection may be dead, which would leave the outcome in doubt.
            let mut connection = cluster.open(&address).await?;
            match cluster.call_over(&mut connection, &address, request).await.and_then(check) {
                Err(error) if error.is(ResponseError::NotController) => Err(error),
                outcome => Ok(outcome),
            }
        };
        cluster.retry(("request.timeout.ms", cluster.settings.request_timeout), attempt).await?
    }

    fn timeout_ms(&self) -> i32 {
        self.cluster.settings.request_timeout.as_millis() as i32
    }
}

fn unanswered() -> Error {
    Error::broker(ResponseError::UnknownServerError, "the response leaves the topic out")
}
