//! When a controller listener without an entry in the protocol map is taken for plaintext.

use ringmill_tests::{Port, Setup};

use super::jaas;

const MAP: &str = "listener.security.protocol.map";

#[test]
fn a_node_with_scram_does_not_assume_a_plaintext_controller_listener() {
    let (setup, port) = (Setup::new(), Port::free());
    let (for_clients, for_nodes) =
        (format!("SASL_PLAINTEXT://{}", setup.address()), port.address());
    let combined = (setup.set("listeners", format!("{for_clients},CONTROLLER://{for_nodes}")))
        .set("controller.quorum.voters", format!("1@{for_nodes}"))
        .set("sasl.enabled.mechanisms", "SCRAM-SHA-256")
        .set("sasl.mechanism.inter.broker.protocol", "SCRAM-SHA-256")
        .set("sasl.jaas.config", jaas("SCRAM", "node", "hunter2"));
    let controller = (combined.clone().set("process.roles", "controller"))
        .set("listeners", format!("CONTROLLER://{for_nodes}"));
    let broker = (combined.clone().set("process.roles", "broker").set("node.id", 2))
        .set("listeners", for_clients);
    for setup in [
        combined.clone(),
        controller.clone().set("security.inter.broker.protocol", "SASL_PLAINTEXT"),
        controller.set("sasl.mechanism.controller.protocol", "SCRAM-SHA-256"),
        broker.clone(),
        broker.set(MAP, "SASL_PLAINTEXT:SASL_PLAINTEXT"),
    ] {
        let refusal = setup.spawn().refusal();
        assert!(refusal.contains(MAP) && refusal.contains("CONTROLLER:SASL_SSL"), "{refusal}");
    }
    combined.set(MAP, "CONTROLLER:PLAINTEXT").start().stop();
}
