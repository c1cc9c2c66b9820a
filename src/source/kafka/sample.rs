//! Reading a few of a job's records, without joining its group.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use super::Feed;
use crate::kafka::{Code, Consumer, Edge, Message, blocking};
use crate::model::{Problem, Stream};
use crate::record::{ChunkBuilder, Offset, Origin, Record};

const PATIENCE: Duration = Duration::from_secs(10);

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
                    let records = read(consumer, origin, from, wanted)?;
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

fn read(
    consumer: &Consumer,
    origin: &Origin,
    from: Offset,
    count: usize,
) -> Result<Vec<Record>, Problem> {
    let (origins, deadline) = (std::slice::from_ref(origin), Instant::now() + PATIENCE);
    let (shared, mut records, mut seeks) =
        (Arc::new(origin.clone()), Vec::new(), BTreeMap::from([(origin.clone(), from)]));
    consumer.assign(origins)?;
    let mut has_ended = false;
    while records.len() < count && !has_ended {
        if Instant::now() > deadline {
            return Err(Problem::passing(format!(
                "no record of {origin} came within {PATIENCE:?}"
            )));
        }
        consumer.serve();
        if !seeks.is_empty() && !consumer.fetch_from(&seeks).is_empty() {
            seeks.clear();
        }
        for run in consumer.take().runs() {
            match run[0].error() {
                None => ChunkBuilder::pack(
                    &shared,
                    usize::MAX,
                    run,
                    Message::len,
                    Message::read,
                    &mut records,
                ),
                Some(Code::PartitionEOF) => has_ended = true,
                Some(code) => {
                    return Err(Problem::lasting(format!("cannot read {origin}: {code}")));
                }
            }
        }
        std::thread::sleep(Duration::from_millis(10));
    }
    consumer.unassign(origins)?;
    records.truncate(count);
    Ok(records)
}
