//! A client for the part of Confluent's schema registry API that readers need.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::RwLock;
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use serde::Deserialize;

use super::schema::Schema;
use crate::config::{Setting, Value};
use crate::handler::{HttpClient, HttpOutput, TlsFiles};
use crate::model::{Failure, FailureKind, Outcome, Problem};

/// For a schema with all its references.
const TIMEOUT: Duration = Duration::from_secs(10);
/// Calls that wait behind a failed request share its failure, if it is no older than this.
const FAILURE_LIFE: Duration = Duration::from_millis(200);
const MOST_SCHEMAS: usize = 10_000;
const MOST_REFERENCES: usize = 1000;
/// Other 404s may come from a wrong URL, which must reject no record.
const SCHEMA_NOT_FOUND: u32 = 40403;

/// A schema registry. Its `Debug` form shows no secret.
///
/// ```
/// let mut config = kollector::Config::new("shop");
/// config.registry = Some(kollector::Registry::new("http://127.0.0.1:8081")?);
/// # Ok::<(), kollector::Problem>(())
/// ```
#[derive(Clone, Debug)]
pub struct Registry(HttpOutput);

impl Registry {
    /// # Errors
    /// If it is no `http` or `https` URL.
    pub fn new(url: &str) -> Result<Self, Problem> {
        if url.contains(['{', '}']) {
            return Err(Problem::fatal("the URL holds a brace; percent-encode it"));
        }
        let mut server = HttpOutput::new(url)?;
        server.set_method("GET")?;
        server.set_header("accept", "application/vnd.schemaregistry.v1+json, application/json")?;
        Ok(Self(server))
    }

    /// Uses basic authentication.
    #[must_use]
    pub fn login(mut self, username: &str, password: &str) -> Self {
        self.0.log_in(username, password);
        self
    }

    /// Uses these certificates.
    #[must_use]
    pub fn tls(mut self, files: TlsFiles) -> Self {
        self.0.tls = files;
        self
    }
}

impl Setting for Registry {
    fn read(value: &Value<'_>) -> Option<Self> {
        let (mut table, example) = (value.table()?, "\"http://127.0.0.1:8081\"");
        let url = table.required("url", example);
        let registry =
            url.and_then(|it| it.parse("an http or https URL", example, |url| Self::new(url).ok()));
        let tls = table.get("tls").unwrap_or_default();
        match [table.get::<String>("username"), table.get("password")] {
            [Some(username), Some(password)] => {
                Some(registry?.tls(tls).login(&username, &password))
            }
            [None, None] => Some(registry?.tls(tls)),
            _ => value.refuse("has only half of a login", "give both `username` and `password`"),
        }
    }
}

#[derive(Deserialize)]
struct Reference {
    name: String,
    subject: String,
    version: i64,
}

#[derive(Deserialize)]
struct Entry {
    schema: String,
    /// Left out for Avro.
    #[serde(rename = "schemaType")]
    kind: Option<String>,
    references: Option<Vec<Reference>>,
}

#[derive(Deserialize)]
struct Refusal {
    error_code: u32,
}

/// A schema, or why it cannot be used. Under one id it never changes.
type Known = Result<Arc<dyn Schema>, String>;

pub(super) struct Schemas {
    client: HttpClient,
    known: RwLock<HashMap<u32, Known>>,
    /// Requests take turns. It holds the last one's id and failure, if it met one.
    turn: tokio::sync::Mutex<Option<(Instant, u32, Failure)>>,
}

/// `references` are names and texts, each after those that it needs itself.
#[cfg_attr(not(any(feature = "avro", feature = "protobuf")), expect(unused_variables))]
fn parse(entry: &Entry, references: &[(String, String)]) -> Known {
    let text = &entry.schema;
    match entry.kind.as_deref().unwrap_or("AVRO") {
        #[cfg(feature = "avro")]
        "AVRO" => super::avro::parse(text, references),
        #[cfg(feature = "protobuf")]
        "PROTOBUF" => super::protobuf::parse(text, references),
        kind => Err(format!("it is of the type {kind:.20}")),
    }
}

impl Schemas {
    pub fn new(registry: &Registry) -> Self {
        Self {
            client: HttpClient::new(&registry.0, TIMEOUT),
            known: RwLock::default(),
            turn: Default::default(),
        }
    }

    pub fn get(&self, id: u32) -> Option<Known> {
        self.known.read().get(&id).cloned()
    }

    fn outage(&self, why: impl std::fmt::Display) -> Failure {
        let mut outage =
            Failure::unavailable(format_args!("the schema registry cannot be used: {why}"));
        outage.precedes_handler = true;
        outage
    }

    /// `None` if the registry says that it has no such schema.
    async fn ask(&self, path: &str) -> Result<Option<Entry>, Failure> {
        let (status, body) = self.client.get(path).await.map_err(|why| self.outage(why))?;
        match (status.as_u16(), serde_json::from_slice(&body)) {
            (200, Ok(entry)) => Ok(Some(entry)),
            (404, _)
                if serde_json::from_slice(&body)
                    .is_ok_and(|it: Refusal| it.error_code == SCHEMA_NOT_FOUND) =>
            {
                Ok(None)
            }
            _ => Err(self.outage(format_args!(
                "{} answered {status} with no schema for {path}",
                self.client.origin()
            ))),
        }
    }

    async fn fetch(&self, id: u32) -> Result<Known, Failure> {
        let unknown =
            || Failure::reject(format_args!("the registry has no schema with the id {id}"));
        // Ids have 31 bits, and a registry answers a larger one as it does a wrong path.
        i32::try_from(id).map_err(|_| unknown())?;
        let mut entry = self.ask(&format!("/schemas/ids/{id}")).await?.ok_or_else(unknown)?;
        let (mut texts, mut seen) = (Vec::new(), HashSet::new());
        // Each with its name and text, and the references that it has yet to get.
        let mut open = vec![(None, entry.references.take().unwrap_or_default())];
        while let Some((own, wanted)) = open.last_mut() {
            let Some(Reference { name, subject, version }) = wanted.pop() else {
                texts.extend(own.take());
                open.pop();
                continue;
            };
            if seen.len() == MOST_REFERENCES {
                return Ok(Err(format!("its schema {id} has over {MOST_REFERENCES} references")));
            } else if seen.insert(name.clone()) {
                let subject = utf8_percent_encode(&subject, NON_ALPHANUMERIC);
                // Old records may need a version that has since been deleted softly.
                let path = format!("/subjects/{subject}/versions/{version}?deleted=true");
                let found = self
                    .ask(&path)
                    .await?
                    .ok_or_else(|| self.outage(format_args!("it lacks {path}")))?;
                open.push((Some((name, found.schema)), found.references.unwrap_or_default()));
            }
        }
        Ok(parse(&entry, &texts).map_err(|why| format!("its schema {id} cannot be used: {why}")))
    }

    async fn in_time<T>(
        &self,
        request: impl Future<Output = Result<T, Failure>>,
    ) -> Result<T, Failure> {
        let late = |_| {
            self.outage(format_args!(
                "{} has not answered within {TIMEOUT:?}",
                self.client.origin()
            ))
        };
        tokio::time::timeout(TIMEOUT, request).await.map_err(late)?
    }

    pub async fn learn(&self, id: u32) -> Outcome {
        let mut last = self.turn.lock().await;
        if self.get(id).is_some() {
            return Ok(());
        } else if let Some((time, failed, failure)) = &*last
            && time.elapsed() < FAILURE_LIFE
            && (*failed == id || failure.kind() == FailureKind::Unavailable)
        {
            return Err(failure.clone());
        }
        let fetched = self.in_time(self.fetch(id)).await;
        *last = fetched.as_ref().err().map(|failure| (Instant::now(), id, failure.clone()));
        let (schema, mut known) = (fetched?, self.known.write());
        if known.len() == MOST_SCHEMAS {
            known.clear();
        }
        known.insert(id, schema);
        Ok(())
    }

    /// Any answer about a schema will do, also that there is none.
    pub async fn check(&self) -> Outcome {
        self.in_time(self.ask("/schemas/ids/1")).await.map(drop)
    }
}
