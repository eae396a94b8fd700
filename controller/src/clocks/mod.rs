//! Nodes compare their wall clocks through the active controller, and each judges its own.

mod judge;

use std::{
    cell::RefCell, collections::BTreeMap, collections::BTreeSet, convert::Infallible, rc::Rc,
    time::Duration,
};

use ringmill_core::{
    BrokerId,
    runtime::{ClockOffset, NodeClock, Tick},
};

use self::judge::{Clocks, Judge, Peers, Problem};
use super::{Cluster, Line, Seat};
use crate::{
    metadata::{BrokerState, Image, Levels},
    peer::messages::{ClockReading, Reply, Request},
};

/// A jump holds deletion without this, which only delays the line in the log.
const LONE_INTERVAL: Duration = Duration::from_secs(5);
/// Until the first comparison, while the nodes of a cluster are starting.
const FIRST_INTERVAL: Duration = Duration::from_millis(100);
const UNCONFIRMED_WARNING_AFTER: Duration = Duration::from_secs(60);

/// What the active controller has last heard of each node's clock, and when.
#[derive(Default)]
pub(crate) struct ClockReadings(RefCell<BTreeMap<BrokerId, (Tick, Clocks)>>);

impl ClockReadings {
    /// Notes one node's reading, and gives those of the others as they would be now.
    pub fn exchange(&self, cluster: &Cluster, reading: ClockReading) -> Vec<ClockReading> {
        let (now, config, mut all) = (cluster.runtime.now(), &cluster.config, self.0.borrow_mut());
        all.retain(|_, (at, _)| now - *at <= config.session_timeout.max(2 * LONE_INTERVAL));
        all.insert(reading.node, (now, clocks_of(&reading, now)));
        let others = all.iter().filter(|(node, _)| **node != reading.node);
        others.map(|(&node, &(_, clocks))| reading_of(node, clocks, now)).collect()
    }
}

fn clocks_of(reading: &ClockReading, now: Tick) -> Clocks {
    let [system, steady] =
        [reading.system_ms, reading.steady_ms].map(|it| ClockOffset::of(it, now));
    Clocks { system, steady }
}

fn reading_of(node: BrokerId, clocks: Clocks, now: Tick) -> ClockReading {
    ClockReading {
        node,
        system_ms: clocks.system.time_ms(now),
        steady_ms: clocks.steady.time_ms(now),
    }
}

/// Keeps `clock` up to date, and says in the log when it is in doubt.
pub async fn watch_clock(cluster: &Rc<Cluster>, clock: &NodeClock) -> Infallible {
    let (runtime, interval) = (&cluster.runtime, cluster.config.heartbeat_interval);
    let (started, mut judge) = (runtime.now(), Judge::new(runtime.system_clock()));
    let (mut line, mut is_current, mut reported) =
        (Line::new(cluster, Duration::ZERO), false, None);
    clock.set(judge.trust());
    loop {
        // A reading goes stale while it waits for a controller.
        let deadline = runtime.now() + 4 * cluster.config.request_timeout;
        let asking = async {
            // An old image may lack the peers.
            if !is_current {
                let index = line.ask(&Request::Touch(())).await.index;
                cluster.image.until(|image| image.index() >= index).await;
                is_current = true;
            }
            ask_peers(cluster, &mut line, judge.steady()).await
        };
        let peers = runtime.until(deadline, asking).await.unwrap_or(Peers::Unreachable);
        let problem = judge.review(runtime.system_clock(), &peers, runtime.now());
        clock.set(judge.trust());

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
                let seat = cluster.seat.get();
                let moved = cluster.seat.until(|now| *now != seat && *now != Seat::Unknown);
                runtime.until(runtime.now() + interval, moved).await;
            }
        }
    }
}

async fn ask_peers(cluster: &Cluster, line: &mut Line, steady: ClockOffset) -> Peers {
    let (runtime, own) = (&cluster.runtime, cluster.config.node_id);
    if !has_peers(cluster, &cluster.image.get()) {
        return Peers::None;
    }
    let reading = reading_of(own, Clocks { system: runtime.system_clock(), steady }, runtime.now());
    let Reply::Clocks(readings) = line.ask(&Request::CompareClocks(reading)).await.reply else {
        return Peers::Unreachable;
    };
    let image = cluster.image.get();
    let mut expected = BTreeSet::from_iter(peers(&image, own).filter(|it| it.1).map(|it| it.0));
    expected.extend(readings.iter().map(|reading| reading.node));
    let heard = readings.iter().map(|reading| clocks_of(reading, runtime.now())).collect();
    Peers::Some { heard, count: expected.len() }
}

/// A controller of an earlier release would not know the request.
fn has_peers(cluster: &Cluster, image: &Image) -> bool {
    image.controllers_have(Levels::RECOVERY)
        && peers(image, cluster.config.node_id).next().is_some()
}

/// The other nodes that report their clocks, and whether each is expected to be running.
fn peers(image: &Image, own: BrokerId) -> impl Iterator<Item = (BrokerId, bool)> {
    let controllers = image.members().iter().map(|it| (it.node_id, it.levels, it.is_voter));
    let brokers = image.brokers().map(|it| (it.id, it.levels, it.state != BrokerState::Fenced));
    (controllers.chain(brokers))
        .filter(move |(id, levels, _)| *id != own && levels.newest >= Levels::RECOVERY)
        .map(|(id, _, is_expected)| (id, is_expected))
}
