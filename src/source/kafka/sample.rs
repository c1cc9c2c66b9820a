//! Reading a few of a job's records, without joining its group.

use std::sync::Arc;

use super::Feed;
use crate::kafka::{Edge, Extent, Tail, blocking};
use crate::model::{Problem, Stream};
use crate::record::{Offset, Record};

impl Feed {
    /// Up to `count` records that the job would take next, or its latest if it has no backlog.
    pub async fn sample(
        self: Arc<Self>,
        count: usize,
    ) -> Result<Vec<(Stream, Vec<Record>)>, Problem> {
        blocking(move || {
            let standing = self.standing()?;
            let has_backlog = standing.unread.values().any(|unread| !unread.is_empty());
            let (consumer, origins) = (&standing.consumer, standing.topics.origins());
            let starts = consumer.offsets(&origins, Edge::Start)?;
            let (mut samples, mut wanted) = (Vec::new(), count);
            for (origin, unread) in &standing.unread {
                let from = if has_backlog {
                    unread.start
                } else {
                    (unread.end - count as Offset).max(starts[origin])
                };
                if wanted > 0 && from < unread.end {
                    let records = read(
                        Tail::new(
                            &self.cluster,
                            &self.group,
                            origin,
                            (Some(from), Extent::Present),
                        )?,
                        wanted,
                    )?;
                    wanted -= records.len();
                    let topic_id = standing.topics.found[&origin.topic].id;
                    samples.push((
                        Stream::new(&self.group, origin, topic_id, self.source.format),
                        records,
                    ));
                }
            }
            Ok(samples)
        })
        .await
    }
}

fn read(mut tail: Tail, count: usize) -> Result<Vec<Record>, Problem> {
    let mut records = Vec::new();
    while records.len() < count && !tail.has_reached_end() {
        records.extend(tail.read()?);
    }
    records.truncate(count);
    Ok(records)
}
