//! Whether a job may start a call now, and whether it may give up on a record.

use std::time::{Duration, Instant};

use super::Retry;
use crate::model::Failure;

/// What a job may start now.
#[derive(Debug, PartialEq, Eq)]
pub(crate) enum Verdict<'a> {
    Open,
    /// One call, to find out whether the outage is over.
    Probe(&'a Failure),
    Outage {
        cause: &'a Failure,
        until: Instant,
    },
}

struct Outage {
    cause: Failure,
    probes: u32,
    next_probe: Instant,
}

/// What a job has learned about its destination.
pub(crate) struct Admission {
    backoff: Retry,
    outage: Option<Outage>,
}

impl Admission {
    pub fn new(retry: &Retry) -> Self {
        Self { backoff: retry.for_outages(), outage: None }
    }

    #[inline]
    pub fn verdict(&self, now: Instant) -> Verdict<'_> {
        match &self.outage {
            None => Verdict::Open,
            Some(Outage { cause, next_probe, .. }) if now >= *next_probe => Verdict::Probe(cause),
            Some(Outage { cause, next_probe, .. }) => Verdict::Outage { cause, until: *next_probe },
        }
    }

    /// Returns when to ask again. Calls that were in flight together count as one failure.
    pub fn unavailable(
        &mut self,
        cause: &Failure,
        now: Instant,
        random: &mut fastrand::Rng,
    ) -> Instant {
        let (probes, next_probe) = match &self.outage {
            Some(outage) => (outage.probes, outage.next_probe),
            None => (0, now + self.backoff.delay(1, random)),
        };
        self.outage = Some(Outage { cause: cause.clone(), probes, next_probe });
        next_probe
    }

    /// Notes that a call starts. In an outage, returns when the next may.
    pub fn call_started(&mut self, now: Instant, random: &mut fastrand::Rng) -> Option<Instant> {
        let outage = self.outage.as_mut()?;
        outage.probes = outage.probes.saturating_add(1);
        outage.next_probe = now + self.backoff.delay(outage.probes.saturating_add(1), random);
        Some(outage.next_probe)
    }

    /// Ends an outage. Returns whether there was one.
    pub fn succeeded(&mut self) -> bool {
        self.outage.take().is_some()
    }
}

/// The bucket that keeps a broken handler from emptying a topic into dead letters.
pub(crate) struct DeadLetterTokens {
    limit: u32,
    tokens: u32,
    refilled: Instant,
}

impl DeadLetterTokens {
    const REFILL: Duration = Duration::from_secs(60);

    pub fn new(limit: u32, now: Instant) -> Self {
        Self { limit, tokens: limit, refilled: now }
    }

    /// One comes back for each handled record.
    pub fn give(&mut self, count: usize) {
        self.tokens = (self.tokens as usize).saturating_add(count).min(self.limit as usize) as u32;
    }

    pub fn take(&mut self, now: Instant) -> bool {
        let minutes = (now.saturating_duration_since(self.refilled).as_secs() / 60) as u32;
        self.refilled += Self::REFILL * minutes;
        self.give(minutes as usize);
        let had_one = self.tokens > 0;
        self.tokens -= u32::from(had_one);
        had_one
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_outage_allows_one_probe_at_a_time_until_a_success() {
        let (now, mut random) = (Instant::now(), fastrand::Rng::with_seed(1));
        let (mut admission, cause) =
            (Admission::new(&Retry::default()), Failure::unavailable("down"));
        let until = admission.unavailable(&cause, now, &mut random);
        assert_eq!(admission.unavailable(&cause, now, &mut random), until);
        assert_eq!(admission.verdict(now), Verdict::Outage { cause: &cause, until });
        assert_eq!(admission.verdict(until), Verdict::Probe(&cause));

        let next = admission.call_started(until, &mut random).unwrap();
        assert!(next - until > until - now);
        assert_eq!(admission.verdict(until), Verdict::Outage { cause: &cause, until: next });
        assert!(admission.succeeded());
        assert_eq!(admission.verdict(until), Verdict::Open);
    }

    #[test]
    fn tokens_come_back_with_successes_and_minutes_up_to_the_limit() {
        let start = Instant::now();
        let mut tokens = DeadLetterTokens::new(2, start);
        let available = |tokens: &mut DeadLetterTokens, seconds| {
            (0..).take_while(|_| tokens.take(start + Duration::from_secs(seconds))).count()
        };
        assert_eq!(available(&mut tokens, 0), 2);
        assert_eq!(available(&mut tokens, 59), 0);
        assert_eq!(available(&mut tokens, 61), 1);
        tokens.give(50);
        assert_eq!(available(&mut tokens, 62), 2);
        assert_eq!(available(&mut DeadLetterTokens::new(0, start), 600), 0);
    }
}
