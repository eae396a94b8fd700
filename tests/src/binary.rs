//! Finds the `ringmill` binary, which belongs to another package.

use std::{
    env, fs,
    path::{Path, PathBuf},
    process::Command,
    sync::LazyLock,
};

/// The binary under test: `RINGMILL_BIN`, or else the one built from the current sources.
pub fn binary() -> &'static Path {
    static BINARY: LazyLock<PathBuf> = LazyLock::new(|| match env::var_os("RINGMILL_BIN") {
        Some(path) => fs::canonicalize(path).expect("RINGMILL_BIN names no file"),
        None => build(),
    });
    &BINARY
}

/// For data directories. The system's temporary directory may be in memory, without direct I/O.
pub fn scratch_dir() -> PathBuf {
    let dir = profile_dir().with_file_name("tmp");
    fs::create_dir_all(&dir).unwrap();
    dir
}

/// Such as `target/debug`, whose `deps` holds this test.
fn profile_dir() -> PathBuf {
    env::current_exe().unwrap().ancestors().nth(2).unwrap().into()
}

/// `cargo test --workspace` has built it already, but `cargo test --test broker` has not.
fn build() -> PathBuf {
    let dir = profile_dir();
    let profile = dir.file_name().filter(|&name| name != "debug").unwrap_or("test".as_ref());
    let mut cargo = Command::new(env!("CARGO"));
    // `cargo build` would select other features than the tests have, and so compile again.
    cargo.args(["test", "--workspace", "--test", "cli", "--no-run", "--offline", "--profile"]);
    cargo.arg(profile).arg("--target-dir").arg(dir.parent().unwrap());
    // Cargo set these for this test. Build scripts that watch them would run again.
    let is_per_package =
        |name: &str| name.starts_with("CARGO_PKG_") || name.starts_with("CARGO_MANIFEST_");
    for (name, _) in env::vars_os().filter(|(name, _)| name.to_str().is_some_and(is_per_package)) {
        cargo.env_remove(name);
    }
    let output = cargo.current_dir(env!("CARGO_MANIFEST_DIR")).output().expect("cannot run cargo");
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    dir.join("ringmill")
}
