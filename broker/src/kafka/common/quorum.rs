//! What the requests that change the controller quorum share.

use kafka_protocol::ResponseError;
use ringmill_controller::Refusal;

use crate::kafka::context::ClusterContext;

pub fn check_cluster(context: &ClusterContext<'_>, named: Option<&str>) -> Result<(), Refusal> {
    let own = context.image.reported_cluster_id();
    match named.is_none_or(|named| named == own) {
        true => Ok(()),
        false => Err(Refusal::new(
            ResponseError::InconsistentClusterId,
            format!("This is cluster {own}."),
        )),
    }
}
