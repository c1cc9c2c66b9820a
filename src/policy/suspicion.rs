//! Telling a broken destination from bad records, where both fail in the same way.

use std::collections::BTreeSet;
use std::time::{Duration, Instant};

/// This many unexplained failures are no coincidence.
const SUSPECT: usize = 3;
/// A success shows that the destination worked, but a lone one in an outage must not clear it.
const EXPLAINED_BY_A_SUCCESS: usize = 2;
const MOST_REMEMBERED: usize = 10_000;

/// Calls are known by their numbers, which rise in the order that they start.
pub(crate) struct Suspicion {
    last_success: u64,
    /// Until when calls under way are expected to succeed, as the last one did.
    hopeful_until: Option<Instant>,
    hope: Duration,
    /// Calls in which a record failed for its first time.
    unexplained: BTreeSet<u64>,
}

impl Suspicion {
    pub fn new(hope: Duration) -> Self {
        Self { last_success: 0, hopeful_until: None, hope, unexplained: BTreeSet::new() }
    }

    /// It says nothing of calls that started after it, as when an outage has just begun.
    #[inline]
    pub fn succeeded(&mut self, call: u64, now: Instant) {
        self.hopeful_until = Some(now + self.hope);
        self.last_success = self.last_success.max(call);
        for _ in 0..EXPLAINED_BY_A_SUCCESS {
            if self.unexplained.first().is_some_and(|failed| *failed < call) {
                self.unexplained.pop_first();
            }
        }
    }

    /// Repeated failures say nothing more: bad records that are retried also fail in a row.
    pub fn failed_first(&mut self, call: u64) {
        if call > self.last_success && self.unexplained.len() < MOST_REMEMBERED {
            self.unexplained.insert(call);
        }
    }

    /// Failures are often quicker than successes, so a busy job always has some unexplained.
    pub fn blames_destination(&self, running: usize, now: Instant) -> bool {
        let expected =
            if self.hopeful_until.is_some_and(|until| now < until) { running } else { 0 };
        self.unexplained.len() >= SUSPECT + EXPLAINED_BY_A_SUCCESS * expected
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_enough_successes_that_started_later_clear_the_destination() {
        let (now, hope) = (Instant::now(), Duration::from_secs(1));
        let mut suspicion = Suspicion::new(hope);
        (10..12).for_each(|call| suspicion.failed_first(call));
        assert!(!suspicion.blames_destination(0, now));
        (12..16).for_each(|call| suspicion.failed_first(call));
        (1..10).chain([16]).for_each(|call| suspicion.succeeded(call, now));
        assert!(
            suspicion.blames_destination(0, now) && suspicion.blames_destination(1, now + hope)
        );
        assert!(!suspicion.blames_destination(1, now));
        suspicion.succeeded(17, now);
        assert!(!suspicion.blames_destination(0, now));
    }
}
