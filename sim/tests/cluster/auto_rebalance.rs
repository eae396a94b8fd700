//! The controller moves replicas by itself, when a broker stays away and when one joins.

use std::time::Duration;

use ringmill_core::runtime::sim::Crash;
use ringmill_sim::simulation::{ClusterSpec, Role, World, workload::Policy};

use crate::messages::produce_request;

const DELAY: Duration = Duration::from_secs(3);

/// How many replicas each broker has, unless some are moving.
fn counts(world: &World) -> Option<[usize; 3]> {
    let image = world.newest_image()?;
    let partitions = &image.topic("t")?.partitions;
    let count =
        |node| partitions.iter().flat_map(|it| &it.replicas).filter(|it| it.0 == node).count();
    partitions.iter().all(|it| !it.is_reassigning()).then(|| [1, 2, 3].map(count))
}

#[test]
fn a_broker_that_stays_away_is_drained_and_gets_its_share_back() {
    let roles = [Role::Controller, Role::Broker, Role::Broker, Role::Broker];
    let mut spec = ClusterSpec { replication_factor: 2, min_isr: 1, ..ClusterSpec::of(&roles) };
    spec.settings.push("ringmill.auto.rebalance=true".to_owned());
    spec.settings.push(format!("ringmill.auto.rebalance.delay.ms={}", DELAY.as_millis()));
    let mut world = World::new(1, spec, false);
    world.settle().unwrap();
    world.perform("a topic", async |it| it.create_topic("t", Policy::Keep, 18).await).unwrap();
    world.settle().unwrap();
    for node in 1..=3 {
        let request = produce_request(0..18).with_timeout_ms(1000);
        world.perform("writes", async move |it| it.call(node, &request, 9).await).unwrap().unwrap();
    }

    world.crash(3, Crash::Kill).unwrap();
    world.run_for(DELAY / 2, |_| false).unwrap();
    assert_eq!(counts(&world), Some([12; 3]), "a restart moves nothing");
    // The next controller takes the work over.
    world.wait_until("the moves begin", |world| counts(world) != Some([12; 3])).unwrap();
    world.crash(0, Crash::PowerLoss).unwrap();
    world.start(0);
    world.wait_until("it is drained", |world| counts(world) == Some([18, 18, 0])).unwrap();

    world.start(3);
    world.wait_until("it has its share", |world| counts(world) == Some([12; 3])).unwrap();
    world.compare_logs().unwrap();
    assert!(world.replicas().all(|(_, replica)| replica.log().end_offset().0 == 1));
}
