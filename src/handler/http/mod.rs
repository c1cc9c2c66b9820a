//! The `http` handler.

mod client;
mod connection;
mod pool;
mod settings;
mod signature;
mod status;
mod templates;

use std::fmt::Write;
use std::sync::Arc;

pub(crate) use client::HttpClient;
use connection::Response;
use hyper::Uri;
use hyper::header::{CONTENT_TYPE, HeaderMap, HeaderName, HeaderValue, USER_AGENT};
use pool::Pool;
pub use settings::{HttpOutput, HttpVersion};

use super::Setup;
use super::service::{MAX_REPLY_BYTES, Reply, Request, Service};
use crate::config::Secrets;
use crate::model::{Failure, FailureKind, Limits, Problem};
use crate::record::{Encoding, Format, Record, check_json};

const IDEMPOTENCY_KEY: HeaderName = HeaderName::from_static("idempotency-key");
const ATTEMPT: HeaderName = HeaderName::from_static("kollector-attempt");
/// A body that nobody wants is read this far, so that its connection can be used again.
const UNWANTED_BYTES: usize = 64 * 1024;
const QUOTED_BYTES: usize = 300;

pub(super) struct Http {
    output: HttpOutput,
    secrets: Secrets,
    pool: Arc<Pool>,
}

impl Http {
    pub fn new(output: &HttpOutput, setup: &Setup<'_>) -> Self {
        let mut output = output.clone();
        let agent = HeaderValue::from_static(concat!("kollector/", env!("CARGO_PKG_VERSION")));
        output.headers.entry(USER_AGENT).or_insert(agent);
        Self { secrets: output.secrets(), pool: Pool::new(&output, setup.policy.timeout), output }
    }

    fn compose(&self, request: Request<'_>) -> Result<(Option<Uri>, HeaderMap, Vec<u8>), Failure> {
        let HttpOutput { encoding, signer, .. } = &self.output;
        let (body, key) = (request.body(*encoding)?, request.idempotency_key());
        let mut headers = HeaderMap::with_capacity(self.output.headers.len() + 5);
        headers
            .extend(self.output.headers.iter().map(|(name, value)| (name.clone(), value.clone())));
        headers.entry(CONTENT_TYPE).or_insert_with(|| {
            let is_raw = *encoding == Encoding::Value
                && request.single().is_some()
                && request.format() != Format::Json;
            let is_json = !is_raw || check_json(&body).is_ok();
            HeaderValue::from_static(if is_json {
                "application/json"
            } else {
                "application/octet-stream"
            })
        });
        if signer.is_used() {
            let now = jiff::Timestamp::now().as_second();
            let mut signature = HeaderValue::try_from(signer.sign(&key, now, &body))?;
            signature.set_sensitive(true);
            headers.insert("webhook-id", HeaderValue::try_from(&key)?);
            headers.insert("webhook-timestamp", now.into());
            headers.insert("webhook-signature", signature);
        }
        headers.insert(IDEMPOTENCY_KEY, HeaderValue::try_from(key)?);
        headers
            .insert(ATTEMPT, request.records.iter().map(Record::attempt).max().unwrap_or(1).into());
        if let [record] = request.records {
            pass_trace(record, &mut headers);
        }
        Ok((self.output.templates.fill(&request.records[0], &mut headers)?, headers, body))
    }

    fn failure(&self, kind: FailureKind, response: Response) -> Failure {
        let mut message = format!("{} answered {}", self.output.origin(), response.status);
        if response.status.is_redirection() {
            message += "; redirects are not followed";
        }
        // Only a complaint about the record is quoted: other pages show the server's insides.
        let is_complaint = response.status.is_client_error() && kind != FailureKind::Unavailable;
        if let Some(body) = response.body.ok().filter(|body| is_complaint && !body.is_empty()) {
            let text = self.secrets.redact(&String::from_utf8_lossy(body.trim_ascii()));
            message = format!("{message}: {}", &text[..text.floor_char_boundary(QUOTED_BYTES)]);
        }
        Failure::new(kind, message)
            .after(status::retry_after(&response.headers).unwrap_or_default())
    }
}

/// Only what has the form that W3C Trace Context lays down leaves a record as a header.
fn pass_trace(record: &Record, headers: &mut HeaderMap) -> Option<()> {
    let find = |name: &str| {
        let named = record.headers().filter(|it| it.name.eq_ignore_ascii_case(name.as_bytes()));
        named.last()?.value.filter(|value| value.len() <= 512 && value.is_ascii())
    };
    let parent = find("traceparent")?;
    let is_hex = |part: &[u8]| part.iter().all(|byte| matches!(byte, b'0'..=b'9' | b'a'..=b'f'));
    let lens =
        parent.split(|byte| *byte == b'-').take(4).map(|part| is_hex(part).then_some(part.len()));
    lens.eq([2, 32, 16, 2].map(Some)).then_some(())?;
    headers.insert("traceparent", HeaderValue::from_bytes(parent).ok()?);
    headers.insert("tracestate", HeaderValue::from_bytes(find("tracestate")?).ok()?);
    Some(())
}

impl Service for Http {
    fn adjust(&self, limits: &mut Limits) {
        (limits.may_queue, limits.hides_outages) = (true, true);
    }

    async fn ask(&self, request: Request<'_>) -> Result<Reply, Failure> {
        let (target, headers, body) = self.compose(request)?;
        let limit = if request.wants_values() { MAX_REPLY_BYTES } else { UNWANTED_BYTES };
        let response =
            self.pool.send(target, headers, body, limit).await.map_err(Failure::unavailable)?;
        match status::failure_kind(response.status.as_u16(), &self.output.reject_status) {
            Some(kind) => Err(self.failure(kind, response)),
            None if request.wants_values() => {
                Reply::of_body(request, response.body?, &self.secrets)
            }
            None => Ok(Reply::default()),
        }
    }

    fn preview(&self, request: Request<'_>) -> Result<String, Failure> {
        let ((target, headers, body), HttpOutput { method, url, .. }) =
            (self.compose(request)?, &self.output);

        let target = self
            .secrets
            .redact(target.as_ref().unwrap_or(url).path_and_query().map_or("/", |it| it.as_str()));
        let mut text = format!("{method} {}{target}\n", self.output.origin());
        for (name, value) in &headers {
            let shown = value.to_str().ok().filter(|_| !value.is_sensitive());
            writeln!(text, "{name}: {}", shown.unwrap_or("[redacted]"))?;
        }
        Ok(format!("{text}\n{}", String::from_utf8_lossy(&body)))
    }

    fn validate(&self) -> Result<(), Problem> {
        self.pool.validate().map_err(Problem::lasting)
    }

    async fn reach(&self) -> Result<(), Problem> {
        self.pool.reach().await.map_err(Problem::passing)
    }
}
