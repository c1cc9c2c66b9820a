//! The seam between sealing files and what they hold: lines, or Parquet's rows.

use std::io;
use std::sync::Arc;

use super::manifests::Manifests;
use super::store::Staged;
use crate::model::Stream;
use crate::record::{BadValue, Record};

/// What all of a job's files have in common.
pub(super) trait Form: Send + Sync {
    fn start(self: Arc<Self>, stream: &Stream, folder: &Manifests) -> io::Result<Box<dyn Body>>;

    fn preview(&self, stream: &Stream, records: &[Record]) -> Result<String, BadValue>;
}

/// One file being written.
pub(super) trait Body: Send {
    /// Returns the file's length so far. The inner error refuses this record alone.
    fn append(&mut self, record: &Record) -> io::Result<Result<usize, BadValue>>;

    /// The bytes that it would keep in memory between calls.
    fn memory(&self) -> usize;

    /// Ends a call. If memory `is_short`, it keeps next to nothing.
    fn rest(&mut self, is_short: bool) -> io::Result<()>;

    /// Completes the file, unless it has no record.
    fn finish(self: Box<Self>) -> io::Result<Option<Staged>>;
}
