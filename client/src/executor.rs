//! The executors that the client runs on: glommio's, and Ringmill's own.

use std::{io, rc::Rc};

use ringmill_core::runtime::{Network, Runtime, native};

/// Runs `future` on a new glommio executor on this thread, for a program that has none.
///
/// The executor is Ringmill's own where glommio cannot run, for want of io_uring or of 512 KiB of
/// locked memory, and without the feature `glommio`.
pub fn run<T>(future: impl Future<Output = T>) -> io::Result<T> {
    #[cfg(feature = "glommio")]
    if ringmill_glommio::is_available()? {
        return ringmill_glommio::run(future);
    }
    native::run(native::Options::default(), async |_, _| future.await)
}

/// The seam on the executor that runs this task.
pub fn join() -> (Runtime, Rc<dyn Network>) {
    #[cfg(feature = "glommio")]
    return native::join().unwrap_or_else(ringmill_glommio::join);
    #[cfg(not(feature = "glommio"))]
    native::join().expect("a client is made inside `ringmill_client::run`")
}
