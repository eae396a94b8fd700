//! How a controller finds its cluster, or bootstraps one. There is no format step.
//!
//! | A node without a log hears from its list | It |
//! |---|---|
//! | a node that has a log and names it as an initial voter | adopts those initial voters |
//! | any other node that has a log | joins as a learner |
//! | every node, itself too, all empty and all having seen the same directories | bootstraps a cluster |
//! | anything less | asks again |
//!
//! A node reports directories only while it is empty, and a wiped one has a new directory id. So
//! two nodes never bootstrap with different sets, whatever crashes in between.
//!
//! A listed address may be a load balancer's. So a node bootstraps alone only if it lists nothing but
//! its own address, and with others only while the same nodes answer.

use std::{
    convert::Infallible,
    future::pending,
    net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr},
    rc::Rc,
    time::Duration,
};

use futures_util::future::join_all;
use kafka_protocol::ResponseError;
use ringmill_core::{BrokerId, UniqueId};

use crate::{
    cluster::{Cluster, ControllerLocation},
    error::ControllerError,
    messages::{BootstrapState, Join, Reply, Request, Status, may_be_same_cluster},
    metadata::{Endpoint, Member},
    network::{Connection, ControllerChannel},
    quorum::Quorum,
};

const BOOTSTRAP_PAUSE: Duration = Duration::from_millis(50);
const WARN_EVERY: Duration = Duration::from_secs(10);
/// How often a member makes sure that it still is one, and asks for the vote that it wants.
const JOIN_INTERVAL: Duration = Duration::from_secs(10);
const VOTE_INTERVAL: Duration = Duration::from_millis(500);

/// `bound` is where this node's controller listens.
pub async fn lists_only_itself(cluster: &Cluster, own: &Member, bound: Option<SocketAddr>) -> bool {
    for (id, endpoint) in &cluster.config.seeds {
        let is_own = match id {
            Some(id) => *id == own.node_id,
            // Unless another answers, which ends the start.
            None => {
                is_own_address(endpoint, &own.endpoint, bound)
                    && !status_of(cluster, endpoint)
                        .await
                        .is_ok_and(|it| !own.is_in_directory(it.member.directory_id))
            }
        };
        if !is_own {
            return false;
        }
    }
    true
}

/// By its text alone: that a name leads to this node now does not show that it leads to no other.
fn is_own_address(listed: &Endpoint, advertised: &Endpoint, bound: Option<SocketAddr>) -> bool {
    let ips: Vec<IpAddr> = match listed.host.eq_ignore_ascii_case("localhost") {
        true => vec![Ipv4Addr::LOCALHOST.into(), Ipv6Addr::LOCALHOST.into()],
        false => listed.host.parse().into_iter().collect(),
    };
    let is_bound = |bound: SocketAddr| {
        let takes =
            |ip: &IpAddr| bound.ip() == *ip || bound.ip().is_unspecified() && ip.is_loopback();
        bound.port() == listed.port && ips.iter().any(takes)
    };
    listed.port == advertised.port && listed.host.eq_ignore_ascii_case(&advertised.host)
        || bound.is_some_and(is_bound)
}

pub async fn open_or_bootstrap(cluster: &Cluster, own: &Member) -> Result<Quorum, ControllerError> {
    let (runtime, directory) = (&cluster.runtime, &cluster.config.directory);
    if let Some(quorum) = Quorum::open(runtime, directory, own).await? {
        return Ok(quorum);
    }
    // It has voted under this directory id, and would do so again.
    if cluster.config.cluster_id.is_some() {
        return Err(Quorum::missing_log(directory));
    }
    let initial_voters =
        if own.bootstraps_alone { vec![own.clone()] } else { find_initial_voters(cluster).await };
    Quorum::create(runtime, directory, own, initial_voters).await
}

/// The initial voters, or nobody if the cluster has been bootstrapped without this node.
async fn find_initial_voters(cluster: &Cluster) -> Vec<Member> {
    let (runtime, own) = (&cluster.runtime, cluster.config.directory_id);
    let mut warn_at = runtime.now() + WARN_EVERY / 5;
    cluster.status.bootstrap.replace(BootstrapState::Empty { seen: Vec::new() });
    let mut first_nodes = None;
    loop {
        let answers = ask_seeds(cluster).await;
        let bootstrapped = answers.iter().flatten().filter_map(|status| match &status.bootstrap {
            BootstrapState::Bootstrapped { initial_voters, .. } => Some(initial_voters),
            _ => None,
        });
        let names_us =
            |initial_voters: &&Vec<Member>| initial_voters.iter().any(|it| it.directory_id == own);
        if let Some(initial_voters) = bootstrapped.max_by_key(names_us) {
            return Some(initial_voters).filter(names_us).cloned().unwrap_or_default();
        }
        match agree_on_initial_voters(cluster, answers, &mut first_nodes) {
            Ok(initial_voters) => return initial_voters,
            Err(obstacle) if runtime.now() >= warn_at => {
                warn_at = runtime.now() + WARN_EVERY;
                tracing::warn!("waiting to join a cluster, or to bootstrap one: {obstacle}");
            }
            Err(_) => {}
        }
        runtime.sleep(BOOTSTRAP_PAUSE).await;
    }
}

fn agree_on_initial_voters(
    cluster: &Cluster,
    answers: Vec<Result<Status, String>>,
    first_nodes: &mut Option<Vec<BrokerId>>,
) -> Result<Vec<Member>, String> {
    let mut statuses = answers.into_iter().collect::<Result<Vec<_>, _>>()?;
    statuses.sort_by_key(|status| status.member.node_id);
    // A node may be listed under two names.
    statuses.dedup_by_key(|status| status.member.directory_id);
    if let Some(pair) = statuses.windows(2).find(|it| it[0].member.node_id == it[1].member.node_id)
    {
        return Err(format!(
            "two of the listed controllers have node.id={}",
            pair[0].member.node_id
        ));
    }
    let seen = Vec::from_iter(statuses.iter().map(|status| status.member.directory_id));
    if !seen.contains(&cluster.config.directory_id) {
        return Err("the listed controllers have not bootstrapped it yet".to_owned());
    }
    let advice = "list each controller's own address in controller.quorum.bootstrap.servers";
    let nodes = Vec::from_iter(statuses.iter().map(|status| status.member.node_id));
    if nodes.len() == 1 {
        return Err(format!(
            "a listed address is not this node's own address, so other nodes may share it; {advice}"
        ));
    }
    if *first_nodes.get_or_insert_with(|| nodes.clone()) != nodes {
        return Err(format!("a listed address leads to several nodes; {advice}, and restart"));
    }
    let agreed = BootstrapState::Empty { seen };
    cluster.status.bootstrap.replace(agreed.clone());
    match statuses.iter().find(|status| status.bootstrap != agreed) {
        Some(other) => {
            Err(format!("node {} does not find the same controllers", other.member.node_id))
        }
        None => Ok(statuses.into_iter().map(|status| status.member).collect()),
    }
}

/// Keeps this controller's entry among the members up to date, and gets it one if it has none.
pub async fn stay_member(cluster: &Rc<Cluster>, member: Member) -> Infallible {
    let mut channel = ControllerChannel::new(cluster, Duration::ZERO).with_warnings();
    let (mut wants_vote, mut last_warning) = (cluster.config.joins_voters, None);
    loop {
        // One that is removed later stays out until its next start.
        let is_own_vote = |it: &Member| it.is_voter && it.directory_id == member.directory_id;
        wants_vote &= !cluster.image.get().members().iter().any(is_own_vote);
        let join = Request::Join(Join { member: member.clone(), wants_vote });
        if let Reply::Refused(refusal) = channel.ask(&join).await.reply
            // It has yet to catch up.
            && refusal.error != ResponseError::RequestTimedOut
            && last_warning.replace(refusal.error) != Some(refusal.error)
        {
            tracing::warn!("this node cannot join the voters yet: {refusal}");
        }
        cluster.pause(if wants_vote { VOTE_INTERVAL } else { JOIN_INTERVAL }).await;
    }
}

/// Fails if, before this node has found its own cluster, most of its list is in another.
pub async fn refuse_other_cluster(cluster: &Cluster) -> Result<Infallible, ControllerError> {
    let Some(own) = cluster.config.cluster_id else { return pending().await };
    loop {
        let cluster_of = |status: Status| match status.bootstrap {
            BootstrapState::Bootstrapped { cluster_id, .. } => cluster_id,
            _ => UniqueId::NONE,
        };
        let mut others =
            Vec::from_iter(ask_seeds(cluster).await.into_iter().flatten().map(cluster_of));
        others.retain(|&id| !may_be_same_cluster(id, own));
        if 2 * others.len() > cluster.config.seeds.len() {
            return Err(ControllerError::OtherCluster { own, theirs: others[0] });
        }
        let found = cluster.location.until(|location| *location != ControllerLocation::Unknown);
        if cluster.runtime.until(cluster.runtime.now() + VOTE_INTERVAL, found).await.is_some() {
            return pending().await;
        }
    }
}

/// Fails if what others send to this controller would reach another, as with a copied settings file.
pub async fn refuse_taken_address(
    cluster: &Cluster,
    own: &Endpoint,
) -> Result<Infallible, ControllerError> {
    let is_another = |status: Status| !status.member.is_in_directory(cluster.config.directory_id);
    if !cluster.config.seeds.is_empty() && status_of(cluster, own).await.is_ok_and(is_another) {
        return Err(ControllerError::AddressTaken(own.clone()));
    }
    pending().await
}

async fn ask_seeds(cluster: &Cluster) -> Vec<Result<Status, String>> {
    let ask = async |(id, endpoint): &(Option<_>, Endpoint)| {
        let status = status_of(cluster, endpoint).await?;
        match id.filter(|&id| id != status.member.node_id) {
            Some(id) => Err(format!("{endpoint} is node {}, not {id}", status.member.node_id)),
            None => Ok(status),
        }
    };
    join_all(cluster.config.seeds.iter().map(ask)).await
}

async fn status_of(cluster: &Cluster, endpoint: &Endpoint) -> Result<Status, String> {
    let asking = async {
        let mut connection = Connection::open(cluster, endpoint).await?;
        connection.call(&Request::Status(()), cluster.config.timeouts.request).await
    };
    match asking.await.map_err(|error| format!("{endpoint}: {error}"))?.reply {
        Reply::Status(status) => Ok(status),
        _ => Err(format!("{endpoint} gives no status")),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_address_is_own_only_if_it_is_advertised_or_bound() {
        let at = |host: &str, port| Endpoint { host: host.into(), port, ..Endpoint::default() };
        for (host, port, bound, is_own) in [
            ("Node-1", 9093, "[::]:19093", true),
            ("localhost", 9093, "[::]:9093", true),
            ("localhost", 9093, "127.0.0.1:9093", true),
            ("10.0.0.1", 9093, "10.0.0.1:9093", true),
            ("node-1", 9094, "[::]:9093", false),
            ("service", 9093, "[::]:9093", false),
            ("10.0.0.9", 9093, "0.0.0.0:9093", false),
            ("127.0.0.1", 9093, "127.0.0.2:9093", false),
        ] {
            let found = is_own_address(&at(host, port), &at("node-1", 9093), bound.parse().ok());
            assert_eq!(found, is_own, "{host}:{port} with {bound}");
        }
    }
}
