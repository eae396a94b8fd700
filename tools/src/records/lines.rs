//! How `produce` reads a line.

use std::borrow::Cow;

use clap::builder::NonEmptyStringValueParser;

use super::{
    is_on,
    json::{self, Data},
    unknown_property,
};
use crate::{failure::Exit, values};

#[derive(clap::Args)]
#[group(id = "reading")]
#[command(next_help_heading = "Reading")]
pub struct Arguments {
    /// Each line is a key, this, and a value
    #[arg(long, value_name = "TEXT", value_parser = NonEmptyStringValueParser::new())]
    key_separator: Option<String>,

    /// A key or a value that is just this is null
    #[arg(long, value_name = "TEXT")]
    null_marker: Option<String>,

    /// As Kafka's: parse.key, key.separator or null.marker. May be repeated
    #[arg(long, visible_alias = "property", value_name = "KEY=VALUE", value_parser = values::setting)]
    #[arg(conflicts_with_all = ["key_separator", "null_marker"])]
    reader_property: Vec<(String, String)>,

    /// Each line is a record as `consume --json` prints it
    #[arg(long, conflicts_with_all = ["key_separator", "null_marker", "reader_property"])]
    json: bool,

    /// With --json, write to the partition that each line names
    #[arg(long, requires = "json", conflicts_with = "partition")]
    keep_partition: bool,
}

pub enum Syntax {
    Json { keeps_partition: bool },
    Text { separator: Option<String>, null: Option<String> },
}

#[derive(Default)]
pub struct Line<'a> {
    pub partition: Option<i32>,
    pub timestamp: Option<i64>,
    pub key: Option<Cow<'a, [u8]>>,
    pub value: Option<Cow<'a, [u8]>>,
    pub headers: Vec<(String, Option<Vec<u8>>)>,
}

impl Arguments {
    pub fn syntax(&self) -> anyhow::Result<Syntax> {
        if self.json {
            return Ok(Syntax::Json { keeps_partition: self.keep_partition });
        }
        let (mut has_key, mut null) = (self.key_separator.is_some(), self.null_marker.clone());
        let mut separator = self.key_separator.clone().unwrap_or("\t".to_owned());
        for property @ (name, value) in &self.reader_property {
            match name.as_str() {
                "parse.key" => has_key = is_on(property)?,
                "key.separator" if value.is_empty() => {
                    return Err(Exit::Usage.because("key.separator cannot be empty"));
                }
                "key.separator" => separator.clone_from(value),
                "null.marker" => null = Some(value.clone()),
                _ => return Err(unknown_property(name, "parse.key, key.separator, null.marker")),
            }
        }
        Ok(Syntax::Text { separator: has_key.then_some(separator), null })
    }
}

impl Syntax {
    /// `None` for a blank line between those of JSON.
    pub fn read<'a>(&self, line: &'a [u8]) -> Result<Option<Line<'a>>, String> {
        let (separator, null) = match self {
            Syntax::Json { .. } if line.trim_ascii().is_empty() => return Ok(None),
            Syntax::Json { keeps_partition } => return read_json(line, *keeps_partition).map(Some),
            Syntax::Text { separator, null } => (separator, null.as_ref().map(String::as_bytes)),
        };
        let field = |bytes: &'a [u8]| (Some(bytes) != null).then_some(Cow::Borrowed(bytes));
        let Some(separator) = separator else {
            return Ok(Some(Line { value: field(line), ..Line::default() }));
        };
        let at = line.windows(separator.len()).position(|it| it == separator.as_bytes());
        let at = at.ok_or_else(|| format!("it has no key separator {separator:?}"))?;
        let (key, value) = (field(&line[..at]), field(&line[at + separator.len()..]));
        Ok(Some(Line { key, value, ..Line::default() }))
    }
}

fn read_json(line: &[u8], keeps_partition: bool) -> Result<Line<'static>, String> {
    let record: json::Record<'_> = serde_json::from_slice(line)
        .map_err(|error| error.to_string().replace(" at line 1 column", " at column"))?;
    let bytes = |data: Option<Data<'_>>| data.map(Data::into_bytes).transpose();
    let headers = record.headers.into_iter().map(|it| Ok((it.key.into_owned(), bytes(it.value)?)));
    Ok(Line {
        partition: record.partition.filter(|_| keeps_partition),
        timestamp: record.timestamp,
        key: bytes(record.key)?.map(Cow::Owned),
        value: bytes(record.value)?.map(Cow::Owned),
        headers: headers.collect::<Result<_, String>>()?,
    })
}
