//! How `consume` prints a record.

use std::io::{self, Write};

use super::{
    is_on,
    json::{Data, Header, Record},
    unknown_property,
};
use crate::values::{self, show_datetime};

#[derive(clap::Args)]
#[group(id = "printing", multiple = false)]
#[command(next_help_heading = "Printing")]
pub struct Arguments {
    /// What to print of each record [default: %s\n]
    ///
    /// %s value, %k key, %h headers, %t topic, %p partition, %o offset, %T timestamp, %d date and
    /// time, %c delivery count with --share, %% a percent sign. \n, \r, \t, \0 and \\ are as in C
    #[arg(long, value_parser = template)]
    format: Option<Template>,

    /// Print a line of JSON for each record. `produce --json` reads these, binary data too
    #[arg(long)]
    json: bool,

    /// As Kafka's: print.timestamp, print.partition, print.offset, print.delivery, print.headers,
    /// print.key, print.value, key.separator or null.literal. May be repeated
    #[arg(long, visible_alias = "property", value_name = "KEY=VALUE", value_parser = values::setting)]
    formatter_property: Vec<(String, String)>,
}

/// A record of either kind of consumer, but for its headers.
pub struct Printed<'a> {
    pub topic: &'a str,
    pub partition: i32,
    pub offset: i64,
    pub timestamp: i64,
    /// Only in a share group.
    pub delivery_count: Option<i16>,
    pub key: Option<&'a [u8]>,
    pub value: Option<&'a [u8]>,
}

pub enum Format {
    Json,
    Text { template: Template, null: String },
}

#[derive(Clone, Debug, PartialEq)]
pub struct Template(Vec<Field>);

#[derive(Clone, Debug, PartialEq)]
enum Field {
    Literal(String),
    Value,
    Key,
    Headers,
    Topic,
    Partition,
    Offset,
    Timestamp,
    Date,
    DeliveryCount,
}

/// In the order of Kafka's formatter, each with what it prints first.
const COLUMNS: [(&str, &str, Field); 7] = [
    ("print.timestamp", "Timestamp:", Field::Timestamp),
    ("print.partition", "Partition:", Field::Partition),
    ("print.offset", "Offset:", Field::Offset),
    ("print.delivery", "Delivery:", Field::DeliveryCount),
    ("print.headers", "", Field::Headers),
    ("print.key", "", Field::Key),
    ("print.value", "", Field::Value),
];

impl Arguments {
    pub fn format(&self) -> anyhow::Result<Format> {
        if self.json {
            return Ok(Format::Json);
        }
        let (mut separator, mut null) = ("\t".to_owned(), "null".to_owned());
        let mut shown = COLUMNS.map(|(_, _, field)| field == Field::Value);
        for property @ (name, value) in &self.formatter_property {
            match (name.as_str(), COLUMNS.iter().position(|column| column.0 == name)) {
                (_, Some(column)) => shown[column] = is_on(property)?,
                ("key.separator", _) => separator.clone_from(value),
                ("null.literal", _) => null.clone_from(value),
                _ => {
                    let known = COLUMNS.map(|column| column.0).join(", ");
                    return Err(unknown_property(name, &(known + ", key.separator, null.literal")));
                }
            }
        }
        let mut fields = Vec::new();
        for ((_, label, field), _) in COLUMNS.into_iter().zip(shown).filter(|(_, shown)| *shown) {
            let before = if fields.is_empty() { "" } else { &separator };
            fields.extend([Field::Literal(format!("{before}{label}")), field]);
        }
        fields.push(Field::Literal("\n".to_owned()));
        Ok(Format::Text { template: self.format.clone().unwrap_or(Template(fields)), null })
    }
}

impl Format {
    pub fn write<'a, H: Iterator<Item = (&'a [u8], Option<&'a [u8]>)>>(
        &self,
        record: &Printed<'a>,
        headers: impl Fn() -> H,
        out: &mut Vec<u8>,
    ) -> io::Result<()> {
        let Printed { topic, partition, delivery_count, .. } = *record;
        let Format::Text { template, null } = self else {
            let line = Record {
                topic: Some(topic.into()),
                partition: Some(partition),
                offset: Some(record.offset),
                timestamp: Some(record.timestamp),
                delivery_count,
                key: record.key.map(Data::of),
                value: record.value.map(Data::of),
                headers: headers().map(Header::of).collect(),
            };
            serde_json::to_writer(&mut *out, &line)?;
            return out.write_all(b"\n");
        };
        template.0.iter().try_for_each(|field| match field {
            Field::Literal(text) => out.write_all(text.as_bytes()),
            Field::Value => out.write_all(record.value.unwrap_or(null.as_bytes())),
            Field::Key => out.write_all(record.key.unwrap_or(null.as_bytes())),
            Field::Headers => {
                let pairs = headers()
                    .map(|(name, value)| [name, b":", value.unwrap_or(null.as_bytes())].concat());
                out.write_all(&Vec::from_iter(pairs).join(&b','))
            }
            Field::Topic => out.write_all(topic.as_bytes()),
            Field::Partition => write!(out, "{partition}"),
            Field::Offset => write!(out, "{}", record.offset),
            Field::Timestamp => write!(out, "{}", record.timestamp),
            Field::DeliveryCount => match delivery_count {
                Some(count) => write!(out, "{count}"),
                None => out.write_all(null.as_bytes()),
            },
            Field::Date => {
                write!(out, "{}", show_datetime(record.timestamp).as_ref().unwrap_or(null))
            }
        })
    }
}

fn template(text: &str) -> Result<Template, String> {
    let (mut letters, mut fields) = (text.chars(), Vec::new());
    while let Some(letter) = letters.next() {
        let next = matches!(letter, '%' | '\\').then(|| letters.next().unwrap_or(' '));
        let literal = |letter: char| Field::Literal(letter.into());
        fields.push(match (letter, next) {
            (_, None) | ('%', Some('%')) | ('\\', Some('\\')) => literal(letter),
            ('\\', Some('n')) => literal('\n'),
            ('\\', Some('r')) => literal('\r'),
            ('\\', Some('t')) => literal('\t'),
            ('\\', Some('0')) => literal('\0'),
            ('%', Some('s')) => Field::Value,
            ('%', Some('k')) => Field::Key,
            ('%', Some('h')) => Field::Headers,
            ('%', Some('t')) => Field::Topic,
            ('%', Some('p')) => Field::Partition,
            ('%', Some('o')) => Field::Offset,
            ('%', Some('T')) => Field::Timestamp,
            ('%', Some('d')) => Field::Date,
            ('%', Some('c')) => Field::DeliveryCount,
            (_, Some(next)) => {
                return Err(format!("`{letter}{next}` stands for nothing; see --help"));
            }
        });
    }
    Ok(Template(fields))
}
