//! The task that carries a producer's requests to one broker.

use std::{
    collections::VecDeque,
    future::poll_fn,
    task::{Context, Poll},
    time::Duration,
};

use bytes::Bytes;
use kafka_protocol::{
    ResponseError,
    messages::{ProduceRequest, ProduceResponse},
};
use ringmill_core::{BrokerId, runtime::Tick};
use ringmill_net::client::{ClientConnection, ConnectionError};

use super::{
    Shared,
    accumulator::{Accumulator, PartitionHandle},
    delivery::Acknowledgement,
    request::Encoder,
    transactions::LAST_PRODUCE_OF_V1,
};
use crate::{Error, api::Api};

/// Connects whenever there is something to send.
pub async fn run(shared: &Shared, broker: BrokerId) {
    loop {
        poll_fn(|cx| match shared.accumulator.borrow_mut().watch_queue(broker, cx.waker()) {
            true => Poll::Ready(()),
            false => Poll::Pending,
        })
        .await;
        let Err(error) = serve(shared, broker).await;
        shared.accumulator.borrow_mut().disconnect(broker, &error);
    }
}

async fn serve(shared: &Shared, broker: BrokerId) -> Result<std::convert::Infallible, Error> {
    let (runtime, timeout) = (&shared.cluster.runtime, shared.cluster.settings.request_timeout);
    let address = shared.cluster.address(broker)?;
    let connection = shared.cluster.open(&address).await?;
    let transactions = shared.transactions.as_ref();
    let version = connection.version::<ProduceRequest>(match transactions {
        Some(transactions) if !transactions.is_v2 => LAST_PRODUCE_OF_V1,
        _ => ProduceRequest::NEWEST,
    });
    let encoder = Encoder {
        transactional_id: transactions.map(|it| it.coordinator.key.clone()),
        version: version.map_err(|error| address.failed(error))?,
        acks: shared.settings.acks,
        timeout_ms: timeout.as_millis() as i32,
    };
    let mut sender = Sender {
        shared,
        broker,
        connection,
        encoder,
        requests: VecDeque::new(),
        handles: VecDeque::new(),
        batches: Vec::new(),
        throttled_until: Tick::default(),
    };
    // One timer serves many requests. It is costly to poll, so that is done only to start it.
    let mut timer_due = (Tick::default(), runtime.sleep_until(Tick::default()));
    let mut send_all = async || -> Result<_, Error> {
        loop {
            poll_fn(|cx| {
                let now = runtime.now();
                sender.exchange(cx, now).map_err(|error| address.failed(error))?;
                if let Some(oldest) = sender.requests.front()
                    && timer_due.0 <= now
                {
                    let deadline = oldest.sent.max(sender.throttled_until) + timeout;
                    timer_due = (deadline, runtime.sleep_until(deadline));
                    if timer_due.1.as_mut().poll(cx).is_ready() {
                        return Poll::Ready(Err(address.timed_out()));
                    }
                }
                let is_due = sender.requests.is_empty() && sender.connection.is_login_due();
                if is_due { Poll::Ready(Ok(())) } else { Poll::Pending }
            })
            .await?;
            let renewed =
                runtime.until(runtime.now() + timeout, sender.connection.renew_login()).await;
            renewed.ok_or_else(|| address.timed_out())?.map_err(|error| address.failed(error))?;
        }
    };
    send_all().await.inspect_err(|_| shared.cluster.note_failure(&address))
}

struct InFlight {
    sent: Tick,
    batch_count: usize,
}

struct Sender<'a> {
    shared: &'a Shared,
    broker: BrokerId,
    connection: ClientConnection,
    encoder: Encoder,
    requests: VecDeque<InFlight>,
    /// The partitions of all `requests`, end to end.
    handles: VecDeque<PartitionHandle>,
    /// The request being put together.
    batches: Vec<(PartitionHandle, Bytes)>,
    /// The broker has said that a quota keeps it from reading.
    throttled_until: Tick,
}

impl Sender<'_> {
    /// Takes every response that has come, then sends as many requests as that allows, together.
    fn exchange(&mut self, cx: &mut Context<'_>, now: Tick) -> Result<(), ConnectionError> {
        self.shared.unyielded_since.set(None);
        let accumulator = &mut *self.shared.accumulator.borrow_mut();
        while let Poll::Ready(response) = self.connection.poll_response::<ProduceRequest>(cx)? {
            self.take_response(accumulator, &response, now)?;
        }
        loop {
            self.queue_requests(accumulator, cx, now)?;
            let is_flushed = self.connection.poll_flush(cx)?.is_ready();
            if self.encoder.acks != 0 || !is_flushed || self.requests.is_empty() {
                return Ok(());
            }
            // Without acknowledgements, a batch is delivered once the socket has it.
            self.requests.clear();
            for handle in self.handles.drain(..) {
                accumulator.answer(handle, Ok(Acknowledgement { base_offset: None, at: now }));
            }
        }
    }

    fn queue_requests(
        &mut self,
        accumulator: &mut Accumulator,
        cx: &Context<'_>,
        now: Tick,
    ) -> Result<(), ConnectionError> {
        while self.requests.len() < self.shared.settings.max_in_flight
            && !self.connection.is_login_due()
        {
            accumulator.take_request(self.broker, &mut self.batches);
            if self.batches.is_empty() {
                accumulator.watch_queue(self.broker, cx.waker());
                break;
            }
            self.batches.sort_by_key(|&(handle, _)| &accumulator.partition(handle).topic);
            self.requests.push_back(InFlight { sent: now, batch_count: self.batches.len() });
            self.handles.extend(self.batches.iter().map(|&(handle, _)| handle));
            self.encoder.queue(&mut self.connection, accumulator, &self.batches)?;
            self.batches.clear();
        }
        Ok(())
    }

    fn take_response(
        &mut self,
        accumulator: &mut Accumulator,
        response: &ProduceResponse,
        now: Tick,
    ) -> Result<(), ConnectionError> {
        let request = self.requests.pop_front().ok_or(ConnectionError::Unexpected)?;
        self.throttled_until = now + Duration::from_millis(response.throttle_time_ms.max(0) as u64);
        // Brokers answer for partitions in any order.
        let mut answers = smallvec::SmallVec::<[_; 16]>::new();
        for topic in &response.responses {
            let partitions = topic.partition_responses.iter();
            answers.extend(partitions.map(|answer| ((answer.index, topic.name.as_str()), answer)));
        }
        answers.sort_unstable_by_key(|&(key, _)| key);
        for handle in self.handles.drain(..request.batch_count) {
            let partition = accumulator.partition(handle);
            let key = (partition.index, &*partition.topic);
            let found = answers.binary_search_by_key(&key, |&(key, _)| key);
            let (_, answer) = answers[found.map_err(|_| ConnectionError::Unexpected)?];
            let base_offset = match Error::check(answer.error_code, answer.error_message.as_deref())
            {
                Ok(()) => Ok(Some(answer.base_offset).filter(|&offset| offset >= 0)),
                Err(error) if error.is(ResponseError::DuplicateSequenceNumber) => Ok(None),
                Err(error) => Err(error),
            };
            let answer = base_offset.map(|base_offset| Acknowledgement { base_offset, at: now });
            accumulator.answer(handle, answer);
        }
        Ok(())
    }
}
