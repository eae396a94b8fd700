//! The clients for ordinary threads.

use std::{thread, time::Duration};

use ringmill_core::runtime::LocalBoxFuture;

use crate::{
    Admin, Config, Consumer, Delivered, Error, Message, Producer, ShareConsumer, ShareRecord,
    Standard,
};

/// Bounds what waits for a producer whose `buffer.memory` is spent.
const QUEUED_CALLS: usize = 64;

type Call<T> = Box<dyn for<'a> FnOnce(&'a mut Option<T>) -> LocalBoxFuture<'a, ()> + Send>;

/// A client on a thread of its own, whose calls block. Threads may share it, and are served in turn.
///
/// ```no_run
/// use ringmill_client::{Blocking, Config, Message, NewTopic};
///
/// let config = Config::new().set("bootstrap.servers", "localhost:9092");
/// let admin = Blocking::admin(&config)?;
/// admin.call(async |admin| admin.create_topic(NewTopic::new("greetings")).await)?;
///
/// let producer = Blocking::producer(&config)?;
/// let pending = producer.send(Message::new("greetings", None, Some(b"hello".to_vec())));
/// println!("{:?}", pending.wait()?.offset);
/// # Ok::<(), ringmill_client::Error>(())
/// ```
pub struct Blocking<T> {
    calls: Option<flume::Sender<Call<T>>>,
    thread: Option<thread::JoinHandle<()>>,
}

/// The outcome of a record that a [`Blocking`] producer took. Dropping it does not stop the record.
#[derive(Debug)]
pub struct Pending(flume::Receiver<Result<Delivered, Error>>);

impl Pending {
    /// Blocks until the record is acknowledged or has failed.
    pub fn wait(self) -> Result<Delivered, Error> {
        self.0.recv().unwrap_or(Err(Error::Closed))
    }
}

impl<T: 'static> Blocking<T> {
    /// Starts the thread, and keeps there whatever `make` gives: a client, or several together.
    pub fn start(
        make: impl AsyncFnOnce() -> Result<T, Error> + Send + 'static,
    ) -> Result<Self, Error> {
        let (calls, queue) = flume::bounded::<Call<T>>(QUEUED_CALLS);
        let (report, started) = flume::bounded(1);
        let serve = move || {
            let served = crate::run(async {
                let mut client = Some(make().await?);
                let (runtime, _) = crate::executor::join();
                _ = report.send(Ok(()));
                while let Ok(call) = queue.recv_async().await {
                    call(&mut client).await;
                    runtime.yield_if_needed().await;
                }
                Ok(())
            });
            _ = report.send(served.unwrap_or_else(|error| Err(no_executor(&error))));
        };
        let thread = thread::Builder::new().name("ringmill-client".to_owned()).spawn(serve);
        let thread = Some(thread.map_err(|error| no_executor(&error))?);
        started.recv().expect(PANICKED).map(|()| Blocking { calls: Some(calls), thread })
    }

    /// Runs `call` on the client's thread, after the calls before it, and gives its result.
    pub fn call<R: Send + 'static>(
        &self,
        call: impl AsyncFnOnce(&mut T) -> R + Send + 'static,
    ) -> R {
        self.ask(async |client| call(client.as_mut().expect(TAKEN)).await).recv().expect(PANICKED)
    }

    fn ask<R: Send + 'static>(
        &self,
        call: impl AsyncFnOnce(&mut Option<T>) -> R + Send + 'static,
    ) -> flume::Receiver<R> {
        let (answer, answered) = flume::bounded(1);
        self.queue(async move |client| _ = answer.send(call(client).await));
        answered
    }

    fn queue(&self, call: impl AsyncFnOnce(&mut Option<T>) + Send + 'static) {
        let call: Call<T> = Box::new(|client| Box::pin(call(client)));
        self.calls.as_ref().expect(TAKEN).send(call).expect(PANICKED);
    }
}

const PANICKED: &str = "the client's thread has panicked";
const TAKEN: &str = "only the last call takes it";

fn no_executor(error: &std::io::Error) -> Error {
    Error::Executor { reason: error.to_string() }
}

impl Blocking<Admin> {
    /// An [`Admin`], to use through [`call`](Self::call).
    pub fn admin(config: &Config) -> Result<Self, Error> {
        let config = config.clone();
        Blocking::start(async move || Admin::new(&config).await)
    }
}

impl Blocking<Producer> {
    /// A [`Producer`]. Its other methods are reached through [`call`](Self::call).
    pub fn producer(config: &Config) -> Result<Self, Error> {
        let config = config.clone();
        Blocking::start(async move || Producer::new(&config).await)
    }

    /// Hands a record over. This blocks only while the producer is behind, and every error is
    /// given by [`Pending::wait`].
    pub fn send(&self, message: Message) -> Pending {
        let (answer, answered) = flume::bounded(1);
        self.queue(async move |producer| {
            let producer = producer.as_ref().expect(TAKEN);
            let (key, value) = (message.key.as_deref(), message.value.as_deref());
            match message.send_as(producer, key, value).await {
                Ok(delivery) => delivery.then(move |result| _ = answer.send(result)),
                Err(error) => {
                    // The caller may commit without having looked at this record.
                    producer.fail_transaction(&error);
                    _ = answer.send(Err(error));
                }
            }
        });
        Pending(answered)
    }

    /// As [`Producer::flush`].
    pub fn flush(&self) -> Result<(), Error> {
        self.call(async |producer| producer.flush().await)
    }
}

impl Blocking<Consumer> {
    /// A [`Consumer`]. Its other methods are reached through [`call`](Self::call).
    pub fn consumer(config: &Config) -> Result<Self, Error> {
        let config = config.clone();
        Blocking::start(async move || Consumer::new(&config).await)
    }

    /// As [`Consumer::poll`], with each record's offset. Empty if `timeout` passes.
    pub fn poll(&self, timeout: Duration) -> Result<Vec<(i64, Message)>, Error> {
        self.call(async move |consumer| match consumer.poll(timeout).await? {
            Some(records) => records.deserialize(&Standard, &Standard).collect(),
            None => Ok(Vec::new()),
        })
    }

    /// As [`Consumer::close`].
    pub fn close(self) -> Result<(), Error> {
        self.ask(async |consumer| consumer.take().expect(TAKEN).close().await)
            .recv()
            .expect(PANICKED)
    }
}

impl Blocking<ShareConsumer> {
    /// A [`ShareConsumer`]. Its other methods are reached through [`call`](Self::call).
    pub fn share_consumer(config: &Config) -> Result<Self, Error> {
        let config = config.clone();
        Blocking::start(async move || ShareConsumer::new(&config).await)
    }

    /// As [`ShareConsumer::poll`].
    pub fn poll(&self, timeout: Duration) -> Result<Vec<ShareRecord>, Error> {
        self.call(async move |consumer| consumer.poll(timeout).await)
    }

    /// As [`ShareConsumer::close`].
    pub fn close(self) -> Result<(), Error> {
        self.ask(async |consumer| consumer.take().expect(TAKEN).close().await)
            .recv()
            .expect(PANICKED)
    }
}

/// Waits for the calls that are queued, and drops the client.
impl<T> Drop for Blocking<T> {
    fn drop(&mut self) {
        self.calls = None;
        // A panic on that thread has been printed, and has reached any caller that waited.
        _ = self.thread.take().map(thread::JoinHandle::join);
    }
}
