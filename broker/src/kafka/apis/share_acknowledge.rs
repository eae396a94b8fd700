//! ShareAcknowledge: a member's word on the records that it holds.

use std::rc::Rc;

use kafka_protocol::{
    ResponseError,
    messages::{ApiKey, ShareAcknowledgeRequest},
};
use ringmill_controller::metadata::quotas::QuotaType;
use ringmill_core::PartitionId;
use ringmill_net::wire::Reader;

use crate::{
    kafka::{
        api::Api,
        client::Client,
        common::shares::{self, CLOSE_EPOCH, OPEN_EPOCH, Response},
        message::{Header, Reply, RequestError},
    },
    services::shares::Failure,
    shard::Shard,
};

inventory::submit! {
    Api::called_directly(ApiKey::ShareAcknowledge, 1..=2)
}

pub async fn serve(
    shard: &Rc<Shard>,
    client: &mut Client,
    header: Header,
    body: Reader,
) -> Result<Reply, RequestError> {
    let outcome = handle(shard, client, header.decode(body)?).await;
    let mut response = outcome.unwrap_or_else(Response::refused);
    let pause = client.quota(shard).pause_for_time();
    response.throttle_time_ms = client.quota(shard).mute(QuotaType::Request, pause);
    Ok(response.encode(shard, client, header))
}

async fn handle(
    shard: &Rc<Shard>,
    client: &mut Client,
    request: ShareAcknowledgeRequest,
) -> Result<Response, Failure> {
    let epoch = request.share_session_epoch;
    if epoch == OPEN_EPOCH {
        let reason = "Only ShareFetch opens a session.";
        return Err(Failure::explained((ResponseError::InvalidShareSessionEpoch, reason)));
    }
    let session = shares::begin(shard, client, (&request.group_id, &request.member_id), epoch)?;
    let asked = request.topics.iter().flat_map(|topic| {
        topic.partitions.iter().map(|partition| {
            let batches = partition.acknowledgement_batches.iter();
            let batches =
                batches.map(|it| (it.first_offset, it.last_offset, &it.acknowledge_types[..]));
            (
                PartitionId { topic: topic.topic_id.into(), index: partition.partition_index },
                batches.collect(),
            )
        })
    });
    let stored = shares::acknowledge(shard, client, (&session, request.is_renew_ack), asked);
    if epoch == CLOSE_EPOCH {
        session.close(shard);
    }
    let mut response = Response::new(shard, &session);
    response.note_acknowledged(stored.await);
    Ok(response)
}
