//! Fetch: from a consumer, from a follower, or from a replica that repairs itself.
//!
//! A consumer needs Read on each topic, and a broker needs ClusterAction.

mod consumer;
mod follower;
mod partitions;
mod read;
mod repair;
mod response;
mod session;

use std::{cell::Cell, rc::Rc};

use kafka_protocol::messages::{ApiKey, FetchRequest};
use ringmill_controller::metadata::acls::Operation;
use ringmill_net::wire::Reader;
use ringmill_replication::REPAIR_TAG;

use self::{follower::FollowerSession, session::Sessions};
use crate::{
    kafka::{
        api::Api,
        client::Client,
        message::{Header, Reply, RequestError, check_names},
        server::Processor,
    },
    services::security::Resource,
    shard::Shard,
};

inventory::submit! {
    Api::called_directly(ApiKey::Fetch, 4..=18).long_poll()
}

/// A connection's fetch sessions.
#[derive(Default)]
pub struct State {
    sessions: Sessions,
    /// Set once a follower has fetched through it.
    follower: Option<FollowerSession>,
}

/// What a fetch needs to know of its connection.
pub struct ConnectionState {
    /// It is set, and the fetch polled again, when another request arrives behind it.
    pub has_next_request: Cell<bool>,
    pub can_send_files: bool,
}

impl State {
    pub async fn serve(
        &mut self,
        (shard, processor): (&Rc<Shard>, &Processor),
        client: &mut Client,
        (header, body): (Header, Reader),
        connection: &ConnectionState,
    ) -> Result<Reply, RequestError> {
        let request: FetchRequest = header.decode(body)?;
        let forgotten = request.forgotten_topics_data.iter().map(|it| &it.topic);
        check_names(request.topics.iter().map(|it| &it.topic).chain(forgotten))
            .map_err(|cause| header.malformed(cause))?;
        let is_repair = request.unknown_tagged_fields.contains_key(&REPAIR_TAG);
        let is_follower = (request.replica_state.replica_id.0 >= 0 || is_repair)
            && client.identity.check(shard, Operation::ClusterAction, Resource::Cluster).is_ok();
        Ok(match is_follower {
            true if is_repair => repair::handle(shard, client, header, request).await,
            true => {
                follower::handle(
                    shard,
                    client,
                    &mut self.follower,
                    header,
                    request,
                    &connection.has_next_request,
                )
                .await
            }
            false => {
                consumer::handle(
                    shard,
                    processor,
                    client,
                    &mut self.sessions,
                    (header, request),
                    connection.can_send_files,
                )
                .await
            }
        })
    }

    pub fn is_follower(&self) -> bool {
        self.follower.is_some()
    }

    pub fn end_follower_session(&mut self, shard: &Rc<Shard>) {
        follower::end_session(shard, &mut self.follower)
    }
}
