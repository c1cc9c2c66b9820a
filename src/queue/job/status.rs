//! What a job says of itself.

use std::cmp::Reverse;
use std::time::{Duration, Instant};

use super::{JobQueue, Taker};
use crate::calendar::{Millis, between};
use crate::model::{Cause, FailedRecord, FailureKind, Problem, Reason};
use crate::policy::{Order, Verdict};
use crate::queue::meter::Reading;
use crate::queue::stream::{Setback, StreamQueue};
use crate::queue::work::Fate;
use crate::queue::{JobStatus, Key};
use crate::record::{Offset, Origin};

const HOLD_PATIENCE: Duration = Duration::from_secs(30);
const SLOW_CALL: Duration = Duration::from_secs(2);
/// So many of each stream's failed records are looked at, since this holds the queue's lock.
const SETBACKS_SEEN: usize = 64;

/// While other calls succeed, a refused record is one more that waits for its next try.
fn outside_outage(setback: Reason) -> Reason {
    if setback.text != Fate::Outage.describe() {
        return setback;
    }
    let text = "the destination has turned a call away, which will be made again".into();
    Reason { cause: Cause::Retry, text, ..setback }
}

impl JobQueue {
    pub fn set_ends(&mut self, ends: &[(Key, Offset)], wall: Millis) {
        self.knows_backlog = true;
        for (claim, end) in ends {
            self.stream(*claim).into_iter().for_each(|stream| stream.set_end(*end, wall));
        }
    }

    pub(super) fn reading(&self) -> Reading {
        let backlog = self.streams.values().map(StreamQueue::backlog).sum();
        Reading { finished: self.counts.done + self.counts.dead, backlog }
    }

    fn wall_of(&self, time: Instant, now: Instant) -> Option<Millis> {
        (time > now).then(|| self.timetable.wall(time))
    }

    /// The failed record that is worst off.
    fn setback(&self, now: Instant) -> Option<Reason> {
        let all = self.streams.values().flat_map(|stream| {
            stream
                .setbacks
                .iter()
                .take(SETBACKS_SEEN)
                .map(move |(offset, it)| (stream, *offset, it))
        });
        let (stream, offset, Setback { fate, failure, attempts, next_attempt }) =
            all.min_by_key(|(_, offset, it)| (it.fate.cause(), Reverse(it.attempts), *offset))?;
        let error = Some(failure.to_string());
        Some(Reason {
            until: self.wall_of(*next_attempt, now),
            record: Some(FailedRecord { id: stream.id_at(offset), attempts: *attempts, error }),
            ..Reason::new(fate.cause(), fate.describe())
        })
    }

    /// A hold that has gone on so long that it will not end soon by itself.
    pub fn lasting_hold(&self, now: Instant) -> Option<Problem> {
        self.holding_since.filter(|since| now >= *since + HOLD_PATIENCE)?;
        Some(Problem::lasting(self.setback(now)?.to_string()))
    }

    fn failures(&self, now: Instant) -> Option<Reason> {
        let (cause, until) = match self.admission.verdict(now) {
            Verdict::Open => return self.setback(now).map(outside_outage),
            Verdict::Probe(cause) => (cause, None),
            Verdict::Outage { cause, until } => (cause, self.wall_of(until, now)),
        };
        let text = match cause.kind() {
            FailureKind::Unavailable => format!("the destination is unavailable: {cause}"),
            _ => format!("the destination counts as unavailable: {}", Fate::Suspected.describe()),
        };
        let record = self.setback(now).and_then(|it| it.record);
        Some(Reason { until, record, ..Reason::new(Cause::Outage, text) })
    }

    fn pacing(&self, now: Instant) -> [Option<Reason>; 2] {
        let spent =
            self.allowance.as_ref().filter(|it| it.left(now) == 0 && self.may_call_unpaced(now));
        let spent = spent.map(|allowance| format!("it keeps to its `rate` of {}", allowance.rate));
        let rule = match (self.policy.delay, self.policy.key_rate) {
            (_, None) => "`delay`",
            (None, _) => "`key_rate`",
            _ => "`delay` or `key_rate`",
        };
        let waiting = self.waiting.first_key_value().map(|((until, ..), _)| Reason {
            until: self.wall_of(*until, now),
            ..Reason::new(Cause::Delay, format!("records wait for their {rule}"))
        });
        [spent.map(|text| Reason::new(Cause::Rate, text)), waiting]
    }

    fn reasons(&self, now: Instant) -> Vec<Reason> {
        let is_unpolled =
            self.served_by == Taker::Caller && self.last_call == 0 && self.held.records > 0;
        let unpolled =
            || Reason::new(Cause::Unpolled, "it has no handler, and has never been polled");
        let is_crowded = self.streams.values().any(|stream| stream.ledger.is_crowded());
        let crowded = "a partition has as many unfinished ranges as its commit can hold";
        let others = [
            self.failures(now),
            is_unpolled.then(unpolled),
            is_crowded.then(|| Reason::new(Cause::Crowded, crowded)),
        ];
        self.timetable
            .reasons()
            .chain(others.into_iter().chain(self.pacing(now)).flatten())
            .collect()
    }

    fn slow_call(&self, now: Instant) -> Option<Reason> {
        let silence = Some(now - self.last_stir).filter(|it| *it >= SLOW_CALL)?;
        let calling = self.streams.values().filter(|stream| stream.in_flight > 0);
        let stream = calling.min_by_key(|stream| stream.oldest_stamp())?;
        let (seconds, timeout) = (silence.as_secs(), self.policy.timeout);
        let text = format!("no call has answered for {seconds}s; each may take {timeout:?}");
        let record =
            FailedRecord { id: stream.id_at(stream.handled_to()), attempts: 0, error: None };
        Some(Reason { record: Some(record), ..Reason::new(Cause::SlowCall, text) })
    }

    fn bottleneck(&self, now: Instant) -> Option<Reason> {
        let (calls, has_more) = (self.calls(), !self.runnable.is_empty());
        let (cause, text) = if calls == 0 {
            return None;
        } else if has_more && calls >= self.admission.limit() {
            (Cause::Pushback, format!("the destination seems to take only {calls} calls at once"))
        } else if has_more {
            (Cause::Workers, format!("it has {calls} calls under way, and no further worker"))
        } else if self.held.records > 10 * calls * self.sizing.size.records {
            let of = if self.policy.order == Order::Key { "key" } else { "partition" };
            (Cause::Order, format!("most records wait for earlier ones of their {of}"))
        } else {
            return self.slow_call(now);
        };
        self.slow_call(now).or(Some(Reason::new(cause, text)))
    }

    pub fn status(&self, now: Instant) -> JobStatus {
        let reading = self.reading();
        let (rate, gain) = self.meter.rates(reading, now);
        // One partition whose age is unknown may be the oldest.
        let lagging = self.streams.values().filter(|stream| stream.backlog() > 0);
        let oldest = lagging.map(StreamQueue::oldest_stamp).min().flatten();
        let lag = oldest.map(|stamp| between(stamp, self.timetable.wall(now)));
        let backlog = self.knows_backlog.then_some(reading.backlog);
        let streams = self.streams.values().map(|it| &it.target.stream);
        let origins = streams.map(|it| Origin { topic: it.topic.clone(), partition: it.partition });
        JobStatus {
            id: self.info.journal.job().to_owned(),
            streams: self.streams.len(),
            queued_records: self.held.records,
            queued_bytes: self.held.bytes,
            running: self.running,
            learned_limit: Some(self.admission.limit()).filter(|limit| self.calls() >= *limit),
            backlog,
            lag: lag.or((backlog == Some(0)).then_some(Duration::ZERO)),
            rate,
            gain,
            reasons: self.reasons(now),
            bottleneck: self.bottleneck(now),
            needs_operator: self.lasting_hold(now).is_some(),
            origins: origins.collect(),
            ..self.counts.clone()
        }
    }
}
