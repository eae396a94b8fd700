//! Takes the node out of service while one of its disks is stalled.

use std::{convert::Infallible, rc::Rc, time::Duration};

use ringmill_controller::Cluster;
use ringmill_core::{ShardId, runtime::Tick};

use crate::{
    shard::Shard,
    stalls::{CHECKS_PER_TIMEOUT, WriteAge},
};

/// These three are in timeouts. A broker whose disk stalls again soon stays out for longer.
const RECURRENCE_WINDOW: u32 = 60;
const FIRST_BACKOFF: u32 = 3;
const LONGEST_BACKOFF: u32 = 30;

/// When a broker that is out of service may serve again.
#[derive(Default)]
struct Backoff {
    /// In timeouts, after the stall.
    length: u32,
    last_end: Option<Tick>,
}

impl Backoff {
    fn begin(&mut self, now: Tick, timeout: Duration) {
        self.length = match self.last_end.is_some_and(|at| now - at < RECURRENCE_WINDOW * timeout) {
            true => (2 * self.length).clamp(FIRST_BACKOFF, LONGEST_BACKOFF),
            false => 0,
        };
    }
}

/// Runs on shard 0.
pub async fn run(shard: Rc<Shard>, cluster: Rc<Cluster>) -> Infallible {
    let (runtime, node) = (&shard.runtime, &shard.node);
    let (stalls, timeout) = (&node.stalls, node.settings.storage.disk_timeout);
    let (mut ages, mut backoff) =
        (vec![WriteAge::default(); node.dirs.all().len()], Backoff::default());
    let (mut is_out_of_service, mut last_stalled) = (false, runtime.now());
    let set_out_of_service = |is_out_of_service: bool| {
        cluster.set_unfit_to_serve(is_out_of_service);
        for id in 0..node.limits.shards {
            shard.tell(ShardId(id), move |shard| shard.rejects_clients.set(is_out_of_service));
        }
    };
    loop {
        if !is_out_of_service && stalls.first_stalled().is_none() {
            stalls.until_written_to().await;
        }
        runtime.sleep(timeout / CHECKS_PER_TIMEOUT).await;
        for (dir_index, (age, dir)) in ages.iter_mut().zip(node.dirs.all()).enumerate() {
            let (is_stalled, path) = (stalls.check(dir_index, age) && !dir.has_failed(), &dir.path);
            match (stalls.set_stalled(dir_index, is_stalled), is_stalled) {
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
            if !is_out_of_service && node.settings.is_broker() && cluster.has_other_active_broker()
            {
                tracing::warn!(
                    "giving up leadership of all partitions, and closing clients' connections"
                );
                backoff.begin(now, timeout);
                is_out_of_service = true;
                set_out_of_service(true);
            }
        } else if is_out_of_service && now - last_stalled >= backoff.length * timeout {
            tracing::info!("serving again after a stalled disk");
            (is_out_of_service, backoff.last_end) = (false, Some(now));
            set_out_of_service(false);
        }
    }
}
