//! The limit on calls at a destination that refuses none, but makes them queue.
//!
//! Slow answers alone prove nothing: the work may have become harder. So they only start a trial
//! at half the calls, which is kept if about as much gets done.

use std::time::{Duration, Instant};

/// As many calls as the default settings allow. A burst of far more could time out before any
/// round had ended.
const FIRST_LIMIT: usize = 100;
/// The first answers come from the front of the destination's queue, and show its best.
const FIRST_ROUND_CALLS: usize = 16;
const LEAST_ROUND_CALLS: usize = 32;
/// Below this many calls at once, a trial is mostly noise, and a queue does no harm.
const LEAST_TRIAL_CALLS: usize = 8;
/// Beside twice its best, a mean may be this much slower without being suspect.
const SLACK: Duration = Duration::from_millis(5);
/// Halving the calls halves the rate where nothing queues, and leaves it whole where much does.
const KEPT_RATE: f64 = 0.75;

/// Twice as many calls as run at once, over at least as long as the slowest took.
#[derive(Default)]
struct Round {
    first_ended: Option<Instant>,
    calls: usize,
    successes: usize,
    took: Duration,
    longest: Duration,
    most_running: usize,
}

struct Trial {
    since: Instant,
    rate_before: f64,
    mean_before: Duration,
    running_before: usize,
}

pub(super) struct Queueing {
    limit: usize,
    /// Until the first slow answer, each quick one raises the limit, which so doubles with each round trip.
    is_opening: bool,
    best: Option<Duration>,
    round: Round,
    trial: Option<Trial>,
    /// Whether the last trial failed, as one does when the destination changes in its course.
    has_failed_trial: bool,
}

fn suspect_above(best: Duration) -> Duration {
    2 * best + SLACK
}

impl Queueing {
    pub fn new() -> Self {
        Self {
            limit: FIRST_LIMIT,
            is_opening: true,
            best: None,
            round: Round::default(),
            trial: None,
            has_failed_trial: false,
        }
    }

    pub fn limit(&self) -> usize {
        self.limit
    }

    pub fn call_started(&mut self, running: usize) {
        self.round.most_running = self.round.most_running.max(running);
    }

    /// For a call that succeeded or timed out.
    pub fn call_ended(&mut self, started: Instant, succeeded: bool, now: Instant) {
        let round = &mut self.round;
        if round.calls == 0 && self.trial.as_ref().is_some_and(|trial| started < trial.since) {
            return;
        }
        let lasted = now.saturating_duration_since(*round.first_ended.get_or_insert(now));
        let took = now.saturating_duration_since(started);
        round.calls += 1;
        round.successes += usize::from(succeeded);
        (round.took, round.longest) = (round.took + took, round.longest.max(took));
        if self.is_opening {
            let usual = self.best.unwrap_or(round.took.div_f64(round.calls as f64));
            self.is_opening = succeeded && took <= suspect_above(usual);
            self.limit += usize::from(self.limit < 2 * round.most_running);
        }
        let is_over = match self.best {
            None => round.calls >= FIRST_ROUND_CALLS,
            Some(_) => {
                round.calls >= LEAST_ROUND_CALLS.max(2 * round.most_running)
                    && lasted > round.longest
            }
        };
        if is_over {
            self.end_round(lasted, now);
        }
    }

    fn end_round(&mut self, lasted: Duration, now: Instant) {
        let Round { calls, successes, took, most_running, .. } = std::mem::take(&mut self.round);
        let (mean, rate) = (took.div_f64(calls as f64), successes as f64 / lasted.as_secs_f64());
        let Some(best) = self.best.map(|best| best.min(mean)) else {
            self.round.most_running = most_running;
            return self.best = Some(mean);
        };
        let suspect = suspect_above(best);
        self.best = Some(best);
        let failed = self.trial.take().map(|it| (rate < KEPT_RATE * it.rate_before).then_some(it));
        let had_failed = self.has_failed_trial;
        self.has_failed_trial =
            failed.as_ref().map_or(had_failed, |it| it.is_some() && !had_failed);
        match failed.flatten() {
            Some(trial) => {
                self.best = Some(if had_failed { mean.max(trial.mean_before) } else { best });
                self.limit = 2 * trial.running_before;
            }
            _ if mean <= suspect && self.limit > 4 * most_running => {
                (self.limit, self.is_opening) = (FIRST_LIMIT.max(4 * most_running), true);
            }
            _ if mean <= suspect => {
                let growth = (0.8 * suspect.div_duration_f64(mean)).clamp(1.02, 2.0);
                self.limit = (self.limit as f64 * growth).ceil() as usize;
            }
            _ if most_running < LEAST_TRIAL_CALLS => self.best = Some(mean),
            _ => {
                (self.limit, self.is_opening) = (most_running / 2, false);
                self.trial = Some(Trial {
                    since: now,
                    rate_before: rate,
                    mean_before: mean,
                    running_before: most_running,
                });
            }
        }
    }
}
