//! What lies outside the queue: a partition's log, its commit, its sink, and their history.

use std::collections::BTreeSet;

use fastrand::Rng;

use super::scenario::{JobPlan, Scenario};
use crate::checker::{Commit, Event, History, Input, Millis, Terms};
use crate::ledger::{Checkpoint, MAX_METADATA_BYTES, Stored};
use crate::queue::Key;
use crate::record::{Offset, Record};

/// Claim `n` is of the partition `n % MOST_PARTITIONS`.
pub(super) const MOST_PARTITIONS: Key = 8;

pub(super) struct Partition {
    pub job: Key,
    pub log: Vec<Record>,
    /// The index in `log` of the next record to offer.
    pub next: usize,
    pub claim: Key,
    pub commit: Checkpoint,
    pub history: History,
    /// What the claim found finished.
    found: Checkpoint,
    /// What it is running, or has finished.
    taken: BTreeSet<Offset>,
    /// Written to a sink with late durability.
    unsealed: Vec<Offset>,
    sealed_to: Offset,
}

impl Partition {
    pub fn new(index: usize, scenario: &Scenario, random: &mut Rng) -> Self {
        let (job, log) = (index % scenario.jobs.len(), scenario.log(random));
        let plan: &JobPlan = &scenario.jobs[job];
        let input = |record: &Record| Input {
            offset: record.offset,
            lane: plan.lane_of(record).map(u16::from),
            is_bad: scenario.failing_share > 0.0 || plan.policy.max_age.is_some(),
            removal: None,
        };
        // Commits come at random here, and a wait without a reason is caught at once.
        let terms = Terms {
            is_exactly_once: plan.limits.late_durability,
            commit_delay: Millis::MAX,
            longest_silence: Millis::MAX,
        };
        Self {
            job: job as Key,
            history: History { terms, inputs: log.iter().map(input).collect(), events: Vec::new() },
            log,
            next: 0,
            claim: index as Key,
            commit: Checkpoint::default(),
            found: Checkpoint::default(),
            taken: BTreeSet::new(),
            unsealed: Vec::new(),
            sealed_to: 0,
        }
    }

    pub fn note(&mut self, event: Event) {
        self.history.events.push((self.history.events.len() as Millis, event));
    }

    /// Returns where the new claim starts. The sink drops what it has not sealed.
    pub fn claim_anew(&mut self) -> Checkpoint {
        let is_sink_ahead = self.sealed_to > self.commit.offset;
        self.found =
            if is_sink_ahead { Checkpoint::at(self.sealed_to) } else { self.commit.clone() };
        self.next = self.log.partition_point(|record| record.offset < self.found.offset);
        self.claim += MOST_PARTITIONS;
        self.taken.clear();
        self.unsealed.clear();
        self.found.clone()
    }

    /// This holds even in an upset, in which the history's own check must allow repeats.
    pub fn start(&mut self, offset: Offset) {
        let Checkpoint { offset: prefix, finished, .. } = &self.found;
        let is_finished = offset < *prefix || finished.iter().any(|range| range.contains(&offset));
        assert!(!is_finished && self.taken.insert(offset), "{offset} is started again");
    }

    pub fn fail(&mut self, claim: Key, offset: Offset) {
        if claim == self.claim {
            self.taken.remove(&offset);
        }
    }

    /// Only a sink with late durability shuts out stale claims.
    pub fn handle(&mut self, claim: Key, offset: Offset) {
        if !self.history.terms.is_exactly_once {
            self.note(Event::Effect(offset));
        } else if claim == self.claim {
            self.unsealed.push(offset);
        }
    }

    /// Returns the offset below which all is durable.
    pub fn seal(&mut self) -> Offset {
        for offset in std::mem::take(&mut self.unsealed) {
            self.note(Event::Effect(offset));
            self.sealed_to = offset + 1;
        }
        self.sealed_to
    }

    /// Through the stored form, as a real commit goes.
    pub fn store(&mut self, checkpoint: Checkpoint) {
        let offset = checkpoint.offset;
        let metadata = Stored { topic_id: 1, checkpoint }.encode(MAX_METADATA_BYTES);
        let stored = Stored::decode(offset, metadata.as_bytes()).expect("it was just written");
        let finished = stored.checkpoint.finished.clone();
        self.note(Event::Committed(Box::new(Commit { offset, finished })));
        self.commit = stored.checkpoint;
    }

    pub fn is_committed(&self) -> bool {
        self.log.last().is_some_and(|last| self.commit.offset > last.offset)
    }
}
