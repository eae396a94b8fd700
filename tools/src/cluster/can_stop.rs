//! `ringmill cluster health --can-stop`.

use std::time::Duration;

use futures_util::future::join_all;
use ringmill_client::admin::{Broker, Quorum};
use serde_json::json;

use super::{
    health::{NAMED_PARTITIONS, Problem, problem, problem_rows, silent_voters},
    replication::{Condition, Replication},
};
use crate::{failure::Exit, output::Output, session::Session};

/// Less patient than `health`: a voter that has just stopped must not be counted on.
const SILENT_VOTER_MS: i64 = 2000;

pub async fn run(node: i32, session: &Session, output: Output) -> anyhow::Result<()> {
    let problems = match find_problems(node, session).await {
        // A cluster that does not answer is no reason to stop another node.
        Err(error) if Exit::of(&error) == Exit::Unreachable => {
            Vec::from_iter(problem("no answer", vec![format!("{error:#}")], 1))
        }
        problems => problems?,
    };
    output.show(json!({
        "node": node,
        "can_stop": problems.is_empty(),
        "problems": problem_rows(&problems, output),
    }))?;
    match problems.is_empty() {
        true => Ok(()),
        false => Err(Exit::Unhealthy.because(format!("node {node} cannot stop without harm now"))),
    }
}

async fn find_problems(node: i32, session: &Session) -> anyhow::Result<Vec<Problem>> {
    session.require_all_topics().await?;
    let quorum = &match session.admin.describe_quorum().await {
        Ok(quorum) => quorum,
        // Nobody could take its partitions over, and what the brokers say is stale.
        Err(error) => {
            return Ok(Vec::from_iter(problem("no active controller", vec![error.to_string()], 1)));
        }
    };
    let brokers = session.admin.describe_cluster().await?.brokers;
    let mut nodes = brokers.iter().map(|it| it.id).chain(quorum.members.iter().map(|it| it.id));
    if !nodes.any(|id| id == node) {
        return Err(Exit::NotFound.because(format!("there is no node {node}")));
    }
    let topics = session.admin.list_topics().await?;
    let replication = Replication::describe(session, &topics).await?;
    let conditions = [
        ("last in-sync replica", Condition::Unavailable),
        ("would be under min.insync.replicas", Condition::UnderMinIsr),
    ];
    let of_partitions = conditions.into_iter().filter_map(|(name, condition)| {
        let partitions = topics.iter().flat_map(|topic| &topic.partitions);
        let affected = partitions.filter(|it| replication.without(it, node) == Some(condition));
        problem(name, affected.map(|it| it.id.to_string()).collect(), NAMED_PARTITIONS)
    });
    let silent = silent_brokers(node, &brokers, session).await;
    Ok(of_partitions.chain(quorum_problem(node, quorum, &brokers)).chain(silent).collect())
}

/// One that has just frozen is still in every ISR.
async fn silent_brokers(node: i32, brokers: &[Broker], session: &Session) -> Option<Problem> {
    let Session { admin, runtime, .. } = session;
    let deadline = runtime.now() + Duration::from_millis(SILENT_VOTER_MS as u64);
    let ask = async |broker: &Broker| {
        let answer = runtime.until(deadline, admin.failed_log_dirs(broker.id)).await;
        answer.is_none().then(|| broker.id.to_string())
    };
    let silent =
        join_all(brokers.iter().filter(|it| it.id != node && !it.is_fenced).map(ask)).await;
    problem("silent brokers", silent.into_iter().flatten().collect(), usize::MAX)
}

/// Its examples are the voters that would be missing.
fn quorum_problem(node: i32, quorum: &Quorum, brokers: &[Broker]) -> Option<Problem> {
    let voters = Vec::from_iter(quorum.members.iter().filter(|it| it.is_voter).map(|it| it.id));
    let silent = silent_voters(quorum, SILENT_VOTER_MS);
    let is_down =
        |id: i32| id != quorum.leader && brokers.iter().any(|it| it.id == id && it.is_fenced);
    let missing = voters.iter().filter(|&&id| id == node || silent.contains(&id) || is_down(id));
    let missing = Vec::from_iter(missing.map(i32::to_string));
    let is_lost = voters.contains(&node) && 2 * missing.len() >= voters.len();
    problem("quorum would be lost", missing, usize::MAX).filter(|_| is_lost)
}
