//! `ringmill group reset-offsets`.

use std::collections::BTreeSet;

use ringmill_client::admin::{OffsetSpec, TopicPartition};
use serde_json::json;

use super::offsets::{Offsets, Store};
use crate::{
    failure::Exit,
    output::{Output, note},
    partitions::partitions_of,
    session::Session,
    values,
};

#[derive(clap::Args)]
pub struct Arguments {
    /// Its id
    #[arg(long)]
    group: String,

    /// If the group does not exist, create it as a share group
    #[arg(long)]
    share: bool,

    /// A topic, or some of its partitions. May be repeated
    #[arg(long, value_name = "TOPIC[:0,1]", value_parser = selection)]
    #[arg(required_unless_present = "all_topics")]
    topic: Vec<(String, Vec<i32>)>,

    /// Every partition that the group has an offset of
    #[arg(long, conflicts_with = "topic")]
    all_topics: bool,

    #[command(flatten)]
    target: Target,

    /// Commit the new offsets
    #[arg(long)]
    execute: bool,

    /// Only show them, which is the default
    #[arg(long, conflicts_with = "execute")]
    dry_run: bool,
}

#[derive(clap::Args)]
#[group(required = true, multiple = false)]
struct Target {
    /// To the first record
    #[arg(long)]
    to_earliest: bool,

    /// To the end
    #[arg(long)]
    to_latest: bool,

    /// To this offset, or as near as the partition allows
    #[arg(long, value_name = "OFFSET", value_parser = clap::value_parser!(i64).range(0..))]
    to_offset: Option<i64>,

    /// To the first record from this time on. Without a zone it is in UTC
    #[arg(long, value_name = "2026-01-31T08:00:00.000", value_parser = values::datetime)]
    to_datetime: Option<i64>,

    /// To the first record that is no older than this, such as PT15M
    #[arg(long, value_name = "PnDTnHnMnS", value_parser = values::duration)]
    by_duration: Option<i64>,

    /// Forwards by so many offsets, or with a minus backwards
    #[arg(long, value_name = "COUNT", allow_negative_numbers = true)]
    shift_by: Option<i64>,
}

pub async fn run(arguments: Arguments, session: &Session, output: Output) -> anyhow::Result<()> {
    let (admin, id) = (&session.admin, &arguments.group);
    let group = admin.describe_group(id).await?;
    let store = Store::to_change(id, group.as_ref(), arguments.share)?;
    let committed = if group.is_some() { store.offsets(admin, id).await? } else { Offsets::new() };
    let mut partitions = BTreeSet::new();
    for (name, numbers) in &arguments.topic {
        partitions.extend(partitions_of(&admin.describe_topics(&[name]).await?, numbers)?);
    }
    if arguments.all_topics {
        group.as_ref().ok_or_else(|| super::missing(id))?;
        let seen = if session.note_hidden_topics().await? { " that the user may see" } else { "" };
        anyhow::ensure!(!committed.is_empty(), "group {id} has no offsets{seen}; name a --topic");
        partitions.extend(committed.keys().cloned());
    }

    let new = arguments.target.offsets(&Vec::from_iter(partitions), &committed, session).await?;
    if arguments.execute {
        store.set(admin, id, &new).await?;
    }
    output.show(Vec::from_iter(new.iter().map(|(partition, offset)| {
        json!({
            "topic": partition.topic,
            "partition": partition.partition,
            "old_offset": committed.get(partition),
            "new_offset": offset,
        })
    })))?;
    if group.is_none() {
        note(format_args!("group {id} is a new one"));
    }
    if !arguments.execute {
        note("this was a dry run; --execute commits the new offsets");
    }
    Ok(())
}

impl Target {
    async fn offsets(
        &self,
        partitions: &[TopicPartition],
        committed: &Offsets,
        Session { admin, runtime, .. }: &Session,
    ) -> anyhow::Result<Offsets> {
        let ago = self.by_duration.map(|age| runtime.wall_clock_ms().saturating_sub(age));
        if let Some(time) = self.to_datetime.or(ago) {
            return Ok(admin.list_offsets(partitions, OffsetSpec::Timestamp(time)).await?);
        }
        let starts = admin.list_offsets(partitions, OffsetSpec::Earliest).await?;
        let ends = admin.list_offsets(partitions, OffsetSpec::Latest).await?;
        let target = |partition: &TopicPartition| {
            let (start, end) = (starts[partition], ends[partition]);
            let wanted = match (self.shift_by, committed.get(partition)) {
                (Some(shift), Some(offset)) => offset.saturating_add(shift),
                (Some(_), None) => {
                    let reason = format!("the group has no offset of {partition} to shift");
                    return Err(Exit::NotFound.because(reason));
                }
                (None, _) => self.to_offset.unwrap_or(if self.to_latest { end } else { start }),
            };
            let allowed = wanted.min(end).max(start);
            if allowed != wanted {
                note(format_args!("{partition} runs from {start} to {end}, so not to {wanted}"));
            }
            Ok((partition.clone(), allowed))
        };
        partitions.iter().map(target).collect()
    }
}

fn selection(text: &str) -> Result<(String, Vec<i32>), String> {
    let Some((name, numbers)) = text.split_once(':') else { return Ok((text.to_owned(), vec![])) };
    let numbers: Result<_, _> = numbers.split(',').map(|number| number.trim().parse()).collect();
    Ok((name.to_owned(), numbers.map_err(|_| "write partitions as TOPIC:0,1,2")?))
}
