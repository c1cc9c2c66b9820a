//! Whether a job may start a call now, and whether it may give up on a record.

use std::time::{Duration, Instant};

use super::Retry;
use super::pushback::Pushback;
use super::queueing::Queueing;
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
    pushback: Pushback,
    queueing: Option<Queueing>,
}

impl Admission {
    pub fn new(retry: &Retry, may_queue: bool) -> Self {
        let (pushback, queueing) = (Pushback::new(), may_queue.then(Queueing::new));
        Self { backoff: retry.for_outages(), outage: None, pushback, queueing }
    }

    /// The most calls at once that the destination seems to take.
    #[inline]
    pub fn limit(&self) -> usize {
        self.pushback.limit().min(self.queueing.as_ref().map_or(usize::MAX, Queueing::limit))
    }

    /// A probe may pass the limit, or calls that hang would keep it from being sent.
    #[inline]
    pub fn admits(&self, running: usize, now: Instant) -> bool {
        match self.verdict(now) {
            Verdict::Open => running < self.limit(),
            Verdict::Probe(_) => true,
            Verdict::Outage { .. } => false,
        }
    }

    #[inline]
    pub fn verdict(&self, now: Instant) -> Verdict<'_> {
        match &self.outage {
            None => Verdict::Open,
            Some(Outage { cause, next_probe, .. }) if now >= *next_probe => Verdict::Probe(cause),
            Some(Outage { cause, next_probe, .. }) => Verdict::Outage { cause, until: *next_probe },
        }
    }

    /// Returns when to ask again, which is not before `asked` has passed. Calls that were in
    /// flight together count as one failure.
    pub fn unavailable(
        &mut self,
        cause: &Failure,
        asked: Duration,
        now: Instant,
        random: &mut fastrand::Rng,
    ) -> Instant {
        self.pushback.refused();
        let (probes, next_probe) = match &self.outage {
            Some(outage) => (outage.probes, outage.next_probe),
            None => (0, now + self.backoff.delay(1, random)),
        };
        let next_probe = next_probe.max(now + asked);
        self.outage = Some(Outage { cause: cause.clone(), probes, next_probe });
        next_probe
    }

    /// For a record that was refused before: a sign of load at most, while others succeed.
    pub fn refused_again(&mut self) {
        self.pushback.refused();
    }

    /// Notes that a call starts, as one of `running`. In an outage, returns when the next may.
    pub fn call_started(
        &mut self,
        running: usize,
        now: Instant,
        random: &mut fastrand::Rng,
    ) -> Option<Instant> {
        self.pushback.call_started(running);
        self.queueing.iter_mut().for_each(|queueing| queueing.call_started(running));
        let outage = self.outage.as_mut()?;
        outage.probes = outage.probes.saturating_add(1);
        outage.next_probe = now + self.backoff.delay(outage.probes.saturating_add(1), random);
        Some(outage.next_probe)
    }

    /// For a call whose records were all filtered out: if it was a probe, the next may follow.
    pub fn call_unsent(&mut self, now: Instant) {
        self.outage.take_if(|outage| outage.cause.precedes_handler);
        if let Some(outage) = self.outage.as_mut().filter(|outage| outage.probes > 0) {
            (outage.probes, outage.next_probe) = (outage.probes - 1, now);
        }
    }

    /// Ends an outage. Returns whether there was one that lasted until a probe.
    pub fn succeeded(&mut self, started: Instant, now: Instant) -> bool {
        let was_down = self.outage.take().is_some_and(|outage| outage.probes > 0);
        if was_down {
            self.pushback.restart();
        }
        self.pushback.succeeded();
        self.queueing.iter_mut().for_each(|queueing| queueing.call_ended(started, true, now));
        was_down
    }

    pub fn timed_out(&mut self, started: Instant, now: Instant) {
        self.queueing.iter_mut().for_each(|queueing| queueing.call_ended(started, false, now));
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
mod tests;
