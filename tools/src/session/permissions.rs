//! Whether the user sees everything. A broker leaves out what may not be described, and does not
//! say so, so an empty answer proves nothing by itself.

use std::collections::BTreeSet;

use ringmill_client::{
    Error,
    admin::{AclFilter, PatternType, ResourceType, TopicDescription},
};

use super::Session;
use crate::{
    failure::{CLUSTER_DENIED, has_code},
    output::note,
};

const NO_AUTHORIZER: i16 = 54;
/// No topic has this character, so it stands for any name, or for any end of one.
const ANY: char = '~';
const ON_CLUSTER: &str = "Describe on the cluster";

impl Session {
    /// For a health check or a plan that is wrong unless it covers them all.
    pub async fn require_all_topics(&self) -> anyhow::Result<()> {
        match self.permission_missing_for_topics().await? {
            Some(permission) => {
                anyhow::bail!("this command must see every topic; the user lacks {permission}")
            }
            None => Ok(()),
        }
    }

    pub async fn every_topic(&self) -> anyhow::Result<Vec<TopicDescription>> {
        self.require_all_topics().await?;
        Ok(self.admin.list_topics().await?)
    }

    /// For a list that is of use without the rest. Says whether there may be a rest.
    pub async fn note_hidden_topics(&self) -> Result<bool, Error> {
        let missing = self.permission_missing_for_topics().await?;
        missing.iter().for_each(|permission| note_hidden("topics", permission));
        Ok(missing.is_some())
    }

    pub async fn note_hidden_groups(&self) -> Result<(), Error> {
        // Whoever may describe the cluster, and so its ACLs, is told of all groups.
        if self.topic_patterns().await?.is_none() {
            note_hidden("groups", ON_CLUSTER);
        }
        Ok(())
    }

    /// The authorization of a name depends only on the ACLs that match it, so one name for each ACL
    /// and one for none of them cover all.
    async fn permission_missing_for_topics(&self) -> Result<Option<String>, Error> {
        let patterns = self.topic_patterns().await?;
        if patterns.as_ref().is_some_and(BTreeSet::is_empty) {
            return Ok(None);
        }
        let names = Vec::from_iter(patterns.clone().unwrap_or_else(|| [ANY.to_string()].into()));
        let denied = self.admin.denied_topics(&names).await?;
        let on_topics =
            denied.iter().min_by_key(|name| name.len()).map(|name| match name.strip_suffix(ANY) {
                Some("") => "Describe on all topics (*)".to_owned(),
                Some(prefix) => format!("Describe on the topics that start with {prefix}"),
                None => format!("Describe on topic {name}"),
            });
        let missing = Vec::from_iter(
            on_topics.as_deref().into_iter().chain(patterns.is_none().then_some(ON_CLUSTER)),
        );
        Ok((!missing.is_empty()).then(|| missing.join(" and ")))
    }

    /// A name for each case that the ACLs tell apart. Empty without an authorizer, and `None` if
    /// the user may not list them.
    async fn topic_patterns(&self) -> Result<Option<BTreeSet<String>>, Error> {
        let filter = AclFilter { resource: Some(ResourceType::Topic), ..AclFilter::default() };
        let acls = match self.admin.describe_acls(&filter).await {
            Err(error) if has_code(&error, NO_AUTHORIZER) => return Ok(Some(BTreeSet::new())),
            Err(error) if has_code(&error, CLUSTER_DENIED) => return Ok(None),
            acls => acls?,
        };
        let names = acls.into_iter().filter(|acl| acl.name != "*").map(|acl| match acl.pattern {
            PatternType::Prefixed => format!("{}{ANY}", acl.name),
            _ => acl.name,
        });
        Ok(Some(names.chain([ANY.to_string()]).collect()))
    }
}

fn note_hidden(what: &str, permission: &str) {
    note(format_args!(
        "this covers only the {what} that the user may describe; it lacks {permission}"
    ));
}
