//! Moving a stopped job's commits. All calls block.

use serde::Serialize;

use super::{Feed, Start};
use crate::kafka::{Consumer, Edge};
use crate::ledger::{Checkpoint, MAX_METADATA_BYTES, Stored};
use crate::model::Problem;
use crate::record::{Offset, Origin};

#[derive(Serialize)]
pub(crate) struct Move {
    pub topic: String,
    pub partition: i32,
    /// The commit, if there is one.
    pub from: Option<Offset>,
    pub to: Offset,
    #[serde(skip)]
    topic_id: u128,
}

impl Feed {
    pub fn plan_moves(&self, to: &Start) -> Result<Vec<Move>, Problem> {
        let topics = self.find_topics()?;
        topics.problem()?;
        let (consumer, origins) =
            (Consumer::observer(&self.cluster, &self.group)?, topics.origins());
        let edge = match to {
            Start::Latest => Edge::End,
            Start::Time(millis) => Edge::Time(*millis),
            _ => Edge::Start,
        };
        let commits = consumer.committed(&origins)?;
        let plan = |(origin, to): (Origin, Offset)| Move {
            from: commits.get(&origin).map(|commit| commit.offset),
            to,
            topic_id: topics.found[&origin.topic].id,
            topic: origin.topic,
            partition: origin.partition,
        };
        Ok(consumer.offsets(&origins, edge)?.into_iter().map(plan).collect())
    }

    /// Kafka refuses it while the group has members.
    pub fn make_moves(&self, moves: &[Move]) -> Result<(), Problem> {
        let commit = |Move { topic, partition, to, topic_id, .. }: &Move| {
            let stored = Stored { topic_id: *topic_id, checkpoint: Checkpoint::at(*to) };
            let origin = Origin { topic: topic.clone(), partition: *partition };
            (origin, *to, stored.encode(MAX_METADATA_BYTES))
        };
        Consumer::observer(&self.cluster, &self.group)?.seed(moves.iter().map(commit).collect())
    }

    /// Returns the topic's id, if the job has yet to finish this record.
    pub fn find_unfinished(
        &self,
        origin: &Origin,
        offset: Offset,
    ) -> Result<Option<u128>, Problem> {
        let standing = self.standing()?;
        let Some(unread) = standing.unread.get(origin) else { return Ok(None) };
        let commit = standing.consumer.committed(std::slice::from_ref(origin))?.remove(origin);
        let is_finished =
            commit.is_some_and(|it| super::start::stored(&it).checkpoint.has_finished(offset));
        Ok((unread.contains(&offset) && !is_finished)
            .then(|| standing.topics.found[&origin.topic].id))
    }
}
