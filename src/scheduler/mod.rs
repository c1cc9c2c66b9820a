//! The elastic pool of workers. Which job a worker serves next is the queue's decision.

mod call;
mod crew;
mod slots;

use std::sync::Arc;
use std::time::Duration;

pub(crate) use crew::run_crew;
use tokio::runtime::Handle;
use tokio::task::{AbortHandle, JoinSet};
use tokio::time::{Instant, sleep, sleep_until};

use crate::config::{Setting, Value};
use crate::queue::Queue;

/// How long every worker must be taken, with more work waiting, before the pool doubles.
const GROWTH_DELAY: Duration = Duration::from_millis(5);

/// The size of the pool of workers, for this copy. A worker runs one call at a time, and is no
/// thread: tens of thousands may wait on I/O.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct SchedulerSettings {
    /// The pool starts at this size, and never shrinks below it.
    pub min_workers: usize,
    /// The most calls at once, over all jobs.
    pub max_workers: usize,
    /// How long workers stay after they were last needed.
    pub idle_timeout: Duration,
    /// How long a stop, a removal or a rebalance waits for calls in flight.
    pub drain_timeout: Duration,
}

impl Default for SchedulerSettings {
    fn default() -> Self {
        Self {
            min_workers: 10,
            max_workers: 100,
            idle_timeout: Duration::from_secs(10),
            drain_timeout: Duration::from_secs(25),
        }
    }
}

impl SchedulerSettings {
    pub(crate) fn grown(&self, workers: usize) -> usize {
        (2 * workers).min(self.max_workers)
    }

    /// Twice the peak, as after growing, so that a steady load keeps a steady pool.
    pub(crate) fn shrunk(&self, workers: usize, peak_busy: usize) -> usize {
        (2 * peak_busy).clamp(self.min_workers, workers)
    }
}

impl Setting for SchedulerSettings {
    fn read(value: &Value<'_>) -> Option<Self> {
        let (mut table, mut pool) = (value.table()?, Self::default());
        let min = table.value("min_workers");
        let (least, most) =
            (min.as_ref().and_then(Value::count), table.get::<usize>("max_workers"));
        pool.max_workers = most.unwrap_or(pool.max_workers.max(least.unwrap_or(0)));
        pool.min_workers = least.unwrap_or(pool.min_workers.min(pool.max_workers));
        if let Some(min) = min.filter(|_| pool.min_workers > pool.max_workers) {
            min.mistake("is above `max_workers`", "lower it, or raise `max_workers`");
        }
        let idle = table.value("idle_timeout").and_then(|value| value.period());
        pool.idle_timeout = idle.unwrap_or(pool.idle_timeout);
        table.update("drain_timeout", &mut pool.drain_timeout);
        Some(pool)
    }
}

/// Dropping it cancels the calls in flight.
pub(crate) struct Scheduler {
    tasks: JoinSet<()>,
    resizing: AbortHandle,
}

impl Scheduler {
    pub fn start(queue: &Arc<Queue>, settings: SchedulerSettings, runtime: &Handle) -> Self {
        let mut tasks = JoinSet::new();
        queue.set_workers(settings.min_workers);
        let resizing = tasks.spawn_on(resize(queue.clone(), settings), runtime);
        tasks.spawn_on(queue.clone().keep_time(), runtime);
        for _ in 0..runtime.metrics().num_workers() {
            tasks.spawn_on(run_crew(queue.clone()), runtime);
        }
        Self { tasks, resizing }
    }

    pub fn set_size(&mut self, queue: &Arc<Queue>, settings: SchedulerSettings, runtime: &Handle) {
        self.resizing.abort();
        while self.tasks.try_join_next().is_some() {}
        self.resizing = self.tasks.spawn_on(resize(queue.clone(), settings), runtime);
    }
}

async fn resize(queue: Arc<Queue>, settings: SchedulerSettings) {
    let SchedulerSettings { min_workers, max_workers, idle_timeout, .. } = settings;
    let mut workers = queue.load().workers.clamp(min_workers, max_workers);
    let mut review_at = Instant::now() + idle_timeout;
    queue.set_workers(workers);
    loop {
        workers = tokio::select! {
            () = needs_more_workers(&queue), if workers < max_workers => settings.grown(workers),
            () = sleep_until(review_at), if workers > min_workers => {
                settings.shrunk(workers, queue.take_peak_busy())
            }
            else => return,
        };
        queue.set_workers(workers);
        review_at = Instant::now() + idle_timeout;
    }
}

async fn needs_more_workers(queue: &Queue) {
    loop {
        queue.workers_ran_out().await;
        sleep(GROWTH_DELAY).await;
        if queue.is_short_of_workers() {
            return;
        }
    }
}
