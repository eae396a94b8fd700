//! ListConfigResources: which resources it lists, for which types.

use kafka_protocol::{
    ResponseError::{self, UnsupportedVersion},
    messages::{
        DescribeConfigsRequest, ListConfigResourcesRequest, MetadataRequest,
        describe_configs_request::DescribeConfigsResource,
    },
};
use ringmill_tests::{BrokerUnderTest, Client, against_kafka, outcome, wait_until};

const TOPIC: i8 = 2;
pub const BROKER: i8 = 4;
const BROKER_LOGGER: i8 = 8;
const CLIENT_METRICS: i8 = 16;
pub const GROUP: i8 = 32;

/// Each resource's type and name.
pub fn list(client: &mut Client, types: &[i8]) -> Result<Vec<(i8, String)>, ResponseError> {
    let request = ListConfigResourcesRequest::default().with_resource_types(types.to_vec());
    let response = client.call(1, &request);
    assert!(response.error_code == 0 || response.config_resources.is_empty(), "{response:?}");
    let listed = response.config_resources.iter();
    let listed = listed.map(|it| (it.resource_type, it.resource_name.to_string()));
    outcome(response.error_code, listed.collect())
}

#[test]
fn only_the_named_types_are_listed_and_each_resource_once() {
    let (_broker, mut client) = BrokerUnderTest::start();
    let topic = client.create_topic(2);
    let as_listed = (TOPIC, topic.name.to_string());
    let id = client.call(12, &MetadataRequest::default()).brokers[0].node_id.0;
    assert_eq!(list(&mut client, &[BROKER, BROKER]), Ok(vec![(BROKER, id.to_string())]));

    let topics = list(&mut client, &[TOPIC, GROUP, TOPIC]).unwrap();
    assert!(
        topics.iter().all(|it| it.0 == TOPIC || against_kafka() && it.0 == GROUP),
        "{topics:?}"
    );
    assert_eq!(topics.iter().filter(|it| **it == as_listed).count(), 1);

    client.delete_topic(&topic);
    wait_until("the topic is not listed", || {
        !list(&mut client, &[TOPIC]).unwrap().contains(&as_listed)
    });
}

#[test]
fn no_type_means_all_types_and_each_resource_can_be_described() {
    let (_broker, mut client) = BrokerUnderTest::start();
    let topic = client.create_topic(1);
    client.await_group(&topic);
    let mut listed = list(&mut client, &[]).unwrap();
    // Other tests delete their topics meanwhile.
    listed.retain(|it| it.0 != TOPIC || it.1 == topic.name.as_str() || it.1.starts_with("__"));
    assert!(listed.contains(&(TOPIC, topic.name.to_string())), "{listed:?}");
    assert!(listed.contains(&(TOPIC, "__consumer_offsets".to_owned())), "{listed:?}");
    assert!(listed.iter().any(|it| it.0 == BROKER), "{listed:?}");
    for (resource_type, name) in listed {
        let resource = DescribeConfigsResource::default()
            .with_resource_type(resource_type)
            .with_resource_name(name.into());
        let request = DescribeConfigsRequest::default().with_resources(vec![resource]);
        assert_eq!(client.call(4, &request).results[0].error_code, 0, "{request:?}");
    }
}

#[test]
fn a_type_without_resources_is_no_error() {
    let (_broker, mut client) = BrokerUnderTest::start();
    client.create_topic(1);
    assert_eq!(list(&mut client, &[CLIENT_METRICS]), Ok(vec![]));
    assert_eq!(list(&mut client, &[BROKER_LOGGER]).unwrap().len(), 1);
    // Version 0 knows only client metrics.
    let response = client.call(0, &ListConfigResourcesRequest::default());
    assert_eq!((response.error_code, response.config_resources), (0, vec![]));
}

#[test]
fn one_unknown_type_fails_the_request() {
    let (_broker, mut client) = BrokerUnderTest::start();
    for unknown in [-1, 0, 1, TOPIC | BROKER, 64] {
        assert_eq!(list(&mut client, &[BROKER, unknown]), Err(UnsupportedVersion), "{unknown}");
    }
}
