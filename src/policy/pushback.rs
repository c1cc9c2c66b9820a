//! The limit on calls that a destination's refusals teach.

/// Just after a refusal the limit grows by one for this many successes. So about one call in
/// twenty is refused at a full destination, and rarer failures, which are not about load, cost
/// nothing.
const SUCCESSES_A_STEP: usize = 20;
/// After a whole round of successes in a row, and at least this many, each one is a step: the
/// limit doubles with each round.
const CONFIDENT_AFTER: usize = 2 * SUCCESSES_A_STEP;

pub(super) struct Pushback {
    limit: usize,
    /// The most calls that have ever run at once.
    peak: usize,
    successes: usize,
    is_confident: bool,
}

impl Pushback {
    pub fn new() -> Self {
        Self { limit: usize::MAX, peak: 0, successes: 0, is_confident: true }
    }

    pub fn limit(&self) -> usize {
        self.limit
    }

    pub fn call_started(&mut self, running: usize) {
        self.peak = self.peak.max(running);
    }

    /// A burst of refusals leaves the limit at the number of calls that were accepted.
    pub fn refused(&mut self) {
        self.limit = self.limit.min(self.peak).saturating_sub(1).max(1);
        (self.successes, self.is_confident) = (0, false);
    }

    pub fn succeeded(&mut self) {
        self.successes += 1;
        self.is_confident |= self.successes > self.limit.max(CONFIDENT_AFTER);
        if self.is_confident || self.successes.is_multiple_of(SUCCESSES_A_STEP) {
            self.limit = if self.limit > self.peak { usize::MAX } else { self.limit + 1 };
        }
    }

    /// A destination that has just come back is not met with the whole backlog at once.
    pub fn restart(&mut self) {
        (self.limit, self.is_confident) = (1, true);
    }
}
