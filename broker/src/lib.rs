//! Internal to Ringmill: settings, shards, routing and the Kafka API handlers.
