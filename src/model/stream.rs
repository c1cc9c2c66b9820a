//! The identity of a stream.

use crate::record::{Format, Origin};

/// One partition of one run of a job. Within a stream an offset always names the same record.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Stream {
    /// The consumer group that reads it.
    pub group: String,
    /// The topic; for offered records, the job's id.
    pub topic: String,
    /// The partition.
    pub partition: i32,
    /// Tells a recreated topic, or another run's offered records, from the earlier ones.
    pub incarnation: u128,
    /// What the values are known to be by the time they reach a sink.
    pub format: Format,
}

impl Stream {
    pub(crate) fn new(group: &str, origin: &Origin, incarnation: u128, format: Format) -> Self {
        let Origin { topic, partition } = origin.clone();
        Self { group: group.to_owned(), topic, partition, incarnation, format }
    }
}
