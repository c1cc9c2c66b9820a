//! The `pipe` handler: children that live on, with a line in and a line out for each call.

mod calls;
mod input;
mod worker;

use std::sync::Arc;
use std::time::Duration;

use calls::{Calls, Line};
use parking_lot::Mutex;
use worker::{Call, Worker};

use super::Program;
use super::child::Launcher;
use crate::config::Table;
use crate::handler::Setup;
use crate::handler::service::{Reply, Request, Service};
use crate::model::{Failure, Limits, Problem};
use crate::policy::Suspects;
use crate::record::Encoding;

/// How long children get to end by themselves, once their input has.
const FAREWELL: Duration = Duration::from_millis(1500);

/// How long a call waits for a busy child before it goes back to the queue.
const STANDBY_TIME: Duration = Duration::from_millis(50);

/// How many children [`Handler::pipe`](crate::Handler::pipe) runs, and how busy it keeps them.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct PipeSettings {
    /// The most children. By default, one for each core.
    pub processes: usize,
    /// The most calls that one child has unanswered.
    pub in_flight: usize,
}

impl Default for PipeSettings {
    fn default() -> Self {
        Self {
            processes: std::thread::available_parallelism().map_or(1, usize::from),
            in_flight: 1,
        }
    }
}

impl PipeSettings {
    pub(in crate::handler) fn read(table: &mut Table<'_>) -> Self {
        let mut settings = Self::default();
        table.update("processes", &mut settings.processes);
        table.update("in_flight", &mut settings.in_flight);
        settings
    }
}

pub(in crate::handler) struct Pipe {
    launcher: Launcher,
    settings: PipeSettings,
    timeout: Duration,
    suspects: Arc<Suspects>,
    workers: Mutex<Vec<Arc<Worker>>>,
}

impl Pipe {
    pub fn new(setup: &Setup<'_>, program: &Program, settings: PipeSettings) -> Self {
        let settings = PipeSettings {
            processes: settings.processes.max(1),
            in_flight: settings.in_flight.max(1),
        };

        Self {
            launcher: Launcher::new(setup.job, program),
            settings,
            timeout: setup.policy.timeout,
            suspects: Arc::default(),
            workers: Mutex::default(),
        }
    }

    /// Books the call with the least busy child. One is started when none is idle.
    fn book(&self, line: Line) -> Result<Call, Failure> {
        let mut workers = self.workers.lock();
        workers.retain(|worker| worker.load().is_some());
        let is_complete = workers.len() >= self.settings.processes;
        let least_busy = workers.iter().min_by_key(|worker| worker.load());
        if let Some(worker) = least_busy.filter(|worker| is_complete || worker.load() == Some(0)) {
            return Ok(worker.book(line));
        }
        let calls = Calls::new(self.settings.in_flight, self.suspects.clone());
        Ok(workers.push_mut(Worker::start(&self.launcher, calls, self.timeout)?).book(line))
    }
}

impl Service for Pipe {
    fn adjust(&self, limits: &mut Limits) {
        limits.max_calls = self.settings.processes.saturating_mul(self.settings.in_flight);
        limits.standby_calls = self.settings.processes;
        limits.distinct_keys = true;
        limits.timeout_hint = "; the child must answer each line as it comes, with a line of valid JSON \
                               that has its `id` and a `status`, and then flush its output";
    }

    async fn ask(&self, request: Request<'_>) -> Result<Reply, Failure> {
        let mut bytes = request.body(Encoding::Envelope)?;
        bytes.push(b'\n');
        let line = Line { id: request.id(), bytes, is_divisible: request.records.len() > 1 };
        match self.book(line)?.answer(STANDBY_TIME.min(self.timeout / 10)).await {
            Some(answer) => answer?.reply_to(request, &self.launcher.log.secrets),
            None => Ok(Reply { is_unsent: true, ..Reply::default() }),
        }
    }

    fn validate(&self) -> Result<(), Problem> {
        self.launcher.locate().map(drop)
    }

    async fn close(&self) {
        let workers = std::mem::take(&mut *self.workers.lock());
        let ended = futures_util::future::join_all(workers.iter().map(|worker| worker.dismiss()));
        _ = tokio::time::timeout(FAREWELL, ended).await;
    }
}
