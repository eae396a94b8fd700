//! A record as one line of JSON. What `consume --json` prints, `produce --json` reads.

use std::borrow::Cow;

use base64::{Engine, engine::general_purpose::STANDARD};
use serde::{Deserialize, Serialize};

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Record<'a> {
    pub topic: Option<Cow<'a, str>>,
    pub partition: Option<i32>,
    pub offset: Option<i64>,
    pub timestamp: Option<i64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub delivery_count: Option<i16>,
    pub key: Option<Data<'a>>,
    pub value: Option<Data<'a>>,
    #[serde(default)]
    pub headers: Vec<Header<'a>>,
}

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Header<'a> {
    pub key: Cow<'a, str>,
    pub value: Option<Data<'a>>,
}

/// Text if the bytes are UTF-8.
#[derive(Serialize, Deserialize)]
#[serde(untagged, expecting = "a key or a value is a string, null or {\"base64\": a string}")]
pub enum Data<'a> {
    Text(Cow<'a, str>),
    Binary { base64: String },
}

impl<'a> Header<'a> {
    /// Kafka defines a header's name to be UTF-8.
    pub fn of((key, value): (&'a [u8], Option<&'a [u8]>)) -> Header<'a> {
        Header { key: String::from_utf8_lossy(key), value: value.map(Data::of) }
    }
}

impl<'a> Data<'a> {
    pub fn of(bytes: &'a [u8]) -> Data<'a> {
        match str::from_utf8(bytes) {
            Ok(text) => Data::Text(text.into()),
            Err(_) => Data::Binary { base64: STANDARD.encode(bytes) },
        }
    }

    pub fn into_bytes(self) -> Result<Vec<u8>, String> {
        match self {
            Data::Text(text) => Ok(text.into_owned().into_bytes()),
            Data::Binary { base64 } => {
                STANDARD.decode(base64).map_err(|it| format!("base64: {it}"))
            }
        }
    }
}
