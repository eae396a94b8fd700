//! The consumer's properties.

use std::time::Duration;

use super::{Position, group::Assignor};
use crate::{
    Error,
    config::{UnreadProperties, invalid},
};

const STRATEGY: &str = "partition.assignment.strategy";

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
    /// In order of preference.
    pub assignors: Vec<Assignor>,
    /// `None` without automatic commits.
    pub commit_interval: Option<Duration>,
    pub creates_topics: bool,
    pub heartbeat_interval: Duration,
    pub max_poll_interval: Duration,
    pub metadata_max_age: Duration,
    pub session_timeout: Duration,
}

impl GroupSettings {
    pub fn read(config: &mut UnreadProperties) -> Result<Option<GroupSettings>, Error> {
        config.choice("group.protocol", &[("classic", ())])?;
        let (id, commits) = (config.name("group.id")?, config.flag("enable.auto.commit")?);
        let mut span = |name, default| {
            config.positive(name, default).map(|millis| Duration::from_millis(millis as u64))
        };
        let heartbeat_interval = span("heartbeat.interval.ms", 3_000)?;
        let max_poll_interval = span("max.poll.interval.ms", 300_000)?;
        let session_timeout = span("session.timeout.ms", 45_000)?;
        if heartbeat_interval >= session_timeout {
            return Err(invalid(
                "heartbeat.interval.ms",
                "it must be less than session.timeout.ms",
            ));
        }
        // A waiting poll wakes for each commit, so it must not be due at all times.
        let commit_interval =
            config.millis("auto.commit.interval.ms", 5_000)?.max(Duration::from_millis(1));
        let strategy = config.text(STRATEGY).unwrap_or("range,cooperative-sticky".to_owned());
        let settings = GroupSettings {
            id: id.clone().unwrap_or_default(),
            instance_id: config.name("group.instance.id")?,
            assignors: strategy.split(',').map(assignor).collect::<Result<_, _>>()?,
            commit_interval: commits.unwrap_or(true).then_some(commit_interval),
            creates_topics: config.flag("allow.auto.create.topics")?.unwrap_or(false),
            heartbeat_interval,
            max_poll_interval,
            metadata_max_age: config.millis("metadata.max.age.ms", 300_000)?,
            session_timeout,
        };
        if id.is_none() && commits == Some(true) {
            return Err(invalid("enable.auto.commit", "it needs a group.id"));
        }
        Ok(id.map(|_| settings))
    }

    /// Whether partitions are kept through a rebalance. Any assignor in the list may be chosen.
    pub fn is_cooperative(&self) -> bool {
        self.assignors.iter().all(|&assignor| assignor == Assignor::CooperativeSticky)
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
