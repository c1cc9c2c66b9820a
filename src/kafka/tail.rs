//! Reading one partition, outside any group. All its calls block.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use crossbeam_channel::Receiver;

use super::{Cluster, Code, Consumer, Edge, GroupEvent, Message};
use crate::model::Problem;
use crate::record::{ChunkBuilder, Offset, Origin, Record};

const SEEK_AGAIN: Duration = Duration::from_millis(5);
/// The client's callbacks must be served now and then.
const LONGEST_SLEEP: Duration = Duration::from_secs(2);
/// How long it may go without a record before it has reached the end.
const PATIENCE: Duration = Duration::from_secs(15);
/// The end of a partition whose last entry is a transaction's marker shows only in an empty fetch.
const SHORT_WAIT: Duration = Duration::from_millis(10);

/// How much of a partition is wanted.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Extent {
    /// What it holds now.
    Present,
    Endless,
}

pub(crate) struct Tail {
    consumer: Consumer,
    origin: Arc<Origin>,
    events: Receiver<GroupEvent>,
    /// Where to start, until the client has.
    seek: Option<Offset>,
    /// The end at the start, and when a record last came, until it is reached.
    goal: Option<(Offset, Instant)>,
}

impl Tail {
    /// From the partition's start, if not from an offset.
    pub fn new(
        cluster: &Cluster,
        group: &str,
        origin: &Origin,
        (from, extent): (Option<Offset>, Extent),
    ) -> Result<Self, Problem> {
        let ((sender, events), origins) = (crossbeam_channel::unbounded(), [origin.clone()]);
        let wait = (extent == Extent::Present).then_some(SHORT_WAIT);
        let consumer =
            Consumer::new(cluster, group, (50_000, 32 << 20), wait, move |it| _ = sender.send(it))?;
        // An OAUTHBEARER token is asked for in a callback.
        consumer.serve();
        let [start, end] = [Edge::Start, Edge::End].map(|edge| consumer.offsets(&origins, edge));
        let (start, end) = (from.unwrap_or(start?[origin]), end?[origin]);
        consumer.assign(&origins)?;
        let goal = (start < end).then(|| (end, Instant::now()));
        Ok(Self { consumer, origin: origin.clone().into(), events, seek: Some(start), goal })
    }

    /// Whether it has read all that the partition held at its start.
    pub fn has_reached_end(&self) -> bool {
        self.goal.is_none()
    }

    /// Waits a while if there is nothing new, and may return before anything is.
    pub fn read(&mut self) -> Result<Vec<Record>, Problem> {
        let Self { consumer, origin, events, seek, goal } = self;
        let unreadable = |why: &dyn std::fmt::Display| format!("cannot read {origin}: {why}");
        let seeks = |offset| BTreeMap::from([(Origin::clone(origin), offset)]);
        if seek.take_if(|offset| !consumer.fetch_from(&seeks(*offset)).is_empty()).is_some() {
            // Any request wakes the thread of the partition's leader.
            consumer.offsets(std::slice::from_ref(origin), Edge::Start)?;
        } else if goal.is_some_and(|(_, since)| since.elapsed() > PATIENCE) {
            return Err(Problem::passing(unreadable(&"no record arrives")));
        }
        let (messages, mut records) = (consumer.take(), Vec::new());
        let patience = if seek.is_some() { SEEK_AGAIN } else { LONGEST_SLEEP };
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
                Some(Code::PartitionEOF) => *goal = None,
                Some(code) => return Err(Problem::passing(unreadable(&code))),
            }
        }
        if let Some(last) = records.last() {
            *goal = goal
                .filter(|(end, _)| last.offset + 1 < *end)
                .map(|(end, _)| (end, Instant::now()));
        }
        Ok(records)
    }
}
