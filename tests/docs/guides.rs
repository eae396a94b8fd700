//! Runs the `sh` blocks of a page, word for word, as one script in an empty directory.
//!
//! Each page has namespaces of its own. So the default ports are free, no other host is in reach,
//! and the kernel ends whatever the page leaves running.

use std::{
    collections::BTreeSet,
    env,
    fs::{self, File},
    os::unix::fs::symlink,
};

use ringmill_launcher::Process;
use ringmill_tests::{binary, sandbox, scratch_dir};
use tempfile::TempDir;

use crate::page::{Page, pages_under, repository};

/// The pages wait in loops, so a wrong command may never end.
const TIMEOUT: &str = "5m";
const SHOWN_LOG_LINES: usize = 60;

macro_rules! guides {
    ($($test:ident: $file:literal,)*) => {
        const GUIDES: &[&str] = &[$($file),*];
        $(
            #[test]
            fn $test() {
                run(&Page::read(repository().join("docs/guides").join($file))).unwrap_or_else(|it| panic!("{it}"));
            }
        )*
    };
}

guides! {
    cluster: "cluster.md",
    disaster_recovery: "disaster-recovery.md",
    monitoring: "monitoring.md",
    moving_from_kafka: "moving-from-kafka.md",
    security: "security.md",
    start: "start.md",
    tiered_storage: "tiered-storage.md",
    troubleshooting: "troubleshooting.md",
}

#[test]
fn every_guide_with_commands_to_run_is_listed() {
    let mut pages = pages_under(&repository().join("docs/guides"));
    pages.retain(|page| !script(page).is_empty());
    let names = pages.iter().map(|page| page.path.file_name().unwrap().to_str().unwrap());
    assert_eq!(BTreeSet::from_iter(names), BTreeSet::from_iter(GUIDES.iter().copied()));
}

#[test]
fn the_readme_prints_what_it_shows() {
    let page = Page::read(repository().join("README.md"));
    let shown = page.code_blocks().into_iter().find(|block| block.language == "text").unwrap();
    let printed = run(&page).unwrap_or_else(|it| panic!("{it}"));
    // Only the lag in seconds, which has a decimal point, varies.
    let is_steady = |word: &&str| word.parse::<u32>().is_ok() || word.parse::<f64>().is_err();
    let [printed, shown] =
        [&printed, &shown.code].map(|it| Vec::from_iter(it.split_whitespace().filter(is_steady)));
    assert_eq!(printed, shown);
}

#[test]
fn a_command_that_fails_is_named_with_its_line() {
    let text = "```sh\nsleep 600 &\n```\n```bash\nfalse\n```\n```sh\nls absent\ntrue\n```\n";
    let failure = run(&Page { path: "page.md".into(), text: text.into() }).unwrap_err();
    assert!(failure.contains("line 8: ls absent") && !failure.contains("true"), "{failure}");
}

/// Each command stays on the line that it has in the page.
fn script(page: &Page) -> String {
    let mut script = String::new();
    for block in page.code_blocks().iter().filter(|block| block.language == "sh") {
        script += &"\n".repeat(block.line - 1 - script.lines().count());
        script += &block.code;
    }
    script
}

/// Gives what the page printed, or else a report.
fn run(page: &Page) -> Result<String, String> {
    let dir = TempDir::with_prefix_in("guide-", scratch_dir()).unwrap();
    let [bin, home, file, stdout, stderr] =
        ["bin", "home", "page.sh", "stdout", "stderr"].map(|name| dir.path().join(name));
    fs::create_dir(&home).and(fs::create_dir(&bin)).unwrap();
    symlink(binary(), bin.join("ringmill")).unwrap();
    let prelude = "set -eo pipefail; ip link set lo up; PS4='+ line $LINENO: '; set -x; ";
    fs::write(&file, prelude.to_owned() + &script(page)).unwrap();

    let mut command = sandbox::unshare();
    command.args(["timeout", TIMEOUT, "bash"]).arg(file).current_dir(&home).env_clear();
    command.env("PATH", format!("{}:{}", bin.display(), sandbox::path())).env("HOME", &home);
    command.envs(env::var("RINGMILL_BACKEND").map(|backend| ("RINGMILL_BACKEND", backend)));
    command.stdout(File::create(&stdout).unwrap());
    let mut process = Process::spawn(&mut command, &stderr, None).expect("cannot run unshare");
    let status = process.wait().unwrap();
    if status.success() {
        return Ok(fs::read_to_string(stdout).unwrap());
    }
    let last = process.log().unwrap().into_iter().rfind(|line| line.starts_with("+ line "));
    let (name, log) = (page.path.display(), process.log_tail(SHOWN_LOG_LINES));
    Err(format!("{name} ended with {status} after {last:?}. Its stderr ends:\n{log}"))
}
