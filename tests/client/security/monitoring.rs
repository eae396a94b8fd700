//! `/metrics` and `ringmill top` on a secured broker. `curl` is the scraper.

use std::process::Command;

use ringmill_client::admin::{Operation, ResourceType};
use ringmill_tests::{Client, Port, batches::plain, now_ms, ringmill, wait_until};

use super::{Authority, SecuredBroker, allow, jaas, log_in, password};

/// The status and the body.
fn curl(url: &str, flags: &[&str]) -> (u16, String) {
    let mut curl = Command::new("curl");
    curl.args(["--silent", "--noproxy", "*", "--write-out", "%{http_code}", url]).args(flags);
    let mut body = String::from_utf8(curl.output().unwrap().stdout).unwrap();
    (body.split_off(body.len() - 3).parse().unwrap(), body)
}

fn value(metrics: &str, series: &str) -> f64 {
    let value = metrics.lines().find_map(|line| line.strip_prefix(series));
    value.unwrap_or_else(|| panic!("no {series}")).trim().parse().unwrap()
}

#[test]
fn metrics_take_tls_a_certificate_and_a_login_and_the_probes_take_none() {
    let (authority, port) = (Authority::new(), Port::free());
    let secured = SecuredBroker::new("SSL")
        .set("ssl.keystore.type", "PEM")
        .set("ssl.truststore.type", "PEM")
        .set("ssl.keystore.location", authority.keystore("broker", "/CN=broker"))
        .set("ssl.truststore.location", authority.truststore())
        .set("ssl.client.auth", "required")
        .set("ringmill.http.listener", port.address())
        .set("ringmill.http.ssl.listener", "safe")
        .set("ringmill.http.username", "prometheus")
        .set("ringmill.http.password", "hunter2:é");
    let broker = secured.setup.start();
    let [plain, https] = ["http", "https"].map(|it| format!("{it}://{}", port.address()));
    let (metrics, truststore) = (format!("{https}/metrics"), authority.truststore());
    let certificate = authority.keystore("scraper", "/CN=scraper");
    let tls = ["--cacert", &truststore, "--cert", &certificate];
    let login = ["--user", "prometheus:hunter2:é"];

    assert_eq!(curl(&format!("{plain}/readyz"), &[]).0, 200);
    assert_eq!(curl(&format!("{https}/healthz"), &tls).0, 200);
    assert_eq!(curl(&format!("{plain}/metrics"), &login).0, 403);
    assert_eq!(curl(&metrics, &tls).0, 401);
    assert_eq!(curl(&metrics, &[&tls[..], &["--user", "prometheus:hunter2"]].concat()).0, 401);
    assert_eq!(curl(&metrics, &[&tls[..2], &login].concat()).0, 0);
    let scrape = || curl(&metrics, &[&tls[..], &login].concat()).1;
    let failures = r#"ringmill_failed_authentications_total{listener="http"}"#;
    wait_until("both failures", || value(&scrape(), failures) == 2.0);
    let expiry =
        value(&scrape(), r#"ringmill_certificate_expiry_timestamp_seconds{keystore="SAFE"}"#);
    assert!((1.9..=2.0).contains(&((expiry - now_ms() as f64 / 1000.0) / 86_400.0)), "{expiry}");
    assert_eq!(broker.process.lines_with("hunter2"), [""; 0]);
}

#[test]
fn failed_logins_and_throttling_are_counted_and_top_needs_its_rights() {
    let port = Port::free();
    let secured = SecuredBroker::new("SASL_PLAINTEXT").with_acls().with_plain_users(["ada"]);
    let secured = secured.set("ringmill.http.listener", port.address());
    let broker = secured.setup.start();
    let scrape = || curl(&format!("http://{}/metrics", port.address()), &[]).1;
    log_in(&mut Client::connect(secured.address()), "ada", "guess").unwrap_err();
    let failures = r#"ringmill_failed_authentications_total{listener="SAFE"}"#;
    wait_until("the failure", || value(&scrape(), failures) == 1.0);

    let as_ada = |words: &str| {
        let login = format!("sasl.jaas.config={}", jaas("PLAIN", "ada", &password("ada")));
        let mut command = ringmill(&[]);
        command.args(words.split(' ')).arg("--bootstrap-server").arg(secured.address().to_string());
        for property in ["security.protocol=SASL_PLAINTEXT", "sasl.mechanism=PLAIN", &login] {
            command.args(["--command-property", property]);
        }
        command.output().unwrap()
    };
    for operation in [Operation::Describe, Operation::DescribeConfigs] {
        let refusal = as_ada("top --interval 0.1");
        assert!(String::from_utf8_lossy(&refusal.stderr).contains("Describe and DescribeConfigs"));
        assert_eq!((refusal.status.code(), refusal.stdout.len()), (Some(1), 0));
        let acl = allow("ada", operation, ResourceType::Cluster, "kafka-cluster");
        secured.administer(async |admin| admin.create_acls(&[acl]).await.unwrap());
    }
    wait_until("the right", || as_ada("top --interval 0.1").status.success());

    let acl = allow("ada", Operation::AlterConfigs, ResourceType::Cluster, "kafka-cluster");
    secured.administer(async |admin| admin.create_acls(&[acl]).await.unwrap());
    wait_until("the quota", || {
        as_ada("quota set --user ANONYMOUS producer_byte_rate=1000").status.success()
    });
    assert!(broker.process.wait_for_line("changed the quota").contains(r#"principal="User:ada""#));
    let topic = broker.connect().create_topic(1);
    broker.connect().produce(&topic, 0, plain(["v".repeat(5000)])).unwrap();
    assert_eq!(
        value(&scrape(), r#"ringmill_throttled_requests_total{quota="producer_byte_rate"}"#),
        1.0
    );
    assert!(
        value(&scrape(), r#"ringmill_throttle_seconds_total{quota="producer_byte_rate"}"#) > 1.0
    );
    broker.process.wait_for_line("is throttled by its quota producer_byte_rate");
    assert_eq!(broker.process.lines_with("hunter2"), [""; 0]);
}
