//! What librdkafka calls back: logs, errors, tokens, rebalances, commits and deliveries.

use std::error::Error;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use rdkafka::client::OAuthToken;
use rdkafka::config::RDKafkaLogLevel;
use rdkafka::consumer::{BaseConsumer, Consumer, ConsumerContext};
use rdkafka::error::{KafkaError, KafkaResult};
use rdkafka::producer::{DeliveryResult, ProducerContext};
use rdkafka::types::RDKafkaRespErr;
use rdkafka::{ClientContext, TopicPartitionList};

use super::receipt::Ticket;
use super::token::Tokens;
use super::{Code, KafkaSettings};
use crate::model::Problem;
use crate::record::Origin;

/// librdkafka repeats an unchanged error only every 30 seconds.
const ERROR_MEMORY: Duration = Duration::from_secs(45);

/// What all clients of one app share.
pub(super) struct Shared {
    pub settings: KafkaSettings,
    tokens: Tokens,
    /// Requests only time out; this is why.
    connection_error: Mutex<Option<(Instant, String)>>,
}

impl Shared {
    pub fn new(settings: KafkaSettings) -> Arc<Self> {
        Arc::new(Self { settings, tokens: Tokens::default(), connection_error: Mutex::default() })
    }

    pub fn unreachable(&self, code: Code) -> String {
        let recent =
            self.connection_error.lock().clone().filter(|(at, _)| at.elapsed() < ERROR_MEMORY);
        let why = recent
            .map_or(format!("{code}; check the address and `security.protocol`"), |(_, why)| why);
        format!("cannot reach Kafka at {}: {why}", self.settings.brokers.join(","))
    }

    pub fn not_created(&self, error: &KafkaError) -> Problem {
        Problem::fatal(self.settings.redact(&format!("`kafka.properties` are refused: {error}")))
    }
}

/// What happens to a consumer, apart from records.
#[derive(Debug)]
pub(crate) enum GroupEvent {
    /// Records or callbacks wait to be served.
    Wake,
    /// The group waits for [`super::Consumer::assign`].
    Assign(Vec<Origin>),
    /// The group waits for [`super::Consumer::unassign`].
    Revoke(Vec<Origin>),
    /// How the commit in flight ended, for each partition.
    Committed(Vec<(Origin, Result<(), Code>)>),
    /// The client has learned a new id for a topic, and would read on at its old offsets.
    Recreated,
    /// A heartbeat of KIP-848 has timed out. librdkafka will not ask again for the assignment
    /// that its answer may have held.
    Unanswered,
    Error(Code, String),
}

pub(super) type Listener = Arc<dyn Fn(GroupEvent) + Send + Sync>;

pub(super) struct Context {
    pub shared: Arc<Shared>,
    listener: Listener,
    /// Once set, nobody listens, and rebalances are answered at once.
    pub closing: AtomicBool,
    pub is_group_denied: AtomicBool,
}

impl Context {
    pub fn new(shared: &Arc<Shared>, listener: Listener) -> Self {
        Self {
            shared: shared.clone(),
            listener,
            closing: false.into(),
            is_group_denied: false.into(),
        }
    }
}

pub(super) fn origins(list: &TopicPartitionList) -> Vec<Origin> {
    let elements = list.elements();
    elements
        .iter()
        .map(|it| Origin { topic: it.topic().to_owned(), partition: it.partition() })
        .collect()
}

pub(super) fn code_of(error: KafkaError) -> Code {
    error.rdkafka_error_code().unwrap_or(Code::Fail)
}

/// librdkafka tells of it only in this line of its debugging log. An unknown id is all zero bits.
fn tells_of_recreation(line: &str) -> bool {
    let is_known = |id: &str| id.bytes().any(|digit| digit != b'A');
    line.split_once(" changed id from ").is_some_and(|(_, ids)| ids.split(" to ").all(is_known))
}

impl ClientContext for Context {
    const ENABLE_REFRESH_OAUTH_TOKEN: bool = true;

    fn log(&self, level: RDKafkaLogLevel, facility: &str, message: &str) {
        if tells_of_recreation(message) {
            (self.listener)(GroupEvent::Recreated);
        } else if message.contains("Timed out ConsumerGroupHeartbeatRequest in flight") {
            (self.listener)(GroupEvent::Unanswered);
        }
        if matches!(level, RDKafkaLogLevel::Debug) && !self.shared.settings.is_debugging() {
            return;
        }
        let message = self.shared.settings.redact(message);
        // Failed connections are reported once, by whoever needs them. Each client gets all
        // properties, and remarks on those for other kinds.
        if level as i32 <= RDKafkaLogLevel::Warning as i32
            && !matches!(facility, "FAIL" | "CONFWARN" | "ERROR")
        {
            tracing::warn!(target: "librdkafka", facility, "{message}");
        } else {
            tracing::debug!(target: "librdkafka", facility, "{message}");
        }
    }

    fn stats_raw(&self, _: &[u8]) {}

    fn error(&self, error: KafkaError, reason: &str) {
        // What follows " (after " is timing, which would make each report differ.
        let reason = self.shared.settings.redact(reason.split(" (after ").next().unwrap_or(reason));
        tracing::debug!(target: "librdkafka", "{reason}");
        match code_of(error) {
            Code::AllBrokersDown | Code::PartitionEOF => {}
            Code::BrokerTransportFailure
            | Code::Resolve
            | Code::SSL
            | Code::Authentication
            | Code::OperationTimedOut => {
                *self.shared.connection_error.lock() = Some((Instant::now(), reason));
            }
            code => {
                self.is_group_denied
                    .store(code == Code::GroupAuthorizationFailed, Ordering::Relaxed);
                (self.listener)(GroupEvent::Error(code, reason));
            }
        }
    }

    fn generate_oauth_token(&self, _: Option<&str>) -> Result<OAuthToken, Box<dyn Error>> {
        let Shared { settings, tokens, .. } = &*self.shared;
        let token = tokens.get(&settings.token_command, &settings.folder)?;
        Ok(OAuthToken {
            token: token.text,
            principal_name: "kollector".into(),
            lifetime_ms: token.expires,
        })
    }
}

impl ConsumerContext for Context {
    fn rebalance(
        &self,
        consumer: &BaseConsumer<Self>,
        kind: RDKafkaRespErr,
        list: &mut TopicPartitionList,
    ) {
        let is_assign = kind == RDKafkaRespErr::RD_KAFKA_RESP_ERR__ASSIGN_PARTITIONS;
        match (self.closing.load(Ordering::Relaxed), is_assign) {
            (false, true) => (self.listener)(GroupEvent::Assign(origins(list))),
            (false, false) => (self.listener)(GroupEvent::Revoke(origins(list))),
            (true, true) => _ = consumer.incremental_assign(list),
            (true, false) => _ = consumer.incremental_unassign(list),
        }
    }

    fn commit_callback(&self, overall: KafkaResult<()>, list: &TopicPartitionList) {
        let results =
            list.elements().into_iter().map(|it| it.error().and(overall.clone()).map_err(code_of));
        (self.listener)(GroupEvent::Committed(origins(list).into_iter().zip(results).collect()));
    }
}

impl ProducerContext for Context {
    type DeliveryOpaque = Box<Ticket>;

    fn delivery(&self, result: &DeliveryResult<'_>, ticket: Box<Ticket>) {
        match result {
            Ok(message) => ticket.succeed(message),
            Err((error, _)) => ticket.fail(code_of(error.clone())),
        }
    }
}
