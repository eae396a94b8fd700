//! What the handlers of several APIs share.

pub mod acls;
pub mod audit;
pub mod client_quotas;
pub mod configs;
pub mod disk_space;
pub mod features;
pub mod groups;
pub mod loggers;
pub mod mutation_quota;
pub mod per_topic;
pub mod quorum;
pub mod shares;
pub mod topic_creation;
pub mod transactions;
