//! Nodes that prove themselves to each other.

use ringmill_client::{
    Admin, NewTopic, Producer, ProducerRecord,
    admin::{Operation, ResourceType, ScramMechanism},
};
use ringmill_tests::{Cluster, Port};

use super::{
    AUTHORIZER, Authority, allow, as_user, assert_no_password_in, config, jaas, read, run,
};

const SCRAM: &str = "SCRAM-SHA-256";

#[test]
fn three_brokers_replicate_and_transact_with_tls_scram_and_acls() {
    let authority = Authority::new();
    let (keystore, truststore) = (authority.keystore("node", "/CN=node"), authority.truststore());
    let mut cluster = Cluster::start(
        &Cluster::COMBINED,
        &[
            ("listener.security.protocol.map", "PLAINTEXT:SASL_SSL,CONTROLLER:SASL_SSL"),
            ("ssl.keystore.location", &keystore),
            ("ssl.truststore.location", &truststore),
            ("sasl.enabled.mechanisms", SCRAM),
            ("sasl.mechanism.inter.broker.protocol", SCRAM),
            ("sasl.mechanism.controller.protocol", SCRAM),
            ("sasl.jaas.config", &jaas(SCRAM, "node", "hunter2")),
            ("ringmill.initial.scram.users", "SCRAM-SHA-256=[name=node,password=hunter2]"),
            ("connections.max.reauth.ms", "2000"),
            ("authorizer.class.name", AUTHORIZER),
            ("super.users", "User:node"),
            ("min.insync.replicas", "2"),
            ("transaction.state.log.num.partitions", "1"),
        ],
    );
    let secured = config(cluster.servers())
        .set("security.protocol", "SASL_SSL")
        .set("ssl.truststore.location", &truststore);
    let (root, ada) = (
        as_user(&secured, SCRAM, "node", "hunter2"),
        as_user(&secured, SCRAM, "ada", "ada-hunter2"),
    );
    run(async {
        let admin = Admin::new(&root).await.unwrap();
        admin.create_topic(NewTopic::new("t").partitions(3).replication_factor(3)).await.unwrap();
        admin.set_password("ada", ScramMechanism::Sha256, "ada-hunter2", 4096).await.unwrap();
        let rights = [ResourceType::Topic, ResourceType::TransactionalId]
            .map(|it| allow("ada", Operation::All, it, "t"));
        admin.create_acls(&rights).await.unwrap();
        let producer = Producer::new(&ada.clone().set("transactional.id", "t")).await.unwrap();
        for round in 0..2 {
            // Two of the leaders are not the coordinator, so checks and markers go between brokers.
            producer.begin_transaction().unwrap();
            for partition in 0..3 {
                producer
                    .send(ProducerRecord::new("t").partition(partition).value(&[round]))
                    .await
                    .unwrap();
            }
            producer.commit_transaction().await.unwrap();
            if round == 0 {
                assert_no_password_in(
                    &cluster.nodes[&1].setup.data_dir(),
                    &cluster.process(1).log(),
                );
                cluster.kill(1);
                cluster.restart(&[1]);
            }
        }
        for partition in 0..3 {
            let committed = ada.clone().set("isolation.level", "read_committed");
            assert_eq!(read(&committed, ("t", partition), 2).await, [[0], [1]]);
        }
    });
}

#[test]
fn a_controller_takes_a_broker_only_once_it_has_the_right() {
    let authority = Authority::new();
    let cluster = Cluster::start(
        &["broker,controller"],
        &[
            ("listener.security.protocol.map", "PLAINTEXT:PLAINTEXT,CONTROLLER:SSL"),
            ("ssl.keystore.location", &authority.keystore("node", "/CN=node")),
            ("ssl.truststore.location", &authority.truststore()),
            ("ssl.client.auth", "required"),
            ("authorizer.class.name", AUTHORIZER),
            ("super.users", "User:CN=node;User:ANONYMOUS"),
        ],
    );
    let (port, home) = (Port::free(), tempfile::tempdir_in(env!("CARGO_TARGET_TMPDIR")).unwrap());
    let setup = (cluster.nodes[&1].setup.clone().set("node.id", 2).set("process.roles", "broker"))
        .set("listeners", format!("PLAINTEXT://{}", port.address()))
        .set("log.dirs", home.path().display())
        .set("ssl.keystore.location", authority.keystore("guest", "/CN=guest"));
    let mut guest = setup.spawn();
    guest.wait_for_line("User:CN=guest may not act as a node");
    run(async {
        let admin = Admin::new(&config(cluster.servers())).await.unwrap();
        assert_eq!(admin.describe_cluster().await.unwrap().brokers.len(), 1);
        let right =
            allow("CN=guest", Operation::ClusterAction, ResourceType::Cluster, "kafka-cluster");
        admin.create_acls(&[right]).await.unwrap();
    });
    guest.wait_until_ready().unwrap();
}
