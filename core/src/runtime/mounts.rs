//! Which mount a path is on.
#![allow(clippy::disallowed_methods, clippy::disallowed_types)]

use std::{fs, os::fd::AsRawFd, path::Path};

use rustix::fs::{Mode, OFlags};

/// Whether `path`, which need not exist, is in a `/tmp` or `/var/tmp` that systemd has made for this
/// service alone. systemd mounts those from a directory `systemd-private-*`, and deletes that at the stop.
pub fn is_in_private_tmp(path: &Path) -> bool {
    mount_root(path).is_some_and(|root| root.contains("/systemd-private-"))
}

/// The directory of its file system that the mount shows. `None` without `/proc`.
fn mount_root(path: &Path) -> Option<String> {
    let open = |path| rustix::fs::open(path, OFlags::PATH | OFlags::CLOEXEC, Mode::empty()).ok();
    let nearest = Path::new(".").join(path).ancestors().find_map(open)?;
    let info = fs::read_to_string(format!("/proc/self/fdinfo/{}", nearest.as_raw_fd())).ok()?;
    let id = info.lines().find_map(|line| line.strip_prefix("mnt_id:"))?.trim();
    let mounts = fs::read("/proc/self/mountinfo").ok()?;
    String::from_utf8_lossy(&mounts).lines().find_map(|line| {
        let mut fields = line.split(' ');
        (fields.next()? == id).then(|| fields.nth(2).map(str::to_owned))?
    })
}
