//! A connection's outgoing side. It advances whenever the connection waits for anything.

use std::{
    collections::VecDeque,
    future::poll_fn,
    pin::pin,
    rc::Rc,
    sync::Arc,
    task::{Context, Poll},
    time::Duration,
};

use futures_util::FutureExt;
use ringmill_core::{
    runtime::{LocalBoxFuture, Stream, Tick},
    sync::Permit,
};
use ringmill_net::SendQueue;

use super::close_reason::CloseReason;
use crate::{
    kafka::{
        apis::produce::{self, RetriableErrors},
        message::Reply,
        server::Processor,
    },
    shard::{PendingRequest, Shard},
};

/// No further request is read while this many are unanswered, or this much is unsent.
const MAX_PRODUCES: usize = 256;
const MAX_UNSENT_BYTES: usize = 64 << 10;
/// While others need the memory that it holds, a client that takes no reply for this long is
/// dropped.
const SEND_TIMEOUT: Duration = Duration::from_secs(5);

/// Requests that came in one read are answered in one send, if they are stored within this time of
/// each other. A send costs more than all else that a small request needs.
const CORK_TIMEOUT: Duration = Duration::from_millis(2);

pub(super) struct PendingProduce {
    pub request: PendingRequest,
    pub response: produce::PendingResponse,
    /// The next request came in the same read.
    pub is_followed: bool,
}

pub(super) struct Responder {
    shard: Rc<Shard>,
    processor: Rc<Processor>,
    stream: Rc<dyn Stream>,
    listener: Arc<str>,
    produces: VecDeque<PendingProduce>,
    /// Set while responses wait for those of the requests that came with theirs.
    cork: Option<LocalBoxFuture<'static, ()>>,
    pub retriable_errors: RetriableErrors,
    queue: SendQueue,
    /// This connection's part of the shard's unsent bytes.
    unsent_bytes: usize,
    last_active: Tick,
    /// It is set again only when it has fired, so requests touch no timer.
    idle_timer: Option<(Tick, LocalBoxFuture<'static, ()>)>,
}

impl Responder {
    pub fn new(
        shard: Rc<Shard>,
        stream: Rc<dyn Stream>,
        listener: Arc<str>,
        retriable_errors: RetriableErrors,
    ) -> Responder {
        Responder {
            last_active: shard.runtime.now(),
            processor: Processor::of(&shard).clone(),
            shard,
            stream,
            listener,
            produces: VecDeque::new(),
            cork: None,
            retriable_errors,
            queue: SendQueue::default(),
            unsent_bytes: 0,
            idle_timer: None,
        }
    }

    pub fn note_activity(&mut self) {
        self.last_active = self.shard.runtime.recent();
    }

    /// Just after a request was read, this is when it arrived.
    pub fn last_active(&self) -> Tick {
        self.last_active
    }

    pub fn await_produce(&mut self, produce: PendingProduce) {
        self.produces.push_back(produce);
    }

    /// Runs `work`, and sends replies while it waits.
    pub async fn drive<T>(&mut self, work: impl Future<Output = T>) -> Result<T, CloseReason> {
        let (mut work, mut has_waited) = (pin!(work), false);
        poll_fn(|cx| {
            // What became ready during the wait goes first: the client may be waiting for it.
            if std::mem::replace(&mut has_waited, true) {
                self.advance(cx)?;
            }
            if let Poll::Ready(value) = work.as_mut().poll(cx) {
                return Poll::Ready(Ok(value));
            }
            self.advance(cx)?;
            self.check_idle(cx)?;
            Poll::Pending
        })
        .await
    }

    pub fn has_room(&self) -> bool {
        self.produces.len() < MAX_PRODUCES && self.queue.queued_bytes() <= MAX_UNSENT_BYTES
    }

    /// Waits until another request may be read.
    pub async fn make_room(&mut self) -> Result<(), CloseReason> {
        self.until(|responder| responder.produces.len() < MAX_PRODUCES).await?;
        if self.queue.queued_bytes() > MAX_UNSENT_BYTES {
            self.flush(false, None).await
        } else {
            Ok(())
        }
    }

    /// Waits until every request so far is answered. `held` is the budget of one that waits
    /// meanwhile.
    pub async fn drain(&mut self, held: Option<&Permit>) -> Result<(), CloseReason> {
        self.until(|responder| responder.produces.is_empty()).await?;
        self.flush(false, held).await
    }

    /// All earlier requests must be answered.
    pub async fn send(&mut self, reply: Reply) -> Result<(), CloseReason> {
        let has_records = !reply.records.is_empty();
        self.queue.spliced_frame(reply.head, reply.records);
        self.flush(has_records, None).await
    }

    /// Sees the remaining appends through, since they hold the request budget until they are
    /// stored. The requests before a bad one deserve their replies too.
    pub async fn finish(mut self, may_reply: bool) {
        if may_reply && let Err(reason) = self.drain(None).await {
            tracing::debug!("the last replies of a connection were not sent: {reason}");
        }
        while let Some(produce) = self.produces.pop_front() {
            poll_fn(|cx| self.processor.produces.poll(cx, &produce.response, |_| ())).await;
        }
    }

    async fn flush(&mut self, has_records: bool, held: Option<&Permit>) -> Result<(), CloseReason> {
        let (shard, processor) = (self.shard.clone(), self.processor.clone());
        let is_sent = |responder: &Responder| responder.queue.queued_bytes() == 0;
        // Fetches shrink to fit the room that is left. Other replies cannot.
        let is_too_large = |responder: &Responder| {
            !has_records
                && responder.unsent_bytes > MAX_UNSENT_BYTES
                && processor.room_for_replies() == 0
        };
        while !is_sent(self) {
            let (before, deadline) =
                (self.queue.queued_bytes(), shard.runtime.now() + SEND_TIMEOUT);
            let sending = self.until(|responder| is_sent(responder) || is_too_large(responder));
            shard.runtime.until(deadline, sending).await.transpose()?;
            let is_in_the_way =
                processor.room_for_replies() == 0 || held.is_some_and(Permit::is_wanted);
            if is_in_the_way && self.queue.queued_bytes() == before || is_too_large(self) {
                return Err(CloseReason::UnreadReplies);
            }
        }
        Ok(())
    }

    async fn until(&mut self, condition: impl Fn(&Responder) -> bool) -> Result<(), CloseReason> {
        poll_fn(|cx| {
            if !condition(self) {
                self.advance(cx)?;
            }
            if condition(self) {
                return Poll::Ready(Ok(()));
            }
            self.check_idle(cx)?;
            Poll::Pending
        })
        .await
    }

    fn advance(&mut self, cx: &mut Context<'_>) -> Result<(), CloseReason> {
        let Responder {
            shard, processor, produces, queue, retriable_errors, listener, cork, ..
        } = self;
        let mut is_followed = cork.is_some();
        while let Some(oldest) = produces.front() {
            let send = |response: &mut produce::Response| {
                let queued = queue.queued_bytes();
                retriable_errors.pass_on(response);
                response.errors().for_each(|error| shard.counters.note_produce_error(error));
                let sent = response.send(queue, &shard.image_ref(), listener);
                shard.counters.note_answer(
                    oldest.request,
                    false,
                    queue.queued_bytes() - queued,
                    shard.runtime.recent(),
                );
                sent
            };
            let Poll::Ready(sent) = processor.produces.poll(cx, &oldest.response, send) else {
                break;
            };
            is_followed = oldest.is_followed;
            produces.pop_front();
            sent.map_err(CloseReason::SilentProduceFailed)?;
        }
        if is_followed && !produces.is_empty() && queue.queued_bytes() > 0 {
            let timer = cork.get_or_insert_with(|| shard.runtime.sleep(CORK_TIMEOUT));
            if timer.poll_unpin(cx).is_pending() {
                return Ok(());
            }
        }
        *cork = None;
        let before = self.queue.queued_bytes();
        if before > 0 {
            let _ = self.queue.poll_flush(cx, &*self.stream)?;
            if self.queue.queued_bytes() < before {
                self.note_activity();
            }
            self.count_unsent(self.queue.queued_bytes());
        }
        Ok(())
    }

    fn check_idle(&mut self, cx: &mut Context<'_>) -> Result<(), CloseReason> {
        let Some(max_idle) = self.shard.node.settings.network.connections_max_idle else {
            return Ok(());
        };
        let now = self.shard.runtime.recent();
        if self.idle_timer.as_ref().is_some_and(|(due_at, _)| now < *due_at) {
            return Ok(());
        }
        let deadline = self.last_active + max_idle;
        let mut timer = self.shard.runtime.sleep_until(deadline);
        if now >= deadline || timer.poll_unpin(cx).is_ready() {
            return Err(CloseReason::Idle);
        }
        self.idle_timer = Some((deadline, timer));
        Ok(())
    }

    fn count_unsent(&mut self, bytes: usize) {
        let counted = std::mem::replace(&mut self.unsent_bytes, bytes);
        self.processor.unsent_bytes.update(|total| total + bytes - counted);
    }
}

impl Drop for Responder {
    fn drop(&mut self) {
        self.count_unsent(0);
    }
}
