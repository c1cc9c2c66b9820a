//! The seam between the queue and whatever handles records.

use std::sync::Arc;
use std::time::Duration;

pub use futures_util::future::BoxFuture;

use super::{Failure, FailureKind, Outcome, Problem, Stream};
use crate::record::{Encoding, LineEncoder, Offset, Record};

/// A place that records go to. It only classifies failures: retrying, splitting and dead
/// letters are the queue's work.
pub trait Destination: Send + Sync + 'static {
    /// How it wants to be called.
    fn limits(&self) -> Limits;

    /// Prepares for one stream, each time that this copy claims it.
    fn open(&self, stream: &Stream, acks: Acks) -> BoxFuture<'_, Result<Opened, Problem>>;

    /// Finds out, leaving nothing behind, whether it could be used.
    fn check(&self) -> BoxFuture<'_, Result<(), Problem>> {
        Box::pin(async { Ok(()) })
    }

    /// Shows what a call with these records would send, without sending it.
    fn preview(&self, stream: &Stream, records: &[Record]) -> Result<String, Failure> {
        Ok(LineEncoder::new(Encoding::Envelope, stream.format).preview(records)?)
    }

    /// Lets go of what it holds, when its job has ended. It gets two seconds.
    fn close(&self) -> BoxFuture<'_, ()> {
        Box::pin(async {})
    }
}

/// A destination, opened for one stream.
pub struct Opened {
    /// Takes the stream's records.
    pub sink: Arc<dyn Sink>,
    /// The next offset that the destination needs, if it keeps one.
    pub next_offset: Option<Offset>,
}

/// Takes the records of one claim on a stream. Dropping it discards what is not yet durable.
pub trait Sink: Send + Sync + 'static {
    /// Handles records, of which those with one key are in offset order.
    fn call<'a>(&'a self, records: &'a [Record]) -> BoxFuture<'a, Report>;

    /// Makes all that was written durable.
    fn flush(&self) -> BoxFuture<'_, Result<(), Problem>> {
        Box::pin(async { Ok(()) })
    }
}

/// What became of a call's records.
#[non_exhaustive]
pub enum Report {
    /// One outcome for all. A failed batch is split until the bad records stand alone.
    All(Outcome),
    /// All are done but these, each named by its index, in rising order. Records that must
    /// follow one of them are repeated after it.
    Except(Vec<(usize, Failure)>),
    /// The handler's own part is over, so the call no longer counts in [`Limits::max_calls`].
    /// This future passes its results on, and has 20 seconds of its own.
    Delivering(BoxFuture<'static, Report>),
    /// The first `done` are done, and the next failed if there is a `failure`. The rest were
    /// not started.
    Stopped {
        /// How many are done.
        done: usize,
        /// Of the record at index `done`.
        failure: Option<Failure>,
    },
    /// The first `done` are done, and the next is under way. The rest were not started, and go
    /// to other workers at once.
    Waiting {
        /// How many are done.
        done: usize,
        /// Of the record at index `done`.
        outcome: BoxFuture<'static, Outcome>,
    },
}

impl From<Failure> for Report {
    fn from(failure: Failure) -> Self {
        Self::All(Err(failure))
    }
}

/// How many records a call gets.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Calls {
    /// The sink handles one record after another, and gets as many as it finishes in a moment.
    Run,
    /// The sink handles them together. The job's `batch` setting overrides these sizes.
    Batch {
        /// The most records in a call.
        max_records: usize,
        /// The most bytes in a call, unless one record is larger.
        max_bytes: usize,
    },
}

/// How a destination wants to be called.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Limits {
    /// How many records a call gets.
    pub calls: Calls,
    /// The most calls at once, over all streams.
    pub max_calls: usize,
    /// While calls are quick, this many more may be made, for the sink to hold ready. It hands
    /// back unstarted those that it cannot start soon.
    pub standby_calls: usize,
    /// One call at a time for each stream, in offset order, whatever the job's `order` says.
    pub sequential: bool,
    /// A successful call means only *written*; the sink reports through its [`Acks`] later.
    /// Such a sink must be sequential, and must skip offsets that it has already written.
    pub late_durability: bool,
    /// With key order, a call holds each key once: for a sink that may fail any record of a call,
    /// and still handle later ones.
    pub distinct_keys: bool,
    /// Too many calls at once may only make answers slow, so the job looks for the number at
    /// which that begins.
    pub may_queue: bool,
    /// A failure that asks for a retry may really be an outage, and is taken as one while
    /// several records in a row have failed.
    pub hides_outages: bool,
    /// A timeout says more about the destination than about the records, and spends no attempt.
    pub timeout_is_outage: bool,
    /// Follows the message of a timeout.
    pub timeout_hint: &'static str,
}

impl Limits {
    /// No limit but the size of a call.
    pub fn new(calls: Calls) -> Self {
        Self {
            calls,
            max_calls: usize::MAX,
            standby_calls: 0,
            sequential: false,
            late_durability: false,
            distinct_keys: false,
            may_queue: false,
            hides_outages: false,
            timeout_is_outage: false,
            timeout_hint: "",
        }
    }

    pub(crate) fn timed_out(&self, timeout: Duration) -> Failure {
        let is_outage = self.timeout_is_outage || self.late_durability;
        let kind = if is_outage { FailureKind::Unavailable } else { FailureKind::Retry };
        Failure::timed_out(timeout, kind, self.timeout_hint)
    }
}

/// What became of records that were written earlier.
#[derive(Clone, Debug)]
pub enum Ack {
    /// All that was written below this offset is durable.
    Durable(Offset),
    /// All that was not durable is gone. The stream is opened again.
    Lost(Problem),
}

/// A sink's way to report durability after its call has ended.
#[derive(Clone)]
pub struct Acks(Arc<dyn Fn(Ack) + Send + Sync>);

impl Acks {
    pub(crate) fn new(receive: impl Fn(Ack) + Send + Sync + 'static) -> Self {
        Self(Arc::new(receive))
    }

    /// Reports. It does nothing once the claim has ended.
    pub fn send(&self, ack: Ack) {
        (self.0)(ack);
    }
}
