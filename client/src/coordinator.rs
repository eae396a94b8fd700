//! Finds the broker that coordinates a group or a transactional id, and follows it when it moves.

use std::{cell::RefCell, time::Duration};

use kafka_protocol::{ResponseError, messages::FindCoordinatorRequest, protocol::StrBytes};
use ringmill_core::{UniqueId, runtime::Runtime};

use crate::{
    Error,
    api::Api,
    cluster::{Address, Cluster, RequestOptions, text},
};

const GROUP: i8 = 0;
const TRANSACTION: i8 = 1;
/// The member epochs with which a heartbeat joins and leaves a group.
pub const JOIN_EPOCH: i32 = 0;
pub const LEAVE_EPOCH: i32 = -1;
/// A member that has not been heard to leave by then is removed when its session ends.
const LEAVE_TIMEOUT: Duration = Duration::from_secs(3);

pub struct Coordinator {
    /// The group's id, or the transactional id.
    pub key: StrBytes,
    key_type: i8,
    address: RefCell<Option<Address>>,
}

impl Coordinator {
    pub fn group(id: &str) -> Coordinator {
        Coordinator { key: text(id), key_type: GROUP, address: RefCell::default() }
    }

    pub fn transaction(id: &str) -> Coordinator {
        Coordinator { key_type: TRANSACTION, ..Coordinator::group(id) }
    }

    /// One attempt, for [`Cluster::retry`]. `check` finds the outcome in a response.
    pub async fn call<R: Api, T>(
        &self,
        cluster: &Cluster,
        request: &R,
        check: impl FnOnce(R::Response) -> Result<T, Error>,
    ) -> Result<T, Error> {
        self.call_with(cluster, cluster.options::<R>(), request, check).await
    }

    pub async fn call_with<R: Api, T>(
        &self,
        cluster: &Cluster,
        options: RequestOptions,
        request: &R,
        check: impl FnOnce(R::Response) -> Result<T, Error>,
    ) -> Result<T, Error> {
        // Boxed, or every caller's future would hold two calls.
        let address = Box::pin(self.find(cluster)).await?;
        let result = cluster.call_address(address, options, request).await.and_then(check);
        if let Err(error) = &result
            && (matches!(error, Error::Connection { .. })
                || error.is(ResponseError::NotCoordinator)
                || error.is(ResponseError::CoordinatorNotAvailable))
        {
            self.address.take();
        }
        result
    }

    /// One attempt, in a group whose coordinator has asked for a heartbeat every `interval`.
    pub async fn heartbeat<R: Api, T>(
        &self,
        cluster: &Cluster,
        interval: Option<Duration>,
        request: &R,
        check: impl FnOnce(R::Response) -> Result<T, Error>,
    ) -> Result<T, Error> {
        let timeout = cluster.settings.heartbeat_timeout(interval);
        self.call_with(
            cluster,
            RequestOptions { timeout, ..cluster.options::<R>() },
            request,
            check,
        )
        .await
    }

    /// Sends a member's last heartbeat. `code` finds the error code in a response.
    pub async fn leave<R: Api>(
        &self,
        cluster: &Cluster,
        request: &R,
        code: impl Fn(R::Response) -> i16,
    ) -> Result<(), Error> {
        let attempt = async || self.call(cluster, request, |it| Error::check(code(it), None)).await;
        cluster.retry(("the time to leave a group", LEAVE_TIMEOUT), attempt).await
    }

    pub async fn find(&self, cluster: &Cluster) -> Result<Address, Error> {
        if let Some(address) = self.address.borrow().clone() {
            return Ok(address);
        }
        let request = FindCoordinatorRequest::default()
            .with_key(self.key.clone())
            .with_key_type(self.key_type);
        let found = cluster.call_any(&request).await?;
        Error::check(found.error_code, found.error_message.as_deref())?;
        let address = Address::new(&found.host, found.port).ok_or_else(|| {
            Error::broker(ResponseError::CoordinatorNotAvailable, "the coordinator has no address")
        })?;
        self.address.replace(Some(address.clone()));
        Ok(address)
    }
}

/// For the protocols in which a member names itself. Kafka reads it as a UUID in base64.
pub fn new_member_id(runtime: &Runtime) -> StrBytes {
    let number = u128::from(runtime.random()) << 64 | u128::from(runtime.random());
    text(&UniqueId(number.to_be_bytes()).to_string())
}
