//! The bounded queue: its gate, its budget, and the order in which records may run.
//!
//! One lock guards it all, and is taken once for a batch. What lies behind the lock decides from
//! events and the time alone; this file supplies the clock and the wake-ups.

mod budget;
mod intake;
mod job;
mod journal;
mod lanes;
mod lease;
mod sizing;
mod state;
mod status;
mod stream;
#[cfg(test)]
mod tests;
mod work;

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::time::Instant;

pub(crate) use budget::Amount;
pub use budget::QueueSettings;
pub(crate) use intake::{Claim, Intake, Refusal, Signal};
use job::{JobQueue, Taker};
pub(crate) use journal::Journal;
pub use lease::Lease;
use parking_lot::Mutex;
use state::State;
pub use status::JobStatus;
pub(crate) use stream::Phase;
use tokio::sync::Notify;
pub(crate) use work::{Ending, Key, Work};

use crate::record::Record;

/// Tokio's clock, which tests can pause.
pub(crate) fn now() -> Instant {
    tokio::time::Instant::now().into_std()
}

pub(crate) struct Queue {
    state: Mutex<State>,
    intake_stopped: AtomicBool,
    last_key: AtomicU64,
    for_workers: Notify,
    for_callers: Notify,
    for_scheduler: Notify,
    for_timer: Notify,
}

impl Queue {
    pub fn new(settings: QueueSettings) -> Arc<Self> {
        let bounds = Amount { records: settings.max_records, bytes: settings.max_bytes };
        Arc::new(Self {
            state: Mutex::new(State::new(bounds)),
            intake_stopped: AtomicBool::new(false),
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

    pub fn is_intake_stopped(&self) -> bool {
        self.intake_stopped.load(Ordering::SeqCst)
    }

    /// Changes the state, then wakes whoever has something to do. One taker wakes the next.
    fn change<T>(&self, change: impl FnOnce(&mut State, Instant) -> T) -> T {
        let now = now();
        let mut state = self.state.lock();
        let result = change(&mut state, now);
        let (workers, callers) =
            (state.has_work(Taker::Worker, now), state.has_work(Taker::Caller, now));
        let deadline = state.jobs.values().filter_map(JobQueue::deadline).min();
        let sooner = deadline.is_some_and(|due| state.alarm.is_none_or(|alarm| due < alarm));
        if sooner {
            state.alarm = deadline;
        }
        drop(state);
        if workers {
            self.for_workers.notify_one();
            self.for_scheduler.notify_one();
        }
        if callers {
            self.for_callers.notify_one();
        }
        if sooner {
            self.for_timer.notify_one();
        }
        result
    }

    /// The next work for a worker, which must [`Self::settle`] it. `buffer` must be empty.
    pub fn take(&self, buffer: &mut Vec<Record>) -> Option<Work> {
        self.change(|state, now| state.take(Taker::Worker, buffer, now))
    }

    /// Ends a worker's work and, given a `buffer`, takes its next under the same lock. The finished records are left in
    /// `work`, so that the caller frees them outside it.
    pub fn settle(
        &self,
        work: &mut Work,
        ending: Ending,
        buffer: Option<&mut Vec<Record>>,
    ) -> Option<Work> {
        let (incident, next) = self.change(|state, now| {
            state.busy -= 1;
            let job = state.jobs.get_mut(&work.target.job.key);
            let incident = job.and_then(|job| job.settle(work, ending, now));
            (incident, buffer.and_then(|buffer| state.take(Taker::Worker, buffer, now)))
        });
        if let Some(incident) = incident {
            work.target.job.journal.report(incident, now());
        }
        next
    }

    /// Finishes the first `done` of a run, keeps the next, and puts the rest back.
    pub fn narrow(&self, work: &mut Work, done: usize) {
        let key = work.target.job.key;
        if self.change(|state, _| Some(state.jobs.get_mut(&key)?.narrow(work, done))).is_none() {
            work.records.truncate(1);
        }
    }

    /// Resolves when a worker may find work, or on [`Self::wake_all_workers`].
    pub async fn work_may_be_ready(&self) {
        self.for_workers.notified().await;
    }

    pub fn wake_all_workers(&self) {
        self.for_workers.notify_waiters();
    }

    /// Resolves once work has been left waiting, however briefly.
    pub async fn work_was_waiting(&self) {
        self.for_scheduler.notified().await;
    }

    /// Whether that many workers all hold work while more could run.
    pub fn needs_more_than(&self, workers: usize) -> bool {
        let state = self.state.lock();
        state.busy >= workers && state.has_work(Taker::Worker, now())
    }

    /// The most workers that held work at once since the last call.
    pub fn take_peak_busy(&self) -> usize {
        let state = &mut *self.state.lock();
        std::mem::replace(&mut state.peak_busy, state.busy)
    }

    /// Ends backoffs, lingers and leases on time. It sleeps while nothing is due.
    pub async fn keep_time(self: Arc<Self>) {
        loop {
            let (expired, alarm) = self.change(|state, now| (state.tick(now), state.alarm));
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
        status.needs_operator = problems.iter().any(|problem| problem.ends_job(true));
        status.reasons.extend(problems.iter().map(ToString::to_string));
        status.reasons.extend(self.is_intake_stopped().then(|| "intake is stopped".to_owned()));
        Some(status)
    }
}
