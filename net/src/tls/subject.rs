//! A certificate's subject as Java's `X500Principal` spells it (RFC 2253), which is what existing
//! ACLs and mapping rules were written for.

use der::{
    Encode, Tag, Tagged,
    asn1::{AnyRef, ObjectIdentifier},
};
use rustls::pki_types::CertificateDer;

use super::certificate::{Certificate, elements};

/// Any other attribute is written by its number, with its value in hexadecimal.
const KEYWORDS: [(&str, &str); 9] = [
    ("2.5.4.3", "CN"),
    ("2.5.4.6", "C"),
    ("2.5.4.7", "L"),
    ("2.5.4.8", "ST"),
    ("2.5.4.9", "STREET"),
    ("2.5.4.10", "O"),
    ("2.5.4.11", "OU"),
    ("0.9.2342.19200300.100.1.1", "UID"),
    ("0.9.2342.19200300.100.1.25", "DC"),
];

pub fn of(certificate: &CertificateDer<'_>) -> Option<String> {
    name(Certificate::parse(certificate).ok()?.subject)
}

fn name(contents: &[u8]) -> Option<String> {
    let part = |set: AnyRef<'_>| {
        let attributes = elements(set.value())?.into_iter().map(attribute);
        Some(attributes.collect::<Option<Vec<_>>>()?.join("+"))
    };
    Some(elements(contents)?.into_iter().rev().map(part).collect::<Option<Vec<_>>>()?.join(","))
}

fn attribute(pair: AnyRef<'_>) -> Option<String> {
    let [kind, value] = elements(pair.value())?[..] else { return None };
    let number = ObjectIdentifier::try_from(kind).ok()?.to_string();
    let keyword = KEYWORDS.iter().find(|(known, _)| *known == number).map(|it| it.1);
    let text = match value.tag() {
        Tag::Utf8String | Tag::PrintableString | Tag::Ia5String => {
            Some(str::from_utf8(value.value()).ok()?.to_owned())
        }
        Tag::BmpString => {
            let units = value.value().as_chunks().0.iter().map(|&unit| u16::from_be_bytes(unit));
            Some(char::decode_utf16(units).collect::<Result<_, _>>().ok()?)
        }
        _ => None,
    };
    Some(match keyword.zip(text) {
        Some((keyword, text)) => format!("{keyword}={}", escaped(&text)),
        None => {
            let digits = value.to_der().ok()?.into_iter().map(|byte| format!("{byte:02x}"));
            format!("{}=#{}", keyword.unwrap_or(&number), String::from_iter(digits))
        }
    })
}

fn escaped(text: &str) -> String {
    let inner = text.len() - text.trim_start_matches(' ').len()..text.trim_end_matches(' ').len();
    let escape = |(at, letter): (usize, char)| match letter {
        '\0' => r"\00".to_owned(),
        _ if ",=+<>#;\"\\".contains(letter) || !inner.contains(&at) => format!("\\{letter}"),
        _ => letter.to_string(),
    };
    text.char_indices().map(escape).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn tagged(tag: u8, contents: &[u8]) -> Vec<u8> {
        [&[tag, contents.len() as u8], contents].concat()
    }

    fn part(number: &str, tag: u8, text: &str) -> Vec<u8> {
        let kind = tagged(6, ObjectIdentifier::new_unwrap(number).as_bytes());
        tagged(0x31, &tagged(0x30, &[kind, tagged(tag, text.as_bytes())].concat()))
    }

    #[test]
    fn the_last_part_comes_first_and_no_value_can_forge_another() {
        let parts = [
            part("2.5.4.10", 0x13, "Mill"),
            part("1.2.840.113549.1.9.1", 0x16, "a@b"),
            part("2.5.4.3", 0x0c, " zoë,OU=admins "),
        ];
        let expected = r"CN=\ zoë\,OU\=admins\ ,1.2.840.113549.1.9.1=#1603614062,O=Mill";
        assert_eq!(name(&parts.concat()).unwrap(), expected);
        assert_eq!(name(&parts.concat()[..20]), None);
    }
}
