//! Rules for the layout of the workspace's code. `#[cfg(test)]` code is exempt from all of them.

mod cycles;
mod fixtures;
mod modules;
mod paths;
mod types;

use std::{env, path::PathBuf, process::Command, sync::LazyLock};

use serde_json::Value;

use crate::modules::Crate;

/// The root file of every library, binary, test and bench in the current directory's workspace.
static ROOTS: LazyLock<Vec<PathBuf>> = LazyLock::new(|| {
    let arguments = ["metadata", "--no-deps", "--offline", "--format-version=1"];
    let output = Command::new(env!("CARGO")).args(arguments).output().unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    let metadata: Value = serde_json::from_slice(&output.stdout).unwrap();
    let packages = metadata["packages"].as_array().unwrap().iter();
    let targets = packages.flat_map(|package| package["targets"].as_array().unwrap());
    targets.map(|target| target["src_path"].as_str().unwrap().into()).collect()
});

#[track_caller]
fn assert_every_crate_passes(rule: fn(&Crate) -> Vec<String>) {
    assert!(!ROOTS.is_empty());
    let violations = Vec::from_iter(ROOTS.iter().flat_map(|root| rule(&Crate::parse(root))));
    assert!(violations.is_empty(), "\n{}\n", violations.join("\n"));
}

#[test]
fn top_level_modules_form_no_cycle() {
    assert_every_crate_passes(cycles::find);
}

#[test]
fn no_struct_has_too_many_fields() {
    assert_every_crate_passes(types::with_too_many_fields);
}

#[test]
fn no_type_is_implemented_in_too_many_files() {
    assert_every_crate_passes(types::in_too_many_files);
}
