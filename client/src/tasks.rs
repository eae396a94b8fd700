//! The tasks that a client runs beside the application's.

use std::{cell::Cell, rc::Rc};

use ringmill_core::{
    runtime::{Priority, Runtime},
    sync::Signal,
};

#[derive(Default)]
pub struct Tasks {
    is_stopped: Cell<bool>,
    stopped: Signal,
}

impl Tasks {
    /// Runs `task` until [`Self::stop`], and never polls it after that.
    pub fn spawn(self: &Rc<Self>, runtime: &Runtime, task: impl Future<Output = ()> + 'static) {
        let tasks = self.clone();
        runtime.spawn(Priority::Request, async move {
            futures_lite::future::or(tasks.stopped.until(|| tasks.is_stopped.get()), task).await;
        });
    }

    pub fn stop(&self) {
        self.is_stopped.set(true);
        self.stopped.notify();
    }
}
