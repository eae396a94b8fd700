//! Who is in the quorum. A controller joins as a learner, and gets a vote once it has the log.

use std::time::Duration;

use kafka_protocol::ResponseError;
use ringmill_core::{BrokerId, UniqueId};

use super::delta::MetadataDelta;
use crate::{
    messages::Join,
    metadata::{Member, records::Record},
    requests::Refusal,
};

/// A learner that is silent for this long is dropped. It joins again by itself.
const LEARNER_TIMEOUT: Duration = Duration::from_secs(300);
/// The same, if its node is a member with another directory too.
const DUPLICATE_LEARNER_TIMEOUT: Duration = Duration::from_secs(10);

/// What the leader knows of a member.
pub struct MemberProgress {
    pub has_caught_up: bool,
    pub silence: Duration,
}

pub type Tracker<'a> = &'a dyn Fn(&Member) -> MemberProgress;

/// Adds a learner, or brings a member's details up to date.
pub fn join(
    delta: &mut MetadataDelta,
    tracker: Tracker,
    Join { member, wants_vote }: Join,
) -> Result<(), Refusal> {
    let mut members = delta.members().to_vec();
    let ids = (member.node_id, member.directory_id);
    let has_same_ids =
        |it: &Member| it.raft_id == member.raft_id || it.directory_id == member.directory_id;
    match members.iter_mut().find(|it| has_same_ids(it)) {
        None if member.raft_id != 0 => members.push(Member { is_voter: false, ..member }),
        Some(known)
            if (known.raft_id, (known.node_id, known.directory_id)) == (member.raft_id, ids) =>
        {
            *known = Member { is_voter: known.is_voter, ..member }
        }
        _ => {
            return Err(Refusal::new(
                ResponseError::InvalidRequest,
                "its ids are another member's",
            ));
        }
    }
    if members != delta.members() {
        delta.push(Record::Members(members));
    } else if wants_vote && !voters(delta).any(|voter| voter.node_id == ids.0) {
        add_voter(delta, tracker, ids)?;
    }
    Ok(())
}

pub fn add_voter(
    delta: &mut MetadataDelta,
    tracker: Tracker,
    (node_id, directory_id): (BrokerId, UniqueId),
) -> Result<(), Refusal> {
    if voters(delta).any(|voter| voter.node_id == node_id) {
        let message = format!("Node {node_id} is a voter already.");
        return Err(Refusal::new(ResponseError::DuplicateVoter, message));
    }
    let members = delta.members();
    let found =
        members.iter().position(|it| (it.node_id, it.directory_id) == (node_id, directory_id));
    let Some(place) = found.filter(|&place| tracker(&members[place]).has_caught_up) else {
        let message = format!(
            "No controller {node_id} with directory id {directory_id} has caught up with the log; \
             start it, and try again once it is listed among the observers."
        );
        return Err(Refusal::new(ResponseError::RequestTimedOut, message));
    };
    if let Some(lone) = voters(delta).chain([&members[place]]).find(|it| it.bootstraps_alone) {
        let message = format!(
            "Node {} lists only itself as a controller, so it would bootstrap a second cluster if it \
             lost its disk; add the others to its controller.quorum.voters, and restart it.",
            lone.node_id
        );
        return Err(Refusal::invalid(message));
    }
    set_vote(delta, place, true);
    Ok(())
}

/// It stays a learner for as long as it runs.
pub fn remove_voter(delta: &mut MetadataDelta, ids: (BrokerId, UniqueId)) -> Result<(), Refusal> {
    let is_it = |it: &Member| it.is_voter && (it.node_id, it.directory_id) == ids;
    let Some(place) = delta.members().iter().position(is_it) else {
        let message = format!("No voter is node {} with directory id {}.", ids.0, ids.1);
        return Err(Refusal::new(ResponseError::VoterNotFound, message));
    };
    if voters(delta).count() == 1 {
        return Err(Refusal::invalid("It is the only voter."));
    }
    set_vote(delta, place, false);
    Ok(())
}

/// Forgets a controller without a vote at once. If it still runs, it joins again.
pub fn unregister(delta: &mut MetadataDelta, node_id: BrokerId) -> Result<(), Refusal> {
    if voters(delta).any(|voter| voter.node_id == node_id) {
        let message = format!("Controller {node_id} is a voter; remove it from the voters first.");
        return Err(Refusal::invalid(message));
    }
    let mut members = delta.members().to_vec();
    let Some(place) = members.iter().rposition(|it| it.node_id == node_id) else {
        let message = format!("Controller {node_id} is not registered.");
        return Err(Refusal::new(ResponseError::ControllerIdNotRegistered, message));
    };
    members.remove(place);
    delta.push(Record::Members(members));
    Ok(())
}

/// Makes the next change that nobody has to ask for, if there is one.
///
/// A learner that answers at a voter's address, under its node id, is that voter with a new disk.
/// It gets a vote first, so that any later leader can see from the image alone what is left to do.
/// It takes a placeholder in the same way.
pub fn reconcile(delta: &mut MetadataDelta, tracker: Tracker) {
    let mut members = delta.members().to_vec();
    let replaces = |new: &Member| {
        let is_old = |old: &Member| (old.node_id, &old.endpoint) == (new.node_id, &new.endpoint);
        let fills_placeholder = delta.members().iter().any(|it| it.is_placeholder() && is_old(it))
            && !voters(delta).chain([new]).any(|it| it.bootstraps_alone);
        !new.is_voter
            && (voters(delta).any(is_old) || fills_placeholder)
            && tracker(new).has_caught_up
    };
    let timeout = |it: &Member| {
        let same_node = delta.members().iter().filter(|other| other.node_id == it.node_id);
        if same_node.count() > 1 { DUPLICATE_LEARNER_TIMEOUT } else { LEARNER_TIMEOUT }
    };
    let is_abandoned = |it: &Member| match it.is_placeholder() {
        true => voters(delta).any(|voter| voter.node_id == it.node_id),
        false => !it.is_voter && tracker(it).silence > timeout(it),
    };
    let obsolete =
        (0..members.len()).find(|&at| is_replaced(&members, at) || is_abandoned(&members[at]));
    if let Some(place) = obsolete {
        let Member { node_id, directory_id, .. } = members.remove(place);
        tracing::info!("node {node_id} with directory id {directory_id} leaves the quorum");
        delta.push(Record::Members(members));
    } else if let Some(place) = members.iter().position(replaces) {
        set_vote(delta, place, true);
    }
}

/// Whether a later voter has this one's node id.
pub fn is_replaced(members: &[Member], place: usize) -> bool {
    let old = &members[place];
    old.is_voter
        && members[place + 1..].iter().any(|new| new.is_voter && new.node_id == old.node_id)
}

fn voters(delta: &MetadataDelta) -> impl Iterator<Item = &Member> {
    delta.members().iter().filter(|member| member.is_voter)
}

fn set_vote(delta: &mut MetadataDelta, place: usize, is_voter: bool) {
    let mut members = delta.members().to_vec();
    let member = Member { is_voter, ..members.remove(place) };
    let role = if is_voter { "a voter" } else { "an observer" };
    tracing::info!(
        "node {} with directory id {} becomes {role}",
        member.node_id,
        member.directory_id
    );
    members.push(member);
    delta.push(Record::Members(members));
}
