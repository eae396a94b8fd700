//! Reads a file that was written for Kafka's Java clients or for librdkafka.

mod keys;

use std::path::Path;

use ringmill_net::{
    keys::SASL_JAAS_CONFIG,
    properties::{Protocol, read_text_now, variables},
    providers,
    sasl::{Mechanism, jaas},
};

use self::keys::{HARMLESS, RENAMED, RENAMED_VALUES, TAKEN, TLS_PREFERENCES, has};
use crate::{
    environment::Pairs,
    error::{Excerpt, Faults, SettingsError, nearest},
};

const CREDENTIALS: [&str; 2] = ["sasl.username", "sasl.password"];
const VERIFICATION: &str = "enable.ssl.certificate.verification";
/// The client refuses what it does not know under these.
const STRICT_FAMILIES: [&str; 4] = ["ringmill.", "sasl.", "security.", "ssl."];

pub(crate) fn is_known(key: &str) -> bool {
    has(TAKEN, key)
        || has(HARMLESS, key)
        || CREDENTIALS.contains(&key)
        || RENAMED.iter().any(|it| it.0 == key)
}

/// Leaves only what is for Ringmill's client, in Kafka's words. A misspelt key stays, for the client
/// to refuse together with any bad value. Gives a notice if something that may matter was left out.
pub fn translate_client_properties(properties: &mut Pairs) -> Result<Option<String>, Faults> {
    let mut faults = Faults::default();
    for (key, problem) in providers::expand(properties, &variables()).faults {
        faults.add(SettingsError::of_key(&key, problem));
    }
    for (old, new) in RENAMED {
        let Some(mut value) = properties.remove(old) else { continue };
        if old.ends_with(".location") && !new.ends_with(".location") {
            let read =
                read_text_now(Path::new(&value)).map_err(|it| SettingsError::of_key(old, it));
            value = faults.note(read).unwrap_or_default();
        }
        properties.entry(new.to_owned()).or_insert(value);
    }
    for (key, old, new) in RENAMED_VALUES {
        if take(properties, key, old) {
            properties.extend(new.map(|new| (key.to_owned(), new.to_owned())));
        }
    }
    faults.note(join_credentials(properties));
    if !take(properties, VERIFICATION, "true") && properties.remove(VERIFICATION).is_some() {
        let problem = "certificates are always verified; name their authority in ssl.ca.location";
        faults.add(SettingsError::of_key(VERIFICATION, problem));
    }
    let protocol = properties.get("security.protocol").and_then(|it| Protocol::named(it));
    let has_tls = protocol.is_some_and(Protocol::has_tls);
    properties.retain(|key, _| !has(HARMLESS, key) && (has_tls || !has(TLS_PREFERENCES, key)));

    let is_foreign = |key: &String, _: &mut _| {
        let known = TAKEN.split(' ').chain(RENAMED.map(|it| it.0));
        !STRICT_FAMILIES.iter().any(|it| key.starts_with(it)) && nearest(key, known).is_none()
    };
    let mut ignored =
        Vec::from_iter(properties.extract_if(.., is_foreign).map(|it| Excerpt(&it.0).to_string()));
    // A classic member may join such a group.
    if take(properties, "group.protocol", "consumer") {
        ignored.push("group.protocol=consumer".to_owned());
    }
    let notice =
        format!("ignoring properties that the commands have no use for: {}", ignored.join(", "));
    if faults.is_empty() { Ok((!ignored.is_empty()).then_some(notice)) } else { Err(faults) }
}

/// Leaves what secures a connection, and any misspelt key, of properties that have been translated.
pub fn keep_security_properties(properties: &mut Pairs) {
    properties
        .retain(|key, _| !has(TAKEN, key) || STRICT_FAMILIES.iter().any(|it| key.starts_with(it)));
}

/// Removes a key if it has this value.
fn take(properties: &mut Pairs, key: &str, value: &str) -> bool {
    properties.get(key).is_some_and(|it| it.eq_ignore_ascii_case(value))
        && properties.remove(key).is_some()
}

fn join_credentials(properties: &mut Pairs) -> Result<(), SettingsError> {
    let (user, password) = match CREDENTIALS.map(|key| properties.remove(key)) {
        [None, None] => return Ok(()),
        [Some(user), Some(password)] => (user, password),
        _ => {
            return Err(SettingsError::of_key(
                CREDENTIALS[0],
                "it goes together with sasl.password; set both",
            ));
        }
    };
    // Without a mechanism, the client says which there are.
    let mechanism = properties.get("sasl.mechanism").and_then(|it| Mechanism::named(it).ok());
    let entry = jaas::entry(
        mechanism.unwrap_or(Mechanism::Plain),
        [("username", user), ("password", password)],
    );
    properties.entry(SASL_JAAS_CONFIG.to_owned()).or_insert(entry);
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn translated(words: &str) -> Result<(String, Option<String>), Faults> {
        let pairs = words.split(' ').filter_map(|it| it.split_once('='));
        let mut pairs = pairs.map(|(key, value)| (key.into(), value.into())).collect();
        let notice = translate_client_properties(&mut pairs)?;
        Ok((
            Vec::from_iter(pairs.iter().map(|(key, value)| format!("{key}={value}"))).join(" "),
            notice,
        ))
    }

    #[test]
    fn the_spellings_of_librdkafka_become_those_of_kafka() {
        let (kept, notice) = translated(
            "sasl.mechanisms=SCRAM-SHA-256 sasl.username=ada sasl.password=a\"b auto.offset.reset=Smallest \
             ssl.ca.location=probe request.required.acks=0 acks=1 socket.keepalive.enable=true",
        )
        .unwrap();
        let jaas = r#"org.apache.kafka.common.security.scram.ScramLoginModule required "username"="ada" "password"="a\"b";"#;
        let expected = format!(
            "acks=1 auto.offset.reset=earliest sasl.jaas.config={jaas} sasl.mechanism=SCRAM-SHA-256"
        );
        assert_eq!((kept, notice), (expected, None));
        let faults = translated(
            "sasl.username=a enable.ssl.certificate.verification=false ssl.key.location=/nowhere",
        );
        assert_eq!(faults.unwrap_err().lines().count(), 3);
    }

    #[test]
    fn only_a_misspelt_key_or_one_of_security_is_left_to_be_refused() {
        let (kept, notice) = translated(
            "lingre.ms=5 ssl.crl.location=a schema.registry.url=b client.dns.lookup=c ssl.protocol=TLS",
        )
        .unwrap();
        assert_eq!(kept, "lingre.ms=5 ssl.crl.location=a");
        assert!(notice.unwrap().ends_with(": schema.registry.url"));
    }
}
