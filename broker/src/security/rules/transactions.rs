//! Requests about producers and their transactions.

use kafka_protocol::{
    ResponseError,
    messages::{
        AddOffsetsToTxnRequest, AddPartitionsToTxnRequest, DescribeTransactionsRequest,
        EndTxnRequest, InitProducerIdRequest, ListTransactionsRequest, TxnOffsetCommitRequest,
        WriteTxnMarkersRequest,
        add_partitions_to_txn_request::AddPartitionsToTxnTopic,
        add_partitions_to_txn_response::{
            AddPartitionsToTxnPartitionResult, AddPartitionsToTxnTopicResult,
        },
        describe_transactions_response::TransactionState,
        txn_offset_commit_response::{
            TxnOffsetCommitResponsePartition, TxnOffsetCommitResponseTopic,
        },
        write_txn_markers_response::{
            WritableTxnMarkerPartitionResult, WritableTxnMarkerResult, WritableTxnMarkerTopicResult,
        },
    },
};
use ringmill_controller::metadata::acls::Operation::{
    Alter, ClusterAction, Describe, IdempotentWrite, Read, Write,
};

use super::{amend, sift, whole};
use crate::{
    admin::internal_topics::is_internal,
    security::Resource::{Cluster, Group, Topic, TransactionalId},
};

needs!(EndTxnRequest, Write, |request| TransactionalId(&request.transactional_id));

rule!(InitProducerIdRequest, |request, access, _| {
    let verdict = match &request.transactional_id {
        Some(id) => access.check(Write, TransactionalId(id)),
        None if access.may_write_some_topic() => Ok(()),
        None => access.check(IdempotentWrite, Cluster),
    };
    whole(verdict, |code| Self::Response::default().with_error_code(code).with_producer_epoch(-1))
});

rule!(AddOffsetsToTxnRequest, |request, access, _| {
    let verdict = access.check(Write, TransactionalId(&request.transactional_id));
    let verdict = verdict.and_then(|()| access.check(Read, Group(&request.group_id)));
    whole(verdict, |code| Self::Response::default().with_error_code(code))
});

rule!(AddPartitionsToTxnRequest, |request, access, version| {
    // From here on it is a broker's, which has checked the producer itself.
    if version >= 4 {
        return whole(access.check(ClusterAction, Cluster), |code| {
            Self::Response::default().with_error_code(code)
        });
    }
    let for_id = access.check(Write, TransactionalId(&request.v3_and_below_transactional_id));
    let check = |topic: &AddPartitionsToTxnTopic| match for_id {
        Ok(()) if is_internal(&topic.name) => Err(ResponseError::TopicAuthorizationFailed),
        _ => for_id.and_then(|()| access.check(Write, Topic(&topic.name))),
    };
    let topics = &request.v3_and_below_topics;
    whole(for_id.and_then(|()| topics.iter().try_for_each(check)), |_| {
        let results = topics.iter().map(|topic| {
            let error = check(topic).err().unwrap_or(ResponseError::OperationNotAttempted);
            let partition = AddPartitionsToTxnPartitionResult::default()
                .with_partition_error_code(error.code());
            let partitions =
                topic.partitions.iter().map(|&index| partition.clone().with_partition_index(index));
            AddPartitionsToTxnTopicResult::default()
                .with_name(topic.name.clone())
                .with_results_by_partition(partitions.collect())
        });
        Self::Response::default().with_results_by_topic_v3_and_below(results.collect())
    })
});

rule!(TxnOffsetCommitRequest, |request, access, _| {
    let for_all = access.check(Write, TransactionalId(&request.transactional_id));
    let for_all = for_all.and_then(|()| access.check(Read, Group(&request.group_id)));
    let refused = sift(
        &mut request.topics,
        |it| for_all.and_then(|()| access.check(Read, Topic(&it.name))),
        |topic, code| {
            let partition = TxnOffsetCommitResponsePartition::default().with_error_code(code);
            let partitions = topic
                .partitions
                .iter()
                .map(|it| partition.clone().with_partition_index(it.partition_index));
            TxnOffsetCommitResponseTopic::default()
                .with_partitions(partitions.collect())
                .with_name(topic.name)
        },
    );
    if request.topics.is_empty() {
        return Err(Self::Response::default().with_topics(refused));
    }
    amend(|response: &mut Self::Response| response.topics.extend(refused))
});

// An operator sends one to abort a transaction that hangs.
rule!(WriteTxnMarkersRequest, |request, access, _| {
    let verdict =
        if access.may(Alter, Cluster) { Ok(()) } else { access.check(ClusterAction, Cluster) };
    whole(verdict, |code| {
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
        Self::Response::default().with_markers(markers.collect())
    })
});

rule!(ListTransactionsRequest, |_, access, _| {
    amend(move |response: &mut Self::Response| {
        response
            .transaction_states
            .retain(|it| access.may(Describe, TransactionalId(&it.transactional_id)))
    })
});

rule!(DescribeTransactionsRequest, |request, access, _| {
    let refused = sift(
        &mut request.transactional_ids,
        |id| access.check(Describe, TransactionalId(id)),
        |id, code| TransactionState::default().with_transactional_id(id).with_error_code(code),
    );
    amend(move |response: &mut Self::Response| {
        for state in &mut response.transaction_states {
            state.topics.retain(|it| access.may(Describe, Topic(&it.topic)));
        }
        response.transaction_states.extend(refused);
    })
});
