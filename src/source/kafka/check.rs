//! Trying what a job needs of Kafka, without changing anything.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;

use super::open::{RECREATED, deleted, halted};
use super::start::stored;
use super::survey::{Topics, is_recreated};
use super::{Feed, OnGap};
use crate::kafka::{Consumer, Edge, blocking};
use crate::model::Problem;
use crate::record::{Offset, Origin};

pub(super) struct Standing {
    pub topics: Topics,
    pub consumer: Consumer,
    pub unread: BTreeMap<Origin, Range<Offset>>,
}

impl Feed {
    /// It blocks.
    pub(super) fn standing(&self) -> Result<Standing, Problem> {
        let topics = self.find_topics()?;
        topics.problem()?;
        let (consumer, origins) =
            (Consumer::observer(&self.cluster, &self.group)?, topics.origins());
        // A new cluster can take longer than one request to find the group a coordinator.
        let mut commits = match consumer.committed(&origins) {
            Err(problem) if !problem.ends_job(true) => consumer.committed(&origins)?,
            answer => answer?,
        };
        if commits.is_empty() {
            commits = self.first_commits(&consumer, &origins)?;
        }
        let (starts, ends) =
            (consumer.offsets(&origins, Edge::Start)?, consumer.offsets(&origins, Edge::End)?);
        for (origin, commit) in commits.iter().filter(|_| self.source.on_gap == OnGap::Stop) {
            if is_recreated(stored(commit).topic_id, topics.found[&origin.topic].id) {
                return Err(halted(origin, RECREATED));
            } else if commit.offset < starts[origin] {
                let finished = stored(commit).checkpoint.finished;
                return Err(halted(origin, &deleted(commit.offset..starts[origin], &finished)));
            }
        }
        let unread = |origin: Origin| {
            let next = commits.get(&origin).map_or(0, |commit| commit.offset).max(starts[&origin]);
            let end = ends[&origin];
            (origin, next.min(end)..end)
        };
        Ok(Standing { unread: origins.into_iter().map(unread).collect(), topics, consumer })
    }

    /// Returns the topics and the backlog.
    pub async fn check(self: Arc<Self>) -> Result<(Vec<String>, u64), Problem> {
        blocking(move || {
            if let Some(runs) = &self.runs
                && runs.describe()?.is_none()
            {
                return runs.prepare(true).map(|()| (self.source.topics.clone(), 0));
            }
            let Standing { topics, unread, .. } = self.standing()?;
            let backlog = unread.values().map(|offsets| offsets.end.abs_diff(offsets.start)).sum();
            Ok((topics.found.into_keys().collect(), backlog))
        })
        .await
    }
}
