//! One worker: takes work, calls its sink within the timeout, and reports how it ended.

use std::future::poll_fn;
use std::panic::AssertUnwindSafe;
use std::pin::{Pin, pin};
use std::sync::Arc;
use std::task::Poll;
use std::time::{Duration, Instant};

use futures_util::FutureExt;
use tokio::time::Sleep;

use super::Size;
use crate::model::{DeadLetter, Failure, Report};
use crate::queue::{Ending, Queue, Work};

/// Longer than the producer's own limit, so that a write that is given up on cannot land later.
const DEAD_LETTER_TIMEOUT: Duration = Duration::from_secs(30);

/// The most records that a worker keeps room for between calls.
const SPARE_CAPACITY: usize = 1024;

pub(super) async fn work(queue: Arc<Queue>, size: Arc<Size>) {
    let mut clock = Clock { timer: pin!(tokio::time::sleep(Duration::ZERO)), waited: false };
    let (mut buffer, mut next) = (Vec::new(), None);
    loop {
        let Some(mut work) = next.take().or_else(|| queue.take(&mut buffer)) else {
            if size.retire_one() {
                return;
            }
            queue.work_may_be_ready().await;
            continue;
        };
        let ending = match work.dying_of.clone() {
            Some(failure) => bury(&work, failure, &mut clock).await,
            None => call(&queue, &mut work, &mut clock).await,
        };
        // A worker that never waits must let other tasks run, and holds no work while they do.
        let waited = std::mem::take(&mut clock.waited);
        next = queue.settle(&mut work, ending, waited.then_some(&mut buffer));
        buffer = work.records;
        buffer.clear();
        buffer.shrink_to(SPARE_CAPACITY);
        drop(work.target);
        if !waited {
            tokio::task::yield_now().await;
        }
    }
}

async fn call(queue: &Queue, work: &mut Work, clock: &mut Clock<'_>) -> Ending {
    let len = match work.well_formed() {
        Ok(len) => len,
        Err(ending) => return ending,
    };
    let deadline = work.started + work.target.job.timeout;
    let sink = work.target.sink.as_ref().expect("workers take calls only for jobs with handlers");
    let report = clock.within(deadline, async { sink.call(&work.records[..len]).await }).await;
    match report.unwrap_or_else(|| Err(work.timed_out())) {
        Err(failure) => Ending::all(len, Err(failure)),
        Ok(Report::All(outcome)) => Ending::all(len, outcome),
        Ok(Report::Stopped { done, failure }) if done + usize::from(failure.is_some()) <= len => {
            Ending::stopped(done, failure)
        }
        Ok(Report::Waiting { done, outcome }) if done < len => {
            if work.records.len() > 1 {
                queue.narrow(work, done);
            }
            let outcome = clock.within(deadline, outcome).await;
            Ending::all(1, outcome.unwrap_or_else(|| Err(work.timed_out())).flatten())
        }
        Ok(_) => {
            Ending::all(len, Err(Failure::retry("the sink reported more records than it got")))
        }
    }
}

async fn bury(work: &Work, failure: Failure, clock: &mut Clock<'_>) -> Ending {
    let record = work.records[0].clone();
    let letter = DeadLetter { attempts: record.trail.failures, record, failure };
    let deadline = work.started + DEAD_LETTER_TIMEOUT;
    let written =
        clock.within(deadline, async { (work.target.job.dead_letters)(letter).await }).await;
    let timed_out = || Err(Failure::retry(format!("no answer within {DEAD_LETTER_TIMEOUT:?}")));
    Ending::all(1, written.unwrap_or_else(timed_out).flatten())
}

/// One timer for all of a worker's calls: moving a timer later is far cheaper than making one.
struct Clock<'a> {
    timer: Pin<&'a mut Sleep>,
    waited: bool,
}

impl Clock<'_> {
    /// `None` on timeout, and a failure on a panic. A call that never waits sets no timer.
    async fn within<T>(
        &mut self,
        deadline: Instant,
        call: impl Future<Output = T>,
    ) -> Option<Result<T, Failure>> {
        let mut call = pin!(AssertUnwindSafe(call).catch_unwind());
        let mut armed = false;
        poll_fn(|context| {
            if let Poll::Ready(result) = call.as_mut().poll(context) {
                return Poll::Ready(Some(result.map_err(Failure::from_panic)));
            }
            if !std::mem::replace(&mut armed, true) {
                self.waited = true;
                self.timer.as_mut().reset(deadline.into());
            }
            self.timer.as_mut().poll(context).map(|()| None)
        })
        .await
    }
}
