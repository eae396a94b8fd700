//! What a failure prints, and the exit code that it stands for.

use std::io;

use ringmill_client::Error;
use ringmill_config::Faults;

use crate::output::note;

pub const EXIT_CODES: &str = "\
Exit codes:
  0    Done
  1    Refused, or failed
  2    A flag, a client property or a line of input is wrong
  3    No broker or controller answered in time
  4    No such topic, partition, group, broker, link, user, ACL, setting or file
  5    The cluster or the host is unhealthy, or the data is damaged or differs
  130  Interrupted";

/// Codes of Kafka's protocol.
pub const UNKNOWN_TOPIC: i16 = 3;
pub const TOPIC_DENIED: i16 = 29;
pub const GROUP_DENIED: i16 = 30;
pub const CLUSTER_DENIED: i16 = 31;
pub const TOPIC_EXISTS: i16 = 36;
const REQUEST_TIMED_OUT: i16 = 7;
const UNKNOWN_GROUP: i16 = 69;
const UNKNOWN_USER: i16 = 91;
const UNKNOWN_BROKER: i16 = 102;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Exit {
    Failed = 1,
    Usage = 2,
    Unreachable = 3,
    NotFound = 4,
    Unhealthy = 5,
    Interrupted = 130,
}

#[derive(Debug)]
struct Failure(Exit, String);

impl std::fmt::Display for Failure {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(&self.1)
    }
}

impl std::error::Error for Failure {}

impl Exit {
    pub fn because(self, reason: impl Into<String>) -> anyhow::Error {
        Failure(self, reason.into()).into()
    }

    pub fn of(error: &anyhow::Error) -> Exit {
        if let Some(Failure(exit, _)) = error.downcast_ref() {
            return *exit;
        }
        match error.downcast_ref() {
            Some(Error::Config { .. }) => Exit::Usage,
            Some(Error::Connection { .. } | Error::TimedOut { .. }) => Exit::Unreachable,
            Some(Error::Broker { code: REQUEST_TIMED_OUT, .. }) => Exit::Unreachable,
            Some(Error::Broker {
                code: UNKNOWN_TOPIC | UNKNOWN_GROUP | UNKNOWN_USER | UNKNOWN_BROKER,
                ..
            }) => Exit::NotFound,
            Some(Error::UnknownPartition { .. }) => Exit::NotFound,
            Some(Error::Corrupt { .. }) => Exit::Unhealthy,
            _ => Exit::Failed,
        }
    }
}

/// One, unless settings have several faults.
pub fn lines(error: &anyhow::Error) -> Vec<String> {
    match error.downcast_ref::<Faults>() {
        Some(faults) => faults.lines().map(ToString::to_string).collect(),
        None => vec![format!("{error:#}")],
    }
}

/// Says what went wrong, and gives the exit code.
pub fn conclude(outcome: anyhow::Result<()>) -> u8 {
    match outcome {
        Err(error) if !is_closed_pipe(&error) => {
            lines(&error).into_iter().for_each(note);
            Exit::of(&error) as u8
        }
        _ => 0,
    }
}

/// The reader has all that it wants, as `head` does.
fn is_closed_pipe(error: &anyhow::Error) -> bool {
    error.downcast_ref::<io::Error>().is_some_and(|it| it.kind() == io::ErrorKind::BrokenPipe)
}

pub fn has_code(error: &Error, wanted: i16) -> bool {
    matches!(error, Error::Broker { code, .. } if *code == wanted)
}
