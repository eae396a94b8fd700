//! The records of a consumer group.

use bytes::{BufMut, BytesMut};
use ringmill_core::PartitionId;
use ringmill_net::{decode::DecodeError, wire::Reader};

use super::{
    Client, CurrentAssignment, Decoded, Layout, MemberMetadata, blob, decode_epoch, decode_target,
    encode_epoch, encode_target, first_tag, put_partitions, take_partitions,
};
use crate::codec::encode;

pub(super) const LAYOUT: Layout<PartitionId> = Layout {
    epoch: (3, (encode_epoch, decode_epoch)),
    target_epoch: 6,
    metadata: (5, (MemberMetadata::encode, MemberMetadata::decode)),
    target: (7, (encode_target, decode_target)),
    current: (8, (CurrentAssignment::encode, CurrentAssignment::decode)),
};

impl MemberMetadata {
    fn encode(&self) -> BytesMut {
        encode(0, true, |out| {
            out.nullable_text(&self.instance_id);
            out.nullable_text(&self.rack);
            self.client.encode(out);
            out.array(&self.topics, |out, topic| out.text(topic));
            out.text(&self.pattern);
            out.bytes.put_i32(self.rebalance_timeout_ms);
            out.nullable_text(&self.assignor);
            let Some((session_timeout_ms, protocols)) = &self.classic else { return out.no_tags() };
            out.one_tag(0, |out| {
                let is_present = 1;
                out.bytes.put_i8(is_present);
                out.bytes.put_i32(*session_timeout_ms);
                out.array(protocols, |out, (name, metadata)| {
                    out.text(name);
                    out.blob(metadata);
                    out.no_tags();
                });
                out.no_tags();
            });
        })
    }

    fn decode(fields: &mut Reader) -> Result<MemberMetadata, DecodeError> {
        let protocol = |fields: &mut Reader| {
            let protocol = (fields.text()?, blob(fields)?);
            fields.skip_tags().map(|()| protocol)
        };
        let classic = |fields: &mut Reader| {
            let _is_present = fields.i8()?;
            Ok((fields.i32()?, fields.array(protocol)?))
        };
        Ok(MemberMetadata {
            instance_id: fields.nullable_text()?,
            rack: fields.nullable_text()?,
            client: Client::decode(fields)?,
            topics: fields.array(Reader::text)?.into_iter().collect(),
            pattern: fields.text()?,
            rebalance_timeout_ms: fields.i32()?,
            assignor: fields.nullable_text()?,
            classic: first_tag(fields, classic)?,
            process: None,
        })
    }
}

impl CurrentAssignment<PartitionId> {
    fn encode(&self) -> BytesMut {
        encode(0, true, |out| {
            self.encode_epochs(out);
            for held in [&self.assigned, &self.revoking] {
                put_partitions(out, held.keys(), |out, topic, indexes| {
                    let epoch = |&index: &i32| held[&PartitionId { topic, index }];
                    out.one_tag(0, |out| {
                        out.array(indexes, |out, it| out.bytes.put_i32(epoch(it)))
                    });
                });
            }
            out.no_tags();
        })
    }

    fn decode(fields: &mut Reader) -> Decoded<Self> {
        let epochs = Self::decode_epochs(fields)?;
        let (assigned, revoking) = (take_partitions(fields)?, take_partitions(fields)?);
        Ok(CurrentAssignment { assigned, revoking, ..epochs })
    }
}
