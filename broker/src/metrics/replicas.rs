//! How far this broker's followers are behind, and how its compaction stands.

use std::{collections::BTreeMap, rc::Rc, time::Duration};

use futures_util::future::join_all;
use ringmill_core::BrokerId;

use super::{catalog::*, exposition::Exposition};
use crate::shard::Shard;

#[derive(Default)]
struct Sample {
    /// By follower: the sum of its lags in offsets, and the longest in time.
    lags: BTreeMap<BrokerId, (i64, Duration)>,
    due_for_compaction: usize,
    uncleanable: usize,
}

impl Sample {
    fn add_lag(&mut self, follower: BrokerId, (offsets, time): (i64, Duration)) {
        let lag = self.lags.entry(follower).or_default();
        *lag = (lag.0.saturating_add(offsets), lag.1.max(time));
    }
}

pub async fn describe(out: &mut Exposition, shard: &Rc<Shard>) {
    if !shard.node.settings.is_broker() {
        return;
    }
    let mut total = Sample::default();
    for sample in join_all(shard.ask_all(measure)).await {
        sample.lags.into_iter().for_each(|(follower, lag)| total.add_lag(follower, lag));
        total.due_for_compaction += sample.due_for_compaction;
        total.uncleanable += sample.uncleanable;
    }
    for (follower, (offsets, time)) in total.lags {
        out.put(&FOLLOWER_LAG, &[("follower", &follower)], offsets);
        out.put(&FOLLOWER_LAG_SECONDS, &[("follower", &follower)], time.as_secs_f64());
    }
    out.put(&COMPACTION_BACKLOG, &[], total.due_for_compaction);
    out.put(&UNCLEANABLE, &[], total.uncleanable);
}

async fn measure(shard: Rc<Shard>) -> Sample {
    let mut sample = Sample::default();
    for replica in shard.opened_replicas().map(|it| it.all()).unwrap_or_default() {
        for lag in replica.follower_lags() {
            // One that a reassignment is adding is meant to be behind.
            if !replica.state().adding.contains(&lag.id) {
                sample.add_lag(lag.id, (lag.offsets.unwrap_or(0), lag.time));
            }
        }
        let log = replica.log();
        sample.due_for_compaction += usize::from(log.compaction_need().is_some());
        sample.uncleanable +=
            usize::from(log.config().compaction.is_some() && log.is_uncleanable());
        shard.runtime.yield_if_needed().await;
    }
    sample
}
