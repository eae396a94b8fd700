//! Sets and removes the throttle of a plan, in the settings that Kafka's own tool uses.

use std::collections::{BTreeMap, BTreeSet};

use ringmill_client::{
    Admin, Error,
    admin::{ConfigEdits, ConfigEntry, ConfigResource},
};

use super::planning::Move;
use crate::output::note;

const RATES: [&str; 2] =
    ["leader.replication.throttled.rate", "follower.replication.throttled.rate"];
const LEADERS: &str = "leader.replication.throttled.replicas";
const FOLLOWERS: &str = "follower.replication.throttled.replicas";

pub async fn set(admin: &Admin, moves: &[Move], rate: i64) -> Result<(), Error> {
    let copying = Vec::from_iter(moves.iter().filter(|it| it.added().next().is_some()));
    let mut lists = BTreeMap::<_, BTreeMap<_, Vec<_>>>::new();
    for planned @ Move { partition, from, .. } in &copying {
        let topic = lists.entry(ConfigResource::Topic(partition.topic.clone())).or_default();
        let entry = |broker| format!("{}:{broker}", partition.partition);
        topic.entry(LEADERS).or_default().extend(from.iter().copied().map(entry));
        topic.entry(FOLLOWERS).or_default().extend(planned.added().map(entry));
    }
    let topics = Vec::from_iter(lists.keys().cloned());
    let present = admin.describe_configs(&topics, Some(&[LEADERS, FOLLOWERS])).await?;

    let mut changes = BTreeMap::<_, ConfigEdits>::new();
    for (topic, mut lists) in lists {
        present[&topic]
            .iter()
            .filter(|it| is_lasting(it))
            .for_each(|it| _ = lists.remove(&*it.name));
        let edits = lists.into_iter().map(|(name, list)| (name.to_owned(), Some(list.join(","))));
        changes.insert(topic, edits.collect());
    }
    let involved = BTreeSet::from_iter(copying.iter().flat_map(|it| it.from.iter().chain(&it.to)));
    for broker in running(admin).await?.into_iter().filter(|id| involved.contains(id)) {
        let rates = RATES.map(|name| (name.to_owned(), Some(rate.to_string())));
        changes.insert(ConfigResource::Broker(broker), rates.into());
    }
    changes.retain(|_, edits| !edits.is_empty());
    admin.alter_configs(&changes).await
}

/// Also removes what an earlier run has left. Says whether there was any.
pub async fn remove(admin: &Admin, moves: &[Move]) -> Result<bool, Error> {
    // Another plan's moves would go on at full speed.
    let mut others = admin.list_reassignments().await?;
    moves.iter().for_each(|it| _ = others.remove(&it.partition));
    let in_use = BTreeSet::from_iter(others.keys().map(|it| it.topic.as_str()));
    if !in_use.is_empty() {
        note(
            "other partitions are moving, so the brokers keep any throttled rates; `config unset` removes them",
        );
    }
    let topics = admin.list_topics().await?.into_iter().filter(|it| !in_use.contains(&*it.name));
    let topics = topics.map(|it| ConfigResource::Topic(it.name));
    let brokers = running(admin).await?.into_iter().filter(|_| in_use.is_empty());
    let brokers = brokers.map(ConfigResource::Broker);
    let names = [RATES, [LEADERS, FOLLOWERS]].concat();
    let present =
        admin.describe_configs(&Vec::from_iter(topics.chain(brokers)), Some(&names)).await?;
    let removals = present.into_iter().filter_map(|(resource, entries)| {
        let own = entries.into_iter().filter(|it| it.source == resource.own_source());
        let edits =
            ConfigEdits::from_iter(own.filter(|it| !is_lasting(it)).map(|it| (it.name, None)));
        (!edits.is_empty()).then_some((resource, edits))
    });
    let removals = BTreeMap::from_iter(removals);
    admin.alter_configs(&removals).await?;
    Ok(!removals.is_empty())
}

/// No plan throttles all replicas, so that is an operator's choice. It covers the plan's too.
fn is_lasting(entry: &ConfigEntry) -> bool {
    entry.value.as_deref().is_some_and(|value| value.trim() == "*")
}

async fn running(admin: &Admin) -> Result<Vec<i32>, Error> {
    let brokers = admin.describe_cluster().await?.brokers;
    Ok(brokers.iter().filter(|broker| !broker.is_fenced).map(|broker| broker.id).collect())
}
