//! Files in Java's properties format.

use std::collections::BTreeMap;

use encoding_rs::{UTF_8, WINDOWS_1252};
use java_properties::{PropertiesError, PropertiesIter};

/// As in Java, the last value of a key wins. The text is Latin-1, unless a byte order mark says
/// that it is UTF-8 or UTF-16.
pub fn read_properties(file: &[u8]) -> Result<BTreeMap<String, String>, PropertiesError> {
    // The parser's own decoding panics on a file that ends within a character.
    let (text, ..) = WINDOWS_1252.decode(file);
    let mut pairs = BTreeMap::new();
    PropertiesIter::new_with_encoding(text.as_bytes(), UTF_8)
        .read_into(|key, value| _ = pairs.insert(key, value))?;
    Ok(pairs)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_marked_file_is_read_in_its_encoding_wherever_it_ends() {
        const TEXT: &str = "\u{feff}k=\u{e9}\u{20ac}\u{1f600}";
        let encodings: [fn(&str) -> Vec<u8>; 3] = [
            |text| text.as_bytes().to_vec(),
            |text| text.encode_utf16().flat_map(u16::to_be_bytes).collect(),
            |text| text.encode_utf16().flat_map(u16::to_le_bytes).collect(),
        ];
        for encode in encodings {
            let file = encode(TEXT);
            assert_eq!(read_properties(&file).unwrap()["k"], "\u{e9}\u{20ac}\u{1f600}");
            assert_eq!(
                read_properties(&file[..file.len() - 1]).unwrap()["k"],
                "\u{e9}\u{20ac}\u{fffd}"
            );
            (0..file.len()).for_each(|length| assert!(read_properties(&file[..length]).is_ok()));
        }
    }

    #[test]
    fn a_file_without_a_mark_may_end_in_any_byte() {
        assert_eq!(read_properties(b"k=\xe9").unwrap()["k"], "\u{e9}");
    }
}
