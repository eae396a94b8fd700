//! Kafka's broker keys that take no effect. A name that ends in a dot is a whole family, and the
//! first entry that fits a key counts.

use super::Section;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Unsupported {
    Ignored,
    /// Ignored while every write has an fsync, and refused otherwise.
    FlushSchedule,
    /// Unless its value is empty, or is `neutral`.
    Refused {
        neutral: &'static str,
        advice: &'static str,
    },
}

type Entry = (&'static str, Unsupported);

const fn ignored(name: &'static str) -> Entry {
    (name, Unsupported::Ignored)
}

const fn flush_schedule(name: &'static str) -> Entry {
    (name, Unsupported::FlushSchedule)
}

const fn refused(name: &'static str, neutral: &'static str, advice: &'static str) -> Entry {
    (name, Unsupported::Refused { neutral, advice })
}

const PRINCIPAL_BUILDER: &str =
    "org.apache.kafka.common.security.authenticator.DefaultKafkaPrincipalBuilder";
const NO_ASSERTIONS: &str = "Ringmill gets tokens only with a client's secret; remove this key";
const NO_JAVA: &str = "Ringmill runs no Java plug-ins; remove this key";
const NO_OVERRIDE: &str = "a listener has no such setting; check its spelling, or remove it";
const USE_ADVERTISED_LISTENERS: &str = "write advertised.listeners=PLAINTEXT://host:port instead";
const USE_LISTENERS: &str = "write listeners=PLAINTEXT://host:port instead";

pub static SECTIONS: &[Section<Entry>] = &[
    Section {
        title: "Refused: the broker would not do what its file says",
        introduction: "",
        keys: &[
            refused("advertised.host.name", "", USE_ADVERTISED_LISTENERS),
            refused("advertised.port", "", USE_ADVERTISED_LISTENERS),
            refused("client.quota.callback.class", "", NO_JAVA),
            refused("host.name", "", USE_LISTENERS),
            refused(
                "max.decompressed.message.bytes",
                "2147483639",
                "Ringmill limits whole batches; write ringmill.max.decompressed.batch.bytes instead",
            ),
            refused("port", "", USE_LISTENERS),
            refused(
                "transaction.two.phase.commit.enable",
                "false",
                "Ringmill has no two-phase commit; remove this key",
            ),
        ],
    },
    Section {
        title: "Refused: the broker would be less secure than its file says",
        introduction: "Of `listener.name.*`, only the keys of TLS and SASL above take effect.",
        keys: &[
            refused("alter.config.policy.class.name", "", NO_JAVA),
            refused("create.topic.policy.class.name", "", NO_JAVA),
            refused(
                "delegation.token.secret.key",
                "",
                "Ringmill has no delegation tokens; remove this key",
            ),
            refused("listener.name.", "", NO_OVERRIDE),
            refused("principal.builder.class", PRINCIPAL_BUILDER, NO_JAVA),
            refused("sasl.client.callback.handler.class", "", NO_JAVA),
            refused("sasl.login.class", "", NO_JAVA),
            refused("sasl.oauthbearer.assertion.", "", NO_ASSERTIONS),
            refused("sasl.oauthbearer.jwt.", "", NO_JAVA),
            refused("security.providers", "", NO_JAVA),
            refused("ssl.engine.factory.class", "", NO_JAVA),
            refused("ssl.provider", "", NO_JAVA),
            refused("ssl.trustmanager.algorithm", "PKIX", NO_JAVA),
        ],
    },
    Section {
        title: "Flush schedules",
        introduction: "Ignored under `ringmill.durability=sync`, which meets any of them, and refused under `write`.",
        keys: &[
            flush_schedule("log.flush.interval.messages"),
            flush_schedule("log.flush.interval.ms"),
            flush_schedule("log.flush.scheduler.interval.ms"),
        ],
    },
    Section {
        title: "Ignored: they tune the JVM, or machinery that Ringmill does not have or need",
        introduction: "",
        keys: &[
            ignored("add.partitions.to.txn."),
            ignored("background.threads"),
            ignored("compression.lz4.level"),
            ignored("controller.performance."),
            ignored("controller.quorum.append.linger.ms"),
            ignored("controller.quorum.election.backoff.max.ms"),
            ignored("controller.quorum.fetch."),
            ignored("controller.quorum.retry.backoff.ms"),
            ignored("controller.socket.timeout.ms"),
            ignored("delete.records.purgatory.purge.interval.requests"),
            ignored("early.start.listeners"),
            ignored("fetch.purgatory.purge.interval.requests"),
            ignored("group.consumer.assignor.offload.enable"),
            ignored("group.consumer.regex.refresh.interval.ms"),
            ignored("group.coordinator.append.linger.ms"),
            ignored("group.coordinator.background.threads"),
            ignored("group.coordinator.cached.buffer.max.bytes"),
            ignored("group.coordinator.threads"),
            ignored("group.share.assignor.offload.enable"),
            ignored("group.share.assignors"),
            ignored("group.share.dlq.manager.class.name"),
            ignored("group.share.initialize.retry.interval.ms"),
            ignored("group.share.persister.class.name"),
            ignored("group.streams.assignor.offload.enable"),
            ignored("group.streams.assignors"),
            ignored("internal.metadata."),
            ignored("kafka.metrics."),
            ignored("log.dir.failure.timeout.ms"),
            ignored("log.flush.offset.checkpoint.interval.ms"),
            ignored("log.flush.start.offset.checkpoint.interval.ms"),
            ignored("log.initial.task.delay.ms"),
            ignored("log.preallocate"),
            ignored("log.segment.delete.delay.ms"),
            ignored("metadata.log.max.snapshot.interval.ms"),
            ignored("metadata.log.segment.bytes"),
            ignored("metadata.log.segment.ms"),
            ignored("metadata.max.idle.interval.ms"),
            ignored("metadata.max.retention.bytes"),
            ignored("metadata.max.retention.ms"),
            ignored("metric.reporters"),
            ignored("metrics.num.samples"),
            ignored("metrics.recording.level"),
            ignored("metrics.sample.window.ms"),
            ignored("num.io.threads"),
            ignored("num.network.threads"),
            ignored("num.recovery.threads.per.data.dir"),
            ignored("num.replica.alter.log.dirs.threads"),
            ignored("num.replica.fetchers"),
            ignored("offsets.load.buffer.size"),
            ignored("producer.id.expiration.check.interval.ms"),
            ignored("producer.purgatory.purge.interval.requests"),
            ignored("queued.max.requests"),
            ignored("replica.fetch.min.bytes"),
            ignored("replica.socket.receive.buffer.bytes"),
            ignored("replication.quota."),
            ignored("request.timeout.ms"),
            ignored("sasl.login.connect.timeout.ms"),
            ignored("sasl.login.read.timeout.ms"),
            ignored("sasl.login.refresh."),
            ignored("sasl.login.retry."),
            ignored("sasl.oauthbearer.jwks.endpoint.retry.backoff.ms"),
            ignored("sasl.oauthbearer.scope.claim.name"),
            ignored("server.max.startup.time.ms"),
            ignored("share."),
            ignored("socket.connection.setup."),
            ignored("socket.listen.backlog.size"),
            ignored("ssl.allow."),
            ignored("ssl.keymanager.algorithm"),
            ignored("ssl.secure.random.implementation"),
            ignored("transaction.abort.timed.out.transaction.cleanup.interval.ms"),
            ignored("transaction.partition.verification.enable"),
            ignored("transaction.remove.expired.transaction.cleanup.interval.ms"),
            ignored("transaction.state.log.load.buffer.size"),
            ignored("unclean.leader.election.interval.ms"),
            ignored("unstable.api.versions.enable"),
            ignored("unstable.feature.versions.enable"),
        ],
    },
    Section {
        title: "Ignored: they tune Kafka's plug-ins for tiered storage, which is built in here",
        introduction: "",
        keys: &[
            ignored("follower.fetch.last.tiered.offset.enable"),
            ignored("log.remote.copy.lag."),
            ignored("remote.list.offsets.request.timeout.ms"),
            ignored("remote.log.index."),
            ignored("remote.log.manager.copier."),
            ignored("remote.log.manager.copy.quota."),
            ignored("remote.log.manager.expiration."),
            ignored("remote.log.manager.fetch.quota."),
            ignored("remote.log.manager.follower."),
            ignored("remote.log.manager.task.retry."),
            ignored("remote.log.manager.thread.pool.size"),
            ignored("remote.log.metadata."),
            ignored("remote.log.reader."),
            ignored("remote.log.storage.manager."),
            ignored("rlmm.config."),
            ignored("rsm.config."),
        ],
    },
    Section {
        title: "Ignored: they tune a feature that is absent, and that no client is offered",
        introduction: "",
        keys: &[
            ignored("alter.log.dirs.replication.quota."),
            ignored("delegation.token."),
            ignored("group.streams.acceptable.recovery.lag"),
            ignored("group.streams.max.warmup.replicas"),
            ignored("group.streams.min.task.offset.interval.ms"),
            ignored("group.streams.num.warmup.replicas"),
            ignored("group.streams.rack.aware.assignment.tags"),
            ignored("group.streams.task.offset.interval.ms"),
            ignored("group.streams.topology.description.plugin.class"),
            ignored("sasl.kerberos."),
            ignored("telemetry.max.bytes"),
        ],
    },
    Section {
        title: "Ignored: Kafka 4 ignores them too",
        introduction: "Older files still carry them.",
        keys: &[
            ignored("auto.include.jmx.reporter"),
            ignored("broker.id.generation.enable"),
            ignored("control.plane.listener.name"),
            ignored("controlled.shutdown.max.retries"),
            ignored("controlled.shutdown.retry.backoff.ms"),
            ignored("inter.broker.protocol.version"),
            ignored("leader.imbalance.per.broker.percentage"),
            ignored("log.message.downconversion.enable"),
            ignored("log.message.format.version"),
            ignored("log.message.timestamp.difference.max.ms"),
            ignored("offsets.commit.required.acks"),
            ignored("password.encoder."),
            ignored("reserved.broker.max.id"),
            ignored("zookeeper."),
        ],
    },
];
