//! A connection, and the statements that it has prepared.

use foldhash::HashMap;
use tokio::task::JoinSet;
use tokio_postgres::{Client, Statement};

use super::errors::Trouble;
use super::server::Server;

/// Each combination of fields has its own `COPY`.
const MAX_STATEMENTS: usize = 64;

/// Dropping it rolls back its transaction.
pub(crate) struct Connection {
    pub client: Client,
    statements: HashMap<String, Statement>,
    _tasks: JoinSet<()>,
}

impl Connection {
    pub async fn to(server: &Server) -> Result<Self, Trouble> {
        let (client, _tasks) = server.connect().await.map_err(Trouble::not_about_rows)?;
        Ok(Self { client, statements: HashMap::default(), _tasks })
    }

    pub async fn prepared(&mut self, sql: &str) -> Result<Statement, Trouble> {
        if let Some(statement) = self.statements.get(sql) {
            return Ok(statement.clone());
        } else if self.statements.len() == MAX_STATEMENTS {
            self.statements.clear();
        }
        let statement = self.client.prepare(sql).await?;
        self.statements.insert(sql.to_owned(), statement.clone());
        Ok(statement)
    }
}
