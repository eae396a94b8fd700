//! AlterClientQuotas and DescribeClientQuotas.

use kafka_protocol::{
    ResponseError,
    messages::{
        AlterClientQuotasRequest, AlterClientQuotasResponse, DescribeClientQuotasRequest,
        DescribeClientQuotasResponse, alter_client_quotas_request as asked,
        alter_client_quotas_response as altered, describe_client_quotas_request::ComponentData,
        describe_client_quotas_response as described,
    },
};
use ringmill_config::Excerpt;
use ringmill_controller::{
    Refusal, check_upgraded,
    metadata::quotas::{Entity, Party, QuotaChange, Rates, Traffic},
};

use super::{Call, per_topic, wire};

const KEYS: [(Traffic, &str); 2] =
    [(Traffic::Produce, "producer_byte_rate"), (Traffic::Fetch, "consumer_byte_rate")];
const USER: &str = "user";
const CLIENT: &str = "client-id";
/// Kafka has quotas for it, so tools ask. There are none to list.
const ADDRESS: &str = "ip";
const MAX_NAME_BYTES: usize = 1024;
const MATCH_NAME: i8 = 0;
const MATCH_DEFAULT: i8 = 1;
const MATCH_ANY: i8 = 2;

pub async fn alter(
    call: &Call<'_>,
    request: AlterClientQuotasRequest,
) -> AlterClientQuotasResponse {
    let (listed, validate_only) = (request.entries.len(), request.validate_only);
    let check = |entry| {
        per_topic::check_listing(listed, false)?;
        check_upgraded(&call.image).and_then(|()| change_of(entry))
    };
    let ask = async |changes: Vec<QuotaChange>| {
        let outcomes = call.controller.change_quotas(changes.clone(), validate_only).await;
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

pub async fn describe(
    call: &Call<'_>,
    request: DescribeClientQuotasRequest,
) -> DescribeClientQuotasResponse {
    let response = DescribeClientQuotasResponse::default();
    if let Err(refusal) = check_filter(&request.components) {
        let (code, message) = wire::error(Some(refusal));
        return response.with_error_code(code).with_error_message(message).with_entries(None);
    }
    let fits = |kind: &str, party: &Party| match (
        request.components.iter().find(|it| it.entity_type.as_str() == kind),
        party,
    ) {
        (None, party) => !request.strict || *party == Party::Absent,
        (Some(_), Party::Absent) => false,
        (Some(wanted), _) if wanted.match_type == MATCH_ANY => true,
        (Some(wanted), Party::Default) => wanted.match_type == MATCH_DEFAULT,
        (Some(wanted), Party::Named(name)) => wanted._match.as_deref() == Some(name),
    };
    let found = call.image.quotas().iter().filter(|(entity, _)| {
        fits(USER, &entity.user) && fits(CLIENT, &entity.client) && fits(ADDRESS, &Party::Absent)
    });
    response.with_error_message(None).with_entries(Some(found.map(entry).collect()))
}

fn check_filter(components: &[ComponentData]) -> Result<(), Refusal> {
    for (position, component) in components.iter().enumerate() {
        let kind = component.entity_type.as_str();
        if ![USER, CLIENT, ADDRESS].contains(&kind) {
            let message = format!("There is no entity type {}.", Excerpt(kind));
            return Err(Refusal::new(ResponseError::UnsupportedVersion, message));
        }
        if components[..position].iter().any(|it| it.entity_type == component.entity_type) {
            return Err(Refusal::invalid("An entity type is there twice."));
        }
        match (component.match_type, &component._match) {
            (MATCH_NAME, Some(_)) | (MATCH_DEFAULT | MATCH_ANY, None) => {}
            _ => {
                return Err(Refusal::invalid(
                    "A filter has a name if, and only if, it matches by name.",
                ));
            }
        }
    }
    Ok(())
}

fn entry((entity, rates): (&Entity, &Rates)) -> described::EntryData {
    let parts =
        [(USER, &entity.user), (CLIENT, &entity.client)].into_iter().filter_map(|(kind, party)| {
            let name = match party {
                Party::Absent => return None,
                Party::Default => None,
                Party::Named(name) => Some(wire::text(name)),
            };
            Some(
                described::EntityData::default()
                    .with_entity_type(kind.into())
                    .with_entity_name(name),
            )
        });
    let values = KEYS.into_iter().filter_map(|(traffic, key)| {
        let rate = rates[traffic as usize]? as f64;
        Some(described::ValueData::default().with_key(key.into()).with_value(rate))
    });
    described::EntryData::default().with_entity(parts.collect()).with_values(values.collect())
}
