//! A network namespace for each node. The sandbox's own holds the clients, and routes between all.

use std::{
    fs,
    net::Ipv4Addr,
    path::{Path, PathBuf},
    process::Command,
};

use ringmill_tests::sandbox::{must, tool};

pub const NODES: [u8; 3] = [1, 2, 3];
pub const BROKER_PORT: u16 = 9092;
pub const CONTROLLER_PORT: u16 = 9093;

pub fn address(node: u8) -> Ipv4Addr {
    Ipv4Addr::new(10, 0, node, 2)
}

pub fn servers(nodes: &[u8]) -> String {
    Vec::from_iter(nodes.iter().map(|&node| format!("{}:{BROKER_PORT}", address(node)))).join(",")
}

/// Where a node sees the clients.
pub fn gateway(node: u8) -> Ipv4Addr {
    Ipv4Addr::new(10, 0, node, 1)
}

/// Packets that are dropped in silence.
pub struct Cut {
    pub from: Ipv4Addr,
    pub to: Ipv4Addr,
    /// With a port, connections that were made the other way go on working.
    pub port: Option<u16>,
}

pub struct Network {
    dir: PathBuf,
}

impl Network {
    pub fn new(dir: &Path) -> Network {
        let network = Network { dir: dir.into() };
        let ip = |mut command: Command, line: &str| must(command.args(line.split(' ')));
        for node in NODES {
            let (namespace, gateway) = (network.namespace(node), gateway(node));
            fs::write(&namespace, "").unwrap();
            must(tool("unshare").args([&format!("--net={}", namespace.display()), "true"]));
            let link = format!("link add node{node} up type veth peer name eth0 netns");
            must(tool("ip").args(link.split(' ')).arg(&namespace));
            ip(tool("ip"), &format!("address add {gateway}/24 dev node{node}"));
            for line in [
                "link set lo up",
                "link set eth0 up",
                &format!("address add {}/24 dev eth0", address(node)),
                &format!("route add default via {gateway}"),
            ] {
                ip(network.on(node, "ip".as_ref()), line);
            }
        }
        fs::write("/proc/sys/net/ipv4/ip_forward", "1").unwrap();
        must(tool("nft").arg(
            "add table ip faults; add counter ip faults dropped; \
             add chain ip faults cuts { type filter hook prerouting priority 0; }",
        ));
        network
    }

    fn namespace(&self, node: u8) -> PathBuf {
        self.dir.join(format!("node-{node}.netns"))
    }

    /// `program` takes the place of the process that this starts, so signals reach it.
    pub fn on(&self, node: u8, program: &Path) -> Command {
        let mut command = tool("nsenter");
        command.arg(format!("--net={}", self.namespace(node).display())).arg(program);
        command
    }

    /// Replaces all earlier cuts, in one step.
    pub fn cut(&self, cuts: impl Iterator<Item = Cut>) {
        let mut script = "flush chain ip faults cuts".to_owned();
        for Cut { from, to, port } in cuts {
            let port = port.map(|port| format!("tcp dport {port}")).unwrap_or_default();
            script += &format!(
                "; add rule ip faults cuts ip saddr {from} ip daddr {to} {port} counter name dropped drop"
            );
        }
        must(tool("nft").arg(script));
    }

    pub fn dropped_packets(&self) -> u64 {
        let listed = must(tool("nft").args(["--json", "list counter ip faults dropped"]));
        let listed: serde_json::Value = serde_json::from_str(&listed).unwrap();
        listed["nftables"][1]["counter"]["packets"].as_u64().unwrap()
    }
}
