//! How any thread reaches the controller.

use std::{convert::Infallible, ops::Range, sync::Arc};

use futures_channel::oneshot;
use kafka_protocol::ResponseError;

use super::{
    NewPartitions, NewTopic, ROUND_REQUESTS, Refusal, TopicRef,
    decision::{self, Context, Decision},
    topics,
};
use crate::metadata::{Image, Topic};

/// A decision with its arguments, waiting for an image.
pub(super) type Request = Box<dyn FnOnce(&Image, &Context) -> Decision<Answer> + Send>;
/// Sends a reply to its caller.
pub(super) type Answer = Box<dyn FnOnce()>;

/// A method returns once its change is synced and published, with one result for each topic, in
/// order. Dropping a call does not take it back.
///
/// If the controller stops first, the result is `NOT_CONTROLLER`, and the change may or may not be
/// in the log.
#[derive(Clone)]
pub struct ControllerHandle {
    queue: flume::Sender<Request>,
    /// Closes with [`Requests`]. The queue keeps unread requests alive for as long as it has a
    /// sender, so their callers would otherwise wait for good.
    running: flume::Receiver<Infallible>,
}

/// The controller's end of a [`channel`].
pub struct Requests {
    queue: flume::Receiver<Request>,
    _running: flume::Sender<Infallible>,
}

/// Needs no runtime. Calls wait until [`Controller::run`](super::Controller::run) serves them.
pub fn channel() -> (ControllerHandle, Requests) {
    let (sender, receiver) = flume::bounded(ROUND_REQUESTS);
    let (_running, running) = flume::bounded(0);
    (ControllerHandle { queue: sender, running }, Requests { queue: receiver, _running })
}

impl ControllerHandle {
    /// Gives each topic as it was created, or with `validate_only` as it would have been.
    pub async fn create_topics(
        &self,
        topics: Vec<NewTopic>,
        validate_only: bool,
    ) -> Vec<Result<Arc<Topic>, Refusal>> {
        self.ask_per_topic(topics.len(), move |image, context| {
            topics::create_topics(image, context, &topics).unless(validate_only)
        })
        .await
    }

    /// Gives each topic as it last was.
    pub async fn delete_topics(&self, topics: Vec<TopicRef>) -> Vec<Result<Arc<Topic>, Refusal>> {
        self.ask_per_topic(topics.len(), move |image, _| topics::delete_topics(image, &topics))
            .await
    }

    pub async fn create_partitions(
        &self,
        topics: Vec<NewPartitions>,
        validate_only: bool,
    ) -> Vec<Result<(), Refusal>> {
        self.ask_per_topic(topics.len(), move |image, context| {
            topics::create_partitions(image, context, &topics).unless(validate_only)
        })
        .await
    }

    /// A block of 1000 ids that nobody else ever gets, whatever crashes.
    pub async fn allocate_producer_ids(&self) -> Result<Range<i64>, Refusal> {
        self.ask(|image, _| decision::allocate_producer_ids(image)).await?
    }

    async fn ask_per_topic<T: Clone + Send + 'static>(
        &self,
        topic_count: usize,
        decide: impl FnOnce(&Image, &Context) -> Decision<Vec<Result<T, Refusal>>> + Send + 'static,
    ) -> Vec<Result<T, Refusal>> {
        self.ask(decide).await.unwrap_or_else(|stopped| vec![Err(stopped); topic_count])
    }

    async fn ask<T: Send + 'static>(
        &self,
        decide: impl FnOnce(&Image, &Context) -> Decision<T> + Send + 'static,
    ) -> Result<T, Refusal> {
        let (caller, answer) = oneshot::channel();
        let request: Request = Box::new(|image, context| {
            let Decision { records, reply } = decide(image, context);
            Decision { records, reply: Box::new(|| drop(caller.send(reply))) }
        });
        let answered = async {
            self.queue.send_async(request).await.ok()?;
            answer.await.ok()
        };
        let stopped = async {
            let Err(flume::RecvError::Disconnected) = self.running.recv_async().await;
            None
        };
        (futures_lite::future::or(answered, stopped).await).ok_or_else(|| {
            Refusal::new(ResponseError::NotController, "The controller has stopped.")
        })
    }
}

impl Requests {
    /// `None` once every handle is gone.
    pub(super) async fn next(&self) -> Option<Request> {
        self.queue.recv_async().await.ok()
    }

    pub(super) fn waiting(&self) -> impl Iterator<Item = Request> {
        self.queue.try_iter()
    }
}
