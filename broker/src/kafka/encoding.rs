//! What the replies to Produce and Fetch have in common.

use std::collections::BTreeSet;

use bytes::BufMut;
use ringmill_controller::metadata::Image;
use ringmill_core::{BrokerId, LeaderEpoch};
use ringmill_net::wire::Writer;

use crate::shard::TopicKey;

pub fn put_topic(out: &mut Writer<'_>, topic: &TopicKey) {
    match topic {
        TopicKey::Name(name) => out.string(Some(name)),
        TopicKey::Id(id) => out.bytes.put_slice(&id.0),
    }
}

/// Ends a partition with its leader, if there is one to name (KIP-951).
pub fn put_leader_tag(out: &mut Writer<'_>, tag: usize, leader: Option<(BrokerId, LeaderEpoch)>) {
    let Some((id, epoch)) = leader else { return out.no_tags() };
    out.one_tag(tag, |out| {
        out.bytes.put_i32(id.0);
        out.bytes.put_i32(epoch.0);
        out.no_tags();
    })
}

/// Ends a reply with the addresses, on `listener`, of the leaders that it has named.
pub fn put_endpoints_tag(
    out: &mut Writer<'_>,
    leaders: BTreeSet<BrokerId>,
    image: &Image,
    listener: &str,
) {
    let brokers = leaders.into_iter().filter_map(|id| image.broker(id));
    let reachable = Vec::from_iter(brokers.filter_map(|it| Some((it, it.endpoint(listener)?))));
    if reachable.is_empty() {
        return out.no_tags();
    }
    out.one_tag(0, |out| {
        out.length(Some(reachable.len()));
        for (broker, endpoint) in reachable {
            out.bytes.put_i32(broker.id.0);
            out.string(Some(endpoint.host.as_bytes()));
            out.bytes.put_i32(endpoint.port.into());
            out.string(broker.rack.as_deref().map(str::as_bytes));
            out.no_tags();
        }
    })
}
