//! ApiVersions: the APIs that are declared, and their versions.

use kafka_protocol::{
    ResponseError,
    messages::{
        ApiKey, ApiVersionsRequest, ApiVersionsResponse,
        api_versions_response::{ApiVersion, FinalizedFeatureKey, SupportedFeatureKey},
    },
};
use ringmill_core::UniqueId;
use ringmill_net::wire::Reader;

use crate::{
    kafka::{
        api::Api,
        common::features::FEATURES,
        message::{Header, Reply, RequestError},
    },
    shard::Shard,
};

inventory::submit! {
    Api::called_directly(ApiKey::ApiVersions, 0..=5)
}

/// It needs no permission and no authentication, and is how a client finds out what to speak, so it is
/// answered in any version.
pub fn answer(shard: &Shard, header: Header, body: Reader) -> Result<Reply, RequestError> {
    let own = Api::of(header);
    if own.versions.contains(&header.version) {
        return header.encode(api_versions(shard, header.version, header.decode(body)?));
    }
    Header { version: 0, ..header }.encode(
        ApiVersionsResponse::default()
            .with_error_code(ResponseError::UnsupportedVersion.code())
            .with_api_keys(vec![advertised(own)]),
    )
}

fn api_versions(shard: &Shard, version: i16, request: ApiVersionsRequest) -> ApiVersionsResponse {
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
    // A client names the broker that it means to reach, in case another has its address (KIP-1242).
    if request.cluster_id.is_some() != (request.node_id != -1) {
        return response.with_error_code(ResponseError::InvalidRequest.code());
    }
    if let Some(named) = request.cluster_id {
        let image = shard.image_ref();
        let is_other_cluster =
            image.cluster_id() != UniqueId::NONE && *named != *image.reported_cluster_id();
        if is_other_cluster || request.node_id != shard.node.settings.node_id.0 {
            return response.with_error_code(ResponseError::RebootstrapRequired.code());
        }
    }
    let supported = FEATURES.map(|(name, level)| {
        let feature = SupportedFeatureKey::default().with_name(name.into());
        feature.with_min_version(level).with_max_version(level)
    });
    let finalized = FEATURES.map(|(name, level)| {
        let feature = FinalizedFeatureKey::default().with_name(name.into());
        feature.with_min_version_level(level).with_max_version_level(level)
    });
    response
        .with_api_keys(Api::all().map(advertised).collect())
        .with_supported_features(supported.into())
        .with_finalized_features(finalized.into())
        // The earlier release, which lists fewer, has epoch 1.
        .with_finalized_features_epoch(2)
}

fn advertised(Api { key, versions, .. }: &Api) -> ApiVersion {
    // librdkafka up to 2.11.0 compresses only for a broker that claims Produce 0 (KAFKA-18659).
    let oldest = if *key == ApiKey::Produce as i16 { 0 } else { *versions.start() };
    (ApiVersion::default().with_api_key(*key))
        .with_min_version(oldest)
        .with_max_version(*versions.end())
}
