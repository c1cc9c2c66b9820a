//! How a call ends, and why a job cannot go on.

use std::any::Any;
use std::error::Error;
use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use crate::record::BadValue;

/// Longer messages are cut, so that they fit a log line and a dead letter's header.
const MAX_MESSAGE_BYTES: usize = 1024;

/// How a call ended. `Ok` means done.
pub type Outcome = Result<(), Failure>;

/// What should follow a failed call.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum FailureKind {
    /// Spend an attempt and try again after a backoff.
    Retry,
    /// The record can never succeed: send it to dead letters.
    Reject,
    /// The destination is down: spend nothing, slow the whole job, and probe.
    Unavailable,
}

/// A failed call. Any error converts to one that retries, so `?` works in a handler.
///
/// ```
/// use kollector::{Failure, Outcome, Record};
///
/// fn handle(record: &Record) -> Outcome {
///     let total: i64 = record.json()?;
///     if total < 0 {
///         return Err(Failure::reject("a negative total"));
///     }
///     Ok(())
/// }
/// assert!(handle(&Record::new("-1")).is_err());
/// ```
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Failure {
    kind: FailureKind,
    message: Arc<str>,
    wait_millis: u32,
    pub(crate) is_timeout: bool,
    /// Whether a batch is halved even if this spends no attempt.
    pub(crate) splits: bool,
    /// Whether a rule or an operator has given the record up, which costs no dead-letter token.
    pub(crate) is_decreed: bool,
    /// Whether it came from decoding, so that filtered records too show that it is over.
    pub(crate) precedes_handler: bool,
}

impl Failure {
    pub(crate) fn new(kind: FailureKind, message: impl fmt::Display) -> Self {
        let message = message.to_string();
        let message = message[..message.floor_char_boundary(MAX_MESSAGE_BYTES)].into();
        Self {
            kind,
            message,
            wait_millis: 0,
            is_timeout: false,
            splits: false,
            is_decreed: false,
            precedes_handler: false,
        }
    }

    /// See [`FailureKind::Retry`].
    pub fn retry(message: impl fmt::Display) -> Self {
        Self::new(FailureKind::Retry, message)
    }

    /// See [`FailureKind::Reject`].
    pub fn reject(message: impl fmt::Display) -> Self {
        Self::new(FailureKind::Reject, message)
    }

    /// See [`FailureKind::Unavailable`].
    pub fn unavailable(message: impl fmt::Display) -> Self {
        Self::new(FailureKind::Unavailable, message)
    }

    pub(crate) fn decreed(message: impl fmt::Display) -> Self {
        Self { is_decreed: true, ..Self::reject(message) }
    }

    pub(crate) fn timed_out(timeout: Duration, kind: FailureKind, hint: &str) -> Self {
        let message = format!("there was no answer within the timeout of {timeout:?}{hint}");
        // It may simply have been too much for one call.
        Self { is_timeout: true, splits: true, ..Self::new(kind, message) }
    }

    /// Asks that the next attempt wait at least this long, up to the job's `max_backoff`.
    #[must_use]
    pub fn after(self, wait: Duration) -> Self {
        Self { wait_millis: wait.as_millis().try_into().unwrap_or(u32::MAX), ..self }
    }

    pub(crate) fn wait(&self) -> Duration {
        Duration::from_millis(self.wait_millis.into())
    }

    pub(crate) fn from_panic(payload: Box<dyn Any + Send>) -> Self {
        let text = payload.downcast_ref::<String>().map(String::as_str);
        let text = text.or_else(|| payload.downcast_ref::<&str>().copied());
        Self::retry(format_args!("the handler panicked: {}", text.unwrap_or("no message")))
    }

    /// What should follow.
    pub fn kind(&self) -> FailureKind {
        self.kind
    }

    /// What went wrong.
    pub fn message(&self) -> &str {
        &self.message
    }
}

impl<E: Into<Box<dyn Error + Send + Sync>>> From<E> for Failure {
    fn from(error: E) -> Self {
        Self::retry(with_causes(&*error.into()))
    }
}

/// An error's message, followed by those of its causes that it does not already hold.
pub(crate) fn with_causes(error: &dyn Error) -> String {
    let causes = std::iter::successors(error.source(), |&cause| cause.source());
    causes.map(ToString::to_string).fold(error.to_string(), |text, cause| {
        if text.contains(&cause) { text } else { format!("{text}: {cause}") }
    })
}

impl From<BadValue> for Failure {
    fn from(bad: BadValue) -> Self {
        Self::reject(bad)
    }
}

impl fmt::Display for Failure {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str(&self.message)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Severity {
    Passing,
    Lasting,
    Fatal,
}

/// Why a source or a destination cannot go on.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{message}")]
pub struct Problem {
    message: String,
    severity: Severity,
}

impl Problem {
    /// One that should pass by itself. The job keeps trying.
    pub fn passing(message: impl Into<String>) -> Self {
        Self { message: message.into(), severity: Severity::Passing }
    }

    /// One that needs an operator. The job keeps trying, unless it runs until drained.
    pub fn lasting(message: impl Into<String>) -> Self {
        Self { message: message.into(), severity: Severity::Lasting }
    }

    /// One that only a restart can mend. The job ends.
    pub fn fatal(message: impl Into<String>) -> Self {
        Self { message: message.into(), severity: Severity::Fatal }
    }

    pub(crate) fn about(self, subject: impl fmt::Display) -> Self {
        Self { message: format!("{subject}: {}", self.message), ..self }
    }

    pub(crate) fn at_least_lasting(self) -> Self {
        Self { severity: self.severity.max(Severity::Lasting), ..self }
    }

    pub(crate) fn ends_job(&self, until_drained: bool) -> bool {
        self.severity >= if until_drained { Severity::Lasting } else { Severity::Fatal }
    }
}
