//! Which APIs are served, in which versions, and by whom.

use std::{cell::Cell, ops::RangeInclusive, rc::Rc};

use bytes::{BufMut, Bytes, BytesMut};
use kafka_protocol::{
    ResponseError,
    messages::{
        ApiKey, ApiVersionsRequest, ApiVersionsResponse, FetchRequest, InitProducerIdRequest,
        ListOffsetsRequest, OffsetForLeaderEpochRequest, TopicName,
        api_versions_response::{ApiVersion, FinalizedFeatureKey, SupportedFeatureKey},
    },
    protocol::{Decodable, Encodable},
};
use ringmill_controller::metadata::acls::Operation;
use ringmill_net::{
    decode::{self, DecodeError},
    wire::Reader,
};
use ringmill_replication::REPAIR_TAG;

use crate::{
    admin,
    connection::Client,
    coordination::Call,
    delete_records, describe_log_dirs, fetch, groups, list_offsets, offset_for_leader_epoch,
    security::{self, Access, Guarded},
    shard::Shard,
    transactions,
    wire::check_name_length,
};

static SERVED: &[(ApiKey, RangeInclusive<i16>)] = &[
    (ApiKey::Produce, 3..=13),
    (ApiKey::Fetch, 4..=18),
    (ApiKey::ListOffsets, 1..=10),
    (ApiKey::Metadata, 0..=13),
    (ApiKey::OffsetCommit, 2..=9),
    (ApiKey::OffsetFetch, 1..=9),
    (ApiKey::FindCoordinator, 0..=6),
    (ApiKey::JoinGroup, 0..=9),
    (ApiKey::Heartbeat, 0..=4),
    (ApiKey::LeaveGroup, 0..=5),
    (ApiKey::SyncGroup, 0..=5),
    (ApiKey::DescribeGroups, 0..=6),
    (ApiKey::ListGroups, 0..=5),
    (ApiKey::SaslHandshake, 0..=1),
    (ApiKey::ApiVersions, 0..=4),
    (ApiKey::CreateTopics, 2..=7),
    (ApiKey::DeleteTopics, 1..=6),
    (ApiKey::DeleteRecords, 0..=2),
    (ApiKey::InitProducerId, 0..=5),
    (ApiKey::OffsetForLeaderEpoch, 2..=4),
    (ApiKey::AddPartitionsToTxn, 0..=5),
    (ApiKey::AddOffsetsToTxn, 0..=4),
    (ApiKey::EndTxn, 0..=5),
    (ApiKey::WriteTxnMarkers, 1..=1),
    (ApiKey::TxnOffsetCommit, 0..=5),
    (ApiKey::DescribeAcls, 1..=3),
    (ApiKey::CreateAcls, 1..=3),
    (ApiKey::DeleteAcls, 1..=3),
    (ApiKey::DescribeConfigs, 1..=4),
    (ApiKey::AlterConfigs, 0..=2),
    (ApiKey::DescribeLogDirs, 1..=4),
    (ApiKey::SaslAuthenticate, 0..=2),
    (ApiKey::CreatePartitions, 0..=3),
    (ApiKey::DeleteGroups, 0..=2),
    (ApiKey::ElectLeaders, 0..=2),
    (ApiKey::IncrementalAlterConfigs, 0..=1),
    (ApiKey::AlterPartitionReassignments, 0..=1),
    (ApiKey::ListPartitionReassignments, 0..=0),
    (ApiKey::OffsetDelete, 0..=0),
    (ApiKey::DescribeClientQuotas, 0..=1),
    (ApiKey::AlterClientQuotas, 0..=1),
    (ApiKey::DescribeUserScramCredentials, 0..=0),
    (ApiKey::AlterUserScramCredentials, 0..=0),
    (ApiKey::DescribeQuorum, 0..=2),
    (ApiKey::DescribeCluster, 0..=2),
    (ApiKey::DescribeProducers, 0..=0),
    (ApiKey::UnregisterBroker, 0..=0),
    (ApiKey::DescribeTransactions, 0..=0),
    (ApiKey::ListTransactions, 0..=2),
    (ApiKey::ConsumerGroupHeartbeat, 0..=1),
    (ApiKey::ConsumerGroupDescribe, 0..=1),
    (ApiKey::DescribeTopicPartitions, 0..=0),
    (ApiKey::AddRaftVoter, 0..=0),
    (ApiKey::RemoveRaftVoter, 0..=0),
];

/// A request that gets no reply: as in Kafka, its connection is closed.
#[derive(Debug, thiserror::Error)]
pub enum RequestError {
    #[error("a request's header is malformed: {0}")]
    Header(#[from] DecodeError),
    #[error("version {version} of {} is not supported", api_name(*key))]
    Unsupported { key: i16, version: i16 },
    #[error("a {:?} request of version {} is malformed: {cause}", header.key, header.version)]
    Body { header: Header, cause: DecodeError },
    #[error("cannot encode a {:?} reply of version {}: {cause}", header.key, header.version)]
    Reply { header: Header, cause: String },
}

fn api_name(key: i16) -> String {
    ApiKey::try_from(key).map_or_else(|()| format!("API {key}"), |known| format!("{known:?}"))
}

#[derive(Clone, Copy, Debug)]
pub struct Header {
    pub key: ApiKey,
    pub version: i16,
    pub correlation_id: i32,
}

/// A frame without its length: `head`, with records to go in by reference at positions in it.
#[derive(Default)]
pub struct Reply {
    pub head: BytesMut,
    pub records: Vec<(usize, Bytes)>,
}

impl Reply {
    pub fn size(&self) -> usize {
        self.head.len() + self.records.iter().map(|(_, records)| records.len()).sum::<usize>()
    }
}

impl Header {
    /// Also gives the reader of the body. The client's id goes to `client_id` where it is needed.
    pub fn read(frame: BytesMut, client_id: &mut String) -> Result<(Header, Reader), RequestError> {
        let mut reader = Reader { bytes: frame, is_flexible: false };
        let (key, version, correlation_id) = (reader.i16()?, reader.i16()?, reader.i32()?);
        let served = SERVED.iter().find(|(served, _)| *served as i16 == key);
        let key = match served {
            Some((key, versions)) if versions.contains(&version) => *key,
            // How a client finds out what to speak, so it is answered in any version.
            Some((ApiKey::ApiVersions, _)) => ApiKey::ApiVersions,
            _ => return Err(RequestError::Unsupported { key, version }),
        };
        let header = Header { key, version, correlation_id };
        if header.is_served() {
            // The client id is not flexible in any version.
            match key {
                ApiKey::Produce
                | ApiKey::Fetch
                | ApiKey::JoinGroup
                | ApiKey::ConsumerGroupHeartbeat => reader.text_over(client_id)?,
                _ => reader.skip_string()?,
            }
            reader.is_flexible = key.request_header_version(version) >= 2;
            reader.skip_tags()?;
        }
        Ok((header, reader))
    }

    /// Whether the reply may wait for as long as the client likes.
    pub fn may_park(self) -> bool {
        matches!(self.key, ApiKey::Fetch | ApiKey::JoinGroup | ApiKey::SyncGroup)
    }

    pub fn malformed(self, cause: DecodeError) -> RequestError {
        RequestError::Body { header: self, cause }
    }

    fn is_served(&self) -> bool {
        self.key != ApiKey::ApiVersions || versions_of(self.key).contains(&self.version)
    }

    pub fn decode<M: Decodable>(self, body: Reader) -> Result<M, RequestError> {
        decode::request(&mut body.bytes.freeze(), self.version).map_err(|it| self.malformed(it))
    }

    fn check_names<'a>(
        self,
        mut names: impl Iterator<Item = &'a TopicName>,
    ) -> Result<(), RequestError> {
        names.try_for_each(|name| check_name_length(name.len())).map_err(|it| self.malformed(it))
    }

    /// The way to a handler, so that none can be without a rule.
    async fn serve<R: Guarded, Work: Future<Output = R::Response>>(
        self,
        access: Option<&Access<'_>>,
        mut request: R,
        handle: impl FnOnce(R) -> Work,
    ) -> Result<Reply, RequestError> {
        let amend = match access.map(|access| request.screen(access, self.version)).transpose() {
            Ok(amend) => amend,
            Err(refusal) => return self.encode(refusal),
        };
        let mut response = handle(request).await;
        amend.into_iter().for_each(|amend| amend(&mut response));
        self.encode(response)
    }

    pub fn encode(self, response: impl Encodable) -> Result<Reply, RequestError> {
        let mut head = BytesMut::new();
        head.put_i32(self.correlation_id);
        if self.key.response_header_version(self.version) >= 1 {
            head.put_u8(0);
        }
        match response.encode(&mut head, self.version) {
            Ok(()) => Ok(Reply { head, records: Vec::new() }),
            Err(error) => Err(RequestError::Reply { header: self, cause: error.to_string() }),
        }
    }
}

fn versions_of(key: ApiKey) -> RangeInclusive<i16> {
    SERVED.iter().find(|(served, _)| *served == key).expect("the key is served").1.clone()
}

/// Answers any request but Produce, which overlaps others and so has a path of its own.
/// `is_wanted_now` is set, and the future polled again, when another request arrives behind a Fetch.
pub async fn answer(
    shard: &Rc<Shard>,
    client: &mut Client,
    header: Header,
    body: Reader,
    is_wanted_now: &Cell<bool>,
) -> Result<Reply, RequestError> {
    match header.key {
        ApiKey::Fetch => {
            let request: FetchRequest = header.decode(body)?;
            header.check_names(request.topics.iter().map(|it| &it.topic))?;
            header.check_names(request.forgotten_topics_data.iter().map(|it| &it.topic))?;
            let is_repair = request.unknown_tagged_fields.contains_key(&REPAIR_TAG);
            let is_follower = (request.replica_state.replica_id.0 >= 0 || is_repair)
                && client
                    .identity
                    .check(shard, Operation::ClusterAction, security::Resource::Cluster)
                    .is_ok();
            Ok(match is_follower {
                true if is_repair => fetch::serve_repair(shard, client, header, request).await,
                true => fetch::feed_follower(shard, client, header, request, is_wanted_now).await,
                false => fetch::handle(shard, client, header, request).await,
            })
        }
        ApiKey::ApiVersions => answer_versions(header, body),
        ApiKey::SaslHandshake | ApiKey::SaslAuthenticate => {
            security::refuse_out_of_turn(header, body)
        }
        _ => {
            let image = client.identity.is_restricted.then(|| shard.image());
            let access = image
                .as_ref()
                .and_then(|it| Access::of(&shard.node.settings, &client.identity, it));
            let access = access.as_ref();
            // Boxed, so that a connection's task is not as large as the largest handler.
            let reply =
                match Box::pin(answer_at_coordinator(shard, client, access, header, body)).await {
                    Ok(reply) => reply,
                    Err(body) => {
                        Box::pin(answer_rarer(shard, &client.listener, access, header, body)).await
                    }
                };
            access.inspect(|access| client.identity.log_denial(&shard.runtime, access));
            reply
        }
    }
}

/// Gives the body back if the request is not about groups or transactions.
async fn answer_at_coordinator(
    shard: &Rc<Shard>,
    client: &mut Client,
    access: Option<&Access<'_>>,
    header: Header,
    body: Reader,
) -> Result<Result<Reply, RequestError>, Reader> {
    let mut call = Call { shard, client, version: header.version };
    macro_rules! by {
        ($handler:path) => {
            match header.decode(body) {
                Ok(request) => {
                    Ok(header.serve(access, request, |it| $handler(&mut call, it)).await)
                }
                Err(error) => Ok(Err(error)),
            }
        };
    }
    match header.key {
        ApiKey::OffsetCommit => by!(groups::offsets::commit),
        ApiKey::OffsetFetch => by!(groups::offsets::fetch),
        ApiKey::OffsetDelete => by!(groups::offsets::delete),
        ApiKey::JoinGroup => by!(groups::membership::join),
        ApiKey::SyncGroup => by!(groups::membership::sync),
        ApiKey::Heartbeat => by!(groups::membership::heartbeat),
        ApiKey::LeaveGroup => by!(groups::membership::leave),
        ApiKey::ConsumerGroupHeartbeat => by!(groups::membership::consumer_heartbeat),
        ApiKey::ListGroups => by!(groups::inspection::list),
        ApiKey::DescribeGroups => by!(groups::inspection::describe_classic),
        ApiKey::ConsumerGroupDescribe => by!(groups::inspection::describe_consumer),
        ApiKey::DeleteGroups => by!(groups::inspection::delete),
        ApiKey::InitProducerId if has_transactional_id(header, &body) => {
            by!(transactions::requests::init_producer)
        }
        ApiKey::AddPartitionsToTxn => by!(transactions::requests::add_partitions),
        ApiKey::AddOffsetsToTxn => by!(transactions::requests::add_offsets),
        ApiKey::EndTxn => by!(transactions::requests::end),
        ApiKey::TxnOffsetCommit => by!(transactions::offsets::commit),
        ApiKey::WriteTxnMarkers => by!(transactions::markers::handle),
        ApiKey::ListTransactions => by!(transactions::inspection::list),
        ApiKey::DescribeTransactions => by!(transactions::inspection::describe),
        ApiKey::DescribeProducers => by!(transactions::inspection::describe_producers),
        _ => Err(body),
    }
}

fn has_transactional_id(header: Header, body: &Reader) -> bool {
    let request =
        decode::request::<InitProducerIdRequest>(&mut body.bytes.clone().freeze(), header.version);
    request.is_ok_and(|it| it.transactional_id.is_some_and(|id| !id.is_empty()))
}

async fn answer_rarer(
    shard: &Rc<Shard>,
    listener: &str,
    access: Option<&Access<'_>>,
    header: Header,
    body: Reader,
) -> Result<Reply, RequestError> {
    let settings = shard.live_settings();
    let call = admin::Call {
        runtime: &shard.runtime,
        settings: &settings,
        dirs: &shard.node.dirs,
        image: shard.shown_image(),
        latest_image: &|| shard.shown_image(),
        controller: &shard.node.controller,
        producer_ids: &shard.producer_ids,
        listener,
        version: header.version,
    };
    macro_rules! by {
        ($file:ident) => {
            by!($file::handle)
        };
        ($file:ident::$handler:ident) => {
            header.serve(access, header.decode(body)?, |it| admin::$file::$handler(&call, it)).await
        };
    }
    match header.key {
        ApiKey::ListOffsets => {
            let request: ListOffsetsRequest = header.decode(body)?;
            header.check_names(request.topics.iter().map(|it| &it.name))?;
            header
                .serve(access, request, |it| list_offsets::handle(shard, header.version, it))
                .await
        }
        ApiKey::OffsetForLeaderEpoch => {
            let request: OffsetForLeaderEpochRequest = header.decode(body)?;
            header.check_names(request.topics.iter().map(|it| &it.topic))?;
            header.serve(access, request, |it| offset_for_leader_epoch::handle(shard, it)).await
        }
        ApiKey::DeleteRecords => {
            header.serve(access, header.decode(body)?, |it| delete_records::handle(shard, it)).await
        }
        ApiKey::DescribeLogDirs => {
            let describe = |request| describe_log_dirs::handle(shard, header.version, request);
            header.serve(access, header.decode(body)?, describe).await
        }
        ApiKey::DescribeAcls => by!(acls::describe),
        ApiKey::CreateAcls => by!(acls::create),
        ApiKey::DeleteAcls => by!(acls::delete),
        ApiKey::DescribeUserScramCredentials => by!(users::describe),
        ApiKey::AlterUserScramCredentials => by!(users::alter),
        ApiKey::DescribeClientQuotas => by!(quotas::describe),
        ApiKey::AlterClientQuotas => by!(quotas::alter),
        ApiKey::AlterConfigs => by!(alter_configs::replace),
        ApiKey::IncrementalAlterConfigs => by!(alter_configs::edit),
        ApiKey::ElectLeaders => by!(elect_leaders),
        ApiKey::AlterPartitionReassignments => by!(reassignments::alter),
        ApiKey::ListPartitionReassignments => by!(reassignments::list),
        ApiKey::DescribeQuorum => by!(describe_quorum),
        ApiKey::UnregisterBroker => by!(membership::unregister_broker),
        ApiKey::AddRaftVoter => by!(membership::add_voter),
        ApiKey::RemoveRaftVoter => by!(membership::remove_voter),
        ApiKey::Metadata => by!(metadata),
        ApiKey::FindCoordinator => by!(find_coordinator),
        ApiKey::CreateTopics => by!(create_topics),
        ApiKey::DeleteTopics => by!(delete_topics),
        ApiKey::InitProducerId => by!(init_producer_id),
        ApiKey::DescribeConfigs => by!(describe_configs),
        ApiKey::CreatePartitions => by!(create_partitions),
        ApiKey::DescribeCluster => by!(describe_cluster),
        ApiKey::DescribeTopicPartitions => by!(describe_topic_partitions),
        other => unreachable!("{other:?} is served and has no handler"),
    }
}

/// It needs no right, and no login.
pub fn answer_versions(header: Header, body: Reader) -> Result<Reply, RequestError> {
    if header.is_served() {
        return header.encode(api_versions(header.version, header.decode(body)?));
    }
    Header { version: 0, ..header }.encode(
        ApiVersionsResponse::default()
            .with_error_code(ResponseError::UnsupportedVersion.code())
            .with_api_keys(vec![advertised(ApiKey::ApiVersions)]),
    )
}

fn api_versions(version: i16, request: ApiVersionsRequest) -> ApiVersionsResponse {
    let is_token = |text: &str| {
        let is_edge = |c: char| c.is_ascii_alphanumeric();
        text.starts_with(is_edge)
            && text.ends_with(is_edge)
            && text.chars().all(|c| is_edge(c) || "-.".contains(c))
    };
    let response = ApiVersionsResponse::default();
    if version >= 3
        && !(is_token(&request.client_software_name) && is_token(&request.client_software_version))
    {
        return response.with_error_code(ResponseError::InvalidRequest.code());
    }
    // It tells clients that they may use KIP-890's protocol, and it never changes.
    let (name, level) = ("transaction.version", 2);
    let supported = SupportedFeatureKey::default().with_min_version(level).with_max_version(level);
    let finalized =
        FinalizedFeatureKey::default().with_min_version_level(level).with_max_version_level(level);
    response
        .with_api_keys(SERVED.iter().map(|(key, _)| advertised(*key)).collect())
        .with_supported_features(vec![supported.with_name(name.into())])
        .with_finalized_features(vec![finalized.with_name(name.into())])
        .with_finalized_features_epoch(1)
}

fn advertised(key: ApiKey) -> ApiVersion {
    let versions = versions_of(key);
    // librdkafka up to 2.11.0 compresses only for a broker that claims Produce 0 (KAFKA-18659).
    let oldest = if key == ApiKey::Produce { 0 } else { *versions.start() };
    (ApiVersion::default().with_api_key(key as i16))
        .with_min_version(oldest)
        .with_max_version(*versions.end())
}
