//! The topics that Kollector creates for itself.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use super::{Cluster, Code, REQUEST_TIMEOUT, Topic, blocking};
use crate::model::Problem;

/// Where the cluster allows it. Kafka's own default is one, which a broker's loss would stop or lose.
const REPLICAS: i32 = 3;

struct Kind {
    noun: &'static str,
    /// The broker's default if none.
    partitions: Option<i32>,
    settings: &'static [(&'static str, &'static str)],
    /// How many of the first settings it must have even if somebody else has created it.
    vital_settings: usize,
}

const DEAD_LETTERS: Kind = Kind {
    noun: "dead-letter topic",
    partitions: None,
    // Eight times Kafka's usual size, since a dead letter is larger than its record.
    settings: &[
        ("cleanup.policy", "delete"),
        ("retention.ms", "-1"),
        ("retention.bytes", "-1"),
        ("max.message.bytes", "8388608"),
    ],
    vital_settings: 0,
};

const RUNS: Kind = Kind {
    noun: "topic of runs",
    partitions: Some(6),
    settings: &[("cleanup.policy", "delete"), ("retention.ms", "2592000000")],
    vital_settings: 0,
};

const STATE: Kind = Kind {
    noun: "state topic",
    partitions: Some(2),
    // Each copy reads it at its start, and only closed segments are compacted.
    settings: &[
        ("cleanup.policy", "compact"),
        ("message.timestamp.type", "LogAppendTime"),
        ("segment.bytes", "4194304"),
    ],
    vital_settings: 2,
};

pub(crate) struct OwnTopic {
    pub cluster: Arc<Cluster>,
    pub name: String,
    kind: Kind,
    is_ready: AtomicBool,
}

impl OwnTopic {
    fn new(cluster: &Arc<Cluster>, name: &str, kind: Kind) -> Arc<Self> {
        Arc::new(Self { cluster: cluster.clone(), name: name.into(), kind, is_ready: false.into() })
    }

    pub fn for_dead_letters(cluster: &Arc<Cluster>, name: &str) -> Arc<Self> {
        Self::new(cluster, name, DEAD_LETTERS)
    }

    pub fn for_runs(cluster: &Arc<Cluster>, name: &str) -> Arc<Self> {
        Self::new(cluster, name, RUNS)
    }

    pub fn for_state(cluster: &Arc<Cluster>) -> Arc<Self> {
        Self::new(cluster, &cluster.state_topic(), STATE)
    }

    fn refused(&self, act: &str, why: impl std::fmt::Display) -> Problem {
        Problem::lasting(format!("cannot {act} the {} `{}`: {why}", self.kind.noun, self.name))
    }

    fn look_up(&self) -> Result<Result<Topic, Code>, Problem> {
        let found = self.cluster.describe([self.name.clone()])?.remove(&self.name);
        Ok(found.unwrap_or(Err(Code::UnknownTopicOrPartition)))
    }

    /// `None` if it is missing, or hidden from this user. It blocks.
    pub fn describe(&self) -> Result<Option<Topic>, Problem> {
        match self.look_up()? {
            Ok(topic) => Ok(Some(topic).filter(|topic| topic.may_read)),
            Err(Code::UnknownTopicOrPartition | Code::TopicAuthorizationFailed) => Ok(None),
            Err(code) => Err(Problem::passing(self.refused("describe", code).to_string())),
        }
    }

    /// Creates the topic if it is missing, or with `validate_only` finds out whether it could.
    /// It blocks.
    pub fn prepare(&self, validate_only: bool) -> Result<(), Problem> {
        if self.is_ready.load(Ordering::Relaxed) {
            return Ok(());
        }
        match self.look_up()? {
            Ok(topic) if topic.may_write => self.check_settings(&topic)?,
            Ok(_) => return Err(self.refused("write to", Code::TopicAuthorizationFailed)),
            Err(Code::UnknownTopicOrPartition) => self.create(validate_only)?,
            Err(code) => return Err(self.refused("use", code)),
        }
        self.is_ready.store(!validate_only, Ordering::Relaxed);
        Ok(())
    }

    fn create(&self, validate_only: bool) -> Result<(), Problem> {
        let Kind { partitions, settings, .. } = self.kind;
        let create = |replicas| {
            self.cluster.create_topic(&self.name, (partitions, replicas), settings, validate_only)
        };
        let created = match create(Some(REPLICAS))? {
            Err(Code::InvalidReplicationFactor | Code::PolicyViolation) => create(None)?,
            created => created,
        };
        created.map_err(|code| self.refused("create", code))?;
        // Brokers learn of it a moment later.
        let deadline = Instant::now() + REQUEST_TIMEOUT;
        while !validate_only && Instant::now() < deadline && self.look_up()?.is_err() {
            std::thread::sleep(Duration::from_millis(20));
        }
        Ok(())
    }

    fn check_settings(&self, topic: &Topic) -> Result<(), Problem> {
        let vital = &self.kind.settings[..self.kind.vital_settings];
        let Some(partitions) = self.kind.partitions.filter(|_| !vital.is_empty()) else {
            return Ok(());
        };
        let settings = self.cluster.topic_settings(&self.name)?;
        match vital.iter().find(|(name, value)| settings.get(*name).is_some_and(|it| it != value)) {
            Some((name, value)) => Err(self.refused("use", format!("it needs `{name}={value}`"))),
            None if topic.partitions < partitions => {
                Err(self.refused("use", format!("it needs {partitions} partitions")))
            }
            None => Ok(()),
        }
    }

    /// [`Self::prepare`], without blocking.
    pub async fn ready(self: &Arc<Self>) -> Result<(), Problem> {
        let this = self.clone();
        match self.is_ready.load(Ordering::Relaxed) {
            true => Ok(()),
            false => blocking(move || this.prepare(false)).await,
        }
    }

    /// For when it may have been deleted.
    pub fn doubt(&self) {
        self.is_ready.store(false, Ordering::Relaxed);
    }
}
