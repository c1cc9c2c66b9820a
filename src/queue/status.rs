//! A job's state, as an operator sees it.

/// A snapshot of one job, on this copy. Counts are since the job was registered.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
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
    /// Records handled.
    pub done: u64,
    /// Calls that failed.
    pub failed_calls: u64,
    /// Records written to dead letters.
    pub dead: u64,
    /// Records that Kafka holds for this copy and that are not finished, once it is known.
    pub backlog: Option<u64>,
    /// Whatever holds the job back, each in a sentence.
    pub reasons: Vec<String>,
    /// Whether any of them will not pass by itself.
    pub needs_operator: bool,
}
