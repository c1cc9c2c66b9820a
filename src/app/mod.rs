//! The [`AppManager`], which owns the queue, its gate, the pool of jobs and the scheduler.

mod access;
mod errand;
mod errands;
mod error;
mod job;
mod pool;
#[cfg(test)]
mod races;
mod reload;
mod settings;
mod triggers;
mod wiring;

use std::collections::VecDeque;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

pub(crate) use access::USUAL_ADDRESS;
pub(crate) use errand::{Errand, ErrandKind, Filter, Posted};
pub use error::Error;
pub use job::Job;
use parking_lot::Mutex;
pub use pool::JobHandle;
use pool::{Entry, Pool};
pub use settings::Config;
use tokio::runtime::Handle;
use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::Notify;
use triggers::RunningTriggers;
pub(crate) use wiring::Wiring;

use crate::fleet::Fleet;
use crate::handler::Handler;
use crate::queue::{JobStatus, Lease, Load, Queue, now};
use crate::record::Record;
use crate::scheduler::Scheduler;
use crate::source::OfferError;
use crate::trigger::HeldTick;

/// A snapshot of this copy.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Status {
    /// Whether it has started, and has not begun to shut down.
    pub is_running: bool,
    /// Whether the gate is shut.
    pub is_intake_stopped: bool,
    /// The present size of the pool of workers.
    pub workers: usize,
    /// The running jobs, in the order in which they started.
    pub jobs: Vec<JobStatus>,
    /// Whatever keeps triggers from firing on this copy, each in a sentence.
    pub trigger_problems: Vec<String>,
    pub(crate) held_ticks: Vec<HeldTick>,
    /// The last statuses of the replays and redrives that have ended here.
    pub(crate) ended_errands: Vec<JobStatus>,
}

#[derive(Default)]
struct State {
    pool: Pool,
    running: Option<(Handle, Scheduler)>,
    is_shut_down: bool,
    /// The first, for [`AppManager::run`].
    failure: Option<Error>,
    /// The jobs that the shutdown waits for.
    draining: Vec<JobHandle>,
    triggers: Option<RunningTriggers>,
    ended_errands: VecDeque<errands::Tally>,
    is_reloading: bool,
    /// Why the last reload was refused, if it was.
    reload_error: Option<String>,
}

struct Inner {
    /// No other lock is taken under this one.
    config: Mutex<Arc<Config>>,
    /// Reloads take turns.
    reloading: tokio::sync::Mutex<()>,
    queue: Arc<Queue>,
    fleet: Arc<Fleet>,
    state: Mutex<State>,
    /// A job has begun or ended, a reload is over, or a shutdown has begun.
    changed: Notify,
}

/// Runs jobs. A clone is another handle to the same app.
///
/// Dropping the last handle abandons the calls in flight; [`shutdown`](Self::shutdown) drains.
///
/// ```
/// use std::time::Duration;
///
/// use kollector::{AppManager, Config, Job, Record};
///
/// # #[tokio::main] async fn main() -> Result<(), Box<dyn std::error::Error>> {
/// let app = AppManager::new(Config::new("shop"))?;
/// app.register_job(Job::new("mail"))?;
/// app.start()?;
///
/// let second = Duration::from_secs(1);
/// app.offer("mail", vec![Record::new("hello").with_key("user-7")], second).await?;
/// let lease = app.poll(second).await.expect("a record is ready");
/// assert_eq!(lease.records()[0].value(), Some(&b"hello"[..]));
/// lease.finish(Ok(()));
/// app.shutdown().await?;
/// # Ok(()) }
/// ```
#[derive(Clone)]
pub struct AppManager(Arc<Inner>);

impl AppManager {
    /// Loads and checks an `appdata.toml`, and registers its jobs. Nothing runs yet.
    ///
    /// # Errors
    /// If the file cannot be read, or with all of its mistakes.
    pub fn init(file: impl AsRef<Path>) -> Result<Self, Error> {
        Self::new(Config::load(file)?)
    }

    /// Like [`Self::init`], with settings made in code.
    ///
    /// # Errors
    /// If they cannot be used.
    pub fn new(mut config: Config) -> Result<Self, Error> {
        config.check()?;
        let mut state = State::default();
        for job in &config.jobs {
            state.pool.add(job.clone(), &config)?;
        }
        let (queue, fleet) = (Queue::new(config.queue), config.fleet());
        Ok(Self(Arc::new(Inner {
            config: Mutex::new(config.into()),
            reloading: tokio::sync::Mutex::default(),
            queue,
            fleet,
            state: Mutex::new(state),
            changed: Notify::new(),
        })))
    }

    /// Its settings.
    pub fn config(&self) -> Arc<Config> {
        self.0.config.lock().clone()
    }

    pub(crate) fn fleet(&self) -> &Arc<Fleet> {
        &self.0.fleet
    }

    pub(crate) fn load(&self) -> Load {
        self.0.queue.load()
    }

    pub(crate) async fn pool_changed(&self) {
        self.0.changed.notified().await;
    }

    /// Gives a registered job its handler: the way to pair a closure with a job of the file.
    ///
    /// # Errors
    /// If there is no such job, it has started, or the handler does not fit its settings.
    pub fn attach(&self, job: &str, handler: Handler) -> Result<(), Error> {
        match self.0.state.lock().pool.entries.get_mut(job) {
            None => Err(Error::NoSuchJob(job.to_owned())),
            Some(entry) if entry.has_started() => {
                Err(Error::Invalid(format!("the job `{job}` has already started")))
            }
            Some(entry) => {
                let job = entry.job.clone().handler(handler);
                job.check(&self.config()).map_err(|mistake| job.refused(mistake))?;
                entry.job = job;
                Ok(())
            }
        }
    }

    /// Starts the scheduler and the jobs on the current tokio runtime, which needs its timer.
    /// It does not wait for Kafka: jobs keep trying, and [`Self::status`] says what they lack.
    /// A second call does nothing.
    ///
    /// # Errors
    /// Outside a runtime, after a shutdown, or if the Kafka client refuses its settings. Nothing
    /// is then left running.
    pub fn start(&self) -> Result<(), Error> {
        let runtime = Handle::try_current().map_err(|error| Error::Invalid(error.to_string()))?;
        let mut state = self.0.state.lock();
        if state.is_shut_down {
            return Err(Error::ShutDown);
        }
        if state.pool.entries.values().any(|entry| !entry.job.takes_offers()) {
            self.0
                .fleet
                .topic
                .cluster
                .connect()
                .map_err(|problem| Error::Invalid(problem.to_string()))?;
        }
        let start = || {
            (runtime.clone(), Scheduler::start(&self.0.queue, self.config().scheduler, &runtime))
        };
        state.running.get_or_insert_with(start);
        self.start_jobs(&mut state);
        Ok(())
    }

    fn start_jobs(&self, state: &mut State) {
        let Some((runtime, _)) = &state.running else { return };
        let (config, Inner { queue, fleet, .. }) = (&self.config(), &*self.0);
        if !config.triggers.is_empty() {
            state.triggers.get_or_insert_with(|| self.start_triggers());
        }
        // All take their places first, since each sizes its prefetch by its share of the queue.
        let start = |(id, entry): (&String, &mut Entry)| {
            Some((id.clone(), entry.start(config, queue, fleet)?))
        };
        let jobs: Vec<_> = state.pool.entries.iter_mut().filter_map(start).collect();
        for (id, job) in jobs {
            let app = Arc::downgrade(&self.0);
            runtime.spawn(async move {
                let (ended, report) = job.await;
                let app = app.upgrade()?;
                // Under the lock, so that whoever sees the end also finds the job released.
                let mut state = app.state.lock();
                let entry = state.pool.entries.get(&id);
                let was_stopped = entry.is_some_and(Entry::is_stopping);
                if entry.is_some_and(|entry| entry.job.errand.is_some()) {
                    state.tally_errand(&ended, was_stopped);
                } else if !was_stopped {
                    // Whoever asked a job to stop is told how that went.
                    state.failure = state.failure.take().or(ended.clone().err());
                }
                report.send_replace(Some(ended));
                state.pool.release();
                app.changed.notify_waiters();
                Some(())
            });
        }
    }

    /// Adds a job, which starts at once if the app is running.
    ///
    /// # Errors
    /// If its id or its group is taken, its settings cannot be used, or the app is shut down.
    pub fn register_job(&self, job: Job) -> Result<JobHandle, Error> {
        let mut state = self.0.state.lock();
        if state.is_shut_down {
            return Err(Error::ShutDown);
        }
        let handle = state.pool.add(job, &self.config())?.handle.clone();
        self.start_jobs(&mut state);
        Ok(handle)
    }

    /// Drains a job, commits, and takes it out of the pool. Returns its last status.
    ///
    /// # Errors
    /// If there is no such job, or the drain left finished work uncommitted or offered records
    /// unhandled.
    pub async fn remove_job(&self, job: &str) -> Result<JobStatus, Error> {
        let handle = {
            let state = self.0.state.lock();
            let entry =
                state.pool.entries.get(job).ok_or_else(|| Error::NoSuchJob(job.to_owned()))?;
            entry.stop_by(now() + self.config().scheduler.drain_timeout);
            entry.handle.clone()
        };
        let ended = handle.ended().await;
        self.release_jobs();
        ended
    }

    /// Drops ended jobs from the pool, and returns their ids. Their workers and their share of
    /// the queue go to the others. It also runs by itself whenever a job ends.
    pub fn release_jobs(&self) -> Vec<String> {
        self.0.state.lock().pool.release()
    }

    /// Queues records for a job that has no source, waiting up to `timeout` for room.
    ///
    /// They live only in memory until they are handled. If this future is dropped, some of them
    /// may have been taken.
    ///
    /// # Errors
    /// Hands back those not taken: `Full` on timeout, and `Stopped` when the gate is shut.
    pub async fn offer(
        &self,
        job: &str,
        records: Vec<Record>,
        timeout: Duration,
    ) -> Result<(), OfferError> {
        let offered = {
            let state = self.0.state.lock();
            match state.pool.entries.get(job).filter(|entry| entry.job.takes_offers()) {
                None if !state.is_shut_down => return Err(OfferError::NoSuchJob(records)),
                entry => entry.and_then(|entry| entry.offered.clone()),
            }
        };
        match offered {
            Some(offered) => offered.offer(records, timeout).await,
            None => Err(OfferError::Stopped(records)),
        }
    }

    /// The next records that may run now, of any job that has no handler. `None` on timeout,
    /// and at once after a shutdown has ended.
    pub async fn poll(&self, timeout: Duration) -> Option<Lease> {
        self.0.queue.poll(timeout).await
    }

    /// Shuts the gate. A waiting offer wakes at once, and none succeeds after this returns, from
    /// Kafka or from you. What is queued still runs.
    pub fn stop_intake(&self) {
        self.0.queue.set_intake_stopped(true);
    }

    /// Opens the gate again, unless the app is shutting down.
    pub fn resume_intake(&self) {
        let state = self.0.state.lock();
        self.0.queue.set_intake_stopped(state.is_shut_down);
    }

    /// What runs now, and what holds it back.
    pub fn status(&self) -> Status {
        let state = self.0.state.lock();
        Status {
            is_running: state.running.is_some() && !state.is_shut_down,
            is_intake_stopped: self.0.queue.is_intake_stopped(),
            workers: state.running.as_ref().map_or(0, |_| self.load().workers),
            jobs: self.0.queue.status(),
            ended_errands: state.ended_errands.iter().map(|it| it.status.clone()).collect(),
            trigger_problems: state
                .triggers
                .iter()
                .flat_map(|it| it.triggers.journal.problems())
                .map(|it| it.to_string())
                .collect(),
            held_ticks: state.triggers.iter().flat_map(|it| it.triggers.held_ticks()).collect(),
        }
    }

    /// Shuts the gate, drains every job within `drain_timeout`, commits, and leaves the groups.
    /// Offered records are all run first; those from Kafka that have not started stay in Kafka.
    /// Every call waits for the same drain, and returns the same result.
    ///
    /// # Errors
    /// If finished work could not be committed, or offered records were left unhandled.
    pub async fn shutdown(&self) -> Result<(), Error> {
        let draining = {
            let state = &mut *self.0.state.lock();
            if !std::mem::replace(&mut state.is_shut_down, true) {
                self.stop_intake();
                let deadline = now() + self.config().scheduler.drain_timeout;
                state.draining = state.pool.stop(deadline, |_| true);
                state.draining.extend(state.triggers.as_ref().map(|it| it.stop_by(deadline)));
                self.0.changed.notify_waiters();
            }
            state.draining.clone()
        };
        let ends = futures_util::future::join_all(draining.iter().map(JobHandle::ended)).await;
        self.0.state.lock().running = None;
        self.0.queue.close();
        self.0.fleet.close();
        ends.into_iter().try_for_each(|ended| ended.map(drop))
    }

    /// Starts, runs, and shuts down: on SIGTERM or SIGINT, on [`Self::shutdown`], when a job
    /// fails, or when no job is left.
    ///
    /// # Errors
    /// Those of [`Self::start`] and [`Self::shutdown`], the first job's that failed, and
    /// [`Error::Interrupted`].
    pub async fn run(&self) -> Result<(), Error> {
        let listen = |kind| {
            signal(kind)
                .map_err(|error| Error::Invalid(format!("cannot listen for signals: {error}")))
        };
        let (mut terminate, mut interrupt) =
            (listen(SignalKind::terminate())?, listen(SignalKind::interrupt())?);
        self.start()?;
        let signal = tokio::select! {
            Some(()) = terminate.recv() => Some("SIGTERM"),
            Some(()) = interrupt.recv() => Some("SIGINT"),
            () = self.nothing_to_run() => None,
        };
        let unfinished = signal.and_then(|signal| {
            tracing::info!("draining after {signal}");
            let state = self.0.state.lock();
            state.pool.entries.iter().find(|(_, it)| it.job.until_drained).map(|(id, _)| id.clone())
        });
        let drained = self.shutdown().await;
        self.0.state.lock().failure.clone().map_or(drained, Err)?;
        unfinished.map_or(Ok(()), |job| Err(Error::Interrupted(job)))
    }

    async fn nothing_to_run(&self) {
        loop {
            let changed = self.0.changed.notified();
            let is_over = |state: &State| {
                let is_empty = state.pool.entries.is_empty() && !state.is_reloading;
                state.is_shut_down || state.failure.is_some() || is_empty
            };
            if is_over(&self.0.state.lock()) {
                return;
            }
            changed.await;
        }
    }
}

impl std::fmt::Debug for AppManager {
    fn fmt(&self, out: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        out.debug_tuple("AppManager").field(&self.config().app).finish()
    }
}
