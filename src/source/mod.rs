//! Where records come from: Kafka, a source that is asked for them, or the library's caller.
//!
//! A source is an async function of its job's [`Intake`](crate::queue::Intake) and a
//! [`Stop`](crate::model::Stop). It claims streams, offers their records, and drains them before
//! it returns.

mod kafka;
mod offered;
mod pull;

pub(crate) use kafka::{Bounds, Feed, Move, Observer, Reach, Sieve, Span};
pub use kafka::{KafkaSource, OnGap, Start};
pub use offered::OfferError;
pub(crate) use offered::Offered;
#[cfg(feature = "postgres")]
pub use pull::PostgresInput;
pub(crate) use pull::Puller;
pub use pull::{Fetch, Fetcher, Mode, Page, PullSource};
