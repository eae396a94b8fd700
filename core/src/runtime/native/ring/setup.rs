//! Makes a ring, or says why this process cannot have one.

use std::io;

use io_uring::{IoUring, Probe};

const SUBMISSIONS: u32 = 256;
/// More are kept by the kernel, but it then ends the watches that they come from.
const COMPLETIONS: u32 = 4096;

pub fn make() -> io::Result<IoUring> {
    let mut builder = IoUring::builder();
    builder.setup_cqsize(COMPLETIONS);
    // From Linux 6.1, completions wait until the thread asks, and so never interrupt it.
    let deferring = builder
        .clone()
        .setup_single_issuer()
        .setup_defer_taskrun()
        .setup_taskrun_flag()
        .build(SUBMISSIONS);
    let ring = match deferring {
        Err(error) if error.kind() == io::ErrorKind::InvalidInput => builder.build(SUBMISSIONS),
        deferring => deferring,
    }?;
    // Watches that repeat came in the same release, and have no flag of their own.
    match ring.params().is_feature_resource_tagging() {
        true => Ok(ring),
        false => Err(io::Error::other("the kernel is too old")),
    }
}

pub fn probe() -> Result<(), String> {
    try_each_call().map_err(|error| explain(&error))
}

/// Says what is wrong with io_uring here, and how to fix it.
pub fn explain(error: &io::Error) -> String {
    match error.kind() {
        io::ErrorKind::OutOfMemory => "io_uring finds this user's locked memory used up; \
                                       raise the limit with `ulimit -l` or LimitMEMLOCK"
            .to_owned(),
        _ => format!(
            "io_uring is not available: {error}; it needs Linux 5.13 or later, \
             kernel.io_uring_disabled=0, and a seccomp profile that allows it"
        ),
    }
}

/// A filter may deny any of the three.
fn try_each_call() -> io::Result<()> {
    let ring = make()?;
    ring.submitter().register_probe(&mut Probe::new())?;
    ring.submit().map(drop)
}
