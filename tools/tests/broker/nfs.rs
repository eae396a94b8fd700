//! Locks as NFS has them, by a library that is loaded ahead of libc.

use std::{fs, process::Command};

use crate::rig::{Client, Process, Setup, batches::plain};

/// NFS turns a file's `flock` into a lock of its bytes, which needs a descriptor of the same kind.
const MOCK: &str = "
#include <errno.h>
#include <fcntl.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

int flock(int descriptor, int operation) {
    struct stat status;
    int mode = fcntl(descriptor, F_GETFL) & O_ACCMODE;
    int unfit = (operation & LOCK_EX && mode == O_RDONLY) || (operation & LOCK_SH && mode == O_WRONLY);
    if (unfit && fstat(descriptor, &status) == 0 && S_ISREG(status.st_mode)) {
        errno = EBADF;
        return -1;
    }
    return syscall(SYS_flock, descriptor, operation);
}
";

#[test]
fn a_broker_starts_again_where_an_exclusive_lock_needs_a_writable_descriptor() {
    let setup = Setup::new();
    fs::write(setup.home().join("nfs.c"), MOCK).unwrap();
    let mut cc = Command::new("cc");
    cc.args(["-shared", "-fPIC", "-o", "nfs.so", "nfs.c"]).current_dir(setup.home());
    assert!(cc.status().unwrap().success());
    let start = || {
        let mut process =
            Process::spawn(setup.command().env("LD_PRELOAD", setup.home().join("nfs.so")));
        let client = Client::connect(process.wait_until_ready().expect("the broker did not start"));
        (process, client)
    };
    let (mut process, mut client) = start();
    let topic = client.create_topic(1);
    assert_eq!(client.produce(&topic, 0, plain(["kept"])), Ok(0));
    process.kill();
    let (_process, mut client) = start();
    assert_eq!(client.values(&topic, 0), ["kept"]);
}
