//! A Kafka client that runs on a glommio executor.
