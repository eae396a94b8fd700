//! `ringmill top`.
//!
//! | File | Holds |
//! |---|---|
//! | `samples` | one broker's metrics at one moment |
//! | `report` | the tables that follow from two rounds of samples |
//! | `layout` | those tables as lines that fit |
//! | `screen` | the terminal |

mod layout;
mod report;
mod samples;
mod screen;

use std::{
    io::{self, Write},
    time::Duration,
};

use anyhow::Context;
use futures_lite::future::or;
use futures_util::future::join_all;
use ringmill_client::{Error, admin::Broker};
use ringmill_core::runtime::Tick;

use self::{
    report::{Reading, Report},
    samples::Samples,
    screen::Screen,
};
use crate::{
    failure::{CLUSTER_DENIED, Exit, has_code},
    output::{CANNOT_WRITE, Output},
    session::{Connection, Interrupt, Session},
};

/// A broker may itself wait 2 s for a leader's offsets.
const ANSWER_TIMEOUT: Duration = Duration::from_secs(3);
const LONGEST_FIRST_INTERVAL: Duration = Duration::from_secs(1);
const RESIZE_POLL_INTERVAL: Duration = Duration::from_millis(100);

#[derive(clap::Args)]
pub struct Arguments {
    /// Seconds between two reports
    #[arg(long, value_name = "SECONDS", default_value = "2", value_parser = interval)]
    interval: Duration,

    /// Print this many reports, one below the other [default without a terminal: 1]
    #[arg(long, value_name = "COUNT", value_parser = clap::value_parser!(u64).range(1..))]
    iterations: Option<u64>,

    /// The most rows in each table but that of the brokers [default without a terminal: 10]
    #[arg(long, value_name = "COUNT")]
    rows: Option<usize>,

    #[command(flatten)]
    output: Output,
    #[command(flatten)]
    connection: Connection,
}

fn interval(text: &str) -> Result<Duration, &'static str> {
    let seconds = text.trim().parse().ok().filter(|it| (0.1..=3600.0).contains(it));
    seconds.map(Duration::from_secs_f64).ok_or("write a number from 0.1 to 3600")
}

/// Asks all brokers at each interval.
struct Poller<'a> {
    session: &'a Session,
    interval: Duration,
    cluster_id: String,
    brokers: Vec<Broker>,
    last: Vec<Reading>,
    due: Tick,
}

pub fn run(arguments: Arguments) -> anyhow::Result<()> {
    let Arguments { interval, iterations, rows, output, connection } = arguments;
    connection.run(async |session| {
        let mut poller = Poller::start(&session, interval).await?;
        if iterations.is_none() && !output.json && Screen::is_available() {
            return watch(&mut poller, rows.unwrap_or(usize::MAX)).await;
        }
        for printed in 0..iterations.unwrap_or(1) {
            let report = poller.next().await.limited_to(rows.unwrap_or(10));
            let text = match output.json {
                true => format!("{}\n", report.to_json()),
                false => {
                    let gap = if printed > 0 { "\n" } else { "" };
                    let lines = layout::lines(&report, usize::MAX, usize::MAX);
                    lines.iter().fold(gap.to_owned(), |text, line| text + &line.text + "\n")
                }
            };
            io::stdout().write_all(text.as_bytes()).context(CANNOT_WRITE)?;
        }
        Ok(())
    })
}

/// Until `q` or a signal.
async fn watch(poller: &mut Poller<'_>, rows: usize) -> anyhow::Result<()> {
    let (runtime, interrupt) = (&poller.session.runtime, Interrupt::listen()?);
    let screen = Screen::open()?;
    let refresh = async {
        let mut report = poller.report(&[]);
        loop {
            let redraw = async {
                let mut drawn_for = None;
                loop {
                    let (width, height) = screen.size();
                    if drawn_for.replace((width, height)) != Some((width, height)) {
                        screen.draw(&layout::lines(&report, width, height))?;
                    }
                    runtime.sleep(RESIZE_POLL_INTERVAL).await;
                }
            };
            let next: io::Result<Report> = or(redraw, async { Ok(poller.next().await) }).await;
            report = next.context(CANNOT_WRITE)?.limited_to(rows);
        }
    };
    let quit = async {
        screen.until_quit().await;
        Ok(())
    };
    interrupt.unless(or(quit, refresh)).await.unwrap_or(Ok(()))
}

impl<'a> Poller<'a> {
    /// Fails unless some broker gives its metrics. Later failures only show in the report.
    async fn start(session: &'a Session, interval: Duration) -> anyhow::Result<Poller<'a>> {
        let cluster = session.admin.describe_cluster().await?;
        let (cluster_id, brokers, due) = (cluster.id, cluster.brokers, Tick::default());
        let mut poller = Poller { session, interval, cluster_id, brokers, last: Vec::new(), due };
        let errors = poller.read_all().await;
        if poller.last.iter().any(|it| it.samples.is_some()) {
            poller.due = session.runtime.now() + interval.min(LONGEST_FIRST_INTERVAL);
            return Ok(poller);
        }
        if errors.iter().any(|error| has_code(error, CLUSTER_DENIED)) {
            let reason = "this user needs Describe and DescribeConfigs on the cluster";
            return Err(Exit::Failed.because(reason));
        }
        Err(match errors.into_iter().next() {
            _ if poller.last.iter().any(|it| it.has_answered) => Exit::Failed
                .because("these brokers have no metrics to show; top needs a newer Ringmill"),
            Some(error) => error.into(),
            None => {
                Exit::Unreachable.because("no broker answers at the address that it advertises")
            }
        })
    }

    async fn next(&mut self) -> Report {
        let runtime = &self.session.runtime;
        runtime.sleep_until(self.due).await;
        self.due = runtime.now() + self.interval;
        let before = std::mem::take(&mut self.last);
        self.read_all().await;
        self.report(&before)
    }

    fn report(&self, before: &[Reading]) -> Report {
        Report::new(&self.cluster_id, self.session.runtime.wall_clock_ms(), before, &self.last)
    }

    /// Each answer lists the brokers too, so one that is down holds up no other.
    async fn read_all(&mut self) -> Vec<Error> {
        let Session { admin, runtime, .. } = self.session;
        let deadline = runtime.now() + ANSWER_TIMEOUT;
        let ask = async |broker: &Broker| {
            (runtime.until(deadline, admin.broker_metrics(broker)).await, runtime.now())
        };
        let answers = join_all(self.brokers.iter().map(ask)).await;
        let (mut errors, mut listed) = (Vec::new(), None);
        for (broker, (answer, at)) in self.brokers.iter().zip(answers) {
            let mut reading = Reading::without_answer(broker.clone(), at);
            match answer {
                Some(Ok((cluster, text))) => {
                    (reading.has_answered, reading.samples) =
                        (true, text.as_deref().map(Samples::parse));
                    // A broker that is cut off from the controller has an old list.
                    if listed.is_none() || !broker.is_fenced {
                        listed = Some(cluster.brokers);
                    }
                }
                Some(Err(error)) => {
                    reading.is_refused = has_code(&error, CLUSTER_DENIED)
                        || matches!(error, Error::Authentication { .. });
                    errors.push(error);
                }
                None => {}
            }
            self.last.push(reading);
        }
        if let Some(brokers) = listed.filter(|it| !it.is_empty()) {
            for reading in &mut self.last {
                let now = brokers.iter().find(|it| it.id == reading.broker.id);
                reading.broker.is_fenced = now.is_none_or(|it| it.is_fenced);
            }
            self.brokers = brokers;
        }
        errors
    }
}
