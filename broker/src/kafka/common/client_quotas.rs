//! The protocol's names for quotas and for their holders.

use ringmill_controller::metadata::quotas::Traffic;

pub const KEYS: [(Traffic, &str); 2] =
    [(Traffic::Produce, "producer_byte_rate"), (Traffic::Fetch, "consumer_byte_rate")];
pub const USER: &str = "user";
pub const CLIENT: &str = "client-id";
