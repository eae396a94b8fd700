//! What values must meet besides their types, whether a file, a variable or a request has set them.

use std::path::Path;

use crate::{
    error::SettingsError,
    storage::is_same_dir,
    table::{
        Setting, TopicSetting,
        broker::*,
        tiering::*,
        topic::{RETENTION_BYTES, RETENTION_MS},
    },
    topic,
    values::Values,
};

pub struct Rule {
    /// The key whose run-time value is left out while the rule is broken. No record goes sooner
    /// without it.
    pub dropped_key: &'static str,
    pub check: fn(&Values) -> Result<(), SettingsError>,
}

pub const RULES: [Rule; 6] = [
    Rule { dropped_key: LOG_RETENTION_MS.key.name, check: retention_keeps_records },
    Rule { dropped_key: LOG_CLEANER_MAX_COMPACTION_LAG_MS.key.name, check: lags_are_in_order },
    Rule { dropped_key: MAX_CONNECTIONS_PER_IP.key.name, check: somebody_can_connect },
    Rule { dropped_key: CORDONED_LOG_DIRS.key.name, check: cordons_are_log_dirs },
    Rule {
        dropped_key: LOG_LOCAL_RETENTION_MS.key.name,
        check: |it| is_within_total(it, LOG_LOCAL_RETENTION_MS, RETENTION_MS),
    },
    Rule {
        dropped_key: LOG_LOCAL_RETENTION_BYTES.key.name,
        check: |it| is_within_total(it, LOG_LOCAL_RETENTION_BYTES, RETENTION_BYTES),
    },
];

fn retention_keeps_records(values: &Values) -> Result<(), SettingsError> {
    let in_force = [LOG_RETENTION_MS.key, LOG_RETENTION_MINUTES.key, LOG_RETENTION_HOURS.key]
        .into_iter()
        .find_map(|key| Some((key, values.text(&key)?)));
    match in_force {
        Some((key, "0")) => {
            Err(values.error(&key, "it would delete every record; -1 keeps them for good"))
        }
        _ => Ok(()),
    }
}

fn lags_are_in_order(values: &Values) -> Result<(), SettingsError> {
    values.check_at_most(LOG_CLEANER_MIN_COMPACTION_LAG_MS, LOG_CLEANER_MAX_COMPACTION_LAG_MS)
}

fn somebody_can_connect(values: &Values) -> Result<(), SettingsError> {
    let (limit, overrides) = (MAX_CONNECTIONS_PER_IP, MAX_CONNECTIONS_PER_IP_OVERRIDES);
    match values.get(limit) == 0 && values.get(overrides).is_empty() {
        true => Err(values.error(&limit, format!("nobody could connect; set {overrides} too"))),
        false => Ok(()),
    }
}

fn cordons_are_log_dirs(values: &Values) -> Result<(), SettingsError> {
    let (cordoned, dirs) = (values.get(CORDONED_LOG_DIRS), values.get(LOG_DIRS));
    let is_known = |name: &&str| dirs.iter().any(|dir| is_same_dir(name, Path::new(dir)));
    match cordoned == ["*"] || cordoned.iter().all(is_known) {
        true => Ok(()),
        false => Err(values.error(&CORDONED_LOG_DIRS, "write entries of log.dirs, or only *")),
    }
}

fn is_within_total(
    values: &Values,
    local: Setting<i64>,
    total: TopicSetting<i64>,
) -> Result<(), SettingsError> {
    let (own, limit) = (values.get(local), topic::default(values, &total.key));
    let limit: i64 = limit.parse().expect("it was checked");
    let is_within = own == topic::FOLLOWS_TOTAL || limit < 0 || (0..=limit).contains(&own);
    match is_within || !values.get(REMOTE_LOG_STORAGE_SYSTEM_ENABLE) {
        true => Ok(()),
        false => Err(values
            .error(&local, format!("it must be from 0 to log.{}={limit}, or -2", total.key.name))),
    }
}
