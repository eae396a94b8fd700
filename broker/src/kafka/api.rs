//! How an API is declared, and the steps that each of its requests takes.

use std::{cell::Cell, ops::RangeInclusive, rc::Rc, sync::LazyLock, time::Duration};

use bytes::BytesMut;
use kafka_protocol::{messages::ApiKey, protocol::Request};
use ringmill_controller::metadata::quotas::QuotaType;
use ringmill_core::runtime::LocalBoxFuture;
use ringmill_net::{decode::DecodeError, wire::Reader};
use tracing::{Instrument, Span};

use super::{
    authorization::AclRule,
    client::Client,
    context::HandlerContext,
    message::{Header, Reply, RequestError},
};
use crate::{services::security::Access, shard::Shard};

/// Declares an API. The registry in `apis/mod.rs` says how to use it.
macro_rules! declare_api {
    (@throttle_time) => { Some(|response| &mut response.throttle_time_ms) };
    (@throttle_time $given:expr) => { $given };
    (
        request: $request:ty,
        versions: $versions:expr,
        validate: $validate:expr,
        authorize: $authorize:expr,
        handle: $handle:expr,
        $(throttle_time: $throttle_time:expr,)?
        $(options: [$($option:ident),*],)?
    ) => {
        inventory::submit! {
            $crate::kafka::api::Api::new::<$request>($versions, |incoming| {
                incoming.serve::<$request, _>(
                    $validate,
                    $authorize,
                    $handle,
                    $crate::kafka::api::declare_api!(@throttle_time $($throttle_time)?),
                )
            })$($(.$option())*)?
        }
    };
    (request: $request:ty, versions: $versions:expr, authorize: $($rest:tt)*) => {
        $crate::kafka::api::declare_api! {
            request: $request, versions: $versions, validate: |_| Ok(()), authorize: $($rest)*
        }
    };
}
pub(super) use declare_api;

inventory::collect!(Api);

/// Indexed by API key.
static DECLARED: LazyLock<Vec<Option<&Api>>> = LazyLock::new(|| {
    let mut table = Vec::new();
    for api in inventory::iter::<Api> {
        let index = api.key as usize;
        table.resize(table.len().max(index + 1), None);
        assert!(table[index].replace(api).is_none(), "API {index} is declared twice");
    }
    table
});

type Serve = for<'a> fn(Incoming<'a>) -> LocalBoxFuture<'a, Result<Reply, RequestError>>;
type ThrottleTime<R> = fn(&mut <R as Request>::Response) -> &mut i32;

pub struct Api {
    pub key: i16,
    pub versions: RangeInclusive<i16>,
    pub is_long_poll: bool,
    /// `None` for those that the connection calls directly.
    serve: Option<Serve>,
}

/// A request that is not decoded yet. The only way to its body leads through an ACL rule.
pub struct Incoming<'a> {
    shard: &'a Rc<Shard>,
    client: &'a mut Client,
    /// `None` if the client may do anything.
    access: Option<&'a Access<'a>>,
    header: Header,
    body: Reader,
    /// The pause that the client owes for its request time, and then the one that it was told.
    pause_ms: &'a Cell<i32>,
}

impl Api {
    pub const fn new<R: Request>(versions: RangeInclusive<i16>, serve: Serve) -> Api {
        Api { key: R::KEY, versions, is_long_poll: false, serve: Some(serve) }
    }

    /// Produce, Fetch and the requests of share sessions check the ACLs of each partition as they
    /// route it.
    /// ApiVersions is answered in any version, and before authentication.
    pub const fn called_directly(key: ApiKey, versions: RangeInclusive<i16>) -> Api {
        use ApiKey::*;
        assert!(
            matches!(key, Produce | Fetch | ShareFetch | ShareAcknowledge | ApiVersions),
            "use declare_api"
        );
        Api { key: key as i16, versions, is_long_poll: false, serve: None }
    }

    /// The reply may wait for as long as the client likes, so the request holds no memory budget.
    pub const fn long_poll(self) -> Api {
        Api { is_long_poll: true, ..self }
    }

    /// In the order of their keys.
    pub fn all() -> impl Iterator<Item = &'static Api> {
        DECLARED.iter().flatten().copied()
    }

    pub fn of(header: Header) -> &'static Api {
        Api::find(header.key as i16).expect("only a declared API's header can be read")
    }

    fn find(key: i16) -> Option<&'static Api> {
        *DECLARED.get(usize::try_from(key).ok()?)?
    }
}

impl Header {
    /// Also gives the reader of the body. The client's id goes to `client_id`.
    pub fn read(frame: BytesMut, client_id: &mut String) -> Result<(Header, Reader), RequestError> {
        let mut reader = Reader { bytes: frame, is_flexible: false };
        let (key, version, correlation_id) = (reader.i16()?, reader.i16()?, reader.i32()?);
        let unsupported = || RequestError::Unsupported { key, version };
        let (api, key) = Api::find(key).zip(ApiKey::try_from(key).ok()).ok_or_else(unsupported)?;
        if api.versions.contains(&version) {
            // The client id is not flexible in any version.
            reader.text_over(client_id)?;
            reader.is_flexible = key.request_header_version(version) >= 2;
            reader.skip_tags()?;
        } else if key != ApiKey::ApiVersions {
            return Err(unsupported());
        }
        Ok((Header { key, version, correlation_id }, reader))
    }
}

/// Answers a request of any API that `declare_api` has declared.
pub async fn dispatch(
    shard: &Rc<Shard>,
    client: &mut Client,
    header: Header,
    body: Reader,
) -> Result<Reply, RequestError> {
    let serve = Api::of(header).serve.expect("the connection calls the others directly");
    let image = client.identity.is_restricted.then(|| shard.image());
    let access =
        image.as_ref().and_then(|it| Access::of(&shard.node.settings, &client.identity, it));
    let owed_ms = match (header.key, header.version) {
        // Only brokers send these.
        (ApiKey::AddPartitionsToTxn, 4..)
        | (ApiKey::ReadShareGroupState | ApiKey::WriteShareGroupState, _) => 0,
        _ => client.quota(shard).pause_for_time().as_millis() as i32,
    };
    let pause_ms = &Cell::new(owed_ms);
    let span = if is_routine(header.key) { Span::none() } else { client.span() };
    let incoming = Incoming { shard, client, access: access.as_ref(), header, body, pause_ms };
    let reply = serve(incoming).instrument(span).await;
    // The only pause that a handler sets is for changes to topics.
    let kind =
        if pause_ms.get() > owed_ms { QuotaType::ControllerMutation } else { QuotaType::Request };
    client.quota(shard).mute(kind, Duration::from_millis(pause_ms.get() as u64));
    access.inspect(|access| client.identity.log_denial(&shard.runtime, access));
    reply
}

/// What producers and consumers send all day. Whatever the handler of any other API logs names the
/// client's principal and address.
fn is_routine(key: ApiKey) -> bool {
    use ApiKey::*;
    matches!(
        key,
        ListOffsets
            | OffsetForLeaderEpoch
            | OffsetCommit
            | OffsetFetch
            | FindCoordinator
            | JoinGroup
            | SyncGroup
            | Heartbeat
            | LeaveGroup
            | ConsumerGroupHeartbeat
            | ShareGroupHeartbeat
            | ReadShareGroupState
            | WriteShareGroupState
            | InitProducerId
            | AddPartitionsToTxn
            | AddOffsetsToTxn
            | TxnOffsetCommit
            | EndTxn
            | WriteTxnMarkers
    )
}

impl<'a> Incoming<'a> {
    /// It is compiled once for each API, so it does little. The box keeps a connection's task from
    /// being as large as the largest handler.
    pub fn serve<R: Request + 'a, C: HandlerContext<'a> + 'a>(
        self,
        validate: fn(&R) -> Result<(), DecodeError>,
        authorize: AclRule<R>,
        handle: impl AsyncFnOnce(&C, R) -> R::Response + 'a,
        throttle_time: Option<ThrottleTime<R>>,
    ) -> LocalBoxFuture<'a, Result<Reply, RequestError>> {
        let Incoming { shard, client, access, header, body, pause_ms } = self;
        Box::pin(async move {
            let mut request = header.decode(body)?;
            validate(&request).map_err(|cause| header.malformed(cause))?;
            let decision = access.map(|access| authorize(&mut request, access, header.version));
            let mut response = match decision.transpose() {
                Ok(amendment) => {
                    let _pin = match C::PINS_ROUTES {
                        true => Some(shard.move_gate.pin().await),
                        false => None,
                    };
                    let mut response =
                        handle(&C::new(shard, client, header.version), request).await;
                    if let Some(amend) = amendment {
                        amend(&mut response);
                    }
                    response
                }
                Err(refusal) => refusal,
            };
            pause_ms.set(throttle_time.map_or(0, |field| {
                let told = field(&mut response);
                *told = pause_ms.get().max(*told);
                *told
            }));
            header.encode(response)
        })
    }
}
