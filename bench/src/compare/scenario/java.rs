//! Loads made by Kafka's own perf tools, on the load's core. Their rates are those that they print.

use std::{
    fs::{self, File},
    process::Command,
    time::Duration,
};

use anyhow::{Context, ensure};
use ringmill_launcher::Process;
use tempfile::TempDir;

use super::{Bound, Outcome, Scenario};
use crate::load::Tally;

const RECORD_BYTES: u64 = 1024;
const POLL_INTERVAL: Duration = Duration::from_millis(50);

pub(super) async fn produce(scenario: &mut Scenario<'_>, bound: Bound) -> anyhow::Result<Outcome> {
    let records = bound.max_bytes / RECORD_BYTES;
    let flags = format!("--num-records {records} --record-size {RECORD_BYTES} --throughput -1");
    let summary = run_tool(scenario, "producer-perf-test", &flags).await?;
    let outcome = outcome(records, producer_figures(&summary), &summary)?;
    scenario.produced += outcome.tally;
    Ok(outcome)
}

pub(super) async fn read(scenario: &Scenario<'_>) -> anyhow::Result<Outcome> {
    let records = scenario.produced.records;
    let group = format!("{}-{:08x}", scenario.topic, fastrand::u32(..));
    let flags = format!("--num-records {records} --group {group} --timeout 60000");
    let summary = run_tool(scenario, "consumer-perf-test", &flags).await?;
    if scenario.cluster.kind().is_none() {
        scenario.clients.admin(&scenario.cluster.config()).await?.delete_group(&group).await?;
    }
    outcome(records, consumer_figures(&summary), &summary)
}

/// Gives the last line that the tool printed.
async fn run_tool(scenario: &Scenario<'_>, tool: &str, flags: &str) -> anyhow::Result<String> {
    let harness = scenario.cluster.harness;
    let dir = TempDir::new_in(harness.host.dir())?;
    let [settings, output, log] = ["settings", "output", "log"].map(|it| dir.path().join(it));
    let mut properties = scenario.properties.clone();
    let servers = properties.remove("bootstrap.servers").context("there is no address")?;
    properties.write(File::create(&settings)?)?;
    let mut command = Command::new(&harness.options.kafka);
    command.args([tool, "--topic", &scenario.topic, "--bootstrap-server", &servers]);
    command.args(flags.split(' ')).arg("--command-config").arg(settings);
    command.stdout(File::create(&output)?);
    let mut child = Process::spawn(&mut command, &log, None)?;
    let status = loop {
        match child.try_wait()? {
            Some(status) => break status,
            None => scenario.clients.runtime.sleep(POLL_INTERVAL).await,
        }
    };
    let output = fs::read_to_string(output)?;
    ensure!(status.success(), "{tool} failed:\n{output}{}", fs::read_to_string(log)?);
    Ok(output.lines().last().unwrap_or_default().to_owned())
}

fn outcome(wanted: u64, figures: Option<(u64, f64)>, summary: &str) -> anyhow::Result<Outcome> {
    let (records, per_second) = figures.with_context(|| format!("the tool printed {summary:?}"))?;
    ensure!(records == wanted, "the tool counted {records} records of {wanted}");
    let time = Duration::try_from_secs_f64(records as f64 / per_second)?;
    let tally = Tally::of_unknown(records, RECORD_BYTES);
    Ok(Outcome { tally, time: Some(time), ..Outcome::default() })
}

/// The records, and how many of them a second. Some locales write a comma for the point.
fn producer_figures(summary: &str) -> Option<(u64, f64)> {
    let words: Vec<_> = summary.split(' ').collect();
    Some((words[0].parse().ok()?, words.get(3)?.replace(',', ".").parse().ok()?))
}

/// The same. The rate leaves out the time to join the group.
fn consumer_figures(summary: &str) -> Option<(u64, f64)> {
    let columns: Vec<_> = summary.split(", ").collect();
    Some((columns.get(4)?.parse().ok()?, columns.get(9)?.replace(',', ".").parse().ok()?))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_count_and_the_rate_are_taken_from_each_tools_summary() {
        let produced = "500 records sent, 1234.5 records/sec (1.21 MB/sec), 9.00 ms avg latency";
        assert_eq!(producer_figures(produced), Some((500, 1234.5)));
        let consumed = "2030-01-31 09:00:00:000, 2030-01-31 09:00:01:000, 0.4883, 0.4883, 500, \
                        500.0000, 750, 250, 1.9531, 2000.0000";
        assert_eq!(consumer_figures(consumed), Some((500, 2000.0)));
        assert_eq!([producer_figures(""), consumer_figures("WARNING: Exiting")], [None; 2]);
    }
}
