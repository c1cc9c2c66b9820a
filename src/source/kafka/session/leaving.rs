//! Giving partitions up. A revoke, a stop and a restart share one drain: await the calls in
//! flight, flush, commit, release.

use std::time::{Duration, Instant};

use super::opening::Stage;
use super::{End, Event, Session};
use crate::model::Problem;
use crate::queue::{Key, Phase};
use crate::record::Origin;
use crate::source::kafka::partition::{Flow, Partition};

/// How long the last commit may take, past the drain's deadline.
const COMMIT_GRACE: Duration = Duration::from_secs(3);

impl Session {
    pub(super) fn revoke(&mut self, origins: Vec<Origin>, now: Instant) {
        self.watch.dispossessed_at = self.consumer.is_assignment_lost().then_some(now);
        self.drain(&origins, Phase::Draining);
        self.revoking = Some((origins, now + self.feed.drain_timeout));
    }

    pub(super) fn restart(&mut self, now: Instant) {
        self.end(End::Restart, now + self.feed.drain_timeout, Phase::Draining);
    }

    /// What is queued may be gone from Kafka, so it runs first. That goes for all partitions,
    /// since others may turn out to have been hit too.
    pub(super) fn restart_after_loss(&mut self, now: Instant) {
        self.end(End::Restart, now + self.feed.drain_timeout, Phase::Finishing);
    }

    pub(super) fn end(&mut self, end: End, deadline: Instant, phase: Phase) {
        self.ending = Some(match self.ending.take() {
            None => {
                self.drain(&self.partitions.keys().cloned().collect::<Vec<_>>(), phase);
                (end, deadline)
            }
            Some((End::Restart, earlier)) => (end, deadline.min(earlier)),
            Some((first, earlier)) => (first, deadline.min(earlier)),
        });
    }

    fn drain(&mut self, origins: &[Origin], phase: Phase) {
        self.consumer.pause(origins);
        for origin in origins {
            let reader = self.partitions.get_mut(origin).and_then(Partition::reader);
            let Some(reader) = reader.filter(|reader| !reader.is_leaving()) else { continue };
            reader.halt(Flow::Draining);
            // With the partition lost, sealing files would only race with its new owner.
            if self.consumer.is_assignment_lost() {
                drop(reader.claim.drain(Phase::Draining));
                continue;
            }
            let drained = reader.claim.drain(phase);
            let (origin, claim) = (origin.clone(), reader.claim.key());
            self.spawn(async move { Event::Drained(origin, claim, drained.await) });
        }
    }

    pub(super) fn drained(
        &mut self,
        origin: &Origin,
        claim: Key,
        flushed: Result<(), Problem>,
        now: Instant,
    ) {
        match (flushed, self.reader(origin, claim)) {
            (Ok(()), Some(reader)) => reader.flow = Flow::Drained,
            (Err(problem), _) => self.lose(claim, problem, now),
            (Ok(()), None) => {}
        }
    }

    pub(super) fn deadline(&self) -> Option<Instant> {
        let revoking = self.revoking.as_ref().map(|(_, deadline)| *deadline);
        revoking.into_iter().chain(self.ending.as_ref().map(|(_, deadline)| *deadline)).min()
    }

    /// Stops waiting for calls at the deadline, and commits what has drained without delay.
    pub(super) fn hurry_leavers(&mut self, now: Instant) {
        let Some(deadline) = self.deadline() else { return };
        let (mut overdue, mut any_uncommitted) = (0, false);
        for (_, reader) in self.readers() {
            if reader.flow == Flow::Draining && now >= deadline {
                reader.flow = Flow::Drained;
                overdue += 1;
            }
            any_uncommitted |=
                reader.flow == Flow::Drained && reader.committed != Some(reader.checkpoint());
        }
        if overdue > 0 {
            let job = self.intake.journal().job();
            tracing::warn!(
                job,
                partitions = overdue,
                "calls outlasted `drain_timeout`, and will be repeated"
            );
        }
        if any_uncommitted {
            self.commits.hurry(now);
        }
        self.wake_at(if now < deadline { deadline } else { now + COMMIT_GRACE / 30 });
    }

    /// How many of these partitions are not drained and committed, if it is time to let go.
    fn unfinished(&mut self, origins: &[Origin], deadline: Instant, now: Instant) -> Option<usize> {
        let is_unfinished = |origin: &&Origin| {
            self.partitions.get_mut(*origin).and_then(Partition::reader).is_some_and(|reader| {
                reader.flow != Flow::Drained
                    || self.commits.is_in_flight(origin)
                    || reader.committed != Some(reader.checkpoint())
            })
        };
        let count = origins.iter().filter(is_unfinished).count();
        (count == 0 || now >= deadline + COMMIT_GRACE || self.consumer.is_assignment_lost())
            .then_some(count)
    }

    fn release(&mut self, origins: &[Origin]) {
        for origin in origins {
            self.partitions.remove(origin);
            [Stage::Open, Stage::Fetch, Stage::Sink]
                .into_iter()
                .for_each(|stage| self.intake.journal().forget(&stage.subject(origin)));
        }
    }

    pub(super) fn try_hand_over(&mut self, now: Instant) {
        let Some((origins, deadline)) = self.revoking.clone() else { return };
        let Some(unfinished) = self.unfinished(&origins, deadline, now) else { return };
        let (job, partitions) = (self.intake.journal().job(), origins.len());
        if unfinished > 0 {
            tracing::warn!(
                job,
                partitions,
                "lost before the last commit, so their new owner may repeat records"
            );
            if let Some((end @ End::Finished, _)) = &mut self.ending {
                *end = End::Failed(uncommitted(unfinished));
            }
        } else {
            tracing::info!(job, partitions, "handed over");
        }
        self.revoking = None;
        self.release(&origins);
        let unassigned = self.consumer.unassign(&origins);
        self.rebalanced(unassigned, now);
        self.wake_at(now);
    }

    pub(super) fn try_end(&mut self, now: Instant) -> Option<End> {
        let (origins, deadline) = (self.partitions.keys().cloned(), self.ending.as_ref()?.1);
        let origins: Vec<Origin> = origins.collect();
        if let Some(until) = self.join_awaited_until.filter(|until| now < *until) {
            self.wake_at(until);
            return None;
        }
        let unfinished = self.unfinished(&origins, deadline, now)?;
        // The client cannot close while the group waits for an answer.
        if let Some((revoked, _)) = self.revoking.take() {
            _ = self.consumer.unassign(&revoked);
        }
        match self.ending.take()?.0 {
            End::Finished if unfinished > 0 => Some(End::Failed(uncommitted(unfinished))),
            End::Restart => {
                self.release(&origins);
                Some(End::Restart)
            }
            end => Some(end),
        }
    }
}

fn uncommitted(partitions: usize) -> Problem {
    Problem::fatal(format!(
        "the last commit of {partitions} partitions failed, so finished records will be repeated"
    ))
}
