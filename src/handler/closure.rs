//! Async closures as handlers.

use std::future::poll_fn;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::{Duration, Instant};

use super::Handler;
use crate::model::{
    Acks, BoxFuture, Calls, Destination, Failure, Limits, Opened, Outcome, Problem, Report, Sink,
    Stream,
};
use crate::policy::Batch;
use crate::record::Record;

/// A run that has taken this long gives its other records back, for other workers to take.
pub(super) const RUN_TIME: Duration = Duration::from_millis(2);

/// A destination whose streams all share one sink.
struct Shared {
    sink: Arc<dyn Sink>,
    calls: Calls,
}

impl Destination for Shared {
    fn limits(&self) -> Limits {
        Limits::new(self.calls)
    }

    fn open(&self, _: &Stream, _: Acks) -> BoxFuture<'_, Result<Opened, Problem>> {
        Box::pin(async { Ok(Opened { sink: self.sink.clone(), next_offset: None }) })
    }
}

pub(super) fn shared(sink: impl Sink, calls: Calls) -> Handler {
    Handler::custom(Shared { sink: Arc::new(sink), calls })
}

pub(super) fn each<F>(handle: impl Fn(Record) -> F + Send + Sync + 'static) -> Handler
where
    F: Future<Output = Outcome> + Send + 'static,
{
    shared(Each(handle), Calls::Run)
}

pub(super) fn batch<F>(handle: impl Fn(Vec<Record>) -> F + Send + Sync + 'static) -> Handler
where
    F: Future<Output = Outcome> + Send + 'static,
{
    let Batch { max_records, max_bytes, .. } = Batch::default();
    shared(Together(handle), Calls::Batch { max_records, max_bytes })
}

struct Together<H>(H);

impl<H, F> Sink for Together<H>
where
    H: Fn(Vec<Record>) -> F + Send + Sync + 'static,
    F: Future<Output = Outcome> + Send + 'static,
{
    fn call<'a>(&'a self, records: &'a [Record]) -> BoxFuture<'a, Report> {
        Box::pin(async { Report::All((self.0)(records.to_vec()).await) })
    }
}

struct Each<H>(H);

impl<H, F> Each<H>
where
    H: Fn(Record) -> F,
    F: Future<Output = Outcome> + Send + 'static,
{
    /// Handles records in a row, in one allocation, for as long as none has to wait.
    fn run(&self, records: &[Record], context: &mut Context<'_>, done: &mut usize) -> Report {
        let started = (records.len() > 1).then(Instant::now);
        let mut call: Pin<Box<F>> = Box::pin((self.0)(records[0].clone()));
        loop {
            match call.as_mut().poll(context) {
                Poll::Ready(Ok(())) => *done += 1,
                Poll::Ready(Err(failure)) => {
                    return Report::Stopped { done: *done, failure: Some(failure) };
                }
                Poll::Pending => return Report::Waiting { done: *done, outcome: call },
            }
            let is_late =
                done.is_multiple_of(16) && started.is_some_and(|at| at.elapsed() > RUN_TIME);
            match records.get(*done) {
                Some(next) if !is_late => call.set((self.0)(next.clone())),
                _ => return Report::Stopped { done: *done, failure: None },
            }
        }
    }
}

impl<H, F> Sink for Each<H>
where
    H: Fn(Record) -> F + Send + Sync + 'static,
    F: Future<Output = Outcome> + Send + 'static,
{
    fn call<'a>(&'a self, records: &'a [Record]) -> BoxFuture<'a, Report> {
        Box::pin(poll_fn(|context| {
            let mut done = 0;
            let report = catch_unwind(AssertUnwindSafe(|| self.run(records, context, &mut done)));
            Poll::Ready(report.unwrap_or_else(|panic| {
                // A future can also panic as it is dropped, after its record is done.
                let failure = (done < records.len()).then(|| Failure::from_panic(panic));
                Report::Stopped { done, failure }
            }))
        }))
    }
}
