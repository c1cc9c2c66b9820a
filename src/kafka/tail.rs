//! Reading one partition, outside any group. All its calls block.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use crossbeam_channel::Receiver;

use super::{Cluster, Code, Consumer, Edge, GroupEvent, Message};
use crate::model::Problem;
use crate::record::{ChunkBuilder, Offset, Origin, Record};

const SEEK_AGAIN: Duration = Duration::from_millis(5);

pub(crate) struct Tail {
    consumer: Consumer,
    origin: Arc<Origin>,
    events: Receiver<GroupEvent>,
    /// Where to start, until the client has.
    seek: Option<Offset>,
    has_reached_end: bool,
}

impl Tail {
    /// From the partition's start, if not from an offset.
    pub fn new(
        cluster: &Cluster,
        group: &str,
        origin: &Origin,
        from: Option<Offset>,
    ) -> Result<Self, Problem> {
        let ((sender, events), origins) = (crossbeam_channel::unbounded(), [origin.clone()]);
        let consumer =
            Consumer::new(cluster, group, (50_000, 32 << 20), move |it| _ = sender.send(it))?;
        // An OAUTHBEARER token is asked for in a callback.
        consumer.serve();
        let start = consumer.offsets(&origins, Edge::Start)?[origin];
        consumer.assign(&origins)?;
        let (origin, seek) = (Arc::new(origin.clone()), Some(from.unwrap_or(start)));
        Ok(Self { consumer, origin, events, seek, has_reached_end: false })
    }

    /// Whether it has read all that the partition held at some time after its start.
    pub fn has_reached_end(&self) -> bool {
        self.has_reached_end
    }

    /// Waits up to `patience` if there is nothing new, and may return before anything is.
    pub fn read(&mut self, patience: Duration) -> Result<Vec<Record>, Problem> {
        let Self { consumer, origin, events, seek, has_reached_end } = self;
        let unreadable = |why: &dyn std::fmt::Display| format!("cannot read {origin}: {why}");
        let seeks = |offset| BTreeMap::from([(Origin::clone(origin), offset)]);
        if seek.take_if(|offset| !consumer.fetch_from(&seeks(*offset)).is_empty()).is_some() {
            // Any request wakes the thread of the partition's leader.
            consumer.offsets(std::slice::from_ref(origin), Edge::Start)?;
        }
        let (messages, mut records) = (consumer.take(), Vec::new());
        let patience = if seek.is_some() { SEEK_AGAIN } else { patience };
        let first = messages.is_empty().then(|| events.recv_timeout(patience).ok()).flatten();
        let is_usable = !consumer.has_callbacks() || consumer.serve();
        let mut events = first.into_iter().chain(events.try_iter());
        if events.any(|event| matches!(event, GroupEvent::Recreated)) || !is_usable {
            return Err(Problem::passing(unreadable(&"the client must be replaced")));
        }
        for run in messages.runs() {
            match run[0].error() {
                None => {
                    let (len, read) = (Message::len, Message::read);
                    ChunkBuilder::pack(origin, usize::MAX, run, len, read, &mut records);
                }
                Some(Code::PartitionEOF) => *has_reached_end = true,
                Some(code) => return Err(Problem::passing(unreadable(&code))),
            }
        }
        Ok(records)
    }
}
