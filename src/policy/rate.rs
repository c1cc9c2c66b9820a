//! Rates: for a fleet, in grants that follow one another on one clock, and for each key.

use std::fmt;
use std::time::{Duration, Instant};

use foldhash::HashMap;

use crate::config::{LONGEST, Setting, Value, parse_duration};
use crate::record::Record;

/// A grant is worth at most this long, or one record.
const SLICE: Duration = Duration::from_millis(100);
/// What is left of a grant lapses after this long, so that no number of copies can save up a burst.
const SHELF_LIFE: Duration = Duration::from_millis(500);

/// So many records, or bytes of keys and values, in so much time.
///
/// ```
/// use std::time::Duration;
///
/// use kollector::{Job, Rate};
///
/// let job = Job::new("notify").rate(Rate::records(500, Duration::from_secs(60)));
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Rate {
    amount: u64,
    period: Duration,
    counts_bytes: bool,
}

impl Rate {
    /// Each attempt at a record counts.
    pub fn records(amount: u64, period: Duration) -> Self {
        Self { amount, period, counts_bytes: false }
    }

    /// Keys and values count, at each attempt.
    pub fn bytes(amount: u64, period: Duration) -> Self {
        Self { amount, period, counts_bytes: true }
    }

    pub(crate) fn is_valid(&self) -> bool {
        self.amount > 0 && !self.period.is_zero() && self.period <= LONGEST
    }

    fn parse(text: &str) -> Option<Self> {
        let text = text.to_lowercase().replace(" per ", "/").replace('_', "");
        let (amount, period) = text.split_once('/').map(|(a, b)| (a.trim(), b.trim()))?;
        let period = parse_duration(period).or_else(|| parse_duration(&format!("1{period}")))?;
        let rate = if amount.ends_with('b') {
            Self::bytes(amount.parse::<bytesize::ByteSize>().ok()?.0, period)
        } else if let Ok(records) = amount.parse() {
            Self::records(records, period)
        } else {
            Self::records((amount.parse::<f32>().ok()? * 1000.0) as u64, period * 1000)
        };
        rate.is_valid().then_some(rate)
    }

    fn cost(&self, record: &Record) -> u64 {
        if self.counts_bytes { record.parts().len() as u64 } else { 1 }
    }

    pub(crate) fn time_for(&self, units: u64) -> Duration {
        let nanos =
            self.period.as_nanos().saturating_mul(units.into()).div_ceil(self.amount.into());
        Duration::from_nanos(nanos.min(LONGEST.as_nanos()) as u64)
    }

    fn units_in(&self, time: Duration) -> u64 {
        let units = time.as_nanos() * u128::from(self.amount) / self.period.as_nanos();
        units.clamp(1, 1 << 48) as u64
    }

    /// At least one.
    pub(crate) fn records_in(&self, time: Duration, record_bytes: usize) -> usize {
        let each = if self.counts_bytes { record_bytes.max(1) } else { 1 };
        (self.units_in(time) as usize / each).max(1)
    }

    /// How much lateness may be made up for. A slow rate keeps its full distance.
    pub(crate) fn credit(&self) -> Duration {
        SLICE.saturating_sub(self.time_for(1))
    }
}

impl fmt::Display for Rate {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let unit = if self.counts_bytes { "bytes" } else { "records" };
        write!(out, "{} {unit} in {:?}", self.amount, self.period)
    }
}

impl Setting for Rate {
    fn read(value: &Value<'_>) -> Option<Self> {
        value.parse(
            "a plain number or a size, for a time from `ms` to `d`, and above zero",
            "\"500/min\", \"10/s\" or \"10MiB/s\"",
            Self::parse,
        )
    }
}

/// Lines up the grants of one rate. All who see the same requests at the same times agree.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Pace {
    asked: Duration,
    /// When the last grant is paid for.
    paid: Duration,
}

impl Pace {
    /// With grants lined up for `backlog` from `time` on.
    pub fn new(time: Duration, backlog: Duration) -> Self {
        Self { asked: time, paid: time + backlog }
    }

    /// How long a grant that is asked for at `time` would have to wait.
    pub fn wait(&self, time: Duration, cost: Duration) -> Duration {
        self.paid.saturating_add(cost).saturating_sub(time.max(self.asked))
    }

    /// Returns how long after `time` the grant may be used.
    pub fn reserve(&mut self, time: Duration, cost: Duration, credit: Duration) -> Duration {
        // A clock that is set back takes the line with it.
        self.paid = self.paid.saturating_sub(self.asked.saturating_sub(time));
        self.paid = self.paid.saturating_add(cost).max(time.saturating_sub(credit));
        self.asked = time;
        self.wait(time, Duration::ZERO)
    }
}

/// What one copy has been granted of its job's rate.
pub(crate) struct Allowance {
    pub rate: Rate,
    /// Below zero after a record that was larger than what was left.
    units: i64,
    granted_at: Instant,
    /// Follows the use, since what lapses is lost to the other copies.
    size: u64,
    is_asking: bool,
}

impl Allowance {
    pub fn new(rate: Rate, now: Instant) -> Self {
        Self { rate, units: 0, granted_at: now, size: 0, is_asking: false }
    }

    pub fn left(&self, now: Instant) -> usize {
        if now < self.granted_at + SHELF_LIFE { self.units.max(0) as usize } else { 0 }
    }

    /// The most records and bytes that a call may take.
    pub fn most(&self, now: Instant) -> (usize, usize) {
        let left = self.left(now);
        if self.rate.counts_bytes { (usize::MAX, left) } else { (left, usize::MAX) }
    }

    /// For when a call could start but for the rate. Returns the units to ask for, if any.
    pub fn ask(&mut self, now: Instant) -> Option<u64> {
        if self.left(now) > 0 || std::mem::replace(&mut self.is_asking, true) {
            return None;
        }
        let size = match self.units {
            lapsed @ 1.. => self.size.saturating_sub(lapsed as u64),
            _ if now < self.granted_at + SHELF_LIFE / 2 => 2 * self.size,
            _ => self.size,
        };
        (self.size, self.units) = (size.clamp(1, self.rate.units_in(SLICE)), self.units.min(0));
        Some(self.size + self.units.unsigned_abs())
    }

    pub fn grant(&mut self, units: u64, now: Instant) {
        self.units = self.units.min(self.left(now) as i64) + units as i64;
        (self.granted_at, self.is_asking) = (now, false);
    }

    fn cost(&self, records: &[Record]) -> i64 {
        let bytes = || records.iter().map(|it| self.rate.cost(it)).sum::<u64>() as i64;
        if self.rate.counts_bytes { bytes() } else { records.len() as i64 }
    }

    pub fn spend(&mut self, records: &[Record]) {
        self.units -= self.cost(records);
    }

    /// For records that were not started after all.
    pub fn refund(&mut self, records: &[Record]) {
        self.units += self.cost(records);
    }
}

/// When each recent key may run again.
pub(crate) struct KeyRates {
    rate: Rate,
    free_at: HashMap<u64, Instant>,
    prune_at: usize,
}

impl KeyRates {
    pub fn new(rate: Rate) -> Self {
        Self { rate, free_at: HashMap::default(), prune_at: 0 }
    }

    /// Charges the record's key, or says until when it must wait.
    pub fn admit(&mut self, record: &Record, now: Instant) -> Result<(), Instant> {
        if !record.has_key() {
            return Ok(());
        }
        let oldest = now.checked_sub(self.rate.credit()).unwrap_or(now);
        if self.free_at.len() >= self.prune_at {
            self.free_at.retain(|_, free_at| *free_at > oldest);
            self.prune_at = 2 * self.free_at.len() + 1024;
            self.free_at.shrink_to(self.prune_at);
        }
        let free_at = self.free_at.entry(record.key_hash).or_insert(now);
        if *free_at > now {
            return Err(*free_at);
        }
        *free_at = oldest.max(*free_at) + self.rate.time_for(self.rate.cost(record));
        Ok(())
    }

    pub fn refund(&mut self, records: &[Record]) {
        for record in records.iter().filter(|it| it.has_key()) {
            let cost = self.rate.time_for(self.rate.cost(record));
            self.free_at.entry(record.key_hash).and_modify(|free_at| *free_at -= cost);
        }
    }
}

#[cfg(test)]
mod tests;
