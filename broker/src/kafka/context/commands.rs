//! The context of the requests that `ringmill top` and `ringmill link` send.

use std::rc::Rc;

use bytes::Bytes;
use ringmill_link::messages::Request;

use super::{ClusterContext, HandlerContext};
use crate::{
    kafka::{client::Client, server::Processor},
    services::links,
    shard::Shard,
};

pub struct CommandContext<'a> {
    pub cluster: ClusterContext<'a>,
    shard: &'a Rc<Shard>,
}

impl<'a> HandlerContext<'a> for CommandContext<'a> {
    fn new(shard: &'a Rc<Shard>, client: &'a mut Client, version: i16) -> Self {
        CommandContext { cluster: ClusterContext::of(shard, client, version), shard }
    }
}

impl CommandContext<'_> {
    /// In Prometheus's text format.
    pub async fn brief_metrics(&self) -> Bytes {
        Processor::of(self.shard).scraper.lock().await.scrape_briefly(self.shard).await
    }

    pub async fn link(&self, request: Request) -> Bytes {
        links::requests::handle(self.shard, request).await
    }
}
