//! Kafka's broker keys that take no effect here. A name that ends in a dot is a whole family.

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Unsupported {
    /// Tunes the JVM, or machinery that Ringmill does not have or need.
    Harmless,
    NotBuilt,
    /// Harmless while every write is synced, and a broken promise otherwise.
    FlushBound,
    /// Ignoring it would leave the broker more open than its operator believes.
    Security,
    /// Refused with this advice.
    Refused(&'static str),
}

const HARMLESS: &[&str] = &[
    "background.threads",
    "controller.performance.",
    "controller.quorum.append.linger.ms",
    "controller.quorum.election.backoff.max.ms",
    "controller.quorum.fetch.",
    "controller.quorum.retry.backoff.ms",
    "controller.socket.timeout.ms",
    "delete.records.purgatory.purge.interval.requests",
    "early.start.listeners",
    "fetch.purgatory.purge.interval.requests",
    "internal.metadata.",
    "kafka.metrics.",
    "log.dir.failure.timeout.ms",
    "log.flush.offset.checkpoint.interval.ms",
    "log.flush.start.offset.checkpoint.interval.ms",
    "log.initial.task.delay.ms",
    "log.preallocate",
    "log.segment.delete.delay.ms",
    "metadata.log.max.snapshot.interval.ms",
    "metadata.log.segment.bytes",
    "metadata.log.segment.ms",
    "metadata.max.idle.interval.ms",
    "metadata.max.retention.bytes",
    "metadata.max.retention.ms",
    "metric.reporters",
    "metrics.num.samples",
    "metrics.recording.level",
    "metrics.sample.window.ms",
    "num.io.threads",
    "num.network.threads",
    "num.recovery.threads.per.data.dir",
    "num.replica.alter.log.dirs.threads",
    "num.replica.fetchers",
    "producer.id.expiration.check.interval.ms",
    "producer.purgatory.purge.interval.requests",
    "queued.max.requests",
    "replica.alter.log.dirs.io.max.bytes.per.second",
    "replica.fetch.min.bytes",
    "replica.socket.receive.buffer.bytes",
    "replication.quota.",
    "request.timeout.ms",
    "server.max.startup.time.ms",
    "socket.connection.setup.",
    "socket.listen.backlog.size",
    "unclean.leader.election.interval.ms",
    "unstable.api.versions.enable",
    "unstable.feature.versions.enable",
    // Kafka 4 ignores these too, but older files still carry them.
    "auto.include.jmx.reporter",
    "broker.id.generation.enable",
    "control.plane.listener.name",
    "controlled.shutdown.max.retries",
    "controlled.shutdown.retry.backoff.ms",
    "inter.broker.protocol.version",
    "leader.imbalance.per.broker.percentage",
    "log.message.downconversion.enable",
    "log.message.format.version",
    "log.message.timestamp.difference.max.ms",
    "password.encoder.",
    "reserved.broker.max.id",
    "zookeeper.",
];

const NOT_BUILT: &[&str] = &[
    // Retention, compaction and other work on logs.
    "compression.gzip.level",
    "compression.lz4.level",
    "compression.zstd.level",
    "cordoned.log.dirs",
    "log.cleaner.",
    "log.cleanup.policy",
    "log.retention.bytes",
    "log.retention.check.interval.ms",
    "log.retention.hours",
    "log.retention.minutes",
    "log.retention.ms",
    "log.roll.jitter.hours",
    "log.roll.jitter.ms",
    "max.decompressed.message.bytes",
    // Groups and transactions.
    "add.partitions.to.txn.",
    "errors.deadletterqueue.",
    "group.",
    "offset.metadata.max.bytes",
    "offsets.",
    "share.",
    "transaction.",
    "transactional.id.expiration.ms",
    // Quotas and client metrics.
    "alter.log.dirs.replication.quota.",
    "client.quota.callback.class",
    "controller.quota.",
    "max.connection.creation.rate",
    "max.connections",
    "max.connections.per.ip",
    "max.connections.per.ip.overrides",
    "quota.window.",
    "telemetry.max.bytes",
    // Tiered storage.
    "follower.fetch.last.tiered.offset.enable",
    "log.local.retention.",
    "log.remote.",
    "remote.",
    "rlmm.config.",
    "rsm.config.",
];

const FLUSH_BOUNDS: &[&str] =
    &["log.flush.interval.messages", "log.flush.interval.ms", "log.flush.scheduler.interval.ms"];

const SECURITY: &[&str] = &[
    "allow.everyone.if.no.acl.found",
    "alter.config.policy.class.name",
    "authorizer.class.name",
    "connection.failed.authentication.delay.ms",
    "connections.max.reauth.ms",
    "create.topic.policy.class.name",
    "delegation.token.",
    "listener.name.",
    "principal.builder.class",
    "sasl.",
    "security.inter.broker.protocol",
    "security.providers",
    "ssl.",
    "super.users",
];

const GROUPS: &[(&[&str], Unsupported)] = &[
    (HARMLESS, Unsupported::Harmless),
    (NOT_BUILT, Unsupported::NotBuilt),
    (FLUSH_BOUNDS, Unsupported::FlushBound),
    (SECURITY, Unsupported::Security),
    (
        &["config.providers", "config.providers."],
        Unsupported::Refused("Ringmill expands no variables; write the values themselves"),
    ),
    (&["host.name", "port"], Unsupported::Refused("write listeners=PLAINTEXT://host:port instead")),
    (
        &["advertised.host.name", "advertised.port"],
        Unsupported::Refused("write advertised.listeners=PLAINTEXT://host:port instead"),
    ),
];

/// `None` if Kafka has no such key either.
pub fn classify(key: &str, value: &str) -> Option<Unsupported> {
    let class = lookup(key)?;
    let asks_for_nothing = value.is_empty()
        || key == "security.inter.broker.protocol" && value.eq_ignore_ascii_case("PLAINTEXT");
    match class {
        Unsupported::Security | Unsupported::Refused(_) if asks_for_nothing => {
            Some(Unsupported::Harmless)
        }
        class => Some(class),
    }
}

fn lookup(key: &str) -> Option<Unsupported> {
    // Besides security keys, a listener can have its own connection limits and thread count.
    let per_listener = key.strip_prefix("listener.name.").and_then(|rest| rest.split_once('.'));
    let key = match per_listener {
        Some((_, key)) if key.starts_with("max.connection") || key == "num.network.threads" => key,
        _ => key,
    };
    let covers =
        |name: &&str| if name.ends_with('.') { key.starts_with(name) } else { key == *name };
    GROUPS.iter().find(|(names, _)| names.iter().any(covers)).map(|&(_, class)| class)
}

/// The keys that are listed in full.
pub fn names() -> impl Iterator<Item = &'static str> {
    GROUPS.iter().flat_map(|(names, _)| names.iter().copied()).filter(|name| !name.ends_with('.'))
}
