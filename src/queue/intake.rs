//! A source's handles on the queue: one for its job, and one for each stream that it claims.

use std::collections::VecDeque;
use std::panic::AssertUnwindSafe;
use std::sync::Arc;
use std::time::Instant;

use futures_util::FutureExt;
use serde::{Deserialize, Serialize};
use tokio::sync::Notify;

use super::job::JobQueue;
use super::stream::StreamQueue;
use super::work::{JobInfo, Target};
use super::{Amount, JobStatus, Journal, Key, Phase, Queue};
use crate::calendar::wall;
use crate::ledger::Checkpoint;
use crate::model::{
    Ack, Acks, Calls, DeadLetterSink, Destination, Failure, Limits, Problem, Stream,
};
use crate::policy::Policy;
use crate::record::{Offset, Record};

/// What the queue tells a source. It is sent under the queue's lock.
#[derive(Debug)]
pub(crate) enum Signal {
    /// An offer that was refused may now end otherwise.
    Room,
    /// [`Intake::is_held`] may have changed.
    Hold,
    /// The claim's sink has lost what was not durable. The claim starts nothing more.
    Lost(Key, Problem),
}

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

/// A record that an operator has given up on.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Skip {
    pub topic: String,
    pub partition: i32,
    pub offset: Offset,
    /// The topic's id in hexadecimal, for a record of Kafka.
    pub topic_id: Option<String>,
}

impl Skip {
    pub(super) fn is_of(&self, stream: &Stream) -> bool {
        let is_same = |id: &String| u128::from_str_radix(id, 16) == Ok(stream.incarnation);
        (&self.topic, self.partition) == (&stream.topic, stream.partition)
            && self.topic_id.as_ref().is_none_or(is_same)
    }
}

/// A job's place in the queue, until [`Self::close`].
pub(crate) struct Intake {
    queue: Arc<Queue>,
    info: Arc<JobInfo>,
    destination: Option<Arc<dyn Destination>>,
}

impl Intake {
    pub fn new(
        queue: &Arc<Queue>,
        id: &str,
        policy: Policy,
        destination: Option<Arc<dyn Destination>>,
        dead_letters: DeadLetterSink,
    ) -> Self {
        let limits = destination.as_ref().map(|destination| destination.limits());
        let info = Arc::new(JobInfo {
            key: queue.next_key(),
            timeout: policy.timeout,
            timed_out: limits.unwrap_or(Limits::new(Calls::Run)).timed_out(policy.timeout),
            dead_letters,
            journal: Journal::new(id),
            rate_wanted: Notify::new(),
        });
        queue.change(|state, now| {
            let job = JobQueue::new(info.clone(), policy, limits, (now, wall()), fastrand::u64(..));
            job.log_window();
            state.jobs.insert(info.key, job);
        });
        Self { queue: queue.clone(), info, destination }
    }

    fn with_job<T>(&self, act: impl FnOnce(&mut JobQueue) -> T) -> Option<T> {
        self.queue.state.lock().jobs.get_mut(&self.info.key).map(act)
    }

    fn change_job(&self, change: impl FnOnce(&mut JobQueue, Instant)) {
        self.queue
            .change(|state, now| state.jobs.get_mut(&self.info.key).map(|job| change(job, now)));
    }

    /// Whether a pause or a closed window keeps the job from starting anything.
    pub fn is_held(&self) -> bool {
        self.with_job(|job| job.is_held()).unwrap_or(false)
    }

    /// Replaces what operators have asked of the job.
    pub fn set_orders(&self, pause: Option<&'static str>, skips: Vec<Skip>) {
        self.change_job(|job, _| {
            job.set_skips(skips);
            job.set_pause(pause);
        });
    }

    /// Resolves to the units of its rate that the job needs next. It then waits for [`Self::grant`].
    pub async fn rate_wanted(&self) -> u64 {
        loop {
            if let Some(units) = self.with_job(|job| job.wanted_rate.take()).flatten() {
                return units;
            }
            self.info.rate_wanted.notified().await;
        }
    }

    pub fn grant(&self, units: u64) {
        self.change_job(|job, now| job.grant(units, now));
    }

    /// `listener` must neither block nor call the queue.
    pub fn listen(&self, listener: impl Fn(Signal) + Send + Sync + 'static) {
        self.with_job(|job| job.listener = Box::new(listener));
    }

    pub fn journal(&self) -> &Journal {
        &self.info.journal
    }

    pub fn problems(&self) -> Vec<Problem> {
        let mut problems = self.journal().problems();
        problems.extend(self.with_job(|job| job.lasting_hold(super::now())).flatten());
        problems
    }

    pub fn status(&self) -> JobStatus {
        self.queue.job_status(self.info.key).unwrap_or_default()
    }

    pub fn close(&self) {
        let mut state = self.queue.state.lock();
        let removed = state.jobs.remove(&self.info.key);
        // The other jobs' shares have grown.
        state.jobs.values().for_each(|job| (job.listener)(Signal::Room));
        drop(state);
        drop(removed);
    }

    /// The job's present part of the queue.
    pub fn share(&self) -> Amount {
        self.queue.state.lock().share_size()
    }

    pub fn streams(&self) -> usize {
        self.with_job(|job| job.stream_count()).unwrap_or(0)
    }

    pub fn is_stopped(&self) -> bool {
        self.queue.is_intake_stopped()
    }

    /// Whether handled records may still be lost, so that they must be obtainable again.
    pub fn is_durable_late(&self) -> bool {
        self.destination.as_ref().is_some_and(|it| it.limits().late_durability)
    }

    /// Says how many records the source has yet to offer.
    pub fn set_unread(&self, records: u64) {
        self.with_job(|job| job.backlog = Some(records));
    }

    /// Opens the destination for a stream. The claim starts at `checkpoint`, or later if the
    /// destination already has more.
    pub async fn claim(
        &self,
        stream: &Stream,
        mut checkpoint: Checkpoint,
        can_fetch_again: bool,
    ) -> Result<Claim, Problem> {
        let (job, claim) = (self.info.key, self.queue.next_key());
        let mut sink = None;
        if let Some(destination) = &self.destination {
            let queue = Arc::downgrade(&self.queue);
            let acks = Acks::new(move |ack| _ = queue.upgrade().map(|it| it.ack(job, claim, ack)));
            let opened = unwound(async { destination.open(stream, acks).await }).await?;
            if let Some(next) = opened.next_offset.filter(|next| *next > checkpoint.offset) {
                checkpoint = Checkpoint::at(next);
            }
            sink = Some(opened.sink);
        }
        let start = checkpoint.offset;
        let target = Arc::new(Target {
            claim,
            job: self.info.clone(),
            sink,
            stream: stream.clone(),
            can_fetch_again,
        });
        self.with_job(|job| job.add_stream(target.clone(), checkpoint));
        Ok(Claim { handle: Handle { queue: self.queue.clone(), target }, start })
    }
}

/// Keeps a panic in a user's destination from ending the source.
async fn unwound<T>(call: impl Future<Output = Result<T, Problem>>) -> Result<T, Problem> {
    let panicked = |panic| Err(Problem::lasting(Failure::from_panic(panic).message()));
    AssertUnwindSafe(call).catch_unwind().await.unwrap_or_else(panicked)
}

impl Queue {
    fn ack(&self, job: Key, claim: Key, ack: Ack) -> Option<()> {
        let mut state = self.state.lock();
        let job = state.jobs.get_mut(&job)?;
        let stream = job.stream(claim)?;
        match ack {
            Ack::Durable(below) => stream.ledger.durable(below),
            Ack::Lost(problem) => {
                (stream.phase, stream.loss) = (Phase::Draining, Some(problem.clone()));
                job.review(claim);
                (job.listener)(Signal::Lost(claim, problem));
            }
        }
        Some(())
    }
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

    /// Whether it is worth fetching again after a refusal. If not, [`Signal::Room`] follows.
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

    /// What [`Signal::Lost`] has said, if it has been sent.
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
