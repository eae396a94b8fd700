//! Receives a request within the shard's memory budget. While that is spent, sockets go unread.

use std::{future::poll_fn, rc::Rc, time::Duration};

use bytes::BytesMut;
use kafka_protocol::messages::ApiKey;
use ringmill_core::{
    runtime::Stream,
    sync::{Budget, Permit},
};
use ringmill_net::{FrameError, FrameReader};

use super::{Hangup, link::Link};
use crate::shard::Shard;

/// What a request in progress costs besides its bytes.
const REQUEST_OVERHEAD_BYTES: usize = 512;
const HUGE_FRAME_BYTES: usize = 4 << 20;
/// While others wait for memory, a frame must arrive at this rate, after a grace period.
const GRACE: Duration = Duration::from_secs(3);
const MIN_BYTES_PER_MS: u64 = 1000;

/// One for each size of request, so that larger ones never starve smaller ones.
pub struct RequestBudgets {
    small: Rc<Budget>,
    large: Rc<Budget>,
    huge: Rc<Budget>,
    /// Writes with `acks=all` hold their shares until followers have fetched, so what a follower
    /// sends must never wait for those.
    fetches: Rc<Budget>,
}

impl RequestBudgets {
    pub fn new(bytes: usize) -> RequestBudgets {
        let eighths = |count: usize| Budget::new((bytes / 8 * count).max(1));
        RequestBudgets {
            small: eighths(1),
            large: eighths(4),
            huge: eighths(2),
            fetches: eighths(1),
        }
    }

    /// `start` is the frame's first bytes, which are its API key.
    fn for_frame(&self, length: usize, start: &[u8]) -> &Rc<Budget> {
        let is_key = |key: ApiKey| start.starts_with(&(key as i16).to_be_bytes());
        match length {
            HUGE_FRAME_BYTES.. => &self.huge,
            _ if is_key(ApiKey::Fetch) || is_key(ApiKey::ApiVersions) => &self.fetches,
            _ if FrameReader::is_shared(length) => &self.small,
            _ => &self.large,
        }
    }
}

pub(super) async fn receive(
    shard: &Shard,
    stream: &dyn Stream,
    reader: &mut FrameReader,
    link: &mut Link,
) -> Result<(BytesMut, Permit), Hangup> {
    let (budgets, scratch, runtime) = (&shard.request_budgets, &shard.scratch, &shard.runtime);
    let length = link.drive(poll_fn(|cx| reader.poll_length(cx, stream, scratch))).await??;
    let cost = length + REQUEST_OVERHEAD_BYTES;
    link.note_activity();
    // A small frame is charged once it is whole, so a client that stalls in one holds no budget.
    if FrameReader::is_shared(length) {
        let frame = link.drive(poll_fn(|cx| reader.poll_frame(cx, stream, scratch))).await??;
        let permit = link.drive(budgets.for_frame(length, &frame).acquire(cost)).await?;
        return Ok((frame, permit));
    }

    let start = link.drive(poll_fn(|cx| reader.poll_peek::<2>(cx, stream, scratch))).await??;
    let budget = budgets.for_frame(length, &start);
    let permit = link.drive(budget.acquire(cost)).await?;
    let started = runtime.now();
    loop {
        let frame = poll_fn(|cx| reader.poll_frame(cx, stream, scratch));
        if let Some(frame) = link.drive(runtime.until(runtime.now() + GRACE, frame)).await? {
            return Ok((frame?, permit));
        }
        let earned = Duration::from_millis(reader.received_bytes() as u64 / MIN_BYTES_PER_MS);
        if budget.is_contended() && runtime.now() - started > earned {
            return Err(Hangup::SlowRequest);
        }
    }
}

/// The client id and the length of the next request, if that is a Produce. It stays unread, and
/// takes nothing of the budget.
pub(super) async fn peek_produce(
    shard: &Shard,
    stream: &dyn Stream,
    reader: &mut FrameReader,
) -> Result<Option<(String, usize)>, FrameError> {
    // The key, the version, the correlation id, and the length of the client id.
    const FIXED_BYTES: usize = 10;
    let scratch = &shard.scratch;
    let length = poll_fn(|cx| reader.poll_length(cx, stream, scratch)).await?;
    if length < FIXED_BYTES {
        return Ok(None);
    }
    let [a, b, .., y, z] =
        poll_fn(|cx| reader.poll_peek::<FIXED_BYTES>(cx, stream, scratch)).await?;
    let id_end = FIXED_BYTES + i16::from_be_bytes([y, z]).max(0) as usize;
    if i16::from_be_bytes([a, b]) != ApiKey::Produce as i16 || id_end > length {
        return Ok(None);
    }
    let start = poll_fn(|cx| reader.poll_start(cx, stream, scratch, id_end)).await?;
    Ok(Some((String::from_utf8_lossy(&start[FIXED_BYTES..]).into_owned(), length)))
}
