//! The records of `__transaction_state`, as Kafka 4 lays them out, so that its tools read them.

use std::collections::BTreeSet;

use bytes::BufMut;
use ringmill_core::ProducerId;
use ringmill_net::{decode::DecodeError, wire::Writer};

use super::{Producer, State, Transaction};
use crate::{
    Record,
    codec::{encode, open},
};

const PREVIOUS_ID_TAG: usize = 0;
const VERSION_TAG: usize = 2;
/// Ours. Kafka keeps this epoch in memory only, and so fences an innocent producer after a failover.
const PREVIOUS_EPOCH_TAG: usize = 10_000;

pub fn to_record(id: &str, transaction: Option<&Transaction>) -> Record {
    let value = transaction.map(|it| encode(1, true, |out| it.encode(out)));
    Record { key: encode(0, false, |out| out.text(id)), value }
}

pub fn decode(
    key: &[u8],
    value: Option<&[u8]>,
) -> Result<(String, Option<Transaction>), DecodeError> {
    Ok((open(key, i16::MAX)?.1.text()?, value.map(Transaction::decode).transpose()?))
}

impl Transaction {
    fn encode(&self, out: &mut Writer<'_>) {
        out.bytes.put_i64(self.producer.id.0);
        out.bytes.put_i16(self.producer.epoch);
        out.bytes.put_i32(self.timeout_ms);
        out.bytes.put_i8(State::ALL.iter().position(|it| *it == self.state).expect("listed") as i8);
        out.array(&self.partitions, |out, (topic, indexes)| {
            out.text(topic);
            out.array(indexes, |out, &index| out.bytes.put_i32(index));
            out.no_tags();
        });
        out.bytes.put_i64(self.updated_ms);
        out.bytes.put_i64(self.started_ms);
        let tags = [
            self.previous.map(|it| (PREVIOUS_ID_TAG, it.id.0.to_be_bytes().to_vec())),
            self.has_bumped_epoch.then(|| (VERSION_TAG, 2i16.to_be_bytes().to_vec())),
            self.previous.map(|it| (PREVIOUS_EPOCH_TAG, it.epoch.to_be_bytes().to_vec())),
        ];
        out.tags(&Vec::from_iter(tags.into_iter().flatten()));
    }

    fn decode(value: &[u8]) -> Result<Transaction, DecodeError> {
        let (_, mut fields) = open(value, 1)?;
        let producer = Producer { id: ProducerId(fields.i64()?), epoch: fields.i16()? };
        let (timeout_ms, state) = (fields.i32()?, State::ALL.get(fields.i8()? as usize));
        let partitions = fields.array(|fields| {
            let topic = (fields.text()?, BTreeSet::from_iter(fields.array(|it| it.i32())?));
            fields.skip_tags().map(|()| topic)
        })?;
        let (updated_ms, started_ms, mut tags) = (fields.i64()?, fields.i64()?, fields.tags()?);
        let mut tag = |tag: usize| tags.remove(&(tag as u64));
        let previous = match (tag(PREVIOUS_ID_TAG), tag(PREVIOUS_EPOCH_TAG)) {
            (Some(mut id), Some(mut epoch)) => {
                Some(Producer { id: ProducerId(id.i64()?), epoch: epoch.i16()? })
            }
            _ => None,
        };
        Ok(Transaction {
            producer,
            previous,
            timeout_ms,
            state: *state.ok_or_else(|| DecodeError::new("its state is unknown"))?,
            has_bumped_epoch: tag(VERSION_TAG).is_some(),
            partitions: partitions.into_iter().collect(),
            started_ms,
            updated_ms,
        })
    }
}
