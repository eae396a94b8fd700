//! A group's own settings, and what else admin tools ask of a group.

use kafka_protocol::{
    ResponseError::{self, *},
    messages::{
        ConsumerGroupHeartbeatRequest, DeleteGroupsRequest, DescribeConfigsRequest,
        DescribeGroupsRequest, IncrementalAlterConfigsRequest,
        describe_configs_request::DescribeConfigsResource,
        incremental_alter_configs_request::{AlterConfigsResource, AlterableConfig},
    },
};
use ringmill_tests::{BrokerUnderTest, Client, against_kafka, outcome, wait_until};

use super::config_resources::{GROUP, list};

const INTERVAL: &str = "consumer.heartbeat.interval.ms";

fn alter(
    client: &mut Client,
    group: &str,
    key: &'static str,
    value: Option<&'static str>,
) -> Result<(), ResponseError> {
    let config = AlterableConfig::default().with_name(key.into()).with_value(value.map(Into::into));
    let resource = AlterConfigsResource::default()
        .with_resource_type(GROUP)
        .with_resource_name(group.to_owned().into())
        .with_configs(vec![config.with_config_operation(value.is_none().into())]);
    let request = IncrementalAlterConfigsRequest::default().with_resources(vec![resource]);
    outcome(client.call(1, &request).responses[0].error_code, ())
}

#[test]
fn a_groups_setting_is_listed_described_and_in_effect_until_it_is_deleted() {
    let (_broker, mut client) = BrokerUnderTest::start();
    let topic = client.create_topic(1);
    client.await_group(&topic);
    let (group, as_listed) = (topic.group(), (GROUP, topic.name.to_string()));
    let join = ConsumerGroupHeartbeatRequest::default()
        .with_group_id(group.clone())
        .with_member_id("member".into())
        .with_rebalance_timeout_ms(10_000)
        .with_subscribed_topic_names(Some(vec![topic.name.clone()]))
        .with_topic_partitions(Some(Vec::new()));
    let resource = DescribeConfigsResource::default()
        .with_resource_type(GROUP)
        .with_resource_name(group.0.clone())
        .with_configuration_keys(Some(vec![INTERVAL.into()]));
    let describe = DescribeConfigsRequest::default().with_resources(vec![resource]);
    let describe = describe.with_include_synonyms(true);
    for (value, interval_ms, sources) in [(Some("7000"), 7000, &[8, 5][..]), (None, 5000, &[5])] {
        assert_eq!(alter(&mut client, &group, INTERVAL, value), Ok(()));
        wait_until("the interval", || client.call(1, &join).heartbeat_interval_ms == interval_ms);
        assert_eq!(list(&mut client, &[GROUP]).unwrap().contains(&as_listed), value.is_some());
        let described = client.call(4, &describe).results.remove(0).configs.remove(0);
        assert_eq!(described.value.unwrap().as_str(), interval_ms.to_string());
        assert_eq!(Vec::from_iter(described.synonyms.iter().map(|it| it.source)), sources);
    }
    let deletion = DeleteGroupsRequest::default().with_groups_names(vec![group]);
    assert_eq!(outcome(client.call(3, &deletion).results[0].error_code, ()), Err(NonEmptyGroup));
}

#[test]
fn a_setting_out_of_its_bounds_is_refused() {
    let (_broker, mut client) = BrokerUnderTest::start();
    for (group, key, value, error) in [
        ("g", INTERVAL, "4999", InvalidConfig),
        ("g", "consumer.session.timeout.ms", "60001", InvalidConfig),
        ("g", "share.delivery.count.limit", "11", InvalidConfig),
        ("g", "share.auto.offset.reset", "by_duration:1h", InvalidConfig),
        ("g", "errors.deadletterqueue.topic.name", "__letters", InvalidConfig),
        ("g", "streams.num.standby.replicas", "3", InvalidConfig),
        ("g", "colour", "1", InvalidConfig),
        ("", INTERVAL, "7000", InvalidRequest),
    ] {
        assert_eq!(alter(&mut client, group, key, Some(value)), Err(error), "{key}={value}");
    }
    let unprefixed = alter(&mut client, "g", "errors.deadletterqueue.topic.name", Some("letters"));
    assert_eq!(unprefixed, if against_kafka() { Ok(()) } else { Err(InvalidConfig) });
}

#[test]
fn a_groups_operations_include_those_on_its_settings() {
    let (_broker, mut client) = BrokerUnderTest::start();
    let topic = client.create_topic(1);
    client.await_group(&topic);
    client.commit(&topic.commit(&topic.group(), 0)).unwrap();
    let request = DescribeGroupsRequest::default().with_groups(vec![topic.group()]);
    let reply = client.call(5, &request.with_include_authorized_operations(true));
    let bits = (0..32).filter(|bit| reply.groups[0].authorized_operations & 1 << bit != 0);
    assert_eq!(Vec::from_iter(bits), [3, 6, 8, 10, 11]);
}
