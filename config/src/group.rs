//! A group's settings: its own values, within the broker's bounds.

use std::time::Duration;

use ringmill_controller::{check_topic_name, metadata::Configs};
use ringmill_coordinator::{
    group::{GroupType, INITIAL_DELAY_KEY, STANDBY_REPLICAS_KEY},
    share::{DeadLetterQueue, DeliveryPolicy, StartAt},
};

use crate::{
    error::SettingsError,
    table::{
        BrokerKey, Setting,
        broker::*,
        group_types::*,
        kind::{Kind, int_from},
        types::{Millis, Type},
    },
    values::Values,
};

#[derive(Clone, Copy)]
pub struct GroupKey {
    pub name: &'static str,
    pub default: Fallback,
    min: Option<Setting<i32>>,
    max: Option<Setting<i32>>,
}

/// What a group without a value of its own has.
#[derive(Clone, Copy)]
pub enum Fallback {
    Broker(BrokerKey),
    Fixed(Kind, &'static str),
}

const fn bounded(name: &'static str, [default, min, max]: [Setting<i32>; 3]) -> GroupKey {
    GroupKey { min: Some(min), max: Some(max), ..following(name, default) }
}

const fn following(name: &'static str, default: Setting<i32>) -> GroupKey {
    GroupKey { name, default: Fallback::Broker(default.key), min: None, max: None }
}

const fn own(name: &'static str, kind: Kind, default: &'static str) -> GroupKey {
    GroupKey { name, default: Fallback::Fixed(kind, default), min: None, max: None }
}

const LOCK_DURATION: GroupKey = bounded(
    "share.record.lock.duration.ms",
    [
        GROUP_SHARE_RECORD_LOCK_DURATION_MS,
        GROUP_SHARE_MIN_RECORD_LOCK_DURATION_MS,
        GROUP_SHARE_MAX_RECORD_LOCK_DURATION_MS,
    ],
);
const DELIVERY_LIMIT: GroupKey = bounded(
    "share.delivery.count.limit",
    [
        GROUP_SHARE_DELIVERY_COUNT_LIMIT,
        GROUP_SHARE_MIN_DELIVERY_COUNT_LIMIT,
        GROUP_SHARE_MAX_DELIVERY_COUNT_LIMIT,
    ],
);
const MAX_LOCKS: GroupKey = bounded(
    "share.partition.max.record.locks",
    [
        GROUP_SHARE_PARTITION_MAX_RECORD_LOCKS,
        GROUP_SHARE_MIN_PARTITION_MAX_RECORD_LOCKS,
        GROUP_SHARE_MAX_PARTITION_MAX_RECORD_LOCKS,
    ],
);
const MAY_RENEW: GroupKey = own("share.renew.acknowledge.enable", Kind::Boolean, "true");
const START_AT: GroupKey = own("share.auto.offset.reset", Kind::Text, "latest");
const ISOLATION: GroupKey = own(
    "share.isolation.level",
    Kind::Choice(&["read_committed", "read_uncommitted"]),
    "read_uncommitted",
);
const DEAD_LETTER_TOPIC: GroupKey = own("errors.deadletterqueue.topic.name", Kind::Text, "");
const COPIES_RECORDS: GroupKey =
    own("errors.deadletterqueue.copy.record.enable", Kind::Boolean, "false");
const BACKOFF: GroupKey = own("ringmill.share.redelivery.backoff.ms", int_from(0), "0");
const MAX_BACKOFF: GroupKey =
    own("ringmill.share.redelivery.backoff.max.ms", int_from(0), "300000");
const DELAY_HEADER: GroupKey = own("ringmill.share.delay.header", Kind::Text, "");
const MAX_WAITING: GroupKey =
    own("ringmill.share.partition.max.waiting.records", Kind::Int(1, 50_000_000), "2000000");

pub static KEYS: &[GroupKey] = &[
    bounded(
        GroupType::Consumer.assignment_interval_key(),
        [
            GROUP_CONSUMER_ASSIGNMENT_INTERVAL_MS,
            GROUP_CONSUMER_MIN_ASSIGNMENT_INTERVAL_MS,
            GROUP_CONSUMER_MAX_ASSIGNMENT_INTERVAL_MS,
        ],
    ),
    bounded(
        GroupType::Consumer.heartbeat_interval_key(),
        [
            GROUP_CONSUMER_HEARTBEAT_INTERVAL_MS,
            GROUP_CONSUMER_MIN_HEARTBEAT_INTERVAL_MS,
            GROUP_CONSUMER_MAX_HEARTBEAT_INTERVAL_MS,
        ],
    ),
    bounded(
        GroupType::Consumer.session_timeout_key(),
        [
            GROUP_CONSUMER_SESSION_TIMEOUT_MS,
            GROUP_CONSUMER_MIN_SESSION_TIMEOUT_MS,
            GROUP_CONSUMER_MAX_SESSION_TIMEOUT_MS,
        ],
    ),
    bounded(
        GroupType::Share.assignment_interval_key(),
        [
            GROUP_SHARE_ASSIGNMENT_INTERVAL_MS,
            GROUP_SHARE_MIN_ASSIGNMENT_INTERVAL_MS,
            GROUP_SHARE_MAX_ASSIGNMENT_INTERVAL_MS,
        ],
    ),
    bounded(
        GroupType::Share.heartbeat_interval_key(),
        [
            GROUP_SHARE_HEARTBEAT_INTERVAL_MS,
            GROUP_SHARE_MIN_HEARTBEAT_INTERVAL_MS,
            GROUP_SHARE_MAX_HEARTBEAT_INTERVAL_MS,
        ],
    ),
    bounded(
        GroupType::Share.session_timeout_key(),
        [
            GROUP_SHARE_SESSION_TIMEOUT_MS,
            GROUP_SHARE_MIN_SESSION_TIMEOUT_MS,
            GROUP_SHARE_MAX_SESSION_TIMEOUT_MS,
        ],
    ),
    LOCK_DURATION,
    DELIVERY_LIMIT,
    MAX_LOCKS,
    MAY_RENEW,
    START_AT,
    ISOLATION,
    DEAD_LETTER_TOPIC,
    COPIES_RECORDS,
    BACKOFF,
    MAX_BACKOFF,
    DELAY_HEADER,
    MAX_WAITING,
    bounded(
        GroupType::Streams.assignment_interval_key(),
        [
            GROUP_STREAMS_ASSIGNMENT_INTERVAL_MS,
            GROUP_STREAMS_MIN_ASSIGNMENT_INTERVAL_MS,
            GROUP_STREAMS_MAX_ASSIGNMENT_INTERVAL_MS,
        ],
    ),
    bounded(
        GroupType::Streams.heartbeat_interval_key(),
        [
            GROUP_STREAMS_HEARTBEAT_INTERVAL_MS,
            GROUP_STREAMS_MIN_HEARTBEAT_INTERVAL_MS,
            GROUP_STREAMS_MAX_HEARTBEAT_INTERVAL_MS,
        ],
    ),
    bounded(
        GroupType::Streams.session_timeout_key(),
        [
            GROUP_STREAMS_SESSION_TIMEOUT_MS,
            GROUP_STREAMS_MIN_SESSION_TIMEOUT_MS,
            GROUP_STREAMS_MAX_SESSION_TIMEOUT_MS,
        ],
    ),
    following(INITIAL_DELAY_KEY, GROUP_STREAMS_INITIAL_REBALANCE_DELAY_MS),
    GroupKey {
        max: Some(GROUP_STREAMS_MAX_STANDBY_REPLICAS),
        ..following(STANDBY_REPLICAS_KEY, GROUP_STREAMS_NUM_STANDBY_REPLICAS)
    },
];

/// Kafka's other keys, each with why it would do nothing.
const ABSENT: [(&str, &str); 7] = [
    ("share.assignor.offload.enable", "Ringmill assigns on the coordinator's own thread"),
    ("streams.acceptable.recovery.lag", NO_WARM_UP),
    ("streams.assignor.name", "Ringmill has only the sticky assignor"),
    ("streams.assignor.offload.enable", "Ringmill assigns on the coordinator's own thread"),
    ("streams.num.warmup.replicas", NO_WARM_UP),
    ("streams.rack.aware.assignment.tags", "Ringmill places standbys by process, not by tags"),
    ("streams.task.offset.interval.ms", NO_WARM_UP),
];
const NO_WARM_UP: &str = "Ringmill assigns no warm-up tasks";

impl GroupKey {
    pub fn kind(&self) -> Kind {
        match self.default {
            Fallback::Broker(key) => key.kind,
            Fallback::Fixed(kind, _) => kind,
        }
    }

    /// Its own value was checked before it was stored, though not by this broker.
    fn in_effect(&self, values: &Values, configs: &Configs) -> String {
        let own = configs.get(self.name).and_then(|it| self.kind().normalize(it).ok());
        own.unwrap_or_else(|| match &self.default {
            Fallback::Broker(key) => values.text(key).expect("it has a default").to_owned(),
            Fallback::Fixed(_, value) => (*value).to_owned(),
        })
    }
}

fn find(name: &str) -> Option<&'static GroupKey> {
    KEYS.iter().find(|key| key.name == name)
}

/// Checks one value, and gives it as it is to be stored.
pub fn validate(values: &Values, name: &str, value: &str) -> Result<String, SettingsError> {
    let key = find(name).ok_or_else(|| match ABSENT.iter().find(|it| it.0 == name) {
        Some((_, reason)) => SettingsError::of_key(name, reason),
        None => SettingsError::unknown_key(name, KEYS.iter().map(|key| key.name)),
    })?;
    let refuse = |problem: String| SettingsError::of_value(name, value, problem);
    let normalized = match key.max {
        Some(max) => {
            let kind = Kind::Int(key.min.map_or(0, |it| values.get(it)), values.get(max));
            let bounds = key.min.map_or(max.to_string(), |min| format!("{min} or {max}"));
            kind.normalize(value).map_err(|it| refuse(format!("{it}, or change {bounds}")))?
        }
        None => key.kind().normalize(value).map_err(refuse)?,
    };
    if name == START_AT.name && parse_start(&normalized).is_none() {
        return Err(refuse("write earliest, latest, or a time such as by_duration:PT12H".into()));
    }
    if name == DEAD_LETTER_TOPIC.name && !normalized.is_empty() {
        let key = ERRORS_DEADLETTERQUEUE_TOPIC_NAME_PREFIX;
        if check_topic_name(&normalized).is_err() || normalized.starts_with("__") {
            return Err(refuse("write a topic's name, which does not start with __".into()));
        }
        if !normalized.starts_with(values.get(key)) {
            return Err(refuse(format!("it must start with {key}={}", values.get(key))));
        }
    }
    Ok(normalized)
}

/// Checks what depends on several of the settings.
pub fn check(values: &Values, configs: &Configs) -> Result<(), SettingsError> {
    for of in [GroupType::Consumer, GroupType::Share, GroupType::Streams] {
        let names = [of.heartbeat_interval_key(), of.session_timeout_key()];
        let [interval, timeout] = names.map(|name| {
            i32::read(Some(&find(name).expect("it is listed").in_effect(values, configs)))
        });
        if interval >= timeout {
            let problem = format!("it must be less than {}={timeout}", names[1]);
            return Err(SettingsError::of_value(names[0], &interval.to_string(), problem));
        }
    }
    Ok(())
}

pub fn lock_duration(values: &Values, configs: &Configs) -> Duration {
    Millis::read(Some(&LOCK_DURATION.in_effect(values, configs)))
}

pub fn delivery_policy(values: &Values, configs: &Configs) -> DeliveryPolicy {
    let text = |key: GroupKey| key.in_effect(values, configs);
    let set = |key| Some(text(key)).filter(|it| !it.is_empty());
    let (millis, number) =
        (|key| Millis::read(Some(&text(key))), |key| usize::read(Some(&text(key))));
    DeliveryPolicy {
        lock_duration: lock_duration(values, configs),
        delivery_limit: number(DELIVERY_LIMIT) as u8,
        max_locks: number(MAX_LOCKS),
        may_renew: text(MAY_RENEW) == "true",
        start_at: parse_start(&text(START_AT)).unwrap_or(StartAt::Earliest),
        reads_committed: text(ISOLATION) == "read_committed",
        dead_letters: set(DEAD_LETTER_TOPIC)
            .map(|topic| DeadLetterQueue { topic, copies_records: text(COPIES_RECORDS) == "true" }),
        backoff: millis(BACKOFF),
        max_backoff: millis(MAX_BACKOFF),
        delay_header: set(DELAY_HEADER),
        max_waiting: number(MAX_WAITING),
    }
}

fn parse_start(text: &str) -> Option<StartAt> {
    match text {
        "earliest" => Some(StartAt::Earliest),
        "latest" => Some(StartAt::Latest),
        _ => parse_duration(text.strip_prefix("by_duration:")?).map(StartAt::Ago),
    }
}

/// ISO 8601's `PnDTnHnMn.nS`.
fn parse_duration(text: &str) -> Option<Duration> {
    let text = text.to_ascii_uppercase();
    let text = text.strip_prefix('P').filter(|it| !it.is_empty() && !it.ends_with('T'))?;
    let (date, time) = text.split_once('T').unwrap_or((text, ""));
    let (mut rests, mut seconds) = ([date, time], 0.0);
    for (part, unit, factor) in
        [(0, 'D', 86_400.0), (1, 'H', 3600.0), (1, 'M', 60.0), (1, 'S', 1.0)]
    {
        if let Some((number, rest)) = rests[part].split_once(unit) {
            number
                .chars()
                .all(|it| it.is_ascii_digit() || it == '.' && unit == 'S')
                .then_some(())?;
            seconds += factor * number.parse::<f64>().ok()?;
            rests[part] = rest;
        }
    }
    Duration::try_from_secs_f64(seconds).ok().filter(|_| rests == ["", ""])
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_duration_is_read_as_java_reads_it() {
        for (text, ms) in [("PT12H", 43_200_000), ("p1dt1m", 86_460_000), ("PT0.5S", 500)] {
            assert_eq!(parse_duration(text), Some(Duration::from_millis(ms)), "{text}");
        }
        for text in ["", "P", "PT", "1H", "P1H", "PT-1H", "PT1S1H", "P1Y", "PT1.5H", "PT1e9S"] {
            assert_eq!(parse_duration(text), None, "{text}");
        }
    }

    #[test]
    fn the_manual_lists_each_key() {
        let manual = include_str!("../../docs/reference/configuration.md");
        for key in KEYS {
            assert!(manual.contains(&format!("`{}`", key.name)), "{}", key.name);
        }
    }
}
