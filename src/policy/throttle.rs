//! Lets only so many events through in each period.

use std::time::{Duration, Instant};

pub(crate) struct Throttle {
    most: u32,
    period: Duration,
    since: Option<Instant>,
    admitted: u32,
    refused: u64,
}

impl Throttle {
    pub fn new(most: u32, period: Duration) -> Self {
        Self { most, period, since: None, admitted: 0, refused: 0 }
    }

    /// If an event may pass, returns how many were refused before it, if any were.
    pub fn admit(&mut self, now: Instant) -> Option<Option<u64>> {
        if self.since.is_none_or(|since| now >= since + self.period) {
            (self.since, self.admitted) = (Some(now), 0);
        }
        if self.admitted == self.most {
            self.refused += 1;
            return None;
        }
        self.admitted += 1;
        Some(Some(std::mem::take(&mut self.refused)).filter(|count| *count > 0))
    }
}
