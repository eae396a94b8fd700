//! Produce: the connection's shard validates each batch, and the partition's owner appends it.
//!
//! With one replica, `acks=1` and `acks=all` mean the same: the reply waits until it is stored.

mod messages;
mod refusals;

use std::rc::Rc;

use bytes::BytesMut;
use futures_util::FutureExt;
use kafka_protocol::ResponseError;
use ringmill_core::{
    LeaderEpoch, Offset, PartitionId, ShardId,
    batch::{self, Batch, Rules, TimestampType},
    runtime::LocalBoxFuture,
    sync::Permit,
};
use ringmill_storage::{Log, Retain};
use smallvec::SmallVec;

use self::messages::{Accepted, Outcome, Outline, Refused};
pub use self::messages::{Request, Response};
use crate::{
    connection::Affinity,
    shard::{ByShard, Shard, TopicKey},
};

/// A smaller batch is copied into the cache, which is cheaper than tracking its buffer.
const MIN_RETAINED_BYTES: usize = 8 << 10;

/// A valid batch, on its way to its owner.
struct Append {
    /// In the request.
    position: usize,
    partition: PartitionId,
    leader_epoch: LeaderEpoch,
    timestamp_type: TimestampType,
    batch: BytesMut,
}

struct Unstored {
    log: Rc<Log>,
    end_offset: Offset,
    accepted: Accepted,
}

/// On return each batch has its place in line with its owner, so the next request may start.
/// The future that it returns holds `permit` until all of them are stored.
pub async fn start(
    shard: &Rc<Shard>,
    affinity: &mut Affinity,
    request: Request,
    permit: Permit,
) -> LocalBoxFuture<'static, Response> {
    let Request { outline, batches, frame_bytes } = request;
    let now_ms = shard.runtime.wall_clock_ms();
    let topics =
        outline.topics.iter().flat_map(|(topic, count)| std::iter::repeat_n(topic, *count));
    let mut outcomes = SmallVec::<[(i32, Option<Outcome>); 1]>::with_capacity(batches.len());
    let mut appends = ByShard::default();
    for (position, (topic, (index, batch))) in topics.zip(batches).enumerate() {
        if position > 0 {
            shard.runtime.yield_if_needed().await;
        }
        let refused = match check(shard, &outline, (topic, index), batch, position, now_ms) {
            Ok((owner, append)) => {
                appends.push(owner, append);
                None
            }
            Err(refused) => Some(Err(refused)),
        };
        outcomes.push((index, refused));
    }

    let send = |(owner, appends): (ShardId, Vec<Append>)| {
        affinity.note(owner, appends.iter().map(|append| append.batch.len()).sum());
        shard.ask(owner, move |owner| append_all(&owner, appends, frame_bytes, now_ms))
    };
    let answers: SmallVec<[_; 1]> = appends.0.into_iter().map(send).collect();
    let stored = async move {
        for answer in answers {
            for (position, outcome) in answer.await {
                outcomes[position].1 = Some(outcome);
            }
        }
        drop(permit);
        let decided = |(index, outcome): (_, Option<_>)| (index, outcome.expect("all answered"));
        Response { outline, outcomes: outcomes.into_iter().map(decided).collect() }
    };
    stored.boxed_local()
}

fn check(
    shard: &Shard,
    outline: &Outline,
    (topic, index): (&TopicKey, i32),
    mut batch: BytesMut,
    position: usize,
    now_ms: i64,
) -> Result<(ShardId, Append), Box<Refused>> {
    let routes = shard.routes.borrow();
    let target = routes.find(topic, index, shard.id).map_err(refusals::plain)?;
    if !(-1..=1).contains(&outline.acks) {
        return Err(refusals::plain(ResponseError::InvalidRequiredAcks));
    }
    let settings = target.settings;
    let rules = Rules {
        max_batch_bytes: settings.max_message_bytes,
        allow_zstd: outline.header.version >= 7,
        timestamp_type: settings.timestamp_type,
        now_ms,
        allowed_timestamps: now_ms.saturating_sub(settings.timestamp_before_max_ms)
            ..=now_ms.saturating_add(settings.timestamp_after_max_ms),
    };
    batch::validate(&mut batch, &rules, &mut shard.inflater.borrow_mut())
        .map_err(refusals::invalid)?;
    if Batch::first(&batch).is_ok_and(|batch| batch.is_transactional()) {
        let reason = "this broker has no transactions";
        return Err(refusals::explained(ResponseError::InvalidTxnState, reason));
    }
    let (partition, leader_epoch, timestamp_type) =
        (target.id, target.leader_epoch, settings.timestamp_type);
    Ok((target.owner, Append { position, partition, leader_epoch, timestamp_type, batch }))
}

/// Runs on the owner. It appends before it returns, which keeps a connection's batches in order.
fn append_all(
    owner: &Shard,
    appends: Vec<Append>,
    frame_bytes: usize,
    now_ms: i64,
) -> impl Future<Output = SmallVec<[(usize, Outcome); 1]>> + use<> {
    let retain = retention(&appends, frame_bytes);
    let routes = owner.routes.borrow();
    let append = |Append { partition, leader_epoch, timestamp_type, batch, .. }| {
        let log = routes.log(partition).map_err(refusals::plain)?.clone();
        let retain = retain(batch.len());
        let appended =
            log.append(batch, retain, leader_epoch, now_ms).map_err(refusals::not_appended)?;
        let accepted = Accepted {
            base_offset: appended.base_offset,
            log_append_time_ms: (timestamp_type == TimestampType::LogAppendTime)
                .then_some(appended.timestamp),
            log_start_offset: log.start_offset(),
        };
        Ok(Unstored { log, end_offset: appended.end_offset, accepted })
    };
    let appended: SmallVec<[_; 1]> =
        appends.into_iter().map(|one| (one.position, append(one))).collect();
    async move {
        let mut outcomes = SmallVec::with_capacity(appended.len());
        for (position, appended) in appended {
            outcomes.push((position, until_stored(appended).await));
        }
        outcomes
    }
}

async fn until_stored(appended: Result<Unstored, Box<Refused>>) -> Outcome {
    let Unstored { log, end_offset, accepted } = appended?;
    log.until_stored(end_offset).await.map_err(|cause| refusals::not_appended(cause.into()))?;
    Ok(accepted)
}

/// How one shard's cache should hold each of its batches from one frame. Keeping any keeps the
/// whole frame, so that pays only if they are most of it.
fn retention(appends: &[Append], frame_bytes: usize) -> impl Fn(usize) -> Retain + use<> {
    let sizes = appends.iter().map(|append| append.batch.len());
    let large_bytes: usize = sizes.filter(|&size| size >= MIN_RETAINED_BYTES).sum();
    // Allocators round a size up by as much as a quarter, and by an eighth on average.
    let allocation_bytes = frame_bytes + frame_bytes / 8;
    move |size| match size >= MIN_RETAINED_BYTES && 4 * large_bytes >= 3 * frame_bytes {
        true => Retain::Buffer { allocation_bytes: allocation_bytes * size / large_bytes },
        false => Retain::Copy,
    }
}
