//! A report as lines that fit a terminal.

use serde_json::Value;
use unicode_width::UnicodeWidthStr;

use super::report::{Report, Table, Unit};
use crate::output::escaped;

const GAP: usize = 2;
/// A name is cut to this width before a column is given up for it.
const SHORTEST_NAME: usize = 16;
/// A topic's name may have 249 letters, and a group's 32,767.
const LONGEST_NAME: usize = 249;

pub struct Line {
    pub text: String,
    pub style: Style,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Style {
    Plain,
    Header,
    Alarm,
}

/// No more than `height` lines, and none wider than `width`.
pub fn lines(report: &Report, width: usize, height: usize) -> Vec<Line> {
    let problems = report.problems.iter().filter(|it| it.1 > 0);
    let problems = problems.map(|(name, count)| format!("{}: {count}", name.replace('_', " ")));
    let (health, style) = match Vec::from_iter(problems).join(", ") {
        none if none.is_empty() => ("healthy".to_owned(), Style::Plain),
        some => (some, Style::Alarm),
    };
    let clock = report.time.get(11..19).unwrap_or_default();
    let text = format!("{clock} UTC  {health}  cluster {}", escaped(&report.cluster_id));
    let mut lines = vec![Line { text, style }];
    for (table, count) in report.tables.iter().zip(share_rows(&report.tables, height)) {
        if count > 0 {
            lines.push(Line { text: String::new(), style: Style::Plain });
            lines.extend(table_lines(table, count, width));
        }
    }
    lines.truncate(height);
    lines.into_iter().map(|line| Line { text: cut(&line.text, width), ..line }).collect()
}

/// How many rows each table gets. They take turns, so a long one crowds out no other.
fn share_rows(tables: &[Table], height: usize) -> Vec<usize> {
    let (mut counts, mut room) = (vec![0; tables.len()], height.saturating_sub(1));
    for turn in 0..tables.iter().map(|it| it.rows.len()).max().unwrap_or(0) {
        for (table, count) in tables.iter().zip(&mut counts) {
            // The first row comes with an empty line and the header.
            let cost = if turn == 0 { 3 } else { 1 };
            if *count == turn && turn < table.rows.len() && cost <= room {
                (*count, room) = (turn + 1, room - cost);
            }
        }
    }
    counts
}

fn table_lines(table: &Table, count: usize, width: usize) -> Vec<Line> {
    let mut header = Vec::from_iter(table.columns.iter().map(|it| it.0.to_owned()));
    if let hidden @ 1.. = table.rows.len() + table.omitted - count {
        header[0] += &format!(" (+{hidden})");
    }
    let cells =
        |row: &Vec<Value>| row.iter().zip(table.columns).map(|(it, of)| cell(it, of.2)).collect();
    let rows: Vec<Vec<String>> =
        [header].into_iter().chain(table.rows[..count].iter().map(cells)).collect();

    let widest = |column: usize| rows.iter().map(|row| row[column].width()).max().unwrap_or(0);
    let mut widths = Vec::from_iter((0..table.columns.len()).map(widest));
    let rest = |widths: &[usize]| widths[1..].iter().map(|it| GAP + it).sum::<usize>();
    while widths.len() > 2 && widths[0].min(SHORTEST_NAME) + rest(&widths) > width {
        widths.pop();
    }
    widths[0] = widths[0].min(width.saturating_sub(rest(&widths)).max(1));

    let line = |(position, row): (usize, &Vec<String>)| {
        let padded = row.iter().zip(&widths).zip(table.columns).map(|((text, &width), column)| {
            let text = cut(text, width);
            let padding = " ".repeat(width.saturating_sub(text.width()));
            if column.2 == Unit::Text { text + &padding } else { padding + &text }
        });
        let style = match position {
            0 => Style::Header,
            _ if table.name == "brokers" && row[1] != "up" => Style::Alarm,
            _ => Style::Plain,
        };
        Line { text: Vec::from_iter(padded).join(&" ".repeat(GAP)).trim_end().to_owned(), style }
    };
    rows.iter().enumerate().map(line).collect()
}

fn cell(value: &Value, unit: Unit) -> String {
    match (value, value.as_f64(), unit) {
        (Value::String(text), ..) if text.is_empty() => "\"\"".to_owned(),
        (Value::String(text), ..) => {
            cut(&escaped(&text[..text.floor_char_boundary(4 * LONGEST_NAME)]), LONGEST_NAME)
        }
        (_, None, _) => "-".to_owned(),
        (_, Some(number), Unit::Text) => number.to_string(),
        (_, Some(cores), Unit::Cores) => format!("{:.0}%", cores * 100.0),
        (_, Some(count @ ..10_000.0), Unit::Count) => scaled(count, &[("", 1.0)]),
        (_, Some(count), Unit::Count) => scaled(count, &[("k", 1e3), ("M", 1e6), ("G", 1e9)]),
        (_, Some(bytes), Unit::Bytes) => {
            scaled(bytes, &[(" B", 1.0), (" kB", 1e3), (" MB", 1e6), (" GB", 1e9), (" TB", 1e12)])
        }
        (_, Some(0.0), Unit::Seconds) => "0".to_owned(),
        (_, Some(seconds), Unit::Seconds) => {
            let units = [
                (" us", 1e-6),
                (" ms", 1e-3),
                (" s", 1.0),
                (" min", 60.0),
                (" h", 3600.0),
                (" d", 86_400.0),
            ];
            scaled(seconds, &units)
        }
    }
}

/// In the largest of `units` that it fills.
fn scaled(value: f64, units: &[(&str, f64)]) -> String {
    let (name, size) = units.iter().rfind(|it| it.1 <= value).unwrap_or(&units[0]);
    let value = value / size;
    format!("{value:.*}{name}", usize::from(value < 10.0 && value.fract() != 0.0))
}

/// A cut ends with a tilde.
fn cut(text: &str, width: usize) -> String {
    if text.width() <= width {
        return text.to_owned();
    }
    let ends = text.char_indices().map(|(at, _)| at);
    let end = ends.take_while(|&end| text[..end].width() < width).last();
    end.map(|end| format!("{}~", &text[..end])).unwrap_or_default()
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn any_names_fit_any_terminal() {
        let mut report = Report::new("id", 0, &[], &[]);
        let names = [
            "\u{1b}[2J\n\u{9b}".to_owned(),
            "注文".repeat(5000),
            "e\u{301}".repeat(99),
            String::new(),
        ];
        let rows = names.map(|name| vec![json!(name), json!(123_456), json!(0.25), json!(null)]);
        report.tables[4].rows = rows.to_vec();
        for (width, height) in
            [0, 1, 7, 30, 80].into_iter().flat_map(|it| [(it, 0), (it, 5), (it, 24)])
        {
            let lines = lines(&report, width, height);
            assert!(lines.len() <= height);
            for Line { text, .. } in lines {
                assert!(text.width() <= width && !text.contains(char::is_control), "{text:?}");
            }
        }
        let narrow = Vec::from_iter(lines(&report, 30, 5).into_iter().map(|it| it.text));
        let expected = [
            "GROUP (+2)         LAG  BEHIND",
            r"\u{1b}[2J\n\u{9~  123k  250 ms",
            "注文注文注文注~   123k  250 ms",
        ];
        assert_eq!(narrow[2..], expected);
    }
}
