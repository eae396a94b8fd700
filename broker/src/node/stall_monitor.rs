//! Takes the node out of service while one of its disks is stalled.

use std::{convert::Infallible, rc::Rc, time::Duration};

use ringmill_controller::Cluster;
use ringmill_core::{ShardId, runtime::Tick};

use crate::{
    shard::Shard,
    stalls::{CHECKS_PER_TIMEOUT, WriteAge},
};

/// These three are in timeouts. A broker whose disk stalls again soon stays away for longer.
const RELAPSE_WITHIN: u32 = 60;
const FIRST_ABSENCE: u32 = 3;
const LONGEST_ABSENCE: u32 = 30;

/// When a broker that has left may serve again.
#[derive(Default)]
struct Absence {
    /// In timeouts, after the stall.
    length: u32,
    last_end: Option<Tick>,
}

impl Absence {
    fn begin(&mut self, now: Tick, timeout: Duration) {
        self.length = match self.last_end.is_some_and(|at| now - at < RELAPSE_WITHIN * timeout) {
            true => (2 * self.length).clamp(FIRST_ABSENCE, LONGEST_ABSENCE),
            false => 0,
        };
    }
}

/// Runs on shard 0.
pub async fn run(shard: Rc<Shard>, cluster: Rc<Cluster>) -> Infallible {
    let (runtime, node) = (&shard.runtime, &shard.node);
    let (stalls, timeout) = (&node.stalls, node.settings.disk_timeout);
    let (mut ages, mut absence) =
        (vec![WriteAge::default(); node.dirs.all().len()], Absence::default());
    let (mut is_away, mut last_stalled) = (false, runtime.now());
    let set_away = |is_away: bool| {
        cluster.set_unfit_to_serve(is_away);
        for id in 0..node.limits.shards {
            shard.tell(ShardId(id), move |shard| shard.turns_clients_away.set(is_away));
        }
    };
    loop {
        if !is_away && stalls.first_stalled().is_none() {
            stalls.until_written_to().await;
        }
        runtime.sleep(timeout / CHECKS_PER_TIMEOUT).await;
        for (place, (age, dir)) in ages.iter_mut().zip(node.dirs.all()).enumerate() {
            let (is_stalled, path) = (stalls.check(place, age) && !dir.has_failed(), &dir.path);
            match (stalls.set_stalled(place, is_stalled), is_stalled) {
                (false, true) => {
                    tracing::warn!("a write in {path:?} has not finished in {timeout:?}")
                }
                (true, false) if !dir.has_failed() => tracing::info!("{path:?} takes writes again"),
                _ => {}
            }
        }
        if stalls.is_stalled(0) {
            cluster.refer_to_other_voters();
        }
        let now = runtime.now();
        if stalls.first_stalled().is_some() {
            last_stalled = now;
            if !is_away && node.settings.is_broker() && cluster.has_other_active_broker() {
                tracing::warn!("handing all partitions over, and closing clients' connections");
                absence.begin(now, timeout);
                is_away = true;
                set_away(true);
            }
        } else if is_away && now - last_stalled >= absence.length * timeout {
            tracing::info!("serving again after a stalled disk");
            (is_away, absence.last_end) = (false, Some(now));
            set_away(false);
        }
    }
}
