//! Follows the metadata log from outside the quorum.
//!
//! A controller's log may have been rolled back. So on each new connection the last entry is
//! fetched again, and must be the same.

use std::{convert::Infallible, rc::Rc, sync::Arc};

use crate::{
    cluster::{Cluster, METADATA_WAIT},
    error::ControllerError,
    messages::{Reply, Request},
    metadata::Image,
    network::ControllerChannel,
    quorum::ELECTION_TICKS,
};

pub async fn follow(cluster: &Rc<Cluster>) -> Result<Infallible, ControllerError> {
    let mut channel = ControllerChannel::new(cluster, METADATA_WAIT).with_warnings();
    // The last that had records, unless a snapshot has come since.
    let mut last_entry: Option<(u64, Vec<u8>)> = None;
    let mut checked_connection = None;
    loop {
        let known = cluster.image.get();
        let is_check = checked_connection != Some(channel.connections_opened);
        let after = match is_check {
            true => last_entry.as_ref().map_or(0, |(index, _)| index - 1),
            false => known.index(),
        };
        let answer = channel.ask(&Request::FetchMetadata(after)).await;
        if answer.index < known.index() {
            await_index(cluster, &mut channel, known.index()).await?;
            continue;
        }
        if !is_check && checked_connection != Some(channel.connections_opened) {
            continue;
        }
        let mut image = Image::default();
        match answer.reply {
            Reply::Entries(entries) if entries.is_empty() => continue,
            Reply::Entries(entries) => {
                let (old, new): (Vec<_>, _) =
                    entries.into_iter().partition(|it| it.0 <= known.index());
                if is_check && !old.iter().filter(|it| !it.1.is_empty()).eq(&last_entry) {
                    return Err(ControllerError::MustRestart);
                }
                image.clone_from(&known);
                for (index, records) in new {
                    image.apply(index, &records).map_err(ControllerError::BadMetadata)?;
                    if !records.is_empty() {
                        last_entry = Some((index, records));
                    }
                    cluster.runtime.yield_if_needed().await;
                }
            }
            Reply::Snapshot((index, _)) if index < known.index() => continue,
            Reply::Snapshot((index, records)) => {
                image.apply(index, &records).map_err(ControllerError::BadMetadata)?;
                if !image.follows(&known) {
                    return Err(ControllerError::MustRestart);
                }
                last_entry = None;
            }
            _ => return Err(ControllerError::BadMetadata("the reply has none".to_owned())),
        }
        checked_connection = Some(channel.connections_opened);
        if image.index() > known.index() {
            cluster.image.set(Arc::new(image));
        }
    }
}

/// Fails if a controller stays behind `index` for longer than a deposed one stays active, which is
/// two election timeouts. They are counted in answers, as a paused controller's time stands still.
async fn await_index(
    cluster: &Cluster,
    channel: &mut ControllerChannel,
    index: u64,
) -> Result<(), ControllerError> {
    let mut answers = 0;
    while answers < 3 * ELECTION_TICKS {
        let connection = channel.connections_opened;
        if channel.ask(&Request::ReadIndex(())).await.index >= index {
            return Ok(());
        }
        answers = if channel.connections_opened == connection { answers + 1 } else { 0 };
        cluster.runtime.sleep(cluster.config.timeouts.election / ELECTION_TICKS as u32).await;
    }
    Err(ControllerError::MustRestart)
}
