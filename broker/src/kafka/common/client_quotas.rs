//! The protocol's names for the holders of quotas.

use std::net::IpAddr;

pub const USER: &str = "user";
pub const CLIENT: &str = "client-id";
pub const IP: &str = "ip";

/// The one spelling under which an address has its quota.
pub fn canonical_ip(name: &str) -> Option<String> {
    let bare = name.trim().trim_start_matches('[').trim_end_matches(']');
    Some(bare.parse::<IpAddr>().ok()?.to_canonical().to_string())
}
