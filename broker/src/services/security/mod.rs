//! Who a connection is, and what it may do. A plaintext listener without an authorizer runs none
//! of this but a few tests of a flag.

mod authorizer;
mod credentials;
mod principal;
mod tokens;

pub use self::{
    authorizer::{Access, Identity, Resource},
    credentials::{SecuredListener, Security, SharedSecurity},
    principal::Principal,
};
