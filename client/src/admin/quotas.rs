//! The rates that users, client ids and addresses are held to.

use std::collections::BTreeMap;

use kafka_protocol::messages::{
    AlterClientQuotasRequest, DescribeClientQuotasRequest, DescribeClientQuotasResponse,
    alter_client_quotas_request::{EntityData, EntryData, OpData},
};

use super::{Admin, only};
use crate::{Error, cluster::text};

/// Whom a quota is for: `user`, `client-id` or both, or else `ip`. Each has a name, or `None` for
/// the default.
pub type QuotaEntity = BTreeMap<String, Option<String>>;

/// By entity, the value of each key that is set, such as `producer_byte_rate`.
pub type Quotas = BTreeMap<QuotaEntity, BTreeMap<String, f64>>;

pub async fn describe_quotas(admin: &Admin) -> Result<Quotas, Error> {
    let request = DescribeClientQuotasRequest::default();
    let response = admin.retry(async || admin.cluster.call_any(&request).await).await?;
    Error::check(response.error_code, response.error_message.as_deref())?;
    Ok(quotas(response))
}

pub async fn alter_quota(
    admin: &Admin,
    entity: &QuotaEntity,
    edits: &[(&str, Option<f64>)],
) -> Result<(), Error> {
    let parts = entity.iter().map(|(kind, name)| {
        EntityData::default()
            .with_entity_type(text(kind))
            .with_entity_name(name.as_deref().map(text))
    });
    let ops = edits.iter().map(|(key, value)| {
        let op = OpData::default().with_key(text(key)).with_remove(value.is_none());
        op.with_value(value.unwrap_or_default())
    });
    let entry = EntryData::default().with_entity(parts.collect()).with_ops(ops.collect());
    admin
        .change(&AlterClientQuotasRequest::default().with_entries(vec![entry]), |response| {
            let result = only(response.entries)?;
            Error::check(result.error_code, result.error_message.as_deref())
        })
        .await?;
    admin
        .await_propagation(None, &DescribeClientQuotasRequest::default(), |response| {
            let shown = quotas(response).remove(entity).unwrap_or_default();
            edits.iter().all(|(key, value)| shown.get(*key) == value.as_ref())
        })
        .await;
    Ok(())
}

fn quotas(response: DescribeClientQuotasResponse) -> Quotas {
    let entries = response.entries.into_iter().flatten().map(|entry| {
        let parts = entry.entity.iter();
        let parts = parts
            .map(|it| (it.entity_type.to_string(), it.entity_name.as_deref().map(str::to_owned)));
        (parts.collect(), entry.values.iter().map(|it| (it.key.to_string(), it.value)).collect())
    });
    entries.collect()
}
