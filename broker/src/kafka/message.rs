//! A request's header, and its reply.

use bytes::{BufMut, BytesMut};
use kafka_protocol::{
    messages::{ApiKey, TopicName},
    protocol::{Decodable, Encodable},
};
use ringmill_controller::MAX_TOPIC_NAME_BYTES;
use ringmill_net::{
    Insert,
    decode::{self, DecodeError},
    wire::Reader,
};

/// A request that gets no reply: as in Kafka, its connection is closed.
#[derive(Debug, thiserror::Error)]
pub enum RequestError {
    #[error("a request's header is malformed: {0}")]
    Header(#[from] DecodeError),
    #[error("version {version} of {} is not supported", api_name(*key))]
    Unsupported { key: i16, version: i16 },
    #[error("a {:?} request of version {} is malformed: {cause}", header.key, header.version)]
    Body { header: Header, cause: DecodeError },
    #[error("cannot encode a {:?} reply of version {}: {cause}", header.key, header.version)]
    Reply { header: Header, cause: String },
}

fn api_name(key: i16) -> String {
    ApiKey::try_from(key).map_or_else(|()| format!("API {key}"), |known| format!("{known:?}"))
}

#[derive(Clone, Copy, Debug)]
pub struct Header {
    pub key: ApiKey,
    pub version: i16,
    pub correlation_id: i32,
}

/// A frame without its length: `head`, with records to go in by reference at positions in it.
#[derive(Default)]
pub struct Reply {
    pub head: BytesMut,
    pub records: Vec<(usize, Insert)>,
}

impl Reply {
    pub fn size(&self) -> usize {
        self.head.len() + self.records.iter().map(|(_, records)| records.size()).sum::<usize>()
    }
}

impl Header {
    pub fn malformed(self, cause: DecodeError) -> RequestError {
        RequestError::Body { header: self, cause }
    }

    pub fn decode<M: Decodable>(self, body: Reader) -> Result<M, RequestError> {
        decode::request(&mut body.bytes.freeze(), self.version).map_err(|it| self.malformed(it))
    }

    pub fn encode(self, response: impl Encodable) -> Result<Reply, RequestError> {
        let mut head = BytesMut::new();
        head.put_i32(self.correlation_id);
        if self.key.response_header_version(self.version) >= 1 {
            head.put_u8(0);
        }
        match response.encode(&mut head, self.version) {
            Ok(()) => Ok(Reply { head, records: Vec::new() }),
            Err(error) => Err(RequestError::Reply { header: self, cause: error.to_string() }),
        }
    }
}

/// A name is looked up, and may be sent back, once for each of its partitions. One that no topic
/// can have would only multiply that work.
pub fn check_name_length(bytes: usize) -> Result<(), DecodeError> {
    let excess =
        || format!("a topic's name has {bytes} bytes, and the limit is {MAX_TOPIC_NAME_BYTES}");
    if bytes <= MAX_TOPIC_NAME_BYTES { Ok(()) } else { Err(DecodeError::new(excess())) }
}

pub fn check_names<'a>(mut names: impl Iterator<Item = &'a TopicName>) -> Result<(), DecodeError> {
    names.try_for_each(|name| check_name_length(name.len()))
}
