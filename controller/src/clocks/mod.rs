//! Nodes compare their wall clocks through the active controller, and each decides whether to
//! trust its own.

mod monitor;

use std::{collections::BTreeSet, convert::Infallible, rc::Rc, time::Duration};

use ringmill_core::{
    BrokerId,
    runtime::{ClockOffset, NodeClock},
};

use self::monitor::{ClockMonitor, Peers, Problem};
use crate::{
    cluster::{Clocks, Cluster, ControllerLocation},
    messages::{Reply, Request},
    metadata::{BrokerState, Image, MetadataVersions},
    network::ControllerChannel,
};

/// A jump holds deletion without this, which only delays the line in the log.
const LONE_INTERVAL: Duration = Duration::from_secs(5);
/// Until the first comparison, while the nodes of a cluster are starting.
const FIRST_INTERVAL: Duration = Duration::from_millis(100);
const UNCONFIRMED_WARNING_AFTER: Duration = Duration::from_secs(60);

/// Keeps `clock` up to date, and says in the log when it is in doubt.
pub async fn watch_clock(cluster: &Rc<Cluster>, clock: &NodeClock) -> Infallible {
    let (runtime, interval) = (&cluster.runtime, cluster.config.timeouts.heartbeat_interval);
    let (started, mut monitor) = (runtime.now(), ClockMonitor::new(runtime.system_clock()));
    let (mut channel, mut is_current, mut reported) =
        (ControllerChannel::new(cluster, Duration::ZERO), false, None);
    clock.set(monitor.trust());
    loop {
        // A reading goes stale while it waits for a controller.
        let deadline = runtime.now() + 4 * cluster.config.timeouts.request;
        let asking = async {
            // An old image may lack the peers.
            if !is_current {
                let index = channel.ask(&Request::ReadIndex(())).await.index;
                cluster.image.until(|image| image.index() >= index).await;
                is_current = true;
            }
            ask_peers(cluster, &mut channel, monitor.steady()).await
        };
        let peers = runtime.until(deadline, asking).await.unwrap_or(Peers::Unreachable);
        let problem = monitor.review(runtime.system_clock(), &peers, runtime.now());
        clock.set(monitor.trust());

        let is_starting = problem == Some(Problem::Unconfirmed)
            && runtime.now() - started < UNCONFIRMED_WARNING_AFTER;
        let kind = problem.as_ref().map(std::mem::discriminant);
        if !is_starting && std::mem::replace(&mut reported, kind) != kind {
            match problem {
                Some(problem) => tracing::warn!("{problem}"),
                None => tracing::info!("the clock is trusted again: deletion by time resumes"),
            }
        }
        match peers {
            Peers::None => {
                let grown = cluster.image.until(|image| has_peers(cluster, image));
                runtime.until(runtime.now() + LONE_INTERVAL, grown).await;
            }
            // At once when a broker is let in, which may be this one.
            _ if is_starting => {
                let known = cluster.image.get().index();
                let changed = cluster.image.until(|image| image.index() > known);
                runtime.until(runtime.now() + interval.min(FIRST_INTERVAL), changed).await;
            }
            // A new active controller has no readings, and nodes that are starting need them.
            _ => {
                let location = cluster.location.get();
                let moved = cluster
                    .location
                    .until(|now| *now != location && *now != ControllerLocation::Unknown);
                runtime.until(runtime.now() + interval, moved).await;
            }
        }
    }
}

async fn ask_peers(
    cluster: &Cluster,
    channel: &mut ControllerChannel,
    steady: ClockOffset,
) -> Peers {
    let (runtime, own) = (&cluster.runtime, cluster.config.node_id);
    if !has_peers(cluster, &cluster.image.get()) {
        return Peers::None;
    }
    let reading = Clocks { system: runtime.system_clock(), steady }.to_reading(own, runtime.now());
    let Reply::Clocks(readings) = channel.ask(&Request::CompareClocks(reading)).await.reply else {
        return Peers::Unreachable;
    };
    let image = cluster.image.get();
    let mut expected = BTreeSet::from_iter(peers(&image, own).filter(|it| it.1).map(|it| it.0));
    expected.extend(readings.iter().map(|reading| reading.node));
    let heard =
        readings.iter().map(|reading| Clocks::from_reading(reading, runtime.now())).collect();
    Peers::Some { heard, count: expected.len() }
}

/// A controller of an earlier release would not know the request.
fn has_peers(cluster: &Cluster, image: &Image) -> bool {
    image.controllers_have(MetadataVersions::RECOVERY)
        && peers(image, cluster.config.node_id).next().is_some()
}

/// The other nodes that report their clocks, and whether each is expected to be running.
fn peers(image: &Image, own: BrokerId) -> impl Iterator<Item = (BrokerId, bool)> {
    let controllers = image.members().iter().map(|it| (it.node_id, it.versions, it.is_voter));
    let brokers = image.brokers().map(|it| (it.id, it.versions, it.state != BrokerState::Fenced));
    (controllers.chain(brokers))
        .filter(move |(id, versions, _)| {
            *id != own && versions.newest >= MetadataVersions::RECOVERY
        })
        .map(|(id, _, is_expected)| (id, is_expected))
}
