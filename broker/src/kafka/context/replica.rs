//! The context of the APIs that use this broker's replicas.

use std::{cell::Ref, rc::Rc, sync::Arc};

use kafka_protocol::messages::{ListOffsetsRequest, ListOffsetsResponse};
use ringmill_config::Settings;
use ringmill_core::{ShardId, runtime::Runtime};
use ringmill_replication::ReplicaManager;

use super::HandlerContext;
use crate::{
    kafka::client::Client,
    log_dirs::LogDirs,
    services::offset_lookup,
    shard::{Routes, Shard},
};

pub struct ReplicaContext<'a> {
    shard: &'a Rc<Shard>,
    pub runtime: &'a Runtime,
    pub dirs: &'a LogDirs,
    pub version: i16,
}

/// What a job may use of the shard that it was sent to.
pub struct Owner {
    pub runtime: Runtime,
    pub replicas: Rc<ReplicaManager>,
}

impl<'a> HandlerContext<'a> for ReplicaContext<'a> {
    const PINS_ROUTES: bool = true;

    fn new(shard: &'a Rc<Shard>, _: &'a mut Client, version: i16) -> Self {
        ReplicaContext { shard, runtime: &shard.runtime, dirs: &shard.node.dirs, version }
    }
}

impl ReplicaContext<'_> {
    /// Do not hold them across an await.
    pub fn routes(&self) -> Ref<'_, Routes> {
        self.shard.routes.borrow()
    }

    pub fn settings(&self) -> Arc<Settings> {
        self.shard.live_settings()
    }

    /// Runs `job` on shard `to`.
    pub fn ask<T, Job, Work>(&self, to: ShardId, job: Job) -> impl Future<Output = T>
    where
        T: Send + 'static,
        Job: FnOnce(Owner) -> Work + Send + 'static,
        Work: Future<Output = T> + 'static,
    {
        self.shard.ask(to, |shard| {
            job(Owner { runtime: shard.runtime.clone(), replicas: shard.replicas().clone() })
        })
    }

    pub fn ask_all<T, Job, Work>(&self, job: Job) -> impl Iterator<Item = impl Future<Output = T>>
    where
        T: Send + 'static,
        Job: FnOnce(Owner) -> Work + Clone + Send + 'static,
        Work: Future<Output = T> + 'static,
    {
        (0..self.shard.node.limits.shards).map(move |to| self.ask(ShardId(to), job.clone()))
    }

    pub async fn list_offsets(&self, request: ListOffsetsRequest) -> ListOffsetsResponse {
        offset_lookup::list_offsets(self.shard, self.version, request).await
    }
}
