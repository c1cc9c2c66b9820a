//! Opening assigned partitions: where each starts, and whether records are missing.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::{Arc, Weak};

use super::start::stored;
use super::survey::is_recreated;
use super::{Feed, OnGap, upgrade};
use crate::kafka::{Consumer, Edge, blocking};
use crate::ledger::Stored;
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

pub(super) struct Opening {
    pub claim: Claim,
    pub topic_id: u128,
    pub start: Offset,
    pub end: Offset,
}

pub(super) const RECREATED: &str = "the topic was recreated, and what was unread is gone";

pub(super) fn deleted(offsets: Range<Offset>) -> String {
    format!("offsets {} to {} were deleted unread", offsets.start, offsets.end - 1)
}

pub(super) fn halted(origin: &Origin, gap: &str) -> Problem {
    let fix = "to go on from the oldest record, set `on_gap = \"continue\"`";
    Problem::lasting(format!("{origin}: {gap}; {fix}"))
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
            let committed = commit.as_ref().map(|commit| &commit.checkpoint);
            // A bare commit past the end may be another tool's, so the broker is left to judge it.
            let finished_to = committed.and_then(|it| Some(it.finished.last()?.end));
            let past_end = finished_to.filter(|to| *to > end);
            memory.out_of_range.extend(past_end.map(|to| (origin.clone(), (topic_id, to))));
            // Another copy may have passed the gap meanwhile.
            let still_holds = |(id, position): &&(u128, Offset)| {
                *id == topic_id && committed.is_none_or(|it| it.offset <= *position)
            };
            let out_of_range = memory.out_of_range.get(origin).filter(still_holds).map(|it| it.1);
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

        let has_commit = commit.is_some();
        let stream = Stream::new(&self.group, origin, topic_id, self.source.format);
        let claim =
            intake.claim(&stream, commit.map(|it| it.checkpoint).unwrap_or_default()).await?;
        let next = claim.start();
        if next < first && (has_commit || next > 0) {
            self.pass_gap(intake, origin, &deleted(next..first))?;
        } else if is_truncated && next > 0 {
            let why = "the destination has other records at the offsets that the log now reuses";
            return Err(Problem::lasting(format!(
                "{origin}: {why}; give the job another destination"
            )));
        }
        let mut memory = self.memory.lock();
        memory.topic_ids.insert(origin.topic.clone(), topic_id);
        memory.out_of_range.remove(origin);
        Ok(Opening { claim, topic_id, start: next.max(first), end })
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
