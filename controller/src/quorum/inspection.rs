//! Reads a controller's metadata log without opening it for writing.

use std::path::Path;

use ringmill_core::{BrokerId, runtime::Disk};

use super::{items, log_file, store::Store};
use crate::{
    error::ControllerError,
    metadata::{Image, Member},
};

/// What one controller's disk says.
pub struct StoredMetadata {
    pub node_id: BrokerId,
    /// The latest that it has heard of. A log does not say who won it.
    pub term: u64,
    pub voted_for: Option<BrokerId>,
    /// Later entries may be committed too, since that is not fsynced at once.
    pub committed_index: u64,
    /// With all entries applied.
    pub image: Image,
}

impl StoredMetadata {
    /// `None` if `directory` holds no log.
    pub async fn read(disk: &dyn Disk, directory: &Path) -> Result<Option<Self>, ControllerError> {
        let path = directory.join(log_file::LOG_NAME);
        let unreadable = |reason| ControllerError::unreadable(&path, reason);
        let Some((log, marked)) = log_file::read(disk, directory).await? else { return Ok(None) };
        let store = Store::recover(&log_file::scan(&path, &log, marked)?.bodies);
        let store = store.map_err(unreadable)?;
        let image = latest_image(&store).map_err(unreadable)?;
        let is_chosen = |it: &&Member| !it.is_placeholder() && it.raft_id == store.hard_state.vote;
        let chosen = image.members().iter().find(is_chosen);
        Ok(Some(StoredMetadata {
            node_id: store.owner.node_id,
            term: store.hard_state.term,
            voted_for: chosen.map(|member| member.node_id),
            committed_index: store.hard_state.commit,
            image,
        }))
    }
}

/// With all entries applied, committed or not.
pub(super) fn latest_image(store: &Store) -> Result<Image, String> {
    let mut image = Image::clone(&store.image);
    for entry in store.unapplied() {
        image.apply(entry.index, items::records_of(entry))?;
    }
    Ok(image)
}
