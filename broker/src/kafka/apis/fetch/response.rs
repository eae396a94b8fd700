//! Encodes a Fetch reply around its records, which go in by reference.

use bytes::{BufMut, BytesMut};
use kafka_protocol::ResponseError;
use ringmill_controller::metadata::Image;
use ringmill_core::{BrokerId, LeaderEpoch};
use ringmill_net::{Insert, wire::Writer};
use ringmill_replication::{CLEAN_END_TAG, Misdirected, PartitionUpdate, TIERED_TAG};

use super::read::{Outcome, PartitionData};
use crate::{
    kafka::{
        encoding::{put_endpoints_tag, put_leader_tag, put_topic},
        message::{Header, Reply},
    },
    shard::TopicKey,
};

const FIRST_FLEXIBLE_VERSION: i16 = 12;
const FIRST_VERSION_WITH_HINTS: i16 = 16;
const DIVERGING_EPOCH_TAG: usize = 0;
const CURRENT_LEADER_TAG: usize = 1;

pub struct Response<'a> {
    pub header: Header,
    pub is_read_committed: bool,
    pub throttle_time_ms: i32,
    /// The session's id, or why the request is refused as a whole.
    pub session: Result<i32, ResponseError>,
    pub partitions: Vec<(&'a TopicKey, i32, PartitionResponse)>,
}

/// One partition of a reply.
pub struct PartitionResponse {
    update: PartitionUpdate,
    preferred_replica: Option<BrokerId>,
    leader: Option<(BrokerId, LeaderEpoch)>,
}

impl From<PartitionUpdate> for PartitionResponse {
    fn from(update: PartitionUpdate) -> PartitionResponse {
        PartitionResponse { update, preferred_replica: None, leader: None }
    }
}

impl From<Outcome> for PartitionResponse {
    fn from(outcome: Outcome) -> PartitionResponse {
        match outcome {
            Ok(PartitionData {
                records,
                high_watermark,
                last_stable,
                log_start,
                divergence,
                preferred_replica,
                is_watched: _,
                is_loading: _,
            }) => {
                let high_watermark = high_watermark.offset;
                let update = PartitionUpdate {
                    records,
                    high_watermark,
                    last_stable,
                    log_start,
                    divergence,
                    ..PartitionUpdate::default()
                };
                PartitionResponse { preferred_replica, ..update.into() }
            }
            Err(Misdirected { error, leader }) => {
                PartitionResponse { leader, ..PartitionUpdate::failed(error).into() }
            }
        }
    }
}

impl Response<'_> {
    pub fn encode(mut self, image: &Image, listener: &str) -> Reply {
        let mut partitions = std::mem::take(&mut self.partitions);
        if self.header.version < FIRST_VERSION_WITH_HINTS {
            partitions.iter_mut().for_each(|(.., report)| report.leader = None);
        }
        let (mut head, mut records) =
            (BytesMut::with_capacity(64 * (1 + partitions.len())), vec![]);
        let is_flexible = self.header.version >= FIRST_FLEXIBLE_VERSION;
        let out = &mut Writer { bytes: &mut head, is_flexible };
        out.response_header(self.header.correlation_id);
        out.bytes.put_i32(self.throttle_time_ms);
        if self.header.version >= 7 {
            out.bytes.put_i16(self.session.err().map_or(0, |error| error.code()));
            out.bytes.put_i32(self.session.unwrap_or(0));
        }
        // Like Kafka, this keeps the partitions' order, and names a topic again if need be.
        out.length(Some(partitions.chunk_by(|a, b| a.0 == b.0).count()));
        for run in partitions.chunk_by_mut(|a, b| a.0 == b.0) {
            put_topic(out, run[0].0);
            out.length(Some(run.len()));
            for (_, index, report) in run {
                out.bytes.put_i32(*index);
                self.write_report(out, report, &mut records);
            }
            out.no_tags();
        }
        let leaders = partitions.iter().filter_map(|(.., report)| Some(report.leader?.0));
        put_endpoints_tag(out, leaders.collect(), image, listener);
        Reply { head, records }
    }

    fn write_report(
        &self,
        out: &mut Writer<'_>,
        report: &mut PartitionResponse,
        records: &mut Vec<(usize, Insert)>,
    ) {
        let (version, update) = (self.header.version, &mut report.update);
        out.bytes.put_i16(match update.error {
            None => 0,
            // Older clients do not know this code, and would not retry.
            Some(ResponseError::KafkaStorageError) if version < 6 => {
                ResponseError::NotLeaderOrFollower.code()
            }
            Some(error) => error.code(),
        });
        out.bytes.put_i64(update.high_watermark.0);
        out.bytes.put_i64(update.last_stable.0);
        if version >= 5 {
            out.bytes.put_i64(update.log_start.0);
        }
        match self.is_read_committed && update.error.is_none() {
            true => out.array(&update.records.aborted, |out, aborted| {
                out.bytes.put_i64(aborted.producer.0);
                out.bytes.put_i64(aborted.first_offset.0);
                out.no_tags();
            }),
            false => out.length(None),
        }
        if version >= 11 {
            out.bytes.put_i32(report.preferred_replica.map_or(-1, |id| id.0));
        }
        out.length(Some(update.records.bytes));
        let records_at = out.bytes.len();
        records.extend(update.records.slices.drain(..).map(|slice| (records_at, slice.into())));
        records.extend(update.records.file.take().map(|it| (records_at, Insert::File(it.range))));
        match (update.divergence, update.tiered) {
            (Some((epoch, end_offset)), _) => out.one_tag(DIVERGING_EPOCH_TAG, |out| {
                out.bytes.put_i32(epoch.0);
                out.bytes.put_i64(end_offset.0);
                out.no_tags();
            }),
            (None, Some(tiered)) => out.one_tag(TIERED_TAG as usize, |out| {
                out.bytes.put_i64(tiered.local_start.0);
                out.bytes.put_i64(tiered.uploaded_end.0);
            }),
            _ if update.clean_everywhere.0 > 0 => out.one_tag(CLEAN_END_TAG as usize, |out| {
                out.bytes.put_i64(update.clean_everywhere.0)
            }),
            _ => put_leader_tag(out, CURRENT_LEADER_TAG, report.leader),
        }
    }
}
