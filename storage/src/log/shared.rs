//! The resources that the logs of one store share, put together.

use std::{cell::RefCell, rc::Rc};

use ringmill_core::{
    PartitionId,
    runtime::{Priority, Runtime},
};

use super::{
    Log, ShardCheckpoint,
    pending_dirs::PendingDirs,
    reader::{PageCache, ReadScheduler},
};
use crate::{
    Activity, StoreConfig,
    quarantine::Quarantine,
    resources::{
        Cache, DamageReports, DiskSpace, Health, IdleDetector, OpenLogs, OpenSegments,
        RecoveryBacklog, WorkQueue,
    },
};

pub struct Shared {
    pub runtime: Runtime,
    pub config: Rc<StoreConfig>,
    pub health: Rc<Health>,
    pub logs: Rc<OpenLogs<Log>>,
    pub commits: WorkQueue<Log>,
    pub write_behind: WorkQueue<Log>,
    pub cache: Cache<Log>,
    pub backlog: RecoveryBacklog,
    pub checkpoint: ShardCheckpoint,
    pub pending_dirs: PendingDirs,
    pub idle: IdleDetector,
    pub damage: DamageReports,
    pub space: DiskSpace,
    pub files: Rc<OpenSegments>,
    pub reads: ReadScheduler,
    pub activity: RefCell<Activity>,
}

impl Shared {
    pub fn new(runtime: Runtime, config: StoreConfig) -> Shared {
        let (config, logs) = (Rc::new(config), Rc::<OpenLogs<Log>>::default());
        let health = Health::new({
            let logs = logs.clone();
            move || logs.all().iter().for_each(|log| log.wake_waiters())
        });
        // Commits wait both for logs and for room in the cache.
        let commit_wanted = health.task_signal();
        let page_cache = PageCache::new(runtime.clone(), &config);
        let files = OpenSegments::new(
            runtime.clone(),
            config.durability,
            config.max_open_segments - page_cache.max_open_files(),
        );
        Shared {
            commits: WorkQueue::new(commit_wanted.clone()),
            write_behind: WorkQueue::new(health.task_signal()),
            cache: Cache::new(config.cache, commit_wanted, health.task_signal()),
            backlog: RecoveryBacklog::new(config.recovery_bytes, health.task_signal()),
            checkpoint: ShardCheckpoint::default(),
            pending_dirs: PendingDirs::new(runtime.clone(), config.clone(), health.clone()),
            idle: IdleDetector::new(health.task_signal()),
            damage: DamageReports::new(health.task_signal()),
            space: DiskSpace::new(runtime.clone(), config.clone(), health.clone()),
            files: Rc::new(files),
            reads: ReadScheduler::new(runtime.clone(), page_cache),
            activity: RefCell::default(),
            runtime,
            config,
            health,
            logs,
        }
    }

    /// Spawns a task that closing the store waits for.
    pub fn spawn(
        self: &Rc<Self>,
        priority: Priority,
        task: impl AsyncFnOnce(&Rc<Shared>) + 'static,
    ) {
        let shared = self.clone();
        self.health.spawn(&self.runtime, priority, async move { task(&shared).await });
    }

    /// A new directory for records that a log has to drop.
    pub fn quarantine(&self, id: PartitionId) -> Quarantine {
        Quarantine::new(&self.config.dir, id, self.runtime.wall_clock_ms())
    }

    pub(super) fn note_appended(&self, bytes: u64) {
        self.space.note_appended(bytes);
        self.note_past_recovery_point(bytes);
    }

    /// They await a checkpoint. Even with no bytes, the logs are trimmed when the store is next
    /// idle.
    pub(super) fn note_past_recovery_point(&self, bytes: u64) {
        self.idle.note_appended(bytes);
        self.backlog.add(bytes);
    }
}
