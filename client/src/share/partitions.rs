//! A share consumer's subscription, the partitions that it was assigned, and their leaders. No I/O.

use std::{
    collections::{BTreeMap, BTreeSet},
    rc::Rc,
    sync::Arc,
};

use ringmill_core::BrokerId;
use uuid::Uuid;

use crate::{TopicPartition, cluster::Metadata};

/// Share groups name topics only by id.
pub type PartitionId = (Uuid, i32);

#[derive(Default)]
pub struct Partitions {
    subscription: BTreeSet<Rc<str>>,
    /// Whether metadata has been seen for this subscription, and so any fault of it.
    is_checked: bool,
    assigned: BTreeSet<PartitionId>,
    /// Those that are assigned, subscribed and have a known leader.
    led: BTreeMap<BrokerId, BTreeSet<PartitionId>>,
    names: BTreeMap<Uuid, Arc<str>>,
}

impl Partitions {
    pub fn subscription(&self) -> &BTreeSet<Rc<str>> {
        &self.subscription
    }

    pub fn subscribe(&mut self, topics: BTreeSet<Rc<str>>) {
        let names = &self.names;
        for led in self.led.values_mut() {
            led.retain(|(id, _)| topics.contains(&*names[id]));
        }
        (self.subscription, self.is_checked) = (topics, false);
    }

    pub fn assign(&mut self, assigned: BTreeSet<PartitionId>) {
        self.led.values_mut().for_each(|led| led.retain(|partition| assigned.contains(partition)));
        self.assigned = assigned;
    }

    pub fn assignment(&self) -> Vec<TopicPartition> {
        let named = self.assigned.iter().filter_map(|(id, index)| {
            let name = self.name(id).filter(|name| self.is_subscribed(name))?;
            Some(TopicPartition::new(name, *index))
        });
        Vec::from_iter(BTreeSet::from_iter(named))
    }

    pub fn name(&self, id: &Uuid) -> Option<&Arc<str>> {
        self.names.get(id)
    }

    pub fn is_subscribed(&self, topic: &str) -> bool {
        self.subscription.contains(topic)
    }

    pub fn led_by(&self, broker: BrokerId) -> &BTreeSet<PartitionId> {
        static NONE: BTreeSet<PartitionId> = BTreeSet::new();
        self.led.get(&broker).unwrap_or(&NONE)
    }

    pub fn leaders(&self) -> impl Iterator<Item = BrokerId> {
        self.led.iter().filter(|(_, led)| !led.is_empty()).map(|(&broker, _)| broker)
    }

    pub fn needs_metadata(&self) -> bool {
        let led: usize = self.led.values().map(BTreeSet::len).sum();
        !self.subscription.is_empty() && (!self.is_checked || led < self.assigned.len())
    }

    /// `asked` is the subscription as it was when the request was made.
    pub fn take_metadata(&mut self, asked: &BTreeSet<Rc<str>>, metadata: &Metadata) {
        self.is_checked = *asked == self.subscription;
        let known = BTreeSet::from_iter(self.led.values().flatten().copied());
        for name in &self.subscription {
            let Ok(topic) = metadata.topic(name) else { continue };
            let id = Uuid::from_u128(topic.id);
            self.names.entry(id).or_insert_with(|| Arc::from(&**name));
            for &partition in self.assigned.range((id, 0)..=(id, i32::MAX)) {
                let leader = topic.leaders.get(partition.1 as usize).copied().flatten();
                if let Some(leader) = leader.filter(|_| !known.contains(&partition)) {
                    self.led.entry(leader).or_default().insert(partition);
                }
            }
        }
    }

    pub fn forget_leader(&mut self, broker: BrokerId, partition: PartitionId) {
        self.led.entry(broker).or_default().remove(&partition);
    }

    pub fn forget_broker(&mut self, broker: BrokerId) {
        self.led.remove(&broker);
    }
}
