//! A controller that starts cannot tell whether its disk has been rolled back. So it takes no part
//! in Raft until it has compared its log with those of the other voters.
//!
//! Whatever it has helped to commit, or voted for, is known to another voter of that majority. It
//! goes on once it has heard a voter of every majority, or else a broker's session timeout after it
//! has heard a majority.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use futures_util::{StreamExt, stream::FuturesUnordered};
use ringmill_core::BrokerId;

use crate::{
    cluster::Cluster,
    error::ControllerError,
    metadata::Endpoint,
    network::{PeerLog, describe_log},
    quorum::rollback::{LogState, VoterLogs, voter_nodes},
};

const RETRY_PAUSE: Duration = Duration::from_millis(50);
const WARN_AFTER: Duration = Duration::from_secs(2);
const WARN_EVERY: Duration = Duration::from_secs(30);

/// The answers so far.
struct Answers<'a> {
    cluster: &'a Cluster,
    own: &'a LogState,
    raft_id: u64,
    logs: BTreeMap<BrokerId, PeerLog>,
    addresses: Vec<Endpoint>,
}

pub async fn compare(
    cluster: &Cluster,
    own: &LogState,
    raft_id: u64,
) -> Result<VoterLogs, ControllerError> {
    let (runtime, config) = (&cluster.runtime, &cluster.config);
    let addresses = Vec::from_iter(config.controller.clone());
    let (mut asked, mut calls) = (addresses.clone(), FuturesUnordered::new());
    let mut answers = Answers { cluster, own, raft_id, logs: BTreeMap::new(), addresses };
    let (mut deadline, mut warn_at) = (None, runtime.now() + WARN_AFTER);
    let ask = async |endpoint: Endpoint, mut must_pause: bool| loop {
        if std::mem::replace(&mut must_pause, true) {
            runtime.sleep(RETRY_PAUSE).await;
        }
        if let Some(answer) = describe_log(cluster, &endpoint).await {
            return (endpoint, answer);
        }
    };
    // A node that lists only itself may do so under another name.
    let is_alone = cluster.status.own.borrow().as_ref().is_some_and(|it| it.bootstraps_alone);
    while !is_alone && !answers.are_enough() {
        let now = runtime.now();
        if answers.are_of_majority()
            && now >= *deadline.get_or_insert(now + config.timeouts.session)
        {
            tracing::warn!("going ahead without the metadata log of {}", answers.missing());
            return Ok(answers.conclude(false));
        }
        if now >= warn_at {
            warn_at = now + WARN_EVERY;
            tracing::warn!("waiting to compare metadata logs with {}", answers.missing());
        }
        let members = answers.newest().members.iter().filter(|it| it.node_id != config.node_id);
        let seeds = config.seeds.iter().map(|(_, endpoint)| endpoint);
        let known = members.map(|it| &it.endpoint).chain(seeds).cloned();
        for endpoint in known.chain(cluster.queue.hold_messages()) {
            if !asked.contains(&endpoint) {
                asked.push(endpoint.clone());
                calls.push(ask(endpoint, false));
            }
        }
        if calls.is_empty() {
            runtime.sleep(RETRY_PAUSE).await;
        }
        if let Some(Some((endpoint, (node, log)))) =
            runtime.until(now + RETRY_PAUSE, calls.next()).await
        {
            if matches!(&log, PeerLog::Known(log) if own.is_superseded_by(log)) {
                return Err(ControllerError::LogDiverged);
            }
            // A node that has since lost its log has still shown what was committed.
            if node != config.node_id
                && !(answers.logs.contains_key(&node) && matches!(log, PeerLog::Absent))
            {
                answers.logs.insert(node, log);
            }
            if !answers.addresses.contains(&endpoint) {
                answers.addresses.push(endpoint.clone());
            }
            // Logs move on, and behind a load balancer another node may answer.
            calls.push(ask(endpoint, true));
        }
    }
    Ok(answers.conclude(true))
}

impl Answers<'_> {
    /// Without those of a quorum that has been replaced.
    fn known(&self) -> impl Iterator<Item = (BrokerId, &LogState)> {
        let all = self.logs.iter().filter_map(|(&node, log)| match log {
            PeerLog::Known(log) => Some((node, log)),
            _ => None,
        });
        let generations = all.clone().map(|(_, log)| log.generation());
        let latest = generations.fold(self.own.generation(), u64::max);
        all.filter(move |(_, log)| log.generation() == latest)
    }

    /// The log whose members count.
    fn newest(&self) -> &LogState {
        let all = self.known().map(|(_, log)| log).chain([self.own]);
        all.max_by_key(|log| (log.committed, log.members.len())).unwrap_or(self.own)
    }

    fn voters(&self) -> BTreeSet<BrokerId> {
        voter_nodes(&self.newest().members)
    }

    fn silent_voters(&self) -> Vec<BrokerId> {
        let is_silent =
            |id: &BrokerId| *id != self.cluster.config.node_id && !self.logs.contains_key(id);
        self.voters().into_iter().filter(is_silent).collect()
    }

    fn silent_seeds(&self) -> impl Iterator<Item = &Endpoint> {
        let seeds = self.cluster.config.seeds.iter().map(|(_, endpoint)| endpoint);
        seeds.filter(|endpoint| !self.addresses.contains(endpoint))
    }

    fn are_enough(&self) -> bool {
        let is_voter_in =
            |log: &LogState| log.members.iter().any(|it| it.is_voter && it.raft_id == self.raft_id);
        if self.known().any(|(_, log)| log.is_leader && !is_voter_in(log)) {
            return true;
        }
        match self.voters().len() {
            0 => self.logs.values().any(|log| matches!(log, PeerLog::Unknown)),
            // The log may be from before the others became voters.
            1 if is_voter_in(self.newest()) => self.silent_seeds().next().is_none(),
            // The silent ones are no majority together with this one.
            count => self.silent_voters().len() <= (count / 2).saturating_sub(1),
        }
    }

    fn are_of_majority(&self) -> bool {
        2 * self.silent_voters().len() < self.voters().len()
    }

    fn missing(&self) -> String {
        let mut names = Vec::from_iter(self.silent_voters().iter().map(|id| format!("node {id}")));
        if names.is_empty() {
            names.extend(self.silent_seeds().map(Endpoint::to_string));
        }
        if names.is_empty() { "any voter".to_owned() } else { names.join(", ") }
    }

    fn conclude(&self, are_enough: bool) -> VoterLogs {
        let (voters, config) = (self.voters(), &self.cluster.config);
        // An observer cannot be elected, so its log is not waited for.
        let logs = || self.known().filter(|(node, _)| voters.contains(node)).map(|(_, log)| log);
        // All that the only voter has lost is with its observers.
        let has_observers = voters.iter().eq([&config.node_id]) && self.own.members.len() > 1;
        VoterLogs {
            term: self.known().map(|(_, log)| log.term).max().unwrap_or(0),
            committed: logs().map(|log| log.committed).max().unwrap_or_default(),
            longest: logs().map(|log| log.last).max().unwrap_or_default(),
            longest_until: self.cluster.runtime.now() + config.timeouts.session,
            is_incomplete: !are_enough || has_observers,
            has_spare_voter: 2 * logs().count() > voters.len(),
        }
    }
}
