//! A source's handle on one stream that it has claimed.

use std::collections::VecDeque;
use std::panic::AssertUnwindSafe;
use std::sync::Arc;
use std::time::Instant;

use futures_util::FutureExt;

use super::stream::StreamQueue;
use super::work::Target;
use super::{Key, Phase, Queue};
use crate::ledger::Checkpoint;
use crate::model::{Failure, Problem};
use crate::record::{Offset, Record};

/// Why an offer left records with its source.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Refusal {
    Stopped,
    /// They are not due for a while, and are better fetched again at this time.
    Early(Instant),
    Full {
        /// Whether another of the job's streams could use records meanwhile.
        others_starve: bool,
    },
}

/// Keeps a panic in a user's destination from ending the source.
pub(super) async fn unwound<T>(
    call: impl Future<Output = Result<T, Problem>>,
) -> Result<T, Problem> {
    let panicked = |panic| Err(Problem::lasting(Failure::from_panic(panic).message()));
    AssertUnwindSafe(call).catch_unwind().await.unwrap_or_else(panicked)
}

#[derive(Clone)]
struct Handle {
    queue: Arc<Queue>,
    target: Arc<Target>,
}

impl Handle {
    fn with_stream<T>(&self, act: impl FnOnce(&mut StreamQueue) -> T) -> Option<T> {
        self.queue.change(|state, _| {
            let job = state.jobs.get_mut(&self.target.job.key)?;
            let result = act(job.stream(self.target.claim)?);
            job.review(self.target.claim);
            Some(result)
        })
    }

    async fn flush(&self) -> Result<(), Problem> {
        let Some(sink) = &self.target.sink else { return Ok(()) };
        unwound(async { sink.flush().await }).await
    }
}

/// This copy's ownership of a stream. Its queued records, retries and results die with it.
pub(crate) struct Claim {
    handle: Handle,
    start: Offset,
}

impl Claim {
    pub(super) fn new(queue: Arc<Queue>, target: Arc<Target>, start: Offset) -> Self {
        Self { handle: Handle { queue, target }, start }
    }

    pub fn key(&self) -> Key {
        self.handle.target.claim
    }

    /// The first offset to offer.
    pub fn start(&self) -> Offset {
        self.start
    }

    /// The only way into the queue. It takes records from the front, as far as they fit; their
    /// offsets must rise.
    pub fn offer(&self, records: &mut VecDeque<Record>) -> Result<(), Refusal> {
        let Handle { queue, target } = &self.handle;
        queue.change(|state, now| {
            let size = state.share_size();
            let (job, share) = state.job_and_share(target.job.key).ok_or(Refusal::Stopped)?;
            let is_open =
                job.stream(target.claim).is_some_and(|stream| stream.phase == Phase::Open);
            if queue.is_intake_stopped() {
                return Err(Refusal::Stopped);
            } else if is_open
                && let Some(until) = job.offer(target.claim, records, Some(&share), now)
            {
                return Err(Refusal::Early(until));
            }
            if records.is_empty() {
                return Ok(());
            }
            job.want_room(size);
            Err(Refusal::Full { others_starve: job.has_starving_stream(&share) })
        })
    }

    /// Adds records that must run whatever the gate and the budget say now.
    pub fn restore(&self, mut records: VecDeque<Record>) {
        let Handle { queue, target } = &self.handle;
        queue.change(|state, now| {
            let job = state.jobs.get_mut(&target.job.key);
            job.map(|job| job.offer(target.claim, &mut records, None, now))
        });
    }

    /// Whether it is worth fetching again after a refusal. If not, [`Room`](super::Signal::Room) follows.
    pub fn is_hungry(&self) -> bool {
        let Handle { queue, target } = &self.handle;
        let mut state = queue.state.lock();
        let size = state.share_size();
        let Some((job, share)) = state.job_and_share(target.job.key) else { return false };
        let hungry = job
            .stream(target.claim)
            .is_some_and(|stream| share.is_hungry(stream.held, stream.refused));
        if !hungry {
            job.want_room(size);
        }
        hungry && !queue.is_intake_stopped()
    }

    /// Forgets all that is queued, unless calls are under way. If there was anything, returns the
    /// offset from which to offer again.
    pub fn rewind(&self) -> Option<Offset> {
        let Handle { queue, target } = &self.handle;
        queue.change(|state, now| state.jobs.get_mut(&target.job.key)?.rewind(target.claim, now))
    }

    pub async fn holds_at_most(&self, records: usize) {
        let Some(settled) = self.handle.with_stream(|it| it.settled.clone()) else { return };
        loop {
            let change = settled.notified();
            let holds_more = |stream: &mut StreamQueue| {
                stream.tells_at = Some(records);
                stream.held.records > records
            };
            if self.handle.with_stream(holds_more) != Some(true) {
                return;
            }
            change.await;
        }
    }

    /// Says that no record below `position` remains to be offered.
    pub fn advance(&self, position: Offset) {
        self.handle.with_stream(|stream| stream.advance(position));
    }

    /// What [`Lost`](super::Signal::Lost) has said, if it has been sent.
    pub fn loss(&self) -> Option<Problem> {
        self.handle.with_stream(|stream| stream.loss.clone())?
    }

    pub fn checkpoint(&self) -> Checkpoint {
        self.handle.with_stream(StreamQueue::checkpoint).unwrap_or(Checkpoint::at(self.start))
    }

    /// The lowest offset that has not been through the handler, durably or not.
    pub fn handled_to(&self) -> Offset {
        self.handle.with_stream(|stream| stream.handled_to()).unwrap_or(self.start)
    }

    /// Makes what has been written durable, while the claim goes on.
    pub fn flush(&self) -> impl Future<Output = Result<(), Problem>> + use<> {
        let handle = self.handle.clone();
        async move { handle.flush().await }
    }

    /// Enters `phase` at once. The future waits until nothing more will run, then flushes.
    pub fn drain(&self, phase: Phase) -> impl Future<Output = Result<(), Problem>> + use<> {
        let handle = self.handle.clone();
        let settled = handle.with_stream(|stream| {
            stream.phase = stream.phase.max(phase);
            stream.settled.clone()
        });
        async move {
            let Some(settled) = settled else { return Ok(()) };
            loop {
                let change = settled.notified();
                match handle.with_stream(|stream| stream.is_settled()) {
                    Some(true) => return handle.flush().await,
                    Some(false) => change.await,
                    None => return Ok(()),
                }
            }
        }
    }
}

impl Drop for Claim {
    fn drop(&mut self) {
        let Handle { queue, target } = &self.handle;
        drop(
            queue.change(|state, _| {
                state.jobs.get_mut(&target.job.key)?.remove_stream(target.claim)
            }),
        );
    }
}
