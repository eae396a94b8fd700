//! What a share consumer has in common with its tasks, and the task that keeps it in its group.

use std::{cell::RefCell, collections::BTreeSet, convert::Infallible, rc::Rc, time::Duration};

use kafka_protocol::{ResponseError, messages::ShareGroupHeartbeatRequest, protocol::StrBytes};
use ringmill_core::sync::Signal;

use super::{settings::Settings, state::State};
use crate::{
    Error,
    cluster::{Cluster, topic_name},
    coordinator::{Coordinator, JOIN_EPOCH, LEAVE_EPOCH, new_member_id},
};

pub struct Member {
    pub cluster: Cluster,
    pub coordinator: Coordinator,
    pub id: StrBytes,
    pub settings: Settings,
    pub state: RefCell<State>,
    /// The tasks wait on this.
    pub work: Signal,
    /// The application waits on this.
    pub progress: Signal,
}

impl Member {
    pub fn new(cluster: Cluster, settings: Settings) -> Member {
        Member {
            coordinator: Coordinator::group(&settings.group_id),
            id: new_member_id(&cluster.runtime),
            state: State::new(&settings, cluster.runtime.random()).into(),
            cluster,
            settings,
            work: Signal::default(),
            progress: Signal::default(),
        }
    }

    pub fn update<T>(&self, change: impl FnOnce(&mut State) -> T) -> T {
        let result = change(&mut self.state.borrow_mut());
        self.work.notify();
        self.progress.notify();
        result
    }

    pub async fn keep_membership(&self) {
        loop {
            self.work.until(|| self.state.borrow().wants_membership).await;
            let Err(failure) = self.send_heartbeats().await;
            self.update(|state| state.partitions.assign(BTreeSet::new()));
            self.cluster.runtime.sleep(self.cluster.settings.retry_backoff).await;
            if let Some(error) = failure {
                self.update(|state| (state.wants_membership, state.failure) = (false, Some(error)));
            }
        }
    }

    pub async fn leave(&self) -> Result<(), Error> {
        self.coordinator
            .leave(&self.cluster, &self.heartbeat(LEAVE_EPOCH), |it| it.error_code)
            .await
    }

    /// Returns when the consumer is no longer a member, with an error if it must not just join again.
    async fn send_heartbeats(&self) -> Result<Infallible, Option<Error>> {
        let Member { cluster, coordinator, state, .. } = self;
        let (mut epoch, mut interval) = (JOIN_EPOCH, None);
        let mut confirmed: Option<BTreeSet<Rc<str>>> = None;
        loop {
            let idle = state.borrow().idle_since.map(|since| cluster.runtime.now() - since);
            if idle > Some(self.settings.max_poll_interval) {
                // Or a partition that only this member has would stand still.
                state.borrow_mut().wants_membership = false;
                _ = self.leave().await;
                return Err(None);
            }
            let topics = state.borrow().partitions.subscription().clone();
            let mut request = self.heartbeat(epoch);
            // After a failure it is sent again, which also brings an assignment that was lost.
            if confirmed.take().as_ref() != Some(&topics) {
                request.subscribed_topic_names =
                    Some(topics.iter().map(|it| topic_name(it)).collect());
            }
            let answer = coordinator.heartbeat(cluster, interval, &request, |response| {
                Error::check(response.error_code, response.error_message.as_deref())?;
                Ok(response)
            });
            let mut pause = cluster.settings.retry_backoff;
            match answer.await {
                Ok(response) => {
                    pause = Duration::from_millis(response.heartbeat_interval_ms.max(1) as u64);
                    (epoch, interval, confirmed) =
                        (response.member_epoch, Some(pause), Some(topics.clone()));
                    if let Some(assignment) = response.assignment {
                        let assigned = assignment.topic_partitions.iter().flat_map(|topic| {
                            topic.partitions.iter().map(|&index| (topic.topic_id, index))
                        });
                        self.update(|state| state.partitions.assign(assigned.collect()));
                    }
                }
                Err(error) if error.is_retriable() => {}
                Err(error) => {
                    use ResponseError::{FencedMemberEpoch, GroupIdNotFound, UnknownMemberId};
                    let removals = [FencedMemberEpoch, GroupIdNotFound, UnknownMemberId];
                    let is_removed = epoch != JOIN_EPOCH && removals.iter().any(|&it| error.is(it));
                    return Err((!is_removed).then_some(error));
                }
            }
            let resubscribed =
                self.work.until(|| *state.borrow().partitions.subscription() != topics);
            cluster.runtime.until(cluster.runtime.now() + pause, resubscribed).await;
        }
    }

    fn heartbeat(&self, epoch: i32) -> ShareGroupHeartbeatRequest {
        ShareGroupHeartbeatRequest::default()
            .with_group_id(self.coordinator.key.clone().into())
            .with_member_id(self.id.clone())
            .with_member_epoch(epoch)
    }
}
