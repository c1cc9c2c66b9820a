//! Dates and times, which PostgreSQL counts from the year 2000.

use jiff::civil::{Date, Time};
use jiff::fmt::temporal::Pieces;
use jiff::{SignedDuration, Timestamp};

use super::{Misfit, numeric};
use crate::handler::EpochUnit;

const EPOCH: Date = jiff::civil::date(2000, 1, 1);
pub(crate) const MICROS_SINCE_1970: i64 = 946_684_800_000_000;

fn micros(time: SignedDuration) -> i64 {
    time.as_secs() * 1_000_000 + i64::from(time.subsec_nanos() + 500).div_euclid(1000)
}

fn infinity<T>(text: &str, least: T, most: T) -> Option<T> {
    match text {
        "-infinity" => Some(least),
        "infinity" => Some(most),
        _ => None,
    }
}

/// A time without an offset is in UTC.
#[inline]
pub(super) fn timestamp(text: &str) -> Result<i64, Misfit> {
    const FORM: Misfit = "it is no time like 2027-01-02T10:00:00Z";
    let Ok(pieces) = Pieces::parse(text.strip_suffix(" UTC").unwrap_or(text)) else {
        return infinity(text, i64::MIN, i64::MAX).ok_or(FORM);
    };
    let offset = match (pieces.to_numeric_offset(), pieces.time_zone_annotation()) {
        (None, Some(_)) => return Err(FORM),
        (offset, _) => offset.map_or(0, |offset| offset.seconds()),
    };
    let local = pieces.date().to_datetime(pieces.time().unwrap_or(Time::midnight()));
    Ok(micros(local.duration_since(EPOCH.to_datetime(Time::midnight())))
        - i64::from(offset) * 1_000_000)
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
    let micros = Timestamp::from_microsecond(numeric::scaled(number, power)?.0);
    let micros =
        micros.map_err(|_| "it is thousands of years away; check `epoch_unit`")?.as_microsecond();
    Ok(micros - MICROS_SINCE_1970)
}

pub(super) fn date(text: &str) -> Result<i32, Misfit> {
    let days = |pieces: Pieces<'_>| (pieces.date().duration_since(EPOCH).as_hours() / 24) as i32;
    let days = Pieces::parse(text).ok().map(days).or_else(|| infinity(text, i32::MIN, i32::MAX));
    days.ok_or("it is no date like 2027-01-02")
}

pub(super) fn time_of_day(text: &str) -> Result<i64, Misfit> {
    let time: Time = text.parse().map_err(|_| "it is no time like 10:00:00")?;
    Ok(micros(time.duration_since(Time::midnight())))
}
