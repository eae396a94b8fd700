//! DescribeClientQuotas: the byte rates that match a filter.

use kafka_protocol::{
    ResponseError,
    messages::{
        DescribeClientQuotasRequest, DescribeClientQuotasResponse,
        describe_client_quotas_request::ComponentData,
        describe_client_quotas_response as described,
    },
};
use ringmill_config::Excerpt;
use ringmill_controller::{
    Refusal,
    metadata::{
        acls::Operation,
        quotas::{Entity, Party, Rates},
    },
};

use crate::{
    kafka::{
        api::declare_api,
        authorization::{Authorized, all_or_nothing},
        common::client_quotas::{CLIENT, KEYS, USER},
        context::ClusterContext,
    },
    services::security::{Access, Resource},
    wire,
};

declare_api! {
    request: DescribeClientQuotasRequest,
    versions: 0..=1,
    authorize: authorize,
    handle: handle,
}

/// Kafka has quotas for it, so tools ask. There are none to list.
const ADDRESS: &str = "ip";
const MATCH_NAME: i8 = 0;
const MATCH_DEFAULT: i8 = 1;
const MATCH_ANY: i8 = 2;

fn authorize<'a>(
    _: &mut DescribeClientQuotasRequest,
    access: &'a Access<'a>,
    _: i16,
) -> Authorized<'a, DescribeClientQuotasResponse> {
    all_or_nothing(access.check(Operation::DescribeConfigs, Resource::Cluster), |code| {
        DescribeClientQuotasResponse::default().with_error_code(code)
    })
}

async fn handle(
    context: &ClusterContext<'_>,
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
    let found = context.image.quotas().iter().filter(|(entity, _)| {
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
