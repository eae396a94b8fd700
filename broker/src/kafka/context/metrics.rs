//! The context of the request that `ringmill top` sends.

use std::rc::Rc;

use bytes::Bytes;

use super::{ClusterContext, HandlerContext};
use crate::{
    kafka::{client::Client, server::Processor},
    shard::Shard,
};

pub struct MetricsContext<'a> {
    pub cluster: ClusterContext<'a>,
    shard: &'a Rc<Shard>,
}

impl<'a> HandlerContext<'a> for MetricsContext<'a> {
    fn new(shard: &'a Rc<Shard>, client: &'a mut Client, version: i16) -> Self {
        MetricsContext { cluster: ClusterContext::of(shard, client, version), shard }
    }
}

impl MetricsContext<'_> {
    /// In Prometheus's text format.
    pub async fn brief_metrics(&self) -> Bytes {
        Processor::of(self.shard).scraper.lock().await.scrape_briefly(self.shard).await
    }
}
