//! The README's quick start, word for word.

use std::{env, fs, os::unix::fs::PermissionsExt};

use super::*;
use crate::rig::Process;

const README: &str = include_str!("../../../README.md");

#[test]
fn the_readme_serves_creates_produces_consumes_and_shows_the_lag() {
    let section = README.split("\n## ").find(|it| it.starts_with("Quick start")).unwrap();
    let blocks = section.split("```").skip(1).step_by(2).map(|it| it.split_once('\n').unwrap().1);
    let [serve, session, shown] = Vec::from_iter(blocks)[..] else { panic!("three blocks") };
    let serve = serve.trim_end().trim_end_matches('&');

    // Port 9092 may be someone else's, so the `ringmill` on the path moves all to a free one.
    let setup = Setup::new();
    let (address, wrapper) = (setup.address(), setup.home().join("ringmill"));
    let script = format!(
        "#!/bin/sh\n\
         [ \"$1\" = serve ] && set -- \"$@\" --override listeners=PLAINTEXT://{address}\n\
         RINGMILL_BOOTSTRAP_SERVER={address} exec '{}' \"$@\"\n",
        crate::rig::binary().display()
    );
    // Another process writes it: a child that inherited our descriptor would keep it from running.
    let mut write = Command::new("sh");
    assert!(
        write
            .args(["-c", "printf %s \"$0\" >\"$1\"", &script])
            .arg(&wrapper)
            .status()
            .unwrap()
            .success()
    );
    fs::set_permissions(&wrapper, fs::Permissions::from_mode(0o755)).unwrap();
    let terminal = |lines: &str| {
        let path = format!("{}:{}", setup.home().display(), env::var("PATH").unwrap());
        let mut bash = Command::new("bash");
        bash.args(["-eo", "pipefail", "-c", lines]).env("PATH", path).current_dir(setup.home());
        bash.env_remove("RINGMILL_LOG").env_remove("RINGMILL_COMMAND_CONFIG");
        bash
    };

    let mut broker = Process::spawn(&mut terminal(&format!("exec {serve}")));
    assert_eq!(broker.wait_until_ready(), Ok(address));
    let output = terminal(session).output().unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    // Only the lag in seconds, which has a decimal point, varies.
    let steady = |text: &str| {
        let words = text
            .split_whitespace()
            .filter(|word| word.parse::<u32>().is_ok() || word.parse::<f64>().is_err());
        Vec::from_iter(words.map(str::to_owned))
    };
    assert_eq!(steady(&String::from_utf8(output.stdout).unwrap()), steady(shown));
}
