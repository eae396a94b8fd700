//! Changes users and ACLs. Brokers have checked each item's form, and the caller's rights.

use std::collections::BTreeSet;

use kafka_protocol::ResponseError;

use super::delta::MetadataDelta;
use crate::{
    metadata::{
        Image, MetadataVersions,
        acls::{Acl, AclFilter},
        records::Record,
    },
    requests::{Refusal, UserChange},
};

/// These keep a snapshot well inside one frame between nodes.
const MAX_USERS: usize = 100_000;
const MAX_ACLS: usize = 100_000;
/// As in Kafka.
const MAX_DELETED_ACLS: usize = 10_000;

pub fn change_user(delta: &mut MetadataDelta, change: UserChange) -> Result<(), Refusal> {
    let UserChange { name, removed, added } = change;
    let mut credentials = delta.users().credentials(&name).to_vec();
    if !removed.iter().all(|&mechanism| credentials.iter().any(|it| it.mechanism == mechanism)) {
        let message = "The user has no credential for that mechanism.";
        return Err(Refusal::new(ResponseError::ResourceNotFound, message));
    }
    if credentials.is_empty() && delta.users().iter().len() >= MAX_USERS {
        return Err(Refusal::new(
            ResponseError::PolicyViolation,
            format!("Over {MAX_USERS} users."),
        ));
    }
    credentials.retain(|old| !removed.contains(&old.mechanism));
    for new in added {
        credentials.retain(|old| old.mechanism != new.mechanism);
        credentials.push(new);
    }
    credentials.sort_by_key(|it| it.mechanism);
    delta.push(Record::SetUser((name, credentials)));
    Ok(())
}

/// Only once in a cluster's life, so that no restart brings back an old password.
pub fn add_initial_users(delta: &mut MetadataDelta, users: Vec<UserChange>) -> Result<(), Refusal> {
    match delta.users().have_begun() {
        true => Ok(()),
        false => users.into_iter().try_for_each(|user| change_user(delta, user)),
    }
}

pub fn create_acl(delta: &mut MetadataDelta, acl: Acl) -> Result<(), Refusal> {
    if delta.acls().contains(&acl) {
        return Ok(());
    }
    if delta.acls().count() >= MAX_ACLS {
        return Err(Refusal::new(ResponseError::PolicyViolation, format!("Over {MAX_ACLS} ACLs.")));
    }
    delta.push(Record::AddAcl(acl));
    Ok(())
}

/// Gives what each filter has matched.
pub fn delete_acls(
    delta: &mut MetadataDelta,
    filters: &[AclFilter],
) -> Result<Vec<Vec<Acl>>, Refusal> {
    let (mut matched, mut room) = (Vec::new(), MAX_DELETED_ACLS);
    for filter in filters {
        let found = Vec::from_iter(delta.acls().matching(filter).take(room + 1));
        room = room.checked_sub(found.len()).ok_or_else(|| {
            let message = format!("One request may delete at most {MAX_DELETED_ACLS} ACLs.");
            Refusal::invalid(message)
        })?;
        matched.push(found);
    }
    for acl in BTreeSet::from_iter(matched.iter().flatten()) {
        delta.push(Record::RemoveAcl(acl.clone()));
    }
    Ok(matched)
}

/// Keeps out a node that could not read the metadata.
pub fn check_versions(image: &Image, versions: MetadataVersions) -> Result<(), Refusal> {
    let is_in_use = image.brokers().any(|it| it.cordon.is_some())
        || image.chosen_cluster_id().is_some()
        || image.has_recoveries()
        || !image.refused_topics().is_empty();
    let has_new_settings =
        image.groups_with_configs().len() > 0 || !image.quotas().has_only_byte_rates();
    let has_used_links = || {
        image.links().all().len() > 0 || image.topics().any(|it| it.partitions[0].mirror.is_some())
    };
    if is_in_use && versions.newest < MetadataVersions::RECOVERY
        || has_new_settings && versions.newest < MetadataVersions::ADMINISTRATION
        || versions.newest < MetadataVersions::LINKS && has_used_links()
        || versions.newest < MetadataVersions::TIERING && image.bucket().is_some()
    {
        let message = "this cluster's metadata needs a later release of Ringmill";
        return Err(Refusal::new(ResponseError::UnsupportedVersion, message));
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::metadata::{
        acls::{Operation, PatternType, Permission, ResourceType, Rule},
        quotas::{Entity, Party},
        users::Credential,
    };

    fn ada() -> UserChange {
        let [salt, stored_key, server_key] = [1, 2, 3].map(|byte| vec![byte; 4]);
        let added =
            vec![Credential { mechanism: 2, iterations: 4096, salt, stored_key, server_key }];
        UserChange { name: "ada".to_owned(), removed: Vec::new(), added }
    }

    fn acl() -> Acl {
        let rule = Rule {
            host: "*".to_owned(),
            operation: Operation::Read,
            permission: Permission::Allow,
        };
        let (name, principal) = ("g".to_owned(), "User:ada".to_owned());
        Acl { resource: ResourceType::Group, pattern: PatternType::Prefixed, name, principal, rule }
    }

    #[test]
    fn a_record_of_a_new_version_keeps_older_nodes_out() {
        let old = MetadataVersions { oldest: 1, newest: MetadataVersions::RECOVERY - 1 };
        let mut delta = MetadataDelta::on(&Image::default());
        create_acl(&mut delta, acl()).unwrap();
        assert_eq!(check_versions(&delta, old), Ok(()));
        delta.push(Record::RefusedTopics(vec![("t".to_owned(), 0)]));
        assert!(check_versions(&delta, old).is_err());
        assert_eq!(check_versions(&delta, MetadataVersions::SUPPORTED), Ok(()));
    }

    #[test]
    fn a_snapshot_remembers_that_the_first_user_was_deleted() {
        let mut delta = MetadataDelta::on(&Image::default());
        add_initial_users(&mut delta, vec![ada()]).unwrap();
        change_user(&mut delta, UserChange { removed: vec![2], added: Vec::new(), ..ada() })
            .unwrap();
        let mut restored = Image::default();
        restored.apply(1, &delta.snapshot()).unwrap();
        let mut delta = MetadataDelta::on(&restored);
        add_initial_users(&mut delta, vec![ada()]).unwrap();
        assert_eq!(delta.users().iter().len(), 0);
    }

    #[test]
    fn the_records_keep_their_layouts() {
        let records = [
            Record::UsersHaveBegun(()),
            Record::SetUser((ada().name, ada().added)),
            Record::AddAcl(acl()),
            Record::RemoveAcl(acl()),
            Record::SetByteRates((
                Entity { user: Party::Named(ada().name), client: Party::Default },
                [Some(7), None],
            )),
        ];
        let digits = String::from_iter(
            crate::metadata::records::encode(records).iter().map(|byte| format!("{byte:02x}")),
        );
        assert_eq!(
            digits,
            String::from_iter(include_str!("../../golden/v3.records.hex").split_whitespace())
        );
    }
}
