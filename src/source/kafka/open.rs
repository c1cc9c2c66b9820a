//! Opening assigned partitions: where each starts, and whether records are missing.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::{Arc, Weak};

use super::start::stored;
use super::survey::is_recreated;
use super::{Feed, OnGap, Sieve, upgrade};
use crate::kafka::{Consumer, Edge, blocking};
use crate::ledger::{Checkpoint, Stored};
use crate::model::{Problem, Stream};
use crate::queue::{Claim, Intake};
use crate::record::{Offset, Origin};

/// What Kafka knows of a partition.
pub(super) struct Facts {
    topic_id: u128,
    commit: Option<Stored>,
    first: Offset,
    end: Offset,
}

/// A position that turned out not to be in its partition's log.
pub(super) struct OutOfRange {
    pub topic_id: u128,
    /// The commit at that time.
    pub committed: Offset,
    pub position: Offset,
}

pub(super) struct Opening {
    pub claim: Claim,
    pub topic_id: u128,
    pub start: Offset,
    pub end: Offset,
    /// Nothing is read from here on.
    pub stop: Offset,
    pub sieve: Option<Sieve>,
}

pub(super) const RECREATED: &str = "the topic was recreated, and what was unread is gone";

pub(super) fn deleted(offsets: Range<Offset>, finished: &[Range<Offset>]) -> String {
    let overlap =
        |it: &Range<Offset>| (it.end.min(offsets.end) - it.start.max(offsets.start)).max(0);
    let apart = match finished.iter().map(overlap).sum() {
        0 => String::new(),
        count => format!(", apart from {count} that were finished"),
    };
    format!("offsets {} to {} were deleted unread{apart}", offsets.start, offsets.end - 1)
}

pub(super) fn halted(origin: &Origin, gap: &str) -> Problem {
    // Kafka has deleted the commits too, so after a restart `start` decides.
    let start = if gap == RECREATED { " and `start = \"earliest\"`" } else { "" };
    let fix = "to go on from the oldest record, set `on_gap = \"continue\"`";
    Problem::lasting(format!("{origin}: {gap}; {fix}{start}"))
}

impl Feed {
    /// Leaves out partitions that have no leader, so that they hold up no others.
    pub(super) async fn look_up(
        self: Arc<Self>,
        consumer: Weak<Consumer>,
        mut origins: Vec<Origin>,
    ) -> Result<BTreeMap<Origin, Facts>, Problem> {
        blocking(move || {
            let topics =
                self.cluster.describe(origins.iter().map(|origin| origin.topic.clone()))?;
            let topic = |origin: &Origin| topics.get(&origin.topic)?.as_ref().ok();
            origins.retain(|it| {
                topic(it).is_some_and(|topic| {
                    it.partition < topic.partitions && !topic.leaderless.contains(&it.partition)
                })
            });
            let consumer = upgrade(&consumer)?;
            let commits = consumer.committed(&origins)?;
            let (firsts, ends) =
                (consumer.offsets(&origins, Edge::Start)?, consumer.offsets(&origins, Edge::End)?);
            let facts = |origin: Origin| {
                let (topic_id, commit) = (topic(&origin)?.id, commits.get(&origin).map(stored));
                let (first, end) = (firsts[&origin], ends[&origin]);
                Some((origin, Facts { topic_id, commit, first, end }))
            };
            Ok(origins.into_iter().filter_map(facts).collect())
        })
        .await
    }

    pub(super) async fn open(
        &self,
        intake: &Intake,
        origin: &Origin,
        facts: Facts,
    ) -> Result<Opening, Problem> {
        let Facts { topic_id, mut commit, first, end } = facts;
        let (last_id, out_of_range) = {
            let mut memory = self.memory.lock();
            let checkpoint = commit.as_ref().map(|commit| &commit.checkpoint);
            let committed = checkpoint.map_or(0, |it| it.offset);
            // A bare commit past the end may be another tool's, so the broker is left to judge it.
            let finished_to = checkpoint.and_then(|it| Some(it.finished.last()?.end));
            if let Some(position) = finished_to.filter(|to| *to > end) {
                memory
                    .out_of_range
                    .insert(origin.clone(), OutOfRange { topic_id, committed, position });
            }
            // Another copy may have passed the gap meanwhile.
            let still_holds = |it: &&OutOfRange| {
                it.topic_id == topic_id && (it.committed..=it.position).contains(&committed)
            };
            let out_of_range =
                memory.out_of_range.get(origin).filter(still_holds).map(|it| it.position);
            (memory.topic_ids.get(&origin.topic).copied(), out_of_range)
        };
        let committed_id = commit.as_ref().map(|commit| commit.topic_id).filter(|id| *id != 0);
        let mut is_truncated = false;
        if committed_id.or(last_id).is_some_and(|known| is_recreated(known, topic_id)) {
            self.pass_gap(intake, origin, RECREATED)?;
            commit = None;
        } else if let Some(position) = out_of_range.filter(|position| *position >= first) {
            self.pass_gap(
                intake,
                origin,
                &format!("the log was truncated below offset {position}"),
            )?;
            (commit, is_truncated) = (None, true);
        }

        let wanted = self
            .bounds()
            .map_or(0..Offset::MAX, |it| it.of(origin, topic_id).unwrap_or(first..first));
        let has_commit = commit.is_some();
        let checkpoint = commit.map_or(Checkpoint::at(wanted.start), |it| it.checkpoint);
        let stream = Stream::new(&self.group, origin, topic_id, self.source.format);
        let claim = intake.claim(&stream, checkpoint.clone(), true).await?;
        let next = claim.start();
        let first_partitions = self.memory.lock().first_partitions.get(&origin.topic).copied();
        let is_added = first_partitions.is_some_and(|count| origin.partition >= count);
        if next < first && (has_commit || next > 0 || is_added) {
            self.pass_gap(intake, origin, &deleted(next..first, &checkpoint.finished))?;
        } else if is_truncated && next > 0 {
            let why = "the destination has other records at the offsets that the log now reuses";
            return Err(Problem::lasting(format!(
                "{origin}: {why}; give the job another destination"
            )));
        }
        let mut memory = self.memory.lock();
        memory.topic_ids.insert(origin.topic.clone(), topic_id);
        memory.out_of_range.remove(origin);
        let sieve = self.bounds().and_then(|bounds| bounds.sieve.clone());
        Ok(Opening { claim, topic_id, start: next.max(first), end, stop: wanted.end, sieve })
    }

    fn pass_gap(&self, intake: &Intake, origin: &Origin, gap: &str) -> Result<(), Problem> {
        if self.source.on_gap == OnGap::Stop {
            return Err(halted(origin, gap));
        }
        tracing::warn!(
            job = intake.journal().job(),
            "{origin}: {gap}; going on from the oldest record"
        );
        Ok(())
    }
}
