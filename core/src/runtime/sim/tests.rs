use std::{path::Path, time::Duration};

use futures_util::FutureExt;

use super::{Crash, Simulation};

const MINUTE: Duration = Duration::from_secs(60);

fn write(host: &Simulation, path: &'static str, text: &'static str) {
    let runtime = host.runtime();
    host.run(async move {
        runtime.disk().ensure_dir(Path::new(path).parent().unwrap()).await.unwrap();
        runtime.disk().write_end(path.as_ref(), 0, text.into()).await.unwrap();
    });
}

fn files(host: &Simulation) -> String {
    let mut files = Vec::new();
    host.walk_disk(|path, bytes| {
        files.push(format!("{}={}", path.display(), bytes.escape_ascii()))
    });
    files.join(" ")
}

#[test]
fn a_restored_snapshot_outlives_a_power_cut() {
    for (seed, path) in (0..20).zip(["/", "/a"].into_iter().cycle()) {
        let host = Simulation::new(seed);
        write(&host, "/a/x", "old");
        let snapshot = host.snapshot(path.as_ref()).unwrap();
        write(&host, "/a/x", "newer");
        write(&host, "/a/y", "new");
        assert!(host.restore(&snapshot));
        host.restart(Crash::PowerLoss);
        assert_eq!(files(&host), "/a/x=old");
    }
}

#[test]
fn a_removed_file_stays_away_until_it_is_restored() {
    for seed in 0..20 {
        let host = Simulation::new(seed);
        write(&host, "/a/x", "1");
        let removed = host.remove("/a/x".as_ref()).unwrap();
        host.restart(Crash::PowerLoss);
        assert_eq!(files(&host), "");
        assert!(host.restore(&removed));
        assert_eq!(files(&host), "/a/x=1");
        assert!(host.remove("/a".as_ref()).is_some() && !host.restore(&removed));
    }
}

#[test]
fn a_mount_hides_what_was_written_without_it() {
    let host = Simulation::new(0);
    write(&host, "/a/x", "1");
    write(&host, "/b/x", "2");
    let mounted = host.unmount("/a".as_ref()).unwrap();
    write(&host, "/a/y", "3");
    assert_eq!(files(&host), "/a/y=3 /b/x=2");
    host.restore(&mounted);
    assert_eq!(files(&host), "/a/x=1 /b/x=2");
}

#[test]
fn a_hung_directory_holds_only_its_own_operations_until_it_thaws() {
    let host = Simulation::new(0);
    write(&host, "/a/x", "1");
    host.set_disk_hung("/a".as_ref(), true);
    let runtime = host.runtime();
    let held = runtime.disk().write_end("/a/x".as_ref(), 0, b"2".into()).map(|it| it.is_ok());
    let (held, limit) = (held.shared(), runtime.now() + MINUTE);
    let waited = held.clone();
    assert_eq!(host.run(async move { runtime.until(limit, waited).await }), Some(None));
    write(&host, "/b/x", "3");
    assert_eq!(files(&host), "/a/x=1 /b/x=3");
    host.set_disk_hung("/a".as_ref(), false);
    assert_eq!(host.run(held), Some(true));
    assert_eq!(files(&host), "/a/x=2 /b/x=3");
}

#[test]
fn names_are_slow_or_fail_and_addresses_are_not() {
    let host = Simulation::new(0);
    let look_up = |name| {
        let start = host.runtime().now();
        let found = host.run(host.network().resolve(name, 1)).unwrap();
        (found.is_ok(), host.runtime().now() - start)
    };
    host.set_lookup_delay(MINUTE);
    host.set_failing_name("gone", Some(2 * MINUTE));
    assert_eq!(look_up("here"), (true, MINUTE));
    assert_eq!(look_up("gone"), (false, 2 * MINUTE));
    assert_eq!(look_up("127.0.0.1"), (true, Duration::ZERO));
}
