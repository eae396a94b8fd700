//! Receives a request within the shard's memory budget. While that is spent, sockets go unread.

use std::{future::poll_fn, time::Duration};

use bytes::BytesMut;
use kafka_protocol::messages::ApiKey;
use ringmill_core::{runtime::Stream, sync::Permit};
use ringmill_net::{FrameError, FrameReader};

use super::{close_reason::CloseReason, responder::Responder};
use crate::{kafka::server::Processor, shard::Shard};

/// What a request in progress costs besides its bytes.
const REQUEST_OVERHEAD_BYTES: usize = 512;
/// While others wait for memory, a frame must arrive at this rate, after a grace period.
const GRACE: Duration = Duration::from_secs(3);
const MIN_BYTES_PER_MS: u64 = 1000;

pub(super) async fn receive(
    shard: &Shard,
    processor: &Processor,
    stream: &dyn Stream,
    reader: &mut FrameReader,
    responder: &mut Responder,
) -> Result<(BytesMut, Permit), CloseReason> {
    let (budgets, scratch, runtime) =
        (&processor.request_budgets, &processor.scratch, &shard.runtime);
    // As a rule, all but the first of the requests that came together.
    if let Some(frame) = reader.whole_small_frame()
        && let Some(permit) =
            budgets.for_frame(frame.len(), frame).try_acquire(frame.len() + REQUEST_OVERHEAD_BYTES)
    {
        responder.note_activity();
        return Ok((reader.take_small_frame(), permit));
    }
    let length = responder.drive(poll_fn(|cx| reader.poll_length(cx, stream, scratch))).await??;
    let cost = length + REQUEST_OVERHEAD_BYTES;
    responder.note_activity();
    // A small frame is charged once it is whole, so a client that stalls in one holds no budget.
    if FrameReader::is_shared(length) {
        let frame = responder.drive(poll_fn(|cx| reader.poll_frame(cx, stream, scratch))).await??;
        let permit = responder.drive(budgets.for_frame(length, &frame).acquire(cost)).await?;
        return Ok((frame, permit));
    }

    let start = responder.drive(poll_fn(|cx| reader.poll_peek::<2>(cx, stream, scratch))).await??;
    let budget = budgets.for_frame(length, &start);
    let permit = responder.drive(budget.acquire(cost)).await?;
    let started = runtime.now();
    loop {
        let frame = poll_fn(|cx| reader.poll_frame(cx, stream, scratch));
        if let Some(frame) = responder.drive(runtime.until(runtime.now() + GRACE, frame)).await? {
            return Ok((frame?, permit));
        }
        let earned = Duration::from_millis(reader.received_bytes() as u64 / MIN_BYTES_PER_MS);
        if budget.is_contended() && runtime.now() - started > earned {
            return Err(CloseReason::SlowRequest);
        }
    }
}

/// The client id and the length of the next request, if that is a Produce. It stays unread, and
/// takes nothing of the budget.
pub(super) async fn peek_produce(
    processor: &Processor,
    stream: &dyn Stream,
    reader: &mut FrameReader,
) -> Result<Option<(String, usize)>, FrameError> {
    // The key, the version, the correlation id, and the length of the client id.
    const FIXED_BYTES: usize = 10;
    let scratch = &processor.scratch;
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
