//! Prints a result as JSON, or the same values as aligned text.

use std::{
    fmt::Display,
    io::{self, Write},
};

use anyhow::Context;
use serde_json::{Map, Value};
use tabwriter::TabWriter;

/// A table must be held whole to be aligned, so an endless one is printed in pages.
const PAGE_ROWS: usize = 1000;
const PAGE_BYTES: usize = 4 << 20;
pub const CANNOT_WRITE: &str = "cannot write to standard output";

#[derive(Clone, Copy, clap::Args)]
pub struct Output {
    /// Print JSON
    #[arg(long, global = true, display_order = 900)]
    pub json: bool,
}

impl Output {
    /// As text, an object is a line for each field and then a table for each list of objects.
    pub fn show(self, value: impl Into<Value>) -> anyhow::Result<()> {
        let value = value.into();
        print(&if self.json { format!("{value:#}\n") } else { aligned(&value) })
    }

    /// Reports a change, as `sentence` or as `value`.
    pub fn done(self, sentence: impl Display, value: Value) -> anyhow::Result<()> {
        if self.json { self.show(value) } else { print(&(escaped(&sentence.to_string()) + "\n")) }
    }

    pub fn rows(self) -> Rows {
        Rows { output: self, page: Vec::new(), page_bytes: 0 }
    }
}

/// Any number of rows, as tables or as one line of JSON each. A closed pipe is an error here.
pub struct Rows {
    output: Output,
    page: Vec<Value>,
    page_bytes: usize,
}

impl Rows {
    /// `bytes` is the size of the user's data in it.
    pub fn push(&mut self, bytes: usize, row: Value) -> anyhow::Result<()> {
        self.page.push(row);
        self.page_bytes += bytes;
        if self.page.len() < PAGE_ROWS && self.page_bytes < PAGE_BYTES {
            Ok(())
        } else {
            self.flush()
        }
    }

    pub fn flush(&mut self) -> anyhow::Result<()> {
        let page = std::mem::take(&mut self.page);
        self.page_bytes = 0;
        let text = match self.output.json {
            true => page.iter().map(|row| format!("{row}\n")).collect(),
            false => {
                let rows = Vec::from_iter(page.iter().filter_map(Value::as_object));
                align(&table(&rows).unwrap_or_default())
            }
        };
        io::stdout().write_all(text.as_bytes()).context(CANNOT_WRITE)
    }
}

/// One line on standard error.
pub fn note(message: impl Display) {
    _ = writeln!(io::stderr(), "ringmill: {}", escaped(&message.to_string()));
}

/// `1 topic`, or `2 topics`.
pub fn counted(count: usize, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}

/// The command goes on past a closed pipe, since it may have work left, or an exit code to give.
pub fn print(text: &str) -> anyhow::Result<()> {
    match io::stdout().write_all(text.as_bytes()) {
        Err(error) if error.kind() == io::ErrorKind::BrokenPipe => Ok(()),
        written => written.context(CANNOT_WRITE),
    }
}

fn aligned(value: &Value) -> String {
    align(&blocks(value).join("\n"))
}

fn align(cells: &str) -> String {
    let mut writer = TabWriter::new(Vec::new());
    writer.write_all(cells.as_bytes()).expect("it is in memory");
    String::from_utf8(writer.into_inner().expect("it is in memory")).expect("text went in")
}

/// Each is lines of cells with tabs between them.
fn blocks(value: &Value) -> Vec<String> {
    match value {
        Value::Object(fields) => {
            let (tables, plain): (Vec<_>, Vec<_>) = fields.iter().partition(|it| is_table(it.1));
            let lines = plain.iter().map(|(name, it)| format!("{}:\t{}\n", label(name), cell(it)));
            let head = Some(String::from_iter(lines)).filter(|lines| !lines.is_empty());
            head.into_iter().chain(tables.iter().flat_map(|it| blocks(it.1))).collect()
        }
        Value::Array(items) => {
            let rows = Vec::from_iter(items.iter().filter_map(Value::as_object));
            match rows.iter().any(|row| row.values().any(is_table)) {
                true => items.iter().flat_map(blocks).collect(),
                false => Vec::from_iter(table(&rows)),
            }
        }
        plain => vec![cell(plain) + "\n"],
    }
}

fn is_table(value: &Value) -> bool {
    value.get(0).is_some_and(Value::is_object)
}

fn table(rows: &[&Map<String, Value>]) -> Option<String> {
    let header = rows.first()?.keys().map(|name| name.to_uppercase().replace('_', "-")).collect();
    let lines = rows.iter().map(|row| Vec::from_iter(row.values().map(cell)));
    Some([header].into_iter().chain(lines).map(|cells| cells.join("\t") + "\n").collect())
}

fn label(name: &str) -> String {
    name[..1].to_uppercase() + &name[1..].replace('_', " ")
}

fn cell(value: &Value) -> String {
    let list = |items: Vec<String>| if items.is_empty() { "-".to_owned() } else { items.join(",") };
    match value {
        Value::Null => "-".to_owned(),
        Value::Bool(yes) => if *yes { "yes" } else { "no" }.to_owned(),
        Value::Number(number) => number.to_string(),
        Value::String(text) if text.is_empty() => "\"\"".to_owned(),
        Value::String(text) => escaped(text),
        Value::Array(items) => list(items.iter().map(cell).collect()),
        Value::Object(fields) => list(
            fields.iter().map(|(name, it)| format!("{}={}", escaped(name), cell(it))).collect(),
        ),
    }
}

/// Anyone can name a group or a client, so a name must not steer a terminal or forge a row.
pub fn escaped(text: &str) -> String {
    let reorders = |letter| matches!(letter, '\u{2028}'..='\u{202E}' | '\u{2066}'..='\u{2069}');
    let mut safe = String::with_capacity(text.len());
    for letter in text.chars() {
        match letter.is_control() || reorders(letter) {
            true => safe.extend(letter.escape_default()),
            false => safe.push(letter),
        }
    }
    safe
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn fields_come_first_and_lists_of_objects_become_tables() {
        let value = json!({
            "topic_id": "a",
            "partitions": [{"isr": [1, 2], "the_leader": 1}, {"isr": [], "the_leader": null}],
            "configs": {"x": "1", "y": ""},
        });
        let lines =
            ["Topic id:  a", "Configs:   x=1,y=\"\"", "", "ISR  THE-LEADER", "1,2  1", "-    -"];
        assert_eq!(aligned(&value), lines.join("\n") + "\n");
    }

    #[test]
    fn text_stays_in_its_cell_and_wide_letters_keep_the_columns() {
        let rows = json!([{"a": "x\t\n\u{1b}[2J", "b": 1}, {"a": "注文", "b": 2}]);
        let lines = ["A               B", r"x\t\n\u{1b}[2J  1", "注文            2"];
        assert_eq!(aligned(&rows), lines.join("\n") + "\n");
    }
}
