use ringmill_net::{properties::Protocol, sasl::LoginSettings, tls::ClientAuth};

use crate::{Faults, Settings};

const TLS: &str = "listeners=SSL://:1|ssl.keystore.location=a.pem";
const SASL: &str = "listeners=SASL_PLAINTEXT://:1|sasl.enabled.mechanisms=SCRAM-SHA-256";
const OAUTH: &str = "listeners=SASL_PLAINTEXT://:1|sasl.enabled.mechanisms=OAUTHBEARER";
const IN_CLUSTER: &str = "process.roles=broker|controller.quorum.voters=2@a:1|\
                          listener.security.protocol.map=CONTROLLER:PLAINTEXT";
const ACLS: &str = "authorizer.class.name=org.apache.kafka.metadata.authorizer.StandardAuthorizer";
const PLAIN_MODULE: &str = "org.apache.kafka.common.security.plain.PlainLoginModule required";

/// Each part is overrides with bars between them.
fn load(parts: &[&str]) -> Result<(Settings, Vec<String>), Faults> {
    Settings::load(
        None,
        &Vec::from_iter(parts.iter().flat_map(|it| it.split('|')).map(str::to_owned)),
    )
}

#[test]
fn a_listener_and_a_mechanism_have_their_own_values() {
    let jaas = format!(
        "listener.name.in.plain.sasl.jaas.config={PLAIN_MODULE} username=a password=b user_a=b;"
    );
    let (settings, notices) = load(&[
        IN_CLUSTER,
        "listeners=OUT://:1,IN://:2,OLD://:3|security.inter.broker.protocol=sasl_ssl",
        "listener.security.protocol.map=OUT:SSL,IN:SASL_SSL,OLD:SSL,CONTROLLER:SSL",
        "ssl.keystore.location=a.pem|ssl.truststore.location=b.pem|ssl.client.auth=required",
        "listener.name.old.ssl.client.auth=none|ssl.endpoint.identification.algorithm=",
        "sasl.enabled.mechanisms=SCRAM-SHA-512|listener.name.in.sasl.enabled.mechanisms=plain,SCRAM-SHA-256",
        "listener.name.in.scram-sha-256.connections.max.reauth.ms=5|sasl.mechanism.inter.broker.protocol=PLAIN",
        &jaas,
    ])
    .unwrap();
    let security = &settings.security;
    assert_eq!(
        (&*settings.listeners[0].name, settings.listeners[0].protocol),
        ("IN", Protocol::SaslSsl)
    );
    let client_auth =
        ["OUT", "IN", "OLD"].map(|name| security.listeners[name].tls.as_ref().unwrap().1);
    assert_eq!(client_auth, [ClientAuth::Required, ClientAuth::None, ClientAuth::None]);
    let sessions = security.listeners["IN"]
        .mechanisms
        .iter()
        .map(|it| it.max_session.map(|it| it.as_millis()));
    assert!(sessions.eq([None, Some(5)]));
    assert!(
        matches!(&security.to_brokers.login, Some(LoginSettings::Plain { user, .. }) if user == "a")
    );
    let [(_, to_controllers)] = &security.to_controllers[..] else { panic!("there is one") };
    assert!(to_controllers.tls.is_some() && to_controllers.login.is_none());
    assert!(notices.concat().contains("listener.name.in.ssl.client.auth would"), "{notices:?}");
}

#[test]
fn what_would_not_be_enforced_is_refused_by_name_and_without_its_secret() {
    let only_login =
        format!("sasl.enabled.mechanisms=PLAIN|sasl.jaas.config={PLAIN_MODULE} password=hunter2;");
    let cases: &[(&[&str], &str, &str)] = &[
        (&["ssl.client.auth=required"], "ssl.client.auth", "no listener here uses TLS"),
        (&["listeners=SSL://:1"], "ssl.keystore.location", "SSL needs a store"),
        (&[TLS, "ssl.keystore.type=PKCS11"], "ssl.keystore.type", "JKS, PKCS12 or PEM"),
        (&[TLS, "ssl.keystore.key=hunter2"], "ssl.keystore.key", "or ssl.keystore.location"),
        (&[TLS, "ssl.client.auth=requested"], "ssl.client.auth", "ssl.truststore.location"),
        (&[TLS, "ssl.enabled.protocols=TLSv1.1"], "ssl.enabled.protocols", "TLSv1.2"),
        (
            &[TLS, "ssl.cipher.suites=TLS_RSA_WITH_NULL_MD5"],
            "ssl.cipher.suites",
            "TLS_AES_128_GCM_SHA256",
        ),
        (
            &[TLS, "ssl.principal.mapping.rules=RULE:a"],
            "ssl.principal.mapping.rules",
            "RULE:pattern",
        ),
        (
            &[TLS, "listener.name.sls.ssl.client.auth=required"],
            "listener.name.sls.",
            "no listener SLS",
        ),
        (&[TLS, "listener.name.ssl.ssl.clientauth=required"], "listener.name.ssl.", "spelling"),
        (
            &[SASL, "listener.name.sasl_plaintext.ssl.client.auth=required"],
            "listener.name.",
            "has no TLS",
        ),
        (&["listeners=SASL_PLAINTEXT://:1"], "sasl.enabled.mechanisms", "SCRAM-SHA-256"),
        (&[SASL, "sasl.enabled.mechanisms=GSSAPI"], "sasl.enabled.mechanisms", "no GSSAPI"),
        (
            &[SASL, "sasl.enabled.mechanisms=PLAIN|sasl.server.callback.handler.class=my.Own"],
            "sasl.server.callback",
            "user_NAME",
        ),
        (&[SASL, &only_login], "sasl.jaas.config", "user_NAME"),
        (
            &[SASL, "sasl.jaas.config=my.Own required a=hunter2;"],
            "sasl.jaas.config",
            "ScramLoginModule",
        ),
        (
            &[SASL, "sasl.server.callback.handler.class=my.Own"],
            "sasl.server.callback",
            "ringmill user set",
        ),
        (&[SASL, IN_CLUSTER], "sasl.mechanism.inter.broker.protocol", "write one of"),
        (
            &[SASL, IN_CLUSTER, "sasl.mechanism.inter.broker.protocol=PLAIN"],
            "sasl.mechanism.inter",
            "not among",
        ),
        (
            &[SASL, IN_CLUSTER, "sasl.mechanism.inter.broker.protocol=SCRAM-SHA-256"],
            "sasl.jaas.config",
            "username",
        ),
        (&[OAUTH], "sasl.oauthbearer.jwks.endpoint.url", "unsigned"),
        (
            &[OAUTH, "sasl.oauthbearer.jwks.endpoint.url=file:/a"],
            "sasl.oauthbearer.expected.audience",
            "accept any",
        ),
        (&["security.inter.broker.protocol=SSL"], "security.inter.broker.protocol", "has another"),
        (
            &["ringmill.initial.scram.users=SCRAM-SHA-1=[name=a,password=hunter2]"],
            "ringmill.initial",
            "name=NAME",
        ),
        (&["authorizer.class.name=my.Own"], "authorizer.class.name", "StandardAuthorizer"),
        (&["allow.everyone.if.no.acl.found=false"], "allow.everyone", "authorizer.class.name"),
        (&[ACLS, "super.users=User:a,User:b"], "super.users", "semicolons"),
    ];
    for (parts, key, remedy) in cases {
        let message = load(parts).expect_err(key).to_string();
        assert!(message.starts_with(key) && message.contains(remedy), "{parts:?}: {message}");
        assert!(!message.contains('\n') && !message.contains("hunter2"), "{message}");
    }
}
