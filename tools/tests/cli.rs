//! The commands that need no broker. The rest are tested in the workspace's `tests/`, which relies
//! on this target: Cargo builds a package's binary only for that package's own integration tests.

use std::process::Command;

fn stdout_of(arguments: &[&str]) -> String {
    let output = Command::new(env!("CARGO_BIN_EXE_ringmill")).args(arguments).output().unwrap();
    assert!(output.status.success(), "{output:?}");
    String::from_utf8(output.stdout).unwrap()
}

#[test]
fn the_version_is_the_package_version() {
    assert_eq!(stdout_of(&["--version"]), concat!("ringmill ", env!("CARGO_PKG_VERSION"), "\n"));
}

#[test]
fn completions_offer_subcommands_and_flags() {
    for shell in ["bash", "zsh", "fish"] {
        let script = stdout_of(&["completions", shell]);
        assert!(script.contains("dev-cluster") && script.contains("bootstrap-server"), "{shell}");
    }
}
