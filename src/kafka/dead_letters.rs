//! A job's dead-letter topic.

use std::sync::Arc;

use super::{Cluster, OwnTopic};
use crate::calendar::Millis;
use crate::model::{DeadLetter, Failure, FailureKind, Outcome, Problem, is_valid_name};
use crate::record::{ChunkBuilder, Header, Origin, Parts, Record};

const FORMAT_VERSION: &str = "1";
const LABELS: [&str; 9] = [
    "kollector.version",
    "kollector.job",
    "kollector.topic",
    "kollector.partition",
    "kollector.offset",
    "kollector.timestamp",
    "kollector.attempts",
    "kollector.outcome",
    "kollector.error",
];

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
    let values = [
        Some(FORMAT_VERSION.to_owned()),
        Some(job.to_owned()),
        Some(record.topic().to_owned()),
        Some(record.partition().to_string()),
        Some(record.offset().to_string()),
        record.timestamp().map(|millis| millis.to_string()),
        Some(attempts.to_string()),
        Some(outcome.to_owned()),
        Some(failure.message().to_owned()),
    ];
    let added = LABELS.iter().zip(&values).map(|(name, value)| Header {
        name: name.as_bytes(),
        value: value.as_deref().map(str::as_bytes),
    });
    record.with_headers(unlabelled(record).chain(added))
}

fn unlabelled(record: &Record) -> impl Iterator<Item = Header<'_>> {
    record.headers().filter(|header| !LABELS.iter().any(|name| name.as_bytes() == header.name))
}

/// A dead letter, as it is read back.
pub(crate) struct Buried<'a> {
    pub letter: &'a Record,
    pub job: &'a str,
    pub attempts: u32,
    pub outcome: &'a str,
    pub error: &'a str,
    origin: Origin,
    parts: Parts<'a>,
    former_offset: i64,
}

impl<'a> Buried<'a> {
    /// `None` for what Kollector has not written, or a later release has.
    pub fn read(letter: &'a Record) -> Option<Self> {
        let label = |name: &str| {
            let header = letter.headers().filter(|it| it.name == name.as_bytes()).last()?;
            str::from_utf8(header.value?).ok()
        };
        let [version, job, topic, partition, offset, time, attempts, outcome, error] =
            LABELS.map(label);
        version.filter(|version| *version == FORMAT_VERSION)?;
        // It may end up in a path.
        let topic = topic.filter(|topic| is_valid_name(topic))?.to_owned();
        Some(Self {
            letter,
            job: job?,
            attempts: attempts?.parse().ok()?,
            outcome: outcome?,
            error: error?,
            origin: Origin { topic, partition: partition?.parse().ok()? },
            parts: Parts {
                timestamp: time.map_or(Some(-1), |it| it.parse().ok())?,
                ..letter.parts()
            },
            former_offset: offset?.parse().ok()?,
        })
    }

    pub fn died(&self) -> Millis {
        self.letter.timestamp
    }

    /// The record as it first came. In its stream it keeps the letter's place.
    pub fn revived(&self) -> Record {
        let place = (Arc::new(self.origin.clone()), Some(self.former_offset));
        ChunkBuilder::moved(place, self.parts, unlabelled(self.letter))
    }
}
