//! How far a job has come, in the whole fleet, as its group's commits tell. All calls block.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::Feed;
use super::start::stored;
use crate::kafka::{Consumer, Edge};
use crate::ledger::Stored;
use crate::model::Problem;
use crate::record::{Offset, Origin};

pub(crate) struct Observer {
    feed: Arc<Feed>,
    consumer: Consumer,
}

impl Observer {
    pub fn new(feed: &Arc<Feed>) -> Result<Self, Problem> {
        Ok(Self { consumer: Consumer::observer(&feed.cluster, &feed.group)?, feed: feed.clone() })
    }

    /// Must be called now and then, or the client's log piles up and its token expires.
    pub fn serve(&self) {
        self.consumer.serve();
    }

    /// Of those of the job's partitions that hold anything.
    pub fn ends(&self) -> Result<BTreeMap<Origin, Offset>, Problem> {
        let topics = self.feed.find_topics()?;
        topics.problem()?;
        let starts = self.consumer.offsets(&topics.origins(), Edge::Start)?;
        let mut ends = self.consumer.offsets(&topics.origins(), Edge::End)?;
        ends.retain(|origin, end| *end > starts[origin]);
        Ok(ends)
    }

    pub fn commits(&self, origins: &[Origin]) -> Result<BTreeMap<Origin, Stored>, Problem> {
        let commits = self.consumer.committed(origins)?;
        Ok(commits.into_iter().map(|(origin, commit)| (origin, stored(&commit))).collect())
    }
}
