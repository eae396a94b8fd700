//! WriteTxnMarkers: appends a transaction's markers at the partitions' leader.

use futures_util::future::join_all;
use kafka_protocol::messages::{
    WriteTxnMarkersRequest, WriteTxnMarkersResponse,
    write_txn_markers_response::{
        WritableTxnMarkerPartitionResult, WritableTxnMarkerResult, WritableTxnMarkerTopicResult,
    },
};
use ringmill_controller::metadata::acls::Operation;
use ringmill_core::summary::Listing;

use crate::{
    kafka::{
        api::declare_api,
        authorization::{Authorized, all_or_nothing},
        context::CoordinatorContext,
    },
    services::security::{Access, Resource},
};

declare_api! {
    request: WriteTxnMarkersRequest,
    versions: 1..=2,
    authorize: authorize,
    handle: handle,
    throttle_time: None,
}

/// An operator sends one to abort a transaction that hangs.
fn authorize<'a>(
    request: &mut WriteTxnMarkersRequest,
    access: &'a Access<'a>,
    _: i16,
) -> Authorized<'a, WriteTxnMarkersResponse> {
    let allowed = if access.may(Operation::Alter, Resource::Cluster) {
        Ok(())
    } else {
        access.check(Operation::ClusterAction, Resource::Cluster)
    };
    all_or_nothing(allowed, |code| {
        let partition = WritableTxnMarkerPartitionResult::default().with_error_code(code);
        let markers = request.markers.drain(..).map(|marker| {
            let topics = marker.topics.into_iter().map(|topic| {
                let partitions = topic
                    .partition_indexes
                    .iter()
                    .map(|&index| partition.clone().with_partition_index(index));
                WritableTxnMarkerTopicResult::default()
                    .with_partitions(partitions.collect())
                    .with_name(topic.name)
            });
            WritableTxnMarkerResult::default()
                .with_producer_id(marker.producer_id)
                .with_topics(topics.collect())
        });
        WriteTxnMarkersResponse::default().with_markers(markers.collect())
    })
}

async fn handle(
    context: &CoordinatorContext<'_>,
    request: WriteTxnMarkersRequest,
) -> WriteTxnMarkersResponse {
    // Coordinators send these all day, under such a client id.
    let node_of =
        |id: &str| id.strip_prefix("broker-")?.strip_suffix("-transactions")?.parse::<u32>().ok();
    if node_of(&context.member_client().id).is_none() {
        let _span = context.client_span().entered();
        let producers = Listing::from_iter(request.markers.iter().map(|it| it.producer_id.0));
        tracing::info!(
            "ending the transactions of producers {producers} without their coordinator"
        );
    }
    let results =
        join_all(request.markers.into_iter().map(|marker| context.write_marker(marker))).await;
    WriteTxnMarkersResponse::default().with_markers(results)
}
