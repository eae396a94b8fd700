//! The messages of each SASL mechanism, and `sasl.jaas.config`. No input may log in as a SCRAM user.

#![no_main]

use ringmill_net::sasl::{
    jaas::Jaas,
    oauth, read_plain,
    scram::{Client, Hash, Server},
};

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    if let Some((user, password)) = read_plain(input) {
        assert!(!user.is_empty() && input.ends_with(format!("\0{user}\0{password}").as_bytes()));
    }
    if let Some((_, token)) = oauth::read_message(input) {
        assert!(String::from_utf8_lossy(input).contains(token));
    }
    _ = Jaas::parse(&String::from_utf8_lossy(input));

    let (hash, mut messages) = (Hash::Sha256, input.splitn(2, |&byte| byte == b'\n'));
    let (first, second) =
        (messages.next().unwrap_or_default(), messages.next().unwrap_or_default());
    let verifier = |_: &str| hash.verifier(b"a salted password", b"salt", 4096);
    if let Some((server, _)) = Server::start(hash, first, "s", verifier) {
        assert_eq!(server.finish(second), None);
        // With a proof of the right length, so that the checks behind that one are reached.
        assert_eq!(server.finish(&[second, b",p=", &[b'A'; 43], b"="].concat()), None);
    }
    Client::start(hash, "ada", "c".to_owned()).0.prove(input, |salt, _| salt.to_vec());
});
