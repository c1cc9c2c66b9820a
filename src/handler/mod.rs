//! Where records go: closures, standard output and files.

mod blocking;
mod closure;
mod file;
mod sequential;
mod stdout;

use std::fmt;
use std::sync::Arc;

pub use file::{Compression, FileOutput};

use crate::config::{Setting, Table, Value};
use crate::model::{Destination, Outcome};
use crate::record::{Encoding, Record};

/// What a job does with its records.
///
/// A closure returns `Ok(())` when a record is done, or a [`Failure`](crate::Failure). A panic
/// fails one attempt.
///
/// ```
/// use kollector::{Handler, Record};
///
/// let handler = Handler::new(|record: Record| async move {
///     let total: i64 = record.json()?;
///     println!("{} has the total {total}", record.id());
///     Ok(())
/// });
/// ```
#[derive(Clone)]
pub struct Handler(pub(crate) Arc<dyn Destination>);

impl Handler {
    /// Calls an async closure for each record. On a timeout its future is dropped.
    pub fn new<F>(handle: impl Fn(Record) -> F + Send + Sync + 'static) -> Self
    where
        F: Future<Output = Outcome> + Send + 'static,
    {
        closure::each(handle)
    }

    /// Calls an async closure for each batch: 500 records at most, unless the job says otherwise.
    ///
    /// A batch that fails is tried again in halves, so it should take effect wholly or not at
    /// all. Records with the same key are in offset order.
    pub fn batch<F>(handle: impl Fn(Vec<Record>) -> F + Send + Sync + 'static) -> Self
    where
        F: Future<Output = Outcome> + Send + 'static,
    {
        closure::batch(handle)
    }

    /// Like [`Self::new`], for a closure that blocks. It runs on a thread of its own.
    ///
    /// A thread cannot be cancelled: after a timeout the call runs on, beside its retry.
    pub fn blocking(handle: impl Fn(&Record) -> Outcome + Send + Sync + 'static) -> Self {
        blocking::each(handle)
    }

    /// Like [`Self::batch`], for a closure that blocks. See [`Self::blocking`].
    pub fn blocking_batch(handle: impl Fn(&[Record]) -> Outcome + Send + Sync + 'static) -> Self {
        blocking::batch(handle)
    }

    /// Prints a line for each record.
    pub fn stdout(encoding: Encoding) -> Self {
        Self::custom(stdout::Stdout(encoding))
    }

    /// Archives to files, each record exactly once.
    pub fn file(output: FileOutput) -> Self {
        Self::custom(output)
    }

    /// Uses a destination of your own, which may keep state for each partition.
    pub fn custom(destination: impl Destination) -> Self {
        Self(Arc::new(destination))
    }
}

impl fmt::Debug for Handler {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.debug_struct("Handler").finish_non_exhaustive()
    }
}

type Reader = fn(&mut Table<'_>) -> Option<Handler>;

const TYPES: &[(&str, Reader)] = &[
    ("stdout", |table| Some(Handler::stdout(table.get("encoding").unwrap_or_default()))),
    ("file", |table| FileOutput::read(table).map(Handler::file)),
];

impl Setting for Handler {
    fn read(value: &Value<'_>) -> Option<Self> {
        let mut table = value.table()?;
        table.kind(TYPES, "\"file\"")?(&mut table)
    }
}
