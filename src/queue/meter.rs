//! What a job has done, and how fast. Nothing here reads a clock.

use std::collections::VecDeque;
use std::time::{Duration, Instant};

use crate::calendar::Millis;
use crate::record::{Offset, Record};

/// Rates are means over this long.
const SPAN: Duration = Duration::from_secs(10);
const READING_INTERVAL: Duration = Duration::from_secs(1);
/// Stamps that are closer than this are not told apart.
const STAMP_GRAIN: Millis = 100;
const MOST_STAMPS: usize = 256;

/// How long calls have taken.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Durations {
    /// Up to each of the bounds, and past the last.
    pub counts: [u64; Self::BOUNDS_MILLIS.len() + 1],
    pub sum: Duration,
}

impl Durations {
    pub const BOUNDS_MILLIS: [u64; 12] =
        [1, 5, 10, 25, 50, 100, 250, 500, 1000, 2500, 10_000, 60_000];

    #[inline]
    pub(super) fn add(&mut self, took: Duration) {
        let is_past = |bound: &&u64| took > Duration::from_millis(**bound);
        self.counts[Self::BOUNDS_MILLIS.iter().take_while(is_past).count()] += 1;
        self.sum = self.sum.saturating_add(took);
    }
}

#[derive(Clone, Copy)]
pub(super) struct Reading {
    pub finished: u64,
    pub backlog: u64,
}

/// Readings from just before calls ended, so an idle job needs no timer.
#[derive(Default)]
pub(super) struct Meter {
    readings: VecDeque<(Instant, Reading)>,
    first: Option<Instant>,
}

impl Meter {
    #[inline]
    pub fn is_due(&self, now: Instant) -> bool {
        self.readings.back().is_none_or(|(last, _)| now >= *last + READING_INTERVAL)
    }

    pub fn add(&mut self, reading: Reading, now: Instant) {
        self.first.get_or_insert(now);
        self.readings.retain(|(time, _)| now < *time + SPAN);
        self.readings.push_back((now, reading));
    }

    /// Records finished each second, and by how many the backlog shrinks each second.
    pub fn rates(&self, present: Reading, now: Instant) -> (f64, f64) {
        let oldest = self.readings.iter().find(|(time, _)| now < *time + SPAN);
        let Some(((time, then), first)) = oldest.zip(self.first) else { return (0.0, 0.0) };
        // Before that reading nothing had ended for a while, unless the last has just aged out.
        let least = (now - first).min(SPAN - READING_INTERVAL).max(READING_INTERVAL);
        let seconds = (now - *time).max(least).as_secs_f64();
        let shrunk = then.backlog as f64 - present.backlog as f64;
        ((present.finished - then.finished) as f64 / seconds, shrunk / seconds)
    }
}

/// The stamps of some of a stream's records, by rising offset. They tell how old the others are.
#[derive(Default)]
pub(super) struct Stamps(VecDeque<(Offset, Millis)>);

impl Stamps {
    /// All below `handled_to` is finished.
    #[inline]
    pub fn note(&mut self, record: &Record, handled_to: impl FnOnce() -> Offset) {
        let is_near = |(offset, stamp): &(Offset, Millis)| {
            record.offset <= *offset || record.timestamp.abs_diff(*stamp) < STAMP_GRAIN as u64
        };
        if record.timestamp < 0 || self.0.back().is_some_and(is_near) {
            return;
        }
        let handled_to = handled_to();
        let passed = self.0.partition_point(|(offset, _)| *offset <= handled_to);
        self.0.drain(..passed.saturating_sub(1));
        self.0.truncate(MOST_STAMPS - 1);
        self.0.push_back((record.offset, record.timestamp));
    }

    pub fn near(&self, offset: Offset) -> Option<Millis> {
        self.0.iter().rfind(|(at, _)| *at <= offset).or(self.0.front()).map(|(_, stamp)| *stamp)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn rates_are_means_of_the_last_seconds_and_fall_to_zero() {
        let (mut meter, start) = (Meter::default(), Instant::now());
        let at = |second| start + Duration::from_secs(second);
        let reading = |second| Reading { finished: 100 * second, backlog: 5000 - 40 * second };
        for second in 0..30 {
            meter.add(reading(second), at(second));
            assert_eq!(meter.rates(reading(second + 1), at(second + 1)), (100.0, 40.0));
        }
        assert_eq!(meter.rates(reading(30), at(40)), (0.0, 0.0));
    }

    #[test]
    fn a_stuck_record_keeps_its_stamp_in_bounded_memory() {
        let mut stamps = Stamps::default();
        for offset in 0..10_000 {
            let mut record = Record::at(offset, None);
            record.timestamp = 1000 * offset;
            stamps.note(&record, || offset.min(7));
        }
        assert_eq!((stamps.near(7), stamps.near(9999)), (Some(7000), Some(9_999_000)));
        assert_eq!(stamps.0.len(), MOST_STAMPS);
    }
}
