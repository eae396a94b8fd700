//! Where `consume` starts, outside a group.

use std::collections::BTreeMap;

use ringmill_client::{
    Admin, Error,
    admin::{OffsetSpec, TopicPartition},
};

use crate::{output::note, values};

#[derive(clap::Args)]
#[group(id = "start", multiple = false)]
#[command(next_help_heading = "Where each partition starts [default: at its end]")]
pub struct Start {
    /// At its first record. A group starts there only if it has no offset
    #[arg(long)]
    pub from_beginning: bool,

    /// At this offset, or `earliest` or `latest`
    #[arg(long, conflicts_with = "group", value_parser = offset)]
    offset: Option<Offset>,

    /// So many offsets before its end
    #[arg(long, conflicts_with = "group", value_name = "COUNT")]
    last: Option<u32>,

    /// At its first record from this time on. Without a zone it is in UTC
    #[arg(long, conflicts_with = "group", value_name = "2026-01-31T08:00:00.000")]
    #[arg(value_parser = values::datetime)]
    from_datetime: Option<i64>,
}

#[derive(Clone, Copy)]
enum Offset {
    Earliest,
    Latest,
    Number(i64),
}

impl Start {
    /// Whether it overrules what a group has committed.
    pub fn is_exact(&self) -> bool {
        self.offset.is_some() || self.last.is_some() || self.from_datetime.is_some()
    }

    /// `ends` has each partition that is to be read.
    pub async fn offsets(
        &self,
        ends: &BTreeMap<TopicPartition, i64>,
        earliest_by_default: bool,
        admin: &Admin,
    ) -> Result<BTreeMap<TopicPartition, i64>, Error> {
        let partitions = Vec::from_iter(ends.keys().cloned());
        if let Some(time) = self.from_datetime {
            return admin.list_offsets(&partitions, OffsetSpec::Timestamp(time)).await;
        }
        let mut offsets = admin.list_offsets(&partitions, OffsetSpec::Earliest).await?;
        let default = if earliest_by_default { Offset::Earliest } else { Offset::Latest };
        for (partition, offset) in &mut offsets {
            let (start, end) = (*offset, ends[partition]);
            *offset = match (self.last, self.offset.unwrap_or(default)) {
                (Some(count), _) => start.max(end - i64::from(count)),
                (None, Offset::Earliest) => start,
                (None, Offset::Latest) => end,
                (None, Offset::Number(wanted)) if (start..=end).contains(&wanted) => wanted,
                (None, Offset::Number(wanted)) => {
                    note(format_args!(
                        "{partition} runs from {start} to {end}, so not from {wanted}"
                    ));
                    wanted.min(end).max(start)
                }
            };
        }
        Ok(offsets)
    }
}

fn offset(text: &str) -> Result<Offset, &'static str> {
    match (text, text.parse()) {
        ("earliest", _) => Ok(Offset::Earliest),
        ("latest", _) => Ok(Offset::Latest),
        (_, Ok(number @ 0..)) => Ok(Offset::Number(number)),
        _ => Err("write an offset, `earliest` or `latest`"),
    }
}
