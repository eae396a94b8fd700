//! The only writer of metadata. This file does the waiting; the decisions are plain functions.
//!
//! A round takes the requests that are waiting, decides each against the image that those before
//! it would leave, commits all their records together, publishes the new image, and answers.

mod decision;
mod handle;
mod names;
mod placement;
mod requests;
mod topics;

use std::{path::PathBuf, sync::Arc};

use ringmill_core::{BrokerId, UniqueId, runtime::Runtime};

use self::{decision::Context, handle::Request};
pub use self::{
    handle::{ControllerHandle, Requests, channel},
    names::{MAX_TOPIC_NAME_BYTES, check_topic_name},
    requests::{NewPartitions, NewTopic, Refusal, TopicRef},
    topics::MAX_PARTITIONS_PER_REQUEST,
};
pub use crate::error::ControllerError;
use crate::{
    metadata::{Broker, Endpoint, Image, records::Record},
    quorum::Quorum,
};

/// A round takes no further request once it has this many, or this many bytes of records.
const ROUND_REQUESTS: usize = 256;
const ROUND_BYTES: usize = 1 << 20;

#[derive(Clone, Debug)]
pub struct ControllerConfig {
    /// Holds the metadata log. It is created if need be; the caller keeps other processes out.
    pub directory: PathBuf,
    pub node_id: BrokerId,
    /// The log is bound to this id, so the caller syncs it before the first [`Controller::open`].
    pub directory_id: UniqueId,
    pub rack: Option<String>,
    pub endpoints: Vec<Endpoint>,
    /// How far the log grows before a snapshot replaces it.
    pub snapshot_threshold_bytes: u64,
    /// The most partitions that the cluster may have, over all topics.
    pub max_partitions: usize,
    /// Whether finding no log starts a new cluster. False once this node has been part of one.
    pub may_found: bool,
}

pub struct Controller {
    runtime: Runtime,
    config: ControllerConfig,
    quorum: Quorum,
    /// All that has committed, and nothing else.
    image: Arc<Image>,
}

impl Controller {
    /// Recovers the log, becomes the leader, and registers this broker.
    pub async fn open(
        runtime: Runtime,
        config: ControllerConfig,
    ) -> Result<Controller, ControllerError> {
        let ControllerConfig { node_id, directory_id, may_found, .. } = config;
        let (quorum, snapshot) =
            Quorum::open(runtime.clone(), &config.directory, node_id, directory_id, may_found)
                .await?;
        let mut controller = Controller { runtime, config, quorum, image: Arc::default() };
        controller.replay(&snapshot)?;
        controller.commit().await?;

        let broker = Broker {
            id: node_id,
            directory_id,
            rack: controller.config.rack.clone(),
            endpoints: controller.config.endpoints.clone(),
        };
        let records = decision::take_office(&controller.image, &controller.context(), &broker);
        controller.propose(&records)?;
        controller.commit().await?;
        controller.snapshot_if_due().await?;
        Ok(controller)
    }

    pub fn image(&self) -> Arc<Image> {
        self.image.clone()
    }

    /// Serves requests until every handle is dropped, or the disk fails.
    ///
    /// Each image after [`Controller::image`] goes to `publish`, and those who asked for the change
    /// are answered when that returns. So `publish` must not wait for the controller.
    pub async fn run(
        mut self,
        requests: Requests,
        mut publish: impl AsyncFnMut(Arc<Image>),
    ) -> Result<(), ControllerError> {
        while let Some(first) = requests.next().await {
            let answers = self.decide_round(first, &requests).await?;
            if self.commit().await? {
                publish(self.image()).await;
            }
            // Even a refusal waits for the commit, since it may rest on this round's records.
            answers.into_iter().for_each(|answer| answer());
            self.snapshot_if_due().await?;
            self.runtime.yield_if_needed().await;
        }
        Ok(())
    }

    async fn decide_round(
        &mut self,
        first: Request,
        requests: &Requests,
    ) -> Result<Vec<handle::Answer>, ControllerError> {
        let mut draft = Image::clone(&self.image);
        let (mut answers, mut bytes) = (Vec::new(), 0);
        for request in std::iter::once(first).chain(requests.waiting()).take(ROUND_REQUESTS) {
            let decision = request(&draft, &self.context());
            decision.records.iter().for_each(|record| decision::assume(&mut draft, record));
            bytes += self.propose(&decision.records)?;
            answers.push(decision.reply);
            // An answer without records can be large too, and `bytes` would not count it.
            if bytes >= ROUND_BYTES || decision.records.is_empty() {
                break;
            }
            self.runtime.yield_if_needed().await;
        }
        Ok(answers)
    }

    fn context(&self) -> Context {
        let runtime = self.runtime.clone();
        Context {
            max_partitions: self.config.max_partitions,
            draw_id: Box::new(move || UniqueId::random(&runtime)),
        }
    }

    /// Makes the records one entry, unless there are none. Gives its size.
    fn propose(&mut self, records: &[Record]) -> Result<usize, ControllerError> {
        let mut data = Vec::new();
        records.iter().for_each(|record| record.encode(&mut data));
        let bytes = data.len();
        if bytes > 0 {
            self.quorum.propose(data)?;
        }
        Ok(bytes)
    }

    /// Whether anything committed.
    async fn commit(&mut self) -> Result<bool, ControllerError> {
        let entries = self.quorum.commit().await?;
        for data in &entries {
            self.replay(data)?;
            self.runtime.yield_if_needed().await;
        }
        Ok(!entries.is_empty())
    }

    fn replay(&mut self, data: &[u8]) -> Result<(), ControllerError> {
        let path = self.quorum.path();
        let records =
            Record::decode_all(data).map_err(|error| ControllerError::unreadable(path, error))?;
        let image = Arc::make_mut(&mut self.image);
        (records.iter().try_for_each(|record| image.replay(record)))
            .map_err(|error| ControllerError::unreadable(path, error))
    }

    async fn snapshot_if_due(&mut self) -> Result<(), ControllerError> {
        if self.quorum.bytes_since_snapshot() <= self.config.snapshot_threshold_bytes {
            return Ok(());
        }
        let mut data = Vec::new();
        for record in self.image.to_records() {
            record.encode(&mut data);
            self.runtime.yield_if_needed().await;
        }
        self.quorum.snapshot(data).await
    }
}
