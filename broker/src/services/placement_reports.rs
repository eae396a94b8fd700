//! What a broker tells the controller, so that it can place replicas: whether all its log
//! directories are cordoned, and for automatic rebalancing the load of what it leads.

use std::{collections::BTreeMap, rc::Rc, time::Duration};

use futures_util::future::join_all;
use ringmill_controller::{
    metadata::{Image, MetadataVersions},
    planner::Load,
};
use ringmill_core::{BrokerEpoch, runtime::Priority};

use crate::shard::Shard;

const RETRY_PAUSE: Duration = Duration::from_millis(200);
/// A controller plans only after it has had two reports.
const REPORTS_PER_DELAY: u32 = 3;

/// Comes before the first heartbeat, so that a broker that starts cordoned gets no replica.
pub async fn start(shard: &Rc<Shard>, epoch: BrokerEpoch) {
    report_cordon(shard, epoch).await;
    let reporter = shard.clone();
    shard.runtime.spawn(Priority::Control, async move {
        loop {
            reporter.until_settings(|_| unreported_cordon(&reporter).is_some()).await;
            report_cordon(&reporter, epoch).await;
            reporter.runtime.sleep(RETRY_PAUSE).await;
        }
    });
    if let Some(delay) = shard.node.settings.cluster.auto_rebalance_delay {
        let interval = delay / REPORTS_PER_DELAY;
        shard.runtime.spawn(Priority::Background, report_loads(shard.clone(), epoch, interval));
    }
}

async fn report_cordon(shard: &Shard, epoch: BrokerEpoch) {
    if let Some(is_cordoned) = unreported_cordon(shard) {
        let sender = (shard.node.settings.node_id, epoch);
        shard.node.controller.report_cordon(sender, is_cordoned).await;
    }
}

/// Whether this broker is cordoned, if the metadata says otherwise.
fn unreported_cordon(shard: &Shard) -> Option<bool> {
    let (image, settings): (&Image, _) = (&shard.image_ref(), shard.live_settings());
    let is_cordoned = settings.storage.log_dirs.iter().all(|dir| settings.is_cordoned(dir));
    let differs = image.broker(settings.node_id).is_some()
        && image.is_cordoned(settings.node_id) != is_cordoned;
    (differs && image.node_below(MetadataVersions::RECOVERY).is_none()).then_some(is_cordoned)
}

async fn report_loads(shard: Rc<Shard>, epoch: BrokerEpoch, interval: Duration) {
    let measure = async |shard: Rc<Shard>| {
        let led = shard.replicas().all().into_iter().filter(|it| it.check_leader(None).is_ok());
        Vec::from_iter(
            led.map(|it| (it.id(), (it.log().size(), it.log().high_watermark().position))),
        )
    };
    let (mut before, mut measured_at) = (BTreeMap::new(), shard.runtime.now());
    loop {
        let now = BTreeMap::from_iter(join_all(shard.ask_all(measure)).await.into_iter().flatten());
        let seconds = (shard.runtime.now() - measured_at).max(interval).as_secs_f64();
        measured_at = shard.runtime.now();
        let loads = Vec::from_iter(now.iter().map(|(&id, &(bytes, position))| {
            let earlier = before.get(&id).map_or(position, |it: &(u64, u64)| it.1);
            let bytes_per_second = (position.saturating_sub(earlier) as f64 / seconds) as u64;
            (id, Load { bytes, bytes_per_second })
        }));
        before = now;
        if shard.image_ref().controllers_have(MetadataVersions::RECOVERY) {
            shard.node.controller.report_loads((shard.node.settings.node_id, epoch), loads).await;
        }
        shard.runtime.sleep(interval).await;
    }
}
