//! Records that a job gives up on.

use std::sync::Arc;

use super::{BoxFuture, Failure, Outcome};
use crate::record::Record;

/// A record that a job has given up on.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct DeadLetter {
    /// The record, as it came.
    pub record: Record,
    /// How its last attempt ended.
    pub failure: Failure,
    /// How many attempts it had.
    pub attempts: u32,
}

/// Stores a dead letter durably.
pub(crate) type DeadLetterSink =
    Arc<dyn Fn(DeadLetter) -> BoxFuture<'static, Outcome> + Send + Sync>;
