//! `ringmill-consumer-perf-test`, with the flags of `kafka-consumer-perf-test.sh`.

use std::{io::Write, path::PathBuf, time::Duration};

use chrono::{DateTime, Local};
use clap::{Parser, value_parser};
use ringmill_client::{Config, Consumer, Event, Position};

use super::MEBIBYTE;
use crate::load::{
    Clients, Latencies,
    properties::{self, Properties, Property},
};

const COLUMNS: &str = "data.consumed.in.MB, MB.sec, data.consumed.in.nMsg, nMsg.sec, \
                       rebalance.time.ms, fetch.time.ms, fetch.MB.sec, fetch.nMsg.sec";
const LONGEST_JOIN: Duration = Duration::from_secs(60);

/// Measures how fast a Kafka-compatible broker serves the records of a topic.
#[derive(Debug, Parser)]
#[command(name = "ringmill-consumer-perf-test", version)]
pub struct Options {
    /// The brokers to connect to. This wins over the property bootstrap.servers.
    #[arg(long, visible_alias = "broker-list", value_name = "HOST:PORT,...")]
    bootstrap_server: Option<String>,
    /// The topic to read.
    #[arg(long)]
    topic: String,
    /// How many records to read. The batch that holds the last one is counted whole.
    #[arg(long, visible_alias = "messages", value_name = "COUNT", value_parser = value_parser!(u64).range(1..))]
    num_records: u64,
    /// Consumer properties. They win over the file's.
    #[arg(long, value_name = "NAME=VALUE", num_args = 1.., value_parser = properties::parse)]
    command_property: Vec<Property>,
    /// A file of consumer properties.
    #[arg(long, visible_alias = "consumer.config", value_name = "FILE")]
    command_config: Option<PathBuf>,
    /// Sets max.partition.fetch.bytes.
    #[arg(long, value_name = "BYTES")]
    fetch_size: Option<u32>,
    /// Sets receive.buffer.bytes.
    #[arg(long, value_name = "BYTES", allow_negative_numbers = true)]
    socket_buffer_size: Option<i32>,
    /// Reads only the records that arrive after the start.
    #[arg(long)]
    from_latest: bool,
    /// Gives up after this many milliseconds without a record.
    #[arg(long, value_name = "MS", default_value_t = 10_000)]
    timeout: u64,
    /// Prints a line for each reporting interval, in place of the summary.
    #[arg(long)]
    show_detailed_stats: bool,
    /// Milliseconds between the lines of --show-detailed-stats.
    #[arg(long, value_name = "MS", default_value_t = 5000, value_parser = value_parser!(u64).range(1..))]
    reporting_interval: u64,
    /// Leaves out the line that names the columns.
    #[arg(long)]
    hide_header: bool,
    /// Subscribes in this group, goes on from its offsets and commits. Without a group, every
    /// partition is read.
    #[arg(long, value_name = "ID")]
    group: Option<String>,
    /// Has no effect, as in Kafka's own tool since version 2.
    #[arg(long, value_name = "COUNT")]
    threads: Option<u32>,
}

impl Options {
    /// Also tells whether there is a group.
    fn config(&self) -> anyhow::Result<(Config, bool)> {
        let defaults = [("client.id", "perf-consumer-client"), ("check.crcs", "false")];
        let file = self.command_config.as_deref();
        let mut properties = Properties::gather(&defaults, file, &self.command_property)?;
        let group = self.group.clone().or(properties.remove("group.id"));
        properties.set_from_flag("group.id", group.as_ref());
        if group.is_none() {
            properties.remove("enable.auto.commit");
        }
        let reset = if self.from_latest { "latest" } else { "earliest" };
        properties.set_from_flag("auto.offset.reset", Some(reset));
        properties.set_from_flag("bootstrap.servers", self.bootstrap_server.as_ref());
        properties.set_from_flag("max.partition.fetch.bytes", self.fetch_size);
        properties.set_from_flag("receive.buffer.bytes", self.socket_buffer_size);
        Ok((properties.config(), group.is_some()))
    }
}

/// What has been read by some moment.
#[derive(Clone, Copy)]
struct Progress {
    wall_clock_ms: i64,
    /// Spent waiting for the group to grant partitions.
    rebalance_ms: i64,
    records: u64,
    bytes: u64,
}

impl Progress {
    fn date(&self) -> String {
        let date = DateTime::from_timestamp_millis(self.wall_clock_ms).unwrap_or_default();
        date.with_timezone(&Local).format("%Y-%m-%d %H:%M:%S:%3f").to_string()
    }

    /// The values of [`COLUMNS`]: totals, and rates since `earlier`.
    fn columns(&self, earlier: &Progress) -> String {
        let millis = (self.wall_clock_ms - earlier.wall_clock_ms).max(1);
        let rebalancing = self.rebalance_ms - earlier.rebalance_ms;
        let fetching = (millis - rebalancing).max(1);
        let rates = |millis: i64| {
            let per_second = |count: u64| count as f64 * 1e3 / millis as f64;
            (
                per_second(self.bytes - earlier.bytes) / MEBIBYTE,
                per_second(self.records - earlier.records),
            )
        };
        let ((volume, rate), (fetch_volume, fetch_rate)) = (rates(millis), rates(fetching));
        let (total, records) = (self.bytes as f64 / MEBIBYTE, self.records);
        format!(
            "{total:.4}, {volume:.4}, {records}, {rate:.4}, {rebalancing}, {fetching}, \
             {fetch_volume:.4}, {fetch_rate:.4}"
        )
    }
}

/// As with Kafka's tool, running out of records is a warning and not an error.
pub fn run(options: &Options, out: &mut dyn Write) -> anyhow::Result<()> {
    let (config, has_group) = options.config()?;
    let position = if options.from_latest { Position::Latest } else { Position::Earliest };
    let timeout = Duration::from_millis(options.timeout);
    Clients::run(None, async |clients| {
        let mut consumer = match has_group {
            true => Consumer::connect(&clients.runtime, &clients.network, &config).await?,
            false => clients.consumer(&config, &options.topic, position).await?.0,
        };
        if has_group {
            consumer.partition_count(&options.topic).await?;
            consumer.subscribe(&[&options.topic])?;
        }
        if !options.hide_header {
            let first =
                if options.show_detailed_stats { "time, threadId" } else { "start.time, end.time" };
            writeln!(out, "{first}, {COLUMNS}")?;
        }
        let now = || clients.runtime.wall_clock_ms();
        let start = Progress { wall_clock_ms: now(), rebalance_ms: 0, records: 0, bytes: 0 };
        let mut joining_since = has_group.then_some(start.wall_clock_ms);
        let (mut progress, mut reported) = (start, start);
        let mut ages = Latencies::default();
        while progress.records < options.num_records {
            let patience = joining_since.map_or(timeout, |_| timeout.max(LONGEST_JOIN));
            let Some(event) = consumer.poll_event(patience).await? else {
                writeln!(
                    out,
                    "WARNING: Exiting before consuming the expected number of records: timeout \
                     ({} ms) exceeded. You can use the --timeout option to increase the timeout.",
                    options.timeout
                )?;
                break;
            };
            progress.wall_clock_ms = now();
            let records = match event {
                Event::Records(records) => records,
                Event::Assigned(_) => {
                    let since = joining_since.take().unwrap_or(progress.wall_clock_ms);
                    progress.rebalance_ms += progress.wall_clock_ms - since;
                    continue;
                }
                _ => {
                    joining_since.get_or_insert(progress.wall_clock_ms);
                    continue;
                }
            };
            for record in records {
                let record = record?;
                let length = |field: Option<&[u8]>| field.map_or(0, <[u8]>::len) as u64;
                progress.records += 1;
                progress.bytes += length(record.key) + length(record.value);
                if options.from_latest {
                    let age = progress.wall_clock_ms.saturating_sub(record.timestamp).max(0);
                    ages.record(Duration::from_millis(age as u64), 1);
                }
            }
            let unreported = progress.wall_clock_ms.abs_diff(reported.wall_clock_ms);
            let is_due =
                unreported >= options.reporting_interval || progress.records >= options.num_records;
            if options.show_detailed_stats && is_due {
                writeln!(out, "{}, 0, {}", progress.date(), progress.columns(&reported))?;
                reported = progress;
            }
        }
        if options.from_latest {
            eprintln!("Time from a record's timestamp to its arrival: {ages}");
        }
        if !options.show_detailed_stats {
            writeln!(out, "{}, {}, {}", start.date(), progress.date(), progress.columns(&start))?;
        }
        Ok(consumer.close().await?)
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_older_and_the_current_spellings_mean_the_same() {
        let read = |line: &str| format!("{:?}", Options::try_parse_from(line.split(' ')).unwrap());
        assert_eq!(
            read("test --topic t --broker-list b:1 --messages 5 --consumer.config file"),
            read("test --topic t --bootstrap-server b:1 --num-records 5 --command-config file"),
        );
    }

    #[test]
    fn columns_hold_totals_and_the_rates_of_the_interval() {
        let earlier =
            Progress { wall_clock_ms: 1000, rebalance_ms: 50, records: 100, bytes: 1 << 20 };
        let later =
            Progress { wall_clock_ms: 1500, rebalance_ms: 300, records: 400, bytes: 3 << 20 };
        assert_eq!(
            later.columns(&earlier),
            "3.0000, 4.0000, 400, 600.0000, 250, 250, 8.0000, 1200.0000"
        );
    }
}
