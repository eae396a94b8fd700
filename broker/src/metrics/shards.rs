//! What the shards have counted, and what their logs hold.

use std::{collections::BTreeMap, rc::Rc};

use futures_util::future::join_all;
use kafka_protocol::{ResponseError, messages::ApiKey};
use ringmill_core::{TopicId, histogram::Histogram, runtime::host};
use ringmill_storage::Activity;

use super::{
    catalog::*,
    exposition::{Exposition, Labels},
};
use crate::shard::{ApiCounts, Counts, Shard, ShardCounters, TopicCounts};

struct ShardSample {
    /// The series that need no sum over the shards.
    out: Exposition,
    counts: Counts,
    activity: Activity,
    is_full: bool,
    offline: usize,
    topic_bytes: BTreeMap<TopicId, u64>,
}

pub async fn describe(out: &mut Exposition, shard: &Rc<Shard>) {
    let is_brief = out.is_brief;
    let measuring = shard.ask_all(async move |shard| measure(shard, is_brief).await);
    let mut samples = join_all(measuring).await;
    samples.iter_mut().for_each(|sample| out.append(std::mem::take(&mut sample.out)));
    if !shard.node.settings.is_broker() {
        return;
    }
    describe_requests(out, &samples);
    super::damage::describe(out, shard).await;
    describe_topics(out, shard, &samples).await;

    let (mut to_journal, mut to_segment) = <(Histogram, Histogram)>::default();
    for ShardSample { activity, .. } in &samples {
        to_journal += activity.journal_commits;
        to_segment += activity.segment_commits;
    }
    out.put_histogram(&COMMIT_DURATION, &[("to", &"journal")], &to_journal);
    out.put_histogram(&COMMIT_DURATION, &[("to", &"segment")], &to_segment);
    out.put(&DISK_FULL, &[], u8::from(samples.iter().any(|sample| sample.is_full)));
    out.put(&OFFLINE_REPLICAS, &[], samples.iter().map(|sample| sample.offline).sum::<usize>());
    out.put(&SET_ASIDE, &[], samples.iter().map(|it| it.activity.quarantined_bytes).sum::<u64>());
    out.put(&COMPACTIONS, &[], samples.iter().map(|it| it.counts.compactions).sum::<u64>());
    out.put(&ISR_SHRINKS, &[], samples[0].counts.isr_shrinks);
    out.put(&ISR_EXPANDS, &[], samples[0].counts.isr_expands);
}

async fn measure(shard: Rc<Shard>, is_brief: bool) -> ShardSample {
    let (mut out, counts) = (Exposition::new(is_brief), ShardCounters::read(&shard));
    let own: &Labels = &[("shard", &shard.id)];
    out.put_histogram(&STALLS, own, &counts.stalls);
    host::thread_cpu_time().inspect(|time| out.put(&SHARD_CPU, own, time.as_secs_f64()));
    out.put(&SHARD_REQUESTS, own, counts.apis.values().map(|it| it.durations.count()).sum::<u64>());
    let (mut activity, mut is_full, mut topic_bytes) = <(_, _, BTreeMap<_, _>)>::default();
    if let Some(replicas) = shard.opened_replicas() {
        let stores = replicas.stores.all();
        (activity, is_full) = (replicas.stores.activity(), stores.iter().any(|it| it.is_full()));
        out.put(&COMMIT_ROUNDS, own, activity.journal_commits.count());
        out.put(&CACHE_HITS, own, activity.cache_hits);
        out.put(&CACHE_MISSES, own, activity.cache_misses);
        out.put(&CACHE_USED, own, stores.iter().map(|it| it.cached_bytes()).sum::<u64>());
        out.put(&PAGE_CACHE_BYTES, own, activity.page_cache_bytes);
        out.put(&SHARD_MOVES, own, counts.moves);
        let all = replicas.all();
        out.put(&SHARD_REPLICAS, own, all.len());
        for replica in all {
            let (id, log) = (replica.id(), replica.log());
            *topic_bytes.entry(id.topic).or_default() += log.size();
            if replica.check_leader(None).is_ok() {
                let labels: &Labels = &[("topic", &replica.topic()), ("partition", &id.index)];
                out.put(&PARTITION_START, labels, log.start_offset());
                // A new leader's may be lower than its predecessor's, which would look like a
                // reset.
                if !replica.is_watermark_behind() {
                    out.put(&PARTITION_END, labels, log.high_watermark().offset);
                }
                if log.last_stable().offset < log.high_watermark().offset {
                    out.put(&LAST_STABLE, labels, log.last_stable().offset);
                }
            }
            shard.runtime.yield_if_needed().await;
        }
    }
    let offline = shard.opened_replicas().map_or(0, |replicas| replicas.offline_count());
    ShardSample { out, counts, activity, is_full, offline, topic_bytes }
}

fn describe_requests(out: &mut Exposition, samples: &[ShardSample]) {
    // These are there from the start, so that a rate shows their first requests too.
    let (produce, fetch) = (ApiKey::Produce as i16, ApiKey::Fetch as i16);
    let mut apis = BTreeMap::from(
        [(produce, false), (fetch, false), (fetch, true)].map(|api| (api, ApiCounts::default())),
    );
    let mut errors = BTreeMap::<_, u64>::new();
    for ShardSample { counts, .. } in samples {
        for (&api, more) in &counts.apis {
            let total = apis.entry(api).or_default();
            total.request_bytes += more.request_bytes;
            total.response_bytes += more.response_bytes;
            total.durations += more.durations;
        }
        for (&code, count) in &counts.produce_errors {
            *errors.entry(code).or_default() += count;
        }
    }
    for ((key, is_follower), counts) in apis {
        let name = match ApiKey::try_from(key).expect("it was served") {
            ApiKey::Fetch if is_follower => "FetchFollower".to_owned(),
            ApiKey::Fetch => "FetchConsumer".to_owned(),
            key => format!("{key:?}"),
        };
        let labels: &Labels = &[("api", &name)];
        out.put(&REQUESTS, labels, counts.durations.count());
        out.put(&REQUEST_BYTES, labels, counts.request_bytes);
        out.put(&RESPONSE_BYTES, labels, counts.response_bytes);
        out.put_histogram(&REQUEST_DURATION, labels, &counts.durations);
    }
    for (code, count) in errors {
        let error = ResponseError::try_from_code(code).expect("it is not zero");
        out.put(&PRODUCE_ERRORS, &[("error", &format_args!("{error:?}"))], count);
    }
}

async fn describe_topics(out: &mut Exposition, shard: &Shard, samples: &[ShardSample]) {
    let mut topics = BTreeMap::<_, (TopicCounts, u64)>::new();
    for sample in samples {
        for (&id, bytes) in &sample.topic_bytes {
            topics.entry(id).or_default().1 += bytes;
        }
        for (&id, more) in &sample.counts.topics {
            let (total, _) = topics.entry(id).or_default();
            total.records_in += more.records_in;
            total.bytes_in += more.bytes_in;
            total.bytes_out += more.bytes_out;
        }
        shard.runtime.yield_if_needed().await;
    }
    let image = shard.image();
    for (id, (counts, bytes)) in topics {
        let Some(topic) = image.topic_by_id(id) else { continue };
        let labels: &Labels = &[("topic", &topic.name)];
        out.put(&RECORDS_IN, labels, counts.records_in);
        out.put(&BYTES_IN, labels, counts.bytes_in);
        out.put(&BYTES_OUT, labels, counts.bytes_out);
        out.put(&TOPIC_SIZE, labels, bytes);
        shard.runtime.yield_if_needed().await;
    }
}
