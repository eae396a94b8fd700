//! `ringmill metadata recover`.

use std::{
    fs, io,
    os::unix::fs::{MetadataExt, lchown},
    path::Path,
};

use futures_lite::future::block_on;
use ringmill_config::METADATA_DIR;
use ringmill_controller::{StoredMetadata, metadata::Topic, recover_quorum};
use ringmill_core::{UniqueId, runtime::native};
use serde_json::json;

use super::{existing, metadata::require};
use crate::{
    failure::Exit,
    output::{Output, note},
};

pub fn run(dir: &Path, executes: bool, output: Output) -> anyhow::Result<()> {
    let root = existing(dir)?;
    let StoredMetadata { node_id, term, image, .. } = block_on(require(&root))?;
    if image.cluster_id() == UniqueId::NONE {
        return Err(
            Exit::NotFound.because(format!("{dir:?} has not copied its cluster's metadata yet"))
        );
    }
    if executes {
        native::run(native::Options::default(), async |runtime, _| {
            let _lock =
                runtime.disk().lock_dir(&root).await.map_err(|error| match error.kind() {
                    io::ErrorKind::WouldBlock => {
                        anyhow::anyhow!("a node is running in {dir:?}; stop it first")
                    }
                    _ => error.into(),
                })?;
            let directory = root.join(METADATA_DIR);
            let outcome = recover_quorum(&runtime, &directory).await;
            let given_back = give_to_owner(&directory);
            outcome?;
            anyhow::Ok(given_back?)
        })??;
    }
    let others = image.members().iter().filter(|it| it.is_voter && it.node_id != node_id);
    let topic_row = |topic: &Topic| {
        let elsewhere =
            topic.partitions.iter().filter(|it| !it.replicas.contains(&node_id)).count();
        json!({"topic": topic.name, "partitions": topic.partitions.len(), "not_on_this_node": elsewhere})
    };
    output.show(json!({
        "executed": executes,
        "cluster_id": image.cluster_id().to_string(),
        "only_voter": node_id.0,
        "removed_voters": Vec::from_iter(others.map(|it| it.node_id.0)),
        "controller_epoch": term,
        "last_entry": image.index(),
        "topics": Vec::from_iter(image.topics().map(|topic| topic_row(topic))),
    }))?;
    note(format_args!(
        "what the old quorum decided after entry {} is lost: topics, partitions, moves, settings, \
         users and ACLs, and their deletion",
        image.index()
    ));
    note("records that were only on the lost disks are lost; files of unlisted topics are kept");
    note(match executes {
        true => "start this node, and then the others",
        false => {
            "nothing was changed; add --execute, on the controller with the highest epoch and last entry only"
        }
    });
    Ok(())
}

/// The node must be able to write the new files, also if root has made them.
fn give_to_owner(directory: &Path) -> io::Result<()> {
    let owner = fs::metadata(directory)?;
    for entry in fs::read_dir(directory)? {
        let entry = entry?;
        if entry.metadata()?.uid() != owner.uid() {
            lchown(entry.path(), Some(owner.uid()), Some(owner.gid()))?;
        }
    }
    Ok(())
}
