//! The producer's properties.

use std::time::Duration;

use ringmill_core::batch::Codec;

use crate::{
    Error,
    config::{UnreadProperties, invalid},
};

/// How many batches of a producer a broker remembers for each partition.
const IDEMPOTENCE_WINDOW: usize = 5;
const MAX_IN_FLIGHT: &str = "max.in.flight.requests.per.connection";

#[derive(Clone, Copy, Debug)]
pub struct Settings {
    pub acks: i16,
    pub batch_bytes: usize,
    pub buffer_bytes: usize,
    pub codec: Codec,
    pub delivery_timeout: Duration,
    pub idempotent: bool,
    pub linger: Duration,
    pub max_block: Duration,
    pub max_in_flight: usize,
    pub max_request_bytes: usize,
    pub metadata_max_age: Duration,
    pub partitioner: Partitioner,
    pub retries: usize,
    pub is_transactional: bool,
}

/// Where a record goes that names no partition.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Partitioner {
    /// Sticky for a record without a key.
    ByKey,
    Sticky,
    RoundRobin,
}

pub struct TransactionSettings {
    pub id: String,
    pub timeout_ms: i32,
    pub allows_v2: bool,
}

impl TransactionSettings {
    pub fn read(
        config: &mut UnreadProperties,
        settings: &mut Settings,
    ) -> Result<Option<Self>, Error> {
        let timeout_ms = config.int("transaction.timeout.ms", 60_000)? as i32;
        let versions = [("1", false), ("2", true)];
        let allows_v2 = config.choice("ringmill.transaction.version", &versions)?.unwrap_or(true);
        let Some(id) = config.name("transactional.id")? else { return Ok(None) };
        if !settings.idempotent {
            return Err(invalid("transactional.id", "transactions need idempotence"));
        }
        settings.is_transactional = true;
        Ok(Some(TransactionSettings { id, timeout_ms, allows_v2 }))
    }
}

impl Settings {
    pub fn read(config: &mut UnreadProperties) -> Result<Settings, Error> {
        let acks = config.choice("acks", &[("all", -1), ("-1", -1), ("0", 0), ("1", 1)])?;
        let acks = acks.unwrap_or(-1);
        let retries = config.int("retries", i32::MAX as usize)?;
        let max_in_flight = config.int(MAX_IN_FLIGHT, IDEMPOTENCE_WINDOW)?;
        // As in Java, weaker settings turn the default off, but contradict an explicit choice.
        let idempotent = match config.flag("enable.idempotence")? {
            Some(true) if acks != -1 => return Err(invalid("acks", "idempotence needs all")),
            Some(true) if retries == 0 => return Err(invalid("retries", "idempotence needs some")),
            chosen => chosen.unwrap_or(acks == -1 && retries > 0),
        };
        if max_in_flight == 0 || idempotent && max_in_flight > IDEMPOTENCE_WINDOW {
            return Err(invalid(
                MAX_IN_FLIGHT,
                "it must be at least 1, and with idempotence at most 5",
            ));
        }
        let buffer_bytes = config.number("buffer.memory", 32 << 20, isize::MAX as usize)?;
        let max_request_bytes = config.int("max.request.size", 1 << 20)?;
        let codecs = Codec::ALL.map(|codec| (codec.name(), codec));
        let round_robin = ["org.apache.kafka.clients.producer.RoundRobinPartitioner", "roundrobin"];
        let classes = round_robin.map(|name| (name, Partitioner::RoundRobin));
        let class = config.choice("partitioner.class", &classes)?;
        let ignores_keys = config.flag("partitioner.ignore.keys")?.unwrap_or(false);
        let built_in = if ignores_keys { Partitioner::Sticky } else { Partitioner::ByKey };
        Ok(Settings {
            acks,
            batch_bytes: config
                .int("batch.size", 16 << 10)?
                .min(max_request_bytes)
                .min(buffer_bytes),
            buffer_bytes,
            codec: config.choice("compression.type", &codecs)?.unwrap_or(Codec::None),
            delivery_timeout: config.millis("delivery.timeout.ms", 120_000)?,
            idempotent,
            linger: config.millis("linger.ms", 5)?,
            max_block: config.millis("max.block.ms", 60_000)?,
            max_in_flight,
            max_request_bytes,
            metadata_max_age: config.millis("metadata.max.age.ms", 300_000)?,
            partitioner: class.unwrap_or(built_in),
            retries,
            is_transactional: false,
        })
    }
}
