//! The rates that users, client ids and addresses are held to.

use std::{fmt, net::IpAddr};

use imbl::OrdMap;
use ringmill_core::summary::Quoted;

use crate::tagged::payloads;

payloads! {
    /// The clients that a quota is for. At least one part is not [`Party::Absent`].
    #[derive(Default, PartialOrd, Ord)]
    pub struct Entity {
        pub user: Party,
        pub client: Party,
    }

    #[derive(Default, PartialOrd, Ord)]
    pub enum Party {
        /// All of them share the quota.
        #[default]
        Absent,
        /// Each that has no quota of its own gets one like this.
        Default,
        Named(String),
    }

    #[derive(PartialOrd, Ord)]
    pub enum QuotaEntity {
        Client(Entity),
        /// In its canonical form. `None` is each address that has no quota of its own.
        Ip(Option<String>),
    }

    #[derive(Copy, PartialOrd, Ord)]
    pub enum QuotaType {
        /// Bytes a second, as is the next.
        Produce,
        Fetch,
        /// Percent of one shard's time.
        Request,
        /// Partitions that are created or deleted in a second.
        ControllerMutation,
        /// New connections a second. It is the only type for an address.
        Connection,
    }

    /// The bits of a number above zero.
    #[derive(Copy)]
    pub struct Rate(u64);

    pub struct QuotaChange {
        pub entity: QuotaEntity,
        /// `None` lifts the limit.
        pub rates: Vec<(QuotaType, Option<Rate>)>,
    }

    /// The types that metadata version 3 has.
    #[derive(Copy)]
    pub enum Traffic {
        Produce,
        Fetch,
    }

    /// A change as metadata version 3 has it.
    pub struct ByteRateChange {
        pub entity: Entity,
        pub rates: Vec<(Traffic, Option<u64>)>,
    }
}

/// By [`QuotaType`].
pub type Rates = [Option<Rate>; QuotaType::ALL.len()];
/// By [`Traffic`].
pub type ByteRates = [Option<u64>; 2];

impl QuotaType {
    pub const ALL: [QuotaType; 5] = [
        QuotaType::Produce,
        QuotaType::Fetch,
        QuotaType::Request,
        QuotaType::ControllerMutation,
        QuotaType::Connection,
    ];

    /// Kafka's name for the quota.
    pub fn key(self) -> &'static str {
        match self {
            QuotaType::Produce => "producer_byte_rate",
            QuotaType::Fetch => "consumer_byte_rate",
            QuotaType::Request => "request_percentage",
            QuotaType::ControllerMutation => "controller_mutation_rate",
            QuotaType::Connection => "connection_creation_rate",
        }
    }

    fn traffic(self) -> Option<Traffic> {
        match self {
            QuotaType::Produce => Some(Traffic::Produce),
            QuotaType::Fetch => Some(Traffic::Fetch),
            _ => None,
        }
    }
}

impl Rate {
    pub fn new(value: f64) -> Rate {
        Rate(value.to_bits())
    }

    pub fn get(self) -> f64 {
        f64::from_bits(self.0)
    }
}

/// The keys with their values, for the log.
impl fmt::Display for QuotaEntity {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let part = |kind, party: &Party| match party {
            Party::Absent => None,
            Party::Default => Some(format!("each {kind}")),
            Party::Named(name) => Some(format!("{kind} {}", Quoted(name))),
        };
        let parts = match self {
            QuotaEntity::Client(it) => [part("user", &it.user), part("client", &it.client)],
            QuotaEntity::Ip(it) => {
                [part("address", &it.clone().map_or(Party::Default, Party::Named)), None]
            }
        };
        f.write_str(&Vec::from_iter(parts.into_iter().flatten()).join(" with "))
    }
}

impl fmt::Display for QuotaChange {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let rates = self.rates.iter().map(|(kind, rate)| (kind.key(), rate.map(Rate::get)));
        f.debug_map().entries(rates).finish()
    }
}

impl QuotaChange {
    /// `None` if metadata version 3 cannot express it.
    pub fn as_byte_rates(&self) -> Option<ByteRateChange> {
        let QuotaEntity::Client(entity) = &self.entity else { return None };
        let convert = |&(kind, rate): &(QuotaType, Option<Rate>)| {
            Some((kind.traffic()?, rate.map(|it| it.get() as u64)))
        };
        let rates = self.rates.iter().map(convert).collect::<Option<_>>()?;
        Some(ByteRateChange { entity: entity.clone(), rates })
    }
}

impl From<ByteRateChange> for QuotaChange {
    fn from(ByteRateChange { entity, rates }: ByteRateChange) -> QuotaChange {
        let convert = |(traffic, rate): (Traffic, Option<u64>)| {
            (QuotaType::ALL[traffic as usize], rate.map(|it| Rate::new(it as f64)))
        };
        let rates = rates.into_iter().map(convert).collect();
        QuotaChange { entity: QuotaEntity::Client(entity), rates }
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Quotas {
    by_entity: OrdMap<QuotaEntity, Rates>,
    /// By type, how many entities have one.
    counts: [usize; QuotaType::ALL.len()],
}

impl Quotas {
    pub fn is_empty(&self) -> bool {
        self.by_entity.is_empty()
    }

    pub fn has(&self, kind: QuotaType) -> bool {
        self.counts[kind as usize] > 0
    }

    pub fn has_only_byte_rates(&self) -> bool {
        QuotaType::ALL.into_iter().all(|kind| kind.traffic().is_some() || !self.has(kind))
    }

    pub fn iter(&self) -> impl ExactSizeIterator<Item = (&QuotaEntity, &Rates)> {
        self.by_entity.iter()
    }

    pub fn of(&self, entity: &QuotaEntity) -> Rates {
        self.by_entity.get(entity).copied().unwrap_or_default()
    }

    /// The quota that counts for a client, in Kafka's order of precedence.
    pub fn find(&self, user: &str, client: &str, kind: QuotaType) -> Option<(Entity, f64)> {
        if !self.has(kind) {
            return None;
        }
        let parties = |name: &str| [Party::Named(name.to_owned()), Party::Default, Party::Absent];
        let with_user =
            |user: Party| parties(client).map(|client| Entity { user: user.clone(), client });
        parties(user).into_iter().flat_map(with_user).find_map(|entity| {
            let rate = self.of(&QuotaEntity::Client(entity.clone()))[kind as usize]?;
            Some((entity, rate.get()))
        })
    }

    pub fn connection_rate(&self, address: IpAddr) -> Option<f64> {
        if !self.has(QuotaType::Connection) {
            return None;
        }
        let of = |name| self.of(&QuotaEntity::Ip(name))[QuotaType::Connection as usize];
        of(Some(address.to_canonical().to_string())).or_else(|| of(None)).map(Rate::get)
    }

    pub(super) fn set(&mut self, entity: QuotaEntity, rates: Rates) {
        let before = match rates == Rates::default() {
            true => self.by_entity.remove(&entity),
            false => self.by_entity.insert(entity, rates),
        };
        for (count, (old, new)) in
            self.counts.iter_mut().zip(before.unwrap_or_default().iter().zip(rates))
        {
            *count = *count + usize::from(new.is_some()) - usize::from(old.is_some());
        }
    }

    /// Leaves the entity no other quota.
    pub(super) fn set_byte_rates(&mut self, entity: Entity, bytes: ByteRates) {
        let [produce, fetch] = bytes.map(|rate| rate.map(|it| Rate::new(it as f64)));
        self.set(QuotaEntity::Client(entity), [produce, fetch, None, None, None])
    }
}

#[cfg(test)]
mod tests {
    use super::{Party::*, *};

    #[test]
    fn the_most_specific_quota_counts_and_a_user_outranks_a_client() {
        let (ada, app) = (|| Named("ada".into()), || Named("app".into()));
        let strongest_first = [
            (ada(), app()),
            (ada(), Default),
            (ada(), Absent),
            (Default, app()),
            (Default, Default),
            (Default, Absent),
            (Absent, app()),
            (Absent, Default),
        ];
        let mut quotas = Quotas::default();
        for (rate, (user, client)) in (1..).zip(strongest_first.into_iter().rev()) {
            let entity = Entity { user, client };
            quotas.set_byte_rates(entity.clone(), [Some(rate), None]);
            assert_eq!(quotas.find("ada", "app", QuotaType::Produce), Some((entity, rate as f64)));
            assert_eq!(quotas.find("ada", "app", QuotaType::Fetch), None);
        }
        assert_eq!(quotas.find("bob", "other", QuotaType::Produce).map(|it| it.1), Some(4.0));
    }
}
