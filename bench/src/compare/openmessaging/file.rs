//! Reads and checks a workload file.

use std::{
    collections::BTreeMap,
    fs,
    path::{Path, PathBuf},
    time::Duration,
};

use anyhow::{Context, ensure};
use serde::{Deserialize, de::IgnoredAny};

use crate::load::{Content, Keys, Values};

/// As many as the OpenMessaging Benchmark draws from.
const DISTINCT_KEYS: u64 = 10_000;
/// Those of [`Fields`] and [`Payload`], which each read the whole file.
const KEYS: &str = "name, topics, partitionsPerTopic, keyDistributor, messageSize, payloadFile, \
    useRandomizedPayloads, randomBytesRatio, randomizedPayloadPoolSize, subscriptionsPerTopic, \
    consumerPerSubscription, producersPerTopic, producerRate, consumerBacklogSizeGB, \
    backlogDrainRatio, testDurationMinutes, warmupDurationMinutes";

pub struct WorkloadFile {
    /// For the report: the file's name, and the name that it gives itself.
    pub title: String,
    pub topics: usize,
    pub partitions: i32,
    pub producers: usize,
    pub subscriptions: usize,
    /// Of each subscription.
    pub consumers: usize,
    /// Of all producers together. Without one, the highest that can be sustained is sought.
    pub rate: Option<f64>,
    pub message_bytes: u64,
    pub content: Content,
    /// Its bytes, over all subscriptions, and the share of them to drain.
    pub backlog: Option<(u64, f64)>,
    pub warm_up: Duration,
    pub test: Duration,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Fields {
    name: Option<String>,
    topics: u32,
    partitions_per_topic: u32,
    key_distributor: Option<KeyDistributor>,
    #[serde(default)]
    subscriptions_per_topic: u32,
    #[serde(default)]
    consumer_per_subscription: u32,
    producers_per_topic: u32,
    #[serde(default)]
    producer_rate: u32,
    #[serde(default, rename = "consumerBacklogSizeGB")]
    consumer_backlog_size_gb: f64,
    backlog_drain_ratio: Option<f64>,
    test_duration_minutes: f64,
    warmup_duration_minutes: Option<f64>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Payload {
    message_size: u32,
    payload_file: Option<PathBuf>,
    #[serde(default)]
    use_randomized_payloads: bool,
    #[serde(default)]
    random_bytes_ratio: f64,
    #[serde(default)]
    randomized_payload_pool_size: u32,
}

#[derive(Clone, Copy, Deserialize)]
#[serde(rename_all = "SCREAMING_SNAKE_CASE")]
enum KeyDistributor {
    NoKey,
    KeyRoundRobin,
    RandomNano,
}

impl WorkloadFile {
    pub fn read(path: &Path) -> anyhow::Result<WorkloadFile> {
        let read = || WorkloadFile::parse(&fs::read_to_string(path)?, path);
        read().with_context(|| format!("--workload {}", path.display()))
    }

    fn parse(text: &str, path: &Path) -> anyhow::Result<WorkloadFile> {
        let text = text.trim_start_matches('\u{feff}');
        for key in yaml_serde::from_str::<BTreeMap<String, IgnoredAny>>(text)?.keys() {
            ensure!(
                KEYS.split(", ").any(|it| it == key),
                "unknown key `{key}`; the keys are {KEYS}"
            );
        }
        let (fields, payload): (Fields, Payload) =
            (yaml_serde::from_str(text)?, yaml_serde::from_str(text)?);
        let drain_ratio = fields.backlog_drain_ratio.unwrap_or(1.0);
        fields.check(&payload, drain_ratio)?;
        let minutes = |key, minutes: f64| {
            let time = Duration::try_from_secs_f64(minutes * 60.0).ok();
            let time = time.filter(|time| time.as_secs() <= u32::MAX.into());
            time.with_context(|| format!("{key}: {minutes} is not a number of minutes"))
        };
        let keys = match fields.key_distributor {
            None | Some(KeyDistributor::NoKey) => Keys::None,
            Some(KeyDistributor::KeyRoundRobin) => Keys::InTurn(DISTINCT_KEYS),
            Some(KeyDistributor::RandomNano) => Keys::Random(DISTINCT_KEYS),
        };
        let file_name = path.file_name().unwrap_or_default().display();
        let backlog_bytes = (fields.consumer_backlog_size_gb * f64::from(1 << 30)) as u64;
        Ok(WorkloadFile {
            title: match &fields.name {
                Some(name) => format!("{file_name}: {name}"),
                None => file_name.to_string(),
            },
            topics: fields.topics as usize,
            partitions: fields.partitions_per_topic.try_into().context("partitionsPerTopic")?,
            producers: fields.producers_per_topic as usize,
            subscriptions: fields.subscriptions_per_topic as usize,
            consumers: fields.consumer_per_subscription as usize,
            rate: (fields.producer_rate > 0).then_some(fields.producer_rate.into()),
            message_bytes: payload.message_size.into(),
            content: Content::new(keys, Values::OneOf(payload.values(path)?), 0),
            backlog: (backlog_bytes > 0).then_some((backlog_bytes, drain_ratio)),
            warm_up: minutes(
                "warmupDurationMinutes",
                fields.warmup_duration_minutes.unwrap_or(1.0),
            )?,
            test: minutes("testDurationMinutes", fields.test_duration_minutes)?,
        })
    }
}

impl Fields {
    fn check(&self, payload: &Payload, drain_ratio: f64) -> anyhow::Result<()> {
        for (key, count, is_needed) in [
            ("topics", self.topics, true),
            ("partitionsPerTopic", self.partitions_per_topic, true),
            ("messageSize", payload.message_size, true),
            ("producersPerTopic", self.producers_per_topic, true),
            (
                "consumerPerSubscription",
                self.consumer_per_subscription,
                self.subscriptions_per_topic > 0,
            ),
            (
                "randomizedPayloadPoolSize",
                payload.randomized_payload_pool_size,
                payload.use_randomized_payloads,
            ),
        ] {
            ensure!(count > 0 || !is_needed, "{key} must be at least 1");
        }
        for (key, ratio) in
            [("randomBytesRatio", payload.random_bytes_ratio), ("backlogDrainRatio", drain_ratio)]
        {
            ensure!((0.0..=1.0).contains(&ratio), "{key} must be from 0 to 1");
        }
        let backlog = self.consumer_backlog_size_gb;
        ensure!(backlog >= 0.0, "consumerBacklogSizeGB must be at least 0");
        ensure!(
            backlog == 0.0 || self.producer_rate > 0 && self.subscriptions_per_topic > 0,
            "consumerBacklogSizeGB needs a producerRate and subscriptionsPerTopic above 0"
        );
        ensure!(
            backlog > 0.0 || self.test_duration_minutes > 0.0,
            "testDurationMinutes must be above 0"
        );
        Ok(())
    }
}

impl Payload {
    fn values(&self, path: &Path) -> anyhow::Result<Vec<Vec<u8>>> {
        let size = self.message_size as usize;
        if self.use_randomized_payloads {
            let mut random = fastrand::Rng::with_seed(0);
            let payload = |_| {
                let mut bytes = vec![0; size];
                random.fill(&mut bytes[..(size as f64 * self.random_bytes_ratio) as usize]);
                bytes
            };
            return Ok((0..self.randomized_payload_pool_size).map(payload).collect());
        }
        let name = self
            .payload_file
            .as_ref()
            .context("it needs a payloadFile, or useRandomizedPayloads")?;
        // The published files name it from the root of their repository, a folder or two above them.
        let whole = std::path::absolute(path)?;
        let beside = whole.ancestors().skip(1).map(|folder| folder.join(name));
        let found = [name.clone()].into_iter().chain(beside).find(|place| place.is_file());
        let found = found.with_context(|| {
            format!(
                "payloadFile: {} is not in the working directory, beside the file or above it",
                name.display()
            )
        })?;
        let bytes = fs::read(&found).with_context(|| format!("cannot read {}", found.display()))?;
        ensure!(
            bytes.len() == size,
            "payloadFile has {} bytes, and messageSize is {size}",
            bytes.len()
        );
        Ok(vec![bytes])
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const LEAST: &str = "topics: 2\npartitionsPerTopic: 3\nmessageSize: 8\nproducersPerTopic: 1\n\
                         testDurationMinutes: 5\n";
    const RANDOM: &str = "useRandomizedPayloads: true\nrandomizedPayloadPoolSize: 2\n";

    fn value(mut file: WorkloadFile) -> Vec<u8> {
        let mut cursor = file.content.cursor();
        file.content.record(0, &mut cursor).1.to_vec()
    }

    #[test]
    fn a_file_from_windows_is_read_with_the_benchmarks_defaults() {
        let text = format!("\u{feff}# A comment\n\n{LEAST}{RANDOM}randomBytesRatio: 0.5\n");
        let file = WorkloadFile::parse(&text.replace('\n', " \r\n"), Path::new("a.yaml")).unwrap();
        assert_eq!((file.topics, file.partitions, file.rate, file.backlog), (2, 3, None, None));
        assert_eq!([file.warm_up, file.test].map(|time| time.as_secs()), [60, 300]);
        let value = value(file);
        assert!(value[..4] != [0; 4] && value[4..] == [0; 4], "{value:?}");
    }

    #[test]
    fn the_payload_is_found_above_the_file_and_must_have_the_size() {
        let dir = tempfile::tempdir().unwrap();
        let parse = |payload| {
            fs::write(dir.path().join("p.data"), payload).unwrap();
            let text = format!("{LEAST}payloadFile: p.data");
            WorkloadFile::parse(&text, &dir.path().join("workloads/a.yaml"))
        };
        assert_eq!(value(parse("12345678").unwrap()), b"12345678");
        assert!(parse("123").is_err_and(|error| error.to_string().contains("has 3 bytes")));
    }

    #[test]
    fn an_error_names_its_key() {
        for (line, key) in [
            ("producerRat: 5", "producerRat`"),
            ("producerRate: -1", "producerRate"),
            ("keyDistributor: ZIPF", "keyDistributor"),
            ("subscriptionsPerTopic: 1", "consumerPerSubscription"),
            ("consumerBacklogSizeGB: 1", "producerRate"),
            ("randomBytesRatio: 2", "randomBytesRatio"),
            ("warmupDurationMinutes: -1", "warmupDurationMinutes"),
        ] {
            let parsed = WorkloadFile::parse(&format!("{LEAST}{RANDOM}{line}"), Path::new("a"));
            let error = parsed.err().unwrap().to_string();
            assert!(error.contains(key), "{error}");
        }
    }
}
