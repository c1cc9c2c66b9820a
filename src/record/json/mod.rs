//! JSON as text: checking, splitting, compacting and escaping it, a block of bytes at a time.
//!
//! Building values instead would cost several times as much, and change the digits of numbers.

mod compact;
mod escape;
mod scan;

pub(crate) use compact::append_compact;
pub(super) use escape::append_plain_string;
use wide::u8x16;

use super::BadValue;

/// Sixteen bytes from `at` on. Past the end they are `filler`.
#[inline(always)]
fn block_at(bytes: &[u8], at: usize, filler: u8) -> u8x16 {
    let rest = bytes.get(at..).unwrap_or_default();
    if let Some(block) = rest.first_chunk() {
        return u8x16::from_array(*block);
    }
    // The last sixteen bytes, shifted, spare a copy of unknown length.
    let fill = u128::from_le_bytes([filler; 16]);
    u8x16::from_array(match bytes.last_chunk().filter(|_| !rest.is_empty()) {
        Some(last) => (u128::from_le_bytes(*last) >> (8 * (16 - rest.len()))
            | fill << (8 * rest.len()))
        .to_le_bytes(),
        None => std::array::from_fn(|index| rest.get(index).copied().unwrap_or(filler)),
    })
}

#[inline]
fn positions_of(byte: u8, block: u8x16) -> u32 {
    block.simd_eq(u8x16::splat(byte)).to_bitmask()
}

#[inline]
fn positions_up_to(byte: u8, block: u8x16) -> u32 {
    block.min(u8x16::splat(byte)).simd_eq(block).to_bitmask()
}

/// The scanner only says no, so serde says why. Its messages quote nothing of a skipped value.
#[cold]
fn explain(text: &str) -> BadValue {
    match serde_json::from_str::<serde::de::IgnoredAny>(text) {
        Err(error) => BadValue::not_json(error),
        Ok(_) if scan::document(text.as_bytes()).is_some() => BadValue::not_json("it is no object"),
        Ok(_) => {
            BadValue::not_json(format!("it is nested past the limit of {} levels", scan::MAX_DEPTH))
        }
    }
}

pub(crate) fn check_json(bytes: &[u8]) -> Result<(), BadValue> {
    let text = simdutf8::basic::from_utf8(bytes).map_err(BadValue::not_json)?;
    scan::document(bytes).ok_or_else(|| explain(text))
}

/// Names, with the text of their values.
pub(crate) type Fields<'a> = Vec<(std::borrow::Cow<'a, str>, &'a str)>;

/// Replaces `fields` with those of an object, in their order and with their repeats.
/// Returns the object's text.
pub(crate) fn split_object<'a>(
    bytes: &'a [u8],
    fields: &mut Fields<'a>,
) -> Result<&'a str, BadValue> {
    fields.clear();
    let text = simdutf8::basic::from_utf8(bytes).map_err(BadValue::not_json)?;
    let add = |name: std::ops::Range<usize>, is_escaped: bool, value| {
        let name = match is_escaped {
            false => text[name.start + 1..name.end - 1].into(),
            true => serde_json::from_str::<String>(&text[name]).ok()?.into(),
        };
        fields.push((name, &text[value]));
        Some(())
    };
    scan::object(bytes, add).map(|()| text).ok_or_else(|| explain(text))
}

#[cfg(test)]
mod tests {
    use serde_json::Value;

    use super::*;

    fn any_value(random: &mut fastrand::Rng, depth: u8) -> Value {
        let text = |random: &mut fastrand::Rng| -> String {
            (0..random.usize(..40))
                .filter_map(|_| random.choice("ab  \"\\\n/é\u{1}{,".chars().collect::<Vec<_>>()))
                .collect()
        };
        match random.u8(..if depth == 0 { 5 } else { 9 }) {
            0 => random.choice([Value::Null, true.into(), false.into()]).unwrap(),
            1 => random.i16(..).into(),
            2 => (f64::from(random.i8(..)) / 4.0).into(),
            3 | 4 => text(random).into(),
            5 => (0..random.usize(..4)).map(|_| any_value(random, depth - 1)).collect(),
            _ => (0..random.usize(..4))
                .map(|_| (text(random), any_value(random, depth - 1)))
                .collect(),
        }
    }

    #[test]
    fn laid_out_json_is_compacted_and_split_as_serde_would() {
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..5000 {
            let value = any_value(&mut random, 3);
            let (pretty, mut compact, mut fields) =
                (format!(" {value:#}\r\n"), Vec::new(), Vec::new());
            append_compact(pretty.as_bytes(), &mut compact);
            assert_eq!(String::from_utf8(compact).unwrap(), value.to_string());
            let split = split_object(pretty.as_bytes(), &mut fields).ok().map(|_| {
                fields
                    .iter()
                    .map(|(name, json)| {
                        (name.clone(), serde_json::from_str::<Value>(json).unwrap())
                    })
                    .collect()
            });
            assert_eq!(split, Some(value).filter(Value::is_object));
        }
    }

    #[test]
    fn damaged_json_is_judged_as_serde_would() {
        let (mut random, mut valid) = (fastrand::Rng::with_seed(2), 0);
        for _ in 0..50_000 {
            let mut bytes = any_value(&mut random, 2).to_string().into_bytes();
            for _ in 0..random.usize(1..3) {
                let at = random.usize(..=bytes.len());
                let end = (at + random.usize(..2)).min(bytes.len());
                let added = random
                    .choice(*b"{}[]:,\"\\ \t\x0c\0-+.eEu019tn")
                    .filter(|_| random.u8(..4) > 0);
                bytes.splice(at..end, added);
            }
            let is_valid = str::from_utf8(&bytes)
                .is_ok_and(|it| serde_json::from_str::<serde::de::IgnoredAny>(it).is_ok());
            assert_eq!(check_json(&bytes).is_ok(), is_valid, "{}", bytes.escape_ascii());
            assert!(
                is_valid || split_object(&bytes, &mut Vec::new()).is_err(),
                "{}",
                bytes.escape_ascii()
            );
            valid += usize::from(is_valid);
        }
        assert!((5000..45_000).contains(&valid), "{valid}");
    }
}
