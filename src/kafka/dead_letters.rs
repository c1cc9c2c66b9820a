//! A job's dead-letter topic.

use std::sync::Arc;

use super::{Cluster, OwnTopic};
use crate::model::{DeadLetter, Failure, FailureKind, Outcome, Problem};
use crate::record::{Header, Record};

const FORMAT_VERSION: u32 = 1;

pub(crate) struct DeadLetterTopic {
    topic: Arc<OwnTopic>,
    job: String,
}

impl DeadLetterTopic {
    pub fn new(cluster: &Arc<Cluster>, job: &str, name: &str) -> Arc<Self> {
        Arc::new(Self { topic: OwnTopic::for_dead_letters(cluster, name), job: job.to_owned() })
    }

    pub fn name(&self) -> &str {
        &self.topic.name
    }

    /// See [`OwnTopic::prepare`].
    pub fn prepare(&self, validate_only: bool) -> Result<(), Problem> {
        self.topic.prepare(validate_only)
    }

    pub async fn write(self: Arc<Self>, letter: DeadLetter) -> Outcome {
        self.topic.ready().await?;
        let written = self.topic.cluster.produce(self.name(), &labelled(&self.job, &letter)).await;
        written.inspect_err(|_| self.topic.doubt()).map_err(Failure::retry)
    }
}

/// The record as it came, with this failure's headers in place of any earlier one's.
fn labelled(job: &str, DeadLetter { record, failure, attempts }: &DeadLetter) -> Record {
    let outcome = if failure.kind() == FailureKind::Reject { "reject" } else { "retry" };
    let labels = [
        ("kollector.version", Some(FORMAT_VERSION.to_string())),
        ("kollector.job", Some(job.to_owned())),
        ("kollector.topic", Some(record.topic().to_owned())),
        ("kollector.partition", Some(record.partition().to_string())),
        ("kollector.offset", Some(record.offset().to_string())),
        ("kollector.timestamp", record.timestamp().map(|millis| millis.to_string())),
        ("kollector.attempts", Some(attempts.to_string())),
        ("kollector.outcome", Some(outcome.to_owned())),
        ("kollector.error", Some(failure.message().to_owned())),
    ];
    let added = labels.iter().map(|(name, value)| Header {
        name: name.as_bytes(),
        value: value.as_deref().map(str::as_bytes),
    });
    let is_ours =
        |header: &Header<'_>| labels.iter().any(|(name, _)| name.as_bytes() == header.name);
    record.with_headers(record.headers().filter(|header| !is_ours(header)).chain(added))
}
