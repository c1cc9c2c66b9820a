//! What the `postgres` jobs write to, in the server of `scripts/postgres`.

use futures_util::TryStreamExt;
use tokio_postgres::{Client, NoTls};

use crate::proxy::Proxy;
use crate::tape::{Mark, since_start, tape};

const SCHEMA: &str = "faults";

pub struct Table {
    url: String,
    server: String,
    pub proxy: Proxy,
}

impl Table {
    pub async fn create(url: &str) -> Self {
        let server = url.split(['@', '/']).nth(3).expect("the URL names a user").to_owned();
        let this = Self { url: url.into(), proxy: Proxy::to(&server).await, server };
        this.run(&format!(
            "DROP SCHEMA IF EXISTS {SCHEMA} CASCADE; CREATE SCHEMA {SCHEMA};
             CREATE TABLE {SCHEMA}.effects (stream int, number int, place bigserial)"
        ))
        .await;
        this
    }

    /// Without TLS, so that the proxy can tell one statement from another.
    pub fn proxied_url(&self) -> String {
        let url = self.url.replace(&self.server, &self.proxy.address);
        format!("{url}?sslmode=disable&options=-csearch_path%3D{SCHEMA}")
    }

    pub async fn try_connect(&self) -> Result<Client, tokio_postgres::Error> {
        let (client, connection) = tokio_postgres::connect(&self.url, NoTls).await?;
        tokio::spawn(connection);
        Ok(client)
    }

    pub async fn connect(&self) -> Client {
        self.try_connect().await.unwrap()
    }

    pub async fn run(&self, sql: &str) {
        self.connect().await.batch_execute(sql).await.unwrap();
    }

    /// Reads and removes the rows. Each took effect when its transaction committed.
    pub async fn sweep(&self) {
        let sql = format!(
            "WITH swept AS (DELETE FROM {SCHEMA}.effects RETURNING *, xmin AS writer)
             SELECT stream, floor(extract(epoch FROM pg_xact_commit_timestamp(writer::xid)) * 1000)::bigint, numbers
             FROM (SELECT min(stream) AS stream, min(place) AS place, writer::text, array_agg(number ORDER BY place) AS numbers
                   FROM swept GROUP BY writer::text) AS calls ORDER BY place"
        );
        let client = self.connect().await;
        let mut calls = std::pin::pin!(client.query_raw(&sql, [0; 0]).await.unwrap());
        while let Some(call) = calls.try_next().await.unwrap() {
            let (stream, time, mut tape) =
                (call.get::<_, i32>(0) as usize, since_start(call.get(1)), tape());
            for number in call.get::<_, Vec<i32>>(2) {
                tape.effect(time, Mark { stream, number: number.into() });
            }
        }
    }
}
