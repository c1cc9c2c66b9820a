//! Kafka clients: their settings, and safe forms of the calls that the rest needs.

mod cluster;
mod consumer;
mod context;
mod dead_letters;
mod generation;
mod native;
mod own_topic;
mod post;
mod properties;
mod receipt;
mod settings;
mod tail;
mod token;
mod writer;

use std::time::Duration;

pub(crate) use cluster::{Cluster, Topic};
pub(crate) use consumer::{Commit, Consumer, Edge};
pub(crate) use context::GroupEvent;
pub(crate) use dead_letters::{Buried, DeadLetterTopic};
pub(crate) use native::{Message, Messages};
pub(crate) use own_topic::OwnTopic;
pub(crate) use post::{Letter, Place, Transactions};
pub(crate) use rdkafka::error::RDKafkaErrorCode as Code;
pub use settings::KafkaSettings;
pub(crate) use tail::{Extent, Tail};
pub(crate) use writer::TopicWriter;

use crate::model::Problem;

/// Short, so that a broker that cannot be reached is named within seconds.
const REQUEST_TIMEOUT: Duration = Duration::from_secs(4);

/// Runs client calls, which block, on a thread.
pub(crate) async fn blocking<T: Send + 'static>(
    calls: impl FnOnce() -> Result<T, Problem> + Send + 'static,
) -> Result<T, Problem> {
    let ended = tokio::task::spawn_blocking(calls).await;
    ended.unwrap_or_else(|error| Err(Problem::fatal(format!("a Kafka call failed: {error}"))))
}
