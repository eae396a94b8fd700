//! The limit on the connections from one address.

use std::{
    collections::{BTreeMap, btree_map::Entry},
    net::IpAddr,
    sync::{Arc, Mutex, OnceLock},
};

use ringmill_core::runtime::Network;

type CountsByAddress = Arc<Mutex<BTreeMap<IpAddr, AddressCount>>>;

#[derive(Default)]
pub struct Addresses {
    counts: CountsByAddress,
    overrides: OnceLock<BTreeMap<IpAddr, usize>>,
}

#[derive(Default)]
struct AddressCount {
    connections: usize,
    was_refused: bool,
}

/// One connection's part of its address's count.
pub struct AddressPermit {
    counts: CountsByAddress,
    address: IpAddr,
}

impl Addresses {
    /// Looks up the hosts of `max.connections.per.ip.overrides`.
    pub async fn resolve(&self, network: &dyn Network, overrides: &[(String, usize)]) {
        let mut limits = BTreeMap::new();
        for (host, limit) in overrides {
            match network.resolve(host, 0).await {
                Ok(found) => limits.extend(found.iter().map(|it| (it.ip().to_canonical(), *limit))),
                Err(error) => tracing::error!(
                    "{host:?} of max.connections.per.ip.overrides has no address: {error}"
                ),
            }
        }
        _ = self.overrides.set(limits);
    }

    pub fn admit(&self, address: IpAddr, usual_limit: usize) -> Option<AddressPermit> {
        let address = address.to_canonical();
        let limit = *self.overrides.get().and_then(|it| it.get(&address)).unwrap_or(&usual_limit);
        if limit == 0 {
            tracing::debug!("refusing a connection from {address}, which may have none");
            return None;
        }
        let mut counts = self.counts.lock().expect("a panic ends the process");
        let count = counts.entry(address).or_default();
        if count.connections >= limit {
            if !std::mem::replace(&mut count.was_refused, true) {
                tracing::warn!(
                    "refusing connections from {address} beyond {limit}; see max.connections.per.ip"
                );
            }
            return None;
        }
        count.connections += 1;
        Some(AddressPermit { counts: self.counts.clone(), address })
    }
}

impl Drop for AddressPermit {
    fn drop(&mut self) {
        let mut counts = self.counts.lock().expect("a panic ends the process");
        if let Entry::Occupied(mut count) = counts.entry(self.address) {
            count.get_mut().connections -= 1;
            if count.get().connections == 0 {
                count.remove();
            }
        }
    }
}
