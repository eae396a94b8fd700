//! Runs a test again as the first process of new user, network, mount and process namespaces.
//!
//! So it needs no root and cannot reach the host's network. However it ends, the kernel then kills
//! all that it started, and removes its namespaces, links and rules.

use std::{
    env,
    io::{self, BufRead, BufReader},
    panic,
    path::Path,
    process::{self, Command, Stdio},
    thread,
    time::Duration,
};

use tempfile::TempDir;

use crate::{binary, scratch_dir};

const DIR_VARIABLE: &str = "RINGMILL_SANDBOX";
/// For the start, the last recovery and the audit, on a busy machine.
const OVERTIME: Duration = Duration::from_secs(600);

/// `test` gets a directory, which is kept if it fails.
pub fn run(length: Duration, test: impl FnOnce(&Path)) {
    match env::var_os(DIR_VARIABLE) {
        Some(dir) if process::id() == 1 => {
            end_in_any_case(length.saturating_add(OVERTIME));
            test(dir.as_ref())
        }
        _ => run_this_test_inside(),
    }
}

/// Runs the command that is added to it in the new namespaces.
pub fn unshare() -> Command {
    let mut command = tool("unshare");
    command.args(["--map-root-user", "--net", "--pid", "--fork", "--kill-child", "--mount-proc"]);
    command
}

/// `PATH`, with the directories that only root has on it.
pub fn path() -> String {
    format!("{}:/usr/sbin:/sbin", env::var("PATH").unwrap_or_default())
}

/// A program of the system's, also where only root has it on the path.
pub fn tool(name: &str) -> Command {
    let mut command = Command::new(name);
    command.env("PATH", path());
    command
}

/// Gives what it printed.
#[track_caller]
pub fn must(command: &mut Command) -> String {
    let output = command.output().unwrap_or_else(|error| panic!("cannot run {command:?}: {error}"));
    let [out, err] = [&output.stdout, &output.stderr].map(|it| String::from_utf8_lossy(it));
    assert!(output.status.success(), "{command:?}: {err}{out}");
    out.into_owned()
}

fn run_this_test_inside() {
    require_tools_and_rights();
    let dir = TempDir::with_prefix_in("faults-", scratch_dir()).unwrap();
    let mut child = unshare()
        .arg(env::current_exe().unwrap())
        .args(["--exact", thread::current().name().unwrap(), "--nocapture"])
        .env(DIR_VARIABLE, dir.path())
        .env("RINGMILL_BIN", binary())
        .stdin(Stdio::piped())
        .stdout(Stdio::null())
        .stderr(Stdio::piped())
        .spawn()
        .unwrap();
    let _lifeline = child.stdin.take();
    for line in BufReader::new(child.stderr.take().unwrap()).lines() {
        eprintln!("{}", line.unwrap());
    }
    let status = child.wait().unwrap();
    assert!(status.success(), "{status}; logs, data and the history are in {:?}", dir.keep());
    assert!(dir.path().read_dir().unwrap().next().is_some(), "no test ran in the sandbox");
}

fn require_tools_and_rights() {
    let needs = [
        ("unshare", "util-linux"),
        ("nsenter", "util-linux"),
        ("ip", "iproute2"),
        ("nft", "nftables"),
    ];
    for (name, package) in needs {
        assert!(tool(name).arg("-V").output().is_ok(), "this needs `{name}`: install {package}");
    }
    let attempts = [
        ("true", "the right to make user namespaces, or root outside a container"),
        ("ip link add probe type veth", "the kernel's veth module"),
        ("nft add table ip probe", "the kernel's nf_tables module"),
    ];
    for (attempt, need) in attempts {
        let output = unshare().args(attempt.split(' ')).output().unwrap();
        let cause = String::from_utf8_lossy(&output.stderr);
        assert!(output.status.success(), "this needs {need}: {cause}");
    }
}

/// At any thread's panic, at the limit, and when the test outside is gone. Ctrl-C alone would not
/// do: the first process of a namespace ignores it.
fn end_in_any_case(limit: Duration) {
    let describe = panic::take_hook();
    panic::set_hook(Box::new(move |panic| {
        describe(panic);
        process::exit(1);
    }));
    thread::spawn(move || {
        thread::sleep(limit);
        panic!("the run has not ended within {limit:?}");
    });
    thread::spawn(|| {
        _ = io::copy(&mut io::stdin(), &mut io::sink());
        process::exit(1);
    });
}
