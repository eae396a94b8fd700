//! What brokers and clients share when they read Kafka's security properties.

use std::{collections::BTreeMap, ffi::OsString, fmt, io::Read, path::Path};

use ringmill_core::runtime::Disk;

/// Far more than any bundle of certificates or keys.
const MAX_FILE_BYTES: u64 = 4 << 20;

/// Gives a property's value, if it is set.
pub type Lookup<'a> = &'a mut dyn FnMut(&'static str) -> Option<String>;

/// It never shows the value, which may be a secret.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{key}: {problem}")]
pub struct PropertyError {
    pub key: &'static str,
    pub problem: String,
}

impl PropertyError {
    pub fn new(key: &'static str, problem: impl ToString) -> PropertyError {
        PropertyError { key, problem: problem.to_string() }
    }
}

/// Text that no log may show.
#[derive(Clone, PartialEq, Eq)]
pub struct Secret(pub String);

impl fmt::Debug for Secret {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("[hidden]")
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Protocol {
    #[default]
    Plaintext,
    Ssl,
    SaslPlaintext,
    SaslSsl,
}

impl Protocol {
    pub const NAMED: [(&str, Protocol); 4] = [
        ("PLAINTEXT", Protocol::Plaintext),
        ("SSL", Protocol::Ssl),
        ("SASL_PLAINTEXT", Protocol::SaslPlaintext),
        ("SASL_SSL", Protocol::SaslSsl),
    ];

    pub fn named(name: &str) -> Option<Protocol> {
        Self::NAMED.iter().find(|(known, _)| known.eq_ignore_ascii_case(name)).map(|it| it.1)
    }

    pub fn has_tls(self) -> bool {
        matches!(self, Protocol::Ssl | Protocol::SaslSsl)
    }

    pub fn has_sasl(self) -> bool {
        matches!(self, Protocol::SaslPlaintext | Protocol::SaslSsl)
    }
}

pub fn items(list: &str) -> impl Iterator<Item = &str> {
    list.split(',').map(str::trim).filter(|item| !item.is_empty())
}

/// The process's environment variables. Tests make their own.
pub type Variables = BTreeMap<String, String>;

pub fn variables() -> Variables {
    let text = |it: OsString| it.to_string_lossy().into_owned();
    std::env::vars_os().map(|(name, value)| (text(name), text(value))).collect()
}

pub(crate) async fn read_file(disk: &dyn Disk, path: &Path) -> Result<Vec<u8>, String> {
    within_limit(path, disk.read(path, 0..MAX_FILE_BYTES + 1).await.map_err(|it| it.to_string())?)
}

/// For a file that settings name, while they are read.
#[allow(clippy::disallowed_types, reason = "there is no runtime yet")]
pub fn read_file_now(path: &Path) -> Result<Vec<u8>, String> {
    let mut bytes = Vec::new();
    std::fs::File::open(path)
        .and_then(|file| file.take(MAX_FILE_BYTES + 1).read_to_end(&mut bytes))
        .map_err(|error| format!("cannot read {path:?}: {error}"))?;
    within_limit(path, bytes)
}

pub fn read_text_now(path: &Path) -> Result<String, String> {
    String::from_utf8(read_file_now(path)?).map_err(|_| format!("{path:?} is not UTF-8 text"))
}

fn within_limit(path: &Path, bytes: Vec<u8>) -> Result<Vec<u8>, String> {
    match bytes.len() as u64 {
        ..=MAX_FILE_BYTES => {
            Ok(bytes.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&bytes).to_vec())
        }
        _ => Err(format!("{path:?} has over {MAX_FILE_BYTES} bytes")),
    }
}
