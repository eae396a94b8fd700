//! The tasks that talk to the leaders of a share consumer's partitions, and find them.

use std::{collections::BTreeMap, future::pending, time::Duration};

use futures_lite::future::or;
use futures_util::{StreamExt, stream::FuturesUnordered};
use kafka_protocol::messages::{ShareAcknowledgeRequest, ShareFetchRequest};
use ringmill_core::{BrokerId, runtime::Tick};

use super::{member::Member, session::Request};
use crate::{Error, cluster::KeptConnection};

/// What is kept from one request to a broker to the next.
#[derive(Default)]
struct Leader {
    /// A share session ends with its connection.
    connection: KeptConnection,
    /// Until when a quota keeps the broker from reading the next request.
    throttled_until: Option<Tick>,
}

enum Step {
    Send(BrokerId, Request),
    Answered(BrokerId, Box<Leader>),
}

pub async fn send_requests(member: &Member) {
    let (mut leaders, mut in_flight) = (BTreeMap::new(), FuturesUnordered::new());
    loop {
        let answered = async {
            let Some((broker, leader)) = in_flight.next().await else { return pending().await };
            Step::Answered(broker, leader)
        };
        let due = member.work.until_some(|| {
            let (broker, request) = member.state.borrow_mut().next_request(&member.settings)?;
            Some(Step::Send(broker, request))
        });
        match or(answered, due).await {
            Step::Answered(broker, leader) => _ = leaders.insert(broker, leader),
            Step::Send(broker, request) => {
                let leader = leaders.remove(&broker).unwrap_or_default();
                in_flight.push(exchange(member, broker, leader, request));
            }
        }
    }
}

pub async fn find_leaders(member: &Member) {
    let Member { cluster, state, work, .. } = member;
    loop {
        work.until(|| {
            state.borrow().wants_membership && state.borrow().partitions.needs_metadata()
        })
        .await;
        let topics = state.borrow().partitions.subscription().clone();
        let found = cluster.subscribed(&topics, false).await;
        member.update(|state| match found {
            Ok(metadata) => state.partitions.take_metadata(&topics, &metadata),
            Err(error) if *state.partitions.subscription() == topics => state.note_failure(error),
            Err(_) => {}
        });
        cluster.runtime.sleep(cluster.settings.retry_backoff).await;
        // One that is not yet reported would only be found again.
        work.until(|| state.borrow().failure.is_none()).await;
    }
}

async fn exchange(
    member: &Member,
    broker: BrokerId,
    mut leader: Box<Leader>,
    request: Request,
) -> (BrokerId, Box<Leader>) {
    let runtime = &member.cluster.runtime;
    if let Some(end) = leader.throttled_until.take() {
        runtime.sleep_until(end).await;
    }
    let throttle_time_ms = match request {
        Request::Fetch(request) => fetch(member, broker, &mut leader, request).await,
        Request::Acknowledge(request) => acknowledge(member, broker, &mut leader, request).await,
    };
    match throttle_time_ms {
        Ok(millis @ 1..) => {
            leader.throttled_until = Some(runtime.now() + Duration::from_millis(millis as u64))
        }
        Ok(_) => {}
        Err(error) => {
            // So that the broker frees at once whatever it still holds for this member.
            leader.connection = KeptConnection::default();
            member.update(|state| state.fail_request(broker, error));
        }
    }
    (broker, leader)
}

async fn fetch(
    member: &Member,
    broker: BrokerId,
    leader: &mut Leader,
    request: ShareFetchRequest,
) -> Result<i32, Error> {
    let Member { cluster, coordinator, id, .. } = member;
    let request = request
        .with_group_id(Some(coordinator.key.clone().into()))
        .with_member_id(Some(id.clone()));
    let options = cluster.options::<ShareFetchRequest>();
    let response = cluster.call_kept(&mut leader.connection, broker, options, &request).await?;
    Error::check(response.error_code, response.error_message.as_deref())?;
    let throttle_time_ms = response.throttle_time_ms;
    member.update(|state| state.take_fetched(broker, response, cluster.runtime.now()));
    Ok(throttle_time_ms)
}

async fn acknowledge(
    member: &Member,
    broker: BrokerId,
    leader: &mut Leader,
    request: ShareAcknowledgeRequest,
) -> Result<i32, Error> {
    let Member { cluster, coordinator, id, .. } = member;
    let request = request
        .with_group_id(Some(coordinator.key.clone().into()))
        .with_member_id(Some(id.clone()));
    let options = cluster.options::<ShareAcknowledgeRequest>();
    let response = cluster.call_kept(&mut leader.connection, broker, options, &request).await?;
    Error::check(response.error_code, response.error_message.as_deref())?;
    let throttle_time_ms = response.throttle_time_ms;
    member.update(|state| state.take_acknowledged(broker, response));
    Ok(throttle_time_ms)
}
