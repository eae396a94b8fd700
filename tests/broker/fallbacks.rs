//! Hosts that forbid io_uring, lack locked memory or refuse direct I/O, and `ringmill doctor`.

use std::{collections::BTreeMap, fs};

use ringmill_tests::{
    Cluster, Process, Setup,
    batches::{noise, plain},
    load::Traffic,
    restricted, ringmill, seeded_rng,
};
use rustix::{
    process::Signal,
    thread::{CapabilitySet, remove_capability_from_bounding_set},
};
use seccompiler::{
    BpfProgram, SeccompAction, SeccompCmpArgLen, SeccompCmpOp, SeccompCondition, SeccompFilter,
    SeccompRule,
};
use serde_json::Value;

/// Holds for this thread, and for the processes that it starts.
fn deny(calls: BTreeMap<i64, Vec<SeccompRule>>, errno: i32) {
    let (allow, deny) = (SeccompAction::Allow, SeccompAction::Errno(errno as u32));
    let filter = SeccompFilter::new(calls, allow, deny, std::env::consts::ARCH.try_into().unwrap());
    seccompiler::apply_filter(&BpfProgram::try_from(filter.unwrap()).unwrap()).unwrap();
}

/// As Docker's default profile does it.
fn deny_io_uring() {
    let calls = [libc::SYS_io_uring_setup, libc::SYS_io_uring_enter, libc::SYS_io_uring_register];
    deny(calls.map(|call| (call, vec![])).into(), libc::EPERM);
}

/// As a file system without it does.
fn deny_direct_io() {
    let flag = libc::O_DIRECT as u64;
    let has_flag =
        SeccompCondition::new(2, SeccompCmpArgLen::Dword, SeccompCmpOp::MaskedEq(flag), flag);
    let rules = vec![SeccompRule::new(vec![has_flag.unwrap()]).unwrap()];
    deny([(libc::SYS_openat, rules.clone()), (libc::SYS_fcntl, rules)].into(), libc::EINVAL);
}

/// The broker chooses for itself, whatever the tests run under.
fn spawn(setup: &Setup, backend: &str) -> Process {
    Process::spawn(setup.command().env("RINGMILL_BACKEND", backend))
}

/// Writes through the journal and past it, reads both back after a kill, and gives the warnings
/// of one start.
#[track_caller]
fn assert_keeps_records(setup: &Setup) -> Vec<String> {
    let mut process = spawn(setup, "");
    let mut client = ringmill_tests::Client::connect(process.wait_until_ready().unwrap());
    let topic = client.create_topic(2);
    for partition in 0..2 {
        assert_eq!(client.produce(&topic, partition, plain([noise(0, 900_000)])), Ok(0));
        assert_eq!(client.produce(&topic, partition, plain(["small"])), Ok(1));
    }
    process.kill();

    let mut process = spawn(setup, "");
    let mut client = ringmill_tests::Client::connect(process.wait_until_ready().unwrap());
    for partition in 0..2 {
        assert_eq!(client.read_all(&topic, partition).len(), 2);
    }
    process.stop_with(Signal::TERM);
    let mut warnings = process.lines_with("WARN");
    // This one tells of the kill, not of the host.
    warnings.retain(|line| !line.contains("no leader is left"));
    warnings
}

#[track_caller]
fn assert_one_notice(warnings: Vec<String>, phrases: &[&str]) {
    let says_all = |line: &String| phrases.iter().all(|phrase| line.contains(phrase));
    assert!(matches!(&warnings[..], [only] if says_all(only)), "{warnings:?}");
}

/// The exit code, and each check's status and finding.
fn doctor(setup: &Setup) -> (i32, BTreeMap<String, String>) {
    let serve = setup.command();
    let arguments = serve.get_args().map(|it| if it == "serve" { "doctor".as_ref() } else { it });
    let mut command = std::process::Command::new(serve.get_program());
    let output = command.args(arguments).arg("--json").env_remove("RINGMILL_BACKEND").output();
    let output = output.unwrap();
    let rows: Vec<BTreeMap<String, String>> = serde_json::from_slice(&output.stdout).unwrap();
    let row = |it: &BTreeMap<String, String>| {
        (it["check"].clone(), format!("{}: {}", it["status"], it["finding"]))
    };
    (output.status.code().unwrap(), rows.iter().map(row).collect())
}

#[test]
fn a_filter_that_denies_io_uring_gets_epoll_and_one_notice() {
    restricted(|| {
        deny_io_uring();
        assert_one_notice(assert_keeps_records(&Setup::new()), &["epoll", "io_uring", "seccomp"]);
        assert!(spawn(&Setup::new(), "io_uring").refusal().contains("seccomp"));
    });
}

#[test]
fn a_filter_may_deny_any_one_of_the_calls() {
    for call in [libc::SYS_io_uring_enter, libc::SYS_io_uring_register] {
        restricted(|| {
            deny([(call, vec![])].into(), libc::ENOSYS);
            assert!(doctor(&Setup::new()).1["io_uring"].starts_with("warning: using epoll"));
        });
    }
}

#[test]
fn too_little_locked_memory_gets_epoll_and_one_notice() {
    restricted(|| {
        deny([(libc::SYS_io_uring_setup, vec![])].into(), libc::ENOMEM);
        let warnings = assert_keeps_records(&Setup::new());
        assert_one_notice(warnings, &["epoll", "locked memory", "ulimit -l"]);
    });
}

/// Only some kernels count rings as locked memory. There 128 KiB is enough for one of two shards.
#[test]
fn a_broker_starts_under_any_limit_on_locked_memory() {
    for kib in [0, 128] {
        restricted(move || {
            // It lifts the limit. Only root has it, and may drop it.
            _ = remove_capability_from_bounding_set(CapabilitySet::IPC_LOCK);
            let warnings = assert_keeps_records(&Setup::new().ulimit("-l", kib));
            if !warnings.is_empty() {
                assert_one_notice(warnings, &["epoll", "locked memory", "ulimit -l"]);
            }
        });
    }
}

#[test]
fn a_refusal_of_direct_io_gets_the_page_cache_and_one_notice() {
    restricted(|| {
        deny_direct_io();
        let setup = Setup::new();
        assert_one_notice(assert_keeps_records(&setup), &["page cache", "direct I/O", "/data"]);
        assert!(doctor(&setup).1["direct I/O"].starts_with("warning: refused"));
    });
}

#[test]
fn a_backend_that_does_not_exist_is_named() {
    assert!(spawn(&Setup::new(), "kqueue").refusal().contains("RINGMILL_BACKEND=\"kqueue\""));
}

#[test]
fn a_cluster_and_the_commands_survive_a_kill_without_io_uring() {
    let (mut cluster, mut rng) = (Cluster::start(&Cluster::COMBINED, &[]), seeded_rng());
    let topic =
        cluster.create_topic(&[[1, 2, 3].as_slice(), &[2, 3, 1], &[3, 1, 2]].repeat(2), &[]);
    let traffic = Traffic::start(2, &cluster.servers(), &topic);
    // One at a time, so that the two backends also meet in one cluster, and in one directory.
    for id in 1..=3 {
        cluster.kill(id);
        traffic.flow(&mut rng);
        let node = cluster.nodes.get_mut(&id).unwrap();
        node.setup = node.setup.clone().ulimit("-l", 64);
        cluster.restart(&[id]);
        cluster.until_in_sync(&topic);
    }
    traffic.flow(&mut rng);
    let servers = cluster.servers();
    let listed = restricted(|| {
        deny_io_uring();
        ringmill(&[]).args(["topic", "list", "--json", "--bootstrap-server", &servers]).output()
    });
    let listed: Value = serde_json::from_slice(&listed.unwrap().stdout).unwrap();
    assert_eq!(listed[0]["topic"], topic.name.as_str());
    cluster.finish_with(&topic, &traffic.stop());
}

#[test]
fn the_doctor_passes_a_sound_host_and_leaves_nothing_behind() {
    let setup = Setup::new();
    let (code, findings) = doctor(&setup);
    assert_eq!(code, 0, "{findings:?}");
    for check in ["io_uring", "settings", "direct I/O", "listener"] {
        assert!(findings[check].starts_with("ok: "), "{findings:?}");
    }
    assert_eq!(fs::read_dir(setup.home()).unwrap().count(), 0);
}

#[test]
fn the_doctor_says_how_to_mend_what_would_stop_a_broker() {
    let in_the_way = Setup::new();
    fs::write(in_the_way.data_dir(), "").unwrap();
    for (setup, check, advice) in [
        (Setup::new().ulimit("-n", 64), "open files", "ulimit -n"),
        (Setup::new().set("num.partitons", 1), "settings", "num.partitions"),
        (Setup::new().set("ringmill.min.free.bytes", 1u64 << 60), "free space", "free some"),
        (in_the_way, "data directory", "log.dirs"),
    ] {
        let (code, findings) = doctor(&setup);
        let finding = &findings[check];
        assert!(finding.starts_with("failure: ") && finding.contains(advice), "{finding}");
        assert_eq!(code, 5);
    }
}
