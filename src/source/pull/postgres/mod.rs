//! The `postgres` source: a table's rows as JSON, in the order of a cursor.

mod horizon;
mod json;
mod layout;

use std::fmt;
use std::path::Path;
use std::pin::pin;
use std::time::Duration;

use futures_util::TryStreamExt;
use horizon::Horizon;
use layout::Layout;
use serde::{Deserialize, Serialize};
use tokio_postgres::Row;

use super::{Fetch, Fetcher, Page};
use crate::calendar::wall;
use crate::config::Table;
use crate::handler::postgres::{Cause, Connection, Server, Trouble, read_name, split_name};
use crate::model::Problem;
use crate::record::{ChunkBuilder, Parts};

/// A page ends after this much, at the next change of the cursor.
const PAGE_BYTES: usize = 16 << 20;
const CHUNK_BYTES: usize = 64 << 10;
const MAX_PAGE_BYTES: usize = 128 << 20;

/// The settings of [`PullSource::postgres`](crate::PullSource::postgres). Names are taken exactly
/// as they are written. Its `Debug` form shows no secret.
///
/// ```
/// use kollector::{Job, PostgresInput, PullSource};
///
/// let orders = PostgresInput::new("postgres://shop@localhost/shop", "orders", ["updated_at"])?;
/// let job = Job::new("changes").pull(PullSource::postgres(orders));
/// # Ok::<(), kollector::Problem>(())
/// ```
#[derive(Clone)]
pub struct PostgresInput {
    server: Server,
    /// The table's schema, unless the `search_path` finds it.
    pub schema: Option<String>,
    /// The table or view.
    pub table: String,
    /// The columns to order by. The first must rise with each write.
    pub cursor: Vec<String>,
    /// The columns of a record's key, which also picks its shard. If empty, the primary key.
    pub key: Vec<String>,
    /// The columns to read. If empty, all are.
    pub columns: Vec<String>,
    /// How long before its transaction begins a row's cursor may have been set.
    pub settle: Duration,
    /// Whether to take a cursor that does not look as if it rises, such as a UUID.
    pub trust_cursor: bool,
}

impl PostgresInput {
    /// Follows `table`, which may be written `schema.table`.
    ///
    /// # Errors
    /// If the URL, or a file that it names, cannot be used.
    pub fn new(
        url: &str,
        table: &str,
        cursor: impl IntoIterator<Item = impl Into<String>>,
    ) -> Result<Self, Problem> {
        let server = Server::at(url, Path::new(""))
            .map_err(|why| Problem::fatal(format!("the URL {why}")))?;
        Ok(Self::on(server, None, table, cursor.into_iter().map(Into::into).collect()))
    }

    fn on(server: Server, schema: Option<String>, table: &str, cursor: Vec<String>) -> Self {
        let (schema, table) = split_name(schema, table);
        let (key, columns, settle) = (Vec::new(), Vec::new(), Duration::from_secs(1));
        Self { server, schema, table, cursor, key, columns, settle, trust_cursor: false }
    }

    pub(super) fn read(table: &mut Table<'_>) -> Option<Self> {
        let server = Server::read(table);
        let name = table.required("table", "\"orders\"").as_ref().and_then(read_name);
        let schema = table.value("schema").as_ref().and_then(read_name);
        let cursor =
            table.required("cursor", "[\"updated_at\", \"id\"]").and_then(|it| it.list(read_name));
        let [key, columns] = ["key", "columns"]
            .map(|key| table.value(key).and_then(|it| it.list(read_name)).unwrap_or_default());
        let (settle, trust_cursor) =
            (table.get("settle"), table.get("trust_cursor").unwrap_or(false));
        let defaults = Self::on(server?, schema, &name?, cursor?);
        Some(Self {
            key,
            columns,
            trust_cursor,
            settle: settle.unwrap_or(defaults.settle),
            ..defaults
        })
    }
}

impl fmt::Debug for PostgresInput {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.debug_struct("PostgresInput").field("table", &self.table).finish_non_exhaustive()
    }
}

/// The checkpoint: the last row's place, and what gives that its meaning.
#[derive(Serialize, Deserialize)]
struct Place {
    order: String,
    after: Vec<String>,
}

pub(super) struct TableReader {
    input: PostgresInput,
    connection: Option<Connection>,
    /// From a pass's first fetch to its last.
    pass: Option<(Layout, Horizon)>,
    has_seen_future: bool,
}

impl TableReader {
    pub fn new(input: &PostgresInput) -> Self {
        Self { input: input.clone(), connection: None, pass: None, has_seen_future: false }
    }

    async fn connected(&mut self) -> Result<Connection, Trouble> {
        if let Some(connection) = self.connection.take() {
            return Ok(connection);
        }
        let connection = Connection::to(&self.input.server).await?;
        // The cursor goes through text. A cancelled fetch should end at the server too, if it can.
        let settings = "SET DateStyle = ISO; SET extra_float_digits = 3; SET jit = off";
        connection.client.batch_execute(settings).await?;
        _ = connection.client.batch_execute("SET client_connection_check_interval = 1000").await;
        Ok(connection)
    }

    async fn read(&mut self, fetch: Fetch) -> Result<Page, Trouble> {
        let (mut connection, pass) = (self.connected().await?, self.pass.take());
        let (layout, horizon) = match pass {
            Some((layout, horizon)) => (layout, Some(horizon)),
            None => (Layout::of(&mut connection, &self.input).await?, None),
        };
        let after = layout.place_in(fetch.checkpoint.as_deref(), fetch.shards)?;
        let horizon = match horizon {
            Some(horizon) => Some(horizon),
            None => {
                let (horizon, has_future) =
                    Horizon::find(&mut connection, &layout, &after, self.input.settle).await?;
                if has_future && !std::mem::replace(&mut self.has_seen_future, true) {
                    let why = "rows have a cursor in the future, in the session's time zone, and wait for their time";
                    tracing::warn!(job = fetch.origin.topic, "{why}");
                }
                horizon
            }
        };
        let Some(mut horizon) = horizon else {
            self.connection = Some(connection);
            return Ok(Page::default());
        };
        let page = match horizon.wait(&mut connection).await? {
            Ok(last) => read_page(&connection, &layout, &fetch, &after, last).await?,
            Err(hindrance) => {
                (self.connection, self.pass) = (Some(connection), Some((layout, horizon)));
                return Err(Trouble::new(Cause::Locked, hindrance));
            }
        };
        (self.connection, self.pass) =
            (Some(connection), page.has_more.then_some((layout, horizon)));
        Ok(page)
    }
}

async fn read_page(
    connection: &Connection,
    layout: &Layout,
    fetch: &Fetch,
    after: &[String],
    last: &str,
) -> Result<Page, Trouble> {
    let statement = connection.client.prepare(&layout.page_query(fetch, !after.is_empty())).await?;
    layout.check_types(statement.columns())?;
    let parameters: Vec<&str> =
        [last].into_iter().chain(after.iter().map(String::as_str)).collect();
    let mut rows = pin!(connection.client.query_raw(&statement, parameters).await?);
    let new_chunk = || {
        let mut chunk = ChunkBuilder::new(fetch.origin.clone(), 0, CHUNK_BYTES + CHUNK_BYTES / 16);
        chunk.is_compact_json = layout.writes_all_json();
        chunk
    };
    let (mut records, mut chunk, mut text) =
        (Vec::with_capacity(fetch.size), new_chunk(), Vec::new());
    let (mut previous, mut bytes, mut is_cut, timestamp) = (None::<Row>, 0, false, wall());
    while let Some(row) = rows.try_next().await? {
        is_cut = bytes > PAGE_BYTES && previous.as_ref().is_some_and(|it| !layout.ties(it, &row));
        if is_cut {
            break;
        } else if bytes > MAX_PAGE_BYTES {
            let why = "rows of over 128 MiB have the same cursor; add a unique column to `cursor`";
            return Err(Trouble::new(Cause::Setup, why));
        }
        text.clear();
        let (has_key, key_len) = (layout.append_key(&row, &mut text)?, text.len());
        layout.append_value(&row, &mut text)?;
        let (key, value) = text.split_at(key_len);
        let parts = Parts { offset: 0, timestamp, key: has_key.then_some(key), value: Some(value) };
        chunk.push(parts, std::iter::empty());
        if bytes % CHUNK_BYTES + text.len() >= CHUNK_BYTES {
            records.extend(std::mem::replace(&mut chunk, new_chunk()).finish());
        }
        (previous, bytes) = (Some(row), bytes + text.len());
    }
    records.extend(chunk.finish());
    let checkpoint = previous.map(|row| layout.checkpoint(&row, fetch.shards)).transpose()?;
    Ok(Page { has_more: is_cut || records.len() >= fetch.size, records, checkpoint })
}

impl Fetcher for TableReader {
    async fn fetch(&mut self, fetch: Fetch) -> Result<Page, Problem> {
        self.read(fetch).await.map_err(Trouble::problem)
    }

    async fn check(&mut self) -> Result<(), Problem> {
        let check = async {
            let mut connection = self.connected().await?;
            let layout = Layout::of(&mut connection, &self.input).await?;
            Horizon::find(&mut connection, &layout, &[], Duration::ZERO).await.map(drop)
        };
        check.await.map_err(Trouble::problem)
    }
}
