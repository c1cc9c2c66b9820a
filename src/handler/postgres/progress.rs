//! The table that keeps each stream's next offset, in the same transactions as its rows.

use std::time::Duration;

use sha2::{Digest, Sha256};
use tokio_postgres::types::ToSql;
use tokio_postgres::{Client, Row};

use super::PostgresOutput;
use super::connection::Connection;
use super::errors::{Cause, Trouble};
use crate::model::Stream;
use crate::record::Offset;

const FORMAT_VERSION: i16 = 1;
const KEY: &str = "target, consumer_group, topic, topic_id, partition";

fn table_of(output: &PostgresOutput) -> String {
    output.qualified("kollector_progress")
}

/// Needs no right to create anything once the table exists.
pub(super) async fn ensure_table(client: &Client, output: &PostgresOutput) -> Result<(), Trouble> {
    let table = table_of(output);
    if client.query_one_scalar("SELECT to_regclass($1) IS NOT NULL", &[&table]).await? {
        return Ok(());
    }
    // `IF NOT EXISTS` alone fails when two copies start together.
    let create = format!(
        "SELECT pg_advisory_xact_lock(hashtext('kollector_progress'));
         SET LOCAL client_min_messages = warning;
         CREATE TABLE IF NOT EXISTS {table} (
             target text, consumer_group text, topic text, topic_id text, partition integer,
             version smallint NOT NULL, next_offset bigint NOT NULL, PRIMARY KEY ({KEY}))"
    );
    let refused =
        |error| Trouble::from(error).explained(|why| format!("cannot create {table}: {why}"));
    client.batch_execute(&create).await.map_err(refused)
}

/// One stream's row.
pub(super) struct Progress {
    table: String,
    key: ([String; 4], i32),
    /// What the stream's transactions are called in `pg_stat_activity`.
    pub application_name: String,
}

fn next_offset(row: &Row) -> Result<Offset, Trouble> {
    if row.try_get::<_, i16>("version")? != FORMAT_VERSION {
        return Err(Trouble::new(Cause::Setup, "a later release has written `kollector_progress`"));
    }
    Ok(row.try_get("next_offset")?)
}

impl Progress {
    pub fn new(output: &PostgresOutput, stream: &Stream) -> Self {
        let Stream { group, topic, partition, incarnation, .. } = stream.clone();
        let (table, names) =
            (table_of(output), [output.table.clone(), group, topic, format!("{incarnation:032x}")]);
        let hash = Sha256::digest(format!("{table}/{}/{partition}", names.join("/")));
        let tag = u64::from_be_bytes(*hash.first_chunk().expect("it has 32 bytes"));
        Self { table, key: (names, partition), application_name: format!("kollector {tag:016x}") }
    }

    fn parameters<'a>(&'a self, more: Option<&'a Offset>) -> Vec<&'a (dyn ToSql + Sync)> {
        let (names, partition) = &self.key;
        let names = names.iter().map(|name| name as _);
        names.chain([partition as _]).chain(more.map(|offset| offset as _)).collect()
    }

    /// It takes no lock, so the answer may be behind; [`Self::lock`] never is.
    pub async fn read(&self, client: &Client) -> Result<Option<Offset>, Trouble> {
        let sql = format!(
            "SELECT version, next_offset FROM {} WHERE ({KEY}) = ($1, $2, $3, $4, $5)",
            self.table
        );
        client.query_opt(&sql, &self.parameters(None)).await?.as_ref().map(next_offset).transpose()
    }

    /// Holds the row until the transaction ends, and returns the next offset that the table needs.
    pub async fn lock(&self, connection: &mut Connection) -> Result<Offset, Trouble> {
        let sql = format!(
            "INSERT INTO {} AS kept ({KEY}, version, next_offset) VALUES ($1, $2, $3, $4, $5, {FORMAT_VERSION}, 0) \
             ON CONFLICT ({KEY}) DO UPDATE SET version = kept.version RETURNING version, next_offset",
            self.table
        );
        let statement = connection.prepared(&sql).await?;
        next_offset(&connection.client.query_one(&statement, &self.parameters(None)).await?)
    }

    pub async fn advance(&self, connection: &mut Connection, next: Offset) -> Result<(), Trouble> {
        let sql = format!(
            "UPDATE {} SET next_offset = $6 WHERE ({KEY}) = ($1, $2, $3, $4, $5)",
            self.table
        );
        let statement = connection.prepared(&sql).await?;
        connection.client.execute(&statement, &self.parameters(Some(&next))).await?;
        Ok(())
    }

    /// Ends this stream's transactions that have outlasted `timeout`. The server's own timeouts
    /// do not reach one whose client froze in the middle of a `COPY`.
    pub async fn evict(&self, client: &Client, timeout: Duration) -> Result<(), Trouble> {
        let sql = "SELECT pg_terminate_backend(pid) FROM pg_stat_activity \
                   WHERE datname = current_database() AND application_name = $1 \
                   AND xact_start < now() - make_interval(secs => $2)";
        client.execute(sql, &[&self.application_name, &timeout.as_secs_f64()]).await?;
        Ok(())
    }
}
