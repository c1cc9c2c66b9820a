//! The bounded queue: its gate, its budget, and the order in which records may run.
//!
//! One lock guards it all, and is taken once for a batch. What lies behind the lock decides from
//! events and the time alone; this file supplies the clock and the wake-ups.

mod budget;
mod claim;
mod intake;
mod job;
mod journal;
mod lanes;
mod lease;
mod lock;
mod meter;
mod parking;
#[cfg(test)]
mod simulation;
mod sizing;
mod state;
mod status;
mod stream;
mod work;

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::time::Instant;

pub(crate) use budget::Amount;
pub use budget::QueueSettings;
pub(crate) use claim::{Claim, Refusal};
pub(crate) use intake::{Intake, Signal};
use job::{JobQueue, Taker};
pub(crate) use journal::Journal;
pub use lease::Lease;
#[cfg(test)]
pub(crate) use lock::IS_SCHEDULED;
pub(crate) use lock::Mutex;
pub(crate) use meter::Durations;
use state::State;
pub use status::JobStatus;
pub(crate) use status::Load;
pub(crate) use stream::Phase;
use tokio::sync::Notify;
pub(crate) use work::{Ending, Key, Work};

use crate::calendar::wall;
use crate::model::{Cause, Reason};

/// Tokio's clock, which tests can pause.
pub(crate) fn now() -> Instant {
    tokio::time::Instant::now().into_std()
}

pub(crate) struct Queue {
    state: Mutex<State>,
    intake_stopped: AtomicBool,
    is_closed: AtomicBool,
    last_key: AtomicU64,
    for_workers: Notify,
    for_callers: Notify,
    for_scheduler: Notify,
    for_timer: Notify,
}

impl Queue {
    pub fn new(settings: QueueSettings) -> Arc<Self> {
        Arc::new(Self {
            state: Mutex::new(State::new(settings.into())),
            intake_stopped: AtomicBool::new(false),
            is_closed: AtomicBool::new(false),
            last_key: AtomicU64::new(0),
            for_workers: Notify::new(),
            for_callers: Notify::new(),
            for_scheduler: Notify::new(),
            for_timer: Notify::new(),
        })
    }

    fn next_key(&self) -> Key {
        self.last_key.fetch_add(1, Ordering::Relaxed) + 1
    }

    /// Offers check the flag under the lock, so once this has had the lock, none can succeed.
    pub fn set_intake_stopped(&self, stopped: bool) {
        self.intake_stopped.store(stopped, Ordering::SeqCst);
        self.state.lock().jobs.values().for_each(|job| (job.listener)(Signal::Room));
    }

    /// Says that no job will be added any more, so that polls need not wait.
    pub fn close(&self) {
        self.is_closed.store(true, Ordering::SeqCst);
        self.for_callers.notify_waiters();
    }

    pub fn is_intake_stopped(&self) -> bool {
        self.intake_stopped.load(Ordering::SeqCst)
    }

    /// Changes the state, then wakes whoever has something to do. One taker wakes the next.
    fn change<T>(&self, change: impl FnOnce(&mut State, Instant) -> T) -> T {
        let now = now();
        let mut state = self.state.lock();
        let result = change(&mut state, now);
        state.jobs.values_mut().for_each(|job| job.ask_for_rate(now));
        let (workers, callers) =
            (state.has_work(Taker::Worker, now), state.has_work(Taker::Caller, now));
        let deadline = state.jobs.values().filter_map(JobQueue::deadline).min();
        let sooner = deadline.is_some_and(|due| state.alarm.is_none_or(|alarm| due < alarm));
        if sooner {
            state.alarm = deadline;
        }
        let has_free_worker = state.has_free_worker();
        drop(state);
        if workers {
            if has_free_worker { &self.for_workers } else { &self.for_scheduler }.notify_one();
        }
        if callers {
            self.for_callers.notify_one();
        }
        if sooner {
            self.for_timer.notify_one();
        }
        result
    }

    /// Settles work that has `ended`, then takes up to `wanted` more, of which only the last may
    /// be large. The finished records stay in `ended`, to be freed outside the lock.
    pub fn exchange(&self, ended: &mut [(Work, Ending)], wanted: usize, taken: &mut Vec<Work>) {
        let mut incidents = Vec::new();
        // Records that waited have left the cache, and are better fetched outside the lock.
        std::hint::black_box(ended.iter().map(|(work, _)| work.records[0].size()).sum::<usize>());
        self.change(|state, now| {
            state.busy -= ended.len();
            for (work, ending) in ended {
                let Some(job) = state.jobs.get_mut(&work.target.job.key) else { continue };
                for incident in job.settle(work, ending, now) {
                    incidents.push((work.target.job.clone(), incident));
                }
            }
            let mut records = 0;
            while let Some(work) =
                (records < wanted).then(|| state.take(Taker::Worker, now)).flatten()
            {
                records += work.records.len();
                taken.push(work);
            }
        });
        incidents.into_iter().for_each(|(job, incident)| job.journal.report(incident, now()));
    }

    /// Finishes the first `done` of a run, keeps the next, and puts the rest back.
    pub fn narrow(&self, work: &mut Work, done: usize) {
        let key = work.target.job.key;
        if self
            .change(|state, now| Some(state.jobs.get_mut(&key)?.narrow(work, done, now)))
            .is_none()
        {
            work.records.truncate(1);
        }
    }

    /// Lets another call have this one's place at the handler.
    pub fn start_delivering(&self, work: &mut Work) {
        let key = work.target.job.key;
        self.change(|state, _| state.jobs.get_mut(&key).map(|job| job.start_delivering(work)));
    }

    pub async fn work_may_be_ready(&self) {
        self.for_workers.notified().await;
    }

    pub fn load(&self) -> Load {
        let state = self.state.lock();
        let queued = state.jobs.values().map(|job| job.held).sum();
        Load { workers: state.workers, busy: state.busy, queued }
    }

    /// What is queued beyond lowered bounds stays.
    pub fn set_bounds(&self, settings: QueueSettings) {
        let mut state = self.state.lock();
        state.bounds = settings.into();
        state.jobs.values().for_each(|job| (job.listener)(Signal::Room));
    }

    /// Calls beyond a lowered number run to their end.
    pub fn set_workers(&self, workers: usize) {
        self.change(|state, _| state.workers = workers);
    }

    /// Resolves once work has had to wait for a worker, however briefly.
    pub async fn workers_ran_out(&self) {
        self.for_scheduler.notified().await;
    }

    pub fn is_short_of_workers(&self) -> bool {
        self.state.lock().is_short_of_workers(now())
    }

    pub fn take_peak_busy(&self) -> usize {
        self.state.lock().take_peak_busy()
    }

    /// Ends backoffs, lingers, leases and windows on time. It sleeps while nothing is due.
    pub async fn keep_time(self: Arc<Self>) {
        loop {
            // Read after `now`, it could be ahead of that, and a `delay` would end early.
            let wall = wall();
            let (expired, alarm) = self.change(|state, now| (state.tick(now, wall), state.alarm));
            for work in expired {
                let ending = Ending::all(work.records.len(), Err(work.timed_out()));
                self.settle_lease(work, ending, false);
            }
            match alarm {
                Some(alarm) => {
                    drop(tokio::time::timeout_at(alarm.into(), self.for_timer.notified()).await)
                }
                None => self.for_timer.notified().await,
            }
        }
    }

    pub fn status(&self) -> Vec<JobStatus> {
        let jobs: Vec<Key> = self.state.lock().jobs.keys().copied().collect();
        jobs.into_iter().filter_map(|job| self.job_status(job)).collect()
    }

    fn job_status(&self, job: Key) -> Option<JobStatus> {
        let (mut status, info) = {
            let state = self.state.lock();
            let job = state.jobs.get(&job)?;
            (job.status(now()), job.info.clone())
        };
        let problems = info.journal.problems();
        status.needs_operator |= problems.iter().any(|problem| problem.ends_job(true));
        status.reasons.extend(problems.iter().map(|it| Reason::new(Cause::Problem, it)));
        let gate = || Reason::new(Cause::IntakeStopped, "intake is stopped");
        status.reasons.extend(self.is_intake_stopped().then(gate));
        status.reasons.sort_by_key(|reason| reason.cause);
        Some(status)
    }
}
