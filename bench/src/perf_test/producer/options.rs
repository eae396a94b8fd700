//! The flags of `kafka-producer-perf-test.sh`.

use std::path::{Path, PathBuf};

use anyhow::{Context, bail, ensure};
use clap::{ArgGroup, Parser, ValueEnum, value_parser};
use ringmill_client::Config;

use crate::load::{
    Keys, Pace, Values,
    properties::{self, Properties, Property},
};

/// Measures how fast a Kafka-compatible broker takes records.
#[derive(Debug, Parser)]
#[command(name = "ringmill-producer-perf-test", version)]
#[command(group = ArgGroup::new("payload").required(true))]
pub struct Options {
    /// The brokers to connect to. This wins over the property bootstrap.servers.
    #[arg(long, value_name = "HOST:PORT,...")]
    bootstrap_server: Option<String>,
    /// The topic to produce to.
    #[arg(long)]
    pub(super) topic: String,
    /// How many records to produce, over all producers.
    #[arg(long, value_name = "COUNT", value_parser = value_parser!(u64).range(1..))]
    pub(super) num_records: u64,
    /// Records a second over all producers, or -1 for no limit. With a limit, latency counts from
    /// when a record should have been sent.
    #[arg(long, value_name = "RATE", allow_negative_numbers = true, value_parser = parse_throughput)]
    throughput: f64,
    /// Each value is this many random capital letters.
    #[arg(long, value_name = "BYTES", group = "payload", value_parser = value_parser!(u32).range(..=1 << 30))]
    record_size: Option<u32>,
    /// Each value is a random line of this UTF-8 file.
    #[arg(long, value_name = "FILE", group = "payload")]
    payload_file: Option<PathBuf>,
    /// The values are 0, 1, 2 and so on.
    #[arg(long, group = "payload")]
    payload_monotonic: bool,
    /// The text that separates the file's values, in place of a line break.
    #[arg(long, value_name = "TEXT", conflicts_with_all = ["record_size", "payload_monotonic"])]
    payload_delimiter: Option<String>,
    /// How keys are drawn from the key range.
    #[arg(long, value_enum, ignore_case = true, default_value = "none")]
    key_distribution: KeyDistribution,
    /// Keys are the numbers from 0 to just below this.
    #[arg(long, value_name = "COUNT", value_parser = value_parser!(u64).range(1..))]
    record_key_range: Option<u64>,
    /// The seed for random keys and values.
    #[arg(long, value_name = "SEED", default_value_t = 0, allow_negative_numbers = true)]
    pub(super) random_seed: i64,
    /// Producer properties. They win over the file's.
    #[arg(long, visible_alias = "producer-props", value_name = "NAME=VALUE")]
    #[arg(num_args = 1.., value_parser = properties::parse)]
    command_property: Vec<Property>,
    /// A file of producer properties.
    #[arg(long, visible_alias = "producer.config", value_name = "FILE")]
    command_config: Option<PathBuf>,
    /// Adds a summary that leaves out this many first records.
    #[arg(long, value_name = "COUNT", default_value_t = 0)]
    pub(super) warmup_records: u64,
    /// Milliseconds between progress lines.
    #[arg(long, value_name = "MS", default_value_t = 5000, value_parser = value_parser!(u64).range(1..))]
    pub(super) reporting_interval: u64,
    /// How many producers share the work, each with its own connections and buffer.memory.
    /// Kafka's tool always has one.
    #[arg(long, value_name = "COUNT", default_value_t = 1, value_parser = value_parser!(u16).range(1..))]
    pub(super) producers: u16,
}

#[derive(Clone, Copy, Debug, ValueEnum)]
enum KeyDistribution {
    None,
    Range,
    Random,
}

fn parse_throughput(text: &str) -> Result<f64, &'static str> {
    let rate = text.parse().ok().filter(|rate: &f64| rate.is_finite() && *rate != 0.0);
    rate.ok_or("it is neither a rate above zero nor -1")
}

impl Options {
    pub(super) fn pace(&self) -> Option<Pace> {
        (self.throughput > 0.0).then_some(Pace { records_per_second: self.throughput })
    }

    pub(super) fn config(&self) -> anyhow::Result<Config> {
        let defaults = [("client.id", "perf-producer-client")];
        let file = self.command_config.as_deref();
        let mut properties = Properties::gather(&defaults, file, &self.command_property)?;
        properties.set_from_flag("bootstrap.servers", self.bootstrap_server.as_ref());
        Ok(properties.config())
    }

    pub(super) fn keys(&self) -> anyhow::Result<Keys> {
        match (self.key_distribution, self.record_key_range) {
            (KeyDistribution::None, None) => Ok(Keys::None),
            (KeyDistribution::Range, Some(limit)) => Ok(Keys::InTurn(limit)),
            (KeyDistribution::Random, Some(limit)) => Ok(Keys::Random(limit)),
            _ => bail!("--record-key-range and --key-distribution range or random go together"),
        }
    }

    pub(super) fn values(&self) -> anyhow::Result<Values> {
        match (self.record_size, &self.payload_file) {
            (Some(size), _) => Ok(Values::Letters(size as usize)),
            (_, Some(path)) => read_payloads(path, self.payload_delimiter.as_deref())
                .with_context(|| format!("cannot take values from {}", path.display())),
            (None, None) => Ok(Values::Counting),
        }
    }
}

fn read_payloads(path: &Path, delimiter: Option<&str>) -> anyhow::Result<Values> {
    let delimiter = delimiter.unwrap_or("\n").replace("\\n", "\n").replace("\\t", "\t");
    ensure!(!delimiter.is_empty(), "the delimiter is empty");
    let text = std::fs::read_to_string(path)?;
    let values: Vec<_> = text.split_terminator(&delimiter).map(Vec::from).collect();
    ensure!(!values.is_empty(), "the file is empty");
    Ok(Values::OneOf(values))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parse(flags: &str) -> Result<Options, clap::Error> {
        Options::try_parse_from(format!("test --topic t --num-records 5 {flags}").split(' '))
    }

    #[test]
    fn the_older_and_the_current_spellings_mean_the_same() {
        let read = |flags| {
            let options = parse(&format!("{flags} --throughput -1 --record-size 9")).unwrap();
            (options.pace(), options.command_property, options.command_config)
        };
        let older = read("--producer-props a=1 b=2 --producer.config file");
        assert_eq!(
            older,
            read("--command-property a=1 --command-property b=2 --command-config file")
        );
        assert_eq!((older.0, older.1.len(), older.2), (None, 2, Some("file".into())));
    }

    #[test]
    fn flags_that_would_do_nothing_or_contradict_each_other_are_refused() {
        assert!(parse("--throughput 0.5 --payload-monotonic").is_ok());
        for flags in [
            "--throughput 1",
            "--throughput 0 --record-size 1",
            "--throughput NaN --record-size 1",
            "--throughput 1 --record-size 1 --payload-monotonic",
            "--throughput 1 --record-size 1 --payload-delimiter ,",
            "--throughput 1 --record-size 1 --producer-props acks",
            "--throughput 1 --record-size 1 --transactional-id a",
        ] {
            assert!(parse(flags).is_err(), "{flags}");
        }
        let keys =
            |flags| parse(&format!("--throughput 1 --record-size 1 {flags}")).unwrap().keys();
        assert!(keys("--record-key-range 3").is_err() && keys("--key-distribution range").is_err());
        assert_eq!(
            keys("--record-key-range 3 --key-distribution random").unwrap(),
            Keys::Random(3)
        );
    }

    #[test]
    fn a_payload_file_is_cut_at_its_delimiter() {
        let file = tempfile::NamedTempFile::new().unwrap();
        assert!(read_payloads(file.path(), None).is_err());
        std::fs::write(&file, "a,b\nc\n").unwrap();
        let one_of = |values: [&str; 2]| Values::OneOf(values.map(Vec::from).to_vec());
        assert_eq!(read_payloads(file.path(), Some("\\n")).unwrap(), one_of(["a,b", "c"]));
        assert_eq!(read_payloads(file.path(), Some(",")).unwrap(), one_of(["a", "b\nc\n"]));
    }
}
