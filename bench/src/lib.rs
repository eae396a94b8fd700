//! Internal to Ringmill: perf tests and the comparison with Apache Kafka.
