//! The byte rates that users and client ids are held to.

use imbl::OrdMap;

use crate::tagged::payloads;

payloads! {
    /// Whom a quota is for. At least one part is not [`Party::Absent`].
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

    #[derive(Copy)]
    pub enum Traffic {
        Produce,
        Fetch,
    }

    pub struct QuotaChange {
        pub entity: Entity,
        /// In bytes a second. `None` lifts the limit.
        pub rates: Vec<(Traffic, Option<u64>)>,
    }
}

/// Bytes a second, by [`Traffic`].
pub type Rates = [Option<u64>; 2];

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Quotas(OrdMap<Entity, Rates>);

impl Quotas {
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn iter(&self) -> impl ExactSizeIterator<Item = (&Entity, &Rates)> {
        self.0.iter()
    }

    pub fn of(&self, entity: &Entity) -> Rates {
        self.0.get(entity).copied().unwrap_or_default()
    }

    /// The quota that counts for a client, in Kafka's order of precedence.
    pub fn find(&self, user: &str, client: &str, traffic: Traffic) -> Option<(Entity, u64)> {
        let parties = |name: &str| [Party::Named(name.to_owned()), Party::Default, Party::Absent];
        let with_user =
            |user: Party| parties(client).map(|client| Entity { user: user.clone(), client });
        let mut entities = parties(user).into_iter().flat_map(with_user);
        entities.find_map(|entity| self.of(&entity)[traffic as usize].map(|rate| (entity, rate)))
    }

    pub(super) fn set(&mut self, entity: Entity, rates: Rates) {
        _ = match rates == Rates::default() {
            true => self.0.remove(&entity),
            false => self.0.insert(entity, rates),
        };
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
            quotas.set(entity.clone(), [Some(rate), None]);
            assert_eq!(quotas.find("ada", "app", Traffic::Produce), Some((entity, rate)));
            assert_eq!(quotas.find("ada", "app", Traffic::Fetch), None);
        }
        assert_eq!(quotas.find("bob", "other", Traffic::Produce).map(|it| it.1), Some(4));
    }
}
