//! Taking partitions on, and opening them again after a failure.

use std::sync::Arc;
use std::time::Instant;

use futures_util::StreamExt;

use super::{End, Event, Session};
use crate::model::Problem;
use crate::policy::reopen_delay;
use crate::queue::Key;
use crate::record::Origin;
use crate::source::kafka::open::Opening;
use crate::source::kafka::partition::{Flow, Partition, Reader, State};

const OPENINGS_AT_ONCE: usize = 16;

/// The subjects of a partition's problems, in the journal.
#[derive(Clone, Copy, Debug)]
pub(super) enum Stage {
    Open,
    Fetch,
    Sink,
}

impl Stage {
    pub fn subject(self, origin: &Origin) -> String {
        format!("{self:?} {origin}")
    }
}

impl Session {
    pub(super) fn note_at(&self, stage: Stage, origin: &Origin, problem: Option<Problem>) {
        self.note(&stage.subject(origin), problem);
    }

    pub(super) fn assign(&mut self, origins: Vec<Origin>, now: Instant) {
        if !origins.is_empty() {
            tracing::info!(
                job = self.intake.journal().job(),
                partitions = origins.len(),
                "assigned"
            );
            (self.joining_since, self.watch.dispossessed_at) = (None, None);
            self.note("joining", None);
        }
        self.join_awaited_until = None;
        self.note("group", None);
        let assigned = self.consumer.assign(&origins);
        self.rebalanced(assigned, now);
        let closed =
            |origin| (origin, Partition { state: State::Closed { until: now }, failures: 0 });
        self.partitions.extend(origins.into_iter().map(closed));
    }

    /// A rebalance pauses every partition and drops its prefetch. librdkafka would resume some
    /// after the dropped records, so all are moved back to where they really are.
    pub(super) fn rebalanced(&mut self, answered: Result<(), Problem>, now: Instant) {
        for (_, reader) in self.readers().filter(|(_, reader)| reader.flow == Flow::Fetching) {
            reader.halt(Flow::Seeking);
        }
        if let Err(problem) = answered {
            tracing::warn!(job = self.intake.journal().job(), "{problem}");
            self.restart(now);
        }
    }

    pub(super) fn open_due(&mut self, now: Instant) {
        if self.ending.is_some() || self.revoking.is_some() {
            return;
        }
        self.openings += 1;
        let (number, mut origins) = (self.openings, Vec::new());
        for (origin, partition) in &mut self.partitions {
            match partition.state {
                State::Closed { until } if until <= now => {
                    partition.state = State::Opening(number);
                    origins.push(origin.clone());
                }
                State::Closed { until } => self.chores_at = self.chores_at.min(until),
                _ => {}
            }
        }
        if origins.is_empty() {
            return;
        }
        let (feed, intake, events) = (self.feed.clone(), self.intake.clone(), self.events.clone());
        let consumer = Arc::downgrade(&self.consumer);
        let open_all = async move {
            let mut all_facts = feed.clone().look_up(consumer, origins.clone()).await;
            let open = |origin: Origin| {
                let leaderless = || Problem::passing(format!("{origin} has no leader"));
                let facts = all_facts
                    .as_mut()
                    .map_err(|it| it.clone())
                    .and_then(|all| all.remove(&origin).ok_or_else(leaderless));
                let (feed, intake, events) = (&feed, &intake, &events);
                async move {
                    let opening = async { feed.open(intake, &origin, facts?).await }.await;
                    _ = events.send(Event::Opened(origin, number, opening));
                }
            };
            futures_util::stream::iter(origins).for_each_concurrent(OPENINGS_AT_ONCE, open).await;
        };
        self.tasks.spawn_on(open_all, &self.runtime);
    }

    pub(super) fn opened(
        &mut self,
        origin: Origin,
        number: u64,
        opening: Result<Opening, Problem>,
        now: Instant,
    ) {
        if let Ok(opening) = &opening {
            self.restart_if_recreated(&origin.topic, opening.topic_id, now);
        }
        let is_wanted = self.ending.is_none()
            && self.revoking.as_ref().is_none_or(|(revoked, _)| !revoked.contains(&origin));
        let is_awaited = |partition: &&mut Partition| matches!(partition.state, State::Opening(it) if it == number);
        let Some(partition) =
            self.partitions.get_mut(&origin).filter(is_awaited).filter(|_| is_wanted)
        else {
            return;
        };
        match opening {
            Ok(opening) => {
                let goal = self
                    .feed
                    .memory
                    .lock()
                    .goal
                    .as_ref()
                    .and_then(|goal| goal.get(&origin).copied());
                let loss = opening.claim.loss().map(|problem| (opening.claim.key(), problem));
                partition.state = State::Open(Box::new(Reader::new(origin.clone(), opening, goal)));
                self.note_at(Stage::Open, &origin, None);
                self.commits.hurry(now);
                // Its signal may have come before this event.
                if let Some((claim, problem)) = loss {
                    self.lose(claim, problem, now);
                }
            }
            Err(problem) => self.close(&origin, Stage::Open, problem, now),
        }
    }

    /// The claim's sink has lost what was not durable, which must be fetched again.
    pub(super) fn lose(&mut self, claim: Key, problem: Problem, now: Instant) {
        let lost = self.readers().find(|(_, reader)| reader.claim.key() == claim);
        let Some((origin, was_leaving)) =
            lost.map(|(origin, it)| (origin.clone(), it.is_leaving()))
        else {
            return;
        };
        if was_leaving && let Some((end @ End::Finished, _)) = &mut self.ending {
            *end = End::Failed(problem.clone());
        }
        self.consumer.pause(std::slice::from_ref(&origin));
        self.close(&origin, Stage::Sink, problem, now);
    }

    fn close(&mut self, origin: &Origin, stage: Stage, problem: Problem, now: Instant) {
        let Some(partition) = self.partitions.get_mut(origin) else { return };
        partition.failures += 1;
        partition.state = State::Closed { until: now + reopen_delay(partition.failures) };
        self.note_at(stage, origin, Some(problem));
    }
}
