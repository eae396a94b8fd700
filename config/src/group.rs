//! A group's settings: its own values, within the broker's bounds.

use ringmill_controller::metadata::Configs;
use ringmill_coordinator::group::{
    ASSIGNMENT_INTERVAL_KEY, HEARTBEAT_INTERVAL_KEY, SESSION_TIMEOUT_KEY,
};

use crate::{
    error::SettingsError,
    table::{BrokerKey, Setting, broker::*, kind::Kind},
    values::Values,
};

pub struct GroupKey {
    pub name: &'static str,
    /// What a group without a value of its own follows.
    pub default: BrokerKey,
    min: Setting<i32>,
    max: Setting<i32>,
}

pub static KEYS: [GroupKey; 3] = [
    GroupKey {
        name: ASSIGNMENT_INTERVAL_KEY,
        default: GROUP_CONSUMER_ASSIGNMENT_INTERVAL_MS.key,
        min: GROUP_CONSUMER_MIN_ASSIGNMENT_INTERVAL_MS,
        max: GROUP_CONSUMER_MAX_ASSIGNMENT_INTERVAL_MS,
    },
    GroupKey {
        name: HEARTBEAT_INTERVAL_KEY,
        default: GROUP_CONSUMER_HEARTBEAT_INTERVAL_MS.key,
        min: GROUP_CONSUMER_MIN_HEARTBEAT_INTERVAL_MS,
        max: GROUP_CONSUMER_MAX_HEARTBEAT_INTERVAL_MS,
    },
    GroupKey {
        name: SESSION_TIMEOUT_KEY,
        default: GROUP_CONSUMER_SESSION_TIMEOUT_MS.key,
        min: GROUP_CONSUMER_MIN_SESSION_TIMEOUT_MS,
        max: GROUP_CONSUMER_MAX_SESSION_TIMEOUT_MS,
    },
];

/// Checks one value, and gives it as it is to be stored.
pub fn validate(values: &Values, name: &str, value: &str) -> Result<String, SettingsError> {
    let Some(&GroupKey { min, max, .. }) = KEYS.iter().find(|key| key.name == name) else {
        let absent = ["share.", "streams.", "errors.deadletterqueue."];
        return Err(match absent.iter().any(|family| name.starts_with(family)) {
            true => SettingsError::of_key(name, "Ringmill has no share or streams groups"),
            false => SettingsError::unknown_key(name, KEYS.iter().map(|key| key.name)),
        });
    };
    Kind::Int(values.get(min), values.get(max)).normalize(value).map_err(|problem| {
        SettingsError::of_value(name, value, format!("{problem}, or change {min} or {max}"))
    })
}

/// Checks what depends on several of the settings.
pub fn check(values: &Values, configs: &Configs) -> Result<(), SettingsError> {
    let in_effect = |name: &str, default| {
        configs.get(name).and_then(|it| it.parse().ok()).unwrap_or(values.get::<i32>(default))
    };
    let interval = in_effect(HEARTBEAT_INTERVAL_KEY, GROUP_CONSUMER_HEARTBEAT_INTERVAL_MS);
    let timeout = in_effect(SESSION_TIMEOUT_KEY, GROUP_CONSUMER_SESSION_TIMEOUT_MS);
    if interval < timeout {
        return Ok(());
    }
    let problem = format!("it must be less than {SESSION_TIMEOUT_KEY}={timeout}");
    Err(SettingsError::of_value(HEARTBEAT_INTERVAL_KEY, &interval.to_string(), problem))
}
