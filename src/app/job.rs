//! A job's definition.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use crate::config::{Table, Value};
use crate::handler::{Handler, read_topic};
use crate::model::{DeadLetter, DeadLetterSink, NAME_RULE, Outcome, is_valid_name};
use crate::policy::{Batch, Order, Policy, Retry};
use crate::source::KafkaSource;

/// A source, a handler, and the rules between them.
///
/// Without a source, a job takes what you [`offer`](crate::AppManager::offer). Without a
/// handler, you [`poll`](crate::AppManager::poll) its records.
///
/// ```
/// use kollector::{Encoding, Handler, Job, Order};
///
/// let job = Job::new("print")
///     .topics(["orders"])
///     .order(Order::Partition)
///     .handler(Handler::stdout(Encoding::Value));
/// ```
#[derive(Clone)]
#[must_use]
pub struct Job {
    id: String,
    /// Where its records come from.
    pub source: Option<KafkaSource>,
    /// Where they go.
    pub handler: Option<Handler>,
    /// How they are run.
    pub policy: Policy,
    /// The topic for the handler's answers.
    pub output: Option<String>,
    /// The topic for dead letters, if not `<app>.<job>.dead`.
    pub dead_letter_topic: Option<String>,
    /// Whether it ends once all that Kafka held at its start is finished and committed.
    pub until_drained: bool,
    pub(super) on_dead_letter: Option<DeadLetterSink>,
}

impl Job {
    /// A job with the default settings. The id follows the rule for Kafka's topic names.
    pub fn new(id: impl Into<String>) -> Self {
        Self {
            id: id.into(),
            source: None,
            handler: None,
            policy: Policy::default(),
            output: None,
            dead_letter_topic: None,
            until_drained: false,
            on_dead_letter: None,
        }
    }

    /// The id.
    pub fn id(&self) -> &str {
        &self.id
    }

    /// Reads these topics, with a source's default settings.
    pub fn topics(self, topics: impl IntoIterator<Item = impl Into<String>>) -> Self {
        self.source(KafkaSource::new(topics))
    }

    /// Sets the source.
    pub fn source(self, source: KafkaSource) -> Self {
        Self { source: Some(source), ..self }
    }

    /// Sets the handler.
    pub fn handler(self, handler: Handler) -> Self {
        Self { handler: Some(handler), ..self }
    }

    /// Writes the handler's answers to this topic, each with its record's key, headers and time.
    /// A record is finished once its answer is stored.
    pub fn output(self, topic: impl Into<String>) -> Self {
        Self { output: Some(topic.into()), ..self }
    }

    /// Says which records wait for each other.
    pub fn order(mut self, order: Order) -> Self {
        self.policy.order = order;
        self
    }

    /// Limits its calls at once.
    pub fn max_workers(mut self, workers: usize) -> Self {
        self.policy.max_workers = Some(workers);
        self
    }

    /// Sizes the calls of a batch handler, or the leases of a polled job.
    pub fn batch(mut self, batch: Batch) -> Self {
        self.policy.batch = Some(batch);
        self
    }

    /// Limits one call.
    pub fn timeout(mut self, timeout: Duration) -> Self {
        self.policy.timeout = timeout;
        self
    }

    /// Says what follows a failed attempt.
    pub fn retry(mut self, retry: Retry) -> Self {
        self.policy.retry = retry;
        self
    }

    /// Ends the job once all that Kafka held at its start is finished and committed.
    pub fn until_drained(self) -> Self {
        Self { until_drained: true, ..self }
    }

    /// Hands dead letters to a closure instead of a topic. After `Ok` the record counts as
    /// finished, so the closure must have stored it.
    pub fn on_dead_letter<F>(self, store: impl Fn(DeadLetter) -> F + Send + Sync + 'static) -> Self
    where
        F: Future<Output = Outcome> + Send + 'static,
    {
        Self { on_dead_letter: Some(Arc::new(move |letter| Box::pin(store(letter)))), ..self }
    }

    pub(crate) fn dead_letter_limit(&self) -> u32 {
        let needs_every_record = self.handler.as_ref().is_some_and(|it| it.needs_every_record);
        self.policy.dead_letter_limit.unwrap_or(if needs_every_record { 0 } else { 100 })
    }

    /// The topic that its records or their answers go to.
    pub(crate) fn written_topic(&self) -> Option<&str> {
        self.output.as_deref().or(self.handler.as_ref()?.topic.as_deref())
    }

    /// The topic that its dead letters go to, if they go to one.
    pub(crate) fn dead_letter_topic_in(&self, app: &str) -> Option<String> {
        let usual = || format!("{app}.{}.dead", self.id);
        let is_used = self.on_dead_letter.is_none() && self.dead_letter_limit() > 0;
        is_used.then(|| self.dead_letter_topic.clone().unwrap_or_else(usual))
    }

    /// What is wrong with the job as a whole, and how to mend it.
    pub(super) fn check(&self, app: &str) -> Result<(), (String, String)> {
        let refuse = |problem: &str, fix: &str| Err((problem.to_owned(), fix.to_owned()));
        let topics = self.source.iter().flat_map(|source| &source.topics);
        let Policy { max_workers, batch, timeout, retry, .. } = self.policy;
        let waits = [timeout, retry.backoff, retry.max_backoff, batch.unwrap_or_default().linger];
        let interval = self.source.as_ref().map_or(timeout, |source| source.commit_interval);
        match self.dead_letter_topic_in(app) {
            _ if !is_valid_name(&self.id) => refuse("is no valid name for a job", NAME_RULE),
            Some(dead) if !is_valid_name(&dead) => {
                refuse("has no valid name for its dead-letter topic", NAME_RULE)
            }
            Some(dead) if topics.clone().any(|topic| *topic == dead) => {
                refuse("reads its own dead letters", "give it another `dead_letter.topic`")
            }
            _ if self.output.is_some() && self.handler.as_ref().is_some_and(|it| !it.answers) => {
                refuse(
                    "has an `output`, but a handler with no answers",
                    "remove it, or use `exec`, `pipe` or `http`",
                )
            }
            _ if self.written_topic().is_some_and(|topic| !is_valid_name(topic)) => {
                refuse("writes to a name that no topic can have", NAME_RULE)
            }
            _ if self
                .source
                .as_ref()
                .zip(self.written_topic())
                .is_some_and(|(it, own)| it.reads(own)) =>
            {
                refuse(
                    "reads the topic that it writes to, and would never end",
                    "write to a topic that `topics` leaves out",
                )
            }
            _ if max_workers == Some(0) || timeout.is_zero() || interval.is_zero() => refuse(
                "could never finish a call",
                "set `max_workers`, `timeout` and `commit_interval` above zero",
            ),
            _ if waits.into_iter().chain([interval]).any(|wait| wait > crate::config::LONGEST) => {
                refuse("has a duration of over ten years", "shorten it")
            }
            _ => topics.map(String::as_str).try_for_each(KafkaSource::check_topic),
        }
    }

    pub(super) fn refused(&self, (problem, fix): (String, String)) -> super::Error {
        super::Error::Invalid(format!("`{}` {problem}; {fix}", self.id))
    }

    /// Returns the job, and whether it is enabled. The binary has no way to offer or poll, so
    /// for it a job must be `whole`.
    pub(super) fn read(id: &str, table: &mut Table<'_>, whole: bool) -> (Self, bool) {
        let mut job = Self { policy: Policy::read(table), ..Self::new(id) };
        let mut part =
            |key, example| if whole { table.required(key, example) } else { table.value(key) };
        job.source = part("source", "{ type = \"kafka\", topics = [\"orders\"] }")
            .as_ref()
            .and_then(Value::read);
        job.handler = part("handler", "{ type = \"stdout\" }").as_ref().and_then(Value::read);
        if let Some(mut dead) = table.table("dead_letter") {
            dead.update("topic", &mut job.dead_letter_topic);
            let limit = dead
                .value("limit")
                .and_then(|it| it.parse("a whole number", "100", |text| text.parse().ok()));
            job.policy.dead_letter_limit = limit;
        }
        job.output = table.value("output").as_ref().and_then(read_topic);
        (job, table.get("enabled").unwrap_or(true))
    }
}

impl fmt::Debug for Job {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut fields = out.debug_struct("Job");
        fields.field("id", &self.id).field("source", &self.source).field("policy", &self.policy);
        fields.finish_non_exhaustive()
    }
}
