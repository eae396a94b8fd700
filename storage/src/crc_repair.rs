//! Finds the one changed byte that would explain a CRC-32C that does not match.

use ringmill_core::crc;

/// In the reflected form that the checksum is computed in.
const POLYNOMIAL: u32 = 0x82f6_3b78;

/// Its place in `bytes`, and the bits that differ. By chance there is one for about every 16 MiB of
/// bytes that are wrong in some other way.
pub fn changed_byte(bytes: &[u8], expected: u32) -> Option<(usize, u8)> {
    // A CRC is linear, so the difference is that of the change alone, shifted once for each later
    // bit.
    let mut difference = Some(crc::of(bytes) ^ expected).filter(|&it| it != 0)?;
    (0..bytes.len()).rev().find_map(|place| {
        for _ in 0..8 {
            let low_bit = difference >> 31;
            difference = (difference ^ (low_bit * POLYNOMIAL)) << 1 | low_bit;
        }
        Some((place, u8::try_from(difference).ok()?))
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn any_one_byte_is_found_and_two_are_not() {
        let mut bytes = Vec::from_iter((0..=255).cycle().take(300));
        let crc = crc::of(&bytes);
        assert_eq!(changed_byte(&bytes, crc), None);
        for (place, bits) in (0..300).zip((1..=255).cycle()) {
            bytes[place] ^= bits;
            assert_eq!(changed_byte(&bytes, crc), Some((place, bits)));
            bytes[place] ^= bits;
        }
        (bytes[3], bytes[200]) = (0, 0);
        assert_eq!(changed_byte(&bytes, crc), None);
    }
}
