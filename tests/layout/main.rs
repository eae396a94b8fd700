//! Rules for the layout of the workspace's code. `#[cfg(test)]` code is exempt from all of them.

mod cycles;
mod fixtures;
mod modules;
mod paths;
mod types;

use std::{env, path::PathBuf, process::Command};

use serde_json::Value;

use crate::modules::Crate;

/// The root file of every library, binary, test and bench in the current directory's workspace.
fn crate_roots() -> Vec<PathBuf> {
    let arguments = ["metadata", "--no-deps", "--offline", "--format-version=1"];
    let output = Command::new(env!("CARGO")).args(arguments).output().unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    let metadata: Value = serde_json::from_slice(&output.stdout).unwrap();
    let packages = metadata["packages"].as_array().unwrap().iter();
    let targets = packages.flat_map(|package| package["targets"].as_array().unwrap());
    targets.map(|target| target["src_path"].as_str().unwrap().into()).collect()
}

/// One test for all rules, since parsing takes most of the time.
#[test]
fn modules_form_no_cycle_and_types_stay_small() {
    let rules = [cycles::find, types::with_too_many_fields, types::in_too_many_files];
    let crates = crate_roots().into_iter().map(|root| Crate::parse(&root));
    let violations = Vec::from_iter(crates.flat_map(|it| rules.map(|rule| rule(&it))).flatten());
    assert!(violations.is_empty(), "\n{}\n", violations.join("\n"));
}
