//! Dates and times, which PostgreSQL counts from the year 2000.

use jiff::Timestamp;
use jiff::civil::Date;

use crate::handler::EpochUnit;
use crate::record::scalar::{self, Misfit};

const EPOCH: Date = jiff::civil::date(2000, 1, 1);
pub(crate) const MICROS_SINCE_1970: i64 = 946_684_800_000_000;

fn infinity<T>(text: &str, least: T, most: T) -> Option<T> {
    match text {
        "-infinity" => Some(least),
        "infinity" => Some(most),
        _ => None,
    }
}

#[inline]
pub(super) fn timestamp(text: &str) -> Result<i64, Misfit> {
    let micros = scalar::time_since(EPOCH, text).map(self::micros);
    micros.or_else(|| infinity(text, i64::MIN, i64::MAX)).ok_or(scalar::NO_TIMESTAMP)
}

/// A guess at the unit would store wrong times without an error.
pub(super) fn epoch(number: &str, unit: Option<EpochUnit>) -> Result<i64, Misfit> {
    let power =
        match unit.ok_or("it is not text, and `epoch_unit` does not say what numbers count")? {
            EpochUnit::Seconds => 6,
            EpochUnit::Milliseconds => 3,
            EpochUnit::Microseconds => 0,
            EpochUnit::Nanoseconds => -3,
        };
    let micros = Timestamp::from_microsecond(
        scalar::scaled(number, power)?.0.try_into().map_err(|_| scalar::OUT_OF_RANGE)?,
    );
    let micros =
        micros.map_err(|_| "it is thousands of years away; check `epoch_unit`")?.as_microsecond();
    Ok(micros - MICROS_SINCE_1970)
}

pub(super) fn date(text: &str) -> Result<i32, Misfit> {
    scalar::days_since(EPOCH, text).or_else(|why| infinity(text, i32::MIN, i32::MAX).ok_or(why))
}

/// To the nearest, as the server rounds.
pub(super) fn micros(time: jiff::SignedDuration) -> i64 {
    time.as_secs() * 1_000_000 + i64::from(time.subsec_nanos() + 500).div_euclid(1000)
}
