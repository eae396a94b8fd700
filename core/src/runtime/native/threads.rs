//! Threads for calls that block.

use std::{cell::Cell, io, sync::Arc, thread};

use crate::runtime::Io;

type Job = Box<dyn FnOnce() + Send>;

/// One executor's pool. A thread starts when all are busy, and inherits the executor's CPU.
pub struct Threads {
    name: &'static str,
    limit: usize,
    started: Cell<usize>,
    jobs: (flume::Sender<Job>, flume::Receiver<Job>),
    /// Each unfinished job holds a clone.
    unfinished: Arc<()>,
}

impl Threads {
    pub fn new(name: &'static str, limit: usize) -> Threads {
        let (started, unfinished) = Default::default();
        Threads { name, limit, started, jobs: flume::unbounded(), unfinished }
    }

    /// Starts `call` at once. What it owns is dropped before its result is seen.
    pub fn run<T: Send + 'static>(
        &self,
        call: impl FnOnce() -> io::Result<T> + Send + 'static,
    ) -> Io<'static, T> {
        if let Err(error) = self.grow() {
            return Box::pin(std::future::ready(Err(error)));
        }
        let ((report, outcome), ticket) = (flume::bounded(1), self.unfinished.clone());
        let job = move || {
            let result = call();
            drop(ticket);
            _ = report.send(result);
        };
        assert!(self.jobs.0.send(Box::new(job)).is_ok(), "both ends are here");
        Box::pin(async move { outcome.recv_async().await.expect("a job does not panic") })
    }

    /// Fails only if there is no thread at all.
    fn grow(&self) -> io::Result<()> {
        let (started, busy) = (self.started.get(), Arc::strong_count(&self.unfinished) - 1);
        if busy < started || started == self.limit {
            return Ok(());
        }
        let jobs = self.jobs.1.clone();
        let work = move || jobs.into_iter().for_each(|job| job());
        match thread::Builder::new().name(self.name.to_owned()).spawn(work) {
            Ok(_) => self.started.set(started + 1),
            Err(error) if started == 0 => return Err(error),
            Err(_) => {}
        }
        Ok(())
    }
}
