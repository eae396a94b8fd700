use std::time::{Duration, Instant};

use kafka_protocol::{
    ResponseError,
    messages::{ApiVersionsRequest, MetadataRequest, SaslHandshakeRequest},
};
use ringmill_client::{Admin, Config, Error, Producer, ProducerRecord, admin::ScramMechanism};
use ringmill_tests::{Client, frame, wait_until};

use super::{
    SecuredBroker, as_user, assert_no_password_in, assert_round_trip, log_in, password, read,
    refusal, run,
};

const SHA_256: &str = "SCRAM-SHA-256";
const SHA_512: &str = "SCRAM-SHA-512";

fn with_plain() -> SecuredBroker {
    SecuredBroker::new("SASL_PLAINTEXT").with_plain_users(["ada", "bob"])
}

#[test]
fn each_mechanism_takes_the_right_password_alone() {
    let guarded = with_plain().set("sasl.enabled.mechanisms", "PLAIN,SCRAM-SHA-256,SCRAM-SHA-512").set(
        "ringmill.initial.scram.users",
        "SCRAM-SHA-256=[name=ada,password=ada-hunter2], SCRAM-SHA-512=[name=ada,password=\"ada-hunter2\"]",
    );
    let broker = guarded.setup.start();
    run(async {
        for mechanism in ["PLAIN", SHA_256, SHA_512] {
            let config = |user, password| as_user(&guarded.config(), mechanism, user, password);
            assert_round_trip(&config("ada", "ada-hunter2"), (mechanism, 0), &[b"v"]).await;
            let (wrong, unknown) = (
                refusal(&config("ada", "bob-hunter2")).await,
                refusal(&config("eve", "ada-hunter2")).await,
            );
            assert!(
                wrong == unknown && wrong.contains("invalid credentials"),
                "{wrong}; {unknown}"
            );
        }
    });
    broker.process.wait_for_line("User:eve is unknown to SCRAM-SHA-512");
    assert_no_password_in(&guarded.setup.data_dir(), &broker.process.log());
}

#[test]
fn users_outlive_a_restart_and_the_first_one_does_not_come_back() {
    let guarded = (SecuredBroker::new("SASL_PLAINTEXT").set("sasl.enabled.mechanisms", SHA_256))
        .set("metadata.log.max.record.bytes.between.snapshots", 1)
        .set("ringmill.initial.scram.users", "SCRAM-SHA-256=[name=root,password=first]");
    let config = |user, password| as_user(&guarded.config(), SHA_256, user, password);
    let broker = guarded.setup.start();
    run(async {
        let admin = Admin::new(&config("root", "first")).await.unwrap();
        admin.set_password("zoë,=", ScramMechanism::Sha256, "pä ss", 5000).await.unwrap();
    });
    guarded.administer(async |admin| {
        admin.delete_password("root", ScramMechanism::Sha256).await.unwrap();
        let again = admin.delete_password("root", ScramMechanism::Sha256).await;
        assert!(matches!(again, Err(Error::Broker { code: 91, .. })), "{again:?}");
    });
    broker.kill();
    let _broker = guarded.setup.start();
    run(async {
        refusal(&config("root", "first")).await;
        let users =
            Admin::new(&config("zoë,=", "pä ss")).await.unwrap().describe_users(&[]).await.unwrap();
        assert_eq!(users, [("zoë,=".to_owned(), [(ScramMechanism::Sha256, 5000)].into())].into());
    });
}

#[test]
fn a_stranger_gets_kafkas_codes_small_frames_and_little_time() {
    let guarded = with_plain().set("ringmill.authentication.timeout.ms", 1000);
    let broker = guarded.setup.start();
    let connect = || Client::connect(guarded.address());
    let mut silent = connect();

    let mut guesser = connect();
    assert_eq!(log_in(&mut guesser, "ada", "guess"), Err(ResponseError::SaslAuthenticationFailed));
    let mut kerberos = connect();
    let offer = kerberos.call(1, &SaslHandshakeRequest::default().with_mechanism("GSSAPI".into()));
    assert_eq!(
        (offer.error_code, offer.mechanisms),
        (ResponseError::UnsupportedSaslMechanism.code(), vec!["PLAIN".into()])
    );
    let (mut hasty, mut wordy) = (connect(), connect());
    assert_eq!(hasty.call(0, &ApiVersionsRequest::default()).error_code, 0);
    hasty.send(12, &MetadataRequest::default());
    wordy.write(&32_769i32.to_be_bytes());
    for client in [&mut guesser, &mut kerberos, &mut hasty, &mut wordy, &mut silent] {
        assert!(client.is_closed_unanswered());
    }
    for cause in [
        "Metadata instead of logging in",
        "the limit is 32768",
        "ringmill.authentication.timeout.ms",
    ] {
        broker.process.wait_for_line(cause);
    }
}

#[test]
fn the_first_handshake_is_followed_by_bare_messages_and_requests_may_come_right_behind() {
    let guarded = with_plain();
    let _broker = guarded.setup.start();
    let mut client = Client::connect(guarded.address());
    assert_eq!(
        client.call(0, &SaslHandshakeRequest::default().with_mechanism("PLAIN".into())).error_code,
        0
    );
    let message = format!("\0ada\0{}", password("ada"));
    client.write(
        &[
            &(message.len() as i32).to_be_bytes(),
            message.as_bytes(),
            &frame(1, 7, &MetadataRequest::default()),
        ]
        .concat(),
    );
    assert!(client.read_frame().unwrap().is_empty());
    assert!(client.read_frame().unwrap().starts_with(&7i32.to_be_bytes()));
}

#[test]
fn a_session_ends_unless_the_same_user_renews_it() {
    let guarded = with_plain().set("listener.name.safe.plain.connections.max.reauth.ms", 500);
    let broker = guarded.setup.start();
    let [mut renewing, mut lapsing, mut turncoat] = [(); 3].map(|()| guarded.connect_as("ada"));
    assert_eq!(
        log_in(&mut turncoat, "bob", &password("bob")),
        Err(ResponseError::SaslAuthenticationFailed)
    );
    wait_until("the session to end", || {
        lapsing.send(1, &MetadataRequest::default());
        lapsing.is_closed_unanswered()
    });
    broker.process.wait_for_line("its session has ended");
    assert_eq!(log_in(&mut renewing, "ada", &password("ada")), Ok(500));
    assert_eq!(renewing.call(1, &MetadataRequest::default()).brokers.len(), 1);

    run(async {
        let config = as_user(&guarded.config(), "PLAIN", "ada", &password("ada"));
        // Without retries, a lost connection would fail a send.
        let once = config.clone().set("enable.idempotence", false).set("retries", 0);
        let (producer, start, mut sent) = (Producer::new(&once).await.unwrap(), Instant::now(), 0);
        while start.elapsed() < Duration::from_millis(1200) {
            producer.send(ProducerRecord::new("t").value(b"v")).await.unwrap().await.unwrap();
            sent += 1;
        }
        assert_eq!(read(&config, ("t", 0), sent).await.len(), sent);
    });
}

#[test]
fn a_client_refuses_properties_that_would_protect_nothing() {
    let cases = [
        ("ssl.truststore.location=a", "ssl.truststore.location: security.protocol makes no use"),
        (
            "security.protocol=SSL sasl.mechanism=PLAIN",
            "sasl.mechanism: security.protocol makes no use",
        ),
        ("security.protocol=SSL ssl.truststore.type=BKS", "JKS, PKCS12 or PEM"),
        ("security.protocol=SSL ssl.truststore.location=/nowhere", "/nowhere"),
        ("security.protocol=SASL_PLAINTEXT sasl.mechanism=GSSAPI", "no GSSAPI"),
        ("security.protocol=SASL_PLAINTEXT sasl.mechanism=PLAIN", "sasl.jaas.config: PLAIN needs"),
    ];
    run(async {
        for (written, expected) in cases {
            let pairs = written.split(' ').map(|pair| pair.split_once('=').unwrap());
            let config = pairs.fold(
                Config::new().set("bootstrap.servers", "127.0.0.1:1"),
                |it, (name, value)| it.set(name, value),
            );
            let error = Admin::new(&config).await.map(drop).unwrap_err();
            assert!(
                matches!(error, Error::Config { .. }) && error.to_string().contains(expected),
                "{error}"
            );
        }
    });
}
