//! Finding where JSON values end, by RFC 8259. Each function takes the position of a value's
//! start and returns that after its end, or `None` if it is malformed.

use std::ops::Range;

use super::{block_at, positions_of, positions_up_to};

/// Of arrays and objects. Parsers that recurse, such as Python's, give up at about twice this.
pub(super) const MAX_DEPTH: usize = 512;

#[inline]
fn skip_space(bytes: &[u8], mut at: usize) -> usize {
    while matches!(bytes.get(at), Some(b' ' | b'\n' | b'\r' | b'\t')) {
        at += 1;
    }
    at
}

/// Skips `byte`, and the space before it.
#[inline]
fn after(byte: u8, bytes: &[u8], at: usize) -> Option<usize> {
    let at = if bytes.get(at) == Some(&byte) { at } else { skip_space(bytes, at) };
    (bytes.get(at) == Some(&byte)).then_some(at + 1)
}

/// From after the opening quote. Also returns whether it has an escape.
#[inline(always)]
fn string(bytes: &[u8], mut at: usize) -> Option<(usize, bool)> {
    let mut is_escaped = false;
    loop {
        let block = block_at(bytes, at, 0);
        let stops =
            positions_of(b'"', block) | positions_of(b'\\', block) | positions_up_to(0x1f, block);
        if stops == 0 {
            at += 16;
            continue;
        }
        at += stops.trailing_zeros() as usize;
        at += match bytes.get(at..)? {
            [b'"', ..] => return Some((at + 1, is_escaped)),
            [b'\\', b'"' | b'\\' | b'/' | b'b' | b'f' | b'n' | b'r' | b't', ..] => 2,
            [b'\\', b'u', rest @ ..] if rest.get(..4)?.iter().all(u8::is_ascii_hexdigit) => 6,
            _ => return None,
        };
        is_escaped = true;
    }
}

#[inline]
fn digits(bytes: &[u8], start: usize) -> Option<usize> {
    let count = bytes.get(start..)?.iter().take_while(|byte| byte.is_ascii_digit()).count();
    (count > 0).then_some(start + count)
}

#[inline]
fn number(bytes: &[u8], mut at: usize) -> Option<usize> {
    at += usize::from(bytes.get(at) == Some(&b'-'));
    at = if bytes.get(at) == Some(&b'0') { at + 1 } else { digits(bytes, at)? };
    if bytes.get(at) == Some(&b'.') {
        at = digits(bytes, at + 1)?;
    }
    if matches!(bytes.get(at), Some(b'e' | b'E')) {
        at = digits(bytes, at + 1 + usize::from(matches!(bytes.get(at + 1), Some(b'+' | b'-'))))?;
    }
    Some(at)
}

#[inline(always)]
fn scalar(bytes: &[u8], at: usize) -> Option<usize> {
    let word = |word: &[u8]| bytes[at..].starts_with(word).then_some(at + word.len());
    match bytes.get(at)? {
        b'"' => Some(string(bytes, at + 1)?.0),
        b't' => word(b"true"),
        b'f' => word(b"false"),
        b'n' => word(b"null"),
        _ => number(bytes, at),
    }
}

/// `levels` is how deep it may be.
fn nested(bytes: &[u8], mut at: usize, levels: usize) -> Option<usize> {
    let mut closers = Vec::new();
    loop {
        if closers.last() == Some(&b'}') {
            at = after(b':', bytes, string(bytes, after(b'"', bytes, at)?)?.0)?;
        }
        at = skip_space(bytes, at);
        if let opener @ (b'{' | b'[') = bytes.get(at)? {
            if closers.len() == levels {
                return None;
            }
            let closer = if *opener == b'{' { b'}' } else { b']' };
            let Some(end) = after(closer, bytes, at + 1) else {
                closers.push(closer);
                at += 1;
                continue;
            };
            at = end;
        } else {
            at = scalar(bytes, at)?;
        }
        at = loop {
            let Some(&closer) = closers.last() else { return Some(at) };
            if let Some(next) = after(b',', bytes, at) {
                break next;
            }
            at = after(closer, bytes, at)?;
            closers.pop();
        };
    }
}

#[inline(always)]
fn value(bytes: &[u8], at: usize, levels: usize) -> Option<usize> {
    if matches!(bytes.get(at)?, b'{' | b'[') {
        nested(bytes, at, levels)
    } else {
        scalar(bytes, at)
    }
}

fn nothing_follows(bytes: &[u8], at: usize) -> Option<()> {
    (skip_space(bytes, at) == bytes.len()).then_some(())
}

/// For bytes that must be one object. `field` gets each quoted name, whether that has an escape,
/// and its value.
#[inline]
pub(super) fn object(
    bytes: &[u8],
    mut field: impl FnMut(Range<usize>, bool, Range<usize>) -> Option<()>,
) -> Option<()> {
    let mut at = after(b'{', bytes, 0)?;
    if let Some(end) = after(b'}', bytes, at) {
        return nothing_follows(bytes, end);
    }
    loop {
        let name = after(b'"', bytes, at)?;
        let (name_end, is_escaped) = string(bytes, name)?;
        let start = skip_space(bytes, after(b':', bytes, name_end)?);
        let end = value(bytes, start, MAX_DEPTH - 1)?;
        field(name - 1..name_end, is_escaped, start..end)?;
        let Some(next) = after(b',', bytes, end) else {
            return nothing_follows(bytes, after(b'}', bytes, end)?);
        };
        at = next;
    }
}

/// For bytes that must be one value of any kind.
pub(super) fn document(bytes: &[u8]) -> Option<()> {
    match skip_space(bytes, 0) {
        at if bytes.get(at) == Some(&b'{') => object(bytes, |_, _, _| Some(())),
        at => nothing_follows(bytes, value(bytes, at, MAX_DEPTH)?),
    }
}
