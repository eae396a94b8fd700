//! TLS, logins and ACLs, against real brokers. `openssl` makes the certificates.

mod acls;
mod cluster;
mod controller_listener;
mod keystores;
mod logins;
mod monitoring;
mod rolling;
mod rules;
mod tls;
mod tokens;
mod truststore;

use std::{
    fs,
    net::SocketAddr,
    path::{Path, PathBuf},
    process::Command,
};

use kafka_protocol::{
    ResponseError,
    messages::{SaslAuthenticateRequest, SaslHandshakeRequest},
};
use ringmill_client::{
    Admin, Config, Consumer, Error, Position, Producer, ProducerRecord,
    admin::{Acl, Operation, PatternType, Permission, ResourceType},
};
use ringmill_tests::{Client, Port, Setup, WAIT_TIMEOUT, outcome};
use tempfile::TempDir;

pub const AUTHORIZER: &str = "org.apache.kafka.metadata.authorizer.StandardAuthorizer";

pub struct Authority(TempDir);

impl Authority {
    pub fn new() -> Authority {
        let authority = Authority(TempDir::new().unwrap());
        authority.request("ca", "/CN=Test authority", &[]);
        authority
    }

    pub fn truststore(&self) -> String {
        self.0.path().join("ca.crt").display().to_string()
    }

    /// A file with a key and its certificate for 127.0.0.1.
    pub fn keystore(&self, name: &str, subject: &str) -> String {
        let signed = [
            "-CA",
            "ca.crt",
            "-CAkey",
            "ca.key",
            "-addext",
            "basicConstraints=CA:FALSE",
            "-addext",
            "subjectAltName=IP:127.0.0.1",
        ];
        let [key, certificate] =
            self.request(name, subject, &signed).map(|path| fs::read(path).unwrap());
        let path = self.0.path().join(format!("{name}.pem"));
        fs::write(&path, [key, certificate].concat()).unwrap();
        path.display().to_string()
    }

    fn request(&self, name: &str, subject: &str, flags: &[&str]) -> [PathBuf; 2] {
        let files = ["key", "crt"].map(|kind| self.0.path().join(format!("{name}.{kind}")));
        let mut openssl = Command::new("openssl");
        openssl.args(
            "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 2".split(' '),
        );
        openssl
            .args(["-subj", subject])
            .args(flags)
            .arg("-keyout")
            .arg(&files[0])
            .arg("-out")
            .arg(&files[1]);
        let output = openssl.current_dir(self.0.path()).output().unwrap();
        assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
        files
    }
}

/// A broker with a listener named SAFE beside its plaintext one.
struct SecuredBroker {
    setup: Setup,
    port: Port,
    protocol: &'static str,
}

impl SecuredBroker {
    fn new(protocol: &'static str) -> SecuredBroker {
        let (setup, port) = (Setup::new(), Port::free());
        let listeners = format!("PLAINTEXT://{},SAFE://{}", setup.address(), port.address());
        let setup = (setup.set("listeners", listeners))
            .set("listener.security.protocol.map", format!("SAFE:{protocol}"))
            .set("connection.failed.authentication.delay.ms", 20)
            .set("group.initial.rebalance.delay.ms", 0)
            .set("offsets.topic.num.partitions", 2)
            .set("transaction.state.log.num.partitions", 2);
        SecuredBroker { setup, port, protocol }
    }

    fn set(self, key: &str, value: impl ToString) -> SecuredBroker {
        SecuredBroker { setup: self.setup.set(key, value), ..self }
    }

    /// The plaintext listener's clients are the super user.
    fn with_acls(self) -> SecuredBroker {
        self.set("authorizer.class.name", AUTHORIZER).set("super.users", "User:ANONYMOUS")
    }

    /// Each has the password that [`password`] gives.
    fn with_plain_users(self, users: impl IntoIterator<Item: AsRef<str>>) -> SecuredBroker {
        let users = users
            .into_iter()
            .map(|it| format!(" user_{}=\"{}\"", it.as_ref(), password(it.as_ref())));
        let jaas = format!(
            "org.apache.kafka.common.security.plain.PlainLoginModule required{};",
            String::from_iter(users)
        );
        self.set("sasl.enabled.mechanisms", "PLAIN")
            .set("listener.name.safe.plain.sasl.jaas.config", jaas)
    }

    fn address(&self) -> SocketAddr {
        self.port.address()
    }

    fn config(&self) -> Config {
        config(self.address()).set("security.protocol", self.protocol)
    }

    /// For the plaintext listener.
    fn administer(&self, work: impl AsyncFnOnce(Admin)) {
        run(async { work(Admin::new(&config(self.setup.address())).await.unwrap()).await })
    }

    /// Logged in with PLAIN.
    fn connect_as(&self, user: &str) -> Client {
        let mut client = Client::connect(self.address());
        log_in(&mut client, user, &password(user)).unwrap();
        client
    }
}

fn config(servers: impl ToString) -> Config {
    Config::new().set("bootstrap.servers", servers).set("retry.backoff.ms", 10)
}

fn run<T>(work: impl Future<Output = T>) -> T {
    ringmill_client::run(Box::pin(work)).unwrap()
}

fn password(user: &str) -> String {
    format!("{user}-hunter2")
}

pub fn jaas(mechanism: &str, user: &str, password: &str) -> String {
    let module =
        if mechanism == "PLAIN" { "plain.PlainLoginModule" } else { "scram.ScramLoginModule" };
    format!(
        r#"org.apache.kafka.common.security.{module} required username="{user}" password="{password}";"#
    )
}

fn as_user(config: &Config, mechanism: &str, user: &str, password: &str) -> Config {
    config
        .clone()
        .set("sasl.mechanism", mechanism)
        .set("sasl.jaas.config", jaas(mechanism, user, password))
}

/// With PLAIN. Gives the session's lifetime in milliseconds.
fn log_in(client: &mut Client, user: &str, password: &str) -> Result<i64, ResponseError> {
    outcome(
        client.call(1, &SaslHandshakeRequest::default().with_mechanism("PLAIN".into())).error_code,
        (),
    )?;
    let message = format!("\0{user}\0{password}");
    let answer =
        client.call(2, &SaslAuthenticateRequest::default().with_auth_bytes(message.into()));
    outcome(answer.error_code, answer.session_lifetime_ms)
}

fn allow(user: &str, operation: Operation, resource: ResourceType, name: &str) -> Acl {
    let (name, principal, host) = (name.to_owned(), format!("User:{user}"), "*".to_owned());
    Acl {
        resource,
        name,
        pattern: PatternType::Literal,
        principal,
        host,
        operation,
        permission: Permission::Allow,
    }
}

/// Why a client cannot be made, which must be a matter of authentication.
async fn refusal(config: &Config) -> String {
    match Admin::new(config).await {
        Err(Error::Authentication { reason, .. }) => reason,
        other => panic!("{:?}", other.map(drop)),
    }
}

/// Writes values to a partition of a topic that is still empty, and requires the same back.
async fn assert_round_trip(config: &Config, (topic, partition): (&str, i32), values: &[&[u8]]) {
    let producer = Producer::new(config).await.unwrap();
    for value in values {
        producer
            .send(ProducerRecord::new(topic).partition(partition).value(value))
            .await
            .unwrap()
            .await
            .unwrap();
    }
    assert!(read(config, (topic, partition), values.len()).await == values);
}

async fn read(config: &Config, (topic, partition): (&str, i32), count: usize) -> Vec<Vec<u8>> {
    let (mut consumer, mut values) = (Consumer::new(config).await.unwrap(), Vec::new());
    consumer.assign(topic, partition, Position::Earliest);
    while values.len() < count {
        let records = consumer.poll(WAIT_TIMEOUT).await.unwrap().expect("there are records left");
        values.extend(records.into_iter().map(|record| record.unwrap().value.unwrap().to_vec()));
    }
    values
}

pub fn assert_no_password_in(directory: &Path, log: &[String]) {
    let files =
        ringmill_tests::snapshot(&directory.join("ringmill-metadata")).into_values().flatten();
    let texts = files.map(|bytes| String::from_utf8_lossy(&bytes).into_owned());
    assert!(texts.chain(log.iter().cloned()).all(|text| !text.contains("hunter2")));
}
