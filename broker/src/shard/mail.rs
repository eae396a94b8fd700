//! Running work on another shard, or in the background of this one.

use std::{
    any::Any,
    cell::{Cell, RefCell},
    future::pending,
    rc::Rc,
};

use futures_channel::oneshot;
use futures_lite::future::or;
use futures_util::{FutureExt, StreamExt, future::Either, stream::FuturesUnordered};
use ringmill_core::{ShardId, mailbox::Mailbox, runtime::LocalBoxFuture, sync::Latest};
use smallvec::SmallVec;

use super::Shard;

/// A shard keeps this many of the batches that it has received, to fill with its own.
const SPARE_BATCHES: usize = 16;

/// It is handled in order of arrival.
pub enum Mail {
    /// What it returns then runs beside the other mail.
    Job(Box<dyn FnOnce(Rc<Shard>) -> Option<Task> + Send>),
    Batch(Box<dyn BatchedMail>),
}

/// All that the tasks which were ready together have for one shard. It costs them one message and
/// one wake-up between them, and no allocation.
pub trait BatchedMail: Any + Send {
    /// Leaves it empty.
    fn deliver(&mut self, shard: &Rc<Shard>);
}

type Task = LocalBoxFuture<'static, ()>;

pub(super) struct MailQueues {
    mailbox: Mailbox<Mail>,
    /// By destination.
    batches: RefCell<Vec<Option<Box<dyn BatchedMail>>>>,
    has_batches: Latest<bool>,
    /// Since [`Shard::take_mail_count`].
    received: Cell<u64>,
    spare_batches: RefCell<Vec<Box<dyn BatchedMail>>>,
    tasks: (flume::Sender<Task>, flume::Receiver<Task>),
    #[cfg(debug_assertions)]
    pub counts: Cell<super::MailCounts>,
}

impl MailQueues {
    pub fn new(mailbox: Mailbox<Mail>) -> MailQueues {
        MailQueues {
            batches: RefCell::new((0..mailbox.shard_count()).map(|_| None).collect()),
            has_batches: Latest::new(false),
            received: Cell::new(0),
            spare_batches: RefCell::default(),
            mailbox,
            tasks: flume::unbounded(),
            #[cfg(debug_assertions)]
            counts: Default::default(),
        }
    }

    fn send(&self, to: ShardId, job: impl FnOnce(Rc<Shard>) -> Option<Task> + Send + 'static) {
        self.send_batch(to);
        self.mailbox.send(to, Mail::Job(Box::new(job)));
    }

    fn send_batch(&self, to: ShardId) {
        if let Some(batch) = self.batches.borrow_mut()[to.0].take() {
            self.mailbox.send(to, Mail::Batch(batch));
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
        self.mail.send(to, mail);
    }

    /// Adds to the batch for another shard, which keeps its place in the order of all mail to it.
    pub fn post<B: BatchedMail + Default>(&self, to: ShardId, add: impl FnOnce(&mut B)) {
        let is_of_kind = |batch: &mut Box<dyn BatchedMail>| (&**batch as &dyn Any).is::<B>();
        let mut batches = self.mail.batches.borrow_mut();
        if let Some(other) = batches[to.0].take_if(|it| !is_of_kind(it)) {
            self.mail.mailbox.send(to, Mail::Batch(other));
        }
        let batch = batches[to.0].get_or_insert_with(|| {
            self.mail.has_batches.set(true);
            self.mail
                .spare_batches
                .borrow_mut()
                .pop_if(is_of_kind)
                .unwrap_or_else(|| Box::new(B::default()))
        });
        add((&mut **batch as &mut dyn Any).downcast_mut().expect("it is of this kind"))
    }

    /// It runs after the tasks that were ready when a batch was begun.
    pub async fn send_batches(self: Rc<Self>) {
        loop {
            self.mail.has_batches.until(|&it| it).await;
            self.mail.has_batches.set(false);
            (0..self.node.limits.shards).for_each(|to| self.mail.send_batch(ShardId(to)));
        }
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
        self.mail.send(to, mail);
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

    pub fn take_mail_count(&self) -> u64 {
        self.mail.received.take()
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
            self.mail.counts.update(|it| it.with(&mail));
            self.mail.received.update(|count| count + 1);
            match mail {
                Mail::Job(job) => tasks.extend(job(self.clone())),
                Mail::Batch(mut batch) => {
                    batch.deliver(&self);
                    let mut spares = self.mail.spare_batches.borrow_mut();
                    if spares.len() < SPARE_BATCHES {
                        spares.push(batch);
                    }
                }
            }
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
        self.of(owner).push(item);
    }

    /// It adds `owner` if need be.
    pub fn of(&mut self, owner: ShardId) -> &mut Vec<T> {
        let index = self.0.iter().position(|(shard, _)| *shard == owner).unwrap_or(self.0.len());
        if index == self.0.len() {
            self.0.push((owner, Vec::new()));
        }
        &mut self.0[index].1
    }
}
