//! All that the queue's lock guards: the jobs, and how workers and room are shared among them.

use std::collections::BTreeMap;
use std::time::Instant;

use super::budget::{Amount, Share};
use super::job::{JobQueue, Taker};
use super::work::{Key, Work};
use crate::calendar::Millis;

pub(super) struct State {
    pub bounds: Amount,
    pub jobs: BTreeMap<Key, JobQueue>,
    /// The size of the pool.
    pub workers: usize,
    /// Workers that hold work.
    pub busy: usize,
    /// The most that did at once, since the scheduler last asked.
    peak_busy: usize,
    /// When the timer will next wake.
    pub alarm: Option<Instant>,
    /// The job served last, so that jobs that tie take turns.
    last_served: Key,
}

impl State {
    pub fn new(bounds: Amount) -> Self {
        Self {
            bounds,
            jobs: BTreeMap::new(),
            workers: 0,
            busy: 0,
            peak_busy: 0,
            alarm: None,
            last_served: 0,
        }
    }

    pub fn share_size(&self) -> Amount {
        self.bounds.divided(self.jobs.len().max(1))
    }

    pub fn job_and_share(&mut self, key: Key) -> Option<(&mut JobQueue, Share)> {
        let free = self.bounds.less(self.jobs.values().map(|job| job.held).sum());
        let size = self.share_size();
        let job = self.jobs.get_mut(&key)?;
        let share = Share::new(size, job.stream_count(), job.held, free);
        Some((job, share))
    }

    pub fn has_free_worker(&self) -> bool {
        self.busy < self.workers
    }

    pub fn is_short_of_workers(&self, now: Instant) -> bool {
        !self.has_free_worker() && self.has_work(Taker::Worker, now)
    }

    /// The most workers that held work at once since the last call.
    pub fn take_peak_busy(&mut self) -> usize {
        std::mem::replace(&mut self.peak_busy, self.busy)
    }

    pub fn has_work(&self, taker: Taker, now: Instant) -> bool {
        self.jobs.values().any(|job| job.has_work(taker, now))
    }

    /// Serves the job with the fewest calls under way. That gives each job with work an equal
    /// share of the workers, and lends out whatever a job leaves unused.
    pub fn take(&mut self, taker: Taker, now: Instant) -> Option<Work> {
        if taker == Taker::Worker && !self.has_free_worker() {
            return None;
        }
        loop {
            let candidates = self.jobs.iter_mut().filter(|(_, job)| job.has_work(taker, now));
            let (key, job) =
                candidates.min_by_key(|(key, job)| (job.running, **key <= self.last_served))?;
            if let Some(work) = job.take(taker, now) {
                self.last_served = *key;
                self.busy += usize::from(taker == Taker::Worker);
                self.peak_busy = self.peak_busy.max(self.busy);
                return Some(work);
            }
        }
    }

    /// Does what is due, sets the alarm, and returns the leases that have timed out.
    pub fn tick(&mut self, now: Instant, wall: Millis) -> Vec<Work> {
        let mut expired = Vec::new();
        self.jobs.values_mut().for_each(|job| job.tick(now, wall, &mut expired));
        self.alarm = self.jobs.values().filter_map(JobQueue::deadline).min();
        expired
    }
}
