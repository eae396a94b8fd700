//! How the bucket stands. Each broker reports the partitions that it leads.

use std::{collections::BTreeMap, rc::Rc, time::Duration};

use futures_util::future::join_all;
use ringmill_remote::{Counts, Operation};

use super::{catalog::*, exposition::Exposition};
use crate::{services::bucket, shard::Shard};

#[derive(Default)]
struct Sample {
    counts: [Counts; Operation::ALL.len()],
    cached_bytes: usize,
    /// The bytes and the segments of each topic.
    topics: BTreeMap<String, (u64, usize)>,
    pending_bytes: u64,
    lag: Duration,
    failing: usize,
}

pub async fn describe(out: &mut Exposition, shard: &Rc<Shard>) {
    let Some(tier) = bucket::tier(shard) else { return };
    let samples = join_all(shard.ask_all(measure)).await;
    out.put(&REMOTE_USABLE, &[], u8::from(bucket::is_usable(shard)));
    out.put(&REMOTE_UPLOAD_INTERVAL, &[], tier.bucket.config.upload_interval.as_secs_f64());
    for operation in Operation::ALL {
        let sum = |of: fn(&Counts) -> u64| {
            samples.iter().map(|it| of(&it.counts[operation as usize])).sum::<u64>()
        };
        out.put(&REMOTE_REQUESTS, &[("operation", &operation.verb())], sum(|it| it.requests));
        out.put(&REMOTE_ERRORS, &[("operation", &operation.verb())], sum(|it| it.errors));
        match operation {
            Operation::Put => out.put(&REMOTE_UPLOADED, &[], sum(|it| it.bytes)),
            Operation::Get => out.put(&REMOTE_DOWNLOADED, &[], sum(|it| it.bytes)),
            Operation::List | Operation::Delete => {}
        }
    }
    let lag = samples.iter().map(|it| it.lag).max().unwrap_or_default();
    out.put(&REMOTE_LAG_SECONDS, &[], lag.as_secs_f64());
    out.put(&REMOTE_LAG_BYTES, &[], samples.iter().map(|it| it.pending_bytes).sum::<u64>());
    out.put(&REMOTE_FAILING, &[], samples.iter().map(|it| it.failing).sum::<usize>());
    out.put(&REMOTE_CACHE, &[], samples.iter().map(|it| it.cached_bytes).sum::<usize>());
    let mut topics = BTreeMap::<_, (u64, usize)>::new();
    for (topic, (bytes, segments)) in samples.into_iter().flat_map(|it| it.topics) {
        let sum = topics.entry(topic).or_default();
        *sum = (sum.0 + bytes, sum.1 + segments);
    }
    for (topic, (bytes, segments)) in topics {
        out.put(&REMOTE_BYTES, &[("topic", &topic)], bytes);
        out.put(&REMOTE_SEGMENTS, &[("topic", &topic)], segments);
    }
}

async fn measure(shard: Rc<Shard>) -> Sample {
    let tier = bucket::tier(&shard).expect("all shards have one");
    let mut sample = Sample {
        counts: Operation::ALL.map(|it| tier.bucket.counts(it)),
        cached_bytes: tier.reader.cached_bytes(),
        ..Sample::default()
    };
    let Some(replicas) = shard.opened_replicas() else { return sample };
    for replica in replicas.all() {
        let Some(status) = replicas.upload_status(replica.id()) else { continue };
        let sum = sample.topics.entry(replica.topic().to_owned()).or_default();
        *sum = (sum.0 + status.bytes, sum.1 + status.segments);
        let lag = status.waiting_since.map(|since| shard.runtime.now() - since);
        sample.lag = sample.lag.max(lag.unwrap_or_default());
        sample.pending_bytes += status.pending_bytes;
        sample.failing += usize::from(status.is_failing);
        shard.runtime.yield_if_needed().await;
    }
    sample
}
