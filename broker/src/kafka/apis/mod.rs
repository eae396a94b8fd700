//! The registry of APIs: each module here declares one.
//!
//! To add an API, write one file, and add its `mod` line below. `list_config_resources.rs` is a
//! short model. The file has three parts:
//!
//! 1. The declaration:
//!    ```text
//!    declare_api! {
//!        request: ListConfigResourcesRequest,
//!        versions: 0..=1,
//!        authorize: authorize,
//!        handle: handle,
//!    }
//!    ```
//!    `validate` may stand before `authorize`, to reject a request as malformed.
//!    After `handle`, `throttle_time: None` is for a reply without that field, which no quota
//!    delays, and `options: [long_poll]` is described at [`Api`](super::api::Api).
//! 2. `authorize`, the ACL rule, built from the parts in [`authorization`](super::authorization).
//!    There is no default: an API that needs no permission says `allow_anyone`. The rule is
//!    skipped for a client that may do anything, so it must check nothing but permissions.
//! 3. `handle`, an `async fn(&Context, Request) -> Response`, with the narrowest
//!    [`context`](super::context) that will do. In a `ClusterContext`, `version` is the request's,
//!    `image` is the metadata, `settings` is Kafka's broker config, and `brokers()` leaves out the
//!    fenced ones. [`wire`](crate::wire) turns our values into the protocol's.
//!
//! ApiVersions, dispatch, the limits on decoding and the request metrics follow from the
//! declaration. A handler that changes something logs it in one line, to which the dispatch adds
//! the client's principal and address. `CONTRIBUTING.md` lists what the tests and the manual need.

#![allow(clippy::result_large_err, reason = "the error of an ACL rule is the response itself")]

mod add_offsets_to_txn;
mod add_partitions_to_txn;
mod add_raft_voter;
mod alter_client_quotas;
mod alter_configs;
mod alter_partition_reassignments;
mod alter_replica_log_dirs;
mod alter_share_group_offsets;
mod alter_user_scram_credentials;
pub mod api_versions;
mod consumer_group_describe;
mod consumer_group_heartbeat;
mod create_acls;
mod create_partitions;
mod create_topics;
mod delete_acls;
mod delete_groups;
mod delete_records;
mod delete_share_group_offsets;
mod delete_topics;
mod describe_acls;
mod describe_client_quotas;
mod describe_cluster;
mod describe_configs;
mod describe_groups;
mod describe_log_dirs;
mod describe_producers;
mod describe_quorum;
mod describe_share_group_offsets;
mod describe_topic_partitions;
mod describe_transactions;
mod describe_user_scram_credentials;
mod elect_leaders;
mod end_txn;
pub mod fetch;
mod find_coordinator;
mod heartbeat;
mod incremental_alter_configs;
mod init_producer_id;
mod join_group;
mod leave_group;
mod list_config_resources;
mod list_groups;
mod list_offsets;
mod list_partition_reassignments;
mod list_transactions;
mod metadata;
mod offset_commit;
mod offset_delete;
mod offset_fetch;
mod offset_for_leader_epoch;
pub mod produce;
mod read_share_group_state;
mod remove_raft_voter;
mod sasl_authenticate;
mod sasl_handshake;
pub mod share_acknowledge;
pub mod share_fetch;
mod share_group_describe;
mod share_group_heartbeat;
mod streams_group_describe;
mod streams_group_heartbeat;
mod sync_group;
#[cfg(all(test, debug_assertions))]
mod tests;
mod txn_offset_commit;
mod unregister_broker;
mod unregister_controller;
mod update_features;
mod write_share_group_state;
mod write_txn_markers;
