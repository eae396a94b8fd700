//! The broker's keys that take effect.

use ringmill_core::batch::TimestampType;
use ringmill_net::{keys, properties::Protocol, tls::ClientAuth};
use ringmill_storage::Durability;

use super::{
    keys::{BrokerKey, Setting, UNLIMITED, key, optional},
    kind::{
        Kind::{Boolean, Choice, Double, Int, List, Long, Secret, Text, Words},
        int_from,
    },
    types::{
        CleanupPolicy, Compression, Items, Micros, MigrationPolicy, Millis, Positive, Seconds, Str,
        Type,
    },
};

const MIB: i32 = 1 << 20;
const RACK_AWARE_SELECTOR: &str = "org.apache.kafka.common.replica.RackAwareReplicaSelector";
const AUTHORIZER: &str = "org.apache.kafka.metadata.authorizer.StandardAuthorizer";

sections! {
    Setting, BrokerKey:

    "The node", "" {
        /// This node's id. A log directory belongs to the id that first used it.
        NODE_ID: i32 = key("node.id", int_from(0), "1");
        /// Another name for `node.id`.
        BROKER_ID: Option<i32> = optional("broker.id", int_from(-1));
        /// This broker's rack. Replicas are spread over racks, and consumers may fetch from their
        /// own.
        BROKER_RACK: Option<Str> = optional("broker.rack", Text);
        /// `broker`, `controller`, or both.
        PROCESS_ROLES: Items = key("process.roles", List, "broker,controller");
        /// The names of [the providers](configuration.md#secrets) that values may refer to.
        CONFIG_PROVIDERS: Items = optional(ringmill_net::providers::KEY, List);
        /// [The log directories](storage.md#multiple-log-directories), created if needed. None may
        /// be one that Apache Kafka wrote.
        LOG_DIRS: Items = key("log.dirs", List, "ringmill-data");
        /// The log directory, used when `log.dirs` is not set.
        LOG_DIR: Items = optional("log.dir", List);
        /// The log directories that [get no new replicas](storage.md#cordoning-a-directory), or `*`
        /// for all. At run time it can be set only for one broker.
        CORDONED_LOG_DIRS: Items = optional("cordoned.log.dirs", List).dynamic();
        /// The directory with the node's metadata. Unset, it is the first of `log.dirs`.
        METADATA_LOG_DIR: Option<Str> = optional("metadata.log.dir", Text);
        /// How many bytes of metadata log lead to a new snapshot.
        METADATA_LOG_MAX_RECORD_BYTES_BETWEEN_SNAPSHOTS: u64 =
            key("metadata.log.max.record.bytes.between.snapshots", Long(1), "20971520");
    }

    "The cluster", "[Running a cluster](../guides/cluster.md) shows these in use." {
        /// The id that clients see, if this controller bootstraps the cluster. Unset, it is random.
        RINGMILL_CLUSTER_ID: Option<Str> = optional("ringmill.cluster.id", Text);
        /// The controllers, as `id@host:port`. A controller must be among them. A new cluster is
        /// bootstrapped by all that are listed.
        CONTROLLER_QUORUM_VOTERS: Items = optional("controller.quorum.voters", List);
        /// The controllers, as `host:port`, used when `controller.quorum.voters` is not set. With
        /// neither, the node is a cluster of one.
        CONTROLLER_QUORUM_BOOTSTRAP_SERVERS: Items =
            optional("controller.quorum.bootstrap.servers", List);
        /// Whether a controller that is not a voter becomes one by itself, once after each start.
        CONTROLLER_QUORUM_AUTO_JOIN_ENABLE: bool =
            key("controller.quorum.auto.join.enable", Boolean, "false");
        /// A controller starts an election after hearing from no leader for between this and twice
        /// this.
        CONTROLLER_QUORUM_ELECTION_TIMEOUT_MS: Millis =
            key("controller.quorum.election.timeout.ms", int_from(50), "1000");
        /// How long a node waits for a silent controller before it retries.
        CONTROLLER_QUORUM_REQUEST_TIMEOUT_MS: Millis =
            key("controller.quorum.request.timeout.ms", int_from(50), "2000");
        /// How often a broker sends the controller a heartbeat.
        BROKER_HEARTBEAT_INTERVAL_MS: Millis =
            key("broker.heartbeat.interval.ms", int_from(1), "2000");
        /// The controller fences a broker that is silent for this long.
        BROKER_SESSION_TIMEOUT_MS: Millis = key("broker.session.timeout.ms", int_from(1), "9000");
        /// How long a broker waits for another process with its id to go away. For a quorum it
        /// waits without limit.
        INITIAL_BROKER_REGISTRATION_TIMEOUT_MS: Millis =
            key("initial.broker.registration.timeout.ms", int_from(0), "60000");
        /// Whether SIGTERM, SIGINT or SIGHUP first moves leadership to other brokers, which takes
        /// 5 s at most.
        CONTROLLED_SHUTDOWN_ENABLE: bool = key("controlled.shutdown.enable", Boolean, "true");
        /// Whether the controller gives partitions back to their preferred leaders.
        AUTO_LEADER_REBALANCE_ENABLE: bool = key("auto.leader.rebalance.enable", Boolean, "true");
        /// How often the controller looks for partitions that their preferred replica does not
        /// lead.
        LEADER_IMBALANCE_CHECK_INTERVAL_SECONDS: Seconds =
            key("leader.imbalance.check.interval.seconds", int_from(1), "300");
        /// Whether the controller [moves replicas by itself](replication.md#automatic-rebalancing)
        /// when a broker joins or stays away. Set it on every node.
        RINGMILL_AUTO_REBALANCE: bool = key("ringmill.auto.rebalance", Boolean, "false");
        /// How long the set of running brokers must be unchanged before it does so.
        RINGMILL_AUTO_REBALANCE_DELAY_MS: Millis =
            key("ringmill.auto.rebalance.delay.ms", Long(100), "600000");
        /// With `ringmill.auto.rebalance`, the throttle of all reassignments, in each direction
        /// for which no `*.replication.throttled.rate` is set.
        RINGMILL_AUTO_REBALANCE_BYTES_PER_SECOND: u64 =
            key("ringmill.auto.rebalance.bytes.per.second", Long(1), "50000000").dynamic();
    }

    "Replication", "" {
        /// The listener that followers fetch from, and that the controller probes. Unset, it is
        /// `PLAINTEXT`, or else the first listener.
        INTER_BROKER_LISTENER_NAME: Option<Str> = optional("inter.broker.listener.name", Text);
        /// A follower that has not caught up for this long leaves the ISR, within a quarter as long
        /// again.
        REPLICA_LAG_TIME_MAX_MS: Millis = key("replica.lag.time.max.ms", Long(10), "30000");
        /// How long a follower's fetch waits at an idle leader.
        REPLICA_FETCH_WAIT_MAX_MS: Millis = key("replica.fetch.wait.max.ms", int_from(1), "500");
        /// The longest pause after a failed fetch. The first is 5 ms.
        REPLICA_FETCH_BACKOFF_MS: Millis = key("replica.fetch.backoff.ms", int_from(1), "1000");
        /// The most bytes of records for one partition in a follower's fetch, or one batch if that
        /// is larger.
        REPLICA_FETCH_MAX_BYTES: i32 = key("replica.fetch.max.bytes", int_from(0), "1048576");
        /// The most bytes of records for all partitions in a follower's fetch.
        REPLICA_FETCH_RESPONSE_MAX_BYTES: i32 =
            key("replica.fetch.response.max.bytes", int_from(0), "10485760");
        /// How long a follower waits for a silent leader before it reconnects.
        REPLICA_SOCKET_TIMEOUT_MS: Millis = key("replica.socket.timeout.ms", int_from(1), "30000");
        /// How often high watermarks are checkpointed for the next start.
        REPLICA_HIGH_WATERMARK_CHECKPOINT_INTERVAL_MS: Millis =
            key("replica.high.watermark.checkpoint.interval.ms", Long(1), "5000");
        /// Kafka's rack-aware selector sends a consumer to a follower in its `client.rack`.
        REPLICA_SELECTOR_CLASS: Option<Str> =
            optional("replica.selector.class", Choice(&[RACK_AWARE_SELECTOR]));
        /// The bytes per second that this broker sends to [throttled replicas](#topic-settings)
        /// outside the ISR. Unset, there is no limit.
        LEADER_REPLICATION_THROTTLED_RATE: Option<u64> =
            optional("leader.replication.throttled.rate", Long(0)).dynamic();
        /// The bytes per second that this broker fetches for throttled replicas outside the ISR.
        /// Unset, there is no limit.
        FOLLOWER_REPLICATION_THROTTLED_RATE: Option<u64> =
            optional("follower.replication.throttled.rate", Long(0)).dynamic();
        /// The bytes per second that this broker copies
        /// [between its log directories](storage.md#moving-a-replica-to-another-directory). Unset,
        /// there is no limit.
        REPLICA_ALTER_LOG_DIRS_IO_MAX_BYTES_PER_SECOND: Option<u64> =
            optional("replica.alter.log.dirs.io.max.bytes.per.second", Long(0)).dynamic();
    }

    "Links", "[Links](links.md) has the rules." {
        /// The passphrase under which links' passwords and keys are encrypted in the metadata. It
        /// needs 16 characters, and must be the same on all brokers.
        RINGMILL_LINK_SECRET: Option<Str> = optional("ringmill.link.secret", Secret);
        /// How often a link looks at its source's topics, groups, ACLs and quotas.
        RINGMILL_LINK_SYNC_INTERVAL_MS: Millis =
            key("ringmill.link.sync.interval.ms", int_from(10), "5000");
    }

    "Connections and requests", "" {
        /// A list of `NAME://host:port`. An empty host or `0.0.0.0` is every interface, with IPv6
        /// too, and port 0 is any free port.
        LISTENERS: Items = key("listeners", List, "PLAINTEXT://127.0.0.1:9092");
        /// Where clients are told to connect. Unset, it is as `listeners`. An empty host is the
        /// machine's canonical name, and port 0 is the bound port. `0.0.0.0` is refused.
        ADVERTISED_LISTENERS: Items = optional("advertised.listeners", List);
        /// `NAME:PROTOCOL` pairs, for listeners with names of your own, and for
        /// [the controller's](security.md#between-nodes). A protocol is `PLAINTEXT`, `SSL`,
        /// `SASL_PLAINTEXT` or `SASL_SSL`.
        LISTENER_SECURITY_PROTOCOL_MAP: Option<Str> =
            optional("listener.security.protocol.map", Text);
        /// The listeners that are the controller's. The listed controllers are reached on the first.
        CONTROLLER_LISTENER_NAMES: Items = key("controller.listener.names", List, "CONTROLLER");
        /// A larger request closes its connection.
        SOCKET_REQUEST_MAX_BYTES: usize = key("socket.request.max.bytes", int_from(1), "104857600");
        /// `SO_SNDBUF`. -1 leaves it to the kernel's tuning; Kafka's default is 102400.
        SOCKET_SEND_BUFFER_BYTES: Positive<usize> =
            key("socket.send.buffer.bytes", int_from(-1), "-1");
        /// `SO_RCVBUF`. -1 leaves it to the kernel's tuning; Kafka's default is 102400.
        SOCKET_RECEIVE_BUFFER_BYTES: Positive<usize> =
            key("socket.receive.buffer.bytes", int_from(-1), "-1");
        /// An idle connection is closed after this long. -1 is never.
        CONNECTIONS_MAX_IDLE_MS: i64 = key("connections.max.idle.ms", Long(-1), "600000");
        /// Connections beyond this many wait to be accepted. Of several listeners, the inter-broker
        /// listener is exempt.
        MAX_CONNECTIONS: usize = key("max.connections", int_from(1), "2147483647").dynamic();
        /// New connections beyond this many a second wait to be accepted. Of several listeners, the
        /// inter-broker listener is exempt.
        MAX_CONNECTION_CREATION_RATE: u32 =
            key("max.connection.creation.rate", int_from(0), "2147483647").dynamic();
        /// Connections from one address beyond this many are closed at once.
        MAX_CONNECTIONS_PER_IP: usize =
            key("max.connections.per.ip", int_from(0), "2147483647").dynamic();
        /// `host:count` pairs that replace `max.connections.per.ip` for those hosts. Names are
        /// resolved at startup.
        MAX_CONNECTIONS_PER_IP_OVERRIDES: Items =
            optional("max.connections.per.ip.overrides", List);
        /// Memory for requests in progress, at least `socket.request.max.bytes`. -1 takes its share
        /// of [the budget](limits.md#memory).
        QUEUED_MAX_REQUEST_BYTES: Positive<u64> = key("queued.max.request.bytes", Long(-1), "-1");
        /// The most records in one Fetch response, in bytes. More than 1 GiB counts as 1 GiB.
        FETCH_MAX_BYTES: usize = key("fetch.max.bytes", int_from(1024), "57671680");
        /// How many fetch sessions are kept.
        MAX_INCREMENTAL_FETCH_SESSION_CACHE_SLOTS: usize =
            key("max.incremental.fetch.session.cache.slots", int_from(0), "1000");
        /// The most partitions in one DescribeTopicPartitions response.
        MAX_REQUEST_PARTITION_SIZE_LIMIT: usize =
            key("max.request.partition.size.limit", int_from(1), "2000");
        /// An idle client saves up quota for one window less than this.
        QUOTA_WINDOW_NUM: u32 = key("quota.window.num", int_from(1), "11");
        /// The window of [a quota](limits.md#quotas).
        QUOTA_WINDOW_SIZE_SECONDS: Seconds = key("quota.window.size.seconds", int_from(1), "1");
        /// A client may use this many windows of its `controller_mutation_rate` at once.
        CONTROLLER_QUOTA_WINDOW_NUM: u32 = key("controller.quota.window.num", int_from(1), "11");
        /// The length of such a window.
        CONTROLLER_QUOTA_WINDOW_SIZE_SECONDS: Seconds =
            key("controller.quota.window.size.seconds", int_from(1), "1");
        /// How long a partition remembers a silent idempotent producer.
        PRODUCER_ID_EXPIRATION_MS: i64 = key("producer.id.expiration.ms", int_from(1), "86400000");
    }

    "TLS", "Any key of TLS or SASL can be written as `listener.name.NAME.KEY`, for one listener. \
        [Security](security.md) has the rules of this section and the next two." {
        /// `JKS`, `PKCS12` or `PEM`. A store is read as what it is, whichever is written.
        SSL_KEYSTORE_TYPE: Str = key(keys::SSL_KEYSTORE_TYPE, Text, "JKS");
        /// A store with the private key and its certificate chain.
        SSL_KEYSTORE_LOCATION: Option<Str> = optional(keys::SSL_KEYSTORE_LOCATION, Text);
        /// The password of a JKS or PKCS12 keystore.
        SSL_KEYSTORE_PASSWORD: Option<Str> = optional(keys::SSL_KEYSTORE_PASSWORD, Secret);
        /// The password of the key in a JKS store or in PEM. Unset, it is `ssl.keystore.password`.
        SSL_KEY_PASSWORD: Option<Str> = optional(keys::SSL_KEY_PASSWORD, Secret);
        /// The private key as text, instead of `ssl.keystore.location`.
        SSL_KEYSTORE_KEY: Option<Str> = optional(keys::SSL_KEYSTORE_KEY, Secret);
        /// The certificate chain of `ssl.keystore.key`, as text.
        SSL_KEYSTORE_CERTIFICATE_CHAIN: Option<Str> =
            optional(keys::SSL_KEYSTORE_CERTIFICATE_CHAIN, Secret);
        /// The same for the truststore.
        SSL_TRUSTSTORE_TYPE: Str = key(keys::SSL_TRUSTSTORE_TYPE, Text, "JKS");
        /// A file with [the authorities and single certificates](security.md#tls) that are trusted.
        SSL_TRUSTSTORE_LOCATION: Option<Str> = optional(keys::SSL_TRUSTSTORE_LOCATION, Text);
        /// The password of a JKS or PKCS12 truststore.
        SSL_TRUSTSTORE_PASSWORD: Option<Str> = optional(keys::SSL_TRUSTSTORE_PASSWORD, Secret);
        /// The trusted certificates as text, instead of `ssl.truststore.location`.
        SSL_TRUSTSTORE_CERTIFICATES: Option<Str> =
            optional(keys::SSL_TRUSTSTORE_CERTIFICATES, Secret);
        /// Whether a client is asked for a certificate, and whether it must have one.
        SSL_CLIENT_AUTH: ClientAuth = key("ssl.client.auth", ClientAuth::KIND, "none");
        /// How a certificate's subject becomes a user name.
        SSL_PRINCIPAL_MAPPING_RULES: Str = key("ssl.principal.mapping.rules", Text, "DEFAULT");
        /// If it is empty, this node does not verify other nodes' host names.
        SSL_ENDPOINT_IDENTIFICATION_ALGORITHM: Str =
            key(keys::SSL_ENDPOINT_IDENTIFICATION_ALGORITHM, Text, "https").may_be_empty();
        /// The newest TLS version that this node asks for.
        SSL_PROTOCOL: Str = key(keys::SSL_PROTOCOL, Text, "TLSv1.3");
        /// The TLS versions that this node accepts.
        SSL_ENABLED_PROTOCOLS: Items = key(keys::SSL_ENABLED_PROTOCOLS, List, "TLSv1.2,TLSv1.3");
        /// The allowed cipher suites, by Java's names. Unset, all are allowed.
        SSL_CIPHER_SUITES: Items = optional(keys::SSL_CIPHER_SUITES, List);
    }

    "SASL", "" {
        /// Any of `PLAIN`, `SCRAM-SHA-256`, `SCRAM-SHA-512` and `OAUTHBEARER`.
        SASL_ENABLED_MECHANISMS: Items = optional("sasl.enabled.mechanisms", List);
        /// PLAIN's users, and how this node logs in. Write it as
        /// `listener.name.NAME.MECHANISM.sasl.jaas.config`.
        SASL_JAAS_CONFIG: Option<Str> = optional(keys::SASL_JAAS_CONFIG, Secret);
        /// The largest frame before a login. Kafka's default is 524288.
        SASL_SERVER_MAX_RECEIVE_SIZE: usize =
            key("sasl.server.max.receive.size", int_from(1024), "32768");
        /// How long a session lasts before the client must re-authenticate. 0 is no limit.
        CONNECTIONS_MAX_REAUTH_MS: Millis = key("connections.max.reauth.ms", Long(0), "0");
        /// Only Kafka's own handlers are accepted.
        SASL_SERVER_CALLBACK_HANDLER_CLASS: Option<Str> =
            optional("sasl.server.callback.handler.class", Text);
        /// The JWKS that tokens are verified with: an `https:`, `http:` or `file:` URL.
        SASL_OAUTHBEARER_JWKS_ENDPOINT_URL: Option<Str> =
            optional("sasl.oauthbearer.jwks.endpoint.url", Text);
        /// How often the JWKS is read.
        SASL_OAUTHBEARER_JWKS_ENDPOINT_REFRESH_MS: Millis =
            key("sasl.oauthbearer.jwks.endpoint.refresh.ms", Long(1), "3600000");
        /// The pause before the JWKS is read again, after a failure or for an unknown key.
        SASL_OAUTHBEARER_JWKS_ENDPOINT_RETRY_BACKOFF_MAX_MS: Millis =
            key("sasl.oauthbearer.jwks.endpoint.retry.backoff.max.ms", Long(0), "10000");
        /// A token must name one of these audiences.
        SASL_OAUTHBEARER_EXPECTED_AUDIENCE: Items =
            optional("sasl.oauthbearer.expected.audience", List);
        /// A token must name this issuer.
        SASL_OAUTHBEARER_EXPECTED_ISSUER: Option<Str> =
            optional("sasl.oauthbearer.expected.issuer", Text);
        /// Whether the node starts without an expected audience.
        SASL_OAUTHBEARER_ALLOW_UNVERIFIED_AUDIENCE: bool =
            key("sasl.oauthbearer.allow.unverified.audience", Boolean, "false");
        /// Whether the node starts without an expected issuer.
        SASL_OAUTHBEARER_ALLOW_UNVERIFIED_ISSUER: bool =
            key("sasl.oauthbearer.allow.unverified.issuer", Boolean, "false");
        /// The leeway for a token's times.
        SASL_OAUTHBEARER_CLOCK_SKEW_SECONDS: Seconds =
            key("sasl.oauthbearer.clock.skew.seconds", int_from(0), "30");
        /// The claim that names the user.
        SASL_OAUTHBEARER_SUB_CLAIM_NAME: Str = key("sasl.oauthbearer.sub.claim.name", Text, "sub");
        /// Only Kafka's `OAuthBearerLoginCallbackHandler` is accepted.
        SASL_LOGIN_CALLBACK_HANDLER_CLASS: Option<Str> =
            optional(keys::SASL_LOGIN_CALLBACK_HANDLER_CLASS, Text);
        /// Where this node gets its own token.
        SASL_OAUTHBEARER_TOKEN_ENDPOINT_URL: Option<Str> =
            optional(keys::SASL_OAUTHBEARER_TOKEN_ENDPOINT_URL, Text);
        /// The client id with which this node asks for its token.
        SASL_OAUTHBEARER_CLIENT_CREDENTIALS_CLIENT_ID: Option<Str> =
            optional(keys::SASL_OAUTHBEARER_CLIENT_CREDENTIALS_CLIENT_ID, Text);
        /// The client secret with which this node asks for its token.
        SASL_OAUTHBEARER_CLIENT_CREDENTIALS_CLIENT_SECRET: Option<Str> =
            optional(keys::SASL_OAUTHBEARER_CLIENT_CREDENTIALS_CLIENT_SECRET, Secret);
        /// The scope that this node asks for.
        SASL_OAUTHBEARER_SCOPE: Option<Str> = optional(keys::SASL_OAUTHBEARER_SCOPE, Text);
    }

    "Authentication and authorization", "" {
        /// Instead of `inter.broker.listener.name`: the listener that is named after this protocol.
        SECURITY_INTER_BROKER_PROTOCOL: Option<Protocol> =
            optional("security.inter.broker.protocol", Protocol::KIND);
        /// The SASL mechanism with which this node logs in to brokers.
        SASL_MECHANISM_INTER_BROKER_PROTOCOL: Option<Str> =
            optional("sasl.mechanism.inter.broker.protocol", Text);
        /// The SASL mechanism with which this node logs in to controllers.
        SASL_MECHANISM_CONTROLLER_PROTOCOL: Option<Str> =
            optional("sasl.mechanism.controller.protocol", Text);
        /// The pause before a failed login is answered.
        CONNECTION_FAILED_AUTHENTICATION_DELAY_MS: Millis =
            key("connection.failed.authentication.delay.ms", int_from(0), "100");
        /// Kafka's `StandardAuthorizer` turns ACLs on.
        AUTHORIZER_CLASS_NAME: Option<Str> =
            optional("authorizer.class.name", Choice(&[AUTHORIZER]));
        /// Principals that may do anything, with `;` between them.
        SUPER_USERS: Option<Str> = optional("super.users", Text);
        /// Whether a resource without any ACL is open to everyone.
        ALLOW_EVERYONE_IF_NO_ACL_FOUND: bool =
            key("allow.everyone.if.no.acl.found", Boolean, "false");
        /// [The first SCRAM users](security.md#the-first-users) of a new cluster.
        RINGMILL_INITIAL_SCRAM_USERS: Option<Str> =
            optional("ringmill.initial.scram.users", Secret);
        /// How long a new connection has for its handshake and its login.
        RINGMILL_AUTHENTICATION_TIMEOUT_MS: Millis =
            key("ringmill.authentication.timeout.ms", int_from(1), "10000");
        /// How often keystores and truststores are read again.
        RINGMILL_SSL_RELOAD_INTERVAL_MS: Millis =
            key("ringmill.ssl.reload.interval.ms", int_from(1), "10000");
    }

    "Defaults for topics", "" {
        /// Whether a client's Metadata request may create a topic, unless its creation
        /// [was just rejected](configuration.md#after-a-rejected-topic-creation).
        AUTO_CREATE_TOPICS_ENABLE: bool = key("auto.create.topics.enable", Boolean, "true");
        /// Whether topics may be deleted.
        DELETE_TOPIC_ENABLE: bool = key("delete.topic.enable", Boolean, "true");
        /// The partitions of a topic that is created without a count.
        NUM_PARTITIONS: i32 = key("num.partitions", int_from(1), "1");
        /// The replicas of a topic that is created without a replication factor.
        DEFAULT_REPLICATION_FACTOR: i16 =
            key("default.replication.factor", Int(1, i16::MAX as i32), "1");
        /// With a smaller ISR, `acks=all` is refused and nothing new is committed. Capped at a
        /// partition's replica count.
        MIN_INSYNC_REPLICAS: u32 = key("min.insync.replicas", int_from(1), "1").cluster_wide();
        /// Whether a replica that may lack committed records can lead. The controller's value
        /// counts.
        UNCLEAN_LEADER_ELECTION_ENABLE: bool =
            key("unclean.leader.election.enable", Boolean, "false").cluster_wide();
        /// `producer` stores batches as they were sent. Any other value converts batches that have
        /// another codec, at a cost in CPU.
        COMPRESSION_TYPE: Compression =
            key("compression.type", Compression::KIND, "producer").dynamic();
        /// The gzip level for batches that the broker converts or compacts. -1 is zlib's default.
        COMPRESSION_GZIP_LEVEL: i32 = key("compression.gzip.level", Int(-1, 9), "-1").dynamic();
        /// The zstd level for batches that the broker converts or compacts.
        COMPRESSION_ZSTD_LEVEL: i32 =
            key("compression.zstd.level", Int(-131_072, 22), "3").dynamic();
        /// The largest batch, as sent.
        MESSAGE_MAX_BYTES: usize = key("message.max.bytes", int_from(0), "1048588").dynamic();
        /// A segment rolls at this size.
        LOG_SEGMENT_BYTES: u32 = key("log.segment.bytes", int_from(MIB), "1073741824").dynamic();
        /// A segment rolls at this age.
        LOG_ROLL_MS: Option<i64> = optional("log.roll.ms", Long(1)).dynamic();
        /// The same in hours, used when `log.roll.ms` is not set.
        LOG_ROLL_HOURS: i32 = key("log.roll.hours", int_from(1), "168");
        /// Each partition rolls earlier by a random time up to this.
        LOG_ROLL_JITTER_MS: Option<i64> = optional("log.roll.jitter.ms", Long(0)).dynamic();
        /// The same in hours, used when `log.roll.jitter.ms` is not set.
        LOG_ROLL_JITTER_HOURS: i32 = key("log.roll.jitter.hours", int_from(0), "0");
        /// A segment rolls when an index reaches this size.
        LOG_INDEX_SIZE_MAX_BYTES: u32 =
            key("log.index.size.max.bytes", int_from(4), "10485760").dynamic();
        /// The bytes of log between two index entries.
        LOG_INDEX_INTERVAL_BYTES: u32 =
            key("log.index.interval.bytes", int_from(0), "4096").dynamic();
        /// `CreateTime` keeps the producer's timestamps; `LogAppendTime` sets the broker's.
        LOG_MESSAGE_TIMESTAMP_TYPE: TimestampType =
            key("log.message.timestamp.type", TimestampType::KIND, "CreateTime").dynamic();
        /// How far in the past a `CreateTime` timestamp may be.
        LOG_MESSAGE_TIMESTAMP_BEFORE_MAX_MS: i64 =
            key("log.message.timestamp.before.max.ms", Long(0), UNLIMITED).dynamic();
        /// How far in the future a `CreateTime` timestamp may be.
        LOG_MESSAGE_TIMESTAMP_AFTER_MAX_MS: i64 =
            key("log.message.timestamp.after.max.ms", Long(0), "3600000").dynamic();
    }

    "Retention and compaction", "[Storage](storage.md#retention) has the rules." {
        /// `delete`, `compact`, or both. Empty keeps every record.
        LOG_CLEANUP_POLICY: CleanupPolicy =
            key("log.cleanup.policy", CleanupPolicy::KIND, "delete").dynamic().may_be_empty();
        /// A segment is deleted when its newest record is this old. -1 is never, and 0 is refused.
        LOG_RETENTION_MS: Option<i64> = optional("log.retention.ms", Long(-1)).dynamic();
        /// The same in minutes, used when `log.retention.ms` is not set.
        LOG_RETENTION_MINUTES: Option<i32> = optional("log.retention.minutes", int_from(-1));
        /// The same in hours, used when neither `log.retention.ms` nor `log.retention.minutes` is
        /// set.
        LOG_RETENTION_HOURS: i32 = key("log.retention.hours", int_from(-1), "168");
        /// A partition's oldest segment is deleted if the rest have this many bytes. Any negative
        /// number is no limit.
        LOG_RETENTION_BYTES: i64 = key("log.retention.bytes", Long(i64::MIN), "-1").dynamic();
        /// How often retention by time and by size is checked.
        LOG_RETENTION_CHECK_INTERVAL_MS: Millis =
            key("log.retention.check.interval.ms", Long(1), "300000");
        /// Whether anything is compacted. Without it `__consumer_offsets` grows without limit.
        LOG_CLEANER_ENABLE: bool = key("log.cleaner.enable", Boolean, "true");
        /// How many shards may compact at the same time.
        LOG_CLEANER_THREADS: usize = key("log.cleaner.threads", Int(0, 1024), "1");
        /// The pause of a shard that has nothing to compact.
        LOG_CLEANER_BACKOFF_MS: Millis = key("log.cleaner.backoff.ms", Long(0), "15000").dynamic();
        /// The memory for the key maps of all running compactions, at 16 bytes a slot. The default
        /// is at most a sixteenth of the memory budget.
        LOG_CLEANER_DEDUPE_BUFFER_SIZE: usize =
            key("log.cleaner.dedupe.buffer.size", Long(1024), "134217728").dynamic();
        /// How full a key map may get. More than 0.95 counts as 0.95.
        LOG_CLEANER_IO_BUFFER_LOAD_FACTOR: f64 =
            key("log.cleaner.io.buffer.load.factor", Double(0.01, 1.0), "0.9").dynamic();
        /// The size of a compaction's reads and writes.
        LOG_CLEANER_IO_BUFFER_SIZE: usize =
            key("log.cleaner.io.buffer.size", int_from(0), "524288").dynamic();
        /// A limit on compaction's reads and writes, for the whole broker.
        LOG_CLEANER_IO_MAX_BYTES_PER_SECOND: f64 = key(
            "log.cleaner.io.max.bytes.per.second",
            Double(1.0, f64::MAX),
            "1.7976931348623157e308",
        ).dynamic();
        /// The share of a log that must be dirty before it is compacted.
        LOG_CLEANER_MIN_CLEANABLE_RATIO: f64 =
            key("log.cleaner.min.cleanable.ratio", Double(0.0, 1.0), "0.5").dynamic();
        /// How long a tombstone stays at least.
        LOG_CLEANER_DELETE_RETENTION_MS: i64 =
            key("log.cleaner.delete.retention.ms", Long(0), "86400000").dynamic();
        /// Compaction removes no record that is younger than this.
        LOG_CLEANER_MIN_COMPACTION_LAG_MS: i64 =
            key("log.cleaner.min.compaction.lag.ms", Long(0), "0").dynamic();
        /// A record that is older than this has its log compacted, whatever the dirty ratio.
        LOG_CLEANER_MAX_COMPACTION_LAG_MS: i64 =
            key("log.cleaner.max.compaction.lag.ms", Long(1), UNLIMITED).dynamic();
    }

    "Groups", "[Guarantees](guarantees.md#consumer-groups) has the rules. \
        `group.consumer.*` is for `group.protocol=consumer`." {
        /// It must include `classic`. As in Kafka, share groups work with or without `share`.
        GROUP_COORDINATOR_REBALANCE_PROTOCOLS: Items = key(
            "group.coordinator.rebalance.protocols",
            Words(&["classic", "consumer", "share", "streams"]),
            "classic,consumer,streams",
        );
        /// The shortest session timeout that a classic member may ask for.
        GROUP_MIN_SESSION_TIMEOUT_MS: i32 =
            key("group.min.session.timeout.ms", int_from(0), "6000");
        /// The longest session timeout that a classic member may ask for.
        GROUP_MAX_SESSION_TIMEOUT_MS: i32 =
            key("group.max.session.timeout.ms", int_from(0), "1800000");
        /// How long an empty classic group waits for more members.
        GROUP_INITIAL_REBALANCE_DELAY_MS: i32 =
            key("group.initial.rebalance.delay.ms", int_from(0), "3000");
        /// The most members of a classic group.
        GROUP_MAX_SIZE: usize = key("group.max.size", int_from(1), "2147483647");
        /// A member that is silent for this long is removed.
        GROUP_CONSUMER_SESSION_TIMEOUT_MS: i32 =
            key("group.consumer.session.timeout.ms", int_from(1), "45000");
        /// How often members are told to send a heartbeat.
        GROUP_CONSUMER_HEARTBEAT_INTERVAL_MS: i32 =
            key("group.consumer.heartbeat.interval.ms", int_from(1), "5000");
        /// The shortest time between two assignments of a group.
        GROUP_CONSUMER_ASSIGNMENT_INTERVAL_MS: i32 =
            key("group.consumer.assignment.interval.ms", int_from(0), "1000");
        /// The lowest `consumer.session.timeout.ms` that [a group may set](configuration.md#group-settings).
        GROUP_CONSUMER_MIN_SESSION_TIMEOUT_MS: i32 =
            key("group.consumer.min.session.timeout.ms", int_from(1), "45000");
        /// The highest `consumer.session.timeout.ms` that [a group may set](configuration.md#group-settings).
        GROUP_CONSUMER_MAX_SESSION_TIMEOUT_MS: i32 =
            key("group.consumer.max.session.timeout.ms", int_from(1), "60000");
        /// The lowest `consumer.heartbeat.interval.ms` that [a group may set](configuration.md#group-settings).
        GROUP_CONSUMER_MIN_HEARTBEAT_INTERVAL_MS: i32 =
            key("group.consumer.min.heartbeat.interval.ms", int_from(1), "5000");
        /// The highest `consumer.heartbeat.interval.ms` that [a group may set](configuration.md#group-settings).
        GROUP_CONSUMER_MAX_HEARTBEAT_INTERVAL_MS: i32 =
            key("group.consumer.max.heartbeat.interval.ms", int_from(1), "15000");
        /// The lowest `consumer.assignment.interval.ms` that [a group may set](configuration.md#group-settings).
        GROUP_CONSUMER_MIN_ASSIGNMENT_INTERVAL_MS: i32 =
            key("group.consumer.min.assignment.interval.ms", int_from(0), "0");
        /// The highest `consumer.assignment.interval.ms` that [a group may set](configuration.md#group-settings).
        GROUP_CONSUMER_MAX_ASSIGNMENT_INTERVAL_MS: i32 =
            key("group.consumer.max.assignment.interval.ms", int_from(0), "15000");
        /// The most members of a group under the consumer protocol.
        GROUP_CONSUMER_MAX_SIZE: usize = key("group.consumer.max.size", int_from(1), "2147483647");
        /// The server-side assignors, of which the first is the default. Kafka's class names for
        /// these two work too.
        GROUP_CONSUMER_ASSIGNORS: Items = key("group.consumer.assignors", List, "uniform,range");
        /// Which way a group with members may change its protocol.
        GROUP_CONSUMER_MIGRATION_POLICY: MigrationPolicy =
            key("group.consumer.migration.policy", MigrationPolicy::KIND, "bidirectional");
        /// The longest metadata that an offset commit may carry.
        OFFSET_METADATA_MAX_BYTES: usize = key("offset.metadata.max.bytes", int_from(0), "4096");
        /// How long a group coordinator's response waits for the other replicas.
        OFFSETS_COMMIT_TIMEOUT_MS: Millis = key("offsets.commit.timeout.ms", int_from(1), "5000");
        /// How long unused offsets stay.
        OFFSETS_RETENTION_MINUTES: i64 = key("offsets.retention.minutes", int_from(1), "10080");
        /// How often offsets are checked for expiry.
        OFFSETS_RETENTION_CHECK_INTERVAL_MS: Millis =
            key("offsets.retention.check.interval.ms", Long(1), "600000");
        /// The partitions that `__consumer_offsets` is created with.
        OFFSETS_TOPIC_NUM_PARTITIONS: i32 =
            key("offsets.topic.num.partitions", Int(1, 10_000), "50");
        /// The replicas of `__consumer_offsets`. A cluster of one starts with one, and the
        /// controller adds the others as brokers join.
        OFFSETS_TOPIC_REPLICATION_FACTOR: usize =
            key("offsets.topic.replication.factor", Int(1, i16::MAX as i32), "3");
        /// The `segment.bytes` of `__consumer_offsets`.
        OFFSETS_TOPIC_SEGMENT_BYTES: u32 =
            key("offsets.topic.segment.bytes", int_from(MIB), "104857600");
        /// The codec of `__consumer_offsets`: 0 none, 1 gzip, 2 snappy, 3 lz4, 4 zstd.
        OFFSETS_TOPIC_COMPRESSION_CODEC: usize =
            key("offsets.topic.compression.codec", Int(0, 4), "0");
    }

    "Transactions", "[Guarantees](guarantees.md#transactions) has the rules. Timeouts and expiry \
        happen when they are due, and every first write is verified, so Kafka's keys for those \
        intervals and `transaction.partition.verification.enable` are ignored." {
        /// The longest `transaction.timeout.ms` that a producer may ask for.
        TRANSACTION_MAX_TIMEOUT_MS: i32 = key("transaction.max.timeout.ms", int_from(1), "900000");
        /// How long an unused transactional id is remembered.
        TRANSACTIONAL_ID_EXPIRATION_MS: i64 =
            key("transactional.id.expiration.ms", int_from(1), "604800000");
        /// The partitions that `__transaction_state` is created with.
        TRANSACTION_STATE_LOG_NUM_PARTITIONS: i32 =
            key("transaction.state.log.num.partitions", Int(1, 10_000), "50");
        /// The replicas of `__transaction_state`, which are added as those of `__consumer_offsets`
        /// are.
        TRANSACTION_STATE_LOG_REPLICATION_FACTOR: usize =
            key("transaction.state.log.replication.factor", Int(1, i16::MAX as i32), "3");
        /// The `min.insync.replicas` of `__transaction_state`.
        TRANSACTION_STATE_LOG_MIN_ISR: u32 = key("transaction.state.log.min.isr", int_from(1), "2");
        /// The `segment.bytes` of `__transaction_state`.
        TRANSACTION_STATE_LOG_SEGMENT_BYTES: u32 =
            key("transaction.state.log.segment.bytes", int_from(MIB), "104857600");
    }

    "Ringmill's own", "" {
        /// The threads that serve partitions. Unset, there is one for each usable CPU, and at most one
        /// for each 256 MiB of the memory budget. It may change between starts.
        RINGMILL_SHARDS: Option<usize> = optional("ringmill.shards", Int(1, 1024));
        /// How often shards compare their loads, and
        /// [move replicas](configuration.md#shards) from a hot one. 0 is never.
        RINGMILL_SHARD_BALANCE_INTERVAL_MS: Millis =
            key("ringmill.shard.balance.interval.ms", int_from(0), "5000");
        /// A shard counts as hot when its replicas take this percentage of a core.
        RINGMILL_SHARD_HOT_PERCENT: u64 = key("ringmill.shard.hot.percent", Int(0, 100), "20");
        /// `sync` acknowledges a record after an fsync, so it survives a power cut. `write`
        /// acknowledges it once it is written, so it survives a killed process, as with Kafka's
        /// defaults.
        RINGMILL_DURABILITY: Durability = key("ringmill.durability", Durability::KIND, "sync");
        /// [The memory budget](limits.md#memory). The default, and the maximum, is all that the
        /// process may use.
        RINGMILL_MEMORY_BYTES: Option<u64> =
            optional("ringmill.memory.bytes", Long(64 * MIB as i64));
        /// The most that [the cache of recent records](limits.md#memory) grows to, for the whole
        /// broker. Unset, it is a quarter of the memory budget.
        RINGMILL_CACHE_BYTES: Option<u64> = optional("ringmill.cache.bytes", Long(MIB as i64));
        /// The size of each shard's journal, in each of `log.dirs`.
        RINGMILL_JOURNAL_BYTES: u64 =
            key("ringmill.journal.bytes", Long(4 * MIB as i64), "268435456");
        /// Writes and new partitions are refused when free disk space falls below this plus what is
        /// still in memory. Half as much again is held in reserve; see
        /// [a full disk](storage.md#a-full-disk).
        RINGMILL_MIN_FREE_BYTES: u64 = key("ringmill.min.free.bytes", Long(0), "67108864");
        /// A file outside the log directories, in which the node
        /// [remembers its cluster](../guides/troubleshooting.md#the-log-directory-is-empty). The
        /// Debian package's unit sets it.
        RINGMILL_IDENTITY_FILE: Option<Str> = optional("ringmill.identity.file", Text);
        /// A write that takes longer counts as [a stalled disk](storage.md#a-stalled-disk).
        RINGMILL_DISK_TIMEOUT_MS: Millis = key("ringmill.disk.timeout.ms", int_from(100), "10000");
        /// The most that [the scrubber](storage.md#the-scrubber) reads from each of `log.dirs`. 0
        /// turns it off.
        RINGMILL_SCRUB_BYTES_PER_SECOND: u64 =
            key("ringmill.scrub.bytes.per.second", Long(0), "8388608");
        /// The time from the start of one pass of the scrubber to the next.
        RINGMILL_SCRUB_INTERVAL_MS: Millis =
            key("ringmill.scrub.interval.ms", Long(10), "604800000");
        /// A compressed batch that expands to more is refused.
        RINGMILL_MAX_DECOMPRESSED_BATCH_BYTES: usize =
            key("ringmill.max.decompressed.batch.bytes", int_from(1), "67108864");
        /// The most partitions, over all topics. The default is lower under a memory budget of less
        /// than 7.6 GiB.
        RINGMILL_MAX_PARTITIONS: usize = key("ringmill.max.partitions", int_from(1), "100000");
        /// Where [metrics and health checks](metrics.md#the-http-listener) are served, or `off`.
        RINGMILL_HTTP_LISTENER: Str = key("ringmill.http.listener", Text, "127.0.0.1:9404");
        /// [Which hosts get `/metrics`](metrics.md#who-gets-the-metrics). `auto` is `local` if
        /// every listener demands a login and `/metrics` does not, and else `any`.
        RINGMILL_HTTP_METRICS_ACCESS: Str =
            key("ringmill.http.metrics.access", Choice(&["any", "local", "auto"]), "any");
        /// A listener with TLS, whose keystore and `ssl.client.auth` then apply to `/metrics`.
        RINGMILL_HTTP_SSL_LISTENER: Option<Str> = optional("ringmill.http.ssl.listener", Text);
        /// The user that `/metrics` demands, by HTTP's basic authentication.
        RINGMILL_HTTP_USERNAME: Option<Str> = optional("ringmill.http.username", Text);
        /// That user's password.
        RINGMILL_HTTP_PASSWORD: Option<Str> = optional("ringmill.http.password", Secret);
        /// How long an idle shard polls before it sleeps. It trades CPU for latency on dedicated
        /// cores.
        RINGMILL_SPIN_BEFORE_PARK_US: Micros =
            key("ringmill.spin.before.park.us", Int(0, 1_000_000), "0");
        /// Whether responses with 64 KiB of records or more go to other hosts with `MSG_ZEROCOPY`,
        /// unless they are encrypted. [Architecture](../internals/architecture.md) says what that
        /// saves and needs.
        RINGMILL_ZERO_COPY_SEND: bool = key("ringmill.zero.copy.send", Boolean, "true");
    }
}
