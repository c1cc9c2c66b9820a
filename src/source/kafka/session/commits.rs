//! Committing: one request at a time, always with present values, and each result checked.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use super::opening::Stage;
use super::{Event, Session};
use crate::kafka::Code;
use crate::ledger::{Checkpoint, MAX_METADATA_BYTES, Stored};
use crate::model::Problem;
use crate::queue::Key;
use crate::record::Origin;
use crate::source::kafka::partition::Partition;

const RETRY_DELAY: Duration = Duration::from_millis(100);
const PROMPT: Duration = Duration::from_secs(1);
const GOAL_INTERVAL: Duration = Duration::from_millis(20);
/// Unchanged offsets are committed this often, so that the broker never expires them.
const REFRESH_INTERVAL: Duration = Duration::from_secs(600);

/// What is handled without being committed may be repeated, and the group may even have given the
/// partitions away unnoticed. So reading stops after this long. It outlasts a default drain, for
/// which a rebalance can hold commits up.
const PATIENCE: Duration = Duration::from_secs(30);

pub(super) struct Commits {
    due: Instant,
    not_before: Instant,
    refresh_at: Instant,
    in_flight: BTreeMap<Origin, (Key, Checkpoint)>,
    /// Lowered when the broker turns out to allow less than its default.
    metadata_limit: usize,
    /// Since when commits have been tried, and none has succeeded.
    failing_since: Option<Instant>,
    pub are_overdue: bool,
}

impl Commits {
    pub fn new(now: Instant) -> Self {
        Self {
            due: now,
            not_before: now,
            refresh_at: now,
            in_flight: BTreeMap::new(),
            metadata_limit: MAX_METADATA_BYTES,
            failing_since: None,
            are_overdue: false,
        }
    }

    pub fn hurry(&mut self, now: Instant) {
        self.due = self.due.min(now);
    }

    pub fn are_prompt(&self, now: Instant) -> bool {
        self.failing_since.is_none_or(|since| now < since + PROMPT)
    }

    pub fn is_in_flight(&self, origin: &Origin) -> bool {
        self.in_flight.contains_key(origin)
    }
}

impl Session {
    pub(super) fn commit_if_due(&mut self, now: Instant) {
        self.commits.are_overdue =
            self.commits.failing_since.is_some_and(|it| now >= it + PATIENCE);
        let overdue = || {
            Problem::passing(format!(
                "no commit has succeeded for {PATIENCE:?}, so no more is read until one does"
            ))
        };
        self.note("overdue", self.commits.are_overdue.then(overdue));
        let due = self.commits.due.max(self.commits.not_before);
        if now < due {
            return self.wake_at(due);
        } else if !self.commits.in_flight.is_empty() {
            return;
        }
        self.commits.due = now + self.feed.source.commit_interval;
        self.wake_at(self.commits.due);
        self.tell_ends();
        // librdkafka would send it, and it could pass the new owner's or be fatal.
        if self.consumer.is_assignment_lost() {
            return;
        }
        let refreshes = now >= self.commits.refresh_at;
        if refreshes {
            self.commits.refresh_at = now + REFRESH_INTERVAL;
        }
        let (limit, mut request, mut in_flight) =
            (self.commits.metadata_limit, Vec::new(), BTreeMap::new());
        for (origin, reader) in self.readers() {
            let stored = Stored { topic_id: reader.topic_id, checkpoint: reader.checkpoint() };
            if refreshes || reader.committed.as_ref() != Some(&stored.checkpoint) {
                request.push((origin.clone(), stored.checkpoint.offset, stored.encode(limit)));
                in_flight.insert(origin.clone(), (reader.claim.key(), stored.checkpoint));
            }
        }
        let failing_since = self.commits.failing_since.unwrap_or(now);
        self.commits.failing_since = (!request.is_empty()).then_some(failing_since);
        if !request.is_empty() {
            match self.consumer.start_commit(request) {
                Ok(()) => self.commits.in_flight = in_flight,
                Err(code) => self.commit_failed(code, now),
            }
        }
    }

    fn tell_ends(&mut self) {
        if self.subscribed.is_empty()
            || self.partitions.values_mut().any(|it| it.failures == 0 && it.reader().is_none())
        {
            return;
        }
        self.refresh_ends();
        let ends =
            Vec::from_iter(self.readers().map(|(_, it)| (it.claim.key(), it.end.min(it.stop))));
        self.intake.set_ends(&ends);
    }

    pub(super) fn refresh_ends(&mut self) {
        let consumer = self.consumer.clone();
        self.readers().for_each(|(origin, it)| it.end = it.end.max(consumer.cached_end(origin)));
    }

    pub(super) fn commit_ended(&mut self, results: Vec<(Origin, Result<(), Code>)>, now: Instant) {
        let (mut sent, mut failure) = (std::mem::take(&mut self.commits.in_flight), None);
        for (origin, result) in results {
            failure = failure.or(result.err());
            let Some((claim, checkpoint)) = sent.remove(&origin).filter(|_| result.is_ok()) else {
                continue;
            };
            self.commits.failing_since = None;
            let Some(reader) = self.reader(&origin, claim) else { continue };
            let has_progressed =
                checkpoint.offset > reader.start || checkpoint.offset >= reader.end;
            reader.committed = Some(checkpoint);
            if let Some(Partition { failures: failures @ 1.., .. }) =
                self.partitions.get_mut(&origin).filter(|_| has_progressed)
            {
                *failures = 0;
                self.note_at(Stage::Sink, &origin, None);
            }
        }
        match failure {
            Some(code) => self.commit_failed(code, now),
            None => self.note("commit", None),
        }
        self.feed.committed.notify_one();
    }

    fn commit_failed(&mut self, code: Code, now: Instant) {
        self.commits.not_before = now + RETRY_DELAY;
        let problem = match code {
            Code::OffsetMetadataTooLarge if self.commits.metadata_limit > 0 => {
                self.commits.metadata_limit /= 2;
                let limit = self.commits.metadata_limit;
                tracing::warn!(
                    limit,
                    "the broker refuses commit metadata of this size, so a crash may repeat more"
                );
                None
            }
            Code::RebalanceInProgress | Code::IllegalGeneration | Code::StaleMemberEpoch => None,
            Code::GroupAuthorizationFailed | Code::TopicAuthorizationFailed => {
                Some(self.consumer.problem(code))
            }
            code => Some(Problem::passing(format!(
                "cannot commit for the group `{}`: {code}",
                self.feed.group
            ))),
        };
        if problem.is_none() {
            self.commits.hurry(now);
        }
        self.note("commit", problem);
    }

    /// A job that runs until drained does not wait for its files to come of age.
    pub(super) fn flush_at_goals(&mut self, now: Instant) {
        let (mut flushes, mut any_left) = (Vec::new(), false);
        for (_, reader) in self.readers() {
            if reader.has_reached_goal() {
                reader.goal = None;
                flushes.push((reader.claim.key(), reader.claim.flush()));
            }
            any_left |= reader.goal.is_some();
        }
        for (claim, flush) in flushes {
            self.spawn(async move { Event::Flushed(claim, flush.await) });
        }
        if any_left {
            self.wake_at(now + GOAL_INTERVAL);
        }
    }
}
