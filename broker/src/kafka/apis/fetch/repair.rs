//! A Fetch with which another broker's replica repairs a damaged range.

use std::rc::Rc;

use kafka_protocol::messages::FetchRequest;
use ringmill_core::Offset;
use ringmill_replication::PartitionUpdate;

use super::response::Response;
use crate::{
    kafka::{
        client::Client,
        message::{Header, Reply},
    },
    shard::{Shard, TopicKey},
};

const FIRST_VERSION_WITH_TOPIC_IDS: i16 = 13;

/// It answers for the first partition, since a broker names only one.
pub async fn handle(
    shard: &Rc<Shard>,
    client: &Client,
    header: Header,
    request: FetchRequest,
) -> Reply {
    let first = request.topics.first().and_then(|topic| Some((topic, topic.partitions.first()?)));
    let asked = first.map(|(topic, partition)| {
        let key = match header.version < FIRST_VERSION_WITH_TOPIC_IDS {
            true => TopicKey::Name(topic.topic.0.clone().into_bytes()),
            false => TopicKey::Id(topic.topic_id.into()),
        };
        (key, partition.partition, Offset(partition.fetch_offset))
    });
    let mut partitions = Vec::new();
    if let Some((topic, index, offset)) = &asked {
        let (offset, found) =
            (*offset, shard.routes.borrow().find(topic, *index).map(|it| (it.owner, it.id)));
        let update = match found {
            Ok((owner, id)) => {
                let read = async move |owner: Rc<Shard>| {
                    owner.replicas().read_for_repair(id, offset).await
                };
                shard.ask(owner, read).await
            }
            Err(error) => PartitionUpdate::failed(error),
        };
        partitions.push((topic, *index, update.into()));
    }
    Response { header, is_read_committed: false, throttle_time_ms: 0, session: Ok(0), partitions }
        .encode(&shard.image_ref(), &client.listener)
}
