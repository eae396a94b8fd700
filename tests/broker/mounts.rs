//! A data directory that is not on the disk that it is meant to be on.

use std::{fs, process::Command};

use ringmill_tests::{Cluster, Process, Setup, batches, snapshot};

const IDENTITY_FILE: &str = "ringmill.identity.file";

fn remembering(setup: &Setup) -> Setup {
    setup.clone().set(IDENTITY_FILE, setup.home().join("identity").display())
}

/// Leaves an empty mount point, and gives the way to mount the disk again.
fn unmount(setup: &Setup) -> impl FnOnce() + use<> {
    let (dir, disk) = (setup.data_dir(), setup.home().join("disk"));
    fs::rename(&dir, &disk).unwrap();
    fs::create_dir(&dir).unwrap();
    move || {
        fs::remove_dir_all(&dir).unwrap();
        fs::rename(disk, dir).unwrap()
    }
}

#[test]
fn a_lone_node_founds_no_second_cluster_on_an_empty_mount_point() {
    let unit = include_str!("../../packaging/ringmill.service");
    assert!(unit.lines().any(|it| it.starts_with("ExecStart=") && it.contains(IDENTITY_FILE)));
    let earlier_package = Setup::new();
    let broker = earlier_package.start();
    let topic = broker.connect().create_topic(1);
    broker.connect().produce(&topic, 0, batches::plain(["kept"])).unwrap();
    broker.stop();
    let setup = remembering(&earlier_package);
    setup.start().kill();

    let mount = unmount(&setup);
    let (refusal, file) = (setup.spawn().refusal(), setup.home().join("identity"));
    assert!(refusal.contains("mount") && refusal.contains(&format!("{file:?}")), "{refusal}");
    assert!(snapshot(&setup.data_dir()).keys().all(|path| *path == setup.data_dir()));
    mount();
    assert_eq!(setup.start().connect().values(&topic, 0), ["kept"]);

    let mount = unmount(&setup);
    fs::remove_file(file).unwrap();
    assert_eq!(setup.start().connect().views(&topic), []);
    mount();
    assert!(setup.spawn().refusal().contains("holds cluster"));
}

#[test]
fn one_voter_rejoins_with_a_new_disk_and_all_together_serve_no_new_cluster() {
    let mut cluster = Cluster::start(&Cluster::COMBINED, &[]);
    let topic = cluster.create_topic(&[&[1, 2, 3]], &[]);
    cluster.connect(1).produce(&topic, 0, batches::plain(["kept"])).unwrap();
    (1..=3).for_each(|id| cluster.kill(id));
    cluster.nodes.values_mut().for_each(|node| node.setup = remembering(&node.setup));
    cluster.restart(&[1, 2, 3]);
    cluster.until_in_sync(&topic);
    cluster.wipe(3);
    cluster.until_in_sync(&topic);

    (1..=3).for_each(|id| cluster.kill(id));
    let setups = Vec::from_iter(cluster.nodes.values().map(|node| &node.setup));
    setups.iter().for_each(|setup| drop(unmount(setup)));
    let mut processes = Vec::from_iter(setups.into_iter().map(Setup::spawn));
    // The last may be left waiting for a quorum.
    ringmill_tests::wait_until("a refusal", || {
        processes.iter().any(|it| !it.lines_with("this node was part of cluster").is_empty())
    });
    for process in &mut processes {
        assert_eq!(process.lines_with("ready on"), [""; 0]);
    }
}

/// With the mounts that systemd makes for `PrivateTmp=yes`, in a namespace of its own.
fn with_private_tmp(setup: &Setup, tmp: &str) -> Process {
    let private = setup.home().join("systemd-private-0123abcd-ringmill.service-AbCdEf/tmp");
    fs::create_dir_all(&private).unwrap();
    let serve = setup.command();
    // The binary and the test's files may be below the directory that is about to be hidden.
    let script = r#"exec 3<"$3" && mount --bind "$1" "$2" && shift 3 && exec /proc/self/fd/3 "$@""#;
    let mut command = Command::new("unshare");
    command.args(["--mount", "sh", "-c", script, "sh"]).arg(private).arg(tmp);
    command.arg(ringmill_tests::binary()).current_dir(setup.home());
    Process::spawn(command.args(serve.get_args().skip_while(|&word| word != "serve")))
}

#[test]
#[ignore = "needs root, to mount a file system"]
fn a_directory_that_systemd_deletes_at_each_stop_is_refused() {
    for tmp in ["/tmp", "/var/tmp"] {
        let setup = Setup::new().set("log.dirs", "data");
        let (inside, link) = (format!("{tmp}/kafka-logs/1"), setup.home().join("link"));
        std::os::unix::fs::symlink(tmp, link).unwrap();
        for (key, value) in [
            ("log.dirs", &*inside),
            ("log.dirs", &format!("data,{inside}")),
            ("log.dirs", "link/kafka-logs"),
            ("metadata.log.dir", &inside),
        ] {
            let refusal = with_private_tmp(&setup.clone().set(key, value), tmp).refusal();
            assert!(refusal.contains("PrivateTmp"), "{refusal}");
        }
        with_private_tmp(&setup, tmp).wait_until_ready().unwrap();
    }
}
