//! Writes the CSV files of `export`, and reads them as editors and spreadsheets save them.

use std::{
    fs::File,
    io::{self, IsTerminal, Read},
    path::Path,
};

use anyhow::Context;
use csv_core::{ReadFieldResult, ReaderBuilder, Writer};

use crate::{
    failure::Exit,
    output::{escaped, print},
};

const MAX_BYTES: u64 = 256 << 20;

pub struct Row {
    pub line: u64,
    pub fields: Vec<String>,
}

impl Row {
    pub fn error(&self, problem: impl std::fmt::Display) -> anyhow::Error {
        Exit::Usage.because(format!("line {}: {problem}", self.line))
    }
}

/// UTF-8, or UTF-16 with a byte order mark, as PowerShell saves it. `-` is standard input.
pub fn read_text(path: &Path) -> anyhow::Result<String> {
    let source: Box<dyn Read> = match path == Path::new("-") {
        true => Box::new(io::stdin()),
        false => Box::new(File::open(path).map_err(|error| {
            let exit =
                if error.kind() == io::ErrorKind::NotFound { Exit::NotFound } else { Exit::Failed };
            exit.because(format!("cannot read {path:?}: {error}"))
        })?),
    };
    let mut bytes = Vec::new();
    source
        .take(MAX_BYTES + 1)
        .read_to_end(&mut bytes)
        .with_context(|| format!("cannot read {path:?}"))?;
    if bytes.len() as u64 > MAX_BYTES {
        return Err(Exit::Usage.because(format!("{path:?} is over {} MiB", MAX_BYTES >> 20)));
    }
    let wide = |unit: fn([u8; 2]) -> u16| {
        String::from_utf16(&Vec::from_iter(bytes.as_chunks().0.iter().copied().map(unit))).ok()
    };
    let text = match bytes[..] {
        [0xff, 0xfe, ..] => wide(u16::from_le_bytes),
        [0xfe, 0xff, ..] => wide(u16::from_be_bytes),
        _ => String::from_utf8(bytes).ok(),
    };
    let text =
        text.ok_or_else(|| Exit::Usage.because(format!("{path:?} is not text; save it as UTF-8")))?;
    Ok(text.trim_start_matches('\u{feff}').to_owned())
}

/// Without blank rows, empty cells at the end of a row, or spaces outside quotes.
pub fn parse(text: &str) -> Vec<Row> {
    // A spreadsheet uses semicolons where the comma is the decimal sign.
    let first = text.lines().find(|line| !line.trim().is_empty()).unwrap_or_default();
    let delimiter = [b',', b';', b'\t'].into_iter().find(|it| first.as_bytes().contains(it));
    let mut reader = ReaderBuilder::new().delimiter(delimiter.unwrap_or(b',')).build();
    let (mut rest, mut buffer) = (text.as_bytes(), vec![0; text.len() + 1]);
    let (mut rows, mut fields, mut length) = (Vec::new(), Vec::new(), 0);
    let mut field_start = rest;
    loop {
        let (result, read, written) = reader.read_field(rest, &mut buffer[length..]);
        (rest, length) = (&rest[read..], length + written);
        let record_end = match result {
            ReadFieldResult::Field { record_end } => record_end,
            ReadFieldResult::End => return rows,
            ReadFieldResult::InputEmpty | ReadFieldResult::OutputFull => continue,
        };
        let field = String::from_utf8_lossy(&buffer[..std::mem::take(&mut length)]);
        let written = std::mem::replace(&mut field_start, rest);
        let mut written =
            written[..written.len() - rest.len()].iter().filter(|it| !b"\r\n,;\t".contains(it));
        let is_quoted = [written.next(), written.next_back()] == [Some(&b'"'); 2];
        fields.push(if is_quoted { &field } else { unquoted(&field) }.to_owned());
        if record_end {
            while fields.pop_if(|it| it.is_empty()).is_some() {}
            let line = reader.line()
                - u64::from(text.as_bytes()[..text.len() - rest.len()].ends_with(b"\n"));
            let row = Row { line, fields: std::mem::take(&mut fields) };
            rows.extend((!row.fields.is_empty()).then_some(row));
        }
    }
}

/// A space before a quote keeps the reader from seeing it as one.
fn unquoted(field: &str) -> &str {
    let inner = field.trim().strip_prefix('"').and_then(|it| it.strip_suffix('"'));
    inner.filter(|_| field.starts_with(' ')).unwrap_or(field.trim())
}

pub fn write(rows: impl IntoIterator<Item = Vec<String>>) -> anyhow::Result<()> {
    let (writer, is_shown, mut text) = (Writer::new(), io::stdout().is_terminal(), String::new());
    let cell = |field: String| {
        let field = if is_shown { escaped(&field) } else { field };
        let is_quoted = writer.should_quote(field.as_bytes()) || field != field.trim();
        if is_quoted { format!("\"{}\"", field.replace('"', "\"\"")) } else { field }
    };
    for row in rows {
        text += &row.into_iter().map(cell).collect::<Vec<_>>().join(",");
        text.push('\n');
    }
    print(&text)
}

#[cfg(test)]
mod tests {
    #[test]
    fn only_quotes_keep_spaces_and_empty_cells_at_the_end_are_dropped() {
        let rows = super::parse(" a ,\"b, \"\"c\"\" \",1,\r\n,,\r\n\" d\",\"e\" , \"f\"");
        let fields = Vec::from_iter(rows.iter().map(|row| row.fields.join("|")));
        assert_eq!(fields, ["a|b, \"c\" |1", " d|e|f"]);
    }
}
