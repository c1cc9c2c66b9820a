use kollector::{Handler, Job, PostgresOutput};
use tokio_postgres::{Client, NoTls, SimpleQueryMessage};

use super::{Proxy, quick_retry};

/// A schema of one test, first on its client's `search_path`.
pub struct Database {
    server: String,
    pub schema: String,
    pub client: Client,
}

pub fn server_url() -> String {
    std::env::var("TEST_POSTGRES").expect("this test needs PostgreSQL: run it with scripts/test")
}

pub fn server_address() -> String {
    server_url().split(['@', '/']).nth(3).unwrap().to_owned()
}

impl Database {
    pub async fn new(setup: &str) -> Self {
        Self::at(server_url(), setup).await
    }

    /// In a database of its own, since a pull source waits for all open transactions there.
    pub async fn alone(setup: &str) -> Self {
        let name = format!("test_{:016x}", fastrand::u64(..));
        Self::new("").await.rows(&format!("CREATE DATABASE {name}")).await;
        Self::at(format!("{}/{name}", server_url().rsplit_once('/').unwrap().0), setup).await
    }

    async fn at(server: String, setup: &str) -> Self {
        let database = Self::connect(server, format!("test_{:016x}", fastrand::u64(..))).await;
        database.rows(&format!("CREATE SCHEMA {}; {setup}", database.schema)).await;
        database
    }

    async fn connect(server: String, schema: String) -> Self {
        let (client, connection) = tokio_postgres::connect(&server, NoTls).await.unwrap();
        tokio::spawn(connection);
        client
            .batch_execute(&format!("SET search_path = {schema}; SET TimeZone = UTC"))
            .await
            .unwrap();
        Self { server, schema, client }
    }

    /// A second connection.
    pub async fn another(&self) -> Self {
        Self::connect(self.server.clone(), self.schema.clone()).await
    }

    pub fn url(&self) -> String {
        format!("{}?sslmode=disable&options=-csearch_path%3D{}", self.server, self.schema)
    }

    pub fn url_through(&self, proxy: &Proxy) -> String {
        self.url().replace(&server_address(), &proxy.address)
    }

    pub fn output(&self, table: &str) -> PostgresOutput {
        PostgresOutput::new(&self.url(), table).unwrap()
    }

    /// Each row's cells, joined by `|`.
    pub async fn rows(&self, sql: &str) -> Vec<String> {
        let show = |message| {
            let SimpleQueryMessage::Row(row) = message else { return None };
            Some(
                (0..row.len())
                    .map(|index| row.get(index).unwrap_or("NULL"))
                    .collect::<Vec<_>>()
                    .join("|"),
            )
        };
        self.client.simple_query(sql).await.unwrap().into_iter().filter_map(show).collect()
    }

    pub async fn count(&self, table: &str) -> usize {
        self.rows(&format!("SELECT count(*) FROM {table}")).await[0].parse().unwrap()
    }
}

pub fn storing(output: PostgresOutput) -> Job {
    Job::new("job").handler(Handler::postgres(output)).retry(quick_retry(2))
}
