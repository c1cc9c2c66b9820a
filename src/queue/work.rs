//! What the queue hands out, and what comes back.

use std::panic::AssertUnwindSafe;
use std::sync::Arc;
use std::time::{Duration, Instant};

use futures_util::FutureExt;
use tokio::sync::Notify;

use super::Journal;
use super::lanes::CallId;
use crate::model::{
    Cause, DeadLetterSink, Failure, FailureKind, Outcome, Shaped, Shaper, Sink, Stream,
};
use crate::record::{Mark, Record};

/// Longer than the producer's own limit, so that a write is not given up on and then lands.
const DEAD_LETTER_TIMEOUT: Duration = Duration::from_secs(30);

/// Names a job or a claim. None is ever used twice.
pub(crate) type Key = u64;

/// What is known of a job without the queue's lock.
pub(crate) struct JobInfo {
    pub(super) key: Key,
    pub timeout: Duration,
    /// What a call that passes the timeout fails with.
    pub timed_out: Failure,
    pub dead_letters: DeadLetterSink,
    pub shaper: Option<Arc<dyn Shaper>>,
    pub journal: Journal,
    pub(super) rate_wanted: Notify,
}

/// Where one claim's records go.
pub(crate) struct Target {
    pub(super) claim: Key,
    pub job: Arc<JobInfo>,
    /// `None` for a job that the library's caller polls.
    pub sink: Option<Arc<dyn Sink>>,
    pub stream: Stream,
    /// Whether its source can drop records, and offer them again when they are wanted.
    pub(super) can_fetch_again: bool,
}

/// Records that are out of the queue. They hold their lanes until they are settled.
#[derive(Clone)]
pub(crate) struct Work {
    pub(super) id: CallId,
    pub target: Arc<Target>,
    pub records: Vec<Record>,
    pub started: Instant,
    /// If set, the one record is to be written to dead letters, for this reason.
    pub dying_of: Option<Failure>,
    /// Whether it has stopped counting as one of its handler's calls.
    pub(super) is_delivering: bool,
    /// Whether any of its records is marked as filtered.
    pub(super) has_filtered: bool,
}

impl Work {
    fn timeout(&self) -> Duration {
        if self.dying_of.is_some() { DEAD_LETTER_TIMEOUT } else { self.target.job.timeout }
    }

    pub fn deadline(&self) -> Instant {
        self.started + self.timeout()
    }

    pub fn timed_out(&self) -> Failure {
        match self.dying_of {
            Some(_) => Failure::timed_out(DEAD_LETTER_TIMEOUT, FailureKind::Retry, ""),
            None => self.target.job.timed_out.clone(),
        }
    }

    /// What its handler gets. If that is not even the first record, this is how the work ends.
    pub async fn shape(&mut self) -> Result<Shaped, Ending> {
        let shaped = match &self.target.job.shaper {
            None => {
                Shaped::as_they_are(&self.records, self.target.stream.format).map_err(Failure::from)
            }
            Some(shaper) => {
                let shaping =
                    AssertUnwindSafe(shaper.shape_learning(&self.records)).catch_unwind().await;
                shaping.map_err(|panic| {
                    Ending::all(self.records.len(), Err(Failure::from_panic(panic)))
                })?
            }
        };
        let shaped = shaped.map_err(|failure| Ending::stopped(0, Some(failure)))?;
        if let Some((_, places)) = shaped.copies.as_ref().filter(|it| it.1.len() < shaped.len) {
            let mut passed = places.iter().peekable();
            for (index, record) in self.records[..shaped.len].iter_mut().enumerate() {
                if passed.next_if_eq(&&index).is_none() {
                    record.trail.mark = Mark::Filtered;
                }
            }
            self.has_filtered = true;
        }
        Ok(shaped)
    }
}

/// How work ended: the first `done` records are done, the next `failed` share the `failure`,
/// and the rest were not started.
pub(crate) struct Ending {
    pub(super) done: usize,
    pub(super) failed: usize,
    pub(super) failure: Option<Failure>,
    /// Those among the first `done` that failed after all, by rising index.
    pub(super) exceptions: Vec<(usize, Failure)>,
}

impl Ending {
    pub fn all(count: usize, outcome: Outcome) -> Self {
        match outcome {
            Ok(()) => Self::stopped(count, None),
            Err(failure) => Self { failed: count, ..Self::stopped(0, Some(failure)) },
        }
    }

    pub fn stopped(done: usize, failure: Option<Failure>) -> Self {
        Self { done, failed: failure.is_some().into(), failure, exceptions: Vec::new() }
    }

    /// From the handler's records to the work's own. Filtered ones share their neighbours' fate.
    pub fn of_originals(mut self, shaped: &Shaped) -> Self {
        let done = shaped.place_of(self.done);
        if self.failed > 0 {
            self.failed = shaped.place_of(self.done + self.failed - 1) + 1 - done;
        }
        self.exceptions.iter_mut().for_each(|(index, _)| *index = shaped.place_of(*index));
        Self { done, ..self }
    }

    pub fn except(count: usize, exceptions: Vec<(usize, Failure)>) -> Self {
        Self { exceptions, ..Self::stopped(count, None) }
    }
}

/// What the queue decided after a failure, for the journal.
pub(super) struct Incident {
    pub record: String,
    pub failure: Failure,
    pub fate: Fate,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Fate {
    Split,
    Retried,
    Outage,
    /// So many records fail that the destination is taken to be at fault.
    Suspected,
    Dead,
    /// Should go to dead letters, but the limit is reached.
    Held,
    /// Should go to dead letters, but they could not be written.
    Unburied,
}

impl Fate {
    pub fn cause(self) -> Cause {
        match self {
            Self::Split | Self::Retried | Self::Dead => Cause::Retry,
            Self::Outage | Self::Suspected => Cause::Outage,
            Self::Held => Cause::DeadLetterLimit,
            Self::Unburied => Cause::DeadLetterTopic,
        }
    }

    pub fn describe(self) -> &'static str {
        match self {
            Self::Split => "a batch failed, and will be tried in halves",
            Self::Retried => "an attempt failed, and will be retried",
            Self::Outage => "the destination is unavailable",
            Self::Suspected => {
                "record after record fails, so no attempts are spent until others succeed; if the records are at fault, list their status in `reject_status`"
            }
            Self::Dead => "a record goes to dead letters",
            Self::Held => {
                "`dead_letter.limit` is reached, so failed records are held and retried; mend the cause, or raise it"
            }
            Self::Unburied => "a dead letter cannot be written, so its record is held and retried",
        }
    }
}
