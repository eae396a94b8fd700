//! The `ringmill` command.

mod acl;
mod bucket;
mod cluster;
mod config;
mod csv_file;
mod dev_cluster;
mod doctor;
mod failure;
mod group;
mod link;
mod logging;
mod offline;
mod output;
mod partitions;
mod properties;
mod quota;
mod records;
mod serve;
mod session;
mod top;
mod topic;
mod user;
mod values;

use std::process::ExitCode;

use clap::{CommandFactory, Parser};

use crate::session::Family;

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

/// A Kafka-compatible message broker, thread-per-core on io_uring.
#[derive(Parser)]
#[command(name = "ringmill", version, after_help = failure::EXIT_CODES)]
enum Command {
    /// Run a broker until SIGTERM, SIGHUP or Ctrl-C
    #[command(after_help = "Examples:
  ringmill serve
  ringmill serve server.properties --override node.id=2")]
    Serve(serve::Arguments),
    /// Run a cluster on this machine until Ctrl-C, to try things out
    #[command(after_help = "Example:\n  ringmill dev-cluster --brokers 4 --port 29092")]
    DevCluster(dev_cluster::Arguments),
    /// Check whether this host suits a broker, and say how to fix it
    #[command(after_help = "Example:\n  ringmill doctor server.properties")]
    Doctor(doctor::Arguments),
    /// Create, list, describe, grow and delete topics
    #[command(after_help = "Example:\n  ringmill topic create --topic orders --partitions 6")]
    Topic(Family<topic::Command>),
    /// Write each line of standard input to a topic
    #[command(after_help = "Examples:
  echo hello | ringmill produce --topic greetings
  echo ada:42 | ringmill produce --topic scores --key-separator : --header source=shell
  ringmill consume --topic a --from-beginning -e --json | ringmill produce --topic b --json")]
    Produce(records::produce::Arguments),
    /// Print a topic's records, until Ctrl-C or an end that you set
    #[command(after_help = "Examples:
  ringmill consume --topic greetings --from-beginning
  ringmill consume --topic greetings --group readers --max-messages 10
  ringmill consume --topic jobs --share --group workers
  ringmill consume --topic scores --last 5 --exit-at-end --format '%p@%o %k=%s\\n'")]
    Consume(records::consume::Arguments),
    /// List and describe groups of every type, move their offsets, and delete them
    #[command(after_help = "Example:\n  ringmill group describe --group billing")]
    Group(Family<group::Command>),
    /// Show and change the settings of topics and brokers
    #[command(after_help = "Example:\n  ringmill config set --topic orders retention.ms=3600000")]
    Config(Family<config::Command>),
    /// Describe and check the cluster, elect leaders, and move replicas
    #[command(after_help = "Example:\n  ringmill cluster health")]
    Cluster(Family<cluster::Command>),
    /// Mirror another cluster with the same offsets, and take over from it
    #[command(after_help = "Example:\n  ringmill link create --link kafka --source kafka1:9092")]
    Link(Family<link::Command>),
    /// Watch brokers, shards, the busiest topics, latency and the groups that lag most
    #[command(after_help = "Examples:
  ringmill top
  ringmill top --iterations 12 --interval 5 --json")]
    Top(top::Arguments),
    /// List the users of SCRAM, set their passwords, and delete them
    #[command(after_help = "Example:\n  cat password.txt | ringmill user set --user ada")]
    User(Family<user::Command>),
    /// List, add and remove access control lists
    #[command(after_help = "Example:\n  ringmill acl list --topic orders")]
    Acl(Family<acl::Command>),
    /// List, set and lift the byte rates of users and client ids
    #[command(after_help = "Example:\n  ringmill quota set --user ada producer_byte_rate=1048576")]
    Quota(Family<quota::Command>),
    /// Print or check the records in a log directory, with no broker
    #[command(subcommand, after_help = "Example:\n  ringmill log verify ringmill-data")]
    Log(offline::LogCommand),
    /// Print the cluster's metadata from a log directory, with no broker
    #[command(subcommand, after_help = "Example:\n  ringmill metadata dump ringmill-data")]
    Metadata(offline::MetadataCommand),
    /// Print a script that completes these commands in a shell
    #[command(after_help = "Example:\n  source <(ringmill completions bash)")]
    Completions {
        /// Which shell
        shell: clap_complete::Shell,
    },
}

fn main() -> ExitCode {
    let command = Command::parse();
    let outcome = logging::start().and_then(|()| match command {
        Command::Serve(arguments) => serve::run(arguments),
        Command::DevCluster(arguments) => dev_cluster::run(arguments),
        Command::Doctor(arguments) => doctor::run(arguments),
        Command::Topic(family) => family.run(topic::run),
        Command::Produce(arguments) => records::produce::run(arguments),
        Command::Consume(arguments) => records::consume::run(arguments),
        Command::Group(family) => family.run(group::run),
        Command::Config(family) => family.run(config::run),
        Command::Cluster(family) => family.run(cluster::run),
        Command::Link(family) => family.run(link::run),
        Command::Top(arguments) => top::run(arguments),
        Command::User(family) => family.run(user::run),
        Command::Acl(family) => family.run(acl::run),
        Command::Quota(family) => family.run(quota::run),
        Command::Log(command) => offline::log(command),
        Command::Metadata(command) => offline::metadata(command),
        Command::Completions { shell } => print_completions(shell),
    });
    failure::conclude(outcome).into()
}

fn print_completions(shell: clap_complete::Shell) -> anyhow::Result<()> {
    // The generator would panic on a closed pipe.
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut Command::command(), "ringmill", &mut script);
    output::print(&String::from_utf8(script)?)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_command_has_examples_that_parse() {
        let mut commands = Vec::from_iter(Command::command().get_subcommands().cloned());
        while let Some(command) = commands.pop() {
            let help = command.get_after_help().map(ToString::to_string).unwrap_or_default();
            assert!(help.contains("ringmill "), "{} has no example", command.get_name());
            for example in help.split(['\n', '|', ';', ')', '>']) {
                let Some((_, words)) = example.split_once("ringmill ") else { continue };
                // A quoted value is one word.
                let (words, quoted) = words.split_once('\'').unwrap_or((words, ""));
                let quoted = quoted.strip_suffix('\'');
                let words = ["ringmill"].into_iter().chain(words.split_whitespace()).chain(quoted);
                Command::try_parse_from(words)
                    .map(drop)
                    .unwrap_or_else(|it| panic!("{example}: {it}"));
            }
            commands.extend(command.get_subcommands().cloned());
        }
    }
}
