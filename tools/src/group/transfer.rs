//! `ringmill group export` and `import`.
//!
//! The file is Kafka's: `topic,partition,offset` for one group, and with the group first for several.

use std::{
    collections::{BTreeMap, BTreeSet},
    path::PathBuf,
};

use ringmill_client::admin::{OffsetSpec, TopicPartition};
use serde_json::json;

use super::offsets::Store;
use crate::{
    csv_file::{self, Row},
    failure::Exit,
    output::{Output, note},
    partitions::partitions_of,
    session::Session,
};

#[derive(clap::Args)]
#[group(required = true, multiple = false)]
pub struct Export {
    /// Its id. May be repeated
    #[arg(long)]
    group: Vec<String>,

    /// Every group
    #[arg(long)]
    all_groups: bool,
}

#[derive(clap::Args)]
pub struct Import {
    /// The file, or - for standard input
    file: PathBuf,

    /// The group that gets the offsets, or the only one to take from a file that names groups
    #[arg(long)]
    group: Option<String>,

    /// Create the groups that do not exist as share groups
    #[arg(long)]
    share: bool,

    /// Commit the offsets. Otherwise they are only shown
    #[arg(long)]
    execute: bool,
}

type Offsets = BTreeMap<String, BTreeMap<TopicPartition, i64>>;

pub async fn export(arguments: Export, session: &Session, output: Output) -> anyhow::Result<()> {
    let mut groups = BTreeMap::new();
    for id in arguments.group {
        let group = session.admin.describe_group(&id).await?.ok_or_else(|| super::missing(&id))?;
        groups.insert(id, Store::of(&group.protocol));
    }
    let names_groups = groups.len() != 1;
    if arguments.all_groups {
        session.note_hidden_groups().await?;
        let listed = session.admin.list_groups().await?;
        groups.extend(listed.into_iter().map(|group| (group.id, Store::of(&group.protocol))));
    }
    session.note_hidden_topics().await?;
    let mut found = Vec::new();
    for (id, store) in &groups {
        found.extend(
            store.offsets(&session.admin, id).await?.into_iter().map(|it| (id, it.0, it.1)),
        );
    }
    if output.json {
        return output.show(Vec::from_iter(found.iter().map(|(id, at, offset)| {
            json!({"group": id, "topic": at.topic, "partition": at.partition, "offset": offset})
        })));
    }
    csv_file::write(found.into_iter().map(|(id, at, offset)| {
        let fields = [at.topic.to_string(), at.partition.to_string(), offset.to_string()];
        names_groups.then(|| id.clone()).into_iter().chain(fields).collect()
    }))
}

pub async fn import(arguments: Import, session: &Session, output: Output) -> anyhow::Result<()> {
    let rows = csv_file::parse(&csv_file::read_text(&arguments.file)?);
    let (admin, mut groups) = (&session.admin, read(&rows, arguments.group.as_deref())?);
    // All is checked before anything is committed.
    let partitions =
        Vec::from_iter(BTreeSet::from_iter(groups.values().flat_map(BTreeMap::keys).cloned()));
    for of_topic in partitions.chunk_by(|a, b| a.topic == b.topic) {
        let numbers = Vec::from_iter(of_topic.iter().map(|it| it.partition));
        partitions_of(&admin.describe_topics(&[&of_topic[0].topic]).await?, &numbers)?;
    }
    let starts = admin.list_offsets(&partitions, OffsetSpec::Earliest).await?;
    let ends = admin.list_offsets(&partitions, OffsetSpec::Latest).await?;
    let (mut shown, mut stores) = (Vec::new(), Vec::new());
    for (id, offsets) in &mut groups {
        let group = admin.describe_group(id).await?;
        let store = Store::to_change(id, group.as_ref(), arguments.share)?;
        let committed =
            if group.is_some() { store.offsets(admin, id).await? } else { BTreeMap::new() };
        stores.push(store);
        for (partition, offset) in offsets {
            let (start, end, wanted) = (starts[partition], ends[partition], *offset);
            *offset = wanted.min(end).max(start);
            if *offset != wanted {
                note(format_args!("{partition} runs from {start} to {end}, so not to {wanted}"));
            }
            shown.push(json!({
                "group": id,
                "topic": partition.topic,
                "partition": partition.partition,
                "old_offset": committed.get(partition),
                "new_offset": offset,
            }));
        }
    }
    for ((id, offsets), store) in groups.iter().zip(stores).filter(|_| arguments.execute) {
        store.set(admin, id, offsets).await?;
    }
    output.show(shown)?;
    if !arguments.execute {
        note("this was a dry run; --execute commits the new offsets");
    }
    Ok(())
}

fn read(rows: &[Row], only: Option<&str>) -> anyhow::Result<Offsets> {
    let is_header =
        |row: &Row| row.fields.last().is_some_and(|it| it.eq_ignore_ascii_case("offset"));
    let mut groups = Offsets::new();
    for row in rows.iter().skip(usize::from(rows.first().is_some_and(is_header))) {
        let (group, topic, number, offset) = match (&row.fields[..], only) {
            ([group, ..], Some(only)) if row.fields.len() == 4 && group != only => continue,
            ([group, topic, number, offset], _) => (group.as_str(), topic, number, offset),
            ([topic, number, offset], Some(group)) => (group, topic, number, offset),
            ([_, _, _], None) => return Err(row.error("it names no group; give --group")),
            _ => {
                return Err(
                    row.error("write topic,partition,offset, or group,topic,partition,offset")
                );
            }
        };
        let (Ok(number @ 0..), Ok(offset @ 0..)) = (number.parse::<i32>(), offset.parse::<i64>())
        else {
            return Err(row.error("write the partition and the offset as whole numbers from 0"));
        };
        let (offsets, partition) =
            (groups.entry(group.to_owned()).or_default(), TopicPartition::new(topic, number));
        if offsets.insert(partition, offset).is_some_and(|earlier| earlier != offset) {
            return Err(row.error("an earlier line has another offset for this partition"));
        }
    }
    if groups.is_empty() {
        let whose = only.map(|id| format!(" of group {id}")).unwrap_or_default();
        return Err(Exit::Usage.because(format!("the file has no offsets{whose}")));
    }
    Ok(groups)
}
