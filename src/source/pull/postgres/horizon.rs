//! How far a table can be read without passing a row that has yet to be committed.
//!
//! Such a row got its cursor before the newest visible row was seen, or else a higher one. So its
//! transaction was open then, or within `settle`. Once those have all ended, the newest is safe.

use std::time::Duration;

use tokio::time::{Instant, sleep, sleep_until};

use super::layout::Layout;
use crate::handler::postgres::{Cause, Connection, Trouble};

const LOOK_AGAIN: Duration = Duration::from_millis(20);
/// A wait for longer deserves a reason.
const PATIENCE: Duration = Duration::from_secs(5);

/// Also those that have written nothing yet, since `now()` is a transaction's start. Any user may
/// see these columns. Vacuums have no user.
const OPEN: &str = "\
    SELECT 'that of process ' || pid || ' (' || virtualxid || ')' \
    FROM pg_locks JOIN pg_stat_activity USING (pid) \
    WHERE locktype = 'virtualxid' AND mode = 'ExclusiveLock' AND pid <> pg_backend_pid() \
        AND datname = current_database() AND usesysid IS NOT NULL";
/// An open transaction can end by becoming one of these.
const PREPARED: &str = "\
    SELECT 'the prepared one ' || transaction FROM pg_prepared_xacts WHERE database = current_database()";

pub(super) struct Horizon {
    /// The newest visible row's first cursor column, as text.
    last: String,
    settled_at: Instant,
    /// The queries whose transactions are yet to be awaited, and what is left of the first one's.
    stages: &'static [&'static str],
    awaited: Option<Vec<String>>,
}

impl Horizon {
    /// `None` if there is no row `after` that place. Also returns whether any is in the future.
    pub async fn find(
        connection: &mut Connection,
        layout: &Layout,
        after: &[String],
        settle: Duration,
    ) -> Result<(Option<Self>, bool), Trouble> {
        let statement = connection.client.prepare(&layout.horizon_query(!after.is_empty())).await?;
        let parameters = Vec::from_iter(after.iter().map(|it| it as _));
        let row = connection.client.query_one(&statement, &parameters).await?;
        let refuse = |why: &str| Err(Trouble::new(Cause::Setup, why));
        if row.try_get(1)? {
            return refuse(
                "a standby cannot tell which rows are yet to be committed; name the primary",
            );
        } else if row.try_get(2)? {
            return refuse("a column of `cursor` is null in some rows, which would be missed");
        } else if row.try_get(3)? {
            return refuse(
                "the cursor's sequence is behind the checkpoint, so new rows would be missed; start over with `kollector seek JOB --to earliest`",
            );
        }
        let settled_at = Instant::now() + settle;
        let horizon = |last| Self { last, settled_at, stages: &[OPEN, PREPARED], awaited: None };
        Ok((row.try_get::<_, Option<String>>(0)?.map(horizon), row.try_get(4)?))
    }

    /// Returns the cursor up to which all is committed, or what it is still waiting for.
    pub async fn wait(
        &mut self,
        connection: &mut Connection,
    ) -> Result<Result<&str, String>, Trouble> {
        sleep_until(self.settled_at).await;
        let began = Instant::now();
        while let [query, later @ ..] = self.stages {
            let statement = connection.prepared(query).await?;
            let rows = connection.client.query(&statement, &[]).await?;
            let open: Vec<String> = rows.iter().map(|row| row.get(0)).collect();
            let awaited = self.awaited.get_or_insert_with(|| open.clone());
            awaited.retain(|it| open.contains(it));
            match awaited.first() {
                None => (self.stages, self.awaited) = (later, None),
                Some(it) if began.elapsed() > PATIENCE => {
                    return Ok(Err(format!(
                        "an open transaction could still add earlier rows: {it}"
                    )));
                }
                Some(_) => sleep(LOOK_AGAIN.max(began.elapsed() / 8)).await,
            }
        }
        Ok(Ok(&self.last))
    }
}
