//! The [samples](super) of the APIs of transactions. None has to wait.

use kafka_protocol::{
    ResponseError::{InvalidProducerIdMapping, UnknownTopicOrPartition},
    messages::{
        AddPartitionsToTxnRequest, ApiKey, DescribeProducersRequest, DescribeTransactionsRequest,
        ListTransactionsRequest, WriteTxnMarkersRequest,
        add_partitions_to_txn_request::AddPartitionsToTxnTransaction,
        describe_producers_request::TopicRequest,
        write_txn_markers_request::{WritableTxnMarker, WritableTxnMarkerTopic},
    },
};

use super::{Sample, sample};
use crate::{Topic, transactions::Transactor};

fn is_unmapped(code: i16) -> bool {
    code == InvalidProducerIdMapping.code()
}

pub fn for_version(key: ApiKey, version: i16, topic: &Topic) -> Option<Sample> {
    let stranger = Transactor { id: topic.name.0.clone().into(), producer_id: 1 << 40, epoch: 0 };
    Some(match key {
        ApiKey::AddPartitionsToTxn if version < 4 => {
            sample(version, stranger.add(topic, &[0]), |reply| {
                is_unmapped(
                    reply.results_by_topic_v3_and_below[0].results_by_partition[0]
                        .partition_error_code,
                )
            })
        }
        ApiKey::AddPartitionsToTxn => {
            let asked = AddPartitionsToTxnTransaction::default()
                .with_topics(stranger.add(topic, &[0]).v3_and_below_topics)
                .with_producer_id(stranger.producer_id.into())
                .with_transactional_id(stranger.id);
            sample(
                version,
                AddPartitionsToTxnRequest::default().with_transactions(vec![asked]),
                |reply| {
                    is_unmapped(
                        reply.results_by_transaction[0].topic_results[0].results_by_partition[0]
                            .partition_error_code,
                    )
                },
            )
        }
        ApiKey::AddOffsetsToTxn => {
            sample(version, stranger.add_offsets(topic), |reply| is_unmapped(reply.error_code))
        }
        ApiKey::EndTxn => {
            sample(version, stranger.end(true), |reply| is_unmapped(reply.error_code))
        }
        ApiKey::TxnOffsetCommit => sample(version, stranger.commit_offset(topic, 1), |reply| {
            is_unmapped(reply.topics[0].partitions[0].error_code)
        }),
        ApiKey::WriteTxnMarkers => {
            let asked = WritableTxnMarkerTopic::default()
                .with_name(topic.name.clone())
                .with_partition_indexes(vec![1, 2]);
            let marker = WritableTxnMarker::default().with_topics(vec![asked]);
            sample(version, WriteTxnMarkersRequest::default().with_markers(vec![marker]), |reply| {
                let codes = reply.markers[0].topics[0].partitions.iter().map(|it| it.error_code);
                codes.sum::<i16>() == UnknownTopicOrPartition.code()
            })
        }
        ApiKey::DescribeProducers => {
            let asked = TopicRequest::default()
                .with_name(topic.name.clone())
                .with_partition_indexes(vec![1]);
            sample(version, DescribeProducersRequest::default().with_topics(vec![asked]), |reply| {
                reply.topics[0].partitions[0].active_producers.len() == 1
            })
        }
        ApiKey::DescribeTransactions => {
            let request =
                DescribeTransactionsRequest::default().with_transactional_ids(vec![stranger.id]);
            sample(version, request, |reply| {
                &*reply.transaction_states[0].transaction_state == "Empty"
            })
        }
        ApiKey::ListTransactions => {
            let request =
                ListTransactionsRequest::default().with_state_filters(vec!["Nonsense".into()]);
            sample(version, request, |reply| reply.unknown_state_filters.len() == 1)
        }
        _ => return None,
    })
}
