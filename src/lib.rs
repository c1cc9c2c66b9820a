//! Gets every record of a Kafka topic handled, far past the partition count, with each key in
//! order and nothing lost.
//!
//! ```no_run
//! use kollector::{AppManager, Config, Handler, Job, Record};
//!
//! #[tokio::main]
//! async fn main() -> Result<(), kollector::Error> {
//!     let app = AppManager::new(Config::new("shop"))?;
//!     let notify = Handler::new(|order: Record| async move {
//!         println!("{}", order.id());
//!         Ok(())
//!     });
//!     app.register_job(Job::new("notify").topics(["orders"]).handler(notify))?;
//!     app.run().await
//! }
//! ```
//!
//! Start with [`AppManager`], [`Job`] and [`Handler`].

#![deny(unsafe_code)]
#![warn(missing_docs, clippy::undocumented_unsafe_blocks)]

#[doc(hidden)]
pub mod cli;

mod admin;
mod app;
mod calendar;
mod config;
mod expression;
mod fleet;
mod handler;
mod kafka;
mod ledger;
mod model;
mod policy;
mod queue;
mod record;
mod scheduler;
mod shape;
mod source;
mod trigger;

#[cfg(test)]
#[path = "../tests/checker/mod.rs"]
mod checker;
#[cfg(test)]
mod fuzz;

#[cfg(feature = "mimalloc")]
mod allocator;

pub use app::{AppManager, Config, Error, Job, JobHandle, Status};
pub use calendar::{BadTime, Schedule, Window, Windows, Zone};
pub use config::{ConfigError, Mistake};
pub use expression::Expression;
#[cfg(feature = "s3")]
pub use handler::S3Output;
pub use handler::{
    Compression, FileOutput, Handler, HttpOutput, HttpVersion, PipeSettings, Program, TlsFiles,
};
#[cfg(feature = "postgres")]
pub use handler::{EpochUnit, PostgresOutput};
pub use kafka::KafkaSettings;
pub use model::{Cause, DeadLetter, FailedRecord, Failure, FailureKind, Outcome, Problem, Reason};
pub use policy::{Batch, Order, Policy, Rate, Retry};
pub use queue::{JobStatus, Lease, QueueSettings};
pub use record::{BadValue, Column, ColumnType, Encoding, Format, Header, Offset, Record};
pub use scheduler::SchedulerSettings;
pub use shape::{Registry, SchemaFile};
#[cfg(feature = "postgres")]
pub use source::PostgresInput;
pub use source::{Fetch, Fetcher, KafkaSource, Mode, OfferError, OnGap, Page, PullSource, Start};
pub use trigger::{Late, Missed, Overlap, Trigger};

/// For [`Handler::custom`]: a destination that keeps state for each partition, or that becomes
/// durable only after its calls.
///
/// ```
/// use std::sync::Arc;
///
/// use kollector::destination::*;
/// use kollector::{Handler, Problem, Record};
///
/// struct Counts;
/// struct Count(i32);
///
/// impl Destination for Counts {
///     fn limits(&self) -> Limits {
///         Limits::new(Calls::Batch { max_records: 1000, max_bytes: 1 << 20 })
///     }
///
///     fn open(&self, stream: &Stream, _: Acks) -> BoxFuture<'_, Result<Opened, Problem>> {
///         let sink = Arc::new(Count(stream.partition));
///         Box::pin(async { Ok(Opened { sink, next_offset: None }) })
///     }
/// }
///
/// impl Sink for Count {
///     fn call<'a>(&'a self, records: &'a [Record]) -> BoxFuture<'a, Report> {
///         println!("{} more in partition {}", records.len(), self.0);
///         Box::pin(async { Report::All(Ok(())) })
///     }
/// }
///
/// let handler = Handler::custom(Counts);
/// ```
pub mod destination {
    pub use crate::model::{
        Ack, Acks, BoxFuture, Calls, Destination, Limits, Opened, Report, Sink, Stream,
    };
}

/// Compiles and runs the examples in the docs.
#[cfg(doctest)]
#[doc = concat!(include_str!("../README.md"), include_str!("../docs/library.md"))]
struct Docs;
