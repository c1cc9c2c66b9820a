//! Keeps a log bearable.

use std::time::{Duration, Instant};

pub(crate) struct Throttle {
    most: u32,
    period: Duration,
    since: Option<Instant>,
    lines: u32,
    unlogged: u64,
}

impl Throttle {
    pub fn new(most: u32, period: Duration) -> Self {
        Self { most, period, since: None, lines: 0, unlogged: 0 }
    }

    /// If a line may be logged, returns how many were left out before it, if any were.
    pub fn admit(&mut self, now: Instant) -> Option<Option<u64>> {
        if self.since.is_none_or(|since| now >= since + self.period) {
            (self.since, self.lines) = (Some(now), 0);
        }
        if self.lines == self.most {
            self.unlogged += 1;
            return None;
        }
        self.lines += 1;
        Some(Some(std::mem::take(&mut self.unlogged)).filter(|count| *count > 0))
    }
}
