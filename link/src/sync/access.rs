//! Copies the source's ACLs and quotas, and lists the users that cannot be copied.

use kafka_protocol::{
    ResponseError,
    messages::{
        DescribeAclsRequest, DescribeClientQuotasRequest, DescribeUserScramCredentialsRequest,
        describe_acls_response::{AclDescription, DescribeAclsResource},
        describe_client_quotas_response::EntryData,
    },
};
use ringmill_controller::{
    LinkChange,
    metadata::{
        Image,
        acls::{Acl, Operation, PatternType, Permission, ResourceType, Rule},
        links::Link,
        quotas::{Entity, Party, QuotaEntity, QuotaType, Rate, Rates},
    },
};

use crate::{
    host::Host,
    messages::{Failure, Note, NoteKind},
    source::Source,
};

/// In a filter of ACLs.
const ANY: i8 = 1;

/// Whatever fails becomes a note. It leaves what was copied before.
pub async fn sync_access(host: &Host, link: &Link) -> Result<Vec<Note>, Failure> {
    let (source, image, mut notes) = (host.source(link).await?, host.replicas.image(), Vec::new());
    if let Some(copied) = &link.acls {
        let change = read_acls(&source, &mut notes).await?.filter(|acls| {
            acls.iter().any(|it| !image.acls().contains(it))
                || copied.iter().any(|it| acls.binary_search(it).is_err())
        });
        let change = change.map(|acls| LinkChange::CopyAcls(link.id, acls));
        apply(host, change, NoteKind::Acl, &mut notes).await;
    }
    if let Some(copied) = &link.quotas {
        let mut quotas = read_quotas(&source, &mut notes).await?;
        let is_ours = |entity: &QuotaEntity| {
            copied.binary_search(entity).is_err() && image.quotas().of(entity) != Rates::default()
        };
        for (entity, _) in quotas.iter_mut().flat_map(|all| all.extract_if(.., |it| is_ours(&it.0)))
        {
            let reason = "it has quotas of its own here";
            notes.push(Note::new(NoteKind::Quota, entity, reason));
        }
        let change = quotas.filter(|quotas| {
            quotas.len() != copied.len()
                || quotas.iter().any(|(entity, rates)| image.quotas().of(entity) != *rates)
        });
        let change = change.map(|quotas| LinkChange::CopyQuotas(link.id, quotas));
        apply(host, change, NoteKind::Quota, &mut notes).await;
    }
    // A consumer may not list them, and a source would log each refusal.
    if link.acls.is_some() || link.quotas.is_some() {
        notes.append(&mut missing_users(&source, &image).await?);
    }
    Ok(notes)
}

async fn apply(host: &Host, change: Option<LinkChange>, kind: NoteKind, notes: &mut Vec<Note>) {
    let Some(change) = change else { return };
    match host.controller.change_links(vec![change]).await.remove(0) {
        Ok(()) => tracing::info!("a link has copied changes to its source's {kind:?}s"),
        Err(refusal) => notes.push(Note::new(kind, "*", refusal)),
    }
}

/// Says whether the answer is one.
fn is_answer(code: i16, kind: NoteKind, notes: &mut Vec<Note>) -> bool {
    let error = ResponseError::try_from_code(code);
    notes.extend(
        error.map(|error| Note::new(kind, "*", format_args!("the source answers {error}"))),
    );
    error.is_none()
}

/// In order. `None` if the source does not tell.
async fn read_acls(source: &Source, notes: &mut Vec<Note>) -> Result<Option<Vec<Acl>>, Failure> {
    let request = DescribeAclsRequest::default()
        .with_resource_type_filter(ANY)
        .with_resource_name_filter(None)
        .with_pattern_type_filter(ANY)
        .with_principal_filter(None)
        .with_host_filter(None)
        .with_operation(ANY)
        .with_permission_type(ANY);
    let response = source.call_any(&request, 3).await?;
    if !is_answer(response.error_code, NoteKind::Acl, notes) {
        return Ok(None);
    }
    let mut acls = Vec::new();
    for resource in &response.resources {
        for entry in &resource.acls {
            match acl(resource, entry) {
                Some(acl) => acls.push(acl),
                None => {
                    let name =
                        format_args!("{} on {}", &*entry.principal, &*resource.resource_name);
                    notes.push(Note::new(NoteKind::Acl, name, "Ringmill has no such ACL"))
                }
            }
        }
    }
    acls.sort();
    Ok(Some(acls))
}

fn acl(resource: &DescribeAclsResource, entry: &AclDescription) -> Option<Acl> {
    let acl = Acl {
        resource: ResourceType::from_code(resource.resource_type)?,
        pattern: PatternType::from_code(resource.pattern_type)?,
        name: Some(resource.resource_name.to_string()).filter(|it| !it.is_empty())?,
        principal: entry.principal.to_string(),
        rule: Rule {
            host: entry.host.to_string(),
            operation: Operation::from_code(entry.operation)?,
            permission: Permission::from_code(entry.permission_type)?,
        },
    };
    // Such a denial would never apply here, and must not seem to.
    let can_apply = acl.principal.starts_with("User:") && acl.rule.has_usable_host();
    (can_apply || acl.rule.permission == Permission::Allow).then_some(acl)
}

async fn read_quotas(
    source: &Source,
    notes: &mut Vec<Note>,
) -> Result<Option<Vec<(QuotaEntity, Rates)>>, Failure> {
    let response = source.call_any(&DescribeClientQuotasRequest::default(), 1).await?;
    if !is_answer(response.error_code, NoteKind::Quota, notes) {
        return Ok(None);
    }
    let mut quotas = Vec::new();
    for entry in response.entries.iter().flatten() {
        match quota(entry) {
            Some(quota) => quotas.push(quota),
            None => {
                let names =
                    entry.entity.iter().map(|it| it.entity_name.as_deref().unwrap_or("<default>"));
                notes.push(Note::new(
                    NoteKind::Quota,
                    Vec::from_iter(names).join(" "),
                    "Ringmill has no such quota",
                ))
            }
        }
    }
    Ok(Some(quotas))
}

fn quota(entry: &EntryData) -> Option<(QuotaEntity, Rates)> {
    let (mut client, mut ip, mut rates) = (Entity::default(), None, Rates::default());
    for part in &entry.entity {
        let name = part.entity_name.as_deref();
        let party = || name.map_or(Party::Default, |it| Party::Named(it.to_owned()));
        match part.entity_type.as_str() {
            "user" => client.user = party(),
            "client-id" => client.client = party(),
            "ip" => {
                let address = name.map(str::parse::<std::net::IpAddr>).transpose().ok()?;
                ip = Some(QuotaEntity::Ip(address.map(|it| it.to_canonical().to_string())))
            }
            _ => return None,
        }
    }
    for value in &entry.values {
        let kind = QuotaType::ALL.into_iter().find(|it| it.key() == value.key.as_str())?;
        let is_whole = !matches!(kind, QuotaType::Request | QuotaType::ControllerMutation);
        let rate = if is_whole { value.value.ceil().min(i64::MAX as f64) } else { value.value };
        rates[kind as usize] = Some((rate > 0.0 && rate.is_finite()).then(|| Rate::new(rate))?);
    }
    let client = (client != Entity::default()).then_some(QuotaEntity::Client(client));
    ip.xor(client).zip(Some(rates).filter(|it| *it != Rates::default()))
}

async fn missing_users(source: &Source, image: &Image) -> Result<Vec<Note>, Failure> {
    let request = DescribeUserScramCredentialsRequest::default().with_users(None);
    let (response, mut notes) = (source.call_any(&request, 0).await?, Vec::new());
    is_answer(response.error_code, NoteKind::User, &mut notes);
    let missing =
        response.results.iter().filter(|it| image.users().credentials(&it.user).is_empty());
    let reason = "a SCRAM password cannot be read; set it here with `ringmill user set`";
    notes.extend(missing.map(|it| Note::new(NoteKind::User, &*it.user, reason)));
    Ok(notes)
}
