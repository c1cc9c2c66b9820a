//! What follows a call: finishing, splitting, retrying, outages and dead letters.

use std::time::Instant;

use super::JobQueue;
use crate::model::{Calls, Failure, FailureKind};
use crate::queue::work::{Ending, Fate, Incident, Key, Work};
use crate::record::Record;

/// What an empty stream keeps allocated, in records, over all streams of its job.
const SPARE_CAPACITY: usize = 64 * 1024;

impl JobQueue {
    /// Leaves the finished records in `work`, to be dropped outside the lock. If its claim has
    /// ended, the result is ignored.
    pub(in crate::queue) fn settle(
        &mut self,
        work: &mut Work,
        ending: &Ending,
        now: Instant,
    ) -> Option<Incident> {
        self.running -= 1;
        let claim = work.target.claim;
        self.streams.get_mut(&claim)?.in_flight -= 1;
        let Ending { done, failed, ref failure } = *ending;
        let unstarted = work.records.split_off(done + failed);
        let failed = work.records.split_off(done);
        if work.dying_of.is_some() {
            self.counts.dead += done as u64;
            self.finish(claim, &work.records);
        } else {
            self.sizing.call_ended(done, now.saturating_duration_since(work.started));
            self.succeed(claim, &work.records);
        }
        self.put_back(claim, unstarted);
        let incident = failure.clone().map(|failure| {
            let record = failed[0].id();
            let fate = self.fail(claim, failed, &failure, work.dying_of.is_some(), now);
            if fate != Fate::Dead {
                self.trouble = Some(format!("{} ({record}): {failure}", fate.describe()));
            }
            if matches!(fate, Fate::Held | Fate::Unburied) {
                self.holding_since.get_or_insert(now);
            }
            Incident { record, failure, fate }
        });
        self.review(claim);
        incident
    }

    /// Cuts a run down to the one record that is waiting, and returns the finished ones.
    pub(in crate::queue) fn narrow(&mut self, work: &mut Work, done: usize) -> Vec<Record> {
        let claim = work.target.claim;
        let unstarted = work.records.split_off(done + 1);
        let waiting = work.records.split_off(done);
        let finished = std::mem::replace(&mut work.records, waiting);
        if self.streams.contains_key(&claim) {
            self.sizing.call_waited(done);
            self.succeed(claim, &finished);
            self.put_back(claim, unstarted);
            self.review(claim);
        }
        finished
    }

    fn succeed(&mut self, claim: Key, records: &[Record]) {
        let (Some(first), Some(last)) = (records.first(), records.last()) else { return };
        self.counts.done += records.len() as u64;
        self.tokens.give(records.len());
        self.holding_since = None;
        if self.admission.succeeded() {
            tracing::info!(job = self.info.journal.job(), "the destination is available again");
        }
        if self.limits.late_durability {
            self.live(claim).ledger.written(first.offset..last.offset + 1);
        }
        self.finish(claim, records);
    }

    fn live(&mut self, claim: Key) -> &mut super::StreamQueue {
        self.stream(claim).expect("the claim was found under this lock")
    }

    fn finish(&mut self, claim: Key, records: &[Record]) {
        let spare = SPARE_CAPACITY / self.streams.len();
        let stream = self.live(claim);
        let freed = stream.finish(records);
        let emptied = stream.held.records == 0;
        if emptied {
            stream.lanes.shrink(spare);
        }
        self.free(freed, emptied);
        self.holding_since.take_if(|_| self.held.records == 0);
    }

    fn put_back(&mut self, claim: Key, records: Vec<Record>) {
        if !records.is_empty() {
            let lanes = &mut self.live(claim).lanes;
            let heads = lanes.take_back(records);
            lanes.make_ready(heads);
        }
    }

    fn delay(&mut self, claim: Key, records: Vec<Record>, until: Instant) {
        for mut head in self.live(claim).lanes.take_back(records) {
            head.detach();
            self.delayed.insert((until, claim, head.offset), head);
        }
    }

    fn fail(
        &mut self,
        claim: Key,
        mut records: Vec<Record>,
        failure: &Failure,
        was_dying: bool,
        now: Instant,
    ) -> Fate {
        let (retry, patient) = (self.policy.retry, self.policy.retry.for_outages());
        self.counts.failed_calls += u64::from(!was_dying);
        let (fate, wait) = if was_dying {
            self.tokens.give(1);
            (Fate::Unburied, patient.delay(records[0].trail.failures, &mut self.random))
        } else if failure.kind() == FailureKind::Unavailable {
            self.probe_at = Some(self.admission.unavailable(failure, now, &mut self.random));
            let outages = records[0].trail.outages.saturating_add(1);
            records.iter_mut().for_each(|record| record.trail.outages = outages);
            (Fate::Outage, patient.delay(outages.into(), &mut self.random))
        } else if let [record] = &mut records[..] {
            record.trail.failures = record.trail.failures.saturating_add(1);
            // Attempts are spent only alone, so from now on it runs alone.
            if self.limits.calls != Calls::Run {
                record.trail.batch_limit = 1;
            }
            self.live(claim).ledger.note_failure(record);
            let failures = record.trail.failures;
            if failure.kind() == FailureKind::Retry && failures < retry.attempts {
                (Fate::Retried, retry.delay(failures, &mut self.random))
            } else if self.tokens.take(now) {
                self.live(claim).in_flight += 1;
                self.dying.push_back((claim, records.remove(0), failure.clone()));
                return Fate::Dead;
            } else {
                (Fate::Held, patient.delay(failures, &mut self.random))
            }
        } else {
            let half = u16::try_from(records.len().div_ceil(2)).unwrap_or(u16::MAX);
            records.iter_mut().for_each(|record| record.trail.batch_limit = half);
            if failure.kind() == FailureKind::Reject {
                self.put_back(claim, records);
                return Fate::Split;
            }
            (Fate::Split, retry.delay(1, &mut self.random))
        };
        self.delay(claim, records, now + wait);
        fate
    }
}
