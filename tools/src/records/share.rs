//! `ringmill consume --share`.

use std::time::Duration;

use ringmill_client::{Acknowledgement, ShareConsumer, ShareRecord, admin::TopicDescription};

use super::{
    format::{Format, Printed},
    pipes::Printer,
    topic_monitor::TopicMonitor,
};
use crate::{
    output::note,
    properties::Kind,
    session::{Interrupt, Session},
};

const MAX_POLL_RECORDS: &str = "max.poll.records";
const USUAL_POLL_RECORDS: u64 = 500;
/// How soon a timeout, or a topic that is gone, is noticed.
const IDLE_POLL: Duration = Duration::from_millis(100);

#[derive(clap::Args)]
#[group(skip)]
#[command(next_help_heading = "As a queue")]
pub struct Arguments {
    /// Join --group as a share group, in which each record goes to one member, and accept what is
    /// printed
    #[arg(long, requires = "group")]
    #[arg(conflicts_with_all = ["partition", "isolation_level", "exit_at_end", "start"])]
    share: bool,

    /// Release what is printed instead, so that it is delivered again
    #[arg(long, requires = "share")]
    release: bool,

    /// Reject what is printed instead
    #[arg(long, requires = "share", conflicts_with = "release")]
    reject: bool,
}

impl Arguments {
    /// `None` without `--share`.
    pub fn acknowledgement(&self) -> Option<Acknowledgement> {
        self.share.then_some(match (self.release, self.reject) {
            (true, _) => Acknowledgement::Release,
            (_, true) => Acknowledgement::Reject,
            _ => Acknowledgement::Accept,
        })
    }
}

pub struct Share {
    pub format: Format,
    pub acknowledgement: Acknowledgement,
    pub records_left: u64,
    pub idle_timeout: Option<Duration>,
}

impl Share {
    pub async fn run(mut self, topics: &[String], session: &mut Session) -> anyhow::Result<()> {
        let Session { admin, properties, runtime, network } = session;
        for name in ["auto.offset.reset", "isolation.level"] {
            if properties.take(name).is_some() {
                note(format_args!(
                    "ignoring {name}: a share group goes by its setting share.{name}"
                ));
            }
        }
        // A record that is acquired and not printed uses up one of its deliveries.
        if self.records_left != u64::MAX {
            properties.set("share.acquire.mode", "record_limit");
        }
        if self.records_left < USUAL_POLL_RECORDS && properties.get(MAX_POLL_RECORDS).is_none() {
            properties.set(MAX_POLL_RECORDS, self.records_left);
        }
        properties.set("share.acknowledgement.mode", "explicit");
        let config = properties.config(Kind::ShareConsumer);
        let mut consumer = ShareConsumer::connect(runtime, network, &config).await?;
        let topics = admin.describe_topics(topics).await?;
        consumer.subscribe(&Vec::from_iter(topics.iter().map(|topic| topic.name.as_str())))?;
        let read = self.read(&mut consumer, topics, session).await;
        let left = consumer.close().await;
        read.and(left.map_err(Into::into))
    }

    async fn read(
        &mut self,
        consumer: &mut ShareConsumer,
        topics: Vec<TopicDescription>,
        Session { runtime, admin, .. }: &Session,
    ) -> anyhow::Result<()> {
        let (interrupt, mut printer) = (Interrupt::listen()?, Printer::start());
        let (mut monitor, mut idle_since) =
            (TopicMonitor::new(topics, runtime.now()), runtime.now());
        while self.records_left > 0 {
            let Some(records) = interrupt.unless(consumer.poll(IDLE_POLL)).await else { break };
            let mut records = records?;
            records.truncate(self.records_left.try_into().unwrap_or(usize::MAX));
            self.records_left -= records.len() as u64;
            self.print(&records, &mut printer).await?;
            for record in &records {
                consumer.acknowledge(record, self.acknowledgement)?;
            }
            for (partition, outcome) in consumer.commit().await? {
                if let Err(error) = outcome {
                    note(format_args!(
                        "printed records of {partition} may be delivered again: {error}"
                    ));
                }
            }
            let now = runtime.now();
            idle_since = if records.is_empty() { idle_since } else { now };
            let has_waited =
                records.is_empty() && self.idle_timeout.is_some_and(|it| now - idle_since >= it);
            if has_waited || now >= monitor.due {
                // One that is to end must not take a leader's silence for the end.
                let awaited = if has_waited { consumer.assignment() } else { vec![] };
                let checked = interrupt.unless(monitor.check(admin, &awaited, now)).await;
                if checked.transpose()?.is_none() || has_waited {
                    break;
                }
            }
        }
        Ok(())
    }

    /// All are written on return.
    async fn print(&self, records: &[ShareRecord], printer: &mut Printer) -> anyhow::Result<()> {
        for record in records {
            let printed = Printed {
                topic: record.topic(),
                partition: record.partition,
                offset: record.offset,
                timestamp: record.timestamp,
                delivery_count: Some(record.delivery_count),
                key: record.key(),
                value: record.value(),
            };
            self.format.write(&printed, || record.headers(), &mut printer.pending)?;
        }
        printer.flush().await
    }
}
