//! Reading a job from the file, and checking that its settings fit together.

use std::sync::Arc;

use super::Job;
use crate::app::{Config, Error};
use crate::config::{Table, Value};
use crate::expression::Expression;
use crate::handler::{Handler, read_topic};
use crate::model::{NAME_RULE, is_valid_name};
use crate::policy::{Order, Policy};
use crate::record::Format;
use crate::shape::{Rules, Shape};
use crate::source::{KafkaSource, PullSource};

impl Job {
    /// What is wrong with the job as a whole, and how to mend it.
    pub(in crate::app) fn check(&self, config: &Config) -> Result<(), (String, String)> {
        let (app, shape) = (&config.app, self.shape(config)?);
        let handler_is = |holds: fn(&Handler) -> bool| self.handler.as_ref().is_some_and(holds);
        let refuse = |problem: &str, fix: &str| Err((problem.to_owned(), fix.to_owned()));
        let source = self.kafka_source(app);
        let topics = source.iter().flat_map(|source| &source.topics);
        let Policy { max_workers, batch, timeout, retry, rate, key_rate, delay, max_age, .. } =
            self.policy;
        let waits = [timeout, retry.backoff, retry.max_backoff, batch.unwrap_or_default().linger];
        let interval = self.source.as_ref().map_or(timeout, |source| source.commit_interval);
        match self.dead_letter_topic_in(app).filter(|_| self.expects_dead_letters()) {
            _ if !is_valid_name(&self.id) => refuse("is no valid name for a job", NAME_RULE),
            Some(dead) if !is_valid_name(&dead) => {
                refuse("has no valid name for its dead-letter topic", NAME_RULE)
            }
            Some(dead) if self.errand.is_none() && topics.clone().any(|topic| *topic == dead) => {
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
            _ if source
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
            _ if self.policy.batch.is_some() && handler_is(|it| !it.fillings.is_empty()) => refuse(
                "has a `batch`, but expressions in its request that need one record",
                "remove either",
            ),
            _ if handler_is(|it| it.delete_when.is_some()) && !self.upserts() => {
                refuse("has a `delete_when`, but no key to delete by", "add an `upsert_key`")
            }
            _ if handler_is(|it| it.needs_columns)
                && shape.and_then(|it| it.columns()).is_none() =>
            {
                refuse(
                    "writes Parquet, but has no columns",
                    "give the handler `columns`; or give the source a `schema` file, and remove any `select`",
                )
            }
            _ if self.source.is_some() && self.pull.is_some() => {
                refuse("has two sources", "remove one")
            }
            _ if self.pull.as_ref().is_some_and(|pull| !pull.is_valid()) => refuse(
                "has a source that could not fetch",
                "give it 1 to 256 `shards`, and its other numbers above zero",
            ),
            _ if rate.iter().chain(&key_rate).any(|rate| !rate.is_valid()) => {
                refuse("has a rate of zero", "raise it, or pause the job")
            }
            _ if key_rate.is_some() && self.policy.order == Order::None => refuse(
                "has a `key_rate`, under which a key's records wait in order",
                "remove `order = \"none\"`",
            ),
            _ if self.pull.is_some() && delay.is_some() => refuse(
                "has a `delay`, but pulled records have no time of their own",
                "pull them to a topic, and delay the job that reads it",
            ),
            _ if max_age.is_some_and(|age| age <= delay.unwrap_or_default()) => {
                refuse("would find every record too old", "set `max_age` above `delay`")
            }
            _ if waits
                .into_iter()
                .chain([interval])
                .chain(delay)
                .chain(max_age)
                .any(|wait| wait > crate::config::LONGEST) =>
            {
                refuse("has a duration of over ten years", "shorten it")
            }
            _ => topics.map(String::as_str).try_for_each(KafkaSource::check_topic),
        }
    }

    /// It reads the schemas' files.
    pub(in crate::app) fn shape(
        &self,
        config: &Config,
    ) -> Result<Option<Arc<Shape>>, (String, String)> {
        let (source, handler) = (self.kafka_source(&config.app), self.handler.as_ref());
        // Offered records have no format of their own.
        let handlers =
            handler.into_iter().flat_map(|it| it.delete_when.iter().chain(&it.fillings[..]));
        let named =
            self.filter.iter().chain(&self.select).chain(handlers).any(|it| it.reads_fields()[0]);
        let other = self
            .pull
            .as_ref()
            .map_or(if named { Format::Json } else { Format::Bytes }, |it| it.format);
        let rules = Rules {
            value: source.as_ref().map_or((other, None), |it| (it.format, it.schema.as_ref())),
            key: source
                .as_ref()
                .map(|it| (it.key_format, it.key_schema.as_ref()))
                .unwrap_or_default(),
            filter: self.filter.as_ref(),
            select: self.select.as_ref(),
            delete_when: handler.and_then(|it| it.delete_when.as_ref()),
            fillings: handler.map_or(&[], |it| &it.fillings),
        };
        Shape::new(&rules, config.registry.as_ref())
    }

    pub(in crate::app) fn refused(&self, (problem, fix): (String, String)) -> Error {
        Error::Invalid(format!("`{}` {problem}; {fix}", self.id))
    }

    /// Returns the job, and whether it is enabled. The binary has no way to offer or poll, so
    /// for it a job must be `whole`: with a handler, and with runs in place of a missing source.
    pub(in crate::app) fn read(id: &str, table: &mut Table<'_>, whole: bool) -> (Self, bool) {
        let mut job = Self { policy: Policy::read(table), ..Self::new(id) };
        let source = table.value("source");
        job.takes_runs = whole && source.is_none();
        source.and_then(|source| job.read_source(&mut source.table()?));
        job.filter = table.get("filter");
        job.select = table.value("select").as_ref().and_then(Expression::read_selection);
        let example = "{ type = \"stdout\" }";
        let handler =
            if whole { table.required("handler", example) } else { table.value("handler") };
        job.handler = handler.as_ref().and_then(Value::read);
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

    fn read_source(&mut self, table: &mut Table<'_>) -> Option<()> {
        let pulled = PullSource::TYPES.iter().map(|(name, read)| (*name, Some(*read)));
        match table
            .kind(&Vec::from_iter([("kafka", None)].into_iter().chain(pulled)), "\"kafka\"")?
        {
            None => self.source = Some(KafkaSource::read(table)),
            Some(own) => self.pull = PullSource::read(table, own),
        }
        Some(())
    }
}
