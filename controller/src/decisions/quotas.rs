//! Changes clients' quotas. Brokers have checked each change's form.

use kafka_protocol::ResponseError;

use super::delta::MetadataDelta;
use crate::{
    metadata::{
        MetadataVersions,
        quotas::{QuotaChange, Rates},
        records::Record,
    },
    requests::{Refusal, require_version},
};

/// This keeps a snapshot well inside one frame between nodes.
const MAX_QUOTAS: usize = 100_000;

pub fn change(
    delta: &mut MetadataDelta,
    QuotaChange { entity, rates }: QuotaChange,
) -> Result<(), Refusal> {
    let before = delta.quotas().of(&entity);
    let mut after = before;
    rates.into_iter().for_each(|(kind, rate)| after[kind as usize] = rate);
    if after == before {
        return Ok(());
    }
    if before == Rates::default() && delta.quotas().iter().len() >= MAX_QUOTAS {
        let message = format!("Over {MAX_QUOTAS} quotas.");
        return Err(Refusal::new(ResponseError::PolicyViolation, message));
    }
    let record = Record::set_quotas(&entity, &after);
    if matches!(record, Record::SetQuotas(_)) {
        require_version(delta, MetadataVersions::ADMINISTRATION, "such quotas")?;
    }
    delta.push(record);
    Ok(())
}
