//! What the shards have counted, and what their logs hold.

use std::{collections::BTreeMap, rc::Rc};

use futures_util::future::join_all;
use kafka_protocol::{ResponseError, messages::ApiKey};
use ringmill_core::{TopicId, histogram::Histogram};
use ringmill_storage::Activity;

use super::{
    catalog::*,
    exposition::{Exposition, Labels},
};
use crate::shard::{ApiCounts, Counts, Meters, Shard, TopicCounts};

struct Share {
    /// The series that need no sum over the shards.
    sheet: Exposition,
    counts: Counts,
    activity: Activity,
    is_full: bool,
    offline: usize,
    topic_bytes: BTreeMap<TopicId, u64>,
}

pub async fn describe(sheet: &mut Exposition, shard: &Rc<Shard>) {
    let mut shares = join_all(shard.ask_all(measure)).await;
    shares.iter_mut().for_each(|share| sheet.append(std::mem::take(&mut share.sheet)));
    if !shard.node.settings.is_broker() {
        return;
    }
    describe_requests(sheet, &shares);
    super::damage::describe(sheet, shard).await;
    describe_topics(sheet, shard, &shares).await;

    let (mut to_journal, mut to_segment) = <(Histogram, Histogram)>::default();
    for Share { activity, .. } in &shares {
        to_journal += activity.journal_commits;
        to_segment += activity.segment_commits;
    }
    sheet.put_histogram(&COMMIT_DURATION, &[("to", &"journal")], &to_journal);
    sheet.put_histogram(&COMMIT_DURATION, &[("to", &"segment")], &to_segment);
    sheet.put(&DISK_FULL, &[], u8::from(shares.iter().any(|share| share.is_full)));
    sheet.put(&OFFLINE_REPLICAS, &[], shares.iter().map(|share| share.offline).sum::<usize>());
    sheet.put(&SET_ASIDE, &[], shares.iter().map(|it| it.activity.quarantined_bytes).sum::<u64>());
    sheet.put(&ISR_SHRINKS, &[], shares[0].counts.isr_shrinks);
    sheet.put(&ISR_EXPANDS, &[], shares[0].counts.isr_expands);
}

async fn measure(shard: Rc<Shard>) -> Share {
    let (mut sheet, counts) = (Exposition::default(), Meters::read(&shard));
    let own: &Labels = &[("shard", &shard.id)];
    sheet.put_histogram(&STALLS, own, &counts.stalls);
    let (mut activity, mut is_full, mut topic_bytes) = <(_, _, BTreeMap<_, _>)>::default();
    if let Some(replicas) = shard.opened_replicas() {
        let stores = replicas.stores.all();
        (activity, is_full) = (replicas.stores.activity(), stores.iter().any(|it| it.is_full()));
        sheet.put(&COMMIT_ROUNDS, own, activity.journal_commits.count());
        sheet.put(&CACHE_HITS, own, activity.cache_hits);
        sheet.put(&CACHE_MISSES, own, activity.cache_misses);
        sheet.put(&CACHE_USED, own, stores.iter().map(|it| it.cached_bytes()).sum::<u64>());
        for replica in replicas.all() {
            let (id, log) = (replica.id(), replica.log());
            *topic_bytes.entry(id.topic).or_default() += log.size();
            if replica.check_leader(None).is_ok() {
                let labels: &Labels = &[("topic", &replica.topic()), ("partition", &id.index)];
                sheet.put(&PARTITION_START, labels, log.start_offset());
                // A new leader's may be lower than its predecessor's, which would look like a reset.
                if !replica.is_watermark_behind() {
                    sheet.put(&PARTITION_END, labels, log.high_watermark().offset);
                }
            }
            shard.runtime.yield_if_needed().await;
        }
    }
    let offline = shard.opened_replicas().map_or(0, |replicas| replicas.offline_count());
    Share { sheet, counts, activity, is_full, offline, topic_bytes }
}

fn describe_requests(sheet: &mut Exposition, shares: &[Share]) {
    // These are there from the start, so that a rate shows their first requests too.
    let (produce, fetch) = (ApiKey::Produce as i16, ApiKey::Fetch as i16);
    let mut apis = BTreeMap::from(
        [(produce, false), (fetch, false), (fetch, true)].map(|api| (api, ApiCounts::default())),
    );
    let mut errors = BTreeMap::<_, u64>::new();
    for Share { counts, .. } in shares {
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
        sheet.put(&REQUESTS, labels, counts.durations.count());
        sheet.put(&REQUEST_BYTES, labels, counts.request_bytes);
        sheet.put(&RESPONSE_BYTES, labels, counts.response_bytes);
        sheet.put_histogram(&REQUEST_DURATION, labels, &counts.durations);
    }
    for (code, count) in errors {
        let error = ResponseError::try_from_code(code).expect("it is not zero");
        sheet.put(&PRODUCE_ERRORS, &[("error", &format_args!("{error:?}"))], count);
    }
}

async fn describe_topics(sheet: &mut Exposition, shard: &Shard, shares: &[Share]) {
    let mut topics = BTreeMap::<_, (TopicCounts, u64)>::new();
    for share in shares {
        for (&id, bytes) in &share.topic_bytes {
            topics.entry(id).or_default().1 += bytes;
        }
        for (&id, more) in &share.counts.topics {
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
        sheet.put(&RECORDS_IN, labels, counts.records_in);
        sheet.put(&BYTES_IN, labels, counts.bytes_in);
        sheet.put(&BYTES_OUT, labels, counts.bytes_out);
        sheet.put(&TOPIC_SIZE, labels, bytes);
        shard.runtime.yield_if_needed().await;
    }
}
