//! OAUTHBEARER, with an identity provider of the test's own on loopback.

use std::{
    fs,
    io::{BufRead, BufReader, Read, Write},
    net::TcpListener,
    sync::{Arc, Mutex},
    thread,
};

use base64::{Engine, prelude::BASE64_URL_SAFE_NO_PAD as BASE64};
use ring::{
    rand::SystemRandom,
    signature::{ECDSA_P256_SHA256_FIXED_SIGNING as ES256, EcdsaKeyPair, KeyPair},
};
use ringmill_client::{
    Admin, Config,
    admin::{Operation, ResourceType},
};
use ringmill_tests::now_ms;
use serde_json::{Value, json};

use super::{SecuredBroker, allow, assert_round_trip, refusal, run};

const TOKEN_URL: &str = "sasl.oauthbearer.token.endpoint.url";

struct Signer(&'static str, EcdsaKeyPair);

impl Signer {
    fn new(id: &'static str) -> Signer {
        let document = EcdsaKeyPair::generate_pkcs8(&ES256, &SystemRandom::new()).unwrap();
        Signer(
            id,
            EcdsaKeyPair::from_pkcs8(&ES256, document.as_ref(), &SystemRandom::new()).unwrap(),
        )
    }

    fn key_set(&self) -> String {
        let (x, y) = self.1.public_key().as_ref()[1..].split_at(32);
        let key = json!({"kty": "EC", "crv": "P-256", "kid": self.0, "x": BASE64.encode(x), "y": BASE64.encode(y)});
        json!({"keys": [{"kty": "unheard of"}, key]}).to_string()
    }

    /// A good token for ada, but for `changes`.
    fn token(&self, algorithm: &str, changes: Value) -> String {
        let mut claims = json!({"sub": "ada", "iss": "mill", "aud": ["other", "kafka"], "exp": now_ms() / 1000 + 600});
        claims.as_object_mut().unwrap().extend(changes.as_object().unwrap().clone());
        let signed = [json!({"alg": algorithm, "kid": self.0}), claims]
            .map(|it| BASE64.encode(it.to_string()))
            .join(".");
        format!(
            "{signed}.{}",
            BASE64.encode(self.1.sign(&SystemRandom::new(), signed.as_bytes()).unwrap())
        )
    }
}

fn with_tokens(keys_url: String) -> (SecuredBroker, Config) {
    let guarded = (SecuredBroker::new("SASL_PLAINTEXT")
        .with_acls()
        .set("sasl.enabled.mechanisms", "OAUTHBEARER"))
    .set("listener.name.safe.sasl.oauthbearer.jwks.endpoint.url", keys_url)
    .set("sasl.oauthbearer.jwks.endpoint.retry.backoff.max.ms", 0)
    .set("sasl.oauthbearer.expected.audience", "kafka")
    .set("sasl.oauthbearer.expected.issuer", "mill");
    let config = guarded.config().set("sasl.mechanism", "OAUTHBEARER");
    (guarded, config)
}

#[test]
fn a_token_needs_a_known_signature_and_every_claim() {
    let (signer, directory) = (Signer::new("one"), tempfile::tempdir().unwrap());
    let [keys, token] = ["keys", "token"].map(|name| directory.path().join(name));
    fs::write(&keys, signer.key_set()).unwrap();
    let (guarded, config) = with_tokens(format!("file://{}", keys.display()));
    let (broker, config) =
        (guarded.setup.start(), config.set(TOKEN_URL, format!("file:{}", token.display())));
    let (now, with) = (now_ms() / 1000, |changes| signer.token("ES256", changes));
    let cases = [
        (Signer::new("one").token("ES256", json!({})), "no known key"),
        (signer.token("none", json!({})), "no known key"),
        (signer.token("HS256", json!({})), "no known key"),
        (with(json!({"exp": now - 60})), "has expired"),
        (with(json!({"exp": "never"})), "has no expiry"),
        (with(json!({"nbf": now + 600})), "not valid yet"),
        (with(json!({"iss": null})), "another issuer"),
        (with(json!({"aud": "other"})), "another audience"),
        (with(json!({"sub": " "})), "no subject"),
        ("a.b".to_owned(), "token is malformed"),
    ];
    run(async {
        for (text, logged) in cases {
            let before = broker.process.lines_with(logged).len();
            fs::write(&token, text).unwrap();
            assert!(refusal(&config).await.contains("invalid_token"));
            ringmill_tests::wait_until(logged, || broker.process.lines_with(logged).len() > before);
        }
        fs::write(&token, with(json!({"aud": "kafka", "exp": 1e300})) + "\r\n").unwrap();
        Admin::new(&config).await.unwrap();
    });
}

#[test]
fn a_client_gets_its_token_from_the_provider_and_the_broker_follows_a_new_key() {
    let (signer, server) =
        (Arc::new(Mutex::new(Signer::new("one"))), TcpListener::bind("127.0.0.1:0").unwrap());
    let (url, current) = (format!("http://{}", server.local_addr().unwrap()), signer.clone());
    thread::spawn(move || {
        for mut stream in server.incoming().map(Result::unwrap) {
            let mut reader = BufReader::new(&stream);
            let head = Vec::from_iter(
                reader.by_ref().lines().map(Result::unwrap).take_while(|line| !line.is_empty()),
            );
            let length =
                head.iter().find_map(|line| line.strip_prefix("Content-Length: ")?.parse().ok());
            let form = std::io::read_to_string(reader.take(length.unwrap_or(0))).unwrap();
            let is_known = head.contains(&"Authorization: Basic YXBwOnNlY3JldA==".to_owned());
            let signer = current.lock().unwrap();
            let (status, body) = match head[0].as_str() {
                "GET /keys HTTP/1.1" => (200, signer.key_set()),
                "POST /token HTTP/1.1" if is_known && form == "grant_type=client_credentials&scope=a+b" => {
                    (200, json!({"access_token": signer.token("ES256", json!({})), "expires_in": 600}).to_string())
                }
                _ => (401, String::new()),
            };
            _ = stream.write_all(
                format!("HTTP/1.1 {status} -\r\nContent-Length: {}\r\n\r\n{body}", body.len())
                    .as_bytes(),
            );
        }
    });
    let (guarded, config) = with_tokens(format!("{url}/keys"));
    let _broker = guarded.setup.start();
    let with_secret = |secret| {
        (config.clone().set(TOKEN_URL, format!("{url}/token")).set("sasl.oauthbearer.scope", "a b"))
            .set("sasl.oauthbearer.client.credentials.client.id", "app")
            .set("sasl.oauthbearer.client.credentials.client.secret", secret)
    };
    guarded.administer(async |admin| {
        admin.create_acls(&[allow("ada", Operation::All, ResourceType::Topic, "*")]).await.unwrap();
        assert_round_trip(&with_secret("secret"), ("before", 0), &[b"v"]).await;
        *signer.lock().unwrap() = Signer::new("two");
        assert_round_trip(&with_secret("secret"), ("after", 0), &[b"v"]).await;
        assert!(refusal(&with_secret("guess")).await.contains("HTTP status 401"));
    });
}

#[test]
fn keys_that_could_not_be_read_are_asked_for_again_without_a_login() {
    let server = TcpListener::bind("127.0.0.1:0").unwrap();
    let (guarded, _) = with_tokens(format!("http://{}/keys", server.local_addr().unwrap()));
    let provider = thread::spawn(move || {
        for (status, body) in [(503, ""), (200, "no JSON"), (200, r#"{"keys": []}"#)] {
            let mut stream = server.accept().unwrap().0;
            BufReader::new(&stream).lines().find(|line| line.as_ref().unwrap().is_empty());
            let length = body.len();
            write!(stream, "HTTP/1.1 {status} -\r\nContent-Length: {length}\r\n\r\n{body}")
                .unwrap();
        }
    });
    let broker = guarded.setup.start();
    ringmill_tests::wait_until("a third attempt", || provider.is_finished());
    assert_eq!(broker.process.lines_with("cannot get the keys for tokens").len(), 2);
}
