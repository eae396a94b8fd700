//! Samples in Prometheus's text format, version 0.0.4, which wants each metric's lines together.

use std::{
    collections::BTreeMap,
    fmt::{self, Display, Write},
};

use bytes::Bytes;
use ringmill_core::histogram::Histogram;

use super::catalog::{BRIEF, Metric};

pub type Labels<'a> = [(&'a str, &'a dyn Display)];

#[derive(Default)]
pub struct Exposition {
    /// By name: a metric, and its lines.
    metrics: BTreeMap<&'static str, (&'static Metric, String)>,
    /// It takes only the metrics in [`BRIEF`].
    pub is_brief: bool,
}

/// A label's value may be anything that a client chose, such as a group's id.
struct Escaping<'a>(&'a mut String);

impl Exposition {
    pub fn new(is_brief: bool) -> Exposition {
        Exposition { metrics: BTreeMap::new(), is_brief }
    }

    pub fn put(&mut self, metric: &'static Metric, labels: &Labels<'_>, value: impl Display) {
        self.put_line(metric, "", labels, &value);
    }

    pub fn put_histogram(&mut self, metric: &'static Metric, labels: &Labels<'_>, of: &Histogram) {
        let bounds = of.cumulative().map(|(bound, count)| (bound.as_secs_f64().to_string(), count));
        for (bound, count) in bounds.chain([("+Inf".to_owned(), of.count())]) {
            self.put_line(metric, "_bucket", &[labels, &[("le", &bound)]].concat(), &count);
        }
        self.put_line(metric, "_sum", labels, &of.sum.as_secs_f64());
        self.put_line(metric, "_count", labels, &of.count());
    }

    pub fn append(&mut self, other: Exposition) {
        for (metric, lines) in other.metrics.into_values() {
            self.lines_of(metric).push_str(&lines);
        }
    }

    pub fn into_text(self) -> Vec<Bytes> {
        let pieces = self.metrics.into_values().flat_map(|(Metric { name, kind, help }, lines)| {
            [format!("# HELP {name} {help}\n# TYPE {name} {kind}\n"), lines]
        });
        pieces.map(Bytes::from).collect()
    }

    fn lines_of(&mut self, metric: &'static Metric) -> &mut String {
        &mut self.metrics.entry(metric.name).or_insert((metric, String::new())).1
    }

    fn put_line(
        &mut self,
        metric: &'static Metric,
        suffix: &str,
        labels: &Labels<'_>,
        value: &dyn Display,
    ) {
        if self.is_brief && BRIEF.iter().all(|it| it.name != metric.name) {
            return;
        }
        let lines = self.lines_of(metric);
        let mut write = || {
            write!(lines, "{}{suffix}", metric.name)?;
            for (position, (name, value)) in labels.iter().enumerate() {
                write!(lines, "{}{name}=\"", if position == 0 { '{' } else { ',' })?;
                write!(Escaping(lines), "{value}")?;
                lines.push('"');
            }
            writeln!(lines, "{} {value}", if labels.is_empty() { "" } else { "}" })
        };
        write().expect("it is in memory");
    }
}

impl Write for Escaping<'_> {
    fn write_str(&mut self, text: &str) -> fmt::Result {
        for letter in text.chars() {
            match letter {
                '\\' | '"' => self.0.extend(['\\', letter]),
                '\n' => self.0.push_str("\\n"),
                _ => self.0.push(letter),
            }
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;
    use crate::metrics::catalog::{GROUP_MEMBERS, READY, STALLS};

    fn text(out: Exposition) -> String {
        String::from_utf8(out.into_text().concat()).unwrap()
    }

    #[test]
    fn lines_of_one_metric_stay_together_and_labels_stay_text() {
        let (mut out, mut other) = (Exposition::default(), Exposition::default());
        out.put(&GROUP_MEMBERS, &[("consumergroup", &"a\"} 9\n\\é")], 1);
        out.put(&READY, &[], 0);
        other.put(&GROUP_MEMBERS, &[("consumergroup", &"")], 2);
        out.append(other);
        let text = text(out);
        let expected = [
            "# TYPE kafka_consumergroup_members gauge",
            r#"kafka_consumergroup_members{consumergroup="a\"} 9\n\\é"} 1"#,
            r#"kafka_consumergroup_members{consumergroup=""} 2"#,
            "# TYPE ringmill_ready gauge",
            "ringmill_ready 0",
        ];
        assert_eq!(Vec::from_iter(text.lines().filter(|it| !it.starts_with("# HELP"))), expected);
    }

    #[test]
    fn a_bucket_holds_all_up_to_its_bound() {
        let (mut out, mut stalls) = (Exposition::default(), Histogram::default());
        [1, 2, 60_000].into_iter().for_each(|ms| stalls.record(Duration::from_millis(ms)));
        out.put_histogram(&STALLS, &[("shard", &0)], &stalls);
        let text = text(out);
        for (bound, count) in [("0.0005", 0), ("0.001", 1), ("0.0025", 2), ("10", 2), ("+Inf", 3)] {
            assert!(text.contains(&format!("_bucket{{shard=\"0\",le=\"{bound}\"}} {count}\n")));
        }
        assert!(text.contains("_sum{shard=\"0\"} 60.003\n"), "{text}");
    }
}
