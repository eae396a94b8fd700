//! AlterClientQuotas: sets and removes byte rates.

use kafka_protocol::messages::{
    AlterClientQuotasRequest, AlterClientQuotasResponse, alter_client_quotas_request as asked,
    alter_client_quotas_response as altered,
};
use ringmill_config::Excerpt;
use ringmill_controller::{
    Refusal,
    metadata::{
        acls::Operation,
        quotas::{Entity, Party, QuotaChange},
    },
};

use crate::{
    kafka::{
        api::declare_api,
        authorization::{Authorized, all_or_nothing},
        common::{
            client_quotas::{CLIENT, KEYS, USER},
            per_topic,
        },
        context::ClusterContext,
    },
    services::security::{Access, Resource},
    wire,
};

declare_api! {
    request: AlterClientQuotasRequest,
    versions: 0..=1,
    authorize: authorize,
    handle: handle,
}

const MAX_NAME_BYTES: usize = 1024;

fn authorize<'a>(
    request: &mut AlterClientQuotasRequest,
    access: &'a Access<'a>,
    _: i16,
) -> Authorized<'a, AlterClientQuotasResponse> {
    all_or_nothing(access.check(Operation::AlterConfigs, Resource::Cluster), |code| {
        let entries = request.entries.drain(..).map(|entry| {
            let parts = entry.entity.into_iter().map(|part| {
                let echo = altered::EntityData::default().with_entity_type(part.entity_type);
                echo.with_entity_name(part.entity_name)
            });
            altered::EntryData::default().with_entity(parts.collect()).with_error_code(code)
        });
        AlterClientQuotasResponse::default().with_entries(entries.collect())
    })
}

async fn handle(
    context: &ClusterContext<'_>,
    request: AlterClientQuotasRequest,
) -> AlterClientQuotasResponse {
    let (listed, validate_only) = (request.entries.len(), request.validate_only);
    let check = |entry| {
        per_topic::check_listing(listed, false)?;
        change_of(entry)
    };
    let ask = async |changes: Vec<QuotaChange>| {
        let outcomes = context.controller.change_quotas(changes.clone(), validate_only).await;
        for (change, _) in
            changes.iter().zip(&outcomes).filter(|(_, it)| it.is_ok() && !validate_only)
        {
            tracing::info!(rates = ?change.rates, "changed the quota of {:?}", change.entity);
        }
        outcomes
    };
    let outcomes = per_topic::submit(request.entries.iter().map(check).collect(), ask).await;
    let entries = request.entries.into_iter().zip(outcomes).map(|(entry, outcome)| {
        let parts = entry.entity.into_iter().map(|part| {
            let echo = altered::EntityData::default().with_entity_type(part.entity_type);
            echo.with_entity_name(part.entity_name)
        });
        let (code, message) = wire::error(outcome.err());
        let entry = altered::EntryData::default().with_entity(parts.collect());
        entry.with_error_code(code).with_error_message(message)
    });
    AlterClientQuotasResponse::default().with_entries(entries.collect())
}

fn change_of(entry: &asked::EntryData) -> Result<QuotaChange, Refusal> {
    let mut change = QuotaChange { entity: Entity::default(), rates: Vec::new() };
    for part in &entry.entity {
        let party = match part.entity_type.as_str() {
            USER => &mut change.entity.user,
            CLIENT => &mut change.entity.client,
            other => {
                return Err(Refusal::invalid(format!(
                    "Quotas are for a user or a client-id, not {}.",
                    Excerpt(other)
                )));
            }
        };
        *party = match &part.entity_name {
            _ if *party != Party::Absent => {
                return Err(Refusal::invalid("An entity type is there twice."));
            }
            Some(name) if name.len() > MAX_NAME_BYTES => {
                return Err(Refusal::invalid(format!("A name has over {MAX_NAME_BYTES} bytes.")));
            }
            Some(name) => Party::Named(name.to_string()),
            None => Party::Default,
        };
    }
    if change.entity == Entity::default() {
        return Err(Refusal::invalid("A quota needs a user or a client-id."));
    }
    for op in &entry.ops {
        let Some(&(traffic, key)) = KEYS.iter().find(|(_, key)| op.key.as_str() == *key) else {
            let key = Excerpt(&op.key);
            return Err(Refusal::invalid(format!(
                "Ringmill has producer_byte_rate and consumer_byte_rate, not {key}."
            )));
        };
        if change.rates.iter().any(|(earlier, _)| *earlier == traffic) {
            return Err(Refusal::invalid(format!("{key} is there twice.")));
        }
        let is_rate = (1.0..=i64::MAX as f64).contains(&op.value) && op.value.fract() == 0.0;
        if !op.remove && !is_rate {
            return Err(Refusal::invalid(format!(
                "{key} must be a whole number above 0, not {}.",
                op.value
            )));
        }
        change.rates.push((traffic, (!op.remove).then_some(op.value as u64)));
    }
    Ok(change)
}
