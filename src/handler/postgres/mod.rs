//! The `postgres` handler: a row for each record, exactly once.

mod connection;
mod database;
mod errors;
mod plan;
mod progress;
mod row;
mod schema;
mod server;
mod settings;
mod statements;
mod values;

use std::sync::Arc;
use std::time::Duration;

pub(crate) use connection::Connection;
use database::Database;
pub(crate) use errors::{Cause, Trouble};
use progress::Progress;
pub(crate) use server::Server;
pub use settings::{EpochUnit, PostgresOutput};
pub(crate) use settings::{qualified, quoted, read_name, split_name};
pub(crate) use values::MICROS_SINCE_1970;

use super::Setup;
use crate::model::{
    Acks, BoxFuture, Calls, Destination, Failure, Limits, Opened, Problem, Report, Sink, Stream,
};
use crate::record::{Format, Origin, Record, split_object};

const OPEN_TIMEOUT: Duration = Duration::from_secs(15);

pub(super) struct Postgres(Arc<Database>);

impl Postgres {
    pub fn new(output: &PostgresOutput, setup: &Setup<'_>) -> Self {
        Self(Arc::new(Database::new(output, setup.policy.timeout)))
    }

    async fn in_time<T>(
        &self,
        act: impl Future<Output = Result<T, Trouble>>,
    ) -> Result<T, Problem> {
        let silent = |_| {
            Problem::passing(format!(
                "PostgreSQL at {} does not answer",
                self.0.output.server.address()
            ))
        };
        tokio::time::timeout(OPEN_TIMEOUT, act).await.map_err(silent)?.map_err(Trouble::problem)
    }

    fn preview_row(&self, record: &Record) -> Result<String, Failure> {
        let output = &self.0.output;
        let table = output.qualified(&output.table);
        let Some(value) = record.value().filter(|_| !row::is_deletion(record)) else {
            let named = record.value().filter(|value| value.starts_with(b"{")).or(record.key());
            let key = String::from_utf8_lossy(named.unwrap_or_default());
            let refusal = || Failure::reject(row::NULL_VALUE);
            return output
                .upsert_key
                .first()
                .map(|_| format!("delete from {table}: {key}"))
                .ok_or_else(refusal);
        };
        let mut fields = Vec::new();
        split_object(value, &mut fields)?;
        let is_listed =
            |name: &str| output.columns.iter().chain(&output.upsert_key).any(|it| it == name);
        fields.retain(|(name, _)| output.columns.is_empty() || is_listed(name));
        let cells: Vec<_> = fields.iter().map(|(name, json)| format!("{name} = {json}")).collect();
        let verb = if output.upsert_key.is_empty() { "insert" } else { "upsert" };
        Ok(format!("{verb} into {table}: {}", cells.join(", ")))
    }
}

impl Destination for Postgres {
    fn limits(&self) -> Limits {
        Limits {
            max_calls: self.0.output.connections.max(1),
            sequential: true,
            timeout_is_outage: true,
            ..Limits::new(Calls::Batch { max_records: 16_384, max_bytes: 4 << 20 })
        }
    }

    fn open(&self, stream: &Stream, _: Acks) -> BoxFuture<'_, Result<Opened, Problem>> {
        let progress = Progress::new(&self.0.output, stream);
        Box::pin(async {
            let next_offset = self.in_time(self.0.open(&progress)).await?;
            Ok(Opened {
                sink: Arc::new(Inserter { database: self.0.clone(), progress }),
                next_offset,
            })
        })
    }

    fn check(&self) -> BoxFuture<'_, Result<(), Problem>> {
        let nobodys = Stream::new("", &Origin::default(), fastrand::u128(..), Format::Bytes);
        let progress = Progress::new(&self.0.output, &nobodys);
        Box::pin(async move { self.in_time(self.0.check(&progress)).await })
    }

    fn preview(&self, _: &Stream, records: &[Record]) -> Result<String, Failure> {
        let rows: Result<Vec<_>, _> = records.iter().map(|it| self.preview_row(it)).collect();
        Ok(rows?.join("\n"))
    }
}

struct Inserter {
    database: Arc<Database>,
    progress: Progress,
}

impl Sink for Inserter {
    fn call<'a>(&'a self, records: &'a [Record]) -> BoxFuture<'a, Report> {
        Box::pin(async {
            let written = self.database.write(&self.progress, records).await;
            written.unwrap_or_else(|trouble| trouble.failure().into())
        })
    }
}
