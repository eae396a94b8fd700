//! Running work on another shard, or in the background of this one.

use std::{future::pending, rc::Rc};

use futures_channel::oneshot;
use futures_lite::future::or;
use futures_util::{FutureExt, StreamExt, future::Either, stream::FuturesUnordered};
use ringmill_core::{ShardId, mailbox::Mailbox, runtime::LocalBoxFuture};
use smallvec::SmallVec;

use super::Shard;

/// Called in order of arrival. What it returns then runs beside the other mail.
pub type Mail = Box<dyn FnOnce(Rc<Shard>) -> Option<Task> + Send>;

type Task = LocalBoxFuture<'static, ()>;

pub(super) struct MailQueues {
    mailbox: Mailbox<Mail>,
    tasks: (flume::Sender<Task>, flume::Receiver<Task>),
    #[cfg(debug_assertions)]
    pub counts: std::cell::Cell<super::MailCounts>,
}

impl MailQueues {
    pub fn new(mailbox: Mailbox<Mail>) -> MailQueues {
        MailQueues {
            mailbox,
            tasks: flume::unbounded(),
            #[cfg(debug_assertions)]
            counts: Default::default(),
        }
    }
}

impl Shard {
    /// Runs `task` beside others of its kind in one runtime task, which is cheaper than spawning
    /// it.
    pub fn run_task(&self, task: impl Future<Output = ()> + 'static) {
        assert!(self.mail.tasks.0.send(task.boxed_local()).is_ok(), "both ends are here");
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
        self.mail.mailbox.send(to, Box::new(mail));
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
            let task = async move {
                if let Some(value) = or(work.map(Some), reply.cancellation().map(|()| None)).await {
                    drop(reply.send(value));
                }
            };
            Some(task.boxed_local())
        };
        self.mail.mailbox.send(to, Box::new(mail));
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

    pub async fn serve_tasks(self: Rc<Self>) {
        self.mail.tasks.1.stream().for_each_concurrent(None, |task| task).await
    }

    /// One task serves all mail, which is cheaper than a task for each.
    pub async fn serve_mail(self: Rc<Self>) {
        let mut tasks = FuturesUnordered::new();
        loop {
            let run_tasks = async {
                while tasks.next().await.is_some() {
                    #[cfg(debug_assertions)]
                    self.mail
                        .counts
                        .update(|it| super::MailCounts { settled: it.settled + 1, ..it });
                }
                pending().await
            };
            let mail = or(run_tasks, self.mail.mailbox.receive()).await;
            #[cfg(debug_assertions)]
            self.mail.counts.update(|it| super::MailCounts { received: it.received + 1, ..it });
            tasks.extend(mail(self.clone()));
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
