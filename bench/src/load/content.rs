//! Keys and values, made without an allocation or a random number for each byte.

use std::{io::Write, ops};

use fastrand::Rng;

/// Values repeat only after this many bytes, so that a codec finds no more in a batch than it
/// would in fresh letters. It is prime, so the next lap cuts different values.
const LETTER_POOL_BYTES: usize = 1_048_583;

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Values {
    /// This many random capital letters.
    Letters(usize),
    /// This many bytes of events in JSON, cut wherever they fall.
    Json(usize),
    /// One of these, at random. There is at least one.
    OneOf(Vec<Vec<u8>>),
    /// 0, 1, 2 and so on, in decimal.
    Counting,
}

/// Keys are decimal numbers below a limit.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Keys {
    None,
    InTurn(u64),
    Random(u64),
}

/// What all producers of a load send. Each takes its records through a [`Cursor`].
#[derive(Clone)]
pub struct Content {
    keys: Keys,
    values: Values,
    letters: Vec<u8>,
    random: Rng,
}

pub struct Cursor {
    random: Rng,
    key: Vec<u8>,
    value: Vec<u8>,
}

impl Content {
    pub fn new(keys: Keys, values: Values, seed: u64) -> Content {
        let mut random = Rng::with_seed(seed);
        let letters = match values {
            Values::Letters(size) => {
                (0..LETTER_POOL_BYTES + size).map(|_| random.u8(b'A'..=b'Z')).collect()
            }
            Values::Json(size) => events(LETTER_POOL_BYTES + size, &mut random),
            Values::OneOf(_) | Values::Counting => Vec::new(),
        };
        Content { keys, values, letters, random }
    }

    pub fn cursor(&mut self) -> Cursor {
        Cursor { random: self.random.fork(), key: Vec::new(), value: Vec::new() }
    }

    /// The key and the value of the record with this number.
    pub fn record<'a>(
        &'a self,
        number: u64,
        cursor: &'a mut Cursor,
    ) -> (Option<&'a [u8]>, &'a [u8]) {
        let key = match self.keys {
            Keys::None => None,
            Keys::InTurn(limit) => Some(number % limit),
            Keys::Random(limit) => Some(cursor.random.u64(..limit)),
        };
        let value = match &self.values {
            &(Values::Letters(size) | Values::Json(size)) => {
                let start = (number as usize).wrapping_mul(size) % LETTER_POOL_BYTES;
                &self.letters[start..start + size]
            }
            Values::OneOf(values) => &values[cursor.random.usize(..values.len())],
            Values::Counting => decimal(number, &mut cursor.value),
        };
        (key.map(|key| decimal(key, &mut cursor.key)), value)
    }
}

/// Fixed names, a few common words, and numbers and ids that no codec can guess.
fn events(bytes: usize, random: &mut Rng) -> Vec<u8> {
    const ACTIONS: [&str; 4] = ["view", "search", "add_to_cart", "checkout"];
    const REGIONS: [&str; 4] = ["eu-west", "eu-north", "us-east", "ap-south"];
    let mut text = Vec::new();
    while text.len() < bytes {
        let event = serde_json::json!({
            "id": format!("{:016x}", random.u64(..)),
            "timestamp": 1_900_000_000_000 + text.len(),
            "user": { "id": random.u32(..1_000_000), "region": random.choice(REGIONS) },
            "action": random.choice(ACTIONS),
            "path": format!("/catalog/items/{}", random.u32(..50_000)),
            "price_cents": random.u32(..100_000),
            "is_mobile": random.bool(),
        });
        writeln!(text, "{event}").expect("memory takes any write");
    }
    text
}

fn decimal(number: u64, digits: &mut Vec<u8>) -> &[u8] {
    digits.clear();
    write!(digits, "{number}").expect("memory takes any write");
    digits
}

/// A summary of some values, in any order, by which a reader tells that it got what was sent.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Tally {
    pub records: u64,
    pub bytes: u64,
    /// Covers only the start of each value. The batch's CRC covers the rest.
    checksum: u64,
}

impl Tally {
    /// Of values of which only the size is known.
    pub fn of_unknown(records: u64, record_bytes: u64) -> Tally {
        Tally { records, bytes: records * record_bytes, checksum: 0 }
    }

    pub fn count(&mut self, value: &[u8]) {
        let checksum = match value.first_chunk() {
            Some(&start) => u64::from_le_bytes(start),
            None => value.iter().fold(0, |sum, &byte| sum << 8 | u64::from(byte)),
        };
        *self += Tally { records: 1, bytes: value.len() as u64, checksum };
    }
}

impl ops::AddAssign for Tally {
    fn add_assign(&mut self, other: Tally) {
        self.records += other.records;
        self.bytes += other.bytes;
        self.checksum = self.checksum.wrapping_add(other.checksum);
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use super::*;

    fn records(keys: Keys, values: Values, count: u64) -> Vec<(Option<String>, String)> {
        let mut content = Content::new(keys, values, 0);
        let mut cursor = content.cursor();
        let text = |bytes: &[u8]| String::from_utf8(bytes.to_vec()).unwrap();
        let record = |number| {
            let (key, value) = content.record(number, &mut cursor);
            (key.map(text), text(value))
        };
        (0..count).map(record).collect()
    }

    #[test]
    fn letters_differ_from_record_to_record_beyond_one_lap_of_the_pool() {
        let records = records(Keys::None, Values::Letters(1024), 3000);
        assert!(records.iter().all(|(key, value)| key.is_none() && value.len() == 1024));
        assert_eq!(records.iter().collect::<BTreeSet<_>>().len(), 3000);
    }

    #[test]
    fn keys_stay_below_their_limit() {
        let keys = |keys| records(keys, Values::Counting, 50).into_iter().flat_map(|(key, _)| key);
        assert!(keys(Keys::InTurn(2)).take(3).eq(["0", "1", "0"]));
        assert!(keys(Keys::Random(3)).collect::<BTreeSet<_>>().iter().eq(["0", "1", "2"]));
    }

    #[test]
    fn a_tally_ignores_order_and_notices_a_value_repeated_in_place_of_another() {
        let tally = |values: [&str; 2]| {
            let mut tally = Tally::default();
            values.iter().for_each(|value| tally.count(value.as_bytes()));
            tally
        };
        for [first, second] in [["1", "2"], ["ABCDEFGHI", "BCDEFGHIJ"]] {
            assert_eq!(tally([first, second]), tally([second, first]));
            assert_ne!(tally([first, second]), tally([first, first]));
        }
    }
}
