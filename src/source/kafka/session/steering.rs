//! Letting partitions go while the job is held, and fetching them again.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Instant;

use parking_lot::Mutex;

use super::Session;
use super::pump::LOOK_AGAIN;
use crate::kafka::Edge;
use crate::record::Origin;
use crate::source::kafka::partition::Flow;

/// Resumed partitions whose leaders are yet to be woken, while a thread is at that.
pub(super) type Unwoken = Arc<Mutex<Option<BTreeSet<Origin>>>>;

impl Session {
    /// While the job is held, its records are better left in Kafka.
    pub(super) fn let_go(&mut self, now: Instant) {
        let mut paused = Vec::new();
        for (origin, partition) in &mut self.partitions {
            let Some(reader) = partition.reader().filter(|it| !it.is_leaving()) else { continue };
            paused.extend((!matches!(reader.flow, Flow::Paused(_))).then(|| origin.clone()));
            reader.halt(Flow::Paused(now));
            // Back at its last commit's offset, a reader would take that commit to be whole.
            if !self.commits.is_in_flight(origin)
                && let Some(offset) = reader.claim.rewind()
            {
                (reader.next, reader.committed) = (offset, None);
            }
        }
        self.consumer.pause(&paused);
    }

    /// Starts fetching for the partitions that should be.
    pub(super) fn steer(&mut self, now: Instant) {
        let (mut seeks, mut spent, mut any_paused) = (BTreeMap::new(), Vec::new(), false);
        // During a rebalance the client fetches nothing, and afterwards all must seek anyway.
        let may_seek = self.revoking.is_none();
        for (origin, reader) in self.readers() {
            if reader.offered_to() >= reader.stop {
                if matches!(reader.flow, Flow::Seeking | Flow::Fetching | Flow::Resting) {
                    reader.flow = Flow::Paused(now);
                    spent.push(origin.clone());
                }
                continue;
            }
            if matches!(reader.flow, Flow::Paused(until) if until <= now && reader.claim.is_hungry())
            {
                reader.flow = Flow::Seeking;
            }
            any_paused |= matches!(reader.flow, Flow::Paused(_));
            if reader.flow == Flow::Seeking && may_seek {
                seeks.insert(origin.clone(), reader.next);
            }
        }
        self.consumer.pause(&spent);
        self.backpressure.any_paused = any_paused;
        if any_paused {
            self.wake_at(now + 4 * LOOK_AGAIN);
        }
        if seeks.is_empty() {
            return;
        }
        let started = self.consumer.fetch_from(&seeks);
        if started.len() < seeks.len() {
            self.wake_at(now + LOOK_AGAIN / 5);
        }
        for origin in &started {
            if let Some(reader) = self.reader_of(origin) {
                reader.flow = Flow::Fetching;
            }
        }
        self.wake_leaders(started);
    }

    /// Resuming leaves the thread of a partition's leader asleep for up to a second. Any request
    /// wakes it. One that stands behind a fetch holds a thread, so only one is made at a time.
    fn wake_leaders(&mut self, resumed: Vec<Origin>) {
        let (unwoken, consumer) = (self.unwoken.clone(), Arc::downgrade(&self.consumer));
        let was_waking = {
            let mut unwoken = unwoken.lock();
            let was_waking = unwoken.is_some();
            unwoken.get_or_insert_default().extend(resumed);
            was_waking
        };
        let next = move || {
            let mut unwoken = unwoken.lock();
            unwoken.take_if(|origins| origins.is_empty());
            unwoken.as_mut().map(|origins| Vec::from_iter(std::mem::take(origins)))
        };
        let wake = move || {
            while let Some(origins) = next() {
                _ = consumer.upgrade().map(|it| it.offsets(&origins, Edge::Start));
            }
        };
        if !was_waking {
            self.tasks.spawn_blocking_on(wake, &self.runtime);
        }
    }
}
