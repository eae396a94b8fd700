//! Changes the settings of topics and brokers.

use std::collections::BTreeSet;

use kafka_protocol::ResponseError;
use ringmill_net::properties::items;

use super::{
    ConfigChange, ConfigEdit, ConfigResource, Refusal,
    draft::{Context, Draft},
    election::{self, MIN_ISR_KEY, UNCLEAN_KEY, Wish},
    topics::find_by_name,
};
use crate::metadata::{ConfigScope, Configs, Image, records::Record};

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

pub fn change(draft: &mut Draft, context: &Context, change: &ConfigChange) -> Result<(), Refusal> {
    let (scope, before) = match &change.resource {
        ConfigResource::Topic(name) => {
            find_by_name(draft, name).map(|it| (ConfigScope::Topic(it.id), &it.configs))?
        }
        ConfigResource::Broker(Some(id)) if draft.broker(*id).is_none() => {
            let message = format!("No broker with id {id} is registered.");
            return Err(Refusal::new(ResponseError::BrokerIdNotRegistered, message));
        }
        ConfigResource::Broker(id) => (ConfigScope::Broker(*id), draft.broker_configs(*id)),
    };
    let after = change.applied_to(before);
    let [changes_min_isr, changes_unclean] =
        [MIN_ISR_KEY, UNCLEAN_KEY].map(|key| before.get(key) != after.get(key));
    if after != *before {
        draft.push(Record::set_configs(scope, &after));
    }
    if changes_min_isr || changes_unclean {
        let topics = |image: &Image| match scope {
            ConfigScope::Topic(id) => image.topic_by_id(id).into_iter().cloned().collect(),
            ConfigScope::Broker(_) => election::all_topics(image),
        };
        // In the same entry, so that no leader sees the one without the other.
        election::revise_each(draft, context, topics, |_, partition| {
            let mut wish = Wish::unchanged(partition);
            wish.partition.elr.retain(|_| !changes_min_isr || partition.leader.is_none());
            Some(wish)
        });
    }
    Ok(())
}
