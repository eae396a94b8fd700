//! The coordinators that a broker hosts.
//!
//! To add one, implement [`Coordinator`] for its state machine in a module here, as `groups` does,
//! and list its descriptor in [`ALL`]. Its memory budget, loading and failover, FindCoordinator,
//! and the creation and protection of its internal topic follow from that.

mod groups;
pub mod transactions;

use std::sync::LazyLock;

use ringmill_coordinator::{group::Groups, transaction::Transactions};

use super::coordinator_host::{Coordinator, Descriptor};

pub static ALL: &[Descriptor] = &[Groups::DESCRIPTOR, Transactions::DESCRIPTOR];

/// Kafka keeps the state of share groups there, and its tools take the name for an internal one.
const RESERVED_TOPIC: &str = "__share_group_state";

pub fn by_key_type(key_type: i8) -> Option<&'static Descriptor> {
    ALL.iter().find(|coordinator| coordinator.key_type == key_type)
}

pub fn by_topic(name: &str) -> Option<&'static Descriptor> {
    ALL.iter().find(|coordinator| coordinator.topic == name)
}

pub fn topics() -> &'static [&'static str] {
    static TOPICS: LazyLock<Vec<&str>> = LazyLock::new(|| ALL.iter().map(|it| it.topic).collect());
    &TOPICS
}

pub fn is_internal(topic: &str) -> bool {
    by_topic(topic).is_some() || topic == RESERVED_TOPIC
}

#[cfg(test)]
mod tests {
    use ringmill_config::Settings;

    use super::*;

    #[test]
    fn each_descriptor_has_a_topic_and_a_key_type_of_its_own() {
        let (settings, _) = Settings::load(None, &[]).unwrap();
        for coordinator in ALL {
            assert_eq!(
                (coordinator.topic_settings)(&settings.coordinators).name,
                coordinator.topic
            );
            assert_eq!(by_key_type(coordinator.key_type).unwrap().topic, coordinator.topic);
            assert_eq!(by_topic(coordinator.topic).unwrap().key_type, coordinator.key_type);
        }
    }
}
