//! Changes the settings of topics, brokers and groups.

use std::collections::BTreeSet;

use kafka_protocol::ResponseError;
use ringmill_net::properties::items;

use super::{
    brokers,
    delta::{Context, MetadataDelta},
    election::{self, MIN_ISR_KEY, ProposedChange, UNCLEAN_KEY},
    topics::{find_by_name, refuse_mirror},
};
use crate::{
    metadata::{CORDON_KEY, ConfigScope, Configs, Image, MetadataVersions, links, records::Record},
    requests::{ConfigChange, ConfigEdit, ConfigResource, Refusal, require_version},
};

/// This keeps a snapshot well inside one frame between nodes.
const MAX_GROUPS_WITH_CONFIGS: usize = 50_000;

impl ConfigChange {
    pub fn applied_to(&self, before: &Configs) -> Configs {
        let mut after = if self.replaces_all { Configs::new() } else { before.clone() };
        for (key, edit) in &self.edits {
            let present = items(before.get(key).map_or("", String::as_str));
            let value = match edit {
                ConfigEdit::Delete => None,
                ConfigEdit::Set(value) => Some(value.clone()),
                ConfigEdit::Append(more) => Some(join(present.chain(items(more)))),
                ConfigEdit::Subtract(fewer) => {
                    let fewer = BTreeSet::from_iter(items(fewer));
                    Some(join(present.filter(|item| !fewer.contains(item))))
                }
            };
            match value {
                Some(value) => after.insert(key.clone(), value),
                None => after.remove(key),
            };
        }
        after
    }
}

/// Each item once.
fn join<'a>(items: impl Iterator<Item = &'a str>) -> String {
    let mut seen = BTreeSet::new();
    Vec::from_iter(items.filter(|item| seen.insert(*item))).join(",")
}

pub fn change(
    delta: &mut MetadataDelta,
    context: &Context,
    change: &ConfigChange,
) -> Result<(), Refusal> {
    let (scope, before) = match &change.resource {
        ConfigResource::Topic(name) => {
            find_by_name(delta, name).map(|it| (ConfigScope::Topic(it.id), &it.configs))?
        }
        ConfigResource::Broker(Some(id)) if delta.broker(*id).is_none() => {
            let message = format!("No broker with id {id} is registered.");
            return Err(Refusal::new(ResponseError::BrokerIdNotRegistered, message));
        }
        ConfigResource::Broker(id) => (ConfigScope::Broker(*id), delta.broker_configs(*id)),
        ConfigResource::Group(group) => return change_group(delta, group, change),
    };
    let after = change.applied_to(before);
    if let ConfigScope::Topic(id) = scope
        && !links::mirrored(before).eq(links::mirrored(&after))
    {
        refuse_mirror(delta.topic_by_id(id).expect("it was found"))?;
    }
    set(delta, context, scope, &before.clone(), &after);
    Ok(())
}

pub(super) fn set(
    delta: &mut MetadataDelta,
    context: &Context,
    scope: ConfigScope,
    before: &Configs,
    after: &Configs,
) {
    let [changes_min_isr, changes_unclean, changes_cordon] =
        [MIN_ISR_KEY, UNCLEAN_KEY, CORDON_KEY].map(|key| before.get(key) != after.get(key));
    if after != before {
        delta.push(Record::set_configs(scope, after));
    }
    // The broker reports again if it is still cordoned.
    if let (ConfigScope::Broker(Some(id)), true) = (scope, changes_cordon) {
        brokers::set_cordon(delta, id, false);
    }
    if changes_min_isr || changes_unclean {
        let topics = |image: &Image| match scope {
            ConfigScope::Topic(id) => image.topic_by_id(id).into_iter().cloned().collect(),
            ConfigScope::Broker(_) => election::all_topics(image),
        };
        delta.because(&format!("{MIN_ISR_KEY} or {UNCLEAN_KEY} has changed"));
        // In the same entry, so that no leader sees the one without the other.
        election::revise_each(delta, context, topics, |_, partition| {
            let mut proposed = ProposedChange::unchanged(partition);
            proposed.partition.elr.retain(|_| !changes_min_isr || partition.leader.is_none());
            Some(proposed)
        });
    }
}

fn change_group(
    delta: &mut MetadataDelta,
    group: &str,
    change: &ConfigChange,
) -> Result<(), Refusal> {
    let before = delta.group_configs(group);
    let after = change.applied_to(before);
    if after == *before {
        return Ok(());
    }
    require_version(delta, MetadataVersions::ADMINISTRATION, "group settings")?;
    if before.is_empty() && delta.groups_with_configs().len() >= MAX_GROUPS_WITH_CONFIGS {
        let message = format!("Over {MAX_GROUPS_WITH_CONFIGS} groups with settings.");
        return Err(Refusal::new(ResponseError::PolicyViolation, message));
    }
    delta.push(Record::set_group_configs(group, &after));
    Ok(())
}
