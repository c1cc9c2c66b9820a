//! The elastic pool of workers. Which job a worker serves next is the queue's decision.

mod worker;

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use tokio::task::JoinSet;
use tokio::time::{Instant, sleep, sleep_until};

use crate::config::{Setting, Value};
use crate::queue::Queue;

/// How long every worker must be taken, with more work waiting, before the pool doubles.
const GROWTH_DELAY: Duration = Duration::from_millis(5);

/// The size of the pool of workers, for this copy. A worker is a task, not a thread.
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

#[derive(Default)]
struct Size {
    workers: AtomicUsize,
    /// Idle workers leave while there are more than this.
    wanted: AtomicUsize,
}

impl Size {
    fn workers(&self) -> usize {
        self.workers.load(Ordering::Relaxed)
    }

    /// Whether the idle worker that asks is to leave.
    fn retire_one(&self) -> bool {
        let wanted = self.wanted.load(Ordering::Relaxed);
        let one_less = |workers| (workers > wanted).then(|| workers - 1);
        self.workers.try_update(Ordering::Relaxed, Ordering::Relaxed, one_less).is_ok()
    }
}

/// Dropping it ends the workers, and cancels their calls.
pub(crate) struct Scheduler {
    size: Arc<Size>,
    _tasks: JoinSet<()>,
}

impl Scheduler {
    /// Starts on the current tokio runtime.
    pub fn start(queue: &Arc<Queue>, settings: SchedulerSettings) -> Self {
        let mut pool = Pool { queue: queue.clone(), size: Arc::default(), workers: JoinSet::new() };
        pool.resize(settings.min_workers);
        let (size, mut tasks) = (pool.size.clone(), JoinSet::new());
        tasks.spawn(pool.supervise(settings));
        tasks.spawn(queue.clone().keep_time());
        Self { size, _tasks: tasks }
    }

    pub fn workers(&self) -> usize {
        self.size.workers()
    }
}

struct Pool {
    queue: Arc<Queue>,
    size: Arc<Size>,
    workers: JoinSet<()>,
}

impl Pool {
    fn resize(&mut self, wanted: usize) {
        self.size.wanted.store(wanted, Ordering::Relaxed);
        if wanted < self.size.workers() {
            self.queue.wake_all_workers();
        }
        for _ in self.size.workers()..wanted {
            self.size.workers.fetch_add(1, Ordering::Relaxed);
            self.workers.spawn(worker::work(self.queue.clone(), self.size.clone()));
        }
    }

    async fn supervise(mut self, settings: SchedulerSettings) {
        let SchedulerSettings { min_workers, max_workers, idle_timeout, .. } = settings;
        let mut review_at = Instant::now();
        loop {
            let (workers, wanted) = (self.size.workers(), self.size.wanted.load(Ordering::Relaxed));
            tokio::select! {
                Some(_) = self.workers.join_next() => {}
                () = self.queue.work_was_waiting(), if wanted < max_workers => {
                    sleep(GROWTH_DELAY).await;
                    let workers = self.size.workers();
                    if self.queue.needs_more_than(workers) {
                        self.resize((2 * workers).min(max_workers));
                        review_at = Instant::now() + idle_timeout;
                    }
                }
                () = sleep_until(review_at), if workers > min_workers => {
                    // Twice the peak, as after growing, so that a steady load keeps a steady pool.
                    self.resize((2 * self.queue.take_peak_busy()).clamp(min_workers, workers));
                    review_at = Instant::now() + idle_timeout;
                }
            }
        }
    }
}
