//! Tables, numbers and other people's text, as Markdown.

pub const NONE: &str = "-";

pub struct Table {
    titles: Vec<String>,
    lines: Vec<Vec<String>>,
}

impl Table {
    pub fn new(titles: impl IntoIterator<Item = impl Into<String>>) -> Table {
        Table { titles: titles.into_iter().map(Into::into).collect(), lines: Vec::new() }
    }

    pub fn push(&mut self, cells: impl IntoIterator<Item = String>) {
        let line: Vec<_> = cells.into_iter().collect();
        assert_eq!(line.len(), self.titles.len(), "{line:?} under {:?}", self.titles);
        self.lines.push(line);
    }

    /// Leaves out the columns that have nothing to show. Without lines, there is no table.
    pub fn render(&self) -> Option<String> {
        let is_used = |&column: &usize| {
            self.lines.iter().any(|line| !matches!(line[column].as_str(), "" | NONE))
        };
        let columns: Vec<_> = (0..self.titles.len()).filter(is_used).collect();
        let rule = vec!["---".to_owned(); self.titles.len()];
        let render = |line: &Vec<String>| {
            let cells: Vec<_> = columns.iter().map(|&column| line[column].as_str()).collect();
            format!("| {} |", cells.join(" | "))
        };
        let lines = [&self.titles, &rule].into_iter().chain(&self.lines);
        (!columns.is_empty()).then(|| lines.map(render).collect::<Vec<_>>().join("\n"))
    }
}

/// A heading with `text` and then `blocks`, or nothing if all of those are missing.
pub fn section(
    heading: &str,
    text: &str,
    blocks: impl IntoIterator<Item = Option<String>>,
) -> Option<String> {
    let blocks = join(blocks);
    let text = (!text.is_empty()).then(|| text.to_owned());
    (!blocks.is_empty()).then(|| join([Some(heading.to_owned()), text, Some(blocks)]))
}

pub fn join(blocks: impl IntoIterator<Item = Option<String>>) -> String {
    blocks.into_iter().flatten().collect::<Vec<_>>().join("\n\n")
}

pub fn list(items: impl IntoIterator<Item = String>) -> Option<String> {
    let items: Vec<_> = items.into_iter().map(|item| format!("- {item}")).collect();
    (!items.is_empty()).then(|| items.join("\n"))
}

/// Keeps `text` from being markup, in a cell or anywhere after the start of a line.
pub fn escape(text: &str) -> String {
    let mut escaped = String::new();
    for c in text.chars() {
        if r"\`*_[]<>|&~#$".contains(c) {
            escaped.push('\\');
        }
        escaped.push(if c.is_control() { ' ' } else { c });
    }
    escaped.replace("://", r"\://")
}

/// To three significant digits, which is more than runs agree on.
pub fn number(value: f64) -> String {
    if value == 0.0 {
        return "0".to_owned();
    }
    let rounded: f64 = format!("{value:.2e}").parse().expect("it was just printed");
    let decimals = (2.0 - rounded.abs().log10().floor()).clamp(0.0, 4.0) as usize;
    let mut text = format!("{rounded:.decimals$}");
    if decimals == 0 {
        let first_digit = usize::from(rounded < 0.0);
        for position in (first_digit + 1..text.len() - 2).rev().step_by(3) {
            text.insert(position, ',');
        }
    }
    text
}

pub fn times(ratio: Option<f64>) -> String {
    ratio.map_or(NONE.to_owned(), |ratio| format!("{}x", number(ratio)))
}

/// The lowest and the highest of several `ratios`, which rise.
pub fn span(ratios: &[f64]) -> String {
    match ratios {
        [lowest, .., highest] => {
            format!("{} to {}x in {} runs", number(*lowest), number(*highest), ratios.len())
        }
        _ => NONE.to_owned(),
    }
}

pub fn percent(share: Option<f64>) -> String {
    share.map_or(NONE.to_owned(), |share| format!("{:.0}%", share * 100.0))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn numbers_have_three_digits() {
        let numbers = [0.0, 0.012345, 0.5, 9.996, 123.4, 999.9, 83_749.0, 2_104_000.0, -123_456.0];
        let expected =
            ["0", "0.0123", "0.500", "10.0", "123", "1,000", "83,700", "2,100,000", "-123,000"];
        assert_eq!(numbers.map(number), expected);
    }
}
