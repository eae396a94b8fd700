//! Running work on another shard, or in the background of this one.

use std::{future::pending, rc::Rc};

use futures_channel::oneshot;
use futures_lite::future::or;
use futures_util::{FutureExt, StreamExt, future::Either, stream::FuturesUnordered};
use ringmill_core::{ShardId, runtime::LocalBoxFuture};
use smallvec::SmallVec;

use super::Shard;

/// Called in order of arrival. What it returns then runs beside the other mail.
pub type Mail = Box<dyn FnOnce(Rc<Shard>) -> Option<Errand> + Send>;

type Errand = LocalBoxFuture<'static, ()>;
pub(super) type Errands = (flume::Sender<Errand>, flume::Receiver<Errand>);

/// What one shard has had from the others.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct MailCounts {
    pub received: u64,
    /// Each has cost one more message: its answer, or the asker's withdrawal.
    pub settled: u64,
}

impl Shard {
    /// Runs `errand` in one task with all others, which is cheaper than a task of its own.
    pub fn run_errand(&self, errand: impl Future<Output = ()> + 'static) {
        assert!(self.errands.0.send(errand.boxed_local()).is_ok(), "both ends are here");
    }

    /// Calls `job` on shard `to`, after all that this shard sent there before.
    pub fn tell(self: &Rc<Self>, to: ShardId, job: impl FnOnce(Rc<Shard>) + Send + 'static) {
        if to == self.id {
            return job(self.clone());
        }
        let mail = |shard| {
            job(shard);
            None
        };
        self.mailbox.send(to, Box::new(mail));
    }

    /// As [`Shard::tell`], and runs the future that `job` returns there too.
    /// Dropping the answer cancels that future, but not the call of `job`.
    pub fn ask<T, Job, Work>(
        self: &Rc<Self>,
        to: ShardId,
        job: Job,
    ) -> impl Future<Output = T> + use<T, Job, Work>
    where
        T: Send + 'static,
        Job: FnOnce(Rc<Shard>) -> Work + Send + 'static,
        Work: Future<Output = T> + 'static,
    {
        if to == self.id {
            return Either::Left(job(self.clone()));
        }
        let (mut reply, answer) = oneshot::channel();
        let mail = |shard| {
            let work = job(shard);
            let errand = async move {
                if let Some(value) = or(work.map(Some), reply.cancellation().map(|()| None)).await {
                    drop(reply.send(value));
                }
            };
            Some(errand.boxed_local())
        };
        self.mailbox.send(to, Box::new(mail));
        Either::Right(answer.map(|value| value.expect("shards live as long as the process")))
    }

    pub fn ask_all<T, Job, Work>(
        self: &Rc<Self>,
        job: Job,
    ) -> impl Iterator<Item = impl Future<Output = T>>
    where
        T: Send + 'static,
        Job: FnOnce(Rc<Shard>) -> Work + Clone + Send + 'static,
        Work: Future<Output = T> + 'static,
    {
        (0..self.node.limits.shards).map(move |to| self.ask(ShardId(to), job.clone()))
    }

    pub async fn serve_errands(self: Rc<Self>) {
        self.errands.1.stream().for_each_concurrent(None, |errand| errand).await
    }

    /// One task serves all mail, which is cheaper than a task for each.
    pub async fn serve_mail(self: Rc<Self>) {
        let mut errands = FuturesUnordered::new();
        loop {
            let run_errands = async {
                while errands.next().await.is_some() {
                    self.mail_counts.update(|it| MailCounts { settled: it.settled + 1, ..it });
                }
                pending().await
            };
            let mail = or(run_errands, self.mailbox.receive()).await;
            self.mail_counts.update(|it| MailCounts { received: it.received + 1, ..it });
            errands.extend(mail(self.clone()));
            self.runtime.yield_if_needed().await;
        }
    }
}

/// A request's items, sorted by the shard that must handle them: a hop is dear, so each shard
/// gets one message.
pub struct ByShard<T>(pub SmallVec<[(ShardId, Vec<T>); 2]>);

impl<T> Default for ByShard<T> {
    fn default() -> Self {
        ByShard(SmallVec::new())
    }
}

impl<T> ByShard<T> {
    pub fn push(&mut self, owner: ShardId, item: T) {
        match self.0.iter_mut().find(|(shard, _)| *shard == owner) {
            Some((_, items)) => items.push(item),
            None => self.0.push((owner, vec![item])),
        }
    }
}
