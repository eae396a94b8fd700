//! SIGHUP, which a broker gets when its terminal goes.

use std::{fs, process::Command};

use ringmill_tests::{Process, Setup};
use rustix::process::Signal;

/// Whatever the tests themselves were started with.
fn start(setup: &Setup, disposition: &str) -> Process {
    let (serve, mut env) = (setup.command(), Command::new("env"));
    env.arg(disposition).arg(serve.get_program()).args(serve.get_args());
    let mut process = Process::spawn(&mut env);
    process.wait_until_ready().unwrap();
    process
}

#[test]
fn a_hangup_stops_a_broker_as_sigterm_does() {
    let setup = Setup::new();
    let mut process = start(&setup, "--default-signal=HUP");
    process.stop_with(Signal::HUP);
    process.wait_for_line("stopped cleanly");
}

#[test]
fn under_nohup_it_stays_ignored() {
    let setup = Setup::new();
    let process = start(&setup, "--ignore-signal=HUP");
    let status = fs::read_to_string(process.proc_dir().join("status")).unwrap();
    let ignored = status.lines().find_map(|line| line.strip_prefix("SigIgn:")).unwrap();
    assert_eq!(u64::from_str_radix(ignored.trim(), 16).unwrap() >> (libc::SIGHUP - 1) & 1, 1);
}
