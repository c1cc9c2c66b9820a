//! All of `appdata.toml`.

use std::collections::BTreeMap;
use std::io::Read;
use std::net::SocketAddr;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::access::{Token, read_admin};
use super::triggers::Misfit;
use super::{Error, Job};
use crate::config::{
    ConfigError, MAX_DOCUMENT_BYTES, Snapshot, TOO_LARGE, Table, Value, read_document,
};
use crate::fleet::Fleet;
use crate::kafka::{Cluster, KafkaSettings};
use crate::model::{NAME_RULE, is_valid_name};
use crate::queue::QueueSettings;
use crate::scheduler::SchedulerSettings;
use crate::shape::Registry;
use crate::trigger::Trigger;

/// The settings of one app.
///
/// ```
/// let mut config = kollector::Config::new("shop");
/// config.kafka.brokers = vec!["kafka-1:9092".into()];
/// config.scheduler.max_workers = 1000;
/// ```
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Config {
    /// The prefix of its groups and its own topics.
    pub app: String,
    /// How to reach Kafka.
    pub kafka: KafkaSettings,
    /// Where Avro and Protobuf schemas come from.
    pub registry: Option<Registry>,
    /// The bounds of the queue.
    pub queue: QueueSettings,
    /// The size of the pool of workers.
    pub scheduler: SchedulerSettings,
    /// Where the binary serves its admin port, if not at the usual address.
    pub admin_listen: Option<SocketAddr>,
    /// The enabled jobs, which are registered at the start.
    pub jobs: Vec<Job>,
    /// The enabled triggers. They can name only these jobs.
    pub triggers: Vec<Trigger>,
    pub(crate) admin_token: Option<Token>,
    /// The file to read again for a reload.
    pub(crate) file: Option<PathBuf>,
    pub(crate) snapshot: Snapshot,
}

impl Config {
    /// The default settings, and no jobs.
    pub fn new(app: impl Into<String>) -> Self {
        Self {
            app: app.into(),
            kafka: KafkaSettings::default(),
            registry: None,
            queue: QueueSettings::default(),
            scheduler: SchedulerSettings::default(),
            admin_listen: None,
            jobs: Vec::new(),
            triggers: Vec::new(),
            admin_token: None,
            file: None,
            snapshot: Snapshot::default(),
        }
    }

    /// Reads and checks a file. Relative paths in it start at its folder.
    ///
    /// # Errors
    /// If it cannot be read, or with all of its mistakes.
    pub fn load(file: impl AsRef<Path>) -> Result<Self, Error> {
        Self::load_with(file.as_ref(), |root| Self::read(root, false))
    }

    /// Reads and checks a file's text. Relative paths in it start at the current folder.
    ///
    /// # Errors
    /// With all of its mistakes.
    pub fn parse(text: &str) -> Result<Self, ConfigError> {
        read_document(text, Path::new("appdata.toml"), |root| Self::read(root, false))
    }

    /// For the binary: there must be a job, and each needs its handler.
    pub(crate) fn load_whole(file: &Path) -> Result<Self, Error> {
        let config = Self::load_with(file, |root| Self::read(root, true))?;
        if config.jobs.is_empty() {
            return Err(Error::Invalid(format!("{} has no enabled job", file.display())));
        }
        Ok(Self { file: Some(file.to_owned()), ..config })
    }

    /// Only the app's name and its admin port, so that neither a job's mistake nor its missing
    /// secret keeps an operator from asking.
    pub(crate) fn load_head(file: &Path) -> Result<Self, Error> {
        Self::load_with(file, |root| {
            root.skim();
            Self::read_head(root)
        })
    }

    fn load_with(
        file: &Path,
        read_root: impl FnOnce(&mut Table<'_>) -> Self,
    ) -> Result<Self, Error> {
        let unreadable =
            |why: String| Error::Invalid(format!("cannot read {}: {why}", file.display()));
        let mut bytes = Vec::new();
        let read = std::fs::File::open(file)
            .and_then(|it| it.take(MAX_DOCUMENT_BYTES as u64 + 1).read_to_end(&mut bytes));
        if read.map_err(|error| unreadable(error.to_string()))? > MAX_DOCUMENT_BYTES {
            return Err(unreadable(TOO_LARGE.into()));
        }
        let text = String::from_utf8(bytes)
            .map_err(|_| unreadable("it is not UTF-8; save it in that encoding".into()))?;
        Ok(read_document(&text, file, read_root)?)
    }

    fn read_head(root: &mut Table<'_>) -> Self {
        let app = root.required("app", "\"shop\"").and_then(|value| {
            let app = value.text()?;
            if is_valid_name(&app) {
                Some(app)
            } else {
                value.refuse("is no valid name", NAME_RULE)
            }
        });
        let mut config = Self::new(app.unwrap_or_else(|| "app".into()));
        (config.admin_listen, config.admin_token) = read_admin(root);
        config
    }

    fn read(root: &mut Table<'_>, whole_jobs: bool) -> Self {
        let mut config = Self { snapshot: root.snapshot(), ..Self::read_head(root) };
        root.update("kafka", &mut config.kafka);
        root.update("registry", &mut config.registry);
        root.update("queue", &mut config.queue);
        root.update("scheduler", &mut config.scheduler);
        let example = "{ print = { source = { type = \"kafka\", topics = [\"orders\"] }, handler = { type = \"stdout\" } } }";
        let jobs = if whole_jobs { root.required("jobs", example) } else { root.value("jobs") };
        let (mut groups, mut disabled) = (BTreeMap::new(), Vec::new());
        for (id, value) in
            jobs.and_then(|jobs| jobs.table()).map(Table::entries).unwrap_or_default()
        {
            let Some(mut table) = value.table() else { continue };
            let (job, is_enabled) = Job::read(id, &mut table, whole_jobs);
            if let Err((problem, fix)) = job.check(&config) {
                value.mistake(problem, fix);
            }
            let group = job
                .kafka_source(&config.app)
                .filter(|_| is_enabled)
                .map(|source| source.group_of(&config.app, id));
            if let Some(other) = group.and_then(|group| groups.insert(group, id)) {
                value.mistake(
                    format!("has the same group as `{other}`, so each would miss records"),
                    "give each its own `source.group`",
                );
            }
            if is_enabled { config.jobs.push(job) } else { disabled.push(id) }
        }
        config.read_triggers(
            root.table("triggers").map(Table::entries).unwrap_or_default(),
            &disabled,
        );
        config
    }

    /// A job that is `disabled` is left out of their runs.
    fn read_triggers(&mut self, values: Vec<(&str, Value<'_>)>, disabled: &[&str]) {
        for mut trigger in values.iter().filter_map(|(name, value)| Trigger::read(name, value)) {
            let late = trigger.late.iter_mut().map(|late| &mut late.run);
            for jobs in [&mut trigger.run, &mut trigger.on_expire].into_iter().chain(late) {
                jobs.retain(|job| !disabled.contains(&job.as_str()));
            }
            self.triggers.extend((!trigger.run.is_empty()).then_some(trigger));
        }
        let values = BTreeMap::from_iter(values);
        for Misfit { trigger, key, problem, fix } in self.bind_triggers() {
            let whole = &values[trigger.as_str()];
            let fields = whole.table().map(Table::entries).unwrap_or_default();
            fields
                .iter()
                .find(|it| Some(it.0) == key)
                .map_or(whole, |it| &it.1)
                .mistake(problem, fix);
        }
    }

    /// Whether it takes reloads and errands, which a run that ends does not.
    pub(crate) fn is_live(&self) -> bool {
        self.file.is_some()
    }

    pub(crate) fn job(&self, id: &str) -> Option<&Job> {
        self.jobs.iter().find(|job| job.id() == id)
    }

    pub(crate) fn fleet(&self) -> Arc<Fleet> {
        Fleet::new(&Cluster::new(&self.app, self.kafka.clone()))
    }

    /// For settings made in code; a file's have been checked.
    pub(super) fn check(&mut self) -> Result<(), Error> {
        let SchedulerSettings { min_workers, max_workers, idle_timeout, drain_timeout } =
            self.scheduler;
        let problem = if !is_valid_name(&self.app) {
            format!("the app has no valid name: {NAME_RULE}")
        } else if !(1..=max_workers).contains(&min_workers) {
            "`min_workers` must be from 1 to `max_workers`".into()
        } else if idle_timeout.is_zero() || idle_timeout.max(drain_timeout) > crate::config::LONGEST
        {
            "`idle_timeout` must be above zero, and like `drain_timeout` under ten years".into()
        } else if self.queue.max_records == 0 || self.queue.max_bytes == 0 {
            "the queue's bounds must be above zero".into()
        } else if let Some(Misfit { trigger, problem, fix, .. }) = self.bind_triggers().pop() {
            format!("the trigger `{trigger}` {problem}; {fix}")
        } else {
            return Ok(());
        };
        Err(Error::Invalid(problem))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn damaged_files_give_usable_settings_or_mistakes_on_their_own_lines() {
        let handlers = [
            "'file', path = 'out/{topic}/{date}', roll = { max_bytes = '1MiB', max_age = '1m' }",
            "'http', url = 'http://a:b@127.0.0.1:1/x?y', headers.A = 'b', sign.secret = 'whsec_YQ=='",
            "'postgres', url = 'postgres://a@127.0.0.1/b?sslmode=require', table = 's.t'",
            "'pipe', command = ['cat', '${X:-y}'], env.A = 'b', in_flight = 4",
        ];
        let samples = handlers.map(|handler| {
            format!(
                "app = 'shop'\nqueue.max_records = 10\n[jobs.a]\nretry.backoff = '1s'\n\
                 source = {{ type = 'kafka', topics = ['^o'], start = '2020-01-02T10:00' }}\n\
                 handler = {{ type = {handler} }}"
            )
        });
        crate::fuzz::fuzz_text(&samples.each_ref().map(String::as_str), |text| {
            let parsed = Config::parse(text);
            let lines = 1..=text.split('\n').count();
            match &parsed {
                Ok(config) => config.clone().check().unwrap(),
                Err(error) => assert!(error.mistakes.iter().all(|it| lines.contains(&it.line))),
            }
            parsed.is_ok()
        });
    }
}
