//! One job's connections to its server.

use std::collections::VecDeque;
use std::error::Error;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

use hyper::header::{HOST, HeaderMap, HeaderValue};
use hyper::{Method, Uri};
use parking_lot::Mutex;
use tokio::net::TcpStream;
use tokio_native_tls::TlsConnector;

use super::connection::{Http1, Http2, Request, Response, Socket};
use super::{HttpOutput, HttpVersion};
use crate::model::with_causes;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);
/// Below the minute after which load balancers tend to forget a connection.
const IDLE_TIMEOUT: Duration = Duration::from_secs(20);
/// A busy connection is replaced after this long, so that changes in DNS are followed.
const LIFETIME: Duration = Duration::from_secs(300);

type AnyError = Box<dyn Error + Send + Sync>;

enum Connection {
    Own(Http1),
    Shared(Http2),
}

#[derive(Default)]
struct Open {
    /// Each with the time of its last use, the latest last.
    idle: VecDeque<(Http1, Instant)>,
    shared: Option<(Http2, Instant)>,
    is_swept: bool,
}

pub(super) struct Pool {
    method: Method,
    url: Uri,
    /// The path and query alone, as HTTP/1.1 wants them.
    target: Uri,
    host: HeaderValue,
    origin: String,
    version: HttpVersion,
    tls: Result<Option<TlsConnector>, String>,
    connect_timeout: Duration,
    open: Mutex<Open>,
    /// While this is set, one call connects and the others wait to share its connection.
    expects_http2: AtomicBool,
    connecting: tokio::sync::Mutex<()>,
}

fn connector(output: &HttpOutput) -> Result<TlsConnector, String> {
    let protocols: &[&str] = match output.version {
        HttpVersion::Auto => &["h2", "http/1.1"],
        HttpVersion::Http1 => &["http/1.1"],
        HttpVersion::Http2 => &["h2"],
    };
    let built = output.tls.builder()?.request_alpns(protocols).build();
    built.map(Into::into).map_err(|error| format!("cannot set up TLS: {error}"))
}

impl Pool {
    pub fn new(output: &HttpOutput, call_timeout: Duration) -> Arc<Self> {
        let (url, is_secure) = (&output.url, output.url.scheme_str() == Some("https"));
        let query = url.query().map(|query| format!("?{query}")).unwrap_or_default();
        Arc::new(Self {
            method: output.method.clone(),
            url: url.clone(),
            target: format!("{}{query}", url.path()).parse().expect("it is part of a URL"),
            host: output.authority().parse().expect("it is part of a URL"),
            origin: output.origin(),
            version: output.version,
            tls: is_secure.then(|| connector(output)).transpose(),
            // Failing to connect must show as that, and not as a slow record.
            connect_timeout: CONNECT_TIMEOUT.min(call_timeout / 2),
            open: Mutex::default(),
            expects_http2: (is_secure || output.version == HttpVersion::Http2).into(),
            connecting: Default::default(),
        })
    }

    pub fn validate(&self) -> Result<(), String> {
        self.tls.clone().map(drop)
    }

    /// Connects, and sends no request.
    pub async fn reach(&self) -> Result<(), String> {
        self.connect_in_time().await.map(drop)
    }

    /// Reads at most about `limit` bytes of the response's body. A `target` takes the place of the
    /// URL's path and query.
    pub async fn send(
        self: &Arc<Self>,
        target: Option<Uri>,
        headers: HeaderMap,
        body: Vec<u8>,
        limit: usize,
    ) -> Result<Response, String> {
        let connection = match self.take() {
            Some(connection) => connection,
            // Boxed, so that other calls do not carry a handshake's state around.
            None => Box::pin(self.connect_in_time()).await?,
        };
        let mut request = Request::new(body.into());
        (*request.method_mut(), *request.headers_mut()) = (self.method.clone(), headers);
        let response = match connection {
            Connection::Own(mut connection) => {
                *request.uri_mut() = target.unwrap_or_else(|| self.target.clone());
                request.headers_mut().entry(HOST).or_insert_with(|| self.host.clone());
                let response = connection.exchange(request, limit).await;
                if response.as_ref().is_ok_and(|response| response.body.is_ok()) {
                    self.keep(|open, now| open.idle.push_back((connection, now)));
                }
                response
            }
            Connection::Shared(mut connection) => {
                let mut url = self.url.clone().into_parts();
                url.path_and_query =
                    target.and_then(|it| it.into_parts().path_and_query).or(url.path_and_query);
                *request.uri_mut() = Uri::from_parts(url).map_err(|error| error.to_string())?;
                let response = Box::pin(connection.exchange(request, limit)).await;
                self.keep(|open, now| open.shared.iter_mut().for_each(|(_, used)| *used = now));
                response
            }
        };
        response.map_err(|error| {
            format!("the connection to {} failed: {}", self.origin, with_causes(&error))
        })
    }

    fn take(&self) -> Option<Connection> {
        loop {
            let mut open = self.open.lock();
            open.shared
                .take_if(|(shared, used)| !shared.is_ready() || *used > shared.opened + LIFETIME);
            if let Some((shared, _)) = &open.shared {
                return Some(Connection::Shared(shared.clone()));
            }
            let (mut connection, used) = open.idle.pop_back()?;
            drop(open);
            if used < connection.opened + LIFETIME && connection.is_ready() {
                return Some(Connection::Own(connection));
            }
        }
    }

    fn keep(self: &Arc<Self>, change: impl FnOnce(&mut Open, Instant)) {
        let (now, mut open) = (Instant::now(), self.open.lock());
        change(&mut open, now);
        if !std::mem::replace(&mut open.is_swept, true) {
            tokio::spawn(sweep(Arc::downgrade(self)));
        }
    }

    async fn connect_in_time(&self) -> Result<Connection, String> {
        let why = match tokio::time::timeout(self.connect_timeout, self.connect()).await {
            Ok(Ok(connection)) => return Ok(connection),
            Ok(Err(error)) => with_causes(&*error),
            Err(_) => format!("there was no answer within {:?}", self.connect_timeout),
        };
        Err(format!("cannot connect to {}: {why}", self.origin))
    }

    async fn connect(&self) -> Result<Connection, AnyError> {
        let turn = self.connecting.lock().await;
        let _turn = self.expects_http2.load(Ordering::Relaxed).then_some(turn);
        if let Some(connection) = self.take() {
            return Ok(connection);
        }
        let (socket, is_http2) = self.dial().await?;
        self.expects_http2.store(is_http2, Ordering::Relaxed);
        if !is_http2 {
            return Ok(Connection::Own(Http1::over(socket).await?));
        }
        let shared = Http2::over(socket).await?;
        self.open.lock().shared = Some((shared.clone(), Instant::now()));
        Ok(Connection::Shared(shared))
    }

    async fn dial(&self) -> Result<(Box<dyn Socket>, bool), AnyError> {
        let tls = self.tls.clone()?;
        let host = self.url.host().unwrap_or_default().trim_matches(['[', ']']);
        let port = self.url.port_u16().unwrap_or(if tls.is_some() { 443 } else { 80 });
        let socket = TcpStream::connect((host, port)).await?;
        socket.set_nodelay(true)?;
        let demands_http2 = self.version == HttpVersion::Http2;
        let Some(tls) = tls else { return Ok((Box::new(socket), demands_http2)) };
        let socket = tls.connect(host, socket).await?;
        let has_chosen_http2 = socket.get_ref().negotiated_alpn()?.is_some_and(|it| it == b"h2");
        Ok((Box::new(socket), demands_http2 || has_chosen_http2))
    }
}

/// Closes idle connections, for as long as any is open.
async fn sweep(pool: Weak<Pool>) {
    loop {
        tokio::time::sleep(IDLE_TIMEOUT / 2).await;
        let Some(pool) = pool.upgrade() else { return };
        let (now, mut open) = (Instant::now(), pool.open.lock());
        open.idle.retain(|(_, used)| now < *used + IDLE_TIMEOUT);
        open.shared.take_if(|(_, used)| now >= *used + IDLE_TIMEOUT);
        open.is_swept = !open.idle.is_empty() || open.shared.is_some();
        if !open.is_swept {
            return;
        }
    }
}
