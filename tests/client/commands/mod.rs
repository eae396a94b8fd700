//! The `ringmill` commands, run as a user runs them.

mod acl_files;
mod cluster;
mod groups;
mod links;
mod loggers;
mod offline;
mod queues;
mod quotas;
mod records;
mod refused_topics;
mod rights;
mod security;
mod settings;
mod top;
mod topics;

use std::{
    io::{Seek, Write},
    process::{Command, Output},
};

use ringmill_tests::{Broker, Setup, ringmill};
use serde_json::Value;

/// Runs commands against these brokers. A command is split at its spaces.
struct Shell(String);

impl Shell {
    fn with_broker(setup: &Setup) -> (Shell, Broker) {
        let setup = setup.clone().set("group.initial.rebalance.delay.ms", 0);
        let broker = setup.set("offsets.topic.num.partitions", 2).start();
        (Shell(broker.address.to_string()), broker)
    }

    fn command(&self, words: &str) -> Command {
        let mut command = ringmill(&[]);
        command.args(words.split(' ')).env("RINGMILL_BOOTSTRAP_SERVER", &self.0);
        command.env_remove("RINGMILL_COMMAND_CONFIG");
        command
    }

    fn output(&self, words: &str, input: impl AsRef<[u8]>) -> Output {
        let mut file = tempfile::tempfile().unwrap();
        file.write_all(input.as_ref()).and_then(|()| file.rewind()).unwrap();
        self.command(words).stdin(file).output().unwrap()
    }

    /// Requires success, and gives what was printed.
    #[track_caller]
    fn feed(&self, words: &str, input: impl AsRef<[u8]>) -> Vec<u8> {
        let Output { status, stdout, stderr } = self.output(words, input);
        assert!(status.success(), "{words}: {status}: {}", String::from_utf8_lossy(&stderr));
        stdout
    }

    #[track_caller]
    fn run(&self, words: &str) -> String {
        String::from_utf8(self.feed(words, "")).unwrap()
    }

    #[track_caller]
    fn json(&self, words: &str) -> Value {
        serde_json::from_str(&self.run(&format!("{words} --json"))).unwrap()
    }

    /// What a command prints whatever its exit code, and that code.
    fn verdict(&self, words: &str) -> (Value, i32) {
        let output = self.output(&format!("{words} --json"), "");
        (serde_json::from_slice(&output.stdout).unwrap_or_default(), output.status.code().unwrap())
    }

    #[track_caller]
    fn fails(&self, words: &str, code: i32, saying: &str) {
        assert_failed(&self.output(words, ""), code, saying);
    }
}

#[track_caller]
fn assert_failed(output: &Output, code: i32, saying: &str) {
    let said = String::from_utf8_lossy(&output.stderr);
    assert_eq!((output.status.code(), said.lines().count()), (Some(code), 1), "{said}");
    assert!(said.starts_with("ringmill: ") && said.contains(saying), "{said}");
}

/// One field of each row.
fn column(rows: &Value, name: &str) -> Value {
    rows.as_array().unwrap().iter().map(|row| row[name].clone()).collect()
}

/// One to a line.
fn numbers(range: std::ops::Range<u32>) -> String {
    range.map(|number| format!("{number}\n")).collect()
}
