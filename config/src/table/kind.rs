//! The types that a value can have.

use indexmap::IndexSet;
pub use ringmill_net::properties::items;

#[derive(Clone, Copy, Debug)]
pub enum Kind {
    Boolean,
    /// From the first number to the second.
    Int(i32, i32),
    /// From this number up.
    Long(i64),
    /// From the first number to the second.
    Double(f64, f64),
    Text,
    /// Text that is never shown: a password, or PEM.
    Secret,
    /// Items between commas.
    List,
    /// `*`, or a list of `partition:broker`.
    Replicas,
    /// One of these words, in any letter case.
    Choice(&'static [&'static str]),
    /// A list of these words.
    Words(&'static [&'static str]),
}

/// Far more than any real value, and short enough for every string of the protocol.
const MAX_VALUE_BYTES: usize = 8192;
/// The longest string of the protocol.
const MAX_REPLICAS_BYTES: usize = i16::MAX as usize;
/// Room for a bundle of authorities. It is never sent.
const MAX_SECRET_BYTES: usize = 1 << 20;

pub const fn int_from(min: i32) -> Kind {
    Kind::Int(min, i32::MAX)
}

impl Kind {
    /// Whether every value of this kind is one of `wider` too.
    pub const fn fits(self, wider: Kind) -> bool {
        match (self, wider) {
            (Kind::Int(min, max), Kind::Int(least, most)) => least <= min && max <= most,
            (Kind::Int(min, _), Kind::Long(least)) => least <= min as i64,
            (Kind::Long(min), Kind::Long(least)) => least <= min,
            (Kind::Choice(words), Kind::Choice(known))
            | (Kind::Words(words), Kind::Words(known)) => are_same(words, known),
            (Kind::Boolean, Kind::Boolean)
            | (Kind::Double(..), Kind::Double(..))
            | (Kind::Text | Kind::Secret | Kind::Choice(_), Kind::Text)
            | (Kind::List | Kind::Replicas | Kind::Words(_), Kind::List) => true,
            _ => false,
        }
    }

    /// The one spelling of `value` that the rest of the code sees, or what is wrong with it.
    pub fn normalize(self, value: &str) -> Result<String, String> {
        let value = value.trim();
        let limit = match self {
            Kind::Replicas => MAX_REPLICAS_BYTES,
            Kind::Secret => MAX_SECRET_BYTES,
            _ => MAX_VALUE_BYTES,
        };
        if value.len() > limit {
            return Err(format!("write at most {limit} bytes"));
        }
        match self {
            Kind::Boolean => choice(value, &["true", "false"]),
            Kind::Int(min, max) => whole_number(value, min.into(), max.into()),
            Kind::Long(min) => whole_number(value, min, i64::MAX),
            Kind::Double(min, max) => match value.parse::<f64>() {
                Ok(number) if (min..=max).contains(&number) => Ok(format!("{number:?}")),
                _ => Err(format!("write a number from {min:?} to {max:?}")),
            },
            Kind::Text | Kind::Secret => Ok(value.to_owned()),
            Kind::Replicas if value != "*" && !items(value).all(|it| replica(it).is_some()) => {
                Err("write *, or a list of partition:broker such as 0:1,0:2".to_owned())
            }
            Kind::List | Kind::Replicas => Ok(Vec::from_iter(items(value)).join(",")),
            Kind::Choice(words) => choice(value, words),
            Kind::Words(words) => {
                let chosen = items(value).map(|item| choice(item, words));
                Ok(Vec::from_iter(chosen.collect::<Result<IndexSet<_>, _>>()?).join(","))
            }
        }
    }

    /// The protocol's `ConfigType`.
    pub fn wire_code(self) -> i8 {
        match self {
            Kind::Boolean => 1,
            Kind::Text | Kind::Choice(_) => 2,
            Kind::Int(..) => 3,
            Kind::Long(_) => 5,
            Kind::Double(..) => 6,
            Kind::List | Kind::Replicas | Kind::Words(_) => 7,
            Kind::Secret => 9,
        }
    }

    pub fn is_secret(self) -> bool {
        matches!(self, Kind::Secret)
    }

    pub fn is_list(self) -> bool {
        self.wire_code() == Kind::List.wire_code()
    }
}

/// The partition and the broker in an item of [`Kind::Replicas`].
pub fn replica(item: &str) -> Option<(i32, i32)> {
    let (partition, broker) = item.split_once(':')?;
    Some((partition.parse().ok()?, broker.parse().ok()?))
}

const fn are_same(words: &[&str], others: &[&str]) -> bool {
    match (words, others) {
        ([word, words @ ..], [other, others @ ..]) => {
            word.eq_ignore_ascii_case(other) && are_same(words, others)
        }
        _ => words.is_empty() && others.is_empty(),
    }
}

fn choice(value: &str, words: &[&str]) -> Result<String, String> {
    let word = words.iter().find(|word| word.eq_ignore_ascii_case(value));
    word.map(|&word| word.to_owned()).ok_or_else(|| match words {
        [only] => format!("no other value is built yet; write {only}"),
        _ => format!("write {}", words.join(" or ")),
    })
}

fn whole_number(value: &str, min: i64, max: i64) -> Result<String, String> {
    match value.parse::<i64>() {
        Ok(number) if (min..=max).contains(&number) => Ok(number.to_string()),
        _ if min == i64::MIN => Err("write a 64-bit whole number".to_owned()),
        _ if max == i64::MAX => Err(format!("write a 64-bit whole number of at least {min}")),
        _ => Err(format!("write a whole number from {min} to {max}")),
    }
}
