//! A fast path for the commonest string in an envelope: JSON, which is full of quotes.
//!
//! General escapers start their scan again after each quote. This one scans a block once.

use wide::{bytemuck, u8x16};

const BLOCK: usize = 32;

/// Appends `bytes` as a JSON string, if they are ASCII without control characters.
#[inline]
pub(in crate::record) fn append_plain_string(bytes: &[u8], out: &mut Vec<u8>) -> bool {
    let is_special = |byte: &u8| !(b' '..0x80).contains(byte) | (*byte == b'"') | (*byte == b'\\');
    if bytes.len() < BLOCK && !bytes.iter().any(is_special) {
        out.push(b'"');
        out.extend_from_slice(bytes);
        out.push(b'"');
        return true;
    }
    let start = out.len();
    // Each byte may double, and copies of whole blocks overshoot.
    out.resize(start + 2 * bytes.len() + 3 * BLOCK, b'"');
    let (mut rest, mut end) = (bytes, start + 1);
    let mut padded = [b' '; 2 * BLOCK];
    while !rest.is_empty() {
        let window = rest.first_chunk().unwrap_or_else(|| {
            padded = [b' '; 2 * BLOCK];
            padded[..rest.len()].copy_from_slice(rest);
            &padded
        });
        let room = out[end..].first_chunk_mut::<{ 3 * BLOCK }>().expect("it was resized");
        let Some(escapes) = escape_block(window, room) else {
            out.truncate(start);
            return false;
        };
        let taken = rest.len().min(BLOCK);
        (rest, end) = (&rest[taken..], end + taken + escapes);
    }
    out[end] = b'"';
    out.truncate(end + 1);
    true
}

/// Escapes the window's first block, and returns how many backslashes that took.
#[inline]
fn escape_block(window: &[u8; 2 * BLOCK], out: &mut [u8; 3 * BLOCK]) -> Option<usize> {
    let [low, high, ..]: [u8x16; 4] = bytemuck::cast(*window);
    let mask = |test: fn(u8x16) -> u8x16| test(low).to_bitmask() | test(high).to_bitmask() << 16;
    let is_plain = |it: u8x16| it.max(u8x16::splat(b' ')).min(u8x16::splat(0x7f)).simd_eq(it);
    if mask(is_plain) != u32::MAX {
        return None;
    }
    let mut marks = mask(|it| it.simd_eq(u8x16::splat(b'"')) | it.simd_eq(u8x16::splat(b'\\')));
    let mut escapes = 0;
    out[..BLOCK].copy_from_slice(&window[..BLOCK]);
    while marks != 0 {
        let at = marks.trailing_zeros() as usize;
        // The remainder changes nothing, and spares the bounds checks.
        let to = at + escapes % BLOCK;
        out[to] = b'\\';
        out[to + 1..][..BLOCK].copy_from_slice(&window[at..][..BLOCK]);
        (marks, escapes) = (marks & (marks - 1), escapes + 1);
    }
    Some(escapes)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn agrees_with_serde_or_appends_nothing() {
        let mut random = fastrand::Rng::with_seed(1);
        for alphabet in ["\"", "\"\\a", "\"abcdefgh ~\x7f", "abcdefghijklmnopqrstuvwxyz\"\né"] {
            let letters: Vec<char> = alphabet.chars().collect();
            for len in (0..200).cycle().take(2000) {
                let text: String = (0..len).filter_map(|_| random.choice(&letters)).collect();
                let mut out = b"x".to_vec();
                let is_plain = append_plain_string(text.as_bytes(), &mut out);
                assert_eq!(is_plain, !text.contains(['\n', 'é']));
                let expected =
                    if is_plain { serde_json::json!(text).to_string() } else { "".into() };
                assert_eq!(String::from_utf8(out).unwrap(), format!("x{expected}"));
            }
        }
    }
}
