//! The consumer's properties.

use std::time::Duration;

use super::{Position, group::Assignor};
use crate::{
    Error,
    config::{UnreadProperties, invalid},
};

const STRATEGY: &str = "partition.assignment.strategy";
const HEARTBEAT_INTERVAL: &str = "heartbeat.interval.ms";
const SESSION_TIMEOUT: &str = "session.timeout.ms";
const REMOTE_ASSIGNOR: &str = "group.remote.assignor";

pub struct Settings {
    pub api_timeout: Duration,
    pub check_crcs: bool,
    pub max_bytes: i32,
    pub max_partition_bytes: i32,
    pub max_poll_records: usize,
    pub max_wait: Duration,
    pub min_bytes: i32,
    pub reads_committed: bool,
    /// Where to go from an offset that is missing or out of range.
    pub reset: Option<Position>,
}

impl Settings {
    pub fn read(config: &mut UnreadProperties) -> Result<Settings, Error> {
        let latest = Some(Position::Latest);
        let resets = [("earliest", Some(Position::Earliest)), ("latest", latest), ("none", None)];
        let levels = [("read_uncommitted", false), ("read_committed", true)];
        Ok(Settings {
            api_timeout: config.millis("default.api.timeout.ms", 60_000)?,
            check_crcs: config.flag("check.crcs")?.unwrap_or(true),
            max_bytes: config.int("fetch.max.bytes", 50 << 20)? as i32,
            max_partition_bytes: config.int("max.partition.fetch.bytes", 1 << 20)? as i32,
            max_poll_records: config.positive("max.poll.records", i32::MAX as usize)?,
            max_wait: config.millis("fetch.max.wait.ms", 500)?,
            min_bytes: config.int("fetch.min.bytes", 1)? as i32,
            reads_committed: config.choice("isolation.level", &levels)?.unwrap_or(false),
            reset: config.choice("auto.offset.reset", &resets)?.unwrap_or(latest),
        })
    }
}

pub struct GroupSettings {
    pub id: String,
    pub instance_id: Option<String>,
    pub protocol: Protocol,
    /// `None` without automatic commits.
    pub commit_interval: Option<Duration>,
    pub creates_topics: bool,
    pub max_poll_interval: Duration,
    pub metadata_max_age: Duration,
}

pub enum Protocol {
    Classic(ClassicSettings),
    Consumer { assignor: Option<String> },
}

pub struct ClassicSettings {
    /// In order of preference.
    pub assignors: Vec<Assignor>,
    pub heartbeat_interval: Duration,
    pub session_timeout: Duration,
}

impl GroupSettings {
    pub fn read(config: &mut UnreadProperties) -> Result<Option<GroupSettings>, Error> {
        let protocol = Protocol::read(config)?;
        let (id, commits) = (config.name("group.id")?, config.flag("enable.auto.commit")?);
        // A waiting poll wakes for each commit, so it must not be due at all times.
        let commit_interval =
            config.millis("auto.commit.interval.ms", 5_000)?.max(Duration::from_millis(1));
        let settings = GroupSettings {
            id: id.clone().unwrap_or_default(),
            instance_id: config.name("group.instance.id")?,
            protocol,
            commit_interval: commits.unwrap_or(true).then_some(commit_interval),
            creates_topics: config.flag("allow.auto.create.topics")?.unwrap_or(false),
            max_poll_interval: config.positive_millis("max.poll.interval.ms", 300_000)?,
            metadata_max_age: config.millis("metadata.max.age.ms", 300_000)?,
        };
        if id.is_none() && commits == Some(true) {
            return Err(invalid("enable.auto.commit", "it needs a group.id"));
        }
        Ok(id.map(|_| settings))
    }

    pub fn is_classic(&self) -> bool {
        matches!(self.protocol, Protocol::Classic(_))
    }

    /// Whether partitions are kept through a rebalance. Any assignor in the list may be chosen.
    pub fn is_cooperative(&self) -> bool {
        let Protocol::Classic(classic) = &self.protocol else { return true };
        classic.assignors.iter().all(|&assignor| assignor == Assignor::CooperativeSticky)
    }
}

impl Protocol {
    fn read(config: &mut UnreadProperties) -> Result<Protocol, Error> {
        let protocols = [("classic", false), ("consumer", true)];
        if config.choice("group.protocol", &protocols)? == Some(true) {
            for name in [HEARTBEAT_INTERVAL, STRATEGY, SESSION_TIMEOUT] {
                config.refuse(name, "the broker decides this with group.protocol=consumer")?;
            }
            return Ok(Protocol::Consumer { assignor: config.name(REMOTE_ASSIGNOR)? });
        }
        config.refuse(REMOTE_ASSIGNOR, "it needs group.protocol=consumer")?;
        let heartbeat_interval = config.positive_millis(HEARTBEAT_INTERVAL, 3_000)?;
        let session_timeout = config.positive_millis(SESSION_TIMEOUT, 45_000)?;
        if heartbeat_interval >= session_timeout {
            return Err(invalid(HEARTBEAT_INTERVAL, "it must be less than session.timeout.ms"));
        }
        let strategy = config.text(STRATEGY).unwrap_or("range,cooperative-sticky".to_owned());
        let assignors = strategy.split(',').map(assignor).collect::<Result<_, _>>()?;
        Ok(Protocol::Classic(ClassicSettings { assignors, heartbeat_interval, session_timeout }))
    }
}

fn assignor(name: &str) -> Result<Assignor, Error> {
    let name = name.trim();
    let is_meant = |it: &Assignor| {
        name.eq_ignore_ascii_case(it.name()) || name.eq_ignore_ascii_case(&it.java_class())
    };
    Assignor::ALL.into_iter().find(is_meant).ok_or_else(|| {
        let names = Assignor::ALL.map(Assignor::name).join(", ");
        invalid(STRATEGY, format!("{name:?} is none of {names}, or of Kafka's classes for them"))
    })
}
