//! A job's dead-letter topic.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use super::{Cluster, Code, blocking};
use crate::model::{DeadLetter, Failure, FailureKind, Outcome, Problem};
use crate::record::{Header, Record};

const FORMAT_VERSION: u32 = 1;

/// Eight times Kafka's usual limit, since a dead letter is larger than its record.
const SETTINGS: &[(&str, &str)] = &[
    ("cleanup.policy", "delete"),
    ("retention.ms", "-1"),
    ("retention.bytes", "-1"),
    ("max.message.bytes", "8388608"),
];

pub(crate) struct DeadLetterTopic {
    cluster: Arc<Cluster>,
    job: String,
    name: String,
    is_ready: AtomicBool,
}

impl DeadLetterTopic {
    pub fn new(cluster: &Arc<Cluster>, job: &str, name: &str) -> Arc<Self> {
        let (job, name) = (job.to_owned(), name.to_owned());
        Arc::new(Self { cluster: cluster.clone(), job, name, is_ready: AtomicBool::new(false) })
    }

    pub fn name(&self) -> &str {
        &self.name
    }

    /// Creates the topic if it is missing, or with `validate_only` finds out whether it could.
    /// It blocks.
    pub fn prepare(&self, validate_only: bool) -> Result<(), Problem> {
        if self.is_ready.load(Ordering::Relaxed) {
            return Ok(());
        }
        let refused = |act, code: Code| {
            Problem::lasting(format!("cannot {act} the dead-letter topic `{}`: {code}", self.name))
        };
        match self.cluster.describe([self.name.clone()])?.remove(&self.name) {
            Some(Ok(topic)) if topic.may_write => {}
            Some(Ok(_)) => return Err(refused("write to", Code::TopicAuthorizationFailed)),
            Some(Err(Code::UnknownTopicOrPartition)) | None => {
                let created = self.cluster.create_topic(&self.name, SETTINGS, validate_only)?;
                created.map_err(|code| refused("create", code))?;
            }
            Some(Err(code)) => return Err(refused("use", code)),
        }
        self.is_ready.store(!validate_only, Ordering::Relaxed);
        Ok(())
    }

    pub async fn write(self: Arc<Self>, letter: DeadLetter) -> Outcome {
        if !self.is_ready.load(Ordering::Relaxed) {
            let this = self.clone();
            blocking(move || this.prepare(false)).await?;
        }
        let written = self.cluster.produce(&self.name, &labelled(&self.job, &letter)).await;
        // It may have been deleted.
        written
            .inspect_err(|_| self.is_ready.store(false, Ordering::Relaxed))
            .map_err(Failure::retry)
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
