//! What values must meet besides their types, whether a file, a variable or a request has set them.

use super::{SettingsError, limits::OVERRIDES, values::Values};

pub struct Rule {
    /// The key whose run-time value is left out while the rule is broken. No record goes sooner
    /// without it.
    pub yielding_key: &'static str,
    pub check: fn(&Values) -> Result<(), SettingsError>,
}

const MAX_LAG: &str = "log.cleaner.max.compaction.lag.ms";
const PER_ADDRESS: &str = "max.connections.per.ip";

pub const RULES: [Rule; 3] = [
    Rule { yielding_key: "log.retention.ms", check: retention_keeps_records },
    Rule { yielding_key: MAX_LAG, check: compaction_lags_are_in_order },
    Rule { yielding_key: PER_ADDRESS, check: somebody_can_connect },
];

fn retention_keeps_records(values: &Values) -> Result<(), SettingsError> {
    let in_force = ["log.retention.ms", "log.retention.minutes", "log.retention.hours"]
        .into_iter()
        .find(|key| values.get(key).is_some());
    match in_force.filter(|key| values.is(key, "0")) {
        Some(key) => Err(values.error(key, "it would delete every record; -1 keeps them for good")),
        None => Ok(()),
    }
}

fn compaction_lags_are_in_order(values: &Values) -> Result<(), SettingsError> {
    let (min, limit) = ("log.cleaner.min.compaction.lag.ms", values.number::<i64>(MAX_LAG));
    match values.number::<i64>(min) <= limit {
        true => Ok(()),
        false => Err(values.error(min, format!("it must be at most {MAX_LAG}={limit}"))),
    }
}

fn somebody_can_connect(values: &Values) -> Result<(), SettingsError> {
    match values.is(PER_ADDRESS, "0") && values.get(OVERRIDES).is_none() {
        true => {
            Err(values.error(PER_ADDRESS, format!("nobody could connect; set {OVERRIDES} too")))
        }
        false => Ok(()),
    }
}
