//! What follows a call: finishing, splitting, retrying, outages and dead letters.

use std::time::Instant;

use foldhash::HashSet;

use super::JobQueue;
use crate::model::{Calls, FailedRecord, Failure, FailureKind};
use crate::policy::Verdict;
use crate::queue::lanes::Lanes;
use crate::queue::stream::Setback;
use crate::queue::work::{Ending, Fate, Incident, Key, Work};
use crate::record::{Mark, Record};

/// A record that is refused more often, while others succeed, holds back only its own lane.
const TELLING_REFUSALS: u8 = 3;

/// Records that share one failure.
type Failed = (Vec<Record>, Failure);

/// Leaves the done records in `records`. Returns those that go back as they are, and the failed.
fn sort_out(
    records: &mut Vec<Record>,
    ending: &Ending,
    lanes: &Lanes,
) -> (Vec<Record>, Vec<Failed>) {
    let mut unstarted = records.split_off(ending.done + ending.failed);
    let mut failed =
        Vec::from_iter(ending.failure.clone().map(|it| (records.split_off(ending.done), it)));
    if ending.exceptions.is_empty() {
        return (unstarted, failed);
    }
    let (mut exceptions, mut blocked) = (ending.exceptions.iter().peekable(), HashSet::default());
    let (mut followers, mut refused) = (Vec::new(), None);
    for (index, record) in std::mem::take(records).into_iter().enumerate() {
        let (lane, exception) =
            (lanes.lane_of(&record), exceptions.next_if(|(at, _)| *at == index));
        match exception {
            _ if lane.is_some_and(|lane| blocked.contains(&lane)) => followers.push(record),
            None => records.push(record),
            // Together, since they are one sign of the destination's state.
            Some((_, failure)) if failure.kind() == FailureKind::Unavailable => {
                refused.get_or_insert_with(|| (Vec::new(), failure.clone())).0.push(record);
            }
            Some((_, failure)) => failed.push((vec![record], failure.clone())),
        }
        blocked.extend(lane.filter(|_| exception.is_some()));
    }
    followers.append(&mut unstarted);
    failed.extend(refused);
    (followers, failed)
}

fn halve(records: &mut [Record]) {
    let half = u16::try_from(records.len().div_ceil(2)).unwrap_or(u16::MAX);
    records.iter_mut().for_each(|record| record.trail.batch_limit = half);
}

impl JobQueue {
    /// Leaves the finished records in `work`, to be dropped outside the lock. If its claim has
    /// ended, the result is ignored.
    pub(in crate::queue) fn settle(
        &mut self,
        work: &mut Work,
        ending: &Ending,
        now: Instant,
    ) -> Vec<Incident> {
        self.running -= 1;
        self.delivering -= usize::from(work.is_delivering);
        self.last_stir = now;
        if self.meter.is_due(now) {
            self.meter.add(self.reading(), now);
        }
        let claim = work.target.claim;
        self.refund(&work.records[ending.done + ending.failed..]);
        let Some(stream) = self.streams.get_mut(&claim) else { return Vec::new() };
        stream.in_flight -= 1;
        let (unstarted, failed) = sort_out(&mut work.records, ending, &stream.lanes);
        let done = work.records.len();
        if let Some(failure) = &work.dying_of {
            for record in &work.records {
                let (id, attempts) = (record.id(), record.trail.failures);
                let dead = FailedRecord { id, attempts, error: Some(failure.to_string()) };
                self.counts.last_dead = Some((self.timetable.wall(now), dead));
                self.counts.dead += 1;
            }
            self.finish(claim, &work.records);
        } else {
            let took = now.saturating_duration_since(work.started);
            self.sizing.call_ended(done, took);
            let is_unsent = work.has_filtered
                && failed.is_empty()
                && work.records.iter().all(Record::is_filtered);
            if is_unsent {
                self.admission.call_unsent(now);
            } else {
                self.counts.durations.add(took);
            }
            self.succeed(work, &work.records, now);
            self.counts.failed_calls += u64::from(!failed.is_empty());
        }
        self.put_back(claim, unstarted);
        let fail = |(records, failure): Failed| {
            let record = records[0].id();
            let fate = self.fail(work, records, &failure, now);
            if matches!(fate, Fate::Held | Fate::Unburied | Fate::Suspected) {
                self.holding_since.get_or_insert(now);
            }
            Incident { record, failure, fate }
        };
        let mut incidents: Vec<_> = failed.into_iter().map(fail).collect();
        // No failed call has told of it.
        let decree = work.dying_of.clone().filter(|failure| failure.is_decreed && done > 0);
        incidents.extend(decree.map(|failure| Incident {
            record: work.records[0].id(),
            failure,
            fate: Fate::Dead,
        }));
        self.review(claim);
        incidents
    }

    /// Cuts a run down to the one record that is waiting, and returns the finished ones.
    pub(in crate::queue) fn narrow(
        &mut self,
        work: &mut Work,
        done: usize,
        now: Instant,
    ) -> Vec<Record> {
        let claim = work.target.claim;
        let unstarted = work.records.split_off(done + 1);
        self.refund(&unstarted);
        let waiting = work.records.split_off(done);
        let finished = std::mem::replace(&mut work.records, waiting);
        if self.streams.contains_key(&claim) {
            self.sizing.call_waited(done);
            self.succeed(work, &finished, now);
            self.put_back(claim, unstarted);
            self.review(claim);
        }
        finished
    }

    fn succeed(&mut self, work: &Work, records: &[Record], now: Instant) {
        if records.is_empty() {
            return;
        }
        self.counts.done += records.len() as u64;
        let mut handled = records.iter().filter(|record| !record.is_filtered());
        let mut count = records.len();
        // A filtered record says nothing of the destination, and costs no rate.
        for filtered in records
            .iter()
            .take(if work.has_filtered { count } else { 0 })
            .filter(|it| it.is_filtered())
        {
            self.refund(std::slice::from_ref(filtered));
            (count, self.counts.filtered) = (count - 1, self.counts.filtered + 1);
        }
        let claim = work.target.claim;
        if let Some(first) = handled.next() {
            self.tokens.give(count);
            self.holding_since = None;
            if self.limits.hides_outages {
                self.suspicion.succeeded(work.id, now);
            }
            if self.admission.succeeded(work.started, now) {
                tracing::info!(job = self.info.journal.job(), "the destination is available again");
            }
            if self.limits.late_durability {
                let last = handled.next_back().unwrap_or(first);
                self.live(claim).ledger.written(first.offset..last.offset + 1);
            }
        }
        self.finish(claim, records);
    }

    pub(super) fn live(&mut self, claim: Key) -> &mut super::StreamQueue {
        self.stream(claim).expect("the claim was found under this lock")
    }

    fn finish(&mut self, claim: Key, records: &[Record]) {
        let spare = self.spare_records;
        let stream = self.live(claim);
        let freed = stream.finish(records, spare);
        let emptied = stream.held.records == 0;
        self.free(freed, emptied);
        self.holding_since.take_if(|_| self.held.records == 0);
    }

    pub(super) fn put_back(&mut self, claim: Key, records: Vec<Record>) {
        if !records.is_empty() {
            let lanes = &mut self.live(claim).lanes;
            let heads = lanes.take_back(records);
            lanes.make_ready(heads);
        }
    }

    fn set_back(&mut self, claim: Key, records: Vec<Record>, setback: Setback) {
        for mut head in self.live(claim).lanes.take_back(records) {
            head.detach();
            let own = Setback { attempts: head.trail.failures, ..setback.clone() };
            self.live(claim).setbacks.insert(head.offset, own);
            self.delayed.insert((setback.next_attempt, claim, head.offset), head);
        }
    }

    fn fail(
        &mut self,
        work: &Work,
        mut records: Vec<Record>,
        failure: &Failure,
        now: Instant,
    ) -> Fate {
        let (claim, kind) = (work.target.claim, failure.kind());
        let (retry, patient) = (self.policy.retry, self.policy.retry.for_outages());
        let asked = retry.asked_by(failure);
        let (fate, wait) = if let Some(cause) = &work.dying_of {
            self.tokens.give(usize::from(!cause.is_decreed));
            (Fate::Unburied, patient.delay(records[0].trail.failures, &mut self.random))
        } else if self.blames_destination(work, &mut records, failure, now) {
            let outages = records[0].trail.outages.saturating_add(1);
            if outages == 1 || self.admission.verdict(now) != Verdict::Open {
                self.probe_at =
                    Some(self.admission.unavailable(failure, asked, now, &mut self.random));
            } else if outages <= TELLING_REFUSALS {
                self.admission.refused_again();
            }
            records.iter_mut().for_each(|record| record.trail.outages = outages);
            if failure.splits && records.len() > 1 {
                halve(&mut records);
            }
            let fate =
                if kind == FailureKind::Unavailable { Fate::Outage } else { Fate::Suspected };
            (fate, patient.delay(outages.into(), &mut self.random))
        } else if let [record] = &mut records[..] {
            record.trail.failures = record.trail.failures.saturating_add(1);
            // Attempts are spent only alone, so from now on it runs alone.
            if self.limits.calls != Calls::Run {
                record.trail.batch_limit = 1;
            }
            self.live(claim).ledger.note_failure(record);
            let failures = record.trail.failures;
            if kind == FailureKind::Retry && failures < retry.attempts {
                (Fate::Retried, retry.delay(failures, &mut self.random))
            } else if self.tokens.take(now) {
                self.live(claim).in_flight += 1;
                self.dying.push_back((claim, records.remove(0), failure.clone()));
                return Fate::Dead;
            } else {
                (Fate::Held, patient.delay(failures, &mut self.random))
            }
        } else {
            halve(&mut records);
            if kind == FailureKind::Reject {
                self.put_back(claim, records);
                return Fate::Split;
            }
            (Fate::Split, retry.delay(1, &mut self.random))
        };
        let (failure, next_attempt) = (failure.clone(), now + wait.max(asked));
        self.set_back(claim, records, Setback { fate, failure, attempts: 0, next_attempt });
        fate
    }

    /// Learns from a failure, and says whether it is the destination's rather than the records'.
    fn blames_destination(
        &mut self,
        work: &Work,
        records: &mut [Record],
        failure: &Failure,
        now: Instant,
    ) -> bool {
        if failure.is_timeout {
            self.admission.timed_out(work.started, now);
        }
        if failure.kind() != FailureKind::Retry || !self.limits.hides_outages {
            return failure.kind() == FailureKind::Unavailable;
        }
        if let [record] = records
            && std::mem::replace(&mut record.trail.mark, Mark::Failed) != Mark::Failed
        {
            self.suspicion.failed_first(work.id);
        }
        self.suspicion.blames_destination(self.running, now)
    }
}
