//! The topics, and the one that is deleted and created again.

use std::rc::Rc;

use kafka_protocol::messages::{DeleteTopicsRequest, delete_topics_request::DeleteTopicState};
use ringmill_client::{Admin, NewTopic};
use ringmill_core::{
    TopicId,
    runtime::{Priority, sim::Crash},
};

use super::{ClientHost, Failure, RETRY_BACKOFF};
use crate::{
    history::{Event, Partition, Promise},
    simulation::link::UNCLEAN_TOPIC,
};

/// Longer than a clock is ever wrong, unless by weeks.
pub(super) const RETENTION_MS: i64 = 600_000;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Policy {
    Keep,
    Compact,
    /// Retention and DeleteRecords.
    Trim,
}

#[derive(Clone, Debug)]
pub struct Topic {
    pub name: &'static str,
    pub policy: Policy,
    pub partitions: i32,
    pub(super) id: TopicId,
    number: u32,
}

impl Topic {
    pub fn partition(&self, index: i32) -> Partition {
        Partition { topic: self.number, index }
    }
}

/// Each partition of `topics`.
pub(super) fn partitions_of(topics: &[Topic]) -> impl Iterator<Item = (&Topic, i32)> {
    topics.iter().flat_map(|topic| (0..topic.partitions).map(move |index| (topic, index)))
}

impl ClientHost {
    /// On return every running broker knows of it. Clients go by names, so one that did not could
    /// serve them a deleted topic in its place.
    pub async fn create_topic(&self, name: &'static str, policy: Policy, partitions: i32) -> Topic {
        let state = &self.state;
        let wanted = NewTopic::new(name).partitions(partitions);
        let wanted = match policy {
            Policy::Keep => wanted,
            Policy::Compact => wanted.config("cleanup.policy", "compact").config("segment.ms", 200),
            Policy::Trim => wanted.config("retention.ms", RETENTION_MS).config("segment.ms", 200),
        };
        // A leader that is elected uncleanly would get its records back.
        let may_be_tiered = state.spec.tiering.is_some() && name != UNCLEAN_TOPIC;
        let wanted = match may_be_tiered.then(|| self.rng().u8(..8)) {
            None | Some(0) => wanted,
            Some(1..4) => {
                wanted.config("remote.storage.enable", true).config("local.retention.bytes", 0)
            }
            Some(4..6) => {
                wanted.config("remote.storage.enable", true).config("local.retention.bytes", 5000)
            }
            Some(_) => {
                wanted.config("remote.storage.enable", true).config("local.retention.ms", 200)
            }
        };
        let config = self.config().set("default.api.timeout.ms", 1000);
        let (id, partitions) = loop {
            if let Ok(admin) = Admin::connect(&self.runtime, &self.network, &config).await {
                _ = admin.create_topic(wanted.clone()).await;
            }
            let known = state.oldest_image.until(|image| image.topic(name).is_some());
            if let Some(image) =
                self.runtime.until(self.runtime.now() + 4 * RETRY_BACKOFF, known).await
            {
                // A delayed request for an earlier topic of this name may have made it.
                let created = image.topic(name).expect("it was waited for");
                break (created.id, created.partitions.len() as i32);
            }
        };
        let topic = Topic { name, policy, partitions, id, number: state.new_number() };
        if policy == Policy::Compact {
            state.note(Event::Compacted { topic: topic.number });
        }
        state.topics.borrow_mut().push(topic.clone());
        topic
    }

    /// By id, so that a delayed request cannot hit the topic's successor.
    pub async fn delete_topic(&self, topic: &Topic) {
        self.state.note(Event::Deleted { topic: topic.number });
        self.state.topics.borrow_mut().retain(|other| other.number != topic.number);
        let named = DeleteTopicState::default().with_name(None).with_topic_id(topic.id.into());
        let request = DeleteTopicsRequest::default().with_topics(vec![named]).with_timeout_ms(300);
        while !self.state.oldest_image.get().was_deleted(topic.id) {
            self.call(self.any_broker(), &request, 6).await;
            self.runtime.sleep(RETRY_BACKOFF).await;
        }
    }

    /// Uses one name for topic after topic. The last is audited like any other.
    pub(super) async fn churn(self, producer_host: ClientHost) -> Result<(), Failure> {
        loop {
            let topic = self.create_topic("churned", Policy::Keep, self.rng().i32(1..3)).await;
            let (user, topics) = (producer_host.clone(), Rc::from([topic.clone()]));
            if self.state.is_ending.get() {
                return user.produce(topics, Promise::Once).await;
            }
            producer_host.runtime.spawn(Priority::Request, async move {
                _ = user.produce(topics, Promise::Once).await;
            });
            self.rest(1000).await;
            // What it has on the wire goes with it, and so cannot land in the next topic.
            producer_host.host.restart(Crash::PowerLoss);
            if self.state.is_ending.get() {
                return Ok(());
            }
            self.state.count("fault: TopicRecreation");
            self.delete_topic(&topic).await;
        }
    }
}
