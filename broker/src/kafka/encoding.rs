//! What the replies to Produce, Fetch and ShareFetch have in common.

use std::collections::BTreeSet;

use bytes::BufMut;
use ringmill_controller::metadata::{Broker, Endpoint, Image};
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
    match reachable(&leaders, image, listener).next() {
        Some(_) => out.one_tag(0, |out| put_endpoints(out, &leaders, image, listener)),
        None => out.no_tags(),
    }
}

pub fn put_endpoints(
    out: &mut Writer<'_>,
    leaders: &BTreeSet<BrokerId>,
    image: &Image,
    listener: &str,
) {
    out.array(Vec::from_iter(reachable(leaders, image, listener)), |out, (broker, endpoint)| {
        out.bytes.put_i32(broker.id.0);
        out.string(Some(endpoint.host.as_bytes()));
        out.bytes.put_i32(endpoint.port.into());
        out.string(broker.rack.as_deref().map(str::as_bytes));
        out.no_tags();
    })
}

fn reachable<'a>(
    ids: &BTreeSet<BrokerId>,
    image: &'a Image,
    listener: &str,
) -> impl Iterator<Item = (&'a Broker, &'a Endpoint)> {
    let brokers = ids.iter().filter_map(|&id| image.broker(id));
    brokers.filter_map(move |it| Some((it, it.endpoint(listener)?)))
}
