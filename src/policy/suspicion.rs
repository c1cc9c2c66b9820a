//! Telling a broken destination from bad records, where both fail in the same way.

/// This many records failing in a row are no coincidence.
const STREAK: usize = 3;

/// Calls are known by their numbers, which rise in the order that they start.
#[derive(Default)]
pub(crate) struct Suspicion {
    last_success: u64,
    /// The latest calls in which a record failed for its first time, the earliest first.
    first_failures: [u64; STREAK],
}

impl Suspicion {
    pub fn succeeded(&mut self, call: u64) {
        self.last_success = self.last_success.max(call);
    }

    /// Repeated failures say nothing more: bad records that are retried also fail in a row.
    pub fn failed_first(&mut self, call: u64) {
        self.first_failures[0] = self.first_failures[0].max(call);
        self.first_failures.sort_unstable();
    }

    pub fn blames_destination(&self) -> bool {
        self.first_failures[0] > self.last_success
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_success_that_started_later_clears_the_destination() {
        let mut suspicion = Suspicion::default();
        for call in [7, 5, 6] {
            assert!(!suspicion.blames_destination());
            suspicion.failed_first(call);
        }
        suspicion.succeeded(4);
        assert!(suspicion.blames_destination());
        suspicion.succeeded(8);
        assert!(!suspicion.blames_destination());
    }
}
