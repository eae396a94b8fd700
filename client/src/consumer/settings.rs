//! The consumer's properties.

use std::time::Duration;

use super::Position;
use crate::{Error, config::Unread};

pub struct Settings {
    pub api_timeout: Duration,
    pub check_crcs: bool,
    pub max_bytes: i32,
    pub max_partition_bytes: i32,
    pub max_wait: Duration,
    pub min_bytes: i32,
    /// Where to go from an offset that is out of range.
    pub reset: Option<Position>,
}

impl Settings {
    pub fn read(config: &mut Unread) -> Result<Settings, Error> {
        let latest = Some(Position::Latest);
        let resets = [("earliest", Some(Position::Earliest)), ("latest", latest), ("none", None)];
        config.choice("isolation.level", &[("read_uncommitted", ())])?;
        Ok(Settings {
            api_timeout: config.millis("default.api.timeout.ms", 60_000)?,
            check_crcs: config.flag("check.crcs")?.unwrap_or(true),
            max_bytes: config.int("fetch.max.bytes", 50 << 20)? as i32,
            max_partition_bytes: config.int("max.partition.fetch.bytes", 1 << 20)? as i32,
            max_wait: config.millis("fetch.max.wait.ms", 500)?,
            min_bytes: config.int("fetch.min.bytes", 1)? as i32,
            reset: config.choice("auto.offset.reset", &resets)?.unwrap_or(latest),
        })
    }
}
