//! Runs one task for each replica that has a [`Duty`], and drops it when that changes.
//!
//! So nothing here writes to a log, except through calls that survive being dropped.

mod catch_up;
mod leading;

use std::{
    cell::{Cell, RefCell},
    collections::BTreeMap,
    rc::{Rc, Weak},
};

use futures_util::{
    FutureExt,
    future::{AbortHandle, abortable},
};
use ringmill_core::{
    Offset, PartitionId,
    runtime::{Priority, Tick},
    summary::{Listing, SummaryLog},
    sync::Budget,
};
use ringmill_remote::{RemoteError, Writer};
use ringmill_storage::{ReadError, Unavailable};

use crate::{
    config::RemoteTier,
    replica::{Duty, Replica, TieredReplica},
};

/// For each of the two kinds. Catching up has its own, as a partition is out of service meanwhile.
const CONCURRENT_TURNS: usize = 16;

pub struct TieringTasks {
    remote: RemoteTier,
    tasks: RefCell<BTreeMap<PartitionId, Task>>,
    uploading: Rc<Budget>,
    catching_up: Rc<Budget>,
    failures: SummaryLog<Setback>,
}

struct Task {
    replica: Weak<Replica>,
    duty: Duty,
    abort: AbortHandle,
    status: Rc<Cell<UploadStatus>>,
}

/// How a partition that this broker leads stands with the bucket.
#[derive(Clone, Copy, Debug, Default)]
pub struct UploadStatus {
    /// `None` while the bucket has no records of it, or has yet to be asked.
    pub end: Option<Offset>,
    pub bytes: u64,
    pub segments: usize,
    /// An estimate of what the bucket lacks.
    pub pending_bytes: u64,
    /// The oldest of that was committed no earlier than this.
    pub waiting_since: Option<Tick>,
    pub is_failing: bool,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Setback {
    Upload,
    CatchUp,
}

/// What one task works with.
struct Job {
    tiering: Rc<TieringTasks>,
    replica: Rc<Replica>,
    status: Rc<Cell<UploadStatus>>,
    failures: Cell<u32>,
}

fn write_failures(setback: &Setback, partitions: &Listing) {
    let count = partitions.counted("partition");
    match setback {
        Setback::Upload => tracing::warn!(
            "the bucket is falling behind {count}, whose records stay on local disks: {partitions}"
        ),
        Setback::CatchUp => {
            tracing::warn!("cannot catch up from the bucket in {count}: {partitions}")
        }
    }
}

impl TieringTasks {
    pub fn new(remote: RemoteTier) -> Rc<TieringTasks> {
        Rc::new(TieringTasks {
            failures: SummaryLog::new(remote.bucket.runtime.clone(), write_failures),
            remote,
            tasks: RefCell::default(),
            uploading: Budget::new(CONCURRENT_TURNS),
            catching_up: Budget::new(CONCURRENT_TURNS),
        })
    }

    pub fn status(&self, id: PartitionId) -> Option<UploadStatus> {
        let tasks = self.tasks.borrow();
        tasks.get(&id).filter(|it| it.duty != Duty::Restart).map(|it| it.status.get())
    }

    pub fn review(self: &Rc<Self>, replica: &Rc<Replica>) {
        let (mut tasks, id) = (self.tasks.borrow_mut(), replica.id());
        let duty = TieredReplica(replica).duty();
        let own = tasks.get(&id).filter(|it| it.replica.as_ptr() == Rc::as_ptr(replica));
        if own.map(|task| task.duty) != duty {
            tasks.remove(&id).inspect(|task| task.abort.abort());
            tasks.extend(duty.map(|duty| (id, self.start(replica, duty))));
        }
        if replica.is_retired() {
            self.remote.reader.forget(id);
        }
    }

    fn start(self: &Rc<Self>, replica: &Rc<Replica>, duty: Duty) -> Task {
        let (status, failures) = (Rc::<Cell<_>>::default(), Cell::new(0));
        let job = Job { tiering: self.clone(), replica: replica.clone(), status, failures };
        let status = job.status.clone();
        let (priority, work) = match duty {
            Duty::Upload(_) => (Priority::Background, leading::upload(job).boxed_local()),
            Duty::Delete(_) => (Priority::Background, leading::delete(job).boxed_local()),
            Duty::Fill(_) => (Priority::Request, catch_up::fill(job).boxed_local()),
            Duty::Restart => (Priority::Request, catch_up::restart(job).boxed_local()),
        };
        let (work, abort) = abortable(work);
        self.remote.bucket.runtime.spawn(priority, work.map(drop));
        Task { replica: Rc::downgrade(replica), duty, abort, status }
    }
}

impl Job {
    fn remote(&self) -> &RemoteTier {
        &self.tiering.remote
    }

    async fn take_over(&self) -> Result<Writer, RemoteError> {
        let (remote, epoch) = (self.remote(), self.replica.state().leader_epoch);
        let generation = remote.ownership.generation()?;
        Writer::take_over(&remote.bucket, self.replica.id(), (generation, epoch), generation).await
    }

    async fn raise_start(&self, start: Offset) -> Result<(), RemoteError> {
        if start > self.replica.log().start_offset() {
            self.replica.delete_records(Some(start)).await.map_err(|_| Unavailable::Closed)?;
            let replica = self.replica.clone();
            tracing::info!("{replica}: deleted the records before offset {start}");
            let runtime = &self.remote().bucket.runtime;
            runtime.spawn(Priority::Background, async move { replica.apply_retention().await });
        }
        Ok(())
    }

    async fn until_done(
        &self,
        setback: Setback,
        attempt: impl AsyncFn() -> Result<(), RemoteError>,
    ) {
        while let Err(error) = attempt().await {
            self.back_off(setback, &error).await;
        }
        self.note_success();
    }

    fn note_success(&self) {
        self.failures.set(0);
        self.status.update(|it| UploadStatus { is_failing: false, ..it });
    }

    async fn back_off(&self, setback: Setback, error: &RemoteError) {
        let (bucket, failures) = (&self.remote().bucket, self.failures.get() + 1);
        self.failures.set(failures);
        self.status.update(|it| UploadStatus { is_failing: true, ..it });
        // Others speak of these, or a race with retention has caused them.
        let is_known = matches!(
            error,
            RemoteError::Unclaimed
                | RemoteError::Unavailable(_)
                | RemoteError::Read(ReadError::OutOfRange | ReadError::Unavailable(_))
        );
        if failures.is_power_of_two() && !is_known {
            self.tiering.failures.note(setback, format_args!("{} ({error})", self.replica));
        }
        bucket.runtime.sleep(bucket.config.backoff(failures)).await;
    }
}
