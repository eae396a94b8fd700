//! Monitors the topics that `consume` reads. A consumer retries forever, and so cannot tell a
//! quiet topic from one that is gone.

use std::time::Duration;

use ringmill_client::{
    Admin,
    admin::{OffsetSpec, TopicDescription, TopicPartition},
};
use ringmill_core::runtime::Tick;

use crate::failure::Exit;

const INTERVAL: Duration = Duration::from_secs(2);

pub struct TopicMonitor {
    topics: Vec<TopicDescription>,
    pub due: Tick,
}

impl TopicMonitor {
    pub fn new(topics: Vec<TopicDescription>, now: Tick) -> TopicMonitor {
        TopicMonitor { topics, due: now + INTERVAL }
    }

    /// Gives the partitions that are new. It fails if a topic is gone, or if no broker answers for
    /// one of `awaited`.
    pub async fn check(
        &mut self,
        admin: &Admin,
        awaited: &[TopicPartition],
        now: Tick,
    ) -> anyhow::Result<Vec<TopicPartition>> {
        self.due = now + INTERVAL;
        let names = Vec::from_iter(self.topics.iter().map(|topic| topic.name.clone()));
        let mut added = Vec::new();
        for topic in admin.describe_topics(&names).await? {
            let Some(known) = self.topics.iter_mut().find(|it| it.name == topic.name) else {
                continue;
            };
            if topic.id != known.id {
                let reason = format!("topic {} was deleted and created again", topic.name);
                return Err(Exit::NotFound.because(reason));
            }
            // A broker that lags may show fewer.
            if topic.partitions.len() > known.partitions.len() {
                added.extend(
                    topic.partitions[known.partitions.len()..].iter().map(|it| it.id.clone()),
                );
                *known = topic;
            }
        }
        admin.list_offsets(awaited, OffsetSpec::Latest).await?;
        Ok(added)
    }
}
