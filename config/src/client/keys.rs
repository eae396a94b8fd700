//! The property names of Kafka's Java clients and of librdkafka. Each list has spaces between names.

/// Ringmill's client takes these.
pub const TAKEN: &str = "acks allow.auto.create.topics auto.commit.interval.ms auto.offset.reset batch.size \
    bootstrap.servers buffer.memory check.crcs client.id compression.type default.api.timeout.ms \
    delivery.timeout.ms enable.auto.commit enable.idempotence fetch.max.bytes fetch.max.wait.ms \
    fetch.min.bytes group.id group.instance.id group.protocol heartbeat.interval.ms isolation.level \
    linger.ms max.block.ms max.in.flight.requests.per.connection max.partition.fetch.bytes \
    max.poll.interval.ms max.poll.records max.request.size metadata.max.age.ms \
    partition.assignment.strategy partitioner.class partitioner.ignore.keys receive.buffer.bytes \
    request.timeout.ms retries retry.backoff.ms sasl.mechanism security.protocol send.buffer.bytes \
    session.timeout.ms transaction.timeout.ms transactional.id";

/// These tune machinery that it lacks, or are about an application's own code. A name that ends in
/// a dot is a whole family.
pub const HARMLESS: &str = "api.version. auto.include.jmx.reporter batch.num.messages broker.address. \
    broker.version.fallback client.dns.lookup client.rack client.software. compression.gzip.level \
    compression.level compression.lz4.level compression.zstd.level config.providers \
    connections.max.idle.ms coordinator.query.interval.ms debug delivery.report.only.error \
    enable.auto.offset.store enable.metrics.push enable.partition.eof exclude.internal.topics \
    fetch.error.backoff.ms fetch.queue.backoff.ms group.remote.assignor key.deserializer \
    key.serializer log.connection.close log.queue log.thread.name log_level metadata.max.idle.ms \
    metadata.recovery. metric.reporters metrics. partitioner.adaptive.partitioning.enable \
    partitioner.availability.timeout.ms queue.buffering.max.kbytes queue.buffering.max.messages \
    queued.max.messages.kbytes queued.min.messages receive.message.max.bytes reconnect.backoff. \
    retry.backoff.max.ms sasl.kerberos. sasl.login.connect.timeout.ms sasl.login.read.timeout.ms \
    sasl.login.refresh. sasl.login.retry. sasl.oauthbearer.method socket.connection.setup. \
    socket.keepalive.enable socket.max.fails socket.nagle.disable socket.timeout.ms \
    ssl.keymanager.algorithm ssl.secure.random.implementation statistics.interval.ms \
    sticky.partitioning.linger.ms topic.metadata. value.deserializer value.serializer";

/// librdkafka's, each with Kafka's name for the same thing.
pub const RENAMED: [(&str, &str); 21] = [
    ("compression.codec", "compression.type"),
    ("fetch.message.max.bytes", "max.partition.fetch.bytes"),
    ("fetch.wait.max.ms", "fetch.max.wait.ms"),
    ("max.in.flight", "max.in.flight.requests.per.connection"),
    ("message.max.bytes", "max.request.size"),
    ("message.send.max.retries", "retries"),
    ("message.timeout.ms", "delivery.timeout.ms"),
    ("metadata.broker.list", "bootstrap.servers"),
    ("queue.buffering.max.ms", "linger.ms"),
    ("request.required.acks", "acks"),
    ("sasl.mechanisms", "sasl.mechanism"),
    ("sasl.oauthbearer.client.id", "sasl.oauthbearer.client.credentials.client.id"),
    ("sasl.oauthbearer.client.secret", "sasl.oauthbearer.client.credentials.client.secret"),
    ("socket.receive.buffer.bytes", "receive.buffer.bytes"),
    ("socket.send.buffer.bytes", "send.buffer.bytes"),
    ("ssl.ca.location", "ssl.truststore.location"),
    ("ssl.ca.pem", "ssl.truststore.certificates"),
    ("ssl.certificate.location", "ssl.keystore.certificate.chain"),
    ("ssl.certificate.pem", "ssl.keystore.certificate.chain"),
    ("ssl.key.location", "ssl.keystore.key"),
    ("ssl.key.pem", "ssl.keystore.key"),
];

/// librdkafka's values, each with its key and with Kafka's value. `None` is the default.
pub const RENAMED_VALUES: [(&str, &str, Option<&str>); 10] = [
    ("auto.offset.reset", "beginning", Some("earliest")),
    ("auto.offset.reset", "smallest", Some("earliest")),
    ("auto.offset.reset", "end", Some("latest")),
    ("auto.offset.reset", "largest", Some("latest")),
    ("auto.offset.reset", "error", Some("none")),
    ("receive.buffer.bytes", "0", None),
    ("send.buffer.bytes", "0", None),
    ("ssl.endpoint.identification.algorithm", "none", Some("")),
    ("ssl.trustmanager.algorithm", "PKIX", None),
    ("ssl.truststore.location", "probe", None),
];

/// Files carry these whether or not they use TLS, and none of them protects anything by itself.
pub const TLS_PREFERENCES: &str = "ssl.enabled.protocols ssl.endpoint.identification.algorithm \
    ssl.keystore.type ssl.protocol ssl.truststore.type";

pub fn has(list: &str, key: &str) -> bool {
    list.split(' ')
        .any(|name| if name.ends_with('.') { key.starts_with(name) } else { key == name })
}
