//! The records of a share group. Those of its members are Kafka's, and those of its partitions are
//! Ringmill's own, under key types that Kafka's tools pass over.

use bytes::{BufMut, BytesMut};
use ringmill_core::PartitionId;
use ringmill_net::wire::Reader;

use super::{
    Change, Client, CurrentAssignment, Decoded, Layout, MemberMetadata, PLAIN_EPOCH, decode_target,
    encode_key, encode_target, put_partitions, take_partitions,
};
use crate::{
    Record,
    codec::encode,
    share::{Head, LedgerRecord, Page},
};

pub(super) const HEAD: i16 = 10_000;
pub(super) const PAGE: i16 = 10_001;

pub(super) const LAYOUT: Layout<PartitionId> = Layout {
    epoch: (11, PLAIN_EPOCH),
    target_epoch: 12,
    metadata: (10, (encode_member, decode_member)),
    target: (13, (encode_target, decode_target)),
    current: (14, (encode_current, decode_current)),
};

fn encode_member(member: &MemberMetadata) -> BytesMut {
    encode(0, true, |out| {
        out.nullable_text(&member.rack);
        member.client.encode(out);
        out.array(&member.topics, |out, topic| out.text(topic));
        out.no_tags();
    })
}

fn decode_member(fields: &mut Reader) -> Decoded<MemberMetadata> {
    Ok(MemberMetadata {
        rack: fields.nullable_text()?,
        client: Client::decode(fields)?,
        topics: fields.array(Reader::text)?.into_iter().collect(),
        ..MemberMetadata::default()
    })
}

fn encode_current(current: &CurrentAssignment<PartitionId>) -> BytesMut {
    encode(0, true, |out| {
        current.encode_epochs(out);
        put_partitions(out, current.assigned.keys(), |out, _, _| out.no_tags());
        out.no_tags();
    })
}

fn decode_current(fields: &mut Reader) -> Decoded<CurrentAssignment<PartitionId>> {
    let epochs = CurrentAssignment::decode_epochs(fields)?;
    Ok(CurrentAssignment { assigned: take_partitions(fields)?, ..epochs })
}

pub(super) fn encode_ledger(group_id: &str, id: PartitionId, record: &LedgerRecord) -> Record {
    let key = |kind| {
        let mut key = encode_key(kind, group_id, None);
        key.put_slice(&id.topic.0);
        key.put_i32(id.index);
        key
    };
    match record {
        LedgerRecord::Head(head) => {
            Record { key: key(HEAD), value: head.as_ref().map(encode_head) }
        }
        LedgerRecord::Page(number, page) => {
            let mut key = key(PAGE);
            key.put_i64(*number);
            let value = page.as_ref().map(|page| {
                encode(0, true, |out| {
                    page.encode(out);
                    out.no_tags();
                })
            });
            Record { key, value }
        }
    }
}

fn encode_head(head: &Head) -> BytesMut {
    encode(0, true, |out| {
        out.bytes.put_i32(head.state_epoch);
        out.bytes.put_i32(head.leader_epoch);
        out.bytes.put_i64(head.end);
        out.array(&head.recent, |out, (number, page)| {
            out.bytes.put_i64(*number);
            page.encode(out);
        });
        out.no_tags();
    })
}

pub(super) fn decode_ledger(
    (kind, mut key): (i16, Reader),
    value: Option<&mut Reader>,
) -> Decoded<Change> {
    let id = PartitionId { topic: key.id()?, index: key.i32()? };
    let head = |fields: &mut Reader| -> Decoded<Head> {
        Ok(Head {
            state_epoch: fields.i32()?,
            leader_epoch: fields.i32()?,
            end: fields.i64()?,
            recent: fields.array(|it| Ok((it.i64()?, Page::decode(it)?)))?,
        })
    };
    let record = match kind {
        HEAD => LedgerRecord::Head(value.map(head).transpose()?),
        _ => LedgerRecord::Page(key.i64()?, value.map(Page::decode).transpose()?),
    };
    Ok(Change::Ledger(id, record))
}
