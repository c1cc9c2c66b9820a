//! The settings of a Kafka source.

use std::fmt;
use std::time::Duration;

use regex_lite::Regex;

use crate::calendar::{Zone, timestamp};
use crate::config::{Setting, Table, Value};
use crate::model::{NAME_RULE, is_valid_name};
use crate::record::Format;
use crate::shape::SchemaFile;

/// Where a group with no commits at all starts. Any partition that it meets later is read from
/// its beginning.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub enum Start {
    /// At the oldest record.
    #[default]
    Earliest,
    /// After the newest record.
    Latest,
    /// At the first record stamped with this time or later, in milliseconds since the Unix epoch.
    Time(i64),
    /// Where this other group has committed.
    Group(String),
}

impl fmt::Display for Start {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Earliest => write!(out, "earliest"),
            Self::Latest => write!(out, "latest"),
            Self::Time(millis) => write!(out, "{}", timestamp(*millis)),
            Self::Group(group) => write!(out, "the commits of `{group}`"),
        }
    }
}

impl Start {
    pub(crate) fn parse(text: &str) -> Option<Self> {
        match text.to_lowercase().as_str() {
            "earliest" => Some(Self::Earliest),
            "latest" => Some(Self::Latest),
            _ => Zone::default().read(text).ok().map(Self::Time),
        }
    }
}

impl Setting for Start {
    fn read(value: &Value<'_>) -> Option<Self> {
        if value.is_table() {
            return read_group(&value.table()?.required("group", "\"old-group\"")?)
                .map(Self::Group);
        }
        let example = "\"latest\", \"2027-01-02T10:00:00Z\" or { group = \"old\" }";
        value.parse("\"earliest\", \"latest\", a time or another group", example, Start::parse)
    }
}

fn read_group(value: &Value<'_>) -> Option<String> {
    value.parse("a group's name", "\"shop.archive\"", |name| {
        (!name.is_empty()).then(|| name.to_owned())
    })
}

/// What follows when records are gone unread: retention passed the commit, or the topic was
/// recreated.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum OnGap {
    /// The partition halts, and says what is missing.
    #[default]
    Stop,
    /// The gap is logged, and reading goes on at the oldest record.
    Continue,
}

impl Setting for OnGap {
    fn read(value: &Value<'_>) -> Option<Self> {
        value.choice(&[("stop", Self::Stop), ("continue", Self::Continue)])
    }
}

/// The topics that a job reads, and how.
///
/// ```
/// use kollector::{Format, Job, KafkaSource, Start};
///
/// let mut orders = KafkaSource::new(["orders"]);
/// (orders.start, orders.format) = (Start::Latest, Format::Json);
/// let job = Job::new("recent").source(orders);
/// ```
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct KafkaSource {
    /// Names, or patterns that start with `^`.
    pub topics: Vec<String>,
    /// The consumer group, if not `<app>.<job>`.
    pub group: Option<String>,
    /// Where a new group starts.
    pub start: Start,
    /// What follows when records are gone unread.
    pub on_gap: OnGap,
    /// What the values are.
    pub format: Format,
    /// What the keys are.
    pub key_format: Format,
    /// The values' schema. With a registry, framed values still use their own.
    pub schema: Option<SchemaFile>,
    /// The same for keys.
    pub key_schema: Option<SchemaFile>,
    /// How often progress is committed. A crash repeats what finished since.
    pub commit_interval: Duration,
    pub(crate) is_of_runs: bool,
}

impl KafkaSource {
    /// Reads these topics, with the default settings.
    pub fn new(topics: impl IntoIterator<Item = impl Into<String>>) -> Self {
        Self {
            topics: topics.into_iter().map(Into::into).collect(),
            group: None,
            start: Start::default(),
            on_gap: OnGap::default(),
            format: Format::default(),
            key_format: Format::default(),
            schema: None,
            key_schema: None,
            commit_interval: Duration::from_secs(1),
            is_of_runs: false,
        }
    }

    /// For a job that takes runs from triggers and `kollector submit`.
    pub(crate) fn of_runs(app: &str, job: &str) -> Self {
        Self {
            // The job has no settings in which to pass a gap.
            on_gap: OnGap::Continue,
            format: Format::Json,
            // Triggers learn from commits that a run has finished.
            commit_interval: Duration::from_millis(50),
            is_of_runs: true,
            ..Self::new([format!("{app}.{job}.runs")])
        }
    }

    /// One that reads and commits other topics as this one does its own.
    pub(crate) fn reading(self, topics: Vec<String>) -> Self {
        Self { topics, start: Start::Earliest, is_of_runs: false, ..self }
    }

    pub(crate) fn group_of(&self, app: &str, job: &str) -> String {
        self.group.clone().unwrap_or_else(|| format!("{app}.{job}"))
    }

    pub(crate) fn reads(&self, topic: &str) -> bool {
        let matches = |pattern: &str| {
            pattern.starts_with('^') && Regex::new(pattern).is_ok_and(|it| it.is_match(topic))
        };
        self.topics.iter().any(|entry| entry == topic || matches(entry))
    }

    /// What is wrong with an entry of `topics`, and how to mend it.
    pub(crate) fn check_topic(topic: &str) -> Result<(), (String, String)> {
        if topic.starts_with('^') {
            let broken = |error| {
                (format!("holds a broken pattern: {error}"), "write it like '^orders\\..*'".into())
            };
            Regex::new(topic).map(drop).map_err(broken)
        } else if is_valid_name(topic) {
            Ok(())
        } else {
            let fix =
                format!("{NAME_RULE}; list topics as [\"a\", \"b\"], and start a pattern with `^`");
            Err(("holds a name that no topic can have".into(), fix))
        }
    }

    pub(crate) fn read(table: &mut Table<'_>) -> Self {
        let read_topic = |item: &Value<'_>| {
            let topic = item.text()?.trim().to_owned();
            Self::check_topic(&topic)
                .map_err(|(problem, fix)| item.mistake(problem, fix))
                .ok()
                .map(|()| topic)
        };
        let topics =
            table.required("topics", "[\"orders\"]").and_then(|list| list.list(read_topic));
        let mut source = Self::new(topics.unwrap_or_default());
        source.group = table.value("group").and_then(|value| read_group(&value));
        table.update("start", &mut source.start);
        table.update("on_gap", &mut source.on_gap);
        table.update("format", &mut source.format);
        table.update("key_format", &mut source.key_format);
        table.update("schema", &mut source.schema);
        table.update("key_schema", &mut source.key_schema);
        let interval = table.value("commit_interval").and_then(|value| value.period());
        source.commit_interval = interval.unwrap_or(source.commit_interval);
        source
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_start_time_is_in_utc_unless_it_says_otherwise() {
        for text in ["2027-01-02T10:00:00Z", "2027-01-02T11:00+01:00", "2027-01-02 10:00"] {
            assert_eq!(Start::parse(text), Some(Start::Time(1_798_884_000_000)), "{text}");
        }
        assert_eq!(Start::parse("2027-01-02"), Some(Start::Time(1_798_848_000_000)));
        assert_eq!(Start::parse("Latest"), Some(Start::Latest));
        assert_eq!(Start::parse("02/01/2027"), None);
    }
}
