//! Decimal numbers, with all their digits.

use super::{Misfit, NO_NUMBER, OUT_OF_RANGE};

/// PostgreSQL's limits, before and after the point.
const MAX_WHOLE_DIGITS: i64 = 131_072;
const MAX_SCALE: i64 = 16_383;

struct Decimal<'a> {
    is_negative: bool,
    whole: &'a [u8],
    fraction: &'a [u8],
    exponent: i64,
}

impl<'a> Decimal<'a> {
    #[inline]
    fn parse(text: &'a str) -> Result<Self, Misfit> {
        let digits = |text: &'a [u8]| {
            text.split_at(text.iter().take_while(|it| it.is_ascii_digit()).count())
        };
        let (whole, rest) = digits(text.strip_prefix(['-', '+']).unwrap_or(text).as_bytes());
        let (fraction, rest) = rest.strip_prefix(b".").map_or((&[][..], rest), digits);
        let exponent = match rest {
            _ if whole.is_empty() && fraction.is_empty() => return Err(NO_NUMBER),
            [] => 0,
            [b'e' | b'E', power @ ..] => {
                text[text.len() - power.len()..].parse::<i32>().map_err(|_| NO_NUMBER)?.into()
            }
            _ => return Err(NO_NUMBER),
        };
        Ok(Self { is_negative: text.starts_with('-'), whole, fraction, exponent })
    }

    fn digits(&self) -> impl Iterator<Item = u8> {
        self.whole.iter().chain(self.fraction).map(|digit| digit - b'0')
    }

    /// How many digits stand before the point.
    fn point(&self) -> i64 {
        self.whole.len() as i64 + self.exponent
    }
}

/// The number times ten to the `power`, cut to a whole number, and whether that lost nothing.
pub(super) fn scaled(text: &str, power: i64) -> Result<(i64, bool), Misfit> {
    let decimal = Decimal::parse(text)?;
    let (sign, mut digits) = (if decimal.is_negative { -1 } else { 1 }, decimal.digits());
    let places = decimal.point() + power;
    if places > MAX_WHOLE_DIGITS {
        return Err(OUT_OF_RANGE);
    }
    let number = (0..places).try_fold(0i64, |number, _| {
        number.checked_mul(10)?.checked_add(sign * i64::from(digits.next().unwrap_or(0)))
    });
    Ok((number.ok_or(OUT_OF_RANGE)?, digits.all(|digit| digit == 0)))
}

/// Some encoders write whole numbers as `12.0` or `1e3`.
#[inline]
pub(super) fn integer(text: &str) -> Result<i64, Misfit> {
    text.parse().or_else(|_| match scaled(text, 0)? {
        (number, true) => Ok(number),
        (_, false) => Err("it is no whole number"),
    })
}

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
