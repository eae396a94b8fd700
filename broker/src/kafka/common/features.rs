//! Kafka's feature levels, as they describe this release. None of them can be changed.

/// Clients and consoles decide by these what they may use.
pub const FEATURES: [(&str, i16); 7] = [
    // KIP-966.
    ("eligible.leader.replicas.version", 1),
    // The consumer protocol of KIP-848.
    ("group.version", 1),
    // Voters can be added and removed, as in KIP-853.
    ("kraft.version", 1),
    // That of Kafka 4.4. Ringmill's own metadata versions are another matter.
    ("metadata.version", 33),
    // Share groups, with the dead-letter queues of KIP-1191.
    ("share.version", 2),
    // KIP-1071.
    ("streams.version", 1),
    // The protocol of KIP-890.
    ("transaction.version", 2),
];
