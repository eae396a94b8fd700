//! A broker's life as the controller decides it: registered, active, fenced, stopping, gone.

use kafka_protocol::ResponseError;
use ringmill_core::{BrokerEpoch, BrokerId, PartitionId};

use super::{
    Loss, NewBroker, Refusal,
    draft::{Context, Draft},
    election::{self, Revisions, Wish},
    sessions::Sessions,
};
use crate::{
    metadata::{Broker, BrokerState, Image, Levels, LostDirectory, records::Record},
    peer::messages::{Heartbeat, Sender},
};

pub fn register(
    draft: &mut Draft,
    context: &Context,
    sessions: &Sessions,
    new: NewBroker,
) -> Result<BrokerEpoch, Refusal> {
    let NewBroker {
        id,
        directory_id,
        incarnation,
        intact_epoch,
        rack,
        endpoints,
        min_insync_replicas,
        levels,
    } = new;
    let old = draft.broker(id);
    if let Some(old) = old {
        if old.incarnation == incarnation {
            return Ok(old.epoch);
        }
        // Two processes cannot lock one directory, or listen at one address.
        let has_taken_over = old.directory_id == directory_id || old.endpoints == endpoints;
        let is_gone =
            !sessions.is_connected(id) && (has_taken_over || old.state == BrokerState::Fenced);
        if sessions.get(id).is_some() && !is_gone {
            let message = format!("another process is registered as broker {id}, and is alive");
            return Err(Refusal::new(ResponseError::DuplicateBrokerRegistration, message));
        }
    }
    let served_epoch = old.and_then(|old| old.served_epoch);
    let old_directory = old.map(directory_of);
    let is_same_directory = old.is_some_and(|old| old.directory_id == directory_id);
    let loss = match intact_epoch {
        _ if !is_same_directory => Some(Loss::All),
        _ if intact_epoch >= served_epoch => None,
        // It is a copy from an earlier run.
        Some(_) => Some(Loss::All),
        None => Some(Loss::PerhapsTheLast),
    };
    let is_back = |lost: LostDirectory| {
        let is_newest = |epoch| Some(epoch) >= lost.served_epoch && epoch <= lost.last_epoch;
        lost.directory_id == directory_id && intact_epoch.map_or(!is_same_directory, is_newest)
    };
    let epoch = BrokerEpoch(old.map_or(0, |old| old.epoch.0).max(draft.index() as i64) + 1);
    draft.push(Record::SetBroker(Broker {
        id,
        directory_id,
        incarnation,
        epoch,
        served_epoch: served_epoch.filter(|_| loss.is_none()),
        state: BrokerState::Fenced,
        rack,
        endpoints,
        min_insync_replicas,
        levels,
    }));
    tracing::info!("broker {id} registers in epoch {epoch}");
    if let Some(old) = draft.node_below(Levels::RECOVERY) {
        tracing::warn!(
            "replicas' logs are not compared before elections until node {old} is upgraded or unregistered"
        );
    }
    let image = Image::clone(draft);
    election::revise_each(draft, context, election::all_topics, |partition_id, partition| {
        partition.replicas.contains(&id).then(|| {
            let mut wish = Wish { old_directory, ..Wish::unchanged(partition) };
            match image.recovery(partition_id).lost_directory.is_some_and(is_back) {
                true => wish.partition.elr.push(id),
                false => wish.loss = loss.map(|loss| (id, loss)),
            }
            // It tries its logs anew.
            wish.partition.offline.retain(|&other| other != id);
            wish
        })
    });
    Ok(epoch)
}

/// The sender's registration, unless that has ended.
pub fn check_sender(image: &Image, sender: Sender) -> Result<&Broker, Refusal> {
    let registered = image.broker(sender.id);
    // A controller that has been deposed, and does not know it, must not end a later registration.
    if registered.map_or(image.index() as i64, |broker| broker.epoch.0) < sender.epoch.0 {
        return Err(Refusal::new(ResponseError::NotController, "It has a successor."));
    }
    match registered {
        Some(broker) if broker.epoch == sender.epoch => Ok(broker),
        Some(_) => {
            let message = format!("another process has registered as broker {}", sender.id);
            Err(Refusal::new(ResponseError::StaleBrokerEpoch, message))
        }
        None => Err(not_registered(sender.id)),
    }
}

/// Says whether the broker may stop now. Its sender has been checked, and its session renewed.
pub fn heartbeat(
    draft: &mut Draft,
    context: &Context,
    sessions: &Sessions,
    beat: &Heartbeat,
) -> bool {
    let id = beat.sender.id;
    let state = draft.broker(id).expect("it was checked").state;
    match (state, beat.wants_to_stop) {
        (BrokerState::Fenced, false) if beat.published_index >= beat.sender.epoch.0 as u64 => {
            set_state(draft, context, id, BrokerState::Active, "it is ready");
        }
        (BrokerState::Active, true) => {
            let state = BrokerState::Stopping { since_index: draft.index() + 1 };
            set_state(draft, context, id, state, "it is shutting down");
        }
        // No broker may still send its clients there.
        (BrokerState::Stopping { since_index }, true) => {
            let knows = |id| sessions.get(id).is_some_and(|it| it.published_index >= since_index);
            let active = draft.brokers().filter(|broker| broker.state == BrokerState::Active);
            if knows(id) && { active }.all(|broker| knows(broker.id)) {
                set_state(draft, context, id, BrokerState::Fenced, "it has shut down");
            }
        }
        _ => {}
    }
    beat.wants_to_stop && draft.broker(id).is_some_and(|it| it.state == BrokerState::Fenced)
}

/// Also holds the elections that had waited for a broker that was fenced before.
pub fn fence(draft: &mut Draft, context: &Context, id: BrokerId, reason: &str) {
    match draft.broker(id).map(|broker| broker.state) {
        None => {}
        Some(BrokerState::Fenced) => revise_partitions_of(draft, context, id, None),
        Some(_) => set_state(draft, context, id, BrokerState::Fenced, reason),
    }
}

pub fn unregister(draft: &mut Draft, context: &Context, id: BrokerId) -> Result<(), Refusal> {
    let directory = directory_of(draft.broker(id).ok_or_else(|| not_registered(id))?);
    draft.push(Record::UnregisterBroker(id));
    tracing::info!("broker {id} is unregistered");
    revise_partitions_of(draft, context, id, Some(directory));
    Ok(())
}

pub fn replicas_lost(
    draft: &mut Draft,
    context: &Context,
    loss: (BrokerId, Loss),
    lost: &[PartitionId],
) {
    let mut revisions = Revisions::default();
    for &lost in lost {
        if let Some((_, partition)) =
            draft.partition(lost).filter(|(_, it)| it.replicas.contains(&loss.0))
        {
            let wish = Wish { loss: Some(loss), ..Wish::unchanged(partition) };
            revisions.add(draft, context, lost, wish);
        }
    }
    revisions.write(draft);
}

fn set_state(draft: &mut Draft, context: &Context, id: BrokerId, state: BrokerState, reason: &str) {
    let mut broker = Broker { state, ..draft.broker(id).expect("it is registered").clone() };
    let name = match state {
        BrokerState::Active => "active",
        BrokerState::Fenced => "fenced",
        BrokerState::Stopping { .. } => "handing over its partitions",
    };
    tracing::info!("broker {id} is {name}: {reason}");
    if state == BrokerState::Active {
        broker.served_epoch = Some(broker.epoch);
    }
    draft.push(Record::SetBroker(broker));
    revise_partitions_of(draft, context, id, None);
}

/// With `lost`, the broker no longer has that directory.
fn revise_partitions_of(
    draft: &mut Draft,
    context: &Context,
    id: BrokerId,
    lost: Option<LostDirectory>,
) {
    let loss = lost.map(|_| (id, Loss::All));
    election::revise_each(draft, context, election::all_topics, |_, partition| {
        let wish = || Wish { loss, old_directory: lost, ..Wish::unchanged(partition) };
        partition.replicas.contains(&id).then(wish)
    })
}

fn directory_of(&Broker { directory_id, served_epoch, epoch, .. }: &Broker) -> LostDirectory {
    LostDirectory { directory_id, served_epoch, last_epoch: epoch }
}

fn not_registered(id: BrokerId) -> Refusal {
    Refusal::new(ResponseError::BrokerIdNotRegistered, format!("Broker {id} is not registered."))
}
