//! `ringmill produce`.

use std::{
    collections::VecDeque,
    future::pending,
    io::{self, IsTerminal},
};

use anyhow::Context;
use futures_lite::future::or;
use ringmill_client::{Delivery, Error, Producer, ProducerRecord, admin::ConfigResource};

use super::{
    lines::{self, Syntax},
    pipes,
};
use crate::{
    failure::{CLUSTER_DENIED, Exit, UNKNOWN_TOPIC, has_code},
    output::{counted, note},
    partitions::partitions_of,
    properties::Kind,
    session::{Connection, Interrupt, Session},
    values,
};

/// Codes of Kafka's protocol.
const BATCH_TOO_LARGE: i16 = 10;
const STALE_EPOCH: i16 = 47;

/// Input without line breaks must not fill the memory. No broker takes such a record by default.
const MAX_LINE_BYTES: usize = 128 << 20;

#[derive(clap::Args)]
pub struct Arguments {
    /// Where to write. It is created if the brokers create topics on demand
    #[arg(long)]
    topic: String,

    /// Write all to this partition [default: by key, as Java's producer does]
    #[arg(long, value_parser = clap::value_parser!(i32).range(0..))]
    partition: Option<i32>,

    /// A header for every record. May be repeated
    #[arg(long, value_name = "KEY=VALUE", value_parser = values::setting)]
    header: Vec<(String, String)>,

    /// Which replicas must have a record before it counts as written [default: all]
    #[arg(long, visible_alias = "acks", value_name = "ACKS", allow_negative_numbers = true)]
    #[arg(value_parser = ["all", "-1", "1", "0"])]
    request_required_acks: Option<String>,

    /// Compress the batches. Without a value, with gzip
    #[arg(long, value_name = "CODEC", num_args = 0..=1, default_missing_value = "gzip")]
    #[arg(value_parser = ["none", "gzip", "snappy", "lz4", "zstd"])]
    compression_codec: Option<String>,

    #[command(flatten)]
    lines: lines::Arguments,

    #[command(flatten)]
    connection: Connection,
}

struct Writer<'a> {
    arguments: &'a Arguments,
    syntax: Syntax,
    producer: Producer,
    lines_read: usize,
    /// Oldest first, each with its line's number.
    unanswered: VecDeque<(usize, Delivery)>,
    failure: Option<Failure>,
}

/// A broker refuses whole batches, and those behind them may be on their way already.
struct Failure {
    cause: Error,
    first_line: usize,
    last_line: usize,
    lines: usize,
    last_written: Option<usize>,
}

pub fn run(arguments: Arguments) -> anyhow::Result<()> {
    let syntax = arguments.lines.syntax()?;
    arguments.connection.run_as(Kind::Producer, async |mut session| {
        let properties = &mut session.properties;
        properties.set_from_flag("acks", arguments.request_required_acks.as_ref());
        properties.set_from_flag("compression.type", arguments.compression_codec.as_ref());
        check_topic(&arguments, &session).await?;
        let config = session.properties.config(Kind::Producer);
        let producer = Producer::connect(&session.runtime, &session.network, &config).await?;
        let unanswered = VecDeque::new();
        let mut writer = Writer {
            arguments: &arguments,
            syntax,
            producer,
            lines_read: 0,
            unanswered,
            failure: None,
        };
        match session.properties.get("transactional.id") {
            Some(_) => writer.write_all_or_nothing().await,
            None => writer.write_all().await,
        }
    })
}

/// The producer would wait for a missing topic until `max.block.ms` has passed.
async fn check_topic(arguments: &Arguments, Session { admin, .. }: &Session) -> anyhow::Result<()> {
    let missing = match admin.describe_topics(&[&arguments.topic]).await {
        Err(error) if has_code(&error, UNKNOWN_TOPIC) => error,
        topics => return partitions_of(&topics?, arguments.partition.as_slice()).map(drop),
    };
    let brokers = admin.describe_cluster().await?.brokers;
    let any = brokers.iter().find(|it| !it.is_fenced).map(|it| ConfigResource::Broker(it.id));
    let settings =
        match admin.describe_configs(any.as_slice(), Some(&["auto.create.topics.enable"])).await {
            // A user who may not see that may still have the permission to create the topic.
            Err(error) if has_code(&error, CLUSTER_DENIED) => return Ok(()),
            settings => settings?,
        };
    let is_created = settings.values().flatten().any(|it| it.value.as_deref() == Some("true"));
    anyhow::ensure!(is_created, missing);
    note(format_args!("there is no topic {}, so the first record creates it", arguments.topic));
    Ok(())
}

impl Writer<'_> {
    async fn write_all_or_nothing(&mut self) -> anyhow::Result<()> {
        self.producer.begin_transaction()?;
        let Err(error) = self.write_all().await else {
            return Ok(self.producer.commit_transaction().await?);
        };
        // Its timeout would abort it too.
        _ = self.producer.abort_transaction().await;
        Err(error.context("aborted the transaction"))
    }

    /// However the input ends, the lines before that are delivered.
    async fn write_all(&mut self) -> anyhow::Result<()> {
        let read = Interrupt::listen()?.unless(self.send_input()).await;
        // Each delivery tells its own failure, with its line.
        _ = self.producer.flush().await;
        while !self.unanswered.is_empty() {
            self.take_answer().await;
        }
        if let Some(failure) = self.failure.take() {
            return Err(failure.into_error());
        }
        match read {
            Some(read) => read,
            // That is how someone who types the records ends.
            None if io::stdin().is_terminal() => Ok(()),
            None => {
                let lines = counted(self.lines_read, "line");
                Err(Exit::Interrupted.because(format!("interrupted after {lines}")))
            }
        }
    }

    async fn send_input(&mut self) -> anyhow::Result<()> {
        let (input, mut line) = (pipes::read_input(), Vec::new());
        loop {
            // A failure is told at once, even if no more input comes.
            let failure = async {
                while !self.unanswered.is_empty() {
                    self.take_answer().await;
                    if self.failure.is_some() {
                        return None;
                    }
                }
                pending().await
            };
            let chunk = or(failure, async { Some(input.recv_async().await) }).await;
            let Some(chunk) = chunk else { return Ok(()) };
            let Ok(chunk) = chunk else { break };
            for piece in chunk.context("cannot read the input")?.split_inclusive(|&it| it == b'\n')
            {
                line.extend_from_slice(piece);
                if line.pop_if(|last| *last == b'\n').is_some() {
                    self.send(line.strip_suffix(b"\r").unwrap_or(&line)).await?;
                    line.clear();
                }
            }
            if line.len() > MAX_LINE_BYTES {
                return Err(self.bad_line(format!("it is over {} MiB", MAX_LINE_BYTES >> 20)));
            }
        }
        if line.is_empty() { Ok(()) } else { self.send(&line).await }
    }

    async fn send(&mut self, text: &[u8]) -> anyhow::Result<()> {
        let number = self.lines_read + 1;
        let text = match (number, text) {
            (1, [0xef, 0xbb, 0xbf, rest @ ..]) => rest,
            (1, [0xff, 0xfe, ..] | [0xfe, 0xff, ..]) => {
                return Err(self.bad_line("the input is UTF-16; save it as UTF-8".to_owned()));
            }
            _ => text,
        };
        if let Some(line) = self.syntax.read(text).map_err(|reason| self.bad_line(reason))? {
            let own = line.headers.iter().map(|(name, value)| (&**name, value.as_deref()));
            let common = self.arguments.header.iter().map(|it| (&*it.0, Some(it.1.as_bytes())));
            let headers = Vec::from_iter(own.chain(common));
            let mut record = ProducerRecord::new(&self.arguments.topic).headers(&headers);
            record = self
                .arguments
                .partition
                .or(line.partition)
                .map_or(record, |it| record.partition(it));
            record = line.timestamp.map_or(record, |it| record.timestamp(it));
            record = line.key.as_deref().map_or(record, |it| record.key(it));
            record = line.value.as_deref().map_or(record, |it| record.value(it));
            let sent = self.producer.send(record).await;
            self.unanswered.push_back((number, sent.with_context(|| stopped_at(number))?));
        }
        self.lines_read = number;
        Ok(())
    }

    /// Of the oldest record.
    async fn take_answer(&mut self) {
        let Some((number, delivery)) = self.unanswered.front_mut() else { return };
        let line = *number;
        match (delivery.await, &mut self.failure) {
            (Ok(_), None) => {}
            (Ok(_), Some(failure)) => failure.last_written = Some(line),
            (Err(_), Some(failure)) => {
                (failure.last_line, failure.lines) = (line, failure.lines + 1)
            }
            (Err(cause), failure @ None) => {
                let (first_line, last_line) = (line, line);
                *failure =
                    Some(Failure { cause, first_line, last_line, lines: 1, last_written: None })
            }
        }
        self.unanswered.pop_front();
    }

    fn bad_line(&self, reason: String) -> anyhow::Error {
        Exit::Usage.because(reason).context(stopped_at(self.lines_read + 1))
    }
}

impl Failure {
    fn into_error(self) -> anyhow::Error {
        let Failure { cause, first_line, last_line, lines, last_written } = self;
        let mut what = match lines {
            1 => format!("line {first_line} failed"),
            _ => format!("{lines} lines from {first_line} to {last_line} failed"),
        };
        what.extend(last_written.map(|line| format!(", and the others up to {line} were written")));
        if has_code(&cause, BATCH_TOO_LARGE) && lines > 1 {
            what += " (try a smaller batch.size)";
        } else if has_code(&cause, STALE_EPOCH) {
            what += " (transaction.timeout.ms may have passed)";
        }
        anyhow::Error::from(cause).context(what)
    }
}

fn stopped_at(line: usize) -> String {
    format!("stopped before line {line}")
}
