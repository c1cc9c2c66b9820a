//! Where a new group starts.

use std::collections::BTreeMap;

use super::survey::Topics;
use super::{Feed, Start};
use crate::calendar::wall;
use crate::kafka::{Commit, Consumer, Edge};
use crate::ledger::{Checkpoint, MAX_METADATA_BYTES, Stored};
use crate::model::Problem;
use crate::record::Origin;

/// What a commit says, whoever made it. The topic id is zero if it does not say.
pub(super) fn stored(commit: &Commit) -> Stored {
    let bare = || Stored { topic_id: 0, checkpoint: Checkpoint::at(commit.offset) };
    Stored::decode(commit.offset, &commit.metadata).unwrap_or_else(bare)
}

impl Feed {
    /// The commits that `start` stands for. A partition with none starts at its beginning.
    pub(super) fn first_commits(
        &self,
        consumer: &Consumer,
        origins: &[Origin],
    ) -> Result<BTreeMap<Origin, Commit>, Problem> {
        let offsets = match &self.source.start {
            Start::Earliest => BTreeMap::new(),
            Start::Latest => consumer.offsets(origins, Edge::End)?,
            Start::Time(millis) if *millis > wall() => {
                return Err(Problem::lasting(format!(
                    "`start` is in the future: {}",
                    self.source.start
                )));
            }
            Start::Time(millis) => consumer.offsets(origins, Edge::Time(*millis))?,
            Start::Group(other) => {
                let commits = Consumer::observer(&self.cluster, other)?.committed(origins)?;
                let empty = format!(
                    "`start` names the group `{other}`, which has no commits for these topics"
                );
                return if commits.is_empty() && !origins.is_empty() {
                    Err(Problem::lasting(empty))
                } else {
                    Ok(commits)
                };
            }
        };
        Ok(offsets
            .into_iter()
            .map(|(origin, offset)| (origin, Commit { offset, metadata: Vec::new() }))
            .collect())
    }

    /// Commits `start` for all partitions before joining, if the group has no commits. From then
    /// on a missing commit always means a new partition, of which nothing may be skipped.
    pub(super) fn seed(
        &self,
        consumer: &Consumer,
        topics: &Topics,
        job: &str,
    ) -> Result<(), Problem> {
        let origins = topics.origins();
        if origins.is_empty() || !consumer.committed(&origins)?.is_empty() {
            return Ok(());
        }
        let commits = self.first_commits(consumer, &origins)?;
        if !commits.is_empty() {
            consumer.seed(
                commits
                    .iter()
                    .map(|(origin, commit)| {
                        let mut stored = stored(commit);
                        if stored.topic_id == 0 {
                            stored.topic_id = topics.found[&origin.topic].id;
                        }
                        (origin.clone(), commit.offset, stored.encode(MAX_METADATA_BYTES))
                    })
                    .collect(),
            )?;
        }
        if self.runs.is_some() {
            return Ok(());
        }
        let (group, start) = (&self.group, &self.source.start);
        tracing::warn!(
            job,
            "the group `{group}` is new, or its commits have expired; it begins where `start` says: {start}"
        );
        Ok(())
    }
}
