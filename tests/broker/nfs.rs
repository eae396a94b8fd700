//! Locks as NFS has them, by a library that is loaded ahead of libc.

use std::{fs, process::Command};

use ringmill_tests::{Client, Setup, batches::plain};

/// NFS turns a file's `flock` into a lock of its bytes, which needs a descriptor of the same kind.
/// A directory's lock does not reach the server, so another host always gets it.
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
    if (fstat(descriptor, &status) == 0 && S_ISDIR(status.st_mode)) {
        return 0;
    }
    return syscall(SYS_flock, descriptor, operation);
}
";

fn on_nfs() -> Setup {
    let setup = Setup::new();
    fs::write(setup.home().join("nfs.c"), MOCK).unwrap();
    let mut cc = Command::new("cc");
    cc.args(["-shared", "-fPIC", "-o", "nfs.so", "nfs.c"]).current_dir(setup.home());
    assert!(cc.status().unwrap().success());
    let mock = setup.home().join("nfs.so");
    setup.env("LD_PRELOAD", mock.display())
}

#[test]
fn a_second_host_cannot_open_a_data_directory_that_is_in_use() {
    let (setup, elsewhere) = (on_nfs(), Setup::new());
    let _broker = setup.start();
    let mut second = setup.set("listeners", format!("PLAINTEXT://{}", elsewhere.address())).spawn();
    assert!(!second.wait_until_ready().expect_err("it started").success());
    assert!(second.log().pop().unwrap().contains("in use by another process"));
}

#[test]
fn a_broker_starts_again_where_an_exclusive_lock_needs_a_writable_descriptor() {
    let setup = on_nfs();
    let start = || {
        let mut process = setup.spawn();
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
