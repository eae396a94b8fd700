//! What ApiVersions says of the cluster, and UpdateFeatures.

use kafka_protocol::{
    ResponseError::*,
    messages::{
        ApiVersionsRequest, MetadataRequest, UpdateFeaturesRequest,
        update_features_request::FeatureUpdateKey,
    },
};
use ringmill_tests::{BrokerUnderTest, outcome};

fn introduction() -> ApiVersionsRequest {
    ApiVersionsRequest::default()
        .with_client_software_name("test".into())
        .with_client_software_version("1".into())
}

#[test]
fn a_client_that_means_another_broker_is_told_to_bootstrap_again() {
    let (broker, mut client) = BrokerUnderTest::start();
    let metadata = client.call(12, &MetadataRequest::default());
    let (cluster, node) = (metadata.cluster_id, metadata.brokers[0].node_id.0);
    for (cluster, node, expected) in [
        (cluster.clone(), node, Ok(())),
        (None, -1, Ok(())),
        (cluster.clone(), node + 1, Err(RebootstrapRequired)),
        (Some("other".into()), node, Err(RebootstrapRequired)),
        (cluster, -1, Err(InvalidRequest)),
        (None, node, Err(InvalidRequest)),
    ] {
        let request = introduction().with_cluster_id(cluster).with_node_id(node);
        assert_eq!(outcome(broker.connect().call(5, &request).error_code, ()), expected);
    }
}

#[test]
fn the_level_in_effect_can_be_set_and_one_that_is_not_supported_cannot() {
    let (_broker, mut client) = BrokerUnderTest::start();
    let finalized = client.call(4, &introduction()).finalized_features;
    let level = finalized.iter().find(|it| &*it.name == "metadata.version").unwrap();
    assert_eq!(level.max_version_level, 33);
    let (upgrade, downgrade) = (1, 2);
    for (name, level, upgrade_type, expected) in [
        ("metadata.version", 33, upgrade, Ok(())),
        ("metadata.version", 99, upgrade, Err(InvalidUpdateVersion)),
        ("metadata.version", 25, downgrade, Err(InvalidUpdateVersion)),
        ("share.version", 2, upgrade, Ok(())),
        ("streams.version", 1, upgrade, Ok(())),
        ("colour.version", 0, downgrade, Err(InvalidUpdateVersion)),
    ] {
        let update = FeatureUpdateKey::default().with_feature(name.into());
        let update = update.with_max_version_level(level).with_upgrade_type(upgrade_type);
        let request = UpdateFeaturesRequest::default().with_feature_updates(vec![update]);
        let reply = client.call(2, &request.with_validate_only(true));
        assert_eq!(outcome(reply.error_code, ()), expected, "{name}={level}");
        assert!(expected.is_ok() || reply.error_message.unwrap().contains(name));
    }
}
