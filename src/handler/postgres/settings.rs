//! The settings of the `postgres` handler.

use std::fmt;
use std::path::Path;

use super::server::Server;
use crate::config::{Setting, Table, Value};
use crate::expression::Expression;
use crate::model::Problem;

/// What a number counts, from 1970, where a column holds times.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum EpochUnit {
    /// `"s"`
    Seconds,
    /// `"ms"`
    Milliseconds,
    /// `"us"`
    Microseconds,
    /// `"ns"`
    Nanoseconds,
}

impl Setting for EpochUnit {
    fn read(value: &Value<'_>) -> Option<Self> {
        value.choice(&[
            ("s", Self::Seconds),
            ("ms", Self::Milliseconds),
            ("us", Self::Microseconds),
            ("ns", Self::Nanoseconds),
        ])
    }
}

/// The settings of [`Handler::postgres`](crate::Handler::postgres). Names are taken exactly as
/// they are written. Its `Debug` form shows no secret.
///
/// ```
/// use kollector::{Handler, PostgresOutput};
///
/// let mut table = PostgresOutput::new("postgres://shop@localhost/shop", "sales.orders")?;
/// table.upsert_key = vec!["order_id".into()];
/// let handler = Handler::postgres(table);
/// # Ok::<(), kollector::Problem>(())
/// ```
#[derive(Clone)]
pub struct PostgresOutput {
    pub(super) server: Server,
    /// The table's schema, unless the `search_path` finds it.
    pub schema: Option<String>,
    /// The table.
    pub table: String,
    /// The fields to write. If empty, all are, and each needs its column.
    pub columns: Vec<String>,
    /// The columns of a unique index. A record then replaces its row, and a tombstone deletes it.
    pub upsert_key: Vec<String>,
    /// A record for which this holds deletes its row too. It sees the value before `select`.
    pub delete_when: Option<Expression>,
    /// Without it, a time must be text.
    pub epoch_unit: Option<EpochUnit>,
    /// The most connections, and so transactions, at once.
    pub connections: usize,
}

impl PostgresOutput {
    /// Appends rows to `table`, which may be written `schema.table`.
    ///
    /// # Errors
    /// If the URL, or a file that it names, cannot be used.
    pub fn new(url: &str, table: &str) -> Result<Self, Problem> {
        let server = Server::at(url, Path::new(""))
            .map_err(|why| Problem::fatal(format!("the URL {why}")))?;
        Ok(Self::on(server, None, table))
    }

    fn on(server: Server, schema: Option<String>, table: &str) -> Self {
        let (schema, table) = split_name(schema, table);
        Self {
            server,
            schema,
            table,
            columns: Vec::new(),
            upsert_key: Vec::new(),
            delete_when: None,
            epoch_unit: None,
            connections: 4,
        }
    }

    pub(in crate::handler) fn read(table: &mut Table<'_>) -> Option<Self> {
        let server = Server::read(table);
        let name = table.required("table", "\"orders\"").as_ref().and_then(read_name);
        let schema = table.value("schema").as_ref().and_then(read_name);
        let [columns, upsert_key] = ["columns", "upsert_key"]
            .map(|key| table.value(key).and_then(|it| it.list(read_name)).unwrap_or_default());
        let (epoch_unit, connections) = (table.get("epoch_unit"), table.get("connections"));
        let delete_when = table.get("delete_when");
        let defaults = Self::on(server?, schema, &name?);
        Some(Self {
            columns,
            upsert_key,
            delete_when,
            epoch_unit,
            connections: connections.unwrap_or(defaults.connections),
            ..defaults
        })
    }

    /// A name in the table's schema, for SQL.
    pub(super) fn qualified(&self, name: &str) -> String {
        qualified(self.schema.as_deref(), name)
    }
}

pub(crate) fn read_name(value: &Value<'_>) -> Option<String> {
    value.parse("a name", "\"orders\"", |name| (!name.is_empty()).then(|| name.to_owned()))
}

/// Without a `schema`, the table may be written `schema.table`.
pub(crate) fn split_name(schema: Option<String>, table: &str) -> (Option<String>, String) {
    match (schema, table.split_once('.')) {
        (None, Some((schema, table))) => (Some(schema.to_owned()), table.to_owned()),
        (schema, _) => (schema, table.to_owned()),
    }
}

pub(crate) fn qualified(schema: Option<&str>, name: &str) -> String {
    schema.into_iter().chain([name]).map(quoted).collect::<Vec<_>>().join(".")
}

pub(crate) fn quoted(name: &str) -> String {
    format!("\"{}\"", name.replace('"', "\"\""))
}

impl fmt::Debug for PostgresOutput {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.debug_struct("PostgresOutput").field("table", &self.table).finish_non_exhaustive()
    }
}
