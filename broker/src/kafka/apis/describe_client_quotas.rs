//! DescribeClientQuotas: the quotas that match a filter.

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
        quotas::{Party, QuotaEntity, QuotaType, Rates},
    },
};

use crate::{
    kafka::{
        api::declare_api,
        authorization::{Authorized, all_or_nothing},
        common::client_quotas::{CLIENT, IP, USER, canonical_ip},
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
    mut request: DescribeClientQuotasRequest,
) -> DescribeClientQuotasResponse {
    let response = DescribeClientQuotasResponse::default();
    if let Err(refusal) = check_filter(&request.components) {
        let (code, message) = wire::error(Some(refusal));
        return response.with_error_code(code).with_error_message(message).with_entries(None);
    }
    for wanted in request.components.iter_mut().filter(|it| it.entity_type.as_str() == IP) {
        if let Some(address) = wanted._match.as_deref().and_then(canonical_ip) {
            wanted._match = Some(wire::text(address));
        }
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
    let all = context.image.quotas().iter().map(|(entity, rates)| (parties(entity), rates));
    let found = all.filter(|(parties, _)| parties.iter().all(|(kind, party)| fits(kind, party)));
    response.with_error_message(None).with_entries(Some(found.map(entry).collect()))
}

fn check_filter(components: &[ComponentData]) -> Result<(), Refusal> {
    for (position, component) in components.iter().enumerate() {
        let kind = component.entity_type.as_str();
        if ![USER, CLIENT, IP].contains(&kind) {
            let message = format!("There is no entity type {}.", Excerpt(kind));
            return Err(Refusal::new(ResponseError::UnsupportedVersion, message));
        }
        if components[..position].iter().any(|it| it.entity_type == component.entity_type) {
            return Err(Refusal::invalid("An entity type is there twice."));
        }
        if kind == IP && components.len() > 1 {
            return Err(Refusal::invalid("An ip cannot be combined with another entity."));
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

/// Each type of entity, with its part in one entity.
type Parties = [(&'static str, Party); 3];

fn parties(entity: &QuotaEntity) -> Parties {
    let (user, client, ip) = match entity.clone() {
        QuotaEntity::Client(entity) => (entity.user, entity.client, Party::Absent),
        QuotaEntity::Ip(ip) => {
            (Party::Absent, Party::Absent, ip.map_or(Party::Default, Party::Named))
        }
    };
    [(USER, user), (CLIENT, client), (IP, ip)]
}

fn entry((parties, rates): (Parties, &Rates)) -> described::EntryData {
    let parts = parties.into_iter().filter_map(|(kind, party)| {
        let name = match party {
            Party::Absent => return None,
            Party::Default => None,
            Party::Named(name) => Some(wire::text(name)),
        };
        Some(described::EntityData::default().with_entity_type(kind.into()).with_entity_name(name))
    });
    let values = QuotaType::ALL.into_iter().filter_map(|kind| {
        let rate = rates[kind as usize]?.get();
        Some(described::ValueData::default().with_key(kind.key().into()).with_value(rate))
    });
    described::EntryData::default().with_entity(parts.collect()).with_values(values.collect())
}
