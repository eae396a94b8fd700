//! Carries the requests of `ringmill link`, which are no stable interface.

use std::time::Duration;

use bytes::Bytes;
use kafka_protocol::{ResponseError, messages::DescribeClusterRequest};

use super::Admin;
use crate::Error;

/// A tagged field of Ringmill's on DescribeCluster, which other brokers ignore.
const LINK_TAG: i32 = 10_010;

impl Admin {
    /// One attempt. Without a `broker`, any that can be reached gets the request.
    #[doc(hidden)]
    pub async fn call_link(
        &self,
        broker: Option<i32>,
        request: Bytes,
        timeout: Duration,
    ) -> Result<Bytes, Error> {
        let cluster = &self.cluster;
        let address = match broker.map(|id| cluster.address(ringmill_core::BrokerId(id))) {
            Some(Ok(address)) => address,
            _ => {
                let any = cluster.metadata(&[], false).await?.controller;
                cluster.address(broker.map_or(any, ringmill_core::BrokerId))?
            }
        };
        let request =
            DescribeClusterRequest::default().with_unknown_tagged_field(LINK_TAG, request);
        // An idle connection may be dead, which would leave the outcome in doubt.
        let mut connection = cluster.open(&address).await?;
        let mut response = cluster.call_over(&mut connection, &address, timeout, &request).await?;
        Error::check(response.error_code, response.error_message.as_deref())?;
        response.unknown_tagged_fields.remove(&LINK_TAG).ok_or_else(|| {
            let message = format!(
                "{address} has no links; --bootstrap-server must name the Ringmill cluster that \
                 is to get the records"
            );
            Error::broker(ResponseError::UnsupportedVersion, message)
        })
    }
}
