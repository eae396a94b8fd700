//! Tiered storage, with a directory for a bucket, and with a real S3 server.

mod directory;
mod portable;
mod restore;
mod rollback;
mod s3;

use std::{
    fs,
    path::{Path, PathBuf},
};

use kafka_protocol::{
    ResponseError,
    messages::{
        IncrementalAlterConfigsRequest, TopicName,
        incremental_alter_configs_request::{AlterConfigsResource, AlterableConfig},
    },
};
use ringmill_core::batch::{BatchBuilder, Codec};
use ringmill_tests::{
    Client, Setup, Topic, batches, now_ms, outcome, ringmill, snapshot, wait_for, wait_until,
};
use serde_json::Value;

const EARLIEST: i64 = -2;
const MAX_TIMESTAMP: i64 = -3;
const LOCAL_START: i64 = -4;
const LAST_TIERED: i64 = -5;
const FIRST_PENDING: i64 = -6;
const INTERVAL: &str = "ringmill.remote.upload.interval.ms";
const RESTORE: &str = "ringmill.remote.restore";

const QUICK: [(&str, &str); 4] = [
    ("remote.log.storage.system.enable", "true"),
    ("remote.log.manager.task.interval.ms", "20"),
    ("log.retention.check.interval.ms", "50"),
    ("offsets.topic.num.partitions", "2"),
];
/// Only the newest segment stays local.
const TIERED: [(&str, &str); 3] = [
    ("remote.storage.enable", "true"),
    ("segment.bytes", "1048576"),
    ("local.retention.bytes", "1"),
];
/// Nothing stays local once it is uploaded.
const ALL_REMOTE: [(&str, &str); 2] =
    [("remote.storage.enable", "true"), ("local.retention.bytes", "0")];

fn tiered_setup() -> Setup {
    let setup = Setup::new().set_all(QUICK.map(|(key, value)| (key, value.to_owned())));
    let url = url_of(&setup);
    setup.set("ringmill.remote.url", url)
}

fn bucket_of(setup: &Setup) -> PathBuf {
    setup.home().join("bucket")
}

fn url_of(setup: &Setup) -> String {
    format!("file://{}", bucket_of(setup).display())
}

/// The segments under a directory of the bucket, in the order of their names.
fn segments_in(dir: &Path) -> Vec<PathBuf> {
    let entries = fs::read_dir(dir).into_iter().flatten().flatten().map(|it| it.path());
    let mut found = Vec::from_iter(entries.flat_map(|path| match path.extension() {
        Some(extension) if extension == "segment" => vec![path],
        _ => segments_in(&path),
    }));
    found.sort();
    found
}

fn offsets_topic() -> Topic {
    Topic { name: TopicName("__consumer_offsets".into()), ..Topic::unknown() }
}

fn topic_dir(setup: &Setup, topic: &Topic) -> PathBuf {
    bucket_of(setup).join(format!("topics/{}", ringmill_core::UniqueId::from(topic.id)))
}

/// One record for each timestamp, each of which fills a segment of [`TIERED`].
fn fill(client: &mut Client, topic: &Topic, timestamps: &[i64]) {
    for &timestamp in timestamps {
        let mut batch = BatchBuilder::default();
        batch.push(timestamp, None, Some(batches::noise(timestamp as u64, 600_000)), &[]);
        client.produce(topic, 0, batch.finish(Codec::None, None)).unwrap();
    }
}

fn try_offset(client: &mut Client, topic: &Topic, time: i64) -> Result<i64, ResponseError> {
    client.list_offset(11, &topic.list_offsets([(0, time)])).map(|it| it.offset)
}

#[track_caller]
fn until_offset(client: &mut Client, topic: &Topic, time: i64, expected: i64) {
    let what = format!("the offset of {time} to be {expected}");
    wait_until(&what, || try_offset(client, topic, time) == Ok(expected));
}

/// The records of one fetch that has any.
#[track_caller]
fn read(client: &mut Client, topic: &Topic, partition: i32, offset: i64) -> Vec<batches::Stored> {
    wait_for("records", || {
        let records = batches::records(&client.fetch(topic, partition, offset).ok()?);
        (!records.is_empty()).then_some(records)
    })
}

fn alter(
    client: &mut Client,
    topic: &Topic,
    settings: &[(&str, &str)],
) -> Result<(), ResponseError> {
    let config = |&(key, value): &(&str, &str)| {
        let config = AlterableConfig::default().with_name(key.to_owned().into());
        config.with_value(Some(value.to_owned().into()))
    };
    let resource = AlterConfigsResource::default()
        .with_resource_type(2)
        .with_resource_name(topic.name.0.clone())
        .with_configs(settings.iter().map(config).collect());
    let request = IncrementalAlterConfigsRequest::default().with_resources(vec![resource]);
    outcome(client.call(1, &request).responses[0].error_code, ())
}

/// The exit code, and the JSON that the command prints.
fn run(words: &str, env: &[(&str, String)]) -> (i32, Value) {
    let mut command = ringmill(&[]);
    let output = command.args(words.split(' ')).arg("--json").envs(env.to_vec()).output().unwrap();
    (output.status.code().unwrap(), serde_json::from_slice(&output.stdout).unwrap_or_default())
}
