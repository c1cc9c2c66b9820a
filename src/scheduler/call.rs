//! One piece of work: its call, cut off at the deadline, and how it ended.

use std::future::poll_fn;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::pin::pin;
use std::task::Poll;
use std::time::Duration;

use futures_util::FutureExt;

use crate::model::{BoxFuture, DeadLetter, Failure, FailureKind, Report};
use crate::queue::{Ending, Queue, Work, now};

const DELIVERY_TIMEOUT: Duration = Duration::from_secs(20);

/// It sets no timer: whoever polls it must do so again at the work's deadline.
pub(super) async fn perform(queue: &Queue, mut work: Work) -> (Work, Ending) {
    let ending = match work.dying_of.clone() {
        Some(failure) => bury(&work, failure).await,
        None => call(queue, &mut work).await,
    };
    (work, ending)
}

async fn call(queue: &Queue, work: &mut Work) -> Ending {
    let shaped = match work.shape().await {
        Ok(shaped) => shaped,
        Err(ending) => return ending,
    };
    let len = shaped.records(&work.records).len();
    if len == 0 {
        return Ending::all(shaped.len, Ok(()));
    }
    let sink = work.target.sink.as_ref().expect("workers take calls only for jobs with handlers");
    let mut report = within(work, async { sink.call(shaped.records(&work.records)).await }).await;
    loop {
        let ending = match report {
            Err(failure) => Ending::all(len, Err(failure)),
            Ok(Report::All(outcome)) => Ending::all(len, outcome),
            Ok(Report::Stopped { done, failure })
                if done.saturating_add(failure.is_some().into()) <= len =>
            {
                Ending::stopped(done, failure)
            }
            Ok(Report::Except(failed)) if are_indices_below(len, &failed) => {
                Ending::except(len, failed)
            }
            Ok(Report::Waiting { done, outcome }) if done < len => {
                if work.records.len() > 1 {
                    queue.narrow(work, shaped.place_of(done));
                }
                let outcome = within(work, outcome).await;
                return Ending::all(1, outcome.flatten());
            }
            Ok(Report::Delivering(rest)) => {
                queue.start_delivering(work);
                // Boxed, so that other calls do not carry its timer around.
                report = Box::pin(deliver(rest)).await;
                continue;
            }
            Ok(_) => Ending::all(
                len,
                Err(Failure::retry("the sink reported records that it did not get")),
            ),
        };
        return ending.of_originals(&shaped);
    }
}

fn are_indices_below(len: usize, failed: &[(usize, Failure)]) -> bool {
    failed.is_sorted_by(|a, b| a.0 < b.0) && failed.last().is_none_or(|(index, _)| *index < len)
}

async fn deliver(rest: BoxFuture<'static, Report>) -> Result<Report, Failure> {
    let ended = tokio::time::timeout(DELIVERY_TIMEOUT, AssertUnwindSafe(rest).catch_unwind()).await;
    let late = |_| {
        Failure::timed_out(DELIVERY_TIMEOUT, FailureKind::Unavailable, ", for the job's `output`")
    };
    ended.map_err(late)?.map_err(Failure::from_panic)
}

async fn bury(work: &Work, failure: Failure) -> Ending {
    let store = async {
        let record = work.records[0].clone();
        (work.target.job.dead_letters)(DeadLetter {
            attempts: record.trail.failures,
            record,
            failure,
        })
        .await
    };
    let stored = within(work, store).await;
    Ending::all(1, stored.flatten())
}

/// Fails if the call panics, or passes the work's deadline.
async fn within<F: Future>(work: &Work, call: F) -> Result<F::Output, Failure> {
    let deadline = work.deadline();
    let mut call = pin!(Some(call));
    poll_fn(|context| {
        let poll = AssertUnwindSafe(|| {
            call.as_mut().as_pin_mut().expect("it has not ended").poll(context)
        });
        let ended = match catch_unwind(poll) {
            Ok(Poll::Ready(output)) => Ok(output),
            Ok(Poll::Pending) if now() < deadline => return Poll::Pending,
            Ok(Poll::Pending) => Err(work.timed_out()),
            Err(panic) => Err(Failure::from_panic(panic)),
        };
        // Dropping it runs the user's code too.
        _ = catch_unwind(AssertUnwindSafe(|| call.set(None)));
        Poll::Ready(ended)
    })
    .await
}
