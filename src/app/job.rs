//! A job's definition.

mod settings;

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use crate::calendar::{Window, Windows};
use crate::expression::Expression;
use crate::handler::Handler;
use crate::model::{DeadLetter, DeadLetterSink, Outcome};
use crate::policy::{Batch, Order, Policy, Rate, Retry};
use crate::source::{Bounds, KafkaSource, PullSource};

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
    pub(super) id: String,
    /// The topics that its records come from.
    pub source: Option<KafkaSource>,
    /// What it asks for records, in place of reading topics.
    pub pull: Option<PullSource>,
    /// Without a source, it takes runs from triggers and `kollector submit`, and no offered
    /// records. With a pull source, it fetches only when a trigger says so. This is set for all
    /// jobs that a trigger runs.
    pub takes_runs: bool,
    /// Only records for which this holds reach the handler.
    pub filter: Option<Expression>,
    /// Its result takes the value's place.
    pub select: Option<Expression>,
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
    /// For a replay or a redrive: the job that it belongs to, and what it reads.
    pub(super) errand: Option<(String, Arc<Bounds>)>,
}

impl Job {
    /// A job with the default settings. The id follows the rule for Kafka's topic names.
    pub fn new(id: impl Into<String>) -> Self {
        Self {
            id: id.into(),
            source: None,
            pull: None,
            takes_runs: false,
            filter: None,
            select: None,
            handler: None,
            policy: Policy::default(),
            output: None,
            dead_letter_topic: None,
            until_drained: false,
            on_dead_letter: None,
            errand: None,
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

    /// Asks this source for its records.
    pub fn pull(self, source: PullSource) -> Self {
        Self { pull: Some(source), ..self }
    }

    /// Leaves out the records for which this is false. An error rejects the record.
    pub fn filter(self, condition: Expression) -> Self {
        Self { filter: Some(condition), ..self }
    }

    /// Gives the handler this result, as JSON, in place of each value that is not null.
    pub fn select(self, result: Expression) -> Self {
        Self { select: Some(result), ..self }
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

    /// Starts calls only within these windows.
    pub fn windows(mut self, windows: impl IntoIterator<Item = Window>) -> Self {
        self.policy.windows = Windows(windows.into_iter().collect());
        self
    }

    /// Limits all copies together; for offered records, this one alone.
    pub fn rate(mut self, rate: Rate) -> Self {
        self.policy.rate = Some(rate);
        self
    }

    /// Limits each key.
    pub fn key_rate(mut self, rate: Rate) -> Self {
        self.policy.key_rate = Some(rate);
        self
    }

    /// Holds each record until this long after its time.
    pub fn delay(mut self, delay: Duration) -> Self {
        self.policy.delay = Some(delay);
        self
    }

    /// Sends older records to dead letters unhandled.
    pub fn max_age(mut self, age: Duration) -> Self {
        self.policy.max_age = Some(age);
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

    /// The job whose pause, rate and dead letters it shares: mostly itself.
    pub(crate) fn family(&self) -> &str {
        self.errand.as_ref().map_or(&self.id, |(job, _)| job)
    }

    /// Whether an old record can overwrite what a newer one has written.
    pub(crate) fn upserts(&self) -> bool {
        self.handler.as_ref().is_some_and(|it| it.needs_every_record)
    }

    pub(crate) fn dead_letter_limit(&self) -> u32 {
        self.policy.dead_letter_limit.unwrap_or(if self.upserts() { 0 } else { 100 })
    }

    /// The topic that its records or their answers go to.
    pub(crate) fn written_topic(&self) -> Option<&str> {
        self.output.as_deref().or(self.handler.as_ref()?.topic.as_deref())
    }

    /// The topic that its dead letters go to, if they go to one.
    pub(crate) fn dead_letter_topic_in(&self, app: &str) -> Option<String> {
        let usual = || format!("{app}.{}.dead", self.family());
        self.on_dead_letter.is_none().then(|| self.dead_letter_topic.clone().unwrap_or_else(usual))
    }

    /// Whether it can have dead letters that no operator has asked for.
    pub(super) fn expects_dead_letters(&self) -> bool {
        self.dead_letter_limit() > 0 || self.policy.max_age.is_some()
    }

    /// The topics that it reads: its source's, or that of its runs.
    pub(crate) fn kafka_source(&self, app: &str) -> Option<KafkaSource> {
        let has_runs = self.takes_runs && self.pull.is_none();
        self.source.clone().or_else(|| has_runs.then(|| KafkaSource::of_runs(app, &self.id)))
    }

    /// Its group, or the name that it would have if the job read Kafka.
    pub(crate) fn group_in(&self, app: &str) -> String {
        self.source.as_ref().unwrap_or(&KafkaSource::of_runs(app, &self.id)).group_of(app, &self.id)
    }

    pub(super) fn takes_offers(&self) -> bool {
        self.source.is_none() && self.pull.is_none() && !self.takes_runs
    }

    pub(crate) fn needs_state(&self) -> bool {
        self.pull.is_some() || (self.policy.rate.is_some() && !self.takes_offers())
    }
}

impl fmt::Debug for Job {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut fields = out.debug_struct("Job");
        fields.field("id", &self.id).field("source", &self.source).field("policy", &self.policy);
        fields.finish_non_exhaustive()
    }
}
