//! The manual's way to secure a running cluster, one node at a time.

use std::collections::BTreeMap;

use ringmill_client::{Admin, Config, NewTopic, Producer, ProducerRecord, admin::ScramMechanism};
use ringmill_tests::{Cluster, Port};

use super::{AUTHORIZER, Authority, as_user, config, jaas, read, run};

const SCRAM: &str = "SCRAM-SHA-256";

/// After each restart the controller must decide, and all three replicas must take a record.
fn roll(
    cluster: &mut Cluster,
    (client, written): (&Config, &mut u8),
    settings: impl Fn(i32) -> Vec<(&'static str, String)>,
) {
    for id in 1..=3 {
        cluster.stop(id);
        let node = cluster.nodes.get_mut(&id).unwrap();
        node.setup = node.setup.clone().set_all(settings(id));
        cluster.restart(&[id]);
        run(async {
            Admin::new(client)
                .await
                .unwrap()
                .create_topic(NewTopic::new(&format!("t{written}")))
                .await
                .unwrap();
            let producer = Producer::new(client).await.unwrap();
            producer
                .send(ProducerRecord::new("t").value(&[*written]))
                .await
                .unwrap()
                .await
                .unwrap();
        });
        *written += 1;
    }
}

#[test]
fn three_rolling_restarts_secure_every_listener() {
    let authority = Authority::new();
    let (keystore, truststore) = (authority.keystore("node", "/CN=node"), authority.truststore());
    let mut cluster = Cluster::start(&Cluster::COMBINED, &[("min.insync.replicas", "3")]);
    let ports = BTreeMap::from([1, 2, 3].map(|id| (id, [Port::free(), Port::free()])));
    let old = BTreeMap::from([1, 2, 3].map(|id| {
        let node = &cluster.nodes[&id];
        (
            id,
            format!(
                "PLAINTEXT://{},CONTROLLER://{}",
                node.setup.address(),
                node.controller_address()
            ),
        )
    }));
    let new =
        |id| format!("SASL_SSL://{},QUORUM://{}", ports[&id][0].address(), ports[&id][1].address());
    let plain = config(cluster.servers());
    run(async {
        let admin = Admin::new(&plain).await.unwrap();
        admin.create_topic(NewTopic::new("t").replication_factor(3)).await.unwrap();
        admin.set_password("node", ScramMechanism::Sha256, "hunter2", 4096).await.unwrap();
    });
    let mut written = 0;
    roll(&mut cluster, (&plain, &mut written), |id| {
        let map = "CONTROLLER:PLAINTEXT,QUORUM:SSL";
        let all = [
            ("listeners", &*format!("{},{}", old[&id], new(id))),
            ("listener.security.protocol.map", map),
            ("controller.listener.names", "CONTROLLER,QUORUM"),
            ("inter.broker.listener.name", "PLAINTEXT"),
            ("ssl.keystore.location", &keystore),
            ("ssl.truststore.location", &truststore),
            ("listener.name.quorum.ssl.client.auth", "required"),
            ("sasl.enabled.mechanisms", SCRAM),
            ("sasl.mechanism.inter.broker.protocol", SCRAM),
            ("sasl.jaas.config", &jaas(SCRAM, "node", "hunter2")),
        ];
        all.map(|(key, value)| (key, value.to_owned())).into()
    });

    let servers = Vec::from_iter(ports.values().map(|it| it[0].address().to_string())).join(",");
    let secured = config(servers)
        .set("security.protocol", "SASL_SSL")
        .set("ssl.truststore.location", &truststore);
    let secured = as_user(&secured, SCRAM, "node", "hunter2");
    let voters = Vec::from_iter(ports.iter().map(|(id, it)| format!("{id}@{}", it[1].address())));
    roll(&mut cluster, (&secured, &mut written), |_| {
        vec![
            ("controller.listener.names", "QUORUM,CONTROLLER".into()),
            ("controller.quorum.voters", voters.join(",")),
            ("inter.broker.listener.name", "SASL_SSL".into()),
        ]
    });
    roll(&mut cluster, (&secured, &mut written), |id| {
        vec![
            ("listeners", new(id)),
            ("controller.listener.names", "QUORUM".into()),
            ("authorizer.class.name", AUTHORIZER.into()),
            ("super.users", "User:node;User:CN=node".into()),
        ]
    });
    let records = run(read(&secured, ("t", 0), written.into()));
    assert_eq!(records.concat(), Vec::from_iter(0..written));
}
