//! The share consumer's properties.

use std::time::Duration;

use crate::{
    Error,
    config::{UnreadProperties, invalid},
};

pub struct Settings {
    pub group_id: String,
    pub api_timeout: Duration,
    pub check_crcs: bool,
    /// Whether the application acknowledges each record itself.
    pub is_explicit: bool,
    /// Whether a fetch stops at `max_records` even inside a batch.
    pub limits_records: bool,
    pub max_bytes: i32,
    pub max_poll_interval: Duration,
    pub max_records: i32,
    pub max_wait: Duration,
    pub min_bytes: i32,
}

impl Settings {
    pub fn read(config: &mut UnreadProperties) -> Result<Settings, Error> {
        for name in ["auto.offset.reset", "isolation.level"] {
            config.refuse(
                name,
                &format!("a share group decides this, by its setting share.{name}"),
            )?;
        }
        let acknowledgements = [("implicit", false), ("explicit", true)];
        let acquisitions = [("batch_optimized", false), ("record_limit", true)];
        Ok(Settings {
            api_timeout: config.millis("default.api.timeout.ms", 60_000)?,
            check_crcs: config.flag("check.crcs")?.unwrap_or(true),
            is_explicit: config
                .choice("share.acknowledgement.mode", &acknowledgements)?
                .unwrap_or(false),
            limits_records: config.choice("share.acquire.mode", &acquisitions)?.unwrap_or(false),
            max_bytes: config.int("fetch.max.bytes", 50 << 20)? as i32,
            max_poll_interval: config.positive_millis("max.poll.interval.ms", 300_000)?,
            max_records: config.positive("max.poll.records", 500)? as i32,
            max_wait: config.millis("fetch.max.wait.ms", 500)?,
            min_bytes: config.int("fetch.min.bytes", 1)? as i32,
            group_id: config
                .name("group.id")?
                .ok_or_else(|| invalid("group.id", "it is required"))?,
        })
    }
}
