//! Records that own their keys and values, and the steps between such values and bytes.

use std::rc::Rc;

use crate::{Delivered, Delivery, Error, Producer, ProducerRecord, Records};

/// Why a value could not be turned into bytes, or read from them.
pub type FormatError = Box<dyn std::error::Error + Send + Sync>;

/// A record that owns its contents.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Message<K = Vec<u8>, V = Vec<u8>> {
    /// The topic's name.
    pub topic: String,
    /// The partition's number. In a message to send, `None` leaves it to the partitioner.
    pub partition: Option<i32>,
    /// Milliseconds since 1970. In a message to send, `None` is the time of sending.
    pub timestamp: Option<i64>,
    /// The key, unless it is null.
    pub key: Option<K>,
    /// The value, unless it is null.
    pub value: Option<V>,
    /// Each header's name and value, in order. In a name that was read, bytes that are not UTF-8
    /// are replaced.
    pub headers: Vec<(String, Option<Vec<u8>>)>,
}

impl<K, V> Message<K, V> {
    /// A message for `topic`, with no headers.
    pub fn new(topic: impl Into<String>, key: Option<K>, value: Option<V>) -> Self {
        let topic = topic.into();
        Message { topic, partition: None, timestamp: None, key, value, headers: Vec::new() }
    }

    /// Sends it with `key` and `value` in place of its own.
    pub(crate) async fn send_as(
        &self,
        producer: &Producer,
        key: Option<&[u8]>,
        value: Option<&[u8]>,
    ) -> Result<Delivery, Error> {
        let headers = self.headers.iter().map(|(name, value)| (&**name, value.as_deref()));
        let Message { topic, partition, timestamp, .. } = self;
        let (partition, timestamp, headers) =
            (*partition, *timestamp, &*headers.collect::<Vec<_>>());
        producer.send(ProducerRecord { topic, partition, timestamp, key, value, headers }).await
    }
}

/// Turns keys or values into bytes. A closure with the signature of `serialize` is one.
pub trait Serializer<T> {
    /// The bytes of `value`, which is bound for `topic`.
    fn serialize(&self, topic: &str, value: &T) -> Result<Vec<u8>, FormatError>;
}

/// Reads keys or values from bytes. A closure with the signature of `deserialize` is one.
pub trait Deserializer<T> {
    /// The value that `bytes` from `topic` stand for.
    fn deserialize(&self, topic: &str, bytes: &[u8]) -> Result<T, FormatError>;
}

impl<T, F: Fn(&str, &T) -> Result<Vec<u8>, FormatError>> Serializer<T> for F {
    fn serialize(&self, topic: &str, value: &T) -> Result<Vec<u8>, FormatError> {
        self(topic, value)
    }
}

impl<T, F: Fn(&str, &[u8]) -> Result<T, FormatError>> Deserializer<T> for F {
    fn deserialize(&self, topic: &str, bytes: &[u8]) -> Result<T, FormatError> {
        self(topic, bytes)
    }
}

/// The formats of Kafka's own serializers: `Vec<u8>` as it is, `String` in UTF-8, and `i16`, `i32`,
/// `i64`, `f32` and `f64` in big-endian order.
#[derive(Clone, Copy, Debug)]
pub struct Standard;

macro_rules! standard {
    ($type:ty, |$value:ident| $write:expr, |$bytes:ident| $read:expr) => {
        impl Serializer<$type> for Standard {
            fn serialize(&self, _: &str, $value: &$type) -> Result<Vec<u8>, FormatError> {
                Ok($write)
            }
        }

        impl Deserializer<$type> for Standard {
            fn deserialize(&self, _: &str, $bytes: &[u8]) -> Result<$type, FormatError> {
                Ok($read)
            }
        }
    };
    ($($number:ty),*) => {$(
        standard!($number, |value| value.to_be_bytes().into(), |bytes| {
            let wrong = |_| format!("{} bytes are no {}", bytes.len(), stringify!($number));
            <$number>::from_be_bytes(bytes.try_into().map_err(wrong)?)
        });
    )*};
}

standard!(Vec<u8>, |value| value.clone(), |bytes| bytes.to_vec());
standard!(String, |value| value.as_bytes().to_vec(), |bytes| str::from_utf8(bytes)?.to_owned());
standard!(i16, i32, i64, f32, f64);

/// Sees each message before it is serialized, and then its outcome.
pub trait Interceptor<K, V> {
    /// May change the message.
    fn on_send(&self, _message: &mut Message<K, V>) {}

    /// Called once for each message, as soon as it is delivered or has failed. The producer waits
    /// for it, so it must be quick, and it must not use the producer.
    fn on_acknowledgement(&self, _topic: &str, _result: Result<Delivered, &Error>) {}
}

/// A [`Producer`] of values. A message passes the interceptors, the serializers and the
/// partitioner, in that order.
pub struct TypedProducer<K, V> {
    producer: Producer,
    interceptors: Vec<Rc<dyn Interceptor<K, V>>>,
    keys: Box<dyn Serializer<K>>,
    values: Box<dyn Serializer<V>>,
}

impl<K: 'static, V: 'static> TypedProducer<K, V> {
    /// Sends through `producer`, with these serializers.
    pub fn new(
        producer: Producer,
        keys: impl Serializer<K> + 'static,
        values: impl Serializer<V> + 'static,
    ) -> Self {
        let (keys, values) = (Box::new(keys), Box::new(values));
        TypedProducer { producer, interceptors: Vec::new(), keys, values }
    }

    /// Adds an interceptor after the others.
    #[must_use]
    pub fn interceptor(mut self, interceptor: impl Interceptor<K, V> + 'static) -> Self {
        self.interceptors.push(Rc::new(interceptor));
        self
    }

    /// The producer underneath, for flushing and for transactions.
    pub fn producer(&self) -> &Producer {
        &self.producer
    }

    /// As [`Producer::send`].
    pub async fn send(&self, mut message: Message<K, V>) -> Result<Delivery, Error> {
        self.interceptors.iter().for_each(|interceptor| interceptor.on_send(&mut message));
        let sent = self.serialize_and_send(&message).await;
        if !self.interceptors.is_empty() {
            let interceptors = self.interceptors.clone();
            let tell = move |result: Result<Delivered, Error>| {
                for interceptor in interceptors {
                    interceptor.on_acknowledgement(&message.topic, result.as_ref().copied());
                }
            };
            match &sent {
                Ok(delivery) => delivery.then(tell),
                Err(error) => tell(Err(error.clone())),
            }
        }
        sent
    }

    async fn serialize_and_send(&self, message: &Message<K, V>) -> Result<Delivery, Error> {
        let topic = &message.topic;
        let failed = |cause: FormatError| Error::Serialization { cause: cause.into() };
        let key = message.key.as_ref().map(|key| self.keys.serialize(topic, key));
        let value = message.value.as_ref().map(|value| self.values.serialize(topic, value));
        let (key, value) = (key.transpose().map_err(failed)?, value.transpose().map_err(failed)?);
        message.send_as(&self.producer, key.as_deref(), value.as_deref()).await
    }
}

impl<'a> Records<'a> {
    /// Each record's offset, and the record as values. One that cannot be read is an
    /// [`Error::Deserialization`], and those after it follow.
    pub fn deserialize<K, V>(
        self,
        keys: &impl Deserializer<K>,
        values: &impl Deserializer<V>,
    ) -> impl Iterator<Item = Result<(i64, Message<K, V>), Error>> {
        let (topic, partition) = (self.topic(), self.partition_index());
        self.map(move |record| {
            let record = record?;
            let offset = record.offset;
            let failed = |cause: FormatError| {
                let topic = topic.to_owned();
                Error::Deserialization { topic, partition, offset, cause: cause.into() }
            };
            let key = record.key.map(|key| keys.deserialize(topic, key));
            let value = record.value.map(|value| values.deserialize(topic, value));
            let headers = record.headers().map(|(name, value)| {
                (String::from_utf8_lossy(name).into_owned(), value.map(<[u8]>::to_vec))
            });
            let message = Message {
                topic: topic.to_owned(),
                partition: Some(partition),
                timestamp: Some(record.timestamp),
                key: key.transpose().map_err(failed)?,
                value: value.transpose().map_err(failed)?,
                headers: headers.collect(),
            };
            Ok((offset, message))
        })
    }
}
