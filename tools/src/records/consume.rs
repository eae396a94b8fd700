//! `ringmill consume`.

use std::{collections::BTreeMap, time::Duration};

use ringmill_client::{
    Consumer, ConsumerRecord, Error, Event, Position, Records,
    admin::{OffsetSpec, TopicPartition},
};

use super::{
    format::{self, Format, Printed},
    is_on,
    pipes::Printer,
    share::{self, Share},
    start::Start,
    topic_monitor::TopicMonitor,
};
use crate::{
    failure::{GROUP_DENIED, has_code},
    output::note,
    partitions::partitions_of,
    properties::Kind,
    session::{Connection, Interrupt, Session},
};

const AUTO_COMMIT: &str = "enable.auto.commit";
const COMMIT_INTERVAL: &str = "auto.commit.interval.ms";
const RESET: &str = "auto.offset.reset";
const INCONSISTENT_GROUP_PROTOCOL: i16 = 23;
/// How soon an end that no record announces is noticed.
const IDLE_POLL: Duration = Duration::from_millis(100);
/// A cooperative group gives a newcomer nothing at first, and its partitions a heartbeat or two
/// later.
const EMPTY_ASSIGNMENT_TIMEOUT: Duration = Duration::from_secs(10);

#[derive(clap::Args)]
pub struct Arguments {
    /// What to read, with commas between
    #[arg(long, required = true, value_delimiter = ',')]
    topic: Vec<String>,

    /// Only these partitions, with commas between
    #[arg(long, value_delimiter = ',', conflicts_with = "group")]
    partition: Vec<i32>,

    /// Share the topics with this group's other members, and commit what is printed
    #[arg(long)]
    group: Option<String>,

    /// Whether to read the records of open and aborted transactions [default: read_uncommitted]
    #[arg(long, value_name = "LEVEL", value_parser = ["read_uncommitted", "read_committed"])]
    isolation_level: Option<String>,

    /// Stop after so many records
    #[arg(long, value_name = "COUNT", value_parser = clap::value_parser!(u64).range(1..))]
    max_messages: Option<u64>,

    /// Stop where the partitions end now
    #[arg(long, short)]
    exit_at_end: bool,

    /// Stop when no record has come for so long
    #[arg(long, value_name = "MS")]
    timeout_ms: Option<u32>,

    #[command(flatten)]
    share: share::Arguments,

    #[command(flatten)]
    start: Start,

    #[command(flatten)]
    format: format::Arguments,

    #[command(flatten)]
    connection: Connection,
}

/// The consumer's positions are always just past what this has been given.
struct Sink {
    format: Format,
    printer: Printer,
    records_left: u64,
    /// With `--exit-at-end`.
    ends: Option<BTreeMap<TopicPartition, i64>>,
}

struct Reader {
    consumer: Consumer,
    sink: Sink,
    monitor: TopicMonitor,
    takes_new_partitions: bool,
    is_assigned: bool,
    /// The client's own commits could be ahead of what is printed, so these take their place.
    commit_interval: Option<Duration>,
    idle_timeout: Option<Duration>,
}

pub fn run(arguments: Arguments) -> anyhow::Result<()> {
    let format = arguments.format.format()?;
    if let Some(acknowledgement) = arguments.share.acknowledgement() {
        return arguments.connection.run_as(Kind::ShareConsumer, async |mut session| {
            session.properties.set_from_flag("group.id", arguments.group.as_ref());
            let share = Share {
                format,
                acknowledgement,
                records_left: arguments.max_messages.unwrap_or(u64::MAX),
                idle_timeout: arguments.timeout_ms.map(|it| Duration::from_millis(it.into())),
            };
            let outcome = share.run(&arguments.topic, &mut session).await;
            outcome.map_err(|error| explain_refusal(error, &session))
        });
    }
    arguments.connection.run_as(Kind::Consumer, async |mut session| {
        let mut reader = Reader::open(&arguments, format, &mut session).await?;
        let read = reader.read(&session).await;
        // What came before a damaged batch is still printed.
        let printed = reader.sink.printer.flush().await;
        let left = reader.consumer.close().await;
        let outcome = read.and(printed).and(left.map_err(Into::into));
        outcome.map_err(|error| explain_refusal(error, &session))
    })
}

/// The broker's refusal is only a code, and the group may come from a file of properties.
fn explain_refusal(error: anyhow::Error, session: &Session) -> anyhow::Error {
    let Some(group) = session.properties.get("group.id") else { return error };
    let is = |code| error.downcast_ref().is_some_and(|it| has_code(it, code));
    if is(GROUP_DENIED) {
        error.context(format!("this user lacks Read on group {group}"))
    } else if is(INCONSISTENT_GROUP_PROTOCOL) {
        error.context(format!(
            "group {group} is of another type or has other assignors; a share group needs --share"
        ))
    } else {
        error
    }
}

impl Reader {
    async fn open(
        arguments: &Arguments,
        format: Format,
        session: &mut Session,
    ) -> anyhow::Result<Reader> {
        let Session { admin, properties, runtime, network } = session;
        properties.set_from_flag("isolation.level", arguments.isolation_level.as_ref());
        properties.set_from_flag("group.id", arguments.group.as_ref());
        properties.set_from_flag(RESET, arguments.start.from_beginning.then_some("earliest"));
        if arguments.start.is_exact() || !arguments.partition.is_empty() {
            properties.take("group.id");
        }
        let in_group = properties.get("group.id").is_some();
        let commits = properties.take(AUTO_COMMIT).map(|it| is_on(&(AUTO_COMMIT.into(), it)));
        let commits = commits.transpose()?.unwrap_or(true) && in_group;
        properties.set(AUTO_COMMIT, false);
        let from_earliest = properties.is(RESET, "earliest");
        if !in_group && properties.get(RESET).is_none() {
            // If retention overtakes the reader, it skips no more than is gone.
            properties.set(RESET, "earliest");
        }
        let mut consumer =
            Consumer::connect(runtime, network, &properties.config(Kind::Consumer)).await?;
        let interval = properties.get(COMMIT_INTERVAL).map_or(Ok(5000), str::parse)?;

        let topics = admin.describe_topics(&arguments.topic).await?;
        let mut partitions = partitions_of(&topics, &arguments.partition)?;
        if in_group && !arguments.exit_at_end {
            partitions.clear();
        }
        let is_stable = properties.is("isolation.level", "read_committed");
        let end = if is_stable { OffsetSpec::LastStable } else { OffsetSpec::Latest };
        let ends = admin.list_offsets(&partitions, end).await?;
        if in_group {
            consumer.subscribe(&Vec::from_iter(topics.iter().map(|topic| topic.name.as_str())))?;
        } else {
            for (id, offset) in arguments.start.offsets(&ends, from_earliest, admin).await? {
                consumer.assign(&id.topic, id.partition, Position::Offset(offset));
            }
        }
        let sink = Sink {
            format,
            printer: Printer::start(),
            records_left: arguments.max_messages.unwrap_or(u64::MAX),
            ends: arguments.exit_at_end.then_some(ends),
        };
        Ok(Reader {
            consumer,
            sink,
            monitor: TopicMonitor::new(topics, runtime.now()),
            takes_new_partitions: !in_group
                && !arguments.exit_at_end
                && arguments.partition.is_empty(),
            is_assigned: !in_group,
            commit_interval: commits.then(|| Duration::from_millis(interval)),
            idle_timeout: arguments.timeout_ms.map(|it| Duration::from_millis(it.into())),
        })
    }

    async fn read(&mut self, Session { runtime, admin, .. }: &Session) -> anyhow::Result<()> {
        let interrupt = Interrupt::listen()?;
        let (mut committed_at, mut idle_since) = (runtime.now(), runtime.now());
        while self.sink.records_left > 0 {
            let wait =
                if self.sink.printer.pending.is_empty() { IDLE_POLL } else { Duration::ZERO };
            let Some(event) = interrupt.unless(self.consumer.poll_event(wait)).await else { break };
            let is_idle = matches!(event, Ok(None));
            match event? {
                Some(Event::Records(records)) => {
                    if let Some((id, unprinted)) = self.sink.take(records)? {
                        self.consumer.seek(&id.topic, id.partition, Position::Offset(unprinted))?;
                        self.consumer.pause(&id.topic, id.partition)?;
                    }
                }
                Some(Event::Assigned(_)) => self.is_assigned = true,
                Some(Event::Revoking(_)) => {
                    self.commit().await?;
                    self.is_assigned = false;
                }
                Some(_) => self.is_assigned = false,
                None => {}
            }
            let idle_for = runtime.now() - idle_since;
            if is_idle && self.is_at_end(idle_for) {
                break;
            }
            if is_idle || self.sink.printer.is_full() {
                self.sink.printer.flush().await?;
            }
            let now = runtime.now();
            idle_since = if is_idle { idle_since } else { now };
            let has_waited = is_idle && self.idle_timeout.is_some_and(|it| idle_for >= it);
            if has_waited || now >= self.monitor.due {
                // One that is to end must not take a leader's silence for the end.
                let is_finite = self.sink.ends.is_some() || self.idle_timeout.is_some();
                let awaited =
                    if is_idle && is_finite { self.consumer.assignment() } else { vec![] };
                let checked = interrupt.unless(self.monitor.check(admin, &awaited, now)).await;
                let Some(added) = checked.transpose()?.filter(|_| !has_waited) else { break };
                for id in added.iter().filter(|_| self.takes_new_partitions) {
                    self.consumer.assign(&id.topic, id.partition, Position::Earliest);
                }
            }
            if self.commit_interval.is_some_and(|interval| now - committed_at >= interval) {
                self.commit().await?;
                committed_at = now;
            }
        }
        self.commit().await
    }

    fn is_at_end(&self, idle_for: Duration) -> bool {
        let Some(ends) = self.sink.ends.as_ref().filter(|_| self.is_assigned) else { return false };
        let positions = self.consumer.positions();
        let end = |topic, partition| ends.get(&TopicPartition::new(topic, partition)).copied();
        positions.len() == self.consumer.assignment().len()
            && (!positions.is_empty() || idle_for >= EMPTY_ASSIGNMENT_TIMEOUT)
            && positions.iter().all(|it| Some(it.offset) >= end(&it.topic, it.partition))
    }

    async fn commit(&mut self) -> anyhow::Result<()> {
        self.sink.printer.flush().await?;
        if self.commit_interval.is_none() {
            return Ok(());
        }
        match self.consumer.commit().await {
            Err(error @ Error::Rebalanced) => note(error),
            committed => committed?,
        }
        Ok(())
    }
}

impl Sink {
    /// Gives the first record that is not to be printed, if there is one.
    fn take(&mut self, records: Records<'_>) -> anyhow::Result<Option<(TopicPartition, i64)>> {
        let (topic, partition) = (records.topic(), records.partition_index());
        let id = TopicPartition::new(topic, partition);
        let end = self.ends.as_ref().map_or(i64::MAX, |ends| ends.get(&id).copied().unwrap_or(0));
        for record in records {
            let record = record?;
            if record.offset >= end || self.records_left == 0 {
                return Ok(Some((id, record.offset)));
            }
            let ConsumerRecord { offset, timestamp, key, value, .. } = record;
            let printed =
                Printed { topic, partition, offset, timestamp, delivery_count: None, key, value };
            self.format.write(&printed, || record.headers(), &mut self.printer.pending)?;
            self.records_left -= 1;
        }
        Ok(None)
    }
}
