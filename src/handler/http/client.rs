//! Plain requests to one server, for those who are no handler.

use std::sync::Arc;
use std::time::Duration;

use hyper::StatusCode;

use super::{HttpOutput, MAX_REPLY_BYTES, Pool};

pub(crate) struct HttpClient {
    server: HttpOutput,
    pool: Arc<Pool>,
}

impl HttpClient {
    pub fn new(server: &HttpOutput, timeout: Duration) -> Self {
        Self { server: server.clone(), pool: Pool::new(server, timeout) }
    }

    pub fn origin(&self) -> String {
        self.server.origin()
    }

    /// `path` follows that of the server's URL.
    pub async fn get(&self, path: &str) -> Result<(StatusCode, Vec<u8>), String> {
        let target = format!("{}{path}", self.server.url.path().trim_end_matches('/'));
        let target = Some(target.parse().map_err(|_| "the path is too long")?);
        let response = self
            .pool
            .send(target, self.server.headers.clone(), Vec::new(), MAX_REPLY_BYTES)
            .await?;
        Ok((response.status, response.body.map_err(|failure| failure.to_string())?))
    }
}
