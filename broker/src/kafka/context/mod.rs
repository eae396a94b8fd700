//! What a handler may use of the broker. It chooses by the type of its first parameter.
//!
//! | Context | For a request about |
//! |---|---|
//! | [`ClusterContext`] | metadata and settings, which it reads from the image or changes through the controller |
//! | [`CoordinatorContext`] | groups and transactions |
//! | [`ReplicaContext`] | this broker's replicas |
//! | [`CommandContext`] | the cluster, with this broker's metrics and the links |

mod cluster;
mod commands;
mod coordinator;
mod replica;

use std::rc::Rc;

pub use self::{
    cluster::ClusterContext,
    commands::CommandContext,
    coordinator::CoordinatorContext,
    replica::{Owner, ReplicaContext},
};
use super::client::Client;
use crate::shard::Shard;

pub trait HandlerContext<'a> {
    /// Whether no partition may change its shard while the handler runs.
    const PINS_ROUTES: bool = false;

    fn new(shard: &'a Rc<Shard>, client: &'a mut Client, version: i16) -> Self;
}

impl<'a> HandlerContext<'a> for () {
    fn new(_: &'a Rc<Shard>, _: &'a mut Client, _: i16) {}
}

impl<'a> HandlerContext<'a> for (ClusterContext<'a>, CoordinatorContext<'a>) {
    fn new(shard: &'a Rc<Shard>, client: &'a mut Client, version: i16) -> Self {
        (
            ClusterContext::of(shard, client, version),
            CoordinatorContext::new(shard, client, version),
        )
    }
}
