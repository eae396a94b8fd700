//! `ringmill cluster health`.

use ringmill_client::admin::{PartitionDescription, Quorum, TopicDescription};
use serde_json::{Value, json};

use super::{
    replication::{Condition, Replication, is_led_as_preferred},
    warn_of_stale_metadata,
};
use crate::{
    failure::Exit,
    output::{Output, counted},
    session::Session,
};

/// A voter is heard from several times a second.
const SILENT_VOTER_MS: i64 = 10_000;
/// `topic describe` lists the rest.
pub const NAMED_PARTITIONS: usize = 5;

pub struct Problem {
    name: &'static str,
    count: usize,
    examples: Vec<String>,
}

pub fn problem_rows(problems: &[Problem], output: Output) -> Value {
    let examples = if output.json { "such_as" } else { "examples" };
    let row = |it: &Problem| json!({"problem": it.name, "count": it.count, examples: it.examples});
    problems.iter().map(row).collect()
}

pub async fn run(session: &Session, output: Output) -> anyhow::Result<()> {
    let cluster = session.admin.describe_cluster().await?;
    let topics = session.every_topic().await?;
    let quorum = session.admin.describe_quorum().await;
    let replication = match quorum {
        Ok(_) => Replication::describe(session, &topics).await?,
        Err(_) => Replication::with_moves(session, &topics, Default::default()).await?,
    };

    let mut problems = Vec::new();
    if let Err(error) = &quorum {
        warn_of_stale_metadata(output)?;
        problems.extend(problem("no active controller", vec![error.to_string()], 1));
    }
    let silent = quorum.as_ref().map(|it| silent_voters(it, SILENT_VOTER_MS)).unwrap_or_default();
    let silent = silent.iter().map(i32::to_string).collect();
    problems.extend(problem("silent voters", silent, usize::MAX));
    let down = cluster.brokers.iter().filter(|it| it.is_fenced).map(|it| it.id.to_string());
    problems.extend(problem("brokers down", down.collect(), usize::MAX));
    let up = cluster.brokers.iter().filter(|it| !it.is_fenced).map(async |broker| {
        // One that does not answer shows in the other problems.
        let dirs = session.admin.failed_log_dirs(broker.id).await.unwrap_or_default();
        dirs.into_iter().map(|dir| format!("{}:{dir}", broker.id))
    });
    let failed = futures_util::future::join_all(up).await.into_iter().flatten();
    problems.extend(problem("failed log directories", failed.collect(), usize::MAX));
    problems.extend(partition_problems(&topics, &replication));

    let partitions = topics.iter().flat_map(|topic| &topic.partitions);
    let displaced = |it: &&PartitionDescription| it.leader.is_some() && !is_led_as_preferred(it);
    let count = problems.len();
    output.show(json!({
        "healthy": count == 0,
        "controller": quorum.as_ref().ok().map(|quorum| quorum.leader),
        "controller_epoch": quorum.as_ref().ok().map(|quorum| quorum.epoch),
        "brokers_up": cluster.brokers.iter().filter(|broker| !broker.is_fenced).count(),
        "partitions": partitions.clone().count(),
        "moving": replication.moving(),
        "not_on_preferred_leader": partitions.filter(displaced).count(),
        "problems": problem_rows(&problems, output),
    }))?;
    match count {
        0 => Ok(()),
        _ => Err(Exit::Unhealthy.because(format!("the cluster has {}", counted(count, "problem")))),
    }
}

pub fn silent_voters(quorum: &Quorum, for_ms: i64) -> Vec<i32> {
    // By the leader's clock, which may differ from ours.
    let now = quorum.members.iter().filter_map(|member| member.last_heard).max().unwrap_or(0);
    let followers = quorum.members.iter().filter(|it| it.is_voter && it.id != quorum.leader);
    let silent = followers.filter(|it| it.last_heard.is_none_or(|at| now - at > for_ms));
    silent.map(|member| member.id).collect()
}

fn partition_problems(topics: &[TopicDescription], replication: &Replication) -> Vec<Problem> {
    let conditions = [
        ("unavailable partitions", Condition::Unavailable),
        ("under-min-isr partitions", Condition::UnderMinIsr),
        ("under-replicated partitions", Condition::UnderReplicated),
    ];
    let found = conditions.into_iter().filter_map(|(name, condition)| {
        let partitions = topics.iter().flat_map(|topic| &topic.partitions);
        let affected = partitions.filter(|partition| replication.is(partition, condition));
        problem(name, affected.map(|it| it.id.to_string()).collect(), NAMED_PARTITIONS)
    });
    found.collect()
}

pub fn problem(name: &'static str, affected: Vec<String>, named: usize) -> Option<Problem> {
    let count = affected.len();
    (count > 0).then(|| Problem {
        name,
        count,
        examples: affected.into_iter().take(named).collect(),
    })
}
