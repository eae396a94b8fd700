//! Measures each partition's size and traffic, with requests that Kafka serves too.

use std::collections::{BTreeMap, BTreeSet};

use ringmill_client::admin::{OffsetSpec, TopicDescription, TopicPartition};
use ringmill_controller::planner::Load;

use crate::session::Session;

/// Traffic is the mean over this time, by the records' timestamps.
const WINDOW_SECONDS: i64 = 900;

/// Leaves out the partitions without a leader, since only its size is certain to be the whole.
pub async fn measure(
    topics: &[TopicDescription],
    Session { admin, runtime, .. }: &Session,
) -> anyhow::Result<BTreeMap<TopicPartition, Load>> {
    let partitions = || topics.iter().flat_map(|topic| &topic.partitions);
    let mut sizes = BTreeMap::new();
    for leader in BTreeSet::from_iter(partitions().filter_map(|it| it.leader)) {
        let found = admin.replica_sizes(leader).await?;
        let led = partitions().filter(|it| it.leader == Some(leader));
        sizes.extend(led.filter_map(|it| Some((it.id.clone(), *found.get(&it.id)?))));
    }
    sizes.retain(|_, bytes| *bytes > 0);
    let (ids, since) =
        (Vec::from_iter(sizes.keys().cloned()), runtime.wall_clock_ms() - 1000 * WINDOW_SECONDS);
    let starts = admin.list_offsets(&ids, OffsetSpec::Earliest).await?;
    let recent = admin.list_offsets(&ids, OffsetSpec::Timestamp(since)).await?;
    let ends = admin.list_offsets(&ids, OffsetSpec::Latest).await?;
    let load = |(id, bytes): (TopicPartition, u64)| {
        let share = (ends[&id] - recent[&id]) as f64 / (ends[&id] - starts[&id]).max(1) as f64;
        let bytes_per_second = (bytes as f64 * share.min(1.0) / WINDOW_SECONDS as f64) as u64;
        (id, Load { bytes, bytes_per_second })
    };
    Ok(sizes.into_iter().map(load).collect())
}
