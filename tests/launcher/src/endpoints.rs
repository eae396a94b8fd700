//! The settings that make nodes a cluster.

use std::net::SocketAddr;

/// Where a node listens. Its roles follow from the listeners that it has.
#[derive(Clone, Copy)]
pub struct Endpoints {
    pub id: i32,
    pub plaintext: Option<SocketAddr>,
    pub ssl: Option<SocketAddr>,
    pub controller: Option<SocketAddr>,
}

impl Endpoints {
    /// This node's settings as a member of `cluster`.
    pub fn settings(&self, cluster: &[Endpoints]) -> [(&'static str, String); 4] {
        let roles = [("broker", self.plaintext.or(self.ssl)), ("controller", self.controller)];
        let roles = roles.iter().filter_map(|(role, address)| address.and(Some(*role)));
        let listeners =
            [("PLAINTEXT", self.plaintext), ("SSL", self.ssl), ("CONTROLLER", self.controller)];
        let listeners =
            listeners.iter().filter_map(|(name, at)| Some(format!("{name}://{}", (*at)?)));
        [
            ("node.id", self.id.to_string()),
            ("process.roles", Vec::from_iter(roles).join(",")),
            ("listeners", Vec::from_iter(listeners).join(",")),
            ("controller.quorum.voters", quorum_voters(cluster)),
        ]
    }
}

/// The value of `controller.quorum.voters`.
pub fn quorum_voters(cluster: &[Endpoints]) -> String {
    let voters = cluster.iter().filter_map(|it| Some(format!("{}@{}", it.id, it.controller?)));
    Vec::from_iter(voters).join(",")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn roles_and_voters_follow_from_the_listeners() {
        let at = |port| Some(SocketAddr::from(([127, 0, 0, 1], port)));
        let cluster = [
            Endpoints { id: 1, plaintext: at(1), ssl: at(2), controller: None },
            Endpoints { id: 2, plaintext: None, ssl: None, controller: at(3) },
        ];
        let values = cluster.map(|node| node.settings(&cluster).map(|(_, value)| value));
        let listeners = "PLAINTEXT://127.0.0.1:1,SSL://127.0.0.1:2";
        assert_eq!(values[0], ["1", "broker", listeners, "2@127.0.0.1:3"]);
        assert_eq!(values[1], ["2", "controller", "CONTROLLER://127.0.0.1:3", "2@127.0.0.1:3"]);
    }
}
