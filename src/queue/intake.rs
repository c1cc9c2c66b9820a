//! A source's handle on its job's place in the queue.

use std::sync::Arc;
use std::time::Instant;

use tokio::sync::Notify;

use super::claim::unwound;
use super::job::JobQueue;
use super::work::{JobInfo, Target};
use super::{Amount, Claim, JobStatus, Journal, Key, Phase, Queue};
use crate::calendar::wall;
use crate::ledger::Checkpoint;
use crate::model::{
    Ack, Acks, Calls, DeadLetterSink, Destination, Limits, Problem, Shaper, Skip, Stream,
};
use crate::policy::{Pause, Policy};
use crate::record::Offset;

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
        shaper: Option<Arc<dyn Shaper>>,
    ) -> Self {
        let limits = destination.as_ref().map(|destination| destination.limits());
        let info = Arc::new(JobInfo {
            key: queue.next_key(),
            timeout: policy.timeout,
            timed_out: limits.unwrap_or(Limits::new(Calls::Run)).timed_out(policy.timeout),
            dead_letters,
            shaper,
            journal: Journal::new(id),
            rate_wanted: Notify::new(),
        });
        let wall = wall();
        queue.change(|state, now| {
            let job = JobQueue::new(info.clone(), policy, limits, (now, wall), fastrand::u64(..));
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
    pub fn set_orders(&self, pause: Option<Pause>, skips: Vec<Skip>) {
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

    /// How many jobs share the queue.
    pub fn jobs(&self) -> usize {
        self.queue.state.lock().jobs.len()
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

    /// Says where claims' records end at the source. The others have none beyond those offered.
    pub fn set_ends(&self, ends: &[(Key, Offset)]) {
        let wall = wall();
        self.with_job(|job| job.set_ends(ends, wall));
    }

    /// Says how many partitions all copies have between them.
    pub fn set_all_partitions(&self, count: usize) {
        self.with_job(|job| job.counts.all_partitions = Some(count));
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
        let format = self.info.shaper.as_ref().map_or(stream.format, |shaper| shaper.format());
        let (stream, mut sink) = (&Stream { format, ..stream.clone() }, None);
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
        Ok(Claim::new(self.queue.clone(), target, start))
    }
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
