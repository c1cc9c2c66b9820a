//! Reading only some offsets, as a replay and a redrive do.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::Feed;
use super::start::stored;
use super::survey::{Topics, is_recreated};
use crate::calendar::Millis;
use crate::kafka::{Cluster, Code, Consumer, Edge};
use crate::model::Problem;
use crate::record::{Offset, Origin, Record};

/// Offsets of one partition. The state topic stores this form.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Span {
    pub topic: String,
    /// In hexadecimal.
    pub topic_id: String,
    pub partition: i32,
    pub start: Offset,
    pub end: Offset,
}

impl Span {
    fn new(origin: Origin, topic_id: u128, Range { start, end }: Range<Offset>) -> Self {
        let Origin { topic, partition } = origin;
        Self { topic, topic_id: format!("{topic_id:x}"), partition, start: start.min(end), end }
    }

    pub fn origin(&self) -> Origin {
        Origin { topic: self.topic.clone(), partition: self.partition }
    }

    pub fn len(&self) -> u64 {
        self.end.saturating_sub(self.start).try_into().unwrap_or(0)
    }

    pub fn is_in_log_of(&self, other: &Self) -> bool {
        (self.partition, &self.topic_id, &self.topic)
            == (other.partition, &other.topic_id, &other.topic)
    }

    /// All that a topic holds, which is nothing if it is missing. It blocks.
    pub fn of_topic(cluster: &Cluster, group: &str, name: &str) -> Result<Vec<Self>, Problem> {
        let unreadable = |code| Problem::lasting(format!("cannot read the topic `{name}`: {code}"));
        let topic = match cluster.describe([name.to_owned()])?.remove(name) {
            None | Some(Err(Code::UnknownTopicOrPartition)) => return Ok(Vec::new()),
            Some(Ok(topic)) if topic.may_read => topic,
            Some(refused) => {
                return Err(unreadable(refused.err().unwrap_or(Code::TopicAuthorizationFailed)));
            }
        };
        let origin = |partition| Origin { topic: name.to_owned(), partition };
        let origins = Vec::from_iter((0..topic.partitions).map(origin));
        let consumer = Consumer::observer(cluster, group)?;
        let (starts, ends) =
            (consumer.offsets(&origins, Edge::Start)?, consumer.offsets(&origins, Edge::End)?);
        Ok(origins.iter().map(|it| Self::new(it.clone(), topic.id, starts[it]..ends[it])).collect())
    }
}

/// Leaves a record out, or gives what is to run in its place.
pub(crate) type Sieve = Arc<dyn Fn(&Record) -> Option<Record> + Send + Sync>;

pub(crate) struct Bounds {
    spans: BTreeMap<Origin, Span>,
    pub(super) sieve: Option<Sieve>,
}

impl Bounds {
    pub fn new(spans: &[Span], sieve: Option<Sieve>) -> Arc<Self> {
        let spans = spans.iter().filter(|it| it.len() > 0).map(|it| (it.origin(), it.clone()));
        Arc::new(Self { spans: spans.collect(), sieve })
    }

    /// Nothing is read of any other partition, nor of a topic that has been recreated.
    pub(super) fn of(&self, origin: &Origin, topic_id: u128) -> Option<Range<Offset>> {
        let span = self.spans.get(origin)?;
        let known = u128::from_str_radix(&span.topic_id, 16).ok()?;
        (!is_recreated(known, topic_id)).then_some(span.start..span.end)
    }

    pub(super) fn goal(&self, topics: &Topics) -> BTreeMap<Origin, Offset> {
        let end = |it: Origin| Some((it.clone(), self.of(&it, topics.found[&it.topic].id)?.end));
        topics.origins().into_iter().filter_map(end).collect()
    }
}

impl Feed {
    /// What lies between two times, as far as the job's commits have passed it. It blocks.
    pub fn finished_between(&self, from: Millis, to: Option<Millis>) -> Result<Vec<Span>, Problem> {
        let topics = self.find_topics()?;
        topics.problem()?;
        let (consumer, origins) =
            (Consumer::observer(&self.cluster, &self.group)?, topics.origins());
        let starts = consumer.offsets(&origins, Edge::Time(from))?;
        let ends = consumer.offsets(&origins, to.map_or(Edge::End, Edge::Time))?;
        let span = |(origin, commit): (Origin, _)| {
            let (topic_id, commit) = (topics.found[&origin.topic].id, stored(&commit));
            let offsets = starts[&origin]..ends[&origin].min(commit.checkpoint.offset);
            (!is_recreated(commit.topic_id, topic_id)).then(|| Span::new(origin, topic_id, offsets))
        };
        Ok(consumer.committed(&origins)?.into_iter().filter_map(span).collect())
    }
}
