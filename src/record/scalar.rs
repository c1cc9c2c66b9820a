//! Strings, numbers and times in JSON's text, for typed columns.

use std::borrow::Cow;

use base64::Engine;
use jiff::SignedDuration;
use jiff::civil::{Date, Time};
use jiff::fmt::temporal::Pieces;

/// Why a value does not fit a column. It never quotes the value.
pub type Misfit = &'static str;

pub const NO_NUMBER: Misfit = "it is no number";
pub const OUT_OF_RANGE: Misfit = "it is out of range";
pub const NO_TIMESTAMP: Misfit = "it is no time like 2027-01-02T10:00:00Z";
/// Bounds the work on a zero with a huge exponent.
const MOST_PLACES: i64 = 1 << 17;

pub struct Decimal<'a> {
    pub is_negative: bool,
    pub whole: &'a [u8],
    pub fraction: &'a [u8],
    pub exponent: i64,
}

impl<'a> Decimal<'a> {
    #[inline]
    pub fn parse(text: &'a str) -> Result<Self, Misfit> {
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

    pub fn digits(&self) -> impl Iterator<Item = u8> {
        self.whole.iter().chain(self.fraction).map(|digit| digit - b'0')
    }

    /// How many digits stand before the point.
    pub fn point(&self) -> i64 {
        self.whole.len() as i64 + self.exponent
    }
}

/// The number times ten to the `power`, cut to a whole number, and whether that lost nothing.
pub fn scaled(text: &str, power: i64) -> Result<(i128, bool), Misfit> {
    let decimal = Decimal::parse(text)?;
    let (sign, mut digits) = (if decimal.is_negative { -1 } else { 1 }, decimal.digits());
    let places = decimal.point() + power;
    if places > MOST_PLACES {
        return Err(OUT_OF_RANGE);
    }
    let number = (0..places).try_fold(0i128, |number, _| {
        number.checked_mul(10)?.checked_add(sign * i128::from(digits.next().unwrap_or(0)))
    });
    Ok((number.ok_or(OUT_OF_RANGE)?, digits.all(|digit| digit == 0)))
}

/// Some encoders write whole numbers as `12.0` or `1e3`.
#[inline]
pub fn integer(text: &str) -> Result<i64, Misfit> {
    text.parse().or_else(|_| match scaled(text, 0)? {
        (number, true) => number.try_into().map_err(|_| OUT_OF_RANGE),
        (_, false) => Err("it is no whole number"),
    })
}

/// A time without an offset is in UTC.
#[inline]
pub fn time_since(epoch: Date, text: &str) -> Option<SignedDuration> {
    let pieces = Pieces::parse(text.strip_suffix(" UTC").unwrap_or(text)).ok()?;
    let offset = match (pieces.to_numeric_offset(), pieces.time_zone_annotation()) {
        (None, Some(_)) => return None,
        (offset, _) => offset.map_or(0, |offset| offset.seconds()),
    };
    let local = pieces.date().to_datetime(pieces.time().unwrap_or(Time::midnight()));
    Some(
        local.duration_since(epoch.to_datetime(Time::midnight()))
            - SignedDuration::from_secs(offset.into()),
    )
}

pub fn days_since(epoch: Date, text: &str) -> Result<i32, Misfit> {
    let pieces = Pieces::parse(text).map_err(|_| "it is no date like 2027-01-02")?;
    Ok((pieces.date().duration_since(epoch).as_hours() / 24) as i32)
}

pub fn time_of_day(text: &str) -> Result<SignedDuration, Misfit> {
    let time: Time = text.parse().map_err(|_| "it is no time like 10:00:00")?;
    Ok(time.duration_since(Time::midnight()))
}

/// A string's text, and any other value as it is written.
#[inline]
pub fn text_of(json: &str) -> Result<Cow<'_, str>, Misfit> {
    match json.strip_prefix('"').and_then(|rest| rest.strip_suffix('"')) {
        None => Ok(json.into()),
        Some(inner) if memchr::memchr(b'\\', inner.as_bytes()).is_none() => Ok(inner.into()),
        Some(_) => {
            serde_json::from_str(json).map(Cow::Owned).map_err(|_| "it holds half a surrogate pair")
        }
    }
}

pub fn float<T: std::str::FromStr + Into<f64> + Copy>(text: &str) -> Result<T, Misfit> {
    let number: T = text.parse().map_err(|_| NO_NUMBER)?;
    let has_overflowed =
        number.into().is_infinite() && text.ends_with(|it: char| it.is_ascii_digit());
    if has_overflowed { Err(OUT_OF_RANGE) } else { Ok(number) }
}

/// Appends the bytes that a string holds in base64.
pub fn append_bytes(json: &str, out: &mut Vec<u8>) -> Result<(), Misfit> {
    let decoded = base64::engine::general_purpose::STANDARD.decode_vec(&*text_of(json)?, out);
    decoded.ok().filter(|()| json.starts_with('"')).ok_or("it is not base64")
}
