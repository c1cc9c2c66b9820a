//! Where records go: closures, files, programs, HTTP servers, topics and tables.

mod blocking;
mod closure;
mod file;
mod http;
#[cfg(feature = "postgres")]
pub(crate) mod postgres;
mod program;
mod sequential;
mod service;
mod stdout;
mod tls;
mod topic;
mod transform;

use std::fmt;
use std::sync::Arc;

#[cfg(feature = "s3")]
pub use file::S3Output;
pub use file::{Compression, FileOutput};
pub(crate) use http::HttpClient;
pub use http::{HttpOutput, HttpVersion};
#[cfg(feature = "postgres")]
pub use postgres::{EpochUnit, PostgresOutput};
pub(crate) use program::{Exit, Launcher};
pub use program::{PipeSettings, Program};
pub(crate) use service::Output;
use service::Service;
pub use tls::TlsFiles;
pub(crate) use topic::read_topic;

use crate::config::{Setting, Table, Value};
use crate::expression::Expression;
use crate::kafka::{Cluster, TopicWriter};
use crate::model::{Destination, Failure, Outcome};
use crate::policy::Policy;
use crate::record::{Column, Encoding, Record};

/// What a handler may know of the job that it serves.
pub(crate) struct Setup<'a> {
    pub job: &'a str,
    pub policy: &'a Policy,
    pub cluster: &'a Arc<Cluster>,
    pub output: Option<Output>,
    /// Those that the source's schema describes.
    pub columns: Option<Vec<Column>>,
}

type Build = dyn Fn(&Setup<'_>) -> Arc<dyn Destination> + Send + Sync;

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
pub struct Handler {
    build: Arc<Build>,
    /// Whether it has answers for an `output`.
    pub(crate) answers: bool,
    /// The topic that it writes to.
    pub(crate) topic: Option<String>,
    /// Whether giving up on one record would leave a wrong result behind.
    pub(crate) needs_every_record: bool,
    /// Whether its destination keeps offsets, and so takes no record again.
    pub(crate) is_exactly_once: bool,
    /// Whether it takes its columns from the source's schema.
    pub(crate) needs_columns: bool,
    /// The results of these two reach it as each record's [`Note`](crate::record::Note).
    pub(crate) delete_when: Option<Expression>,
    pub(crate) fillings: Vec<Expression>,
}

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
        Self::archive(output, || Arc::new(file::Disk))
    }

    /// Archives to an S3 bucket, each record exactly once.
    #[cfg(feature = "s3")]
    pub fn s3(output: S3Output) -> Self {
        Self::archive(output.files_that_fit(), move || Arc::new(file::Bucket::new(&output)))
    }

    fn archive(
        output: FileOutput,
        store: impl Fn() -> Arc<dyn file::Store> + Send + Sync + 'static,
    ) -> Self {
        let (needs_columns, is_parquet) = (output.needs_columns(), output.parquet.is_some());
        let build = move |setup: &Setup<'_>| {
            Arc::new(file::Archive::new(&output, store(), setup.columns.as_deref())) as _
        };
        Self {
            is_exactly_once: true,
            needs_columns,
            ..if is_parquet { Self::copying(build) } else { Self::built_by(build) }
        }
    }

    /// Like [`Self::new`], for a closure whose answer, if it has one, goes to the job's
    /// [`output`](crate::Job::output).
    pub fn transform<F>(handle: impl Fn(Record) -> F + Send + Sync + 'static) -> Self
    where
        F: Future<Output = Result<Option<Vec<u8>>, Failure>> + Send + 'static,
    {
        let handle = Arc::new(handle);
        Self::serving(move |setup| transform::Transform {
            handle: handle.clone(),
            order: setup.policy.order,
        })
    }

    /// Runs a program for each call, with the record on its standard input. It exits with 0 for
    /// done, 65 to reject, 69 for unavailable, and anything else to retry.
    pub fn exec(program: Program, encoding: Encoding) -> Self {
        Self::serving(move |setup| program::Exec::new(setup.job, &program, encoding))
    }

    /// Keeps children running, which read a line of JSON for each call and answer with one.
    pub fn pipe(program: Program, settings: PipeSettings) -> Self {
        Self::serving(move |setup| program::Pipe::new(setup, &program, settings))
    }

    /// Sends a request for each call.
    pub fn http(output: HttpOutput) -> Self {
        Self {
            fillings: output.expressions(),
            ..Self::serving(move |setup| http::Http::new(&output, setup))
        }
    }

    /// Copies records to a topic of the app's cluster, with their keys, headers and times.
    pub fn kafka(topic: impl Into<String>) -> Self {
        let name = topic.into();
        Self {
            topic: Some(name.clone()),
            ..Self::copying(move |setup| {
                Arc::new(topic::Topic(TopicWriter::new(setup.cluster, &name)))
            })
        }
    }

    /// Writes a row for each record, exactly once.
    #[cfg(feature = "postgres")]
    pub fn postgres(output: PostgresOutput) -> Self {
        Self {
            delete_when: output.delete_when.clone(),
            needs_every_record: !output.upsert_key.is_empty(),
            is_exactly_once: true,
            ..Self::copying(move |setup| Arc::new(postgres::Postgres::new(&output, setup)))
        }
    }

    /// Uses a destination of your own, which may keep state for each partition.
    pub fn custom(destination: impl Destination) -> Self {
        let destination: Arc<dyn Destination> = Arc::new(destination);
        Self::built_by(move |_| destination.clone())
    }

    fn built_by(
        build: impl Fn(&Setup<'_>) -> Arc<dyn Destination> + Send + Sync + 'static,
    ) -> Self {
        Self {
            build: Arc::new(build),
            answers: false,
            topic: None,
            needs_every_record: false,
            is_exactly_once: false,
            needs_columns: false,
            delete_when: None,
            fillings: Vec::new(),
        }
    }

    /// For one that holds copies of its records for a while, as when another process takes them.
    fn copying(build: impl Fn(&Setup<'_>) -> Arc<dyn Destination> + Send + Sync + 'static) -> Self {
        Self::built_by(move |setup| {
            #[cfg(feature = "mimalloc")]
            crate::allocator::return_memory_sooner();
            build(setup)
        })
    }

    fn serving<S: Service>(make: impl Fn(&Setup<'_>) -> S + Send + Sync + 'static) -> Self {
        Self {
            answers: true,
            ..Self::copying(move |setup| service::destination(make(setup), setup))
        }
    }

    /// Each job gets children and connections of its own.
    pub(crate) fn destination(&self, setup: &Setup<'_>) -> Arc<dyn Destination> {
        (self.build)(setup)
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
    #[cfg(feature = "s3")]
    ("s3", |table| S3Output::read(table).map(Handler::s3)),
    ("exec", |table| {
        let encoding = table.get("encoding").unwrap_or_default();
        Some(Handler::exec(Program::read(table)?, encoding))
    }),
    ("pipe", |table| {
        let settings = PipeSettings::read(table);
        Some(Handler::pipe(Program::read(table)?, settings))
    }),
    ("http", |table| HttpOutput::read(table).map(Handler::http)),
    ("kafka", |table| read_topic(&table.required("topic", "\"copies\"")?).map(Handler::kafka)),
    #[cfg(feature = "postgres")]
    ("postgres", |table| PostgresOutput::read(table).map(Handler::postgres)),
];

impl Setting for Handler {
    fn read(value: &Value<'_>) -> Option<Self> {
        let mut table = value.table()?;
        table.kind(TYPES, "\"file\"")?(&mut table)
    }
}
