//! Noticing that the client has stopped delivering a partition, which it does without a word.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;
use std::time::{Duration, Instant};

use super::{Event, Session};
use crate::kafka::{Edge, blocking};
use crate::model::Problem;
use crate::record::{Offset, Origin};
use crate::source::kafka::partition::Flow;
use crate::source::kafka::upgrade;

/// Below the time for which a settled session dozes, so that the watch never wakes it.
const INTERVAL: Duration = Duration::from_secs(9);
/// Looks that fail in a row, while the cluster seems well, before the client is taken to be at fault.
const FAILED_LOOKS: u32 = 6;

pub(super) struct Watch {
    /// `None` while a look is under way.
    due: Option<Instant>,
    /// At the last look.
    unread: BTreeMap<Origin, Range<Offset>>,
    failed_looks: u32,
    /// Whether the job itself has held records back since the last look.
    pub has_held_back: bool,
    /// Whether the survey has found leaders for all partitions since the last look.
    pub is_cluster_well: bool,
}

impl Watch {
    pub fn new(now: Instant) -> Self {
        Self {
            due: Some(now + INTERVAL),
            unread: BTreeMap::new(),
            failed_looks: 0,
            has_held_back: false,
            is_cluster_well: false,
        }
    }
}

impl Session {
    pub(super) fn look_if_due(&mut self, now: Instant) {
        // A drain pauses partitions, and during a rebalance the client fetches none.
        self.watch.has_held_back |= self.deadline().is_some();
        if self.watch.due.take_if(|due| *due <= now).is_none() {
            return;
        }
        let fetching = self.readers().filter(|(_, reader)| reader.flow == Flow::Fetching);
        let origins: Vec<Origin> = fetching.map(|(origin, _)| origin.clone()).collect();
        let consumer = Arc::downgrade(&self.consumer);
        let ends = blocking(move || upgrade(&consumer)?.offsets(&origins, Edge::End));
        self.spawn(async { Event::Looked(ends.await) });
    }

    pub(super) fn looked(&mut self, ends: Result<BTreeMap<Origin, Offset>, Problem>, now: Instant) {
        let last = std::mem::replace(&mut self.watch, Watch::new(now));
        let unseen = |problem| Problem::passing(format!("a partition cannot be read: {problem}"));
        self.note("leaders", ends.as_ref().err().map(unseen));
        let Ok(ends) = ends else {
            self.watch.failed_looks = last.failed_looks + u32::from(last.is_cluster_well);
            if self.watch.failed_looks >= FAILED_LOOKS {
                self.replace_stalled_client(
                    "its brokers answer other clients, and not this one",
                    now,
                );
            }
            return;
        };
        for (origin, end) in ends {
            let Some(reader) = self.reader_of(&origin) else { continue };
            let unread = reader.next..end;
            let has_stalled = last
                .unread
                .get(&origin)
                .is_some_and(|it| !it.is_empty() && it.start == unread.start);
            if has_stalled && !last.has_held_back {
                let why = format!(
                    "{origin} has records from offset {} on, and none arrives",
                    unread.start
                );
                return self.replace_stalled_client(&why, now);
            }
            self.watch.unread.insert(origin, unread);
        }
    }

    fn replace_stalled_client(&mut self, why: &str, now: Instant) {
        tracing::warn!(job = self.intake.journal().job(), "the consumer is replaced: {why}");
        self.restart(now, |_| false);
    }
}
