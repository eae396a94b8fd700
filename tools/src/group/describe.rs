//! `ringmill group describe`.

use std::collections::{BTreeMap, BTreeSet};

use futures_util::{StreamExt, stream};
use ringmill_client::admin::{
    GroupDescription, GroupListing, GroupMember, OffsetSpec, StreamsTask, TopicPartition,
};
use serde_json::{Value, json};

use super::offsets::{Progress, Store};
use crate::{output::Output, session::Session};

const CONCURRENT_GROUPS: usize = 16;

#[derive(clap::Args)]
#[group(required = true, multiple = false)]
pub struct Arguments {
    /// Its id. May be repeated
    #[arg(long)]
    group: Vec<String>,

    /// Every group
    #[arg(long)]
    all_groups: bool,
}

/// How far a group is behind on one partition. Each part is unknown without a leader or a commit.
struct Lag {
    committed: Option<i64>,
    end: Option<i64>,
    records: Option<i64>,
    milliseconds: Option<i64>,
}

pub async fn run(arguments: Arguments, session: &Session, output: Output) -> anyhow::Result<()> {
    let mut ids = arguments.group;
    if arguments.all_groups {
        session.note_hidden_groups().await?;
        ids.extend(session.admin.list_groups().await?.into_iter().map(|group| group.id));
    }
    // All topics, since a group may have offsets of one that is gone.
    let partitions = session.admin.list_topics().await?.into_iter().flat_map(|it| it.partitions);
    let online = BTreeSet::from_iter(partitions.filter(|it| it.leader.is_some()).map(|it| it.id));
    let mut described = Vec::new();
    for id in &ids {
        match session.admin.describe_group(id).await? {
            Some(group) => {
                let lags = measure(id, &group, &online, session).await?;
                described.push(report(id, &group, &lags));
            }
            // It has gone since it was listed.
            None if arguments.all_groups => {}
            None => return Err(super::missing(id)),
        }
    }
    session.note_hidden_topics().await?;
    output.show(described)
}

/// In records, for each group. `None` for one with no offsets, or none that the user may see.
pub async fn total_lags(
    groups: &[GroupListing],
    Session { admin, .. }: &Session,
) -> anyhow::Result<Vec<Option<i64>>> {
    let asking = groups
        .iter()
        .map(async |it| Store::of(&it.protocol).progress(admin, &it.id).await.unwrap_or_default());
    let committed: Vec<_> = stream::iter(asking).buffered(CONCURRENT_GROUPS).collect().await;
    let consumed = BTreeSet::from_iter(committed.iter().flat_map(BTreeMap::keys));
    let mut partitions =
        Vec::from_iter(admin.list_topics().await?.into_iter().flat_map(|it| it.partitions));
    partitions.retain(|it| it.leader.is_some() && consumed.contains(&it.id));
    let readable = Vec::from_iter(partitions.into_iter().map(|it| it.id));
    // The groups are worth seeing without it, if a leader does not answer.
    let ends = admin.list_offsets(&readable, OffsetSpec::Latest).await.unwrap_or_default();
    let lag = |offsets: &BTreeMap<TopicPartition, Progress>| {
        let each =
            offsets.iter().filter_map(|(id, progress)| Some(progress.lag(*ends.get(id)?).max(0)));
        each.reduce(i64::saturating_add)
    };
    Ok(committed.iter().map(lag).collect())
}

async fn measure(
    id: &str,
    group: &GroupDescription,
    online: &BTreeSet<TopicPartition>,
    Session { admin, runtime, .. }: &Session,
) -> anyhow::Result<BTreeMap<TopicPartition, Lag>> {
    let committed = Store::of(&group.protocol).progress(admin, id).await?;
    let assigned = group.members.iter().flat_map(|member| &member.partitions);
    let partitions = BTreeSet::from_iter(committed.keys().chain(assigned).cloned());
    let readable = Vec::from_iter(partitions.intersection(online).cloned());
    let starts = admin.list_offsets(&readable, OffsetSpec::Earliest).await?;
    let ends = admin.list_offsets(&readable, OffsetSpec::Latest).await?;
    let unread = readable.iter().filter_map(|partition| {
        let (progress, end) = (committed.get(partition)?, ends[partition]);
        let next = starts[partition].max(progress.offset);
        (next < end && progress.lag(end) > 0).then(|| (partition.clone(), next))
    });
    let oldest_unread = admin.record_timestamps(&unread.collect()).await?;
    let now = runtime.wall_clock_ms();
    let lags = partitions.into_iter().map(|partition| {
        let (progress, end) = (committed.get(&partition), ends.get(&partition).copied());
        let records = progress.zip(end).map(|(progress, end)| progress.lag(end));
        let committed = progress.map(|progress| progress.offset);
        let milliseconds = match oldest_unread.get(&partition) {
            Some(&timestamp) => (timestamp >= 0).then(|| (now - timestamp).max(0)),
            None => records.and(Some(0)),
        };
        (partition, Lag { committed, end, records, milliseconds })
    });
    Ok(lags.collect())
}

fn report(id: &str, group: &GroupDescription, lags: &BTreeMap<TopicPartition, Lag>) -> Value {
    let seconds = |milliseconds: Option<i64>| milliseconds.map(|it| (it / 100) as f64 / 10.0);
    let mut owners = BTreeMap::<_, Vec<_>>::new();
    for member in &group.members {
        member.partitions.iter().for_each(|at| owners.entry(at).or_default().push(&member.id));
    }
    let is_share = Store::of(&group.protocol) == Store::Share;
    let partitions = lags.iter().map(|(partition, lag)| {
        let owners = owners.get(partition).map_or(&[][..], Vec::as_slice);
        let (offset_name, owner_name, owner) = match is_share {
            true => ("start_offset", "consumers", json!(owners.len())),
            false => ("current_offset", "consumer_id", json!(owners.first())),
        };
        json!({
            "topic": partition.topic,
            "partition": partition.partition,
            offset_name: lag.committed,
            "log_end_offset": lag.end,
            "lag": lag.records,
            "lag_seconds": seconds(lag.milliseconds),
            owner_name: owner,
        })
    });
    let known = lags.values().filter_map(|lag| lag.records);
    json!({
        "group": id,
        "state": group.state,
        "protocol": group.protocol,
        "assignor": Some(&group.assignor).filter(|name| !name.is_empty()),
        "lag": known.map(|records| records.max(0)).reduce(i64::saturating_add),
        "lag_seconds": seconds(lags.values().filter_map(|lag| lag.milliseconds).max()),
        "partitions": Vec::from_iter(partitions),
        "members": Vec::from_iter(group.members.iter().map(member_row)),
    })
}

fn member_row(member: &GroupMember) -> Value {
    let mut row = json!({
        "consumer_id": member.id,
        "instance_id": member.instance_id,
        "client_id": member.client_id,
        "host": member.host,
        "partitions": member.partitions.len(),
    });
    if let Some(streams) = &member.streams {
        let names = |tasks: &[StreamsTask]| tasks.iter().map(ToString::to_string).collect();
        row["process_id"] = json!(streams.process_id);
        row["endpoint"] = json!(streams.endpoint);
        row["active_tasks"] = names(&streams.active_tasks);
        row["standby_tasks"] = names(&streams.standby_tasks);
        row["warmup_tasks"] = names(&streams.warmup_tasks);
    }
    row
}
