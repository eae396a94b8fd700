//! The settings of the coordinators, and of the topics that they keep their state in.

use std::{sync::Arc, time::Duration};

use ringmill_controller::{OFFSETS_TOPIC, TRANSACTIONS_TOPIC};
use ringmill_coordinator::{
    group::{Assignor, GroupSettings},
    transaction::TransactionSettings,
};
use ringmill_core::batch::Codec;

use super::{SettingsError, values::Values};

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct CoordinatorSettings {
    pub groups: Arc<GroupSettings>,
    pub offsets_topic: InternalTopic,
    pub transactions: TransactionSettings,
    pub transactions_topic: InternalTopic,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct InternalTopic {
    pub name: &'static str,
    pub partitions: i32,
    pub replication_factor: usize,
    /// The overrides that it is created with.
    pub configs: Vec<(String, String)>,
    pub codec: Codec,
    /// How long a reply waits for the other replicas.
    pub commit_timeout: Duration,
}

impl CoordinatorSettings {
    pub(super) fn read(values: &Values) -> Result<CoordinatorSettings, SettingsError> {
        let offsets_topic = InternalTopic {
            codec: Codec::ALL[values.number::<usize>("offsets.topic.compression.codec")],
            commit_timeout: Duration::from_millis(values.number("offsets.commit.timeout.ms")),
            ..InternalTopic::read(values, OFFSETS_TOPIC, "offsets.topic")
        };
        let mut transactions_topic =
            InternalTopic::read(values, TRANSACTIONS_TOPIC, "transaction.state.log");
        transactions_topic.configs.extend([
            ("min.insync.replicas".to_owned(), values.number("transaction.state.log.min.isr")),
            ("unclean.leader.election.enable".to_owned(), "false".to_owned()),
        ]);
        let transactions = TransactionSettings {
            max_timeout_ms: values.number("transaction.max.timeout.ms"),
            id_expiration_ms: values.number("transactional.id.expiration.ms"),
        };
        Ok(CoordinatorSettings {
            groups: Arc::new(groups(values)?),
            offsets_topic,
            transactions,
            transactions_topic,
        })
    }

    pub fn topics(&self) -> impl Iterator<Item = &InternalTopic> {
        [&self.offsets_topic, &self.transactions_topic].into_iter()
    }
}

impl InternalTopic {
    fn read(values: &Values, name: &'static str, prefix: &str) -> InternalTopic {
        let segment_bytes = values.number::<String>(&format!("{prefix}.segment.bytes"));
        let configs = [
            ("cleanup.policy", "compact"),
            ("compression.type", "producer"),
            ("segment.bytes", &segment_bytes),
        ];
        InternalTopic {
            name,
            partitions: values.number(&format!("{prefix}.num.partitions")),
            replication_factor: values.number(&format!("{prefix}.replication.factor")),
            configs: configs.map(|(key, value)| (key.to_owned(), value.to_owned())).into(),
            codec: Codec::None,
            commit_timeout: Duration::from_secs(5),
        }
    }
}

fn groups(values: &Values) -> Result<GroupSettings, SettingsError> {
    for (short, long, may_be_equal) in [
        ("group.min.session.timeout.ms", "group.max.session.timeout.ms", true),
        ("group.consumer.heartbeat.interval.ms", "group.consumer.session.timeout.ms", false),
    ] {
        let limit: i32 = values.number(long);
        if values.number::<i32>(short) > limit - i32::from(!may_be_equal) {
            let bound = if may_be_equal { "at most" } else { "less than" };
            return Err(values.error(short, format!("it must be {bound} {long}={limit}")));
        }
    }
    let protocols = values.list("group.coordinator.rebalance.protocols");
    if !protocols.contains(&"classic") {
        return Err(
            values.error("group.coordinator.rebalance.protocols", "it must include classic")
        );
    }
    let migrates = |direction| {
        [direction, "bidirectional"]
            .iter()
            .any(|it| values.is("group.consumer.migration.policy", it))
    };
    Ok(GroupSettings {
        session_timeouts_ms: values.number("group.min.session.timeout.ms")
            ..=values.number("group.max.session.timeout.ms"),
        initial_rebalance_delay_ms: values.number("group.initial.rebalance.delay.ms"),
        max_size: values.number("group.max.size"),
        has_consumer_protocol: protocols.contains(&"consumer"),
        consumer_session_timeout_ms: values.number("group.consumer.session.timeout.ms"),
        consumer_heartbeat_interval_ms: values.number("group.consumer.heartbeat.interval.ms"),
        consumer_assignment_interval_ms: values.number("group.consumer.assignment.interval.ms"),
        consumer_max_size: values.number("group.consumer.max.size"),
        assignors: assignors(values)?,
        may_upgrade: migrates("upgrade"),
        may_downgrade: migrates("downgrade"),
        offset_metadata_max_bytes: values.number("offset.metadata.max.bytes"),
        offsets_retention_ms: values.number::<i64>("offsets.retention.minutes") * 60_000,
        offsets_check_interval: Duration::from_millis(
            values.number("offsets.retention.check.interval.ms"),
        ),
    })
}

/// Kafka also takes the names of their classes.
fn assignors(values: &Values) -> Result<Vec<Assignor>, SettingsError> {
    let key = "group.consumer.assignors";
    let find = |item: &str| {
        let class = item.strip_prefix("org.apache.kafka.coordinator.group.assignor.");
        let name = class.and_then(|it| it.strip_suffix("Assignor")).unwrap_or(item);
        let found = Assignor::ALL.into_iter().find(|it| it.name().eq_ignore_ascii_case(name));
        found.ok_or_else(|| {
            values.error(key, "Ringmill loads no classes; write uniform, range or both")
        })
    };
    values.list(key).into_iter().map(find).collect()
}
