//! Dropping the space between JSON's tokens.

use super::{block_at, positions_of, positions_up_to};

/// Sets each bit that has an odd number of set bits at or below it.
#[inline]
fn odd_prefixes(bits: u32) -> u32 {
    [1, 2, 4, 8].into_iter().fold(bits, |bits, shift| bits ^ bits << shift)
}

/// Appends valid JSON as one line.
pub(crate) fn append_compact(json: &[u8], out: &mut Vec<u8>) {
    // What the last block leaves to the next.
    let (mut copied, mut is_in_string, mut escaped) = (0, false, 0);
    for start in (0..json.len()).step_by(16) {
        let block = block_at(json, start, b'0');
        let mut backslashes = positions_of(b'\\', block) & !escaped;
        while backslashes != 0 {
            let first = 1 << backslashes.trailing_zeros();
            escaped |= first << 1;
            backslashes &= !(first | first << 1);
        }
        let in_string = odd_prefixes(positions_of(b'"', block) & !escaped)
            ^ u32::from(is_in_string).wrapping_neg();
        (is_in_string, escaped) = (in_string & 1 << 15 != 0, escaped >> 16);
        let mut spaces = positions_up_to(b' ', block) & !in_string;
        while spaces != 0 {
            let at = start + spaces.trailing_zeros() as usize;
            out.extend_from_slice(&json[copied..at]);
            (copied, spaces) = (at + 1, spaces & (spaces - 1));
        }
    }
    out.extend_from_slice(&json[copied..]);
}
