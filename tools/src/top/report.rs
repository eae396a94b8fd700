//! The tables that follow from two rounds of samples.

use std::collections::BTreeMap;

use ringmill_client::admin::Broker;
use ringmill_core::runtime::Tick;
use serde_json::{Map, Value, json};

use self::Unit::{Bytes, Cores, Count, Seconds, Text};
use super::samples::{Samples, quantile};
use crate::values::show_datetime;

/// What came of asking one broker.
pub struct Reading {
    pub broker: Broker,
    pub at: Tick,
    pub has_answered: bool,
    pub is_refused: bool,
    pub samples: Option<Samples>,
}

pub struct Report {
    pub cluster_id: String,
    pub time: String,
    /// What is wrong, by its name in JSON, and how often.
    pub problems: [(&'static str, u64); 4],
    /// The first is of the brokers.
    pub tables: [Table; 5],
}

pub struct Table {
    pub name: &'static str,
    /// In the order of their importance.
    pub columns: &'static [Column],
    pub rows: Vec<Vec<Value>>,
    /// Rows beyond these.
    pub omitted: usize,
}

/// Its header, its name in JSON, and its unit.
pub type Column = (&'static str, &'static str, Unit);

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Unit {
    Text,
    Count,
    Bytes,
    Seconds,
    Cores,
}

/// One broker. It has rates only if the same process has answered twice.
struct Figures<'a> {
    reading: &'a Reading,
    rates: Option<Samples>,
}

impl Reading {
    pub fn without_answer(broker: Broker, at: Tick) -> Reading {
        Reading { broker, at, has_answered: false, is_refused: false, samples: None }
    }

    fn state(&self) -> &'static str {
        match self {
            Reading { is_refused: true, .. } => "denied",
            Reading { has_answered: false, .. } => "down",
            Reading { broker: Broker { is_fenced: true, .. }, .. } => "fenced",
            Reading { samples: None, .. } => "no metrics",
            _ => "up",
        }
    }

    fn rates_since(&self, before: &[Reading]) -> Option<Samples> {
        let before = before.iter().find(|it| it.broker.id == self.broker.id && it.at < self.at)?;
        let (old, new) = (before.samples.as_ref()?, self.samples.as_ref()?);
        let start = |samples: &Samples| samples.sum("process_start_time_seconds");
        // The kernel's figure may waver by a second.
        let is_same_process = (start(old) - start(new)).abs() <= 1.0;
        is_same_process.then(|| new.rates_since(old, (self.at - before.at).as_secs_f64()))
    }
}

impl Report {
    pub fn new(cluster_id: &str, now_ms: i64, before: &[Reading], now: &[Reading]) -> Report {
        let figures =
            now.iter().map(|reading| Figures { reading, rates: reading.rates_since(before) });
        let figures = Vec::from_iter(figures);
        let levels = Vec::from_iter(now.iter().filter_map(|it| it.samples.as_ref()));
        let rates = Vec::from_iter(figures.iter().filter_map(|it| it.rates.as_ref()));
        let each = |name: &'static str| levels.iter().map(move |it| it.sum(name) as u64);
        let down = now.iter().filter(|it| matches!(it.state(), "down" | "fenced"));
        Report {
            cluster_id: cluster_id.to_owned(),
            time: show_datetime(now_ms).unwrap_or_default(),
            problems: [
                ("brokers_down", down.count() as u64),
                ("offline_partitions", each("ringmill_offline_partitions").max().unwrap_or(0)),
                ("under_min_isr", each("ringmill_under_min_isr_partitions").sum()),
                ("under_replicated", each("ringmill_under_replicated_partitions").sum()),
            ],
            tables: [
                brokers(&figures, &levels),
                shards(&figures),
                topics(&levels, &rates),
                latency(&rates),
                groups(&levels),
            ],
        }
    }

    pub fn limited_to(mut self, rows: usize) -> Report {
        for table in &mut self.tables[1..] {
            table.omitted += table.rows.len().saturating_sub(rows);
            table.rows.truncate(rows);
        }
        self
    }

    pub fn to_json(&self) -> Value {
        let mut report = json!({"time": self.time, "cluster_id": self.cluster_id});
        self.problems.iter().for_each(|&(name, count)| report[name] = count.into());
        for Table { name, columns, rows, .. } in &self.tables {
            let object = |row: &Vec<Value>| {
                Map::from_iter(columns.iter().map(|it| it.1.to_owned()).zip(row.iter().cloned()))
            };
            report[*name] = rows.iter().map(object).collect();
        }
        report
    }
}

/// A whole number stays one in JSON.
fn number(value: impl Into<Option<f64>>) -> Value {
    match value.into() {
        Some(value) if value.fract() == 0.0 => (value as i64).into(),
        Some(value) => ((value * 1e6).round() / 1e6).into(),
        None => Value::Null,
    }
}

/// Combines a metric over all brokers, for each value of its first label.
fn by_label<'a>(
    all: &[&'a Samples],
    name: &str,
    combine: fn(f64, f64) -> f64,
) -> BTreeMap<&'a str, f64> {
    let mut totals = BTreeMap::new();
    for (labels, value) in all.iter().flat_map(|&it| it.series(name)) {
        let total = totals.entry(labels.first().map_or("", String::as_str)).or_default();
        *total = combine(*total, value);
    }
    totals
}

fn sums<'a>(all: &[&'a Samples], name: &str) -> BTreeMap<&'a str, f64> {
    by_label(all, name, |a, b| a + b)
}

/// A histogram over all brokers, for each value of its first label.
fn histograms<'a>(all: &[&'a Samples], name: &str) -> BTreeMap<&'a str, BTreeMap<&'a str, f64>> {
    let mut totals = BTreeMap::<_, BTreeMap<_, f64>>::new();
    for (labels, count) in all.iter().flat_map(|&it| it.series(name)) {
        if let [label, bound] = labels {
            *totals.entry(label.as_str()).or_default().entry(bound.as_str()).or_default() += count;
        }
    }
    totals
}

/// The rows with the highest rank come first.
fn ranked(
    name: &'static str,
    columns: &'static [Column],
    rows: impl Iterator<Item = (f64, Vec<Value>)>,
) -> Table {
    let mut rows = Vec::from_iter(rows);
    rows.sort_by(|a, b| b.0.total_cmp(&a.0));
    Table { name, columns, rows: rows.into_iter().map(|it| it.1).collect(), omitted: 0 }
}

fn brokers(figures: &[Figures<'_>], levels: &[&Samples]) -> Table {
    const COLUMNS: &[Column] = &[
        ("BROKER", "broker", Text),
        ("STATE", "state", Text),
        ("IN/S", "bytes_in_per_second", Bytes),
        ("OUT/S", "bytes_out_per_second", Bytes),
        ("CPU", "cpu_cores", Cores),
        ("REQUESTS/S", "requests_per_second", Count),
        ("LEADERS", "leaders", Count),
        ("BEHIND", "follower_lag_seconds", Seconds),
        ("MEMORY", "memory_bytes", Bytes),
        ("CONNECTIONS", "connections", Count),
        ("ADDRESS", "address", Text),
    ];
    let lags = by_label(levels, "ringmill_follower_lag_seconds", f64::max);
    let row = |Figures { reading, rates }: &Figures<'_>| {
        let Broker { id, host, port, .. } = &reading.broker;
        let level = |name| number(reading.samples.as_ref().map(|it| it.sum(name)));
        let rate = |name| number(rates.as_ref().map(|it| it.sum(name)));
        let cells = vec![
            json!(id),
            json!(reading.state()),
            rate("ringmill_topic_produced_bytes_total"),
            rate("ringmill_topic_fetched_bytes_total"),
            rate("process_cpu_seconds_total"),
            rate("ringmill_requests_total"),
            level("ringmill_leader_partitions"),
            number(lags.get(id.to_string().as_str()).copied()),
            level("process_resident_memory_bytes"),
            level("ringmill_connections"),
            json!(format!("{host}:{port}")),
        ];
        // If not all fit, those in trouble are shown.
        (f64::from(reading.state() != "up"), cells)
    };
    ranked("brokers", COLUMNS, figures.iter().map(row))
}

fn shards(figures: &[Figures<'_>]) -> Table {
    const COLUMNS: &[Column] = &[
        ("BROKER", "broker", Text),
        ("SHARD", "shard", Text),
        ("CPU", "cpu_cores", Cores),
        ("REQUESTS/S", "requests_per_second", Count),
        ("STALL-P99", "stall_p99_seconds", Seconds),
        ("REPLICAS", "replicas", Count),
    ];
    let mut rows = Vec::new();
    for Figures { reading, rates } in figures {
        let (levels, rates) = (Vec::from_iter(&reading.samples), Vec::from_iter(rates));
        let cpu = sums(&rates, "ringmill_shard_cpu_seconds_total");
        let requests = sums(&rates, "ringmill_shard_requests_total");
        let stalls = histograms(&rates, "ringmill_shard_stall_seconds_bucket");
        for (shard, replicas) in sums(&levels, "ringmill_shard_replicas") {
            let cells = vec![
                json!(reading.broker.id),
                number(shard.parse::<f64>().ok()),
                number(cpu.get(shard).copied()),
                number(requests.get(shard).copied()),
                number(stalls.get(shard).and_then(|it| quantile(it, 0.99))),
                number(replicas),
            ];
            // In whole percent, so that idle shards keep their places.
            rows.push((cpu.get(shard).map_or(0.0, |it| (it * 100.0).round()), cells));
        }
    }
    ranked("shards", COLUMNS, rows.into_iter())
}

fn topics(levels: &[&Samples], rates: &[&Samples]) -> Table {
    const COLUMNS: &[Column] = &[
        ("TOPIC", "topic", Text),
        ("IN/S", "bytes_in_per_second", Bytes),
        ("OUT/S", "bytes_out_per_second", Bytes),
        ("RECORDS/S", "records_in_per_second", Count),
        ("SIZE", "size_bytes", Bytes),
    ];
    let traffic = [
        "ringmill_topic_produced_bytes_total",
        "ringmill_topic_fetched_bytes_total",
        "ringmill_topic_produced_records_total",
    ];
    let traffic = traffic.map(|name| sums(rates, name));
    let mut sizes = Vec::from_iter(sums(levels, "ringmill_topic_size_bytes"));
    sizes.sort_by(|a, b| b.1.total_cmp(&a.1));
    let row = |(topic, size): (&str, f64)| {
        let [bytes_in, bytes_out, records] = traffic.each_ref().map(|it| it.get(topic).copied());
        let cells =
            vec![json!(topic), number(bytes_in), number(bytes_out), number(records), number(size)];
        (bytes_in.unwrap_or(0.0) + bytes_out.unwrap_or(0.0), cells)
    };
    ranked("topics", COLUMNS, sizes.into_iter().map(row))
}

fn latency(rates: &[&Samples]) -> Table {
    const COLUMNS: &[Column] = &[
        ("LATENCY", "of", Text),
        ("P99", "p99_seconds", Seconds),
        ("P50", "p50_seconds", Seconds),
        ("COUNT/S", "per_second", Count),
    ];
    let requests = histograms(rates, "ringmill_request_duration_seconds_bucket").into_iter();
    let commits = histograms(rates, "ringmill_commit_duration_seconds_bucket").into_iter();
    // Those are this command's own.
    let requests =
        requests.filter(|it| it.0 != "DescribeCluster").map(|(api, it)| (api.to_owned(), it));
    let commits = commits.map(|(to, it)| (format!("commit to {to}"), it));
    let row = |(name, buckets): (String, BTreeMap<&str, f64>)| {
        let (rate, p99) = (*buckets.get("+Inf")?, quantile(&buckets, 0.99)?);
        let rank = match name.as_str() {
            "Produce" => f64::INFINITY,
            _ if name.starts_with("commit") => f64::MAX,
            _ => rate,
        };
        Some((rank, vec![json!(name), number(p99), number(quantile(&buckets, 0.5)), number(rate)]))
    };
    ranked("latency", COLUMNS, requests.chain(commits).filter_map(row))
}

fn groups(levels: &[&Samples]) -> Table {
    const COLUMNS: &[Column] = &[
        ("GROUP", "group", Text),
        ("LAG", "lag", Count),
        ("BEHIND", "lag_seconds", Seconds),
        ("MEMBERS", "members", Count),
    ];
    let lags = sums(levels, "kafka_consumergroup_lag_sum");
    let ages = by_label(levels, "ringmill_consumergroup_lag_seconds", f64::max);
    let row = |(group, members): (&str, f64)| {
        let (lag, age) = (lags.get(group).copied(), ages.get(group).copied());
        (lag.unwrap_or(0.0), vec![json!(group), number(lag), number(age), number(members)])
    };
    ranked("groups", COLUMNS, sums(levels, "kafka_consumergroup_members").into_iter().map(row))
}
