use std::{
    fs,
    io::{Read, Write},
};

use kafka_protocol::messages::ApiVersionsRequest;
use ringmill_client::{
    Admin, Config, NewTopic,
    admin::{ConfigResource, Operation, ResourceType},
};
use ringmill_tests::{Client, batches::noise};
use rustls::pki_types::{CertificateDer, pem::PemObject};

use super::{Authority, SecuredBroker, allow, assert_round_trip, refusal, run};

fn with_tls(authority: &Authority) -> (SecuredBroker, Config) {
    let guarded = SecuredBroker::new("SSL")
        .set("ssl.keystore.location", authority.keystore("broker", "/CN=broker"));
    let config = guarded.config().set("ssl.truststore.location", authority.truststore());
    (guarded, config)
}

#[test]
fn records_of_all_sizes_pass_small_sockets_and_a_move_to_another_shard() {
    let authority = Authority::new();
    let (guarded, config) = with_tls(&authority);
    let setup = guarded.setup.set("num.partitions", 2).set("socket.send.buffer.bytes", 16_384);
    let broker = setup.log_filter("ringmill_broker=debug").start();
    let sizes = [1, 100, 8000, 16_384, 17_000].into_iter().cycle().take(40).chain([900_000, 3]);
    let values = Vec::from_iter((0..).zip(sizes).map(|(number, size)| noise(number, size)));
    run(async {
        // Connections are dealt out in turn, so these cannot all start at their partitions.
        for (topic, partition, version) in
            [("a", 0, "TLSv1.3"), ("b", 0, "TLSv1.2"), ("a", 1, "TLSv1.3")]
        {
            let config = config.clone().set("ssl.enabled.protocols", version);
            assert_round_trip(&config, (topic, partition), &values).await;
        }
        let mut others = (0..).map(|number| format!("other-{number}"));
        while broker.process.lines_with("moves to shard").is_empty() {
            assert_round_trip(&config, (&others.next().unwrap(), 1), &values[..40]).await;
        }
    });
}

#[test]
fn a_client_checks_the_authority_and_the_host_name() {
    let authority = Authority::new();
    let (guarded, config) = with_tls(&authority);
    let _broker = guarded.setup.start();
    run(async {
        let stranger = Authority::new();
        let reason =
            refusal(&config.clone().set("ssl.truststore.location", stranger.truststore())).await;
        assert!(reason.contains("invalid peer certificate"), "{reason}");
        let by_name =
            config.set("bootstrap.servers", format!("localhost:{}", guarded.address().port()));
        assert!(refusal(&by_name).await.contains("not valid for name"));
        Admin::new(&by_name.set("ssl.endpoint.identification.algorithm", "")).await.unwrap();
    });
    let mut plain = Client::connect(guarded.address());
    plain.send(0, &ApiVersionsRequest::default());
    let mut answer = Vec::new();
    _ = plain.stream.read_to_end(&mut answer);
    assert_eq!((answer.first(), answer.len()), (Some(&21), 7), "it is one alert");
}

#[test]
fn a_certificate_names_the_principal_through_the_mapping_rules() {
    let authority = Authority::new();
    let (guarded, config) = with_tls(&authority);
    let guarded = (guarded.with_acls().set("listener.name.safe.ssl.client.auth", "required"))
        .set("ssl.truststore.location", authority.truststore())
        .set("ssl.principal.mapping.rules", "RULE:^CN=(.*),OU=apps,O=Mill$/$1/L");
    let broker = guarded.setup.start();
    let showing = |keystore| config.clone().set("ssl.keystore.location", keystore);
    guarded.administer(async |admin| {
        admin
            .create_acls(&[allow("ada", Operation::All, ResourceType::Topic, "hers")])
            .await
            .unwrap();
        let ada = Admin::new(&showing(authority.keystore("ada", "/O=Mill/OU=apps/CN=Ada")))
            .await
            .unwrap();
        ada.create_topic(NewTopic::new("hers")).await.unwrap();
        let denial = ada.create_topic(NewTopic::new("his")).await.unwrap_err().to_string();
        assert!(denial.contains("error code 29"), "{denial}");

        assert!(refusal(&config).await.contains("CertificateRequired"));
        let stranger = Authority::new();
        assert!(
            refusal(&showing(stranger.keystore("ada", "/O=Mill/OU=apps/CN=Ada")))
                .await
                .contains("alert")
        );
        assert!(Admin::new(&showing(authority.keystore("bob", "/CN=Bob"))).await.is_err());
    });
    broker.process.wait_for_line("User:ada at 127.0.0.1 is denied Create on Topic his");
    broker.process.wait_for_line("none of ssl.principal.mapping.rules fits CN=Bob");
}

#[test]
fn new_files_are_taken_up_and_broken_ones_are_not() {
    let (old, new) = (Authority::new(), Authority::new());
    let path = old.keystore("served", "/CN=broker");
    let guarded = SecuredBroker::new("SSL")
        .set("ssl.keystore.location", &path)
        .set("ringmill.ssl.reload.interval.ms", 10);
    let broker = guarded.setup.start();
    let trusting = |authority: &Authority| {
        guarded.config().set("ssl.truststore.location", authority.truststore())
    };
    run(async {
        let early = Admin::new(&trusting(&old)).await.unwrap();
        fs::write(&path, "half a file").unwrap();
        broker.process.wait_for_line("keeping the old certificates for listener SAFE");
        Admin::new(&trusting(&old)).await.unwrap();

        fs::copy(new.keystore("broker", "/CN=broker"), &path).unwrap();
        broker.process.wait_for_line("loaded new certificates for listener SAFE");
        Admin::new(&trusting(&new)).await.unwrap();
        refusal(&trusting(&old)).await;
        early.list_topics().await.unwrap();
    });
}

#[test]
fn pem_may_be_inline_or_untidy_and_is_never_described() {
    let authority = Authority::new();
    let pem = fs::read_to_string(authority.keystore("broker", "/CN=broker")).unwrap();
    let (key, chain) = pem.split_at(pem.find("-----BEGIN CERT").unwrap());
    let guarded = SecuredBroker::new("SSL")
        .set("ssl.keystore.key", key.replace('\n', " "))
        .set("ssl.keystore.certificate.chain", chain.replace('\n', ""));
    let _broker = guarded.setup.start();
    let (path, text) =
        (authority.truststore(), fs::read_to_string(authority.truststore()).unwrap());
    fs::write(&path, format!("\u{feff}{}\r\n# a note\r\n", text.replace('\n', "\r\n"))).unwrap();
    run(async {
        let admin =
            Admin::new(&guarded.config().set("ssl.truststore.location", path)).await.unwrap();
        let described = admin
            .describe_configs(&[ConfigResource::Broker(1)], Some(&["ssl.keystore.key"]))
            .await
            .unwrap();
        assert_eq!(described[&ConfigResource::Broker(1)][0].value, None);
    });
}

#[test]
fn a_keystore_that_cannot_serve_stops_the_start_with_the_remedy() {
    let (authority, guarded) = (Authority::new(), SecuredBroker::new("SSL"));
    let [one, other] =
        ["one", "other"].map(|name| fs::read_to_string(authority.keystore(name, "/CN=a")).unwrap());
    let cut = |pem: &str| pem.find("-----BEGIN CERT").unwrap();
    let cases = [
        (b"\xfe\xed\xfe\xed\0\0\0\x02".to_vec(), "cut short"),
        (one.replace("PRIVATE KEY", "ENCRYPTED PRIVATE KEY").into(), "set ssl.key.password"),
        (one[cut(&one)..].into(), "no private key"),
        ([&one[..cut(&one)], &other[cut(&other)..]].concat().into(), "does not belong"),
    ];
    for (bytes, remedy) in cases {
        let path = guarded.setup.home().join("keystore");
        fs::write(&path, bytes).unwrap();
        let refusal =
            guarded.setup.clone().set("ssl.keystore.location", path.display()).spawn().refusal();
        assert!(
            refusal.contains("ssl.keystore.location: ") && refusal.contains(remedy),
            "{refusal}"
        );
    }
}

#[test]
fn a_close_notify_is_answered_while_the_socket_stays_open() {
    let authority = Authority::new();
    let (guarded, _) = with_tls(&authority);
    let _broker = guarded.setup.start();
    let mut roots = rustls::RootCertStore::empty();
    roots.add(CertificateDer::from_pem_file(authority.truststore()).unwrap()).unwrap();
    let request = ringmill_tests::frame(0, 1, &ApiVersionsRequest::default());
    for version in rustls::ALL_VERSIONS {
        // Alone, and in one packet with a last request.
        for last in [&[][..], &request] {
            #[allow(deprecated, reason = "it is the provider that the broker is built with")]
            let config = rustls::ClientConfig::builder_with_protocol_versions(&[version]);
            let config = config.with_root_certificates(roots.clone()).with_no_client_auth();
            let mut tls =
                rustls::ClientConnection::new(config.into(), guarded.address().ip().into())
                    .unwrap();
            let mut socket = Client::connect(guarded.address()).stream;
            tls.complete_io(&mut socket).unwrap();
            tls.writer().write_all(last).unwrap();
            tls.send_close_notify();
            let mut replies = Vec::new();
            // An end without a close_notify would be an error too.
            rustls::Stream::new(&mut tls, &mut socket).read_to_end(&mut replies).unwrap();
            assert_eq!(replies.is_empty(), last.is_empty());
        }
    }
}
