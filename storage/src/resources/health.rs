//! Whether a store is running, closing or offline, and the tasks that end when it no longer runs.

use std::{
    cell::{Cell, OnceCell, RefCell},
    io,
    rc::Rc,
};

use ringmill_core::{
    runtime::{Priority, Runtime},
    sync::Signal,
};

use crate::{StorageError, reserve::is_lack_of_space};

pub struct Health {
    failure: OnceCell<String>,
    is_stopping: Cell<bool>,
    running_tasks: Cell<usize>,
    /// The store failed, or a task ended.
    changed: Signal,
    task_signals: RefCell<Vec<Rc<Signal>>>,
    on_failure: Box<dyn Fn()>,
}

/// A [`Signal`] whose waits also end when the store fails or begins to close.
#[derive(Clone)]
pub struct TaskSignal {
    health: Rc<Health>,
    signal: Rc<Signal>,
}

impl TaskSignal {
    pub fn notify(&self) {
        self.signal.notify();
    }

    /// Waits for `condition`. False if the task that asks should end instead.
    pub async fn wait(&self, condition: impl Fn() -> bool) -> bool {
        self.signal.until(|| !self.health.is_running() || condition()).await;
        self.health.is_running()
    }
}

impl Health {
    pub fn new(on_failure: impl Fn() + 'static) -> Rc<Health> {
        Rc::new(Health {
            failure: OnceCell::new(),
            is_stopping: Cell::new(false),
            running_tasks: Cell::new(0),
            changed: Signal::default(),
            task_signals: RefCell::default(),
            on_failure: Box::new(on_failure),
        })
    }

    /// It stays registered for the life of the store.
    pub fn task_signal(self: &Rc<Self>) -> TaskSignal {
        let signal = Rc::<Signal>::default();
        self.task_signals.borrow_mut().push(signal.clone());
        TaskSignal { health: self.clone(), signal }
    }

    pub fn has_failed(&self) -> bool {
        self.failure.get().is_some()
    }

    pub fn is_stopping(&self) -> bool {
        self.is_stopping.get()
    }

    pub fn is_running(&self) -> bool {
        !self.is_stopping() && !self.has_failed()
    }

    pub fn check_online(&self) -> Result<(), StorageError> {
        self.failure.get().map_or(Ok(()), |reason| Err(StorageError::Offline(reason.clone())))
    }

    /// A wait may have ended because the store did.
    pub fn check_running(&self) -> Result<(), StorageError> {
        self.check_online()?;
        if self.is_stopping() { Err(StorageError::Offline("it is closing".into())) } else { Ok(()) }
    }

    /// Takes the store offline. After a failed write or fsync the disk's contents are unknown, so
    /// neither is retried.
    pub fn fail(&self, error: &io::Error) {
        if self.failure.set(error.to_string()).is_ok() {
            self.wake_tasks();
            self.changed.notify();
            (self.on_failure)();
        }
    }

    /// For a change that concerns one log. If the fault lies with its path, the other logs go on.
    pub fn note_failed_change(&self, error: &io::Error) {
        use io::ErrorKind::*;
        let is_own = matches!(
            error.kind(),
            NotFound
                | AlreadyExists
                | PermissionDenied
                | NotADirectory
                | IsADirectory
                | DirectoryNotEmpty
                | InvalidFilename
        );
        if !is_own && !is_lack_of_space(error) {
            self.fail(error);
        }
    }

    /// Passes `outcome` on, and an I/O error in it to [`Health::note_failed_change`].
    pub fn observe<T>(&self, outcome: Result<T, StorageError>) -> Result<T, StorageError> {
        if let Err(StorageError::Io(error)) = &outcome {
            self.note_failed_change(error);
        }
        outcome
    }

    pub async fn until_failed(&self) -> StorageError {
        self.changed.until_some(|| self.check_online().err()).await
    }

    /// Spawns a task that [`Health::stop`] waits for.
    pub fn spawn(
        self: &Rc<Self>,
        runtime: &Runtime,
        priority: Priority,
        task: impl Future<Output = ()> + 'static,
    ) {
        let health = self.clone();
        self.running_tasks.update(|count| count + 1);
        runtime.spawn(priority, async move {
            task.await;
            health.running_tasks.update(|count| count - 1);
            health.changed.notify();
        });
    }

    /// Tells the tasks to end, and waits until they have.
    pub async fn stop(&self) {
        self.is_stopping.set(true);
        self.wake_tasks();
        self.changed.until(|| self.running_tasks.get() == 0).await;
    }

    fn wake_tasks(&self) {
        self.task_signals.borrow().iter().for_each(|signal| signal.notify());
    }
}
