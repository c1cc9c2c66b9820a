//! How to reach Kafka.

use std::collections::BTreeMap;
use std::fmt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use rdkafka::ClientConfig;
use rdkafka::config::RDKafkaLogLevel;
use rdkafka::error::KafkaError;

use super::properties::{CLASSIC_ONLY, FIXED, Role, canonical, defaults, is_secret};
use crate::config::{Secrets, Setting, Value};
use crate::model::Problem;

const SESSION_TIMEOUT: &str = "session.timeout.ms";

/// How to reach Kafka. Its `Debug` form shows no property's value.
///
/// ```
/// let mut config = kollector::Config::new("shop");
/// config.kafka.brokers = vec!["kafka-1:9093".into()];
/// config.kafka.set_property("security.protocol", "ssl")?;
/// # Ok::<(), kollector::Problem>(())
/// ```
#[derive(Clone)]
pub struct KafkaSettings {
    /// Any of the cluster's brokers, as `host:port`.
    pub brokers: Vec<String>,
    /// A program and its arguments, which print an OAUTHBEARER token. Empty for none.
    pub token_command: Vec<String>,
    /// Where `token_command` runs.
    pub(super) folder: PathBuf,
    /// The demo's broker gives the markers of transactions no checksum.
    pub(crate) is_embedded: bool,
    properties: BTreeMap<String, String>,
}

impl Default for KafkaSettings {
    fn default() -> Self {
        Self {
            brokers: vec!["127.0.0.1:9092".into()],
            token_command: Vec::new(),
            folder: ".".into(),
            is_embedded: false,
            properties: BTreeMap::new(),
        }
    }
}

impl fmt::Debug for KafkaSettings {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut fields = out.debug_struct("KafkaSettings");
        fields.field("brokers", &self.brokers).field("properties", &self.properties.keys());
        fields.finish_non_exhaustive()
    }
}

/// What is wrong with a property, and how to mend it.
type Refusal = (String, String);

impl KafkaSettings {
    /// Sets one of librdkafka's properties, for all clients.
    ///
    /// # Errors
    /// If librdkafka refuses it, or it would break one of Kollector's promises.
    pub fn set_property(&mut self, name: &str, value: &str) -> Result<(), Problem> {
        self.set(name, value)
            .map_err(|(problem, fix)| Problem::fatal(format!("`{name}` {problem}; {fix}")))
    }

    fn set(&mut self, name: &str, value: &str) -> Result<(), Refusal> {
        let name = canonical(name);
        if let Some(fixed) = FIXED.iter().find(|fixed| fixed.name == name) {
            let agrees = fixed.setting.is_some_and(|(_, ours)| ours.eq_ignore_ascii_case(value));
            let refusal = (format!("cannot be changed: {}", fixed.reason), "remove it".into());
            return if agrees { Ok(()) } else { Err(refusal) };
        }
        if let Err(error) = ClientConfig::new().set(name, value).create_native_config() {
            let why = match error {
                KafkaError::ClientConfig(_, why, ..) => {
                    why.replace(&format!("\"{value}\""), "given")
                }
                _ => "it holds a NUL character".into(),
            };
            let fix = "see CONFIGURATION.md of librdkafka, whose names differ from Java's";
            return Err((format!("is refused by librdkafka: {why}"), fix.into()));
        }
        self.properties.insert(name.to_owned(), value.to_owned());
        Ok(())
    }

    /// Settings that are each valid, but not together.
    pub(super) fn conflict(&self) -> Option<(&'static str, &'static str)> {
        let (has_token, protocol) =
            (!self.token_command.is_empty(), self.properties.get("security.protocol"));
        let uses_sasl = protocol.map_or(has_token, |it| it.to_lowercase().starts_with("sasl"));
        let has_login = has_token || self.properties.keys().any(|name| name.starts_with("sasl."));
        if has_login && protocol.is_none() && !uses_sasl {
            Some(("has a login that would not be used", "set `security.protocol` to \"sasl_ssl\""))
        } else if uses_sasl && !has_token && !self.properties.contains_key("sasl.mechanism") {
            Some((
                "names no SASL mechanism",
                "set `sasl.mechanism` to \"PLAIN\" or \"SCRAM-SHA-512\"",
            ))
        } else {
            None
        }
    }

    pub(super) fn is_debugging(&self) -> bool {
        self.properties.contains_key("debug")
    }

    pub(super) fn uses_classic_protocol(&self) -> bool {
        self.properties.get("group.protocol").is_none_or(|it| it.eq_ignore_ascii_case("classic"))
    }

    pub(super) fn session_timeout(&self) -> Duration {
        let usual = || defaults(Role::Consumer).find(|it| it.0 == SESSION_TIMEOUT).map(|it| it.1);
        let millis = self.properties.get(SESSION_TIMEOUT).map(String::as_str).or_else(usual);
        Duration::from_millis(millis.and_then(|it| it.parse().ok()).unwrap_or(0).max(1000))
    }

    /// `own` are defaults for this one client.
    pub(super) fn client_config(
        &self,
        role: Role,
        client_id: &str,
        own: &[(&str, String)],
    ) -> ClientConfig {
        let mut config = ClientConfig::new();
        config.set("client.id", client_id).set("bootstrap.servers", self.brokers.join(","));
        if !self.token_command.is_empty() {
            config.set("security.protocol", "sasl_ssl").set("sasl.mechanism", "OAUTHBEARER");
        }
        let own = own.iter().map(|(name, value)| (*name, value.as_str()));
        let users = self.properties.iter().map(|(name, value)| (name.as_str(), value.as_str()));
        let fixed = FIXED
            .iter()
            .filter_map(|it| Some((it.name, it.setting.filter(|(of, _)| *of == role)?.1)));
        for (name, value) in defaults(role).chain(own).chain(users).chain(fixed) {
            config.set(name, value);
        }
        if role == Role::Consumer {
            // For a consumer this is a floor under `fetch.max.bytes`, and the most room that it
            // makes for an lz4 batch before it must grow and copy that.
            let fetch = config.get("fetch.max.bytes").and_then(|it| it.parse::<u32>().ok());
            config.set(
                "message.max.bytes",
                fetch.unwrap_or(0).clamp(1000, 1_000_000_000).to_string(),
            );
            // Only this log tells in time that a topic was recreated.
            let debug =
                config.get("debug").map_or("metadata".into(), |own| format!("metadata,{own}"));
            config.set("debug", debug);
        }
        if self.is_embedded {
            config.remove("check.crcs");
        }
        if !self.uses_classic_protocol() {
            CLASSIC_ONLY.iter().for_each(|name| _ = config.remove(name));
        }
        config.set_log_level(if config.get("debug").is_some() {
            RDKafkaLogLevel::Debug
        } else {
            RDKafkaLogLevel::Warning
        });
        config
    }

    /// For text from librdkafka or a broker, which may echo what it was given.
    pub(super) fn redact(&self, text: &str) -> String {
        let secrets = self.properties.iter().filter(|(name, _)| is_secret(name));
        secrets.map(|(_, value)| value).collect::<Secrets>().redact(text)
    }

    /// Unquoted, `a.b = 1` is a nested table in TOML; here it means the property `a.b`.
    fn read_properties<'a>(
        &mut self,
        prefix: &str,
        value: &Value<'a>,
        classic: &mut Vec<Value<'a>>,
    ) {
        for (key, value) in value.table().map(|table| table.entries()).unwrap_or_default() {
            let name = format!("{prefix}{key}");
            if value.is_table() {
                self.read_properties(&format!("{name}."), &value, classic);
                continue;
            }
            let Some(mut text) = value.text() else { continue };
            if name.starts_with("ssl.") && name.ends_with(".location") && text != "probe" {
                text = value.folder().join(text).to_string_lossy().into_owned();
                if !Path::new(&text).exists() {
                    value.mistake(
                        "names a file that does not exist",
                        "give its path from this file's folder",
                    );
                }
            }
            if let Err((problem, fix)) = self.set(&name, &text) {
                value.mistake(problem, fix);
            } else if CLASSIC_ONLY.contains(&name.as_str()) {
                classic.push(value);
            }
        }
    }
}

fn read_brokers(list: &str) -> Option<Vec<String>> {
    let is_address = |broker: &String| {
        let port = broker
            .rsplit_once(':')
            .filter(|_| !broker.ends_with(']'))
            .map_or("9092", |(_, port)| port);
        !broker.is_empty() && !broker.contains([' ', '@', '/']) && port.parse::<u16>().is_ok()
    };
    let brokers: Vec<String> = list.split(',').map(|broker| broker.trim().to_owned()).collect();
    brokers.iter().all(is_address).then_some(brokers)
}

impl Setting for KafkaSettings {
    fn read(value: &Value<'_>) -> Option<Self> {
        let mut table = value.table()?;
        let mut kafka = Self { folder: value.folder().to_owned(), ..Self::default() };
        if let Some(brokers) = table.value("brokers") {
            let read = |item: &Value<'_>| {
                item.parse("hosts with their ports", "[\"kafka-1:9092\"]", read_brokers)
            };
            kafka.brokers = brokers.list(read).unwrap_or_default().concat();
        }
        table.update("token_command", &mut kafka.token_command);
        let mut classic = Vec::new();
        if let Some(properties) = table.value("properties") {
            kafka.read_properties("", &properties, &mut classic);
            if let Some((problem, fix)) = kafka.conflict() {
                properties.mistake(problem, fix);
            }
        }
        for value in classic.iter().filter(|_| !kafka.uses_classic_protocol()) {
            value.mistake(
                "is the broker's to set when `group.protocol` is \"consumer\"",
                "remove it",
            );
        }
        Some(kafka)
    }
}
