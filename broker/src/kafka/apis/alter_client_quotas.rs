//! AlterClientQuotas: sets and removes quotas.

use kafka_protocol::messages::{
    AlterClientQuotasRequest, AlterClientQuotasResponse, alter_client_quotas_request as asked,
    alter_client_quotas_response as altered,
};
use ringmill_config::Excerpt;
use ringmill_controller::{
    Refusal,
    metadata::{
        MetadataVersions,
        acls::Operation,
        quotas::{Entity, Party, QuotaChange, QuotaEntity, QuotaType, Rate},
    },
    require_version,
};

use crate::{
    kafka::{
        api::declare_api,
        authorization::{Authorized, all_or_nothing},
        common::{
            client_quotas::{CLIENT, IP, USER, canonical_ip},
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
        let change = change_of(entry)?;
        if change.as_byte_rates().is_none() {
            require_version(&context.image, MetadataVersions::ADMINISTRATION, "such quotas")?;
        }
        Ok(change)
    };
    let ask = async |changes: Vec<QuotaChange>| {
        let outcomes = context.controller.change_quotas(changes.clone(), validate_only).await;
        for (change, _) in
            changes.iter().zip(&outcomes).filter(|(_, it)| it.is_ok() && !validate_only)
        {
            tracing::info!(rates = %change, "changed the quota of {}", change.entity);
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
    let (entity, mut rates) = (entity_of(&entry.entity)?, Vec::new());
    let is_ip = matches!(entity, QuotaEntity::Ip(_));
    let kinds = QuotaType::ALL.into_iter().filter(|&it| (it == QuotaType::Connection) == is_ip);
    for op in &entry.ops {
        let kind = match kinds.clone().find(|it| it.key() == op.key.as_str()) {
            Some(kind) => kind,
            // As in Kafka, removing what cannot be set succeeds.
            None if op.remove => continue,
            None => {
                let keys = Vec::from_iter(kinds.map(QuotaType::key)).join(", ");
                let message = format!("This entity can have {keys}, not {}.", Excerpt(&op.key));
                return Err(Refusal::invalid(message));
            }
        };
        if rates.iter().any(|(earlier, _)| *earlier == kind) {
            return Err(Refusal::invalid(format!("{} is there twice.", kind.key())));
        }
        rates.push((kind, (!op.remove).then(|| rate_of(kind, op.value)).transpose()?));
    }
    Ok(QuotaChange { entity, rates })
}

fn rate_of(kind: QuotaType, value: f64) -> Result<Rate, Refusal> {
    let (most, is_whole) = match kind {
        QuotaType::Produce | QuotaType::Fetch => (i64::MAX as f64, true),
        QuotaType::Connection => (f64::from(i32::MAX), true),
        QuotaType::Request | QuotaType::ControllerMutation => (f64::MAX, false),
    };
    if value > 0.0 && value <= most && (value.fract() == 0.0 || !is_whole) {
        return Ok(Rate::new(value));
    }
    let (key, number) = (kind.key(), if is_whole { "a whole number" } else { "a number" });
    Err(Refusal::invalid(match value > most {
        true => format!("{key} is too large; remove it for no limit."),
        false => format!("{key} must be {number} above 0, not {value:?}."),
    }))
}

fn entity_of(parts: &[asked::EntityData]) -> Result<QuotaEntity, Refusal> {
    let mut entity = Entity::default();
    for part in parts {
        let party = match part.entity_type.as_str() {
            USER => &mut entity.user,
            CLIENT => &mut entity.client,
            IP if parts.len() == 1 => {
                let address = part.entity_name.as_deref().map(|name| {
                    let problem = || format!("{} is no IP address.", Excerpt(name));
                    canonical_ip(name).ok_or_else(|| Refusal::invalid(problem()))
                });
                return address.transpose().map(QuotaEntity::Ip);
            }
            IP => return Err(Refusal::invalid("An ip cannot be combined with another entity.")),
            other => {
                return Err(Refusal::invalid(format!(
                    "Quotas are for a user, a client-id or an ip, not {}.",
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
    match entity == Entity::default() {
        true => Err(Refusal::invalid("A quota needs a user, a client-id or an ip.")),
        false => Ok(QuotaEntity::Client(entity)),
    }
}
