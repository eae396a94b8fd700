//! SaslAuthenticate: refuses a message where no authentication is under way or possible.
//! The connection itself answers the others, in `connection/sasl.rs`.

use kafka_protocol::{
    ResponseError,
    messages::{SaslAuthenticateRequest, SaslAuthenticateResponse},
};

use crate::kafka::{api::declare_api, authorization::allow_anyone};

declare_api! {
    request: SaslAuthenticateRequest,
    versions: 0..=2,
    authorize: allow_anyone,
    handle: handle,
    throttle_time: None,
}

async fn handle(_: &(), _: SaslAuthenticateRequest) -> SaslAuthenticateResponse {
    SaslAuthenticateResponse::default()
        .with_error_code(ResponseError::IllegalSaslState.code())
        .with_error_message(Some("No SASL handshake has come before it.".into()))
}
