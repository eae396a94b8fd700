//! How to start one node.

use std::{
    collections::{BTreeMap, HashMap},
    ffi::{OsStr, OsString},
    fs::File,
    io, iter,
    path::{Path, PathBuf},
    process::Command,
};

use crate::process::{Process, open_log};

/// Every start uses the same directory, which holds the node's data, settings and log.
#[derive(Clone)]
pub struct Node {
    dir: PathBuf,
    /// The program, and its arguments up to `serve`.
    program: Vec<OsString>,
    has_properties_file: bool,
    /// Given with `--override`.
    pub overrides: BTreeMap<String, String>,
    pub env: BTreeMap<&'static str, String>,
    pub cpu: Option<usize>,
}

impl Node {
    pub fn new(program: &Command, dir: &Path) -> Node {
        let (overrides, env, cpu) = Default::default();
        let mut node = Node {
            dir: dir.into(),
            program: vec![],
            has_properties_file: false,
            overrides,
            env,
            cpu,
        };
        node.set_program(program);
        node
    }

    /// The binary, or a wrapper such as `nsenter` that executes it. Only its words are kept.
    pub fn set_program(&mut self, program: &Command) {
        let words = iter::once(program.get_program()).chain(program.get_args());
        self.program = words.map(OsStr::to_owned).collect();
    }

    pub fn data_dir(&self) -> PathBuf {
        self.dir.join("data")
    }

    pub fn partition_dir(&self, topic: &str, partition: i32) -> PathBuf {
        self.data_dir().join(format!("{topic}-{partition}"))
    }

    fn properties_file(&self) -> PathBuf {
        self.dir.join("server.properties")
    }

    /// Gives it a `server.properties`, with these settings and its `log.dirs`.
    pub fn write_properties<'a>(
        &mut self,
        settings: impl IntoIterator<Item = (&'a str, String)>,
    ) -> io::Result<()> {
        let settings = settings.into_iter().map(|(key, value)| (key.to_owned(), value));
        let mut settings = HashMap::from_iter(settings);
        settings.insert("log.dirs".into(), self.data_dir().display().to_string());
        self.has_properties_file = true;
        java_properties::write(File::create(self.properties_file())?, &settings)
            .map_err(io::Error::other)
    }

    pub fn command(&self) -> Command {
        let mut command = Command::new(&self.program[0]);
        command.args(&self.program[1..]).arg("serve").envs(&self.env);
        command.args(self.has_properties_file.then(|| self.properties_file()));
        for (key, value) in &self.overrides {
            command.args(["--override", &format!("{key}={value}")]);
        }
        command
    }

    /// Does not wait until it is ready. Its output follows that of its earlier starts.
    pub fn spawn(&self) -> io::Result<Process> {
        let (mut command, log) = (self.command(), self.dir.join("server.log"));
        Process::spawn(command.stdout(open_log(&log)?), &log, self.cpu)
    }
}
