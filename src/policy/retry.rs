//! Attempts and backoff.

use std::time::Duration;

use crate::config::{Setting, Value};
use crate::model::Failure;

/// What follows a failed attempt.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Retry {
    /// Attempts in all, the first included, before a record goes to dead letters.
    pub attempts: u32,
    /// The wait after the first failure. It doubles with each further one.
    pub backoff: Duration,
    /// The longest wait, also when a destination asks for more.
    pub max_backoff: Duration,
}

impl Default for Retry {
    fn default() -> Self {
        Self {
            attempts: 10,
            backoff: Duration::from_millis(500),
            max_backoff: Duration::from_secs(60),
        }
    }
}

impl Retry {
    /// The wait after that many failures, less up to a quarter so that retries spread out.
    pub(crate) fn delay(&self, failures: u32, random: &mut fastrand::Rng) -> Duration {
        let doubled = self.backoff.saturating_mul(2u32.saturating_pow(failures.saturating_sub(1)));
        doubled.min(self.max_backoff).mul_f64(1.0 - random.f64() / 4.0)
    }

    /// The wait that a failure asks for, as far as it is granted.
    pub(crate) fn asked_by(&self, failure: &Failure) -> Duration {
        failure.wait().min(self.max_backoff)
    }

    /// The backoff for what spends no attempts. Its ceiling is low, so that an outage's end is
    /// seen soon, and it is never zero, so that a dead destination is not hammered.
    pub(crate) fn for_outages(&self) -> Self {
        let (shortest, longest) = (Duration::from_millis(10), Duration::from_secs(10));
        Self {
            attempts: u32::MAX,
            backoff: self.backoff.max(shortest),
            max_backoff: self.max_backoff.clamp(shortest, longest),
        }
    }
}

/// The wait before trying again what no job's settings govern, after that many failures in a row.
pub(crate) fn reopen_delay(failures: u32) -> Duration {
    Retry::default().for_outages().delay(failures, &mut fastrand::Rng::new())
}

impl Setting for Retry {
    fn read(value: &Value<'_>) -> Option<Self> {
        let (mut table, mut retry) = (value.table()?, Self::default());
        retry.attempts =
            table.get::<usize>("attempts").map_or(retry.attempts, |count| count as u32);
        table.update("backoff", &mut retry.backoff);
        let longest = table.value("max_backoff").and_then(|value| value.period());
        retry.max_backoff = longest.unwrap_or(retry.max_backoff.max(retry.backoff));
        Some(retry)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_delay_doubles_up_to_its_ceiling() {
        let mut random = fastrand::Rng::with_seed(1);
        for (failures, millis) in
            [(1, 500), (2, 1000), (7, 32_000), (8, 60_000), (u32::MAX, 60_000)]
        {
            let delay = Retry::default().delay(failures, &mut random).as_millis();
            assert!((millis * 3 / 4..=millis).contains(&delay), "{failures}: {delay}");
        }
    }
}
