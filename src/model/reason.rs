//! Why a job is not moving.

use std::fmt;

use serde::{Deserialize, Serialize};

/// The kinds of [`Reason`]. Where there are several, the first in this list says most.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Cause {
    /// An operator has paused it.
    Paused,
    /// Its window is closed.
    Window,
    /// The gate is shut.
    IntakeStopped,
    /// Kafka, its source or its destination cannot be used.
    Problem,
    /// It does not know yet whether it may run.
    Starting,
    /// Its destination is unavailable.
    Outage,
    /// A record should go to dead letters, which cannot be written.
    DeadLetterTopic,
    /// A record should go to dead letters, but their limit is reached.
    DeadLetterLimit,
    /// A record waits for its next attempt.
    Retry,
    /// A partition has as many unfinished ranges as a commit can hold.
    Crowded,
    /// It has no handler, and nobody polls it.
    Unpolled,
    /// It keeps to its `rate`.
    Rate,
    /// Records wait for their `delay` or `key_rate`.
    Delay,
    /// Its calls have not answered for a while.
    SlowCall,
    /// It makes as many calls as its destination seems to take.
    Pushback,
    /// It has all the workers that it may have.
    Workers,
    /// Records wait for earlier ones, to keep their order.
    Order,
}

/// A record, and how it last failed.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct FailedRecord {
    /// `topic/partition/offset`.
    pub id: String,
    /// How many it has spent. An outage spends none.
    pub attempts: u32,
    /// The last error, unless no call has ended yet.
    pub error: Option<String>,
}

/// One thing that holds a job back. It displays as a sentence.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Reason {
    /// Its kind.
    pub cause: Cause,
    /// In words.
    pub text: String,
    /// When it ends or is next tried, in milliseconds since the Unix epoch, if that is known.
    pub until: Option<i64>,
    /// The record that is in the way.
    pub record: Option<FailedRecord>,
}

impl Reason {
    pub(crate) fn new(cause: Cause, text: impl ToString) -> Self {
        Self { cause, text: text.to_string(), until: None, record: None }
    }
}

impl fmt::Display for Reason {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.record {
            Some(FailedRecord { id, error: Some(error), .. }) if !self.text.contains(error) => {
                write!(out, "{} ({id}): {error}", self.text)
            }
            _ => out.write_str(&self.text),
        }
    }
}
