//! The clients that all jobs share. Each connects when it is first needed.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use rdkafka::metadata::Metadata;
use rdkafka::producer::{Producer, ThreadedProducer};

use super::context::{Context, Shared, code_of};
use super::properties::Role;
use super::{Code, KafkaSettings, REQUEST_TIMEOUT, native};
use crate::model::Problem;
use crate::record::Record;

/// What the cluster says of a topic.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Topic {
    /// Zero before Kafka 2.8.
    pub id: u128,
    pub partitions: i32,
    pub leaderless: Vec<i32>,
    pub may_read: bool,
    pub may_write: bool,
}

pub(super) type Client = Arc<ThreadedProducer<Context>>;

pub(crate) struct Cluster {
    app: String,
    pub(super) shared: Arc<Shared>,
    /// Apart from the producer, which would need the right to write just to connect.
    admin: Mutex<Option<Client>>,
    producer: Mutex<Option<Client>>,
}

impl Cluster {
    pub fn new(app: &str, settings: KafkaSettings) -> Arc<Self> {
        // Started by librdkafka, OpenSSL would clean up at exit, under threads that still use it.
        openssl_sys::init();
        let shared = Shared::new(settings);
        Arc::new(Self {
            app: app.to_owned(),
            shared,
            admin: Mutex::default(),
            producer: Mutex::default(),
        })
    }

    pub fn app(&self) -> &str {
        &self.app
    }

    pub fn state_topic(&self) -> String {
        format!("{}.state", self.app)
    }

    /// How long a copy may be silent before its work moves.
    pub fn session_timeout(&self) -> Duration {
        self.shared.settings.session_timeout()
    }

    pub fn uses_classic_groups(&self) -> bool {
        self.shared.settings.uses_classic_protocol()
    }

    pub(super) fn client(&self, role: Role) -> Result<Client, Problem> {
        let mut slot = if role == Role::Admin { self.admin.lock() } else { self.producer.lock() };
        if let Some(client) = slot.as_ref().filter(|client| client.client().fatal_error().is_none())
        {
            return Ok(client.clone());
        }
        Ok(slot.insert(self.create(role, &[])?).clone())
    }

    /// `fixed` overrides all other properties.
    fn create(&self, role: Role, fixed: &[(&str, &str)]) -> Result<Client, Problem> {
        let mut config =
            self.shared.settings.client_config(role, &format!("kollector.{}", self.app), &[]);
        fixed.iter().for_each(|(name, value)| _ = config.set(*name, *value));
        let client = config.create_with_context(Context::new(&self.shared, Arc::new(drop)));
        client.map(Arc::new).map_err(|error| self.shared.not_created(&error))
    }

    /// One that is not shared.
    pub(super) fn new_producer(&self, fixed: &[(&str, &str)]) -> Result<Client, Problem> {
        self.create(Role::Producer, fixed)
    }

    /// Finds out whether librdkafka accepts the settings together, and starts connecting.
    pub fn connect(&self) -> Result<(), Problem> {
        if let Some((problem, fix)) = self.shared.settings.conflict() {
            return Err(Problem::fatal(format!("`kafka.properties` {problem}; {fix}")));
        }
        self.client(Role::Admin).map(drop)
    }

    pub(super) fn unreachable(&self, code: Code) -> Problem {
        Problem::passing(self.shared.unreachable(code))
    }

    fn metadata(&self, topic: Option<&str>) -> Result<Metadata, Problem> {
        let metadata = self.client(Role::Admin)?.client().fetch_metadata(topic, REQUEST_TIMEOUT);
        metadata.map_err(|error| self.unreachable(code_of(error)))
    }

    /// The topics that this user may see. It blocks.
    pub fn topic_names(&self) -> Result<Vec<String>, Problem> {
        Ok(self.metadata(None)?.topics().iter().map(|topic| topic.name().to_owned()).collect())
    }

    /// Left alone, librdkafka would wait for the controller, and the embedded broker has none.
    fn any_broker(&self, topic: &str) -> Result<i32, Problem> {
        let metadata = self.metadata(Some(topic))?;
        let broker = fastrand::choice(metadata.brokers()).map(|it| it.id());
        broker.ok_or_else(|| self.unreachable(Code::AllBrokersDown))
    }

    /// None, if this user may not see them. It blocks.
    pub(super) fn topic_settings(&self, topic: &str) -> Result<BTreeMap<String, String>, Problem> {
        let (broker, client) = (self.any_broker(topic)?, self.client(Role::Admin)?);
        match native::topic_settings(client.client(), broker, topic) {
            // The embedded broker.
            Err(Code::UnsupportedFeature) => Ok(BTreeMap::new()),
            settings => settings.map_err(|code| self.unreachable(code)),
        }
    }

    /// It blocks.
    pub fn describe(
        &self,
        names: impl IntoIterator<Item = String>,
    ) -> Result<BTreeMap<String, Result<Topic, Code>>, Problem> {
        let mut names: Vec<String> = names.into_iter().collect();
        names.sort();
        names.dedup();
        let Some(first) = names.first() else { return Ok(BTreeMap::new()) };
        let broker = self.any_broker(first)?;
        let topics = native::describe_topics(self.client(Role::Admin)?.client(), broker, &names);
        topics.map_err(|code| self.unreachable(code))
    }

    /// It blocks. The inner error is the broker's refusal.
    pub(super) fn create_topic(
        &self,
        name: &str,
        shape: (Option<i32>, Option<i32>),
        settings: &[(&str, &str)],
        validate_only: bool,
    ) -> Result<Result<(), Code>, Problem> {
        let created = native::create_topic(
            self.client(Role::Admin)?.client(),
            name,
            shape,
            settings,
            validate_only,
        );
        created.map_err(|code| self.unreachable(code))
    }

    /// Resolves once all replicas have the record.
    pub(super) async fn produce(&self, topic: &str, record: &Record) -> Result<(), Problem> {
        let refused = |code| {
            let fix = if code == Code::MessageSizeTooLarge {
                "; raise its `max.message.bytes`"
            } else {
                ""
            };
            Problem::passing(format!("cannot write to the topic `{topic}`: {code}{fix}"))
        };
        let outlet = native::Outlet::new(self.client(Role::Producer)?, topic).map_err(refused)?;
        let failed = outlet.send([(0, record)].into_iter(), false).await;
        failed
            .map_err(|_| refused(Code::Fail))?
            .pop()
            .map_or(Ok(()), |(_, code)| Err(refused(code)))
    }
}
