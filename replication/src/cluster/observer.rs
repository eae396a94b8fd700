//! Follows the metadata log from outside the quorum.

use std::{convert::Infallible, rc::Rc, sync::Arc};

use super::{Cluster, Line};
use crate::{
    controller::{ControllerError, METADATA_WAIT},
    metadata::Image,
    peer::messages::{Reply, Request},
};

pub async fn follow(cluster: &Rc<Cluster>) -> Result<Infallible, ControllerError> {
    let mut line = Line::new(cluster, METADATA_WAIT).outspoken();
    loop {
        let known = cluster.image.get();
        let reply = line.ask(&Request::FetchMetadata(known.index())).await.reply;
        let (mut image, entries) = match reply {
            Reply::Entries(entries) => (Image::clone(&known), entries),
            Reply::Snapshot(snapshot) => (Image::default(), vec![snapshot]),
            _ => return Err(ControllerError::BadMetadata("the reply has none".to_owned())),
        };
        for (index, records) in entries {
            image.apply(index, &records).map_err(ControllerError::BadMetadata)?;
            cluster.runtime.yield_if_needed().await;
        }
        if image.index() > known.index() {
            cluster.image.set(Arc::new(image));
        }
    }
}
