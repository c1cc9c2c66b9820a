//! A job's state, as an operator sees it.

use std::time::Duration;

use super::{Amount, Durations};
use crate::calendar::Millis;
use crate::model::{FailedRecord, Reason};
use crate::record::Origin;

/// Over all jobs.
pub(crate) struct Load {
    pub workers: usize,
    pub busy: usize,
    pub queued: Amount,
}

/// A snapshot of one job, on this copy. Counts are since the job was registered.
#[derive(Clone, Debug, Default, PartialEq)]
#[non_exhaustive]
pub struct JobStatus {
    /// The job's id.
    pub id: String,
    /// The partitions that it holds.
    pub streams: usize,
    /// Records in the queue, running ones included.
    pub queued_records: usize,
    /// What they count for in the queue's bounds.
    pub queued_bytes: usize,
    /// Calls and leases under way.
    pub running: usize,
    /// The most calls at once that the destination seems to take, while it holds the job back.
    pub learned_limit: Option<usize>,
    /// Records handled or filtered out.
    pub done: u64,
    /// Those of them that the `filter` has left out.
    pub filtered: u64,
    /// Calls that failed.
    pub failed_calls: u64,
    /// Records written to dead letters.
    pub dead: u64,
    /// Records that Kafka holds for this copy and that are not finished, once it is known.
    pub backlog: Option<u64>,
    /// About how old the oldest of those is, by its own time, if that is known.
    pub lag: Option<Duration>,
    /// Records finished each second, over the last ten.
    pub rate: f64,
    /// Whatever holds the job back.
    pub reasons: Vec<Reason>,
    /// Whether any of them will not pass by itself.
    pub needs_operator: bool,
    /// What keeps a job that is moving from being faster.
    pub(crate) bottleneck: Option<Reason>,
    /// By how many records the backlog shrinks each second.
    pub(crate) gain: f64,
    pub(crate) origins: Vec<Origin>,
    /// How many partitions all copies have between them, if it reads Kafka.
    pub(crate) all_partitions: Option<usize>,
    pub(crate) durations: Durations,
    pub(crate) last_dead: Option<(Millis, FailedRecord)>,
}
