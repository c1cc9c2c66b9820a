//! Decimal numbers, with all their digits.

use crate::record::scalar::{Decimal, Misfit, OUT_OF_RANGE};

/// PostgreSQL's limits, before and after the point.
const MAX_WHOLE_DIGITS: i64 = 131_072;
const MAX_SCALE: i64 = 16_383;

/// The count of digits, the weight of the first, the sign and the scale; then digits to base 10,000.
#[inline]
pub(super) fn encode(text: &str, out: &mut Vec<u8>) -> Result<(), Misfit> {
    let mut put = |word: u16| out.extend_from_slice(&word.to_be_bytes());
    let special = [("NaN", 0xc000), ("Infinity", 0xd000), ("-Infinity", 0xf000)];
    if let Some((_, sign)) = special.iter().find(|(name, _)| *name == text) {
        [0, 0, *sign, 0].into_iter().for_each(put);
        return Ok(());
    }
    let decimal = Decimal::parse(text)?;
    let (point, scale) =
        (decimal.point(), (decimal.fraction.len() as i64 - decimal.exponent).max(0));
    if point > MAX_WHOLE_DIGITS || scale > MAX_SCALE {
        return Err(OUT_OF_RANGE);
    }
    // Zeros before the first digit make the point fall between two groups of four.
    let padding = (-point).rem_euclid(4);
    let groups = (padding as usize + decimal.whole.len() + decimal.fraction.len()).div_ceil(4);
    let weight = ((point + padding) / 4 - 1) as i16;
    let sign = if decimal.is_negative { 0x4000 } else { 0 };
    [groups as u16, weight as u16, sign, scale as u16].into_iter().for_each(&mut put);
    let mut digits = std::iter::repeat_n(0, padding as usize).chain(decimal.digits());
    for _ in 0..groups {
        put((0..4).fold(0, |group, _| group * 10 + u16::from(digits.next().unwrap_or(0))));
    }
    Ok(())
}
