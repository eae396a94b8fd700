//! CRC-32C, of batches and of Ringmill's own files.

pub use crc_fast::crc32_iscsi as of;
use crc_fast::{CrcAlgorithm, Digest};

/// Of the bytes that `crc` is of, followed by `more`.
pub fn append(crc: u32, more: &[u8]) -> u32 {
    let mut digest = Digest::new_with_init_state(CrcAlgorithm::Crc32Iscsi, (!crc).into());
    digest.update(more);
    digest.finalize() as u32
}

#[cfg(test)]
mod tests {
    #[test]
    fn the_check_value_comes_out_wherever_the_bytes_are_cut() {
        for cut in 0..=9 {
            let (first, rest) = b"123456789".split_at(cut);
            assert_eq!(super::append(super::of(first), rest), 0xe306_9283);
        }
    }
}
