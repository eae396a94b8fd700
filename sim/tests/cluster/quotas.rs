//! Limits on new connections, and what of them and of group settings survives a power loss.

use std::time::Duration;

use kafka_protocol::messages::{
    AlterClientQuotasRequest, IncrementalAlterConfigsRequest, MetadataRequest,
    alter_client_quotas_request::{EntityData, EntryData, OpData},
    incremental_alter_configs_request::{AlterConfigsResource, AlterableConfig},
};
use ringmill_core::runtime::sim::Crash;
use ringmill_sim::simulation::{ClusterSpec, Role, World};

const TIMEOUT_KEY: &str = "consumer.session.timeout.ms";

/// Connects again and again for ten seconds. Gives how often it was served, and how often not.
fn connect_repeatedly(world: &mut World) -> (u32, u32) {
    let connect = world.perform("the connections", async |host| {
        let (end, mut counts) = (host.runtime.now() + Duration::from_secs(10), (0, 0));
        while host.runtime.now() < end {
            match host.call(0, &MetadataRequest::default(), 12).await {
                Some(_) => counts.0 += 1,
                None => counts.1 += 1,
            }
        }
        counts
    });
    connect.unwrap()
}

fn set_address_quota(world: &mut World, per_second: f64) {
    let entity = EntityData::default().with_entity_type("ip".into()).with_entity_name(None);
    let op = OpData::default().with_key("connection_creation_rate".into()).with_value(per_second);
    let entry = EntryData::default().with_entity(vec![entity]).with_ops(vec![op]);
    let request = AlterClientQuotasRequest::default().with_entries(vec![entry]);
    let reply = world.perform("a quota", async move |it| it.call(0, &request, 1).await);
    assert_eq!(reply.unwrap().unwrap().entries[0].error_code, 0);
}

fn settled(seed: u64, roles: &[Role], settings: &[&str]) -> World {
    let mut spec = ClusterSpec::of(roles);
    spec.settings.extend(settings.iter().map(|&it| it.to_owned()));
    let mut world = World::new(seed, spec, false);
    world.settle().unwrap();
    world
}

#[test]
fn connections_over_the_brokers_rate_wait_and_those_over_an_ip_quota_are_closed() {
    // Ten seconds at the rate, and as many saved up.
    let mut world = settled(1, &[Role::Both], &["max.connection.creation.rate=5"]);
    let counts = connect_repeatedly(&mut world);
    assert!(matches!(counts, (90..=101, 0)), "{counts:?}");

    let mut world = settled(1, &[Role::Both], &[]);
    set_address_quota(&mut world, 5.0);
    let counts = connect_repeatedly(&mut world);
    assert!(matches!(counts, (90..=101, 1..)), "{counts:?}");
}

#[test]
fn group_settings_and_quotas_survive_a_power_loss_on_every_node() {
    for seed in 0..4 {
        let mut world = settled(seed, &[Role::Both; 3], &[]);
        let config = AlterableConfig::default().with_name(TIMEOUT_KEY.into());
        let resource = AlterConfigsResource::default()
            .with_resource_type(32)
            .with_resource_name("g".into())
            .with_configs(vec![config.with_value(Some("50000".into()))]);
        let request = IncrementalAlterConfigsRequest::default().with_resources(vec![resource]);
        let reply = world.perform("a setting", async move |it| it.call(1, &request, 1).await);
        assert_eq!(reply.unwrap().unwrap().responses[0].error_code, 0);
        set_address_quota(&mut world, 1000.0);

        (0..3).for_each(|node| world.crash(node, Crash::PowerLoss).unwrap());
        (0..3).for_each(|node| world.start(node));
        world.settle().unwrap();
        let image = world.newest_image().unwrap();
        assert_eq!(image.group_configs("g")[TIMEOUT_KEY], "50000");
        assert_eq!(image.quotas().connection_rate([127, 0, 0, 1].into()), Some(1000.0));
    }
}
