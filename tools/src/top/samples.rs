//! One broker's metrics at one moment, read from Prometheus's text format.

use std::collections::BTreeMap;

/// By the metric's name, and then by the values of its labels in their order.
#[derive(Default)]
pub struct Samples(BTreeMap<String, BTreeMap<Vec<String>, f64>>);

impl Samples {
    /// Lines that are no samples are skipped.
    pub fn parse(text: &str) -> Samples {
        let mut samples = Samples::default();
        // Not `lines`, since a label may end with a carriage return.
        for (name, labels, value) in text.split('\n').filter_map(sample) {
            samples.0.entry(name.to_owned()).or_default().insert(labels, value);
        }
        samples
    }

    pub fn series(&self, name: &str) -> impl Iterator<Item = (&[String], f64)> + use<'_> {
        self.0.get(name).into_iter().flatten().map(|(labels, value)| (labels.as_slice(), *value))
    }

    pub fn sum(&self, name: &str) -> f64 {
        self.series(name).fold(0.0, |sum, (_, value)| sum + value)
    }

    /// How much each series has grown in a second. It means something only for counters.
    pub fn rates_since(&self, before: &Samples, seconds: f64) -> Samples {
        let rates = self.0.iter().map(|(name, series)| {
            let rate = |(labels, value): (&Vec<String>, &f64)| {
                let old = before.0.get(name).and_then(|it| it.get(labels));
                // A topic that was created anew counts from zero.
                let old = old.copied().filter(|old| old <= value).unwrap_or(0.0);
                (labels.clone(), (value - old) / seconds)
            };
            (name.clone(), series.iter().map(rate).collect())
        });
        Samples(rates.collect())
    }
}

fn sample(line: &str) -> Option<(&str, Vec<String>, f64)> {
    let (series, value) = line.rsplit_once(' ').filter(|_| !line.starts_with('#'))?;
    let (name, labels) = series.split_once('{').unwrap_or((series, ""));
    let (mut values, mut letters) = (Vec::new(), labels.chars());
    while letters.any(|letter| letter == '"') {
        let mut text = String::new();
        loop {
            match letters.next()? {
                '"' => break,
                '\\' => text.push(letters.next().map(|it| if it == 'n' { '\n' } else { it })?),
                letter => text.push(letter),
            }
        }
        values.push(text);
    }
    Some((name, values, value.parse().ok().filter(|it: &f64| it.is_finite())?))
}

/// From each bucket's upper bound and cumulative count, as Prometheus estimates it.
pub fn quantile(buckets: &BTreeMap<&str, f64>, share: f64) -> Option<f64> {
    let parsed = buckets.iter().filter_map(|(bound, &count)| Some((bound.parse().ok()?, count)));
    let mut buckets: Vec<(f64, f64)> = parsed.collect();
    buckets.sort_by(|a, b| a.0.total_cmp(&b.0));
    let rank = buckets.last().map(|it| it.1 * share).filter(|&rank| rank > 0.0)?;
    let at = buckets.iter().position(|it| it.1 >= rank)?;
    let (lower, below) = at.checked_sub(1).map_or((0.0, 0.0), |before| buckets[before]);
    let (upper, count) = buckets[at];
    Some(if upper.is_finite() {
        lower + (upper - lower) * (rank - below) / (count - below)
    } else {
        lower
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_label_may_hold_anything() {
        let samples =
            Samples::parse("# HELP a 1\na{g=\"x\\\"} 9\\n\\\\\",t=\"\"} 2\nb 3\nc{g=\"cut");
        let labels = ["x\"} 9\n\\".to_owned(), String::new()];
        assert_eq!(Vec::from_iter(samples.series("a")), [(&labels[..], 2.0)]);
        assert_eq!((samples.sum("b"), samples.sum("c")), (3.0, 0.0));
    }

    #[test]
    fn a_quantile_lies_within_its_bucket() {
        let buckets = BTreeMap::from([("0.5", 0.0), ("1", 50.0), ("10", 90.0), ("+Inf", 100.0)]);
        assert_eq!([0.25, 0.7, 0.99].map(|it| quantile(&buckets, it).unwrap()), [0.75, 5.5, 10.0]);
        assert_eq!(quantile(&BTreeMap::from([("+Inf", 0.0)]), 0.5), None);
    }
}
