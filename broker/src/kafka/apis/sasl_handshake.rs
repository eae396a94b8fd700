//! SaslHandshake: refuses a handshake where no authentication is under way or possible.
//! The connection itself answers the others, in `connection/sasl.rs`.

use kafka_protocol::{
    ResponseError,
    messages::{SaslHandshakeRequest, SaslHandshakeResponse},
};

use crate::kafka::{api::declare_api, authorization::allow_anyone};

declare_api! {
    request: SaslHandshakeRequest,
    versions: 0..=1,
    authorize: allow_anyone,
    handle: handle,
    throttle_time: None,
}

async fn handle(_: &(), _: SaslHandshakeRequest) -> SaslHandshakeResponse {
    SaslHandshakeResponse::default().with_error_code(ResponseError::IllegalSaslState.code())
}
