//! One job's connections, and the transaction that writes a call's records exactly once.

use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::Semaphore;

use super::connection::Connection;
use super::errors::{Cause, Trouble};
use super::plan::Plan;
use super::progress::{self, Progress};
use super::schema::{Description, Schema};
use super::{PostgresOutput, statements};
use crate::model::Report;
use crate::record::{Offset, Record};

/// Short, so that a lock is named as the cause before the call times out.
const LOCK_TIMEOUT: Duration = Duration::from_secs(5);

pub(super) struct Database {
    pub output: PostgresOutput,
    timeout: Duration,
    idle: Mutex<Vec<Connection>>,
    permits: Semaphore,
    schema: Mutex<Option<Arc<Schema>>>,
}

impl Database {
    pub fn new(output: &PostgresOutput, timeout: Duration) -> Self {
        let permits = Semaphore::new(output.connections.clamp(1, Semaphore::MAX_PERMITS));
        Self {
            output: output.clone(),
            timeout,
            idle: Mutex::default(),
            permits,
            schema: Mutex::default(),
        }
    }

    /// Only a connection that is known to be outside a transaction is used again.
    async fn with_connection<T>(
        &self,
        act: impl AsyncFnOnce(&mut Connection) -> Result<T, Trouble>,
    ) -> Result<T, Trouble> {
        let _permit = self.permits.acquire().await;
        let idle = std::iter::from_fn(|| self.idle.lock().pop()).find(|it| !it.client.is_closed());
        let mut connection = match idle {
            Some(connection) => connection,
            None => {
                let connection = Connection::to(&self.output.server).await?;
                progress::ensure_table(&connection.client, &self.output)
                    .await
                    .map_err(Trouble::not_about_rows)?;
                connection
            }
        };
        let result = act(&mut connection).await;
        let is_clean = match &result {
            Ok(_) => true,
            Err(Trouble { cause: Cause::BadRow | Cause::EarlyRow, .. }) => {
                connection.client.batch_execute("ROLLBACK").await.is_ok()
            }
            Err(_) => false,
        };
        self.idle.lock().extend(is_clean.then_some(connection));
        result
    }

    /// Starts a transaction in which the table's columns cannot change.
    async fn begin(
        &self,
        connection: &mut Connection,
        progress: &Progress,
    ) -> Result<Arc<Schema>, Trouble> {
        let millis = |time: Duration| time.as_millis().clamp(1, i32::MAX as u128);
        let (timeout, lock_timeout) =
            (millis(self.timeout), millis(LOCK_TIMEOUT.min(self.timeout / 2)));
        let (name, table) = (&progress.application_name, self.output.qualified(&self.output.table));
        // Kafka's commit follows ours, so ours must survive a crash.
        let begin = format!(
            "BEGIN ISOLATION LEVEL READ COMMITTED;
             SET LOCAL application_name = '{name}';
             SET LOCAL client_min_messages = error;
             SET LOCAL statement_timeout = {timeout};
             SET LOCAL idle_in_transaction_session_timeout = {timeout};
             SET LOCAL lock_timeout = {lock_timeout};
             SELECT set_config('synchronous_commit', 'on', true) WHERE current_setting('synchronous_commit') = 'off';
             LOCK TABLE ONLY {table} IN ROW EXCLUSIVE MODE"
        );
        connection.client.batch_execute(&begin).await?;
        let description = Description::fetch(connection, &table).await?;
        if let Some(schema) = self.schema.lock().clone().filter(|it| it.description == description)
        {
            return Ok(schema);
        }
        let schema = Arc::new(Schema::load(connection, description, &self.output).await?);
        Ok(self.schema.lock().insert(schema).clone())
    }

    /// Finds out whether the table can be written, and the next offset that it needs.
    pub async fn open(&self, progress: &Progress) -> Result<Option<Offset>, Trouble> {
        self.with_connection(async |connection| {
            let schema = self.begin(connection, progress).await?;
            statements::rehearse(connection, &schema).await?;
            let next_offset = progress.read(&connection.client).await?;
            connection.client.batch_execute("ROLLBACK").await?;
            Ok(next_offset)
        })
        .await
    }

    /// Does all that a write does but for the rows, and rolls it back.
    pub async fn check(&self, progress: &Progress) -> Result<(), Trouble> {
        let connection = &mut Connection::to(&self.output.server).await?;
        let schema = self.begin(connection, progress).await?;
        statements::rehearse(connection, &schema).await?;
        progress::ensure_table(&connection.client, &self.output).await?;
        progress.lock(connection).await?;
        Ok(connection.client.batch_execute("ROLLBACK").await?)
    }

    pub async fn write(&self, progress: &Progress, records: &[Record]) -> Result<Report, Trouble> {
        let written = self
            .with_connection(async |connection| self.transact(connection, progress, records).await)
            .await;
        if written.as_ref().is_err_and(|trouble| trouble.cause == Cause::Locked) {
            // The lock stays the reason, whether or not this helps.
            _ = self
                .with_connection(async |it| progress.evict(&it.client, self.timeout).await)
                .await;
        }
        written
    }

    async fn transact(
        &self,
        connection: &mut Connection,
        progress: &Progress,
        records: &[Record],
    ) -> Result<Report, Trouble> {
        let schema = self.begin(connection, progress).await.map_err(Trouble::not_about_rows)?;
        let next = progress.lock(connection).await.map_err(Trouble::not_about_rows)?;
        // Another owner may have written these, or a commit whose answer was lost.
        let known = records.partition_point(|record| record.offset < next);
        let Plan { groups, done, trouble } = Plan::new(&schema, &records[known..]);
        statements::write(connection, &schema, groups).await?;
        if let Some(last) = records[known..][..done].last() {
            progress.advance(connection, last.offset + 1).await.map_err(Trouble::not_about_rows)?;
        }
        // A deferred constraint can refuse it, and that too ends the transaction.
        if let Err(error) = connection.client.batch_execute("COMMIT").await {
            return Ok(Trouble::from(error).failure().into());
        }
        Ok(Report::Stopped { done: known + done, failure: trouble.map(Trouble::failure) })
    }
}
