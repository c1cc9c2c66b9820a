//! The settings of the `http` handler.

use std::fmt;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use hyper::header::{AUTHORIZATION, HeaderMap, HeaderName, HeaderValue};
use hyper::{Method, Uri};
use percent_encoding::percent_decode_str;

use super::signature::Signer;
use super::templates::Templates;
use crate::config::{Secrets, Setting, Table, Value};
use crate::expression::{Expression, Template};
use crate::handler::TlsFiles;
use crate::model::Problem;
use crate::record::Encoding;

/// The connection's or Kollector's own.
const RESERVED_HEADERS: [&str; 8] = [
    "connection",
    "content-length",
    "expect",
    "idempotency-key",
    "keep-alive",
    "te",
    "transfer-encoding",
    "upgrade",
];
const METHODS: [&str; 5] = ["POST", "PUT", "PATCH", "DELETE", "GET"];
const EXAMPLE: &str = "\"https://example.com/orders\"";

/// Which version of HTTP to speak.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum HttpVersion {
    /// HTTP/2 if the server offers it with TLS, and else HTTP/1.1.
    #[default]
    Auto,
    /// HTTP/1.1.
    Http1,
    /// HTTP/2, also without TLS.
    Http2,
}

impl Setting for HttpVersion {
    fn read(value: &Value<'_>) -> Option<Self> {
        value.choice(&[("auto", Self::Auto), ("1.1", Self::Http1), ("2", Self::Http2)])
    }
}

/// The settings of [`Handler::http`](crate::Handler::http). Its `Debug` form shows no secret.
///
/// ```
/// use kollector::{Handler, HttpOutput};
///
/// let mut hook = HttpOutput::new("https://example.com/orders")?;
/// hook.set_header("Authorization", "Bearer 7f3a")?;
/// hook.reject_status = vec![422];
/// let handler = Handler::http(hook);
/// # Ok::<(), kollector::Problem>(())
/// ```
#[derive(Clone)]
pub struct HttpOutput {
    /// Without any user or password.
    pub(super) url: Uri,
    pub(super) method: Method,
    pub(super) headers: HeaderMap,
    pub(super) signer: Signer,
    secrets: Vec<String>,
    pub(super) templates: Templates,
    /// What the body holds.
    pub encoding: Encoding,
    /// The statuses that send a record to dead letters at once.
    pub reject_status: Vec<u16>,
    /// Which version of HTTP to speak.
    pub version: HttpVersion,
    /// Certificates, if not the system's.
    pub tls: TlsFiles,
}

/// What is wrong with a value, and how to mend it.
pub(super) type Refusal = (&'static str, &'static str);

fn refused(what: &str, (problem, fix): Refusal) -> Problem {
    Problem::fatal(format!("{what} {problem}; {fix}"))
}

impl HttpOutput {
    /// POSTs each value to `url`. A user and password in it are sent as basic authentication.
    /// Its path and query may hold [expressions](Expression) in braces.
    ///
    /// # Errors
    /// If it is no `http` or `https` URL.
    pub fn new(url: &str) -> Result<Self, Problem> {
        Self::at(url).map_err(|refusal| refused("the URL", refusal))
    }

    fn at(text: &str) -> Result<Self, Refusal> {
        const MALFORMED: Refusal = (
            "is no valid http or https URL",
            "write it like \"https://example.com/orders\", with odd characters percent-encoded",
        );
        let (text, target) = Templates::split_url(text)?;
        let mut parts = text.parse::<Uri>().map_err(|_| MALFORMED)?.into_parts();
        let authority = parts.authority.take().ok_or(MALFORMED)?;
        let (login, address) =
            authority.as_str().rsplit_once('@').unwrap_or(("", authority.as_str()));
        parts.authority = Some(address.parse().map_err(|_| MALFORMED)?);
        let url = Uri::from_parts(parts).map_err(|_| MALFORMED)?;
        let has_bad_port = url.port().is_none() && url.host() != Some(address);
        let is_web = matches!(url.scheme_str(), Some("http" | "https")) && url.host() != Some("");
        if !is_web || has_bad_port || !text.is_ascii() || text.contains(['{', '}', '#']) {
            return Err(MALFORMED);
        }
        let decoded = |text| percent_decode_str(text).decode_utf8_lossy().into_owned();
        // Many services keep their token in the path or the query.
        let path = url.path_and_query().map_or("", |it| it.as_str());
        let words = path.split(['/', '?', '&', '=']).filter(|word| word.len() >= 8);
        let secrets = words.flat_map(|word| [word.to_owned(), decoded(word)]).collect();
        let mut output = Self {
            url: url.clone(),
            method: Method::POST,
            headers: HeaderMap::new(),
            signer: Signer::default(),
            secrets,
            templates: Templates { target, headers: Vec::new() },
            encoding: Encoding::Value,
            reject_status: Vec::new(),
            version: HttpVersion::default(),
            tls: TlsFiles::default(),
        };
        if !login.is_empty() {
            let (user, password) = login.split_once(':').unwrap_or((login, ""));
            output.log_in(&decoded(user), &decoded(password));
        }
        Ok(output)
    }

    pub(crate) fn log_in(&mut self, user: &str, password: &str) {
        let token = STANDARD.encode(format!("{user}:{password}"));
        self.secrets.push(if password.is_empty() { user } else { password }.to_owned());
        self.header(AUTHORIZATION.as_str(), &format!("Basic {token}"))
            .expect("base64 fits a header");
    }

    pub(in crate::handler) fn expressions(&self) -> Vec<Expression> {
        self.templates.expressions()
    }

    /// Sets a header of every request. Its value may hold [expressions](Expression) in braces.
    ///
    /// # Errors
    /// If HTTP does not allow the name or the value, or Kollector must set it.
    pub fn set_header(&mut self, name: &str, value: &str) -> Result<(), Problem> {
        self.header(name, value)
            .map_err(|refusal| refused(&format!("the header `{name}`"), refusal))
    }

    fn header(&mut self, name: &str, text: &str) -> Result<(), Refusal> {
        let name = HeaderName::try_from(name)
            .map_err(|_| ("is no valid name for a header", "use letters, digits and `-`"))?;
        if RESERVED_HEADERS.contains(&name.as_str()) {
            return Err(("is Kollector's to set", "remove it"));
        }
        // A token from a file often ends in a line break.
        let template = Template::parse(text.trim()).ok_or(Templates::MALFORMED)?;
        if name == hyper::header::HOST && !template.expressions.is_empty() {
            return Err(Templates::IN_HOST);
        }
        let text = &template.texts.join(" ");
        let mut value = HeaderValue::try_from(text)
            .map_err(|_| ("holds a line break or a control character", "remove it"))?;
        if !["content-type", "accept", "user-agent", "host"].contains(&name.as_str()) {
            value.set_sensitive(true);
            let words =
                text.split([' ', '=', ';', ',']).chain(text.split(' ')).chain([text.as_str()]);
            self.secrets.extend(words.filter(|word| word.len() >= 4).map(str::to_owned));
        }
        self.templates.set_header(&name, template);
        self.headers.insert(name, value);
        Ok(())
    }

    /// Uses PUT, PATCH, DELETE or GET in place of POST.
    ///
    /// # Errors
    /// For any other method.
    pub fn set_method(&mut self, method: &str) -> Result<(), Problem> {
        let known = METHODS.iter().find(|known| known.eq_ignore_ascii_case(method));
        self.method = known
            .and_then(|it| it.parse().ok())
            .ok_or_else(|| Problem::fatal(format!("the method must be one of {METHODS:?}")))?;
        Ok(())
    }

    /// Signs each request as Standard Webhooks lays down. Call it again to rotate a secret.
    ///
    /// # Errors
    /// Unless the secret is base64, with or without `whsec_` before it.
    pub fn sign_with(&mut self, secret: &str) -> Result<(), Problem> {
        self.signer.add(secret).ok_or_else(|| Problem::fatal("the secret must be base64"))
    }

    /// The scheme, host and port: all of the URL that is surely no secret.
    pub(super) fn origin(&self) -> String {
        format!("{}://{}", self.url.scheme_str().unwrap_or_default(), self.authority())
    }

    pub(super) fn authority(&self) -> &str {
        self.url.authority().map_or("", |authority| authority.as_str())
    }

    pub(super) fn secrets(&self) -> Secrets {
        self.secrets.iter().collect()
    }

    pub(in crate::handler) fn read(table: &mut Table<'_>) -> Option<Self> {
        let given = table.required("url", EXAMPLE).and_then(|value| {
            Self::at(value.text()?.trim())
                .map_err(|(problem, fix)| value.mistake(problem, fix))
                .ok()
        });
        let is_valid = given.is_some();
        // The other keys are judged even so.
        let mut output = given.or_else(|| Self::at("http://localhost").ok())?;
        if let Some(method) =
            table.value("method").and_then(|it| it.choice(&METHODS.map(|it| (it, it))))
        {
            output.set_method(method).ok()?;
        }
        for (name, value) in table.table("headers").map(Table::entries).unwrap_or_default() {
            if let Some(Err((problem, fix))) =
                value.template().map(|text| output.header(name, &text))
            {
                value.mistake(problem, fix);
            }
        }
        let example = "\"whsec_\" and the output of `openssl rand -base64 32`";
        let secrets =
            table.table("sign").and_then(|mut it| it.required("secret", "\"${WEBHOOK_SECRET}\""));
        let read_secret = |value: &Value<'_>| {
            value.parse("base64", example, |text| {
                Signer::default().add(text).map(|()| text.to_owned())
            })
        };
        for secret in secrets.and_then(|it| it.list(read_secret)).unwrap_or_default() {
            output.signer.add(&secret)?;
        }
        let read_status = |value: &Value<'_>| {
            value.parse("a status from 400 to 599", "[400, 422]", |text| {
                text.parse().ok().filter(|it| (400..600).contains(it))
            })
        };
        output.reject_status =
            table.value("reject_status").and_then(|it| it.list(read_status)).unwrap_or_default();
        table.update("encoding", &mut output.encoding);
        table.update("version", &mut output.version);
        table.update("tls", &mut output.tls);
        is_valid.then_some(output)
    }
}

impl fmt::Debug for HttpOutput {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.debug_struct("HttpOutput").field("origin", &self.origin()).finish_non_exhaustive()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_login_moves_from_the_url_to_a_header() {
        let output =
            HttpOutput::new("https://ann:p%40ss@[::1]:8443/hooks/T0123456789?key=abcdefgh")
                .unwrap();
        assert_eq!(output.origin(), "https://[::1]:8443");
        assert_eq!(output.headers[AUTHORIZATION], "Basic YW5uOnBAc3M=");
        let echo = output.secrets().redact("p@ss YW5uOnBAc3M= /hooks/T0123456789?key=abcdefgh");
        assert_eq!(echo, "[redacted] [redacted] /hooks/[redacted]?key=[redacted]");
    }

    #[test]
    fn a_url_that_could_mislead_is_refused() {
        for url in [
            "example.com/a",
            "/a",
            "ftp://a",
            "http://",
            "http://a:99999",
            "http://a/b c",
            "http://a/{nothing}",
            "http://{key}.a/b",
            "http://a{key}/b",
            "http://a:1#b@c",
        ] {
            assert!(HttpOutput::new(url).is_err(), "{url}");
        }
    }
}
