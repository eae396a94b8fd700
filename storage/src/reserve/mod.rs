//! Keeps a node going when another program has taken the last free block.
//!
//! The node holds some space in files of its own. A write that is refused for lack of space frees
//! one of them and is repeated. When none is left it waits. Repeating is safe for this one error,
//! since the write starts over from bytes that are still in memory. An fsync is never repeated.

mod guard;
mod unwritten;

use std::{
    convert::Infallible,
    future::poll_fn,
    io,
    path::{Path, PathBuf},
    rc::Rc,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    task::Poll,
    time::Duration,
};

use futures_util::task::AtomicWaker;
use ringmill_core::runtime::{Access, Runtime};

use self::guard::GuardedDisk;
pub use self::unwritten::Unwritten;
use crate::window::align_down;

const DIR: &str = "ringmill-reserve";
/// Several, since a program that is still writing takes whatever is freed and not used at once.
const FILES: usize = 16;
const ROOM_POLL: Duration = Duration::from_millis(100);
const REFILL_POLL: Duration = Duration::from_secs(1);

/// One for each directory, shared by the shards.
#[derive(Clone, Debug)]
pub struct Reserve(Arc<State>);

#[derive(Debug)]
struct State {
    root: PathBuf,
    min_free_bytes: u64,
    has_spent: AtomicBool,
    filler: AtomicWaker,
    has_reported_wait: AtomicBool,
    is_stopping: AtomicBool,
}

/// What a write is for.
#[derive(Clone, Copy)]
pub(crate) enum WriteKind {
    /// It leaves a quarter of the reserve.
    Records,
    /// Metadata, checkpoints and heads, without which nothing could be deleted.
    Metadata,
}

pub(crate) fn is_lack_of_space(error: &io::Error) -> bool {
    matches!(error.kind(), io::ErrorKind::StorageFull | io::ErrorKind::QuotaExceeded)
}

impl Reserve {
    /// It is half as large as `min_free_bytes`.
    pub fn new(root: &Path, min_free_bytes: u64) -> Reserve {
        Reserve(Arc::new(State {
            root: root.to_owned(),
            min_free_bytes,
            has_spent: AtomicBool::new(false),
            filler: AtomicWaker::new(),
            has_reported_wait: AtomicBool::new(false),
            is_stopping: AtomicBool::new(false),
        }))
    }

    /// A runtime whose small files and directories draw on the reserve that they are beside.
    pub fn guard(reserves: Vec<Reserve>, runtime: &Runtime) -> Runtime {
        runtime.with_disk(Rc::new(GuardedDisk { runtime: runtime.clone(), reserves }))
    }

    /// From now on a write fails instead of waiting, so that a full disk cannot hold up a shutdown.
    pub fn stop_waiting(&self) {
        self.0.is_stopping.store(true, Relaxed);
    }

    /// Takes the space whenever it can be spared. `runtime` must be attached, and not guarded.
    pub async fn keep_filled(
        &self,
        runtime: &Runtime,
        unwritten: &Unwritten,
    ) -> io::Result<Infallible> {
        loop {
            match self.fill(runtime, unwritten).await {
                Ok(()) => {
                    self.0.has_reported_wait.store(false, Relaxed);
                    self.until_spent().await;
                }
                Err(error) if is_lack_of_space(&error) => {}
                Err(error) => return Err(error),
            }
            runtime.sleep(REFILL_POLL).await;
        }
    }

    /// Completes when a write that has failed with `error` is worth repeating, or else fails.
    pub(crate) async fn make_room(
        &self,
        runtime: &Runtime,
        kind: WriteKind,
        error: io::Error,
    ) -> io::Result<()> {
        if !is_lack_of_space(&error) {
            return Err(error);
        }
        let first = match kind {
            WriteKind::Records => FILES / 4,
            WriteKind::Metadata => 0,
        };
        for number in (first..FILES).rev() {
            match runtime.disk().remove_file(&self.file(number)).await {
                Err(error) if error.kind() == io::ErrorKind::NotFound => continue,
                removed => removed?,
            }
            tracing::warn!("{error}; freeing a part of {DIR}");
            self.0.has_spent.store(true, Relaxed);
            self.0.filler.wake();
            // A file system hands blocks out again only when their release has committed.
            return runtime.disk().sync_dir(&self.0.root.join(DIR)).await;
        }
        if self.0.is_stopping.load(Relaxed) {
            return Err(error);
        }
        if !self.0.has_reported_wait.swap(true, Relaxed) {
            tracing::error!("{error}; waiting until there is room");
        }
        runtime.sleep(ROOM_POLL).await;
        Ok(())
    }

    async fn until_spent(&self) {
        poll_fn(|cx| {
            self.0.filler.register(cx.waker());
            if self.0.has_spent.swap(false, Relaxed) { Poll::Ready(()) } else { Poll::Pending }
        })
        .await
    }

    async fn fill(&self, runtime: &Runtime, unwritten: &Unwritten) -> io::Result<()> {
        let State { root, min_free_bytes, .. } = &*self.0;
        let (disk, dir) = (runtime.disk(), root.join(DIR));
        let bytes_each = align_down(min_free_bytes / 2 / FILES as u64);
        if bytes_each == 0 {
            return Ok(());
        }
        disk.ensure_dir(&dir).await?;
        let present = disk.list(&dir).await?;
        let is_whole = |number: &usize| {
            let name = number.to_string();
            present.iter().any(|it| it.name == name && it.file_bytes == Some(bytes_each))
        };
        // Under another name, since any shard may remove a file, and an open must not race that.
        let staging = dir.join("next");
        for number in (0..FILES).filter(|number| !is_whole(number)) {
            if unwritten.spare_bytes(disk, root, *min_free_bytes)? < 2 * bytes_each {
                return Err(io::ErrorKind::StorageFull.into());
            }
            disk.write_end(&staging, 0, Vec::new()).await?;
            disk.open_direct(&staging, Access::Write).await?.allocate(bytes_each).await?;
            disk.rename(&staging, &self.file(number)).await?;
        }
        Ok(())
    }

    fn file(&self, number: usize) -> PathBuf {
        self.0.root.join(DIR).join(number.to_string())
    }
}
