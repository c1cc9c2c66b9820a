//! Wall-clock time: zones, schedules and windows. Nothing here but [`wall`] reads a clock.

mod schedule;
#[cfg(test)]
mod tests;
mod weekly;
mod windows;

use std::time::Duration;

use jiff::Timestamp;
use jiff::civil::DateTime;
use jiff::tz::{AmbiguousOffset, TimeZone};
pub use schedule::Schedule;
pub(crate) use windows::Stretch;
pub use windows::{Window, Windows};

use crate::config::{Setting, Value};

/// Since the Unix epoch, as Kafka stamps records.
pub(crate) type Millis = i64;

pub(crate) fn wall() -> Millis {
    Timestamp::now().as_millisecond()
}

pub(crate) fn millis(duration: Duration) -> Millis {
    duration.as_millis().try_into().unwrap_or(Millis::MAX)
}

/// Zero if `to` has passed.
pub(crate) fn between(from: Millis, to: Millis) -> Duration {
    Duration::from_millis(to.saturating_sub(from).try_into().unwrap_or(0))
}

pub(crate) fn timestamp(time: Millis) -> Timestamp {
    Timestamp::from_millisecond(time).unwrap_or(Timestamp::MAX)
}

/// Why a schedule, a window or a zone cannot be used.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("it {problem}; {fix}")]
pub struct BadTime {
    problem: String,
    fix: &'static str,
}

impl BadTime {
    fn new(problem: impl Into<String>, fix: &'static str) -> Self {
        Self { problem: problem.into(), fix }
    }
}

impl Value<'_> {
    pub(crate) fn time<T>(&self, parse: impl FnOnce(&str) -> Result<T, BadTime>) -> Option<T> {
        parse(self.text()?.trim()).map_err(|bad| self.mistake(bad.problem, bad.fix)).ok()
    }
}

/// A time zone. The default is UTC.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Zone(TimeZone);

impl Default for Zone {
    fn default() -> Self {
        Self(TimeZone::UTC)
    }
}

impl Zone {
    /// # Errors
    /// If this machine knows no zone of that name, such as `Europe/Berlin`.
    pub fn named(name: &str) -> Result<Self, BadTime> {
        let fix = "write it like \"Europe/Berlin\" or \"UTC\", and see that tzdata is installed";
        let zone = TimeZone::get(name).ok().filter(|zone| !zone.is_unknown());
        zone.map(Self).ok_or(BadTime::new("is no known time zone", fix))
    }

    /// When the clocks first show this time, or jump over it.
    fn first(&self, local: DateTime) -> Option<Millis> {
        let readings = self.0.to_ambiguous_timestamp(local);
        let earlier = readings.earlier().ok()?;
        Some(
            match readings.offset() {
                AmbiguousOffset::Gap { .. } => self.0.following(earlier).next()?.timestamp(),
                _ => earlier,
            }
            .as_millisecond(),
        )
    }

    /// A date or a time, which is in this zone unless it has an offset.
    pub(crate) fn read(&self, text: &str) -> Result<Millis, BadTime> {
        let exact = text.parse().ok().map(Timestamp::as_millisecond);
        let fix = "write it like \"2027-03-01\", \"2027-03-01T09:00\" or \"2027-03-01T09:00:00Z\"";
        exact.or_else(|| self.first(text.parse().ok()?)).ok_or(BadTime::new("is no time", fix))
    }

    pub(crate) fn show(&self, time: Millis) -> String {
        let time = timestamp(time);
        time.display_with_offset(self.0.to_offset(time)).to_string()
    }
}

impl Setting for Zone {
    fn read(value: &Value<'_>) -> Option<Self> {
        value.time(Self::named)
    }
}
