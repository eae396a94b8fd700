//! A broker's life as the controller decides it: registered, active, fenced, stopping, gone.

use kafka_protocol::ResponseError;
use ringmill_core::{BrokerEpoch, BrokerId, PartitionId};

use super::{
    delta::{Context, MetadataDelta},
    election::{self, ProposedChange, Revisions},
    sessions::Sessions,
};
use crate::{
    messages::{BrokerIdAndEpoch, Heartbeat},
    metadata::{
        Broker, BrokerState, CORDON_KEY, ConfigScope, Image, LostDirectory, MetadataVersions,
        records::Record,
    },
    requests::{Loss, NewBroker, Refusal},
};

pub fn register(
    delta: &mut MetadataDelta,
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
        versions,
    } = new;
    let old = delta.broker(id);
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
        None => Some(Loss::PossiblyTail),
    };
    let is_back = |lost: LostDirectory| {
        let is_newest = |epoch| Some(epoch) >= lost.served_epoch && epoch <= lost.last_epoch;
        lost.directory_id == directory_id && intact_epoch.map_or(!is_same_directory, is_newest)
    };
    let epoch = BrokerEpoch(old.map_or(0, |old| old.epoch.0).max(delta.index() as i64) + 1);
    delta.push(Record::SetBroker(Broker {
        id,
        directory_id,
        incarnation,
        epoch,
        served_epoch: served_epoch.filter(|_| loss.is_none()),
        state: BrokerState::Fenced,
        rack,
        endpoints,
        min_insync_replicas,
        versions,
        cordon: None,
    }));
    tracing::info!("broker {id} registered with broker epoch {epoch}");
    if let Some(old) = delta.node_below(MetadataVersions::RECOVERY) {
        tracing::warn!(
            "replicas' logs are not compared before elections until node {old} is upgraded or unregistered"
        );
    }
    delta.because(&match loss {
        None => format!("broker {id} has started"),
        Some(Loss::All) => format!("broker {id} has started without its records"),
        Some(_) => format!("broker {id} has started after an unclean shutdown"),
    });
    let image = Image::clone(delta);
    election::revise_each(delta, context, election::all_topics, |partition_id, partition| {
        partition.replicas.contains(&id).then(|| {
            let mut proposed =
                ProposedChange { old_directory, ..ProposedChange::unchanged(partition) };
            match image.recovery(partition_id).lost_directory.is_some_and(is_back) {
                true => proposed.partition.elr.push(id),
                false => proposed.loss = loss.map(|loss| (id, loss)),
            }
            // It tries its logs anew.
            proposed.partition.offline.retain(|&other| other != id);
            proposed
        })
    });
    Ok(epoch)
}

/// The sender's registration, unless that has ended.
pub fn check_sender(image: &Image, sender: BrokerIdAndEpoch) -> Result<&Broker, Refusal> {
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
    delta: &mut MetadataDelta,
    context: &Context,
    sessions: &Sessions,
    heartbeat: &Heartbeat,
) -> bool {
    let id = heartbeat.sender.id;
    let state = delta.broker(id).expect("it was checked").state;
    match (state, heartbeat.wants_to_stop) {
        (BrokerState::Fenced, false)
            if heartbeat.published_index >= heartbeat.sender.epoch.0 as u64 =>
        {
            set_state(delta, context, id, BrokerState::Active, "it is ready");
        }
        (BrokerState::Active, true) => {
            let state = BrokerState::Stopping { since_index: delta.index() + 1 };
            set_state(delta, context, id, state, "it is shutting down");
        }
        // No broker may still send its clients there.
        (BrokerState::Stopping { since_index }, true) => {
            let knows = |id| sessions.get(id).is_some_and(|it| it.published_index >= since_index);
            let active = delta.brokers().filter(|broker| broker.state == BrokerState::Active);
            if knows(id) && { active }.all(|broker| knows(broker.id)) {
                set_state(delta, context, id, BrokerState::Fenced, "it has shut down");
            }
        }
        _ => {}
    }
    heartbeat.wants_to_stop && delta.broker(id).is_some_and(|it| it.state == BrokerState::Fenced)
}

/// Also holds the elections that had waited for a broker that was fenced before.
pub fn fence(delta: &mut MetadataDelta, context: &Context, id: BrokerId, reason: &str) {
    match delta.broker(id).map(|broker| broker.state) {
        None => {}
        Some(BrokerState::Fenced) => {
            delta.because(&format!("broker {id} has not come back in time"));
            revise_partitions_of(delta, context, id, None)
        }
        Some(_) => set_state(delta, context, id, BrokerState::Fenced, reason),
    }
}

pub fn unregister(
    delta: &mut MetadataDelta,
    context: &Context,
    id: BrokerId,
) -> Result<(), Refusal> {
    let directory = directory_of(delta.broker(id).ok_or_else(|| not_registered(id))?);
    delta.push(Record::UnregisterBroker(id));
    // Or a later broker with this id would start out cordoned.
    let mut configs = delta.broker_configs(Some(id)).clone();
    if configs.remove(CORDON_KEY).is_some() {
        delta.push(Record::set_configs(ConfigScope::Broker(Some(id)), &configs));
    }
    tracing::info!("broker {id} is unregistered");
    delta.because(&format!("broker {id} is unregistered"));
    revise_partitions_of(delta, context, id, Some(directory));
    Ok(())
}

/// Notes whether all of a broker's log directories are cordoned, once every node can read that.
pub fn set_cordon(delta: &mut MetadataDelta, id: BrokerId, is_cordoned: bool) {
    let changed = delta.broker(id).filter(|it| it.cordon.is_some() != is_cordoned).cloned();
    if let Some(broker) = changed.filter(|_| delta.node_below(MetadataVersions::RECOVERY).is_none())
    {
        delta.push(Record::SetBroker(Broker { cordon: is_cordoned.then_some(()), ..broker }));
        if is_cordoned {
            tracing::info!(
                "broker {id} gets no new replicas: all its log directories are cordoned"
            );
        }
    }
}

pub fn replicas_lost(
    delta: &mut MetadataDelta,
    context: &Context,
    loss: (BrokerId, Loss),
    lost: &[PartitionId],
) {
    let mut revisions = Revisions::default();
    for &lost in lost {
        if let Some((_, partition)) =
            delta.partition(lost).filter(|(_, it)| it.replicas.contains(&loss.0))
        {
            let proposed =
                ProposedChange { loss: Some(loss), ..ProposedChange::unchanged(partition) };
            revisions.add(delta, context, lost, proposed);
        }
    }
    revisions.write(delta.because(&format!("broker {} has lost or cannot use its log", loss.0)));
}

fn set_state(
    delta: &mut MetadataDelta,
    context: &Context,
    id: BrokerId,
    state: BrokerState,
    reason: &str,
) {
    let mut broker = Broker { state, ..delta.broker(id).expect("it is registered").clone() };
    let name = match state {
        BrokerState::Active => "active",
        BrokerState::Fenced => "fenced",
        BrokerState::Stopping { .. } => "handing over its partitions",
    };
    tracing::info!("broker {id} is {name}: {reason}");
    if state == BrokerState::Active {
        broker.served_epoch = Some(broker.epoch);
    }
    delta.push(Record::SetBroker(broker));
    delta.because(&format!("broker {id} is {name} ({reason})"));
    revise_partitions_of(delta, context, id, None);
}

/// With `lost`, the broker no longer has that directory.
fn revise_partitions_of(
    delta: &mut MetadataDelta,
    context: &Context,
    id: BrokerId,
    lost: Option<LostDirectory>,
) {
    let loss = lost.map(|_| (id, Loss::All));
    election::revise_each(delta, context, election::all_topics, |_, partition| {
        let proposed =
            || ProposedChange { loss, old_directory: lost, ..ProposedChange::unchanged(partition) };
        partition.replicas.contains(&id).then(proposed)
    })
}

fn directory_of(&Broker { directory_id, served_epoch, epoch, .. }: &Broker) -> LostDirectory {
    LostDirectory { directory_id, served_epoch, last_epoch: epoch }
}

fn not_registered(id: BrokerId) -> Refusal {
    Refusal::new(ResponseError::BrokerIdNotRegistered, format!("Broker {id} is not registered."))
}
